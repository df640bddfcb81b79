//! The kinds of value that a property can have, and the one canonical JSON form of each.

use crate::model::Value;
use crate::model::time::{canonical_date, canonical_timestamp};
use base64::{Engine, prelude::BASE64_STANDARD};
use bigdecimal::BigDecimal;
use serde::Serialize;

/// The most digits that a decimal may have on either side of its point.
const MAX_DIGITS: usize = 1000;
/// A value travels inside documents, and their readers stop at 128 levels.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Kind {
    String,
    Email,
    Phone,
    Integer,
    Decimal,
    Float,
    Boolean,
    Date,
    Timestamp,
    Bytes,
    Json,
    /// A reference to a record of one of these types.
    Ref(Vec<String>),
}

impl Kind {
    pub const NAMED: [(&str, Self); 11] = [
        ("string", Self::String),
        ("email", Self::Email),
        ("phone", Self::Phone),
        ("integer", Self::Integer),
        ("decimal", Self::Decimal),
        ("float", Self::Float),
        ("boolean", Self::Boolean),
        ("date", Self::Date),
        ("timestamp", Self::Timestamp),
        ("bytes", Self::Bytes),
        ("json", Self::Json),
    ];

    /// The types that this may refer to.
    pub fn targets(&self) -> &[String] {
        if let Self::Ref(targets) = self { targets } else { &[] }
    }

    /// The first of them, if it is a reference.
    pub fn target(&self) -> Option<&str> {
        self.targets().first().map(String::as_str)
    }

    /// Puts a value into the form in which equal values are spelled alike, or says why it is not of this kind.
    pub fn canonical(&self, value: Value) -> Result<Value, String> {
        let scalar = || match &value {
            Value::String(text) => Some(text.trim()),
            Value::Number(number) => Some(number.as_str()),
            _ => None,
        };
        let made = match (self, &value) {
            (Self::Json, _) if depth(&value) > MAX_DEPTH => return Err(too_deep()),
            _ if crate::model::unreadable::is_within(&value) => {
                return Err(format!("{} has half a surrogate pair, or is nested too deep", excerpt(&value)));
            }
            (_, Value::Null)
            | (Self::Json, _)
            | (Self::Boolean, Value::Bool(_))
            | (Self::String | Self::Email | Self::Phone | Self::Ref(_), Value::String(_)) => {
                return Ok(value);
            }
            (Self::Integer, Value::Number(number)) if number.as_i64().is_some_and(|n| n != 0) => {
                return Ok(value);
            }
            (Self::String | Self::Email | Self::Phone | Self::Ref(_), _) => scalar().map(Value::from),
            (Self::Integer, _) => scalar().and_then(decimal).and_then(|text| integer(&text)),
            (Self::Decimal, _) => scalar().and_then(decimal).map(Value::String),
            (Self::Float, _) => scalar().and_then(float),
            (Self::Boolean, _) => scalar().and_then(boolean).map(Value::Bool),
            (Self::Date, _) => scalar().and_then(canonical_date).map(Value::String),
            (Self::Timestamp, _) => scalar().and_then(canonical_timestamp).map(Value::String),
            (Self::Bytes, _) => decode_bytes(&value).map(|bytes| encode_bytes(&bytes)),
        };
        made.ok_or_else(|| format!("{} is not {}", excerpt(&value), self.described()))
    }

    pub fn described(&self) -> &'static str {
        match self {
            Self::String | Self::Email | Self::Phone => "text",
            Self::Integer => "a whole number of at most 64 bits",
            Self::Decimal => "a decimal number like 1234.50",
            Self::Float => "a finite number",
            Self::Boolean => "true or false",
            Self::Date => "a date like 2026-03-01",
            Self::Timestamp => "a time like 2026-03-01T10:00:00Z",
            Self::Bytes => "bytes in base64",
            Self::Json => "JSON",
            Self::Ref(_) => "an ID",
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn too_deep() -> String {
    format!("the JSON is nested more than {MAX_DEPTH} deep")
}

fn decimal(text: &str) -> Option<String> {
    // The parser would skip underscores, and an exponent can ask for any amount of memory.
    if text.len() > 2 * MAX_DIGITS + 2 || text.contains('_') {
        return None;
    }
    if let Some(plain) = plain_decimal(text) {
        return Some(plain.to_owned());
    }
    let number: BigDecimal = text.parse().ok()?;
    let fits = number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64;
    fits.then(|| number.normalized().to_plain_string())
}

/// Databases spell most numbers so that only the zeros at the end have to go, which is many times quicker than parsing.
fn plain_decimal(text: &str) -> Option<&str> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_plain = (whole == "0" || whole.starts_with(|digit| ('1'..='9').contains(&digit)))
        && fraction.len() <= MAX_DIGITS
        && whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit());
    let trimmed = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    is_plain.then_some(if trimmed == "-0" { "0" } else { trimmed })
}

