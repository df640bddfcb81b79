//! Receiving a reply, and telling an answer about a row from a failure.

use crate::connectors::mirror::document::pick;
use crate::connectors::sql::server::root_cause;
use morhub_schemas::Value;
use reqwest::header::{self, HeaderMap, HeaderName};
use reqwest::{StatusCode, blocking};
use std::io::Read;
use std::time::{Duration, SystemTime};

const MAX_REPLY_BYTES: u64 = 64 << 20;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// NULL if the body is not JSON.
    pub json: Value,
    /// The start of the body, for messages.
    text: String,
}

/// A request that got no answer about its row or listing.
pub struct Failure {
    pub kind: FailureKind,
    pub cause: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The request was not carried out, and no other would be.
    Shut,
    /// The request was not carried out, and others may be.
    Denied,
    /// The request may have been carried out: even a 503 may come from a gateway that has passed it on.
    Unclear,
}

impl Failure {
    pub fn new(kind: FailureKind, cause: String) -> Self {
        Self { kind, cause, retry_after: None }
    }

    /// `None` if the reply is a success, or a refusal of what was asked.
    pub fn of(reply: &Reply) -> Option<Self> {
        let (kind, remedy) = match reply.status.as_u16() {
            401 => (FailureKind::Shut, "; check the system's credentials"),
            403 => (FailureKind::Denied, "; check the system's credentials and their rights"),
            407 | 408 | 429 => (FailureKind::Shut, ""),
            300..=399 | 500.. => (FailureKind::Unclear, ""),
            _ => return None,
        };
        Some(Self { kind, cause: format!("{}{remedy}", reply.status), retry_after: reply.retry_after() })
    }
}

impl Reply {
    #[cfg(test)]
    pub fn example(status: u16, json: Value) -> Self {
        let status = StatusCode::from_u16(status).unwrap();
        Self { status, headers: HeaderMap::new(), json, text: String::new() }
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The reply with only the row, if that is at `path`.
    pub fn unwrapped(self, path: Option<&str>) -> Self {
        match path.and_then(|path| pick(&self.json, path)) {
            Some(row) => Self { json: row.clone(), ..self },
            None => self,
        }
    }

    pub fn is_gone(&self) -> bool {
        [StatusCode::NOT_FOUND, StatusCode::GONE].contains(&self.status)
    }

    /// Its status and the start of its body, on one line.
    pub fn summary(&self) -> String {
        format!("{} {}", self.status, Vec::from_iter(self.text.split_whitespace()).join(" "))
    }

    /// Whether the API asks for fewer requests. Some APIs say so with a 403.
    pub fn is_throttled(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status == StatusCode::FORBIDDEN && self.retry_after().is_some())
    }

    pub fn retry_after(&self) -> Option<Duration> {
        parse_retry_after(self.header(header::RETRY_AFTER)?, SystemTime::now())
    }
}

/// The header has seconds, with a fraction from some APIs, or a date.
fn parse_retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let text = text.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

/// The name of a header or of a key in a reply, in lower case and by its letters alone, as APIs differ in the rest.
pub fn plain_name(name: &str) -> String {
    String::from_iter(name.chars().filter(char::is_ascii_alphabetic)).to_ascii_lowercase()
}

pub fn receive(request: blocking::RequestBuilder) -> Result<Reply, Failure> {
    let response = request.send().map_err(|error| {
        let kind = if error.is_connect() { FailureKind::Shut } else { FailureKind::Unclear };
        Failure::new(kind, root_cause(&error.without_url()))
    })?;
    let status = response.status();
    let headers = response.headers().clone();
    let mut body = Vec::new();
    if let Err(error) = response.take(MAX_REPLY_BYTES).read_to_end(&mut body) {
        return Err(Failure::new(FailureKind::Unclear, root_cause(&error)));
    }
    if body.len() as u64 == MAX_REPLY_BYTES {
        let cause = format!("the reply is over {} MiB; have it paged", MAX_REPLY_BYTES >> 20);
        return Err(Failure::new(FailureKind::Unclear, cause));
    }
    let text = String::from_utf8_lossy(&body[..body.len().min(300)]).into_owned();
    let json = body.trim_ascii_start().strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    Ok(Reply { status, headers, json: morhub_schemas::unreadable::salvage(json).unwrap_or_default(), text })
}

#[cfg(test)]
mod tests {
    use super::FailureKind::{Denied, Shut, Unclear};
    use super::*;

    #[test]
    fn only_a_success_or_a_refusal_is_about_the_row() {
        for (status, expected) in [
            (200, None),
            (404, None),
            (422, None),
            (401, Some(Shut)),
            (429, Some(Shut)),
            (403, Some(Denied)),
            (302, Some(Unclear)),
            (503, Some(Unclear)),
        ] {
            let reply = Reply::example(status, Value::Null);
            assert_eq!(Failure::of(&reply).map(|failure| failure.kind), expected, "{status}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now = httpdate::parse_http_date("Thu, 01 Jan 2026 00:00:00 GMT").unwrap();
        for (text, millis) in [
            (" 2 ", Some(2000)),
            ("0.5", Some(500)),
            ("86400", Some(3_600_000)),
            ("Thu, 01 Jan 2026 00:00:07 GMT", Some(7000)),
            ("Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(parse_retry_after(text, now), millis.map(Duration::from_millis), "{text}");
        }
    }
}
