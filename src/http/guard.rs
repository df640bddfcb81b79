//! Who may use the HTTP server. Other web sites may do nothing. A change needs the token, and so does everything
//! else unless the server is on loopback.

use super::refusal;
use crate::failure::Result;
use crate::hub::RealWorld;
use crate::project::Project;
use crate::storage::private_file;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use morhub_schemas::World;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use subtle::ConstantTimeEq;

pub struct Guard {
    token: String,
    /// Where the token is, for those who lack it.
    hint: String,
    on_loopback: bool,
}

impl Guard {
    /// The token of the configuration, which a server that others can reach must have.
    pub fn check(project: &Project, address: Option<SocketAddr>) -> Result<Option<String>> {
        match project.config.hub.token.as_ref().map(|token| project.secret("hub.token", token)).transpose()? {
            Some(token) if token.trim().is_empty() => Err(project.mistake("hub.token", "it is empty")),
            None if let Some(address) = address.filter(|address| !address.ip().is_loopback()) => Err(project
                .mistake(
                    "hub.listen",
                    format!("other machines can reach {address}, so [hub] needs a `token`"),
                )),
            token => Ok(token.map(|token| token.trim().to_owned())),
        }
    }

    pub fn new(project: &Project, address: SocketAddr) -> Result<Self> {
        let on_loopback = address.ip().is_loopback();
        if let Some(token) = Self::check(project, Some(address))? {
            return Ok(Self { token, hint: "it is `token` in [hub]".into(), on_loopback });
        }
        let path = project.own_file("token")?;
        let mut file = private_file(&path)?;
        file.lock()?;
        if std::fs::read_to_string(&path)?.trim().is_empty() {
            writeln!(file, "{:016x}{:016x}", RealWorld.random(), RealWorld.random())?;
        }
        let token = std::fs::read_to_string(&path)?.trim().to_owned();
        Ok(Self { token, hint: "it is in the file `token` beside the store".into(), on_loopback })
    }

    fn is_token(&self, text: &str) -> bool {
        text.as_bytes().ct_eq(self.token.as_bytes()).into()
    }

    fn objection(&self, request: &Request) -> Option<Response> {
        let text =
            |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // Another site can point a name of its own at this machine.
        if self.on_loopback && !host.parse().is_ok_and(|host: Authority| is_local(host.host())) {
            return Some(refusal(
                StatusCode::FORBIDDEN,
                "this server answers only to localhost; see `listen` in [hub]",
            ));
        }
        if text(header::ORIGIN)
            .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, origin)| origin != host))
        {
            return Some(refusal(StatusCode::FORBIDDEN, "requests from other web sites are refused"));
        }
        let given = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        if given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.is_token(token.trim())
        }) || (self.on_loopback && request.method().is_safe())
        {
            return None;
        }
        let message = format!("send the header `Authorization: Bearer TOKEN`; {}", self.hint);
        let mut response = refusal(StatusCode::UNAUTHORIZED, &message);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        Some(response)
    }
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.objection(&request) {
        Some(objection) => objection,
        None => next.run(request).await,
    };
    for (name, value) in [
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