fn integer(text: &str) -> Option<Value> {
    text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from)).ok()
}

fn float(text: &str) -> Option<Value> {
    serde_json::Number::from_f64(text.parse().ok()?).map(Value::Number)
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

pub fn encode_bytes(bytes: &[u8]) -> Value {
    Value::String(BASE64_STANDARD.encode(bytes))
}

pub fn decode_bytes(value: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(value.as_str()?).ok()
}

/// A string as it is, and anything else as JSON.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Keeps a spreadsheet from running text as a formula.
pub fn spreadsheet_text(text: String) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']) {
        format!("'{text}")
    } else {
        text
    }
}

/// About how many bytes a value takes in a message.
pub fn size_of_value(value: &Value) -> usize {
    match value {
        Value::String(text) => {
            text.len() + 5 * text.bytes().filter(|byte| *byte < b' ' || b"\"\\".contains(byte)).count()
        }
        Value::Array(_) | Value::Object(_) => value.to_string().len(),
        Value::Number(number) => number.as_str().len().max(20),
        _ => 20,
    }
}

/// Enough of a value for a message.
pub fn excerpt(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Whether a value is null, or text that is only white space.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim().is_empty(),
        other => other.is_null(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(kind: &Kind, json: &str) -> Option<String> {
        kind.canonical(serde_json::from_str(json).unwrap()).ok().map(|value| value.to_string())
    }

    #[test]
    fn equal_values_are_spelled_alike() {
        for (kind, given, expected) in [
            (Kind::Decimal, "12345678901234567.890", r#""12345678901234567.89""#),
            (Kind::Decimal, r#""1e3""#, r#""1000""#),
            (Kind::Decimal, r#""-0.00""#, r#""0""#),
            (Kind::Integer, r#""9007199254740993""#, "9007199254740993"),
            (Kind::Integer, "18446744073709551615", "18446744073709551615"),
            (Kind::Integer, "3.0", "3"),
            (Kind::Float, "1", "1.0"),
            (Kind::Boolean, "1", "true"),
            (Kind::String, r#""  a ""#, r#""  a ""#),
            (Kind::String, "17", r#""17""#),
            (Kind::Timestamp, r#""2026-03-01T11:00:00.123456+01:00""#, r#""2026-03-01T10:00:00.123456Z""#),
            (
                Kind::Json,
                r#"{"b":1.10,"a":123456789012345678901}"#,
                r#"{"a":123456789012345678901,"b":1.10}"#,
            ),
        ] {
            assert_eq!(canonical(&kind, given).as_deref(), Some(expected), "{kind:?} {given}");
        }
    }

    #[test]
    fn a_plain_decimal_is_spelled_as_a_parsed_one() {
        let mut texts = vec![String::new()];
        for _ in 0..6 {
            texts = texts
                .iter()
                .flat_map(|text| "-.017e".chars().map(move |next| format!("{text}{next}")))
                .collect();
            for (text, plain) in texts.iter().filter_map(|text| Some((text, plain_decimal(text)?))) {
                assert_eq!(
                    plain,
                    text.parse::<BigDecimal>().unwrap().normalized().to_plain_string(),
                    "{text}"
                );
            }
        }
        assert_eq!(["-10.50", "100", "-0.0"].map(plain_decimal), ["-10.5", "100", "0"].map(Some));
    }

    #[test]
    fn values_of_another_kind_are_refused() {
        for (kind, given) in [
            (Kind::Decimal, r#""1,5""#),
            (Kind::Decimal, r#""1_5""#),
            (Kind::Decimal, r#""1e999999999""#),
            (Kind::Integer, "1.5"),
            (Kind::Integer, "18446744073709551616"),
            (Kind::Float, r#""NaN""#),
            (Kind::Boolean, "2"),
            (Kind::Date, r#""2026-02-30""#),
            (Kind::Date, r#""3-4-26""#),
            (Kind::Timestamp, r#""2026-03-01 10:00""#),
            (Kind::String, "[]"),
        ] {
            assert_eq!(canonical(&kind, given), None, "{kind:?} {given}");
        }
    }
}
