//! The hub's HTTP server, as another program sees it.

use super::{Process, Site};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

pub struct Api {
    pub url: String,
    pub token: String,
    pub client: Client,
}

pub fn client() -> Client {
    #[expect(deprecated, reason = "the hub itself uses ring")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(super::PATIENCE)
        .build()
        .unwrap()
}

impl Api {
    pub fn of(site: &Site, hub: &mut Process) -> Self {
        hub.wait_for_log("listening on http://");
        let log = hub.log();
        let url =
            log.split_once("listening on ").unwrap().1.split([' ', '\n', '"']).next().unwrap().to_owned();
        let token = std::fs::read_to_string(site.path(".morhub/token")).unwrap_or_default().trim().to_owned();
        Self { url, token, client: client() }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.get_as_stranger(path).bearer_auth(&self.token)
    }

    /// Without the token.
    pub fn get_as_stranger(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).bearer_auth(&self.token)
    }
}

pub fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

/// The text of a response that must succeed.
#[track_caller]
pub fn text(request: RequestBuilder) -> String {
    let response = request.send().unwrap();
    let (status, text) = (response.status(), response.text().unwrap());
    assert!(status.is_success(), "{status}: {text}");
    text
}

#[track_caller]
pub fn json(request: RequestBuilder) -> Value {
    serde_json::from_str(&text(request)).unwrap()
}
