//! Instants in UTC. This is the only file that knows chrono.

use chrono::{DateTime, Datelike, NaiveDate, SecondsFormat, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{fmt, str::FromStr};

/// A claim's or the master's time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Earlier than every edit.
    pub const NEVER: Self = Self(0);

    pub fn now() -> Self {
        Self(Utc::now().timestamp_millis())
    }

    pub fn plus(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// Milliseconds from `earlier` to this.
    pub fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Whether a timer started at `start` has run out. A clock that was set back ends it too.
    pub fn is_due(self, start: Self, millis: i64) -> bool {
        !(0..millis).contains(&self.since(start))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_millis(self.0).unwrap_or_default();
        f.write_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = parse(text).ok_or(());
        time.map(|time| Self(time.timestamp_millis()))
            .map_err(|_| format!("`{text}` is not a time like 2026-03-01T10:00:00Z"))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Timestamp {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Timestamp".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}

/// The milliseconds in a span of time like `5s` or `90d`.
pub fn parse_span(text: &str) -> Result<i64, String> {
    let span = text.parse::<jiff::Span>().ok();
    let span = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    span.and_then(|span| i64::try_from(span.as_millis()).ok()).filter(|millis| *millis > 0).ok_or_else(|| {
        "expected a span of time like \"500ms\", \"5s\", \"10m\", \"1h\" or \"90d\"".to_owned()
    })
}

/// For `#[serde(with)]`: a [`Timestamp`] as a number, in what only morhub reads.
pub mod millis {
    use super::{Deserialize, Deserializer, Serializer, Timestamp};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(time.0)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        i64::deserialize(deserializer).map(Timestamp)
    }
}

/// RFC 3339, and its near spellings, such as an offset without its colon.
fn parse(text: &str) -> Option<DateTime<Utc>> {
    let time = DateTime::parse_from_rfc3339(text).or_else(|_| text.parse()).ok()?.to_utc();
    Some(time).filter(has_four_digits)
}

/// Later, and earlier, than every time. PostgreSQL's dates and timestamps can be these.
const INFINITIES: [&str; 2] = ["infinity", "-infinity"];

pub(crate) fn canonical_timestamp(text: &str) -> Option<String> {
    if INFINITIES.contains(&text) {
        return Some(text.to_owned());
    }
    parse(text).map(spelled)
}

/// The canonical value of the time that is so long after the start of 1970, if it has one.
pub fn canonical_instant(seconds: i64, nanos: u32) -> Option<String> {
    DateTime::from_timestamp(seconds, nanos).filter(has_four_digits).map(spelled)
}

fn spelled(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

fn has_four_digits(time: &DateTime<Utc>) -> bool {
    (0..=9999).contains(&time.year())
}

pub(crate) fn canonical_date(text: &str) -> Option<String> {
    if INFINITIES.contains(&text) {
        return Some(text.to_owned());
    }
    let date: NaiveDate = text.parse().ok()?;
    Some(date.to_string()).filter(|written| written == text && written.len() == 10)
}
