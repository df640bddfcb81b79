//! Sending a request until it has an answer, and telling one URL's failure from that of the whole system.

use super::oauth::Token;
use super::pace::Pace;
use super::reply::{Failure, FailureKind, Reply, receive};
use super::urls;
use crate::connectors::sql::server::{crypto, root_cause};
use crate::{Error, Result};
use morhub_schemas::Value;
use morhub_schemas::config::Api;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url, blocking, redirect};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A longer wait for the API's turn is not sat out within a transaction.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// After this many failures in a row, the system is down.
const TRIES: u32 = 4;
const MAX_REDIRECTS: usize = 5;
/// An API that has answered this lately is up.
const LATELY: Duration = Duration::from_secs(1);
/// A URL that fails is left alone for this many times as long as it took to fail, so that a slow one holds up nothing else.
const PAUSE_FACTOR: u32 = 10;

pub struct Client {
    http: blocking::Client,
    base: Url,
    api: Api,
    headers: HeaderMap,
    pace: Pace,
    token: Option<Token>,
    /// The listing of each map. If any answers, a failure elsewhere is not the whole system's.
    listings: Vec<Url>,
    last_success: Option<Instant>,
    /// The URLs whose last GET has failed.
    failing: HashMap<Url, Failing>,
}

#[derive(Default)]
struct Failing {
    tries: u32,
    /// Until when it is not asked again, and why.
    paused: Option<(Instant, String)>,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub body: Option<&'a Value>,
    pub etag: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, url: &'a Url) -> Self {
        Self { method, url, body: None, etag: None }
    }
}

/// Why a request has no answer about its row.
pub enum Fault {
    /// The request was not carried out. Try again in a moment.
    Later,
    /// A write may have been carried out.
    Unknown(String),
    /// The request was not carried out, although the API answers other requests.
    Failed(String),
    /// The request was not carried out, and the system is down.
    Down(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Down(error)
    }
}

/// `None` if the request is to be made again in a moment.
pub fn unless_later<T>(outcome: Result<T, Fault>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Fault::Later) => Ok(None),
        Err(Fault::Unknown(cause) | Fault::Failed(cause)) => Err(Error::Unavailable(cause)),
        Err(Fault::Down(error)) => Err(error),
    }
}

