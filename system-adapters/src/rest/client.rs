//! HTTP with one API: its credentials, its pace, and what its answers mean for the system as a whole.

use crate::sql::server::{crypto, root_cause};
use crate::{Error, Result};
use morhub_schemas::Value;
use morhub_schemas::config::{Api, Oauth};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url, blocking, redirect};
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

const MAX_REPLY_BYTES: u64 = 64 << 20;
/// A longer wait for the API's turn is not sat out within a transaction.
const MAX_WAIT: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// After this many failures in a row, the system is down.
const TRIES: u32 = 4;
const MAX_REDIRECTS: usize = 5;

/// When each API may next be asked, and how often in a row it has failed. It outlasts the adapter, which is made
/// anew after a failure.
static TURNS: Mutex<BTreeMap<String, (Instant, u32)>> = Mutex::new(BTreeMap::new());

pub struct Client {
    http: blocking::Client,
    pub base: Url,
    pub api: Api,
    headers: HeaderMap,
    /// The OAuth token, and until when it is good.
    token: Option<(String, Option<Instant>)>,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// NULL if it is not JSON.
    pub json: Value,
    pub text: String,
}

/// Why a request has no answer about its row.
pub enum Fault {
    /// It was not carried out. Try again in a moment.
    Later,
    /// It may have been carried out. With `answered`, the API has said that it failed.
    Unknown { answered: bool, error: Error },
    /// It was not, and the system is down.
    Down(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Down(error)
    }
}

impl Reply {
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// With only the row, if that is at `path`.
    pub fn unwrapped(self, path: Option<&str>) -> Self {
        match path.and_then(|path| crate::mirror::document::pick(&self.json, path)) {
            Some(row) => Self { json: row.clone(), ..self },
            None => self,
        }
    }

    pub fn is_gone(&self) -> bool {
        [StatusCode::NOT_FOUND, StatusCode::GONE].contains(&self.status)
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?.trim();
        let until = || {
            httpdate::parse_http_date(text)
                .ok()
                .map(|time| time.duration_since(SystemTime::now()).unwrap_or_default())
        };
        text.parse()
            .ok()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .or_else(until)
            .map(|wait| wait.min(MAX_RETRY_AFTER))
    }
}

fn receive(request: blocking::RequestBuilder) -> Result<Reply, (bool, String)> {
    let response = request.send().map_err(|error| (!error.is_connect(), root_cause(&error.without_url())))?;
    let (status, headers, mut body) = (response.status(), response.headers().clone(), Vec::new());
    response.take(MAX_REPLY_BYTES).read_to_end(&mut body).map_err(|error| (true, root_cause(&error)))?;
    if body.len() as u64 == MAX_REPLY_BYTES {
        return Err((true, format!("the reply is over {} MiB; have it paged", MAX_REPLY_BYTES >> 20)));
    }
    let text = String::from_utf8_lossy(&body[..body.len().min(300)]).into_owned();
    Ok(Reply {
        status,
        headers,
        json: serde_json::from_slice(
            body.trim_ascii_start().strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body),
        )
        .unwrap_or_default(),
        text,
    })
}

