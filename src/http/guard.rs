//! Who may use the HTTP server. Other web sites may do nothing, and all that is not listed as open needs the token.
//! In the console, a cookie stands in for it.

use super::refusal;
use super::sessions::{Session, Sessions};
use crate::failure::Result;
use crate::project::storage::private_file;
use crate::project::{Project, RealWorld};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use morhub_schemas::World;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use subtle::ConstantTimeEq;

pub struct Guard {
    token: String,
    /// Where the token is, for those who lack it.
    pub hint: &'static str,
    on_loopback: bool,
    /// Cookies are shared between a machine's ports, so the name has this one's.
    cookie_name: String,
    sessions: Sessions,
}

/// Who is asking: with the secret for the forms if they are signed in.
#[derive(Clone)]
pub struct Reader(pub Option<String>);

/// What a browser needs in order to sign in.
const OPEN_PATHS: [&str; 4] = ["/sign-in", "/assets/console.css", "/assets/console.js", "/assets/logo.svg"];

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn secret() -> String {
    format!("{:016x}{:016x}", RealWorld.random(), RealWorld.random())
}

pub fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

pub fn wants_page(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}

pub fn cookie<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    let all = headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
    all.flat_map(|list| list.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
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
        let guard = |token, hint| Self {
            token,
            hint,
            on_loopback: address.ip().is_loopback(),
            cookie_name: format!("morhub-{}", address.port()),
            sessions: Sessions::new(),
        };
        if let Some(token) = Self::check(project, Some(address))? {
            return Ok(guard(token, "it is `token` in [hub]"));
        }
        let path = project.own_file("token")?;
        let mut file = private_file(&path)?;
        file.lock()?;
        if std::fs::read_to_string(&path)?.trim().is_empty() {
            writeln!(file, "{}", secret())?;
        }
        let token = std::fs::read_to_string(&path)?.trim().to_owned();
        Ok(guard(token, "it is in the file `token` beside the store"))
    }

    pub fn sign_in_link(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}/sign-in?key={}", self.sessions.link_key())
    }

    /// The cookie that signs in whoever gives the token, or the link's key.
    pub fn sign_in(&self, key: &str, headers: &HeaderMap) -> Option<String> {
        let has_tls =
            headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let secure = if has_tls { "; Secure" } else { "" };
        let session = self.sessions.begin(key, &self.token)?;
        Some(format!("{}={}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie_name, session.id))
    }

    /// Ends the sender's session, and returns the cookie that makes its browser forget it.
    pub fn sign_out(&self, headers: &HeaderMap) -> String {
        if let Some(id) = cookie(headers, &self.cookie_name) {
            self.sessions.end(id);
        }
        format!("{}=; Path=/; Max-Age=0", self.cookie_name)
    }

    fn session(&self, headers: &HeaderMap) -> Option<Session> {
        self.sessions.find(cookie(headers, &self.cookie_name)?)
    }

    /// The refusal of a request that another web site has made.
    fn sender_violation(&self, request: &Request) -> Option<Response> {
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
        None
    }

    fn is_open(&self, path: &str) -> bool {
        OPEN_PATHS.contains(&path) || (self.on_loopback && path == "/metrics")
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && is_same(token.trim(), &self.token)
        })
    }

    fn demand_token(&self, wants_page: bool) -> Response {
        if wants_page {
            return Redirect::to("/sign-in").into_response();
        }
        let message = format!("send the header `Authorization: Bearer TOKEN`; {}", self.hint);
        let mut response = refusal(StatusCode::UNAUTHORIZED, &message);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        response
    }

    async fn answer(&self, mut request: Request, next: Next) -> Response {
        if let Some(sender_violation) = self.sender_violation(&request) {
            return sender_violation;
        }
        let session = self.session(request.headers());
        request.extensions_mut().insert(Reader(session.as_ref().map(|session| session.csrf.clone())));
        if self.is_open(request.uri().path()) || self.has_token(request.headers()) {
            return next.run(request).await;
        }
        let wants_page = wants_page(request.headers());
        match session {
            // A request that waits for news must not outlast its session.
            Some(mut session) if request.method().is_safe() => tokio::select! {
                biased;
                () = session.ended() => self.demand_token(wants_page),
                response = next.run(request) => response,
            },
            Some(session) if is_own_form(&request, &session) => next.run(request).await,
            _ => self.demand_token(wants_page),
        }
    }
}

fn is_own_form(request: &Request, session: &Session) -> bool {
    let mut parameters = request.uri().query().unwrap_or_default().split('&');
    parameters.any(|pair| pair.strip_prefix("csrf=").is_some_and(|csrf| is_same(csrf, &session.csrf)))
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = guard.answer(request, next).await;
    for (name, value) in [
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
        ("content-security-policy", POLICY),
        ("referrer-policy", "same-origin"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
