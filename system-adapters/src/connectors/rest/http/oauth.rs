//! Access tokens from OAuth's client credentials grant.

use super::reply::{Failure, Reply, receive};
use crate::{Error, Result};
use morhub_schemas::config::Oauth;
use reqwest::blocking;
use std::time::{Duration, Instant};

pub struct Token {
    text: String,
    /// Somewhat before it expires, if the server has said when that is.
    renew_at: Option<Instant>,
}

impl Token {
    pub fn request(http: &blocking::Client, oauth: &Oauth) -> Result<Self> {
        let refused =
            |cause: String| Error::Unavailable(format!("no OAuth token was given ({cause}); check `oauth`"));
        let reply = post_credentials(http, oauth).map_err(|failure| refused(failure.cause))?;
        let text = reply.json["access_token"].as_str().ok_or_else(|| refused(reply.status.to_string()))?;
        let renew_at = reply.json["expires_in"]
            .as_u64()
            .and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds) / 10 * 9));
        Ok(Self { text: text.to_owned(), renew_at })
    }

    pub fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| Instant::now() < time)
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// Servers differ in where they want the client's secret: in the body, or in a header.
fn post_credentials(http: &blocking::Client, oauth: &Oauth) -> Result<Reply, Failure> {
    let Oauth { url, client_id, client_secret, scope } = oauth;
    let mut grant = vec![("grant_type", "client_credentials")];
    if let Some(scope) = scope {
        grant.push(("scope", scope));
    }
    let mut with_secret = grant.clone();
    with_secret.push(("client_id", client_id));
    with_secret.push(("client_secret", client_secret));
    let reply = receive(http.post(url).form(&with_secret))?;
    match reply.status.as_u16() {
        400 | 401 => receive(http.post(url).form(&grant).basic_auth(client_id, Some(client_secret))),
        _ => Ok(reply),
    }
}