impl Client {
    pub fn new(url: &str, api: Api) -> Result<Self> {
        crypto().install_default().ok();
        let base = Url::parse(url).map_err(|cause| Error::Url(cause.to_string()))?;
        let mut headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static("application/json"))]);
        for (name, value) in &api.headers {
            let both = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, value) = both.ok_or_else(|| {
                Error::Url(format!("the header {name:?} has a character that HTTP does not allow"))
            })?;
            headers.insert(name, value);
        }
        let http = blocking::Client::builder()
            .user_agent(concat!("morhub/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(Duration::from_millis(api.timeout.unsigned_abs()))
            .build();
        Ok(Self {
            http: http.map_err(|error| Error::Unavailable(root_cause(&error)))?,
            base,
            api,
            headers,
            token: None,
        })
    }

    /// A URL that the API has given, unless it leads elsewhere: the credentials would go there too.
    pub fn follow(&self, from: &Url, link: &str) -> Result<Url> {
        from.join(link).ok().filter(|url| url.origin() == self.base.origin()).ok_or_else(|| {
            Error::Unavailable(format!(
                "{} points to another origin, which is not followed; set `url` to the API's own address",
                from.path()
            ))
        })
    }

    fn turn<T>(&self, change: impl FnOnce(&mut Instant, &mut u32) -> T) -> T {
        let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        let (next, failures) = turns.entry(self.base.to_string()).or_insert((Instant::now(), 0));
        change(next, failures)
    }

    fn wait(&self) -> Duration {
        self.turn(|next, _| next.saturating_duration_since(Instant::now()))
    }

    /// Whether its turn is near. If not it waits a little, so that asking again is no busy loop.
    pub fn is_ready(&self) -> bool {
        let is_ready = self.wait() <= MAX_WAIT;
        if !is_ready {
            std::thread::sleep(MAX_WAIT / 20);
        }
        is_ready
    }

    /// Puts the next turn off, and returns how many requests in a row have failed.
    fn back_off(&self, asked: Option<Duration>) -> u32 {
        self.turn(|next, failures| {
            *failures += 1;
            let own =
                (Duration::from_millis(100) * 2_u32.saturating_pow(*failures).min(1000)).min(MAX_BACKOFF);
            *next = (Instant::now() + asked.unwrap_or(own)).max(*next);
            *failures
        })
    }

    fn token(&mut self, Oauth { url, client_id, client_secret, scope }: &Oauth) -> Result<String> {
        if let Some((token, _)) =
            self.token.as_ref().filter(|(_, until)| until.is_none_or(|until| Instant::now() < until))
        {
            return Ok(token.clone());
        }
        let grant = Vec::from_iter(
            [("grant_type", "client_credentials")]
                .into_iter()
                .chain(scope.as_deref().map(|scope| ("scope", scope))),
        );
        let in_body = [&grant[..], &[("client_id", client_id), ("client_secret", client_secret)]].concat();
        // Servers differ in where they want the client's secret.
        let reply =
            receive(self.http.post(url).form(&in_body)).and_then(|reply| match reply.status.as_u16() {
                400 | 401 => {
                    receive(self.http.post(url).form(&grant).basic_auth(client_id, Some(client_secret)))
                }
                _ => Ok(reply),
            });
        let refused =
            |cause: String| Error::Unavailable(format!("no OAuth token was given ({cause}); check `oauth`"));
        let reply = reply.map_err(|(_, cause)| refused(cause))?;
        let token = reply.json["access_token"].as_str().ok_or_else(|| refused(reply.status.to_string()))?;
        let until = reply.json["expires_in"]
            .as_u64()
            .and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds) / 10 * 9));
        Ok(self.token.insert((token.to_owned(), until)).0.clone())
    }

    fn attempt(
        &mut self,
        method: &Method,
        url: &Url,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Result<Reply, (bool, String)>, Fault> {
        let spacing = Duration::from_secs_f64(self.api.spacing / 1000.0);
        if self.wait() > MAX_WAIT.max(spacing) {
            return Err(Fault::Later);
        }
        let mut request = self.http.request(method.clone(), url.clone()).headers(self.headers.clone());
        if let Some(oauth) = self.api.oauth.clone() {
            request = request.bearer_auth(self.token(&oauth).inspect_err(|_| _ = self.back_off(None))?);
        }
        let request = body.into_iter().fold(request, |request, body| request.json(body));
        let request = etag.into_iter().fold(request, |request, etag| request.header(header::IF_MATCH, etag));
        std::thread::sleep(self.wait());
        self.turn(|next, _| *next = Instant::now() + spacing);
        Ok(receive(request))
    }

    /// Sends a request. A reply is about the row: a success, or a refusal in the 400s.
    pub fn send(
        &mut self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Reply, Fault> {
        let (mut url, mut redirects, mut may_renew) = (url.clone(), 0, self.token.is_some());
        loop {
            let (unknown, answered, cause, asked) = match self.attempt(&method, &url, body, etag)? {
                Err((was_sent, cause)) => (was_sent, false, cause, None),
                Ok(reply) => match (reply.status.as_u16(), reply.header(header::LOCATION)) {
                    (status @ (301 | 302 | 303 | 307 | 308), Some(link))
                        if redirects < MAX_REDIRECTS && (method == Method::GET || status >= 307) =>
                    {
                        (url, redirects) = (self.follow(&url, link)?, redirects + 1);
                        continue;
                    }
                    (401, _) if std::mem::take(&mut may_renew) => {
                        self.token = None;
                        continue;
                    }
                    (429, _) if self.back_off(reply.retry_after()) <= 5 * TRIES => continue,
                    (status @ (300..=399 | 401 | 403 | 407 | 408 | 429 | 500..), _) => {
                        let remedy =
                            if matches!(status, 401 | 403) { "; check the system's credentials" } else { "" };
                        (
                            !matches!(status, 400..=499 | 503),
                            true,
                            format!("{}{remedy}", reply.status),
                            reply.retry_after(),
                        )
                    }
                    _ => {
                        self.turn(|_, failures| *failures = 0);
                        return Ok(reply);
                    }
                },
            };
            let error = Error::Unavailable(format!("{method} {} failed ({cause})", url.path()));
            match self.back_off(asked) {
                _ if unknown && method != Method::GET => return Err(Fault::Unknown { answered, error }),
                TRIES.. => return Err(Fault::Down(error)),
                _ => {}
            }
        }
    }
}