impl Client {
    pub fn new(url: &str, api: Api) -> Result<Self> {
        crypto().install_default().ok();
        let base = Url::parse(url).map_err(|cause| Error::Url(cause.to_string()))?;
        let mut headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static("application/json"))]);
        for (name, value) in &api.headers {
            let (Ok(header), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim()))
            else {
                return Err(Error::Url(format!(
                    "the header {name:?} has a character that HTTP does not allow"
                )));
            };
            headers.insert(header, value);
        }
        let http = blocking::Client::builder()
            .user_agent(concat!("morhub/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(Duration::from_millis(api.timeout.unsigned_abs()))
            .build();
        Ok(Self {
            http: http.map_err(|error| Error::Unavailable(root_cause(&error)))?,
            pace: Pace::of(base.to_string()),
            base,
            api,
            headers,
            token: None,
            listings: Vec::new(),
            last_success: None,
            failing: HashMap::new(),
        })
    }

    /// A second client of the same API.
    pub fn another(&self) -> Result<Self> {
        Ok(Self { listings: self.listings.clone(), ..Self::new(self.base.as_str(), self.api.clone())? })
    }

    pub fn learn_paths(&mut self, paths: &[&String]) {
        self.listings = paths.iter().map(|path| urls::listing(&self.base, path)).collect();
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    pub fn read_lag_millis(&self) -> i64 {
        self.api.read_lag
    }

    /// Whether a request could be sent soon. If not, it waits a little, so that asking again is no busy loop.
    pub fn is_ready(&self) -> bool {
        let is_ready = self.pace.time_to_wait() <= MAX_WAIT;
        if !is_ready {
            std::thread::sleep(MAX_WAIT / 20);
        }
        is_ready
    }

    /// The OAuth token to send, if the API wants one.
    fn fresh_token(&mut self) -> Result<Option<&Token>> {
        if let Some(oauth) = &self.api.oauth
            && !self.token.as_ref().is_some_and(Token::is_fresh)
        {
            match Token::request(&self.http, oauth) {
                Ok(token) => self.token = Some(token),
                Err(error) => {
                    self.pace.back_off(None);
                    return Err(error);
                }
            }
        }
        Ok(self.token.as_ref())
    }

    fn attempt(&mut self, request: &Request, url: &Url) -> Result<Result<Reply, Failure>, Fault> {
        let spacing = Duration::from_secs_f64(self.api.spacing / 1000.0);
        if self.pace.time_to_wait() > MAX_WAIT.max(spacing) {
            return Err(Fault::Later);
        }
        let mut builder =
            self.http.request(request.method.clone(), url.clone()).headers(self.headers.clone());
        if let Some(token) = self.fresh_token()? {
            builder = builder.bearer_auth(token.text());
        }
        if let Some(body) = request.body {
            builder = builder.json(&morhub_schemas::unreadable::Restored(body));
        }
        if let Some(etag) = request.etag {
            builder = builder.header(header::IF_MATCH, etag);
        }
        self.pace.wait_for_turn(spacing);
        Ok(receive(builder))
    }

    /// Makes one try at a request, following redirects, renewing the token and waiting for its turn.
    fn exchange(&mut self, request: &Request) -> Result<Result<Reply, Failure>, Fault> {
        let mut url = request.url.clone();
        let mut redirects = 0;
        let mut may_renew = self.token.is_some();
        loop {
            let reply = match self.attempt(request, &url)? {
                Ok(reply) => reply,
                Err(failure) => return Ok(Err(failure)),
            };
            let is_redirect = match reply.status.as_u16() {
                301..=303 => request.method == Method::GET,
                307 | 308 => true,
                _ => false,
            };
            if is_redirect
                && redirects < MAX_REDIRECTS
                && let Some(link) = reply.header(header::LOCATION)
            {
                match urls::follow(&self.base, &url, link) {
                    Ok(target) => url = target,
                    Err(cause) => return Ok(Err(Failure::new(FailureKind::Denied, cause))),
                }
                redirects += 1;
            } else if reply.status == StatusCode::UNAUTHORIZED && may_renew {
                may_renew = false;
                self.token = None;
            } else if reply.is_throttled() && self.pace.back_off(reply.retry_after()) <= 5 * TRIES {
                continue;
            } else if let Some(failure) = Failure::of(&reply) {
                return Ok(Err(failure));
            } else {
                self.pace.forget_failures();
                if reply.status.is_success() {
                    self.last_success = Some(Instant::now());
                }
                return Ok(Ok(reply));
            }
        }
    }

    /// Whether the API answers anything but `failed`.
    fn answers_otherwise(&mut self, failed: &Request) -> Result<bool, Fault> {
        if self.last_success.is_some_and(|time| time.elapsed() < LATELY) {
            return Ok(true);
        }
        for url in self.listings.clone() {
            if failed.method == Method::GET && url == *failed.url {
                continue;
            }
            if self.exchange(&Request::new(Method::GET, &url))?.is_ok_and(|reply| reply.status.is_success()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// If the last request has failed, makes sure with one that can be repeated that the API is up.
    pub fn check_up(&mut self, listing: &Url) -> Result<(), Fault> {
        if self.pace.failures_in_a_row() > 0 {
            self.get(listing)?;
        }
        Ok(())
    }

    pub fn get(&mut self, url: &Url) -> Result<Reply, Fault> {
        let paused = self.failing.get(url).and_then(|failing| failing.paused.as_ref());
        if let Some((until, cause)) = paused
            && Instant::now() < *until
        {
            return Err(Fault::Failed(cause.clone()));
        }
        let started = Instant::now();
        let outcome = self.send(&Request::new(Method::GET, url));
        match &outcome {
            Ok(_) => drop(self.failing.remove(url)),
            Err(Fault::Failed(cause)) if started.elapsed() > 2 * MAX_WAIT => {
                let until = Instant::now() + started.elapsed() * PAUSE_FACTOR;
                self.failing.entry(url.clone()).or_default().paused = Some((until, cause.clone()));
            }
            Err(_) => {}
        }
        outcome
    }

    /// Sends a request. A reply is about the row: a success, or a refusal in the 400s.
    pub fn send(&mut self, request: &Request) -> Result<Reply, Fault> {
        let mut tries = 0;
        loop {
            tries += 1;
            let failure = match self.exchange(request)? {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let message = format!("{} {} failed ({})", request.method, request.url.path(), failure.cause);
            let is_lasting = match failure.kind {
                FailureKind::Shut => false,
                FailureKind::Denied => true,
                FailureKind::Unclear if request.method == Method::GET => {
                    let failing = self.failing.entry(request.url.clone()).or_default();
                    failing.tries = failing.tries.saturating_add(1);
                    failing.tries >= TRIES
                }
                FailureKind::Unclear => {
                    self.pace.back_off(failure.retry_after);
                    return Err(Fault::Unknown(message));
                }
            };
            let is_last_try = self.pace.failures_in_a_row() + 1 >= TRIES && failure.kind != FailureKind::Shut;
            if (is_lasting || is_last_try) && self.answers_otherwise(request)? {
                self.pace.forget_failures();
                if is_lasting {
                    return Err(Fault::Failed(message));
                }
            }
            if self.pace.back_off(failure.retry_after) >= TRIES || tries >= TRIES {
                return Err(Fault::Down(Error::Unavailable(message)));
            }
        }
    }
}
