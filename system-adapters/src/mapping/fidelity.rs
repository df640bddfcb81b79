//! Whether what a column holds can stand for what was written to it. Only rounding, trimming, padding and letter case
//! may set the two apart. Pure.

use super::{Cell, Class, Column, DefaultValue, Field, Medium, Native, Precision, Row, Table, canonical};
use bigdecimal::BigDecimal;
use jiff::civil::DateTime;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Kind, Value, text_of};
use std::collections::BTreeSet;
use unicode_normalization::UnicodeNormalization;

/// A single-precision float keeps six digits, and a double fifteen.
const SINGLE_ERROR: f64 = 1e-5;
const DOUBLE_ERROR: f64 = 1e-14;
/// Rounding to hundreds or more is believed only if it changes a number by at most one part in this many.
const COARSE_PARTS: i32 = 20;

/// What a write did to a field's columns. One that left them as they were has more likely been ignored than tidied.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Changed,
    Unchanged,
    /// What they hold need not have come from the write at all, so nothing is rounded further than to whole units.
    Unknown,
}

/// One column after a write.
struct Stored<'s> {
    column: &'s Column,
    value: &'s Native,
    kind: &'s Kind,
    outcome: Outcome,
    medium: Medium,
}

/// Whether a row holds what writing a field of the record would make of it. A declared cut or format is part of that.
pub fn shows_record(table: &Table, field: &Field, record: &FeedRecord, row: &Row, outcome: Outcome) -> bool {
    let is_null = record.value(&field.property).is_null();
    if field.target().is_some() && !is_null {
        return true;
    }
    let Ok(cells) = table.write(field, record, None) else { return true };
    cells.iter().filter(|(at, _)| *at < table.watched_len).all(|(at, cell)| {
        let column = &table.columns[*at];
        // A row that was inserted without a value has its column's default, or what `insert` gave it.
        let has_fallback = column.not_null
            || table.is_filled(*at)
            || (table.is_joined(*at) && column.default != DefaultValue::None);
        let stored =
            Stored { column, value: &row[*at], kind: &field.declared.kind, outcome, medium: table.medium };
        (is_null && has_fallback && outcome == Outcome::Changed) || stored.stands_for(cell)
    })
}

/// [`shows_sent`] for a read that cannot say whether its value has come from morhub's write or from the application.
pub fn may_show_sent(table: &Table, name: &str, sent: &Value, found: &Value) -> bool {
    shows_sent(table, name, sent, found, Outcome::Unknown)
}

/// Whether what an API shows in a column stands for what was sent to it.
pub fn shows_sent(table: &Table, name: &str, sent: &Value, found: &Value, outcome: Outcome) -> bool {
    if sent == found {
        return true;
    }
    let Some(at) = table.place_of(name) else { return false };
    let writer = table.fields.iter().find(|field| field.writes_to(at));
    if let Some(set) = writer.and_then(|field| table.set_field(field)) {
        let [sent, found] = [sent, found].map(|value| set.value(&Native::from_value(value)));
        return sent == found;
    }
    let kind = writer.map_or(&Kind::String, |field| &field.declared.kind);
    let value = &Native::from_value(found);
    let stored = Stored { column: &table.columns[at], value, kind, outcome, medium: Medium::Api };
    stored.stands_for_value(&Native::from_value(sent))
}

impl Stored<'_> {
    fn stands_for(&self, written: &Cell) -> bool {
        match written {
            Cell::Value(written) => self.stands_for_value(written),
            Cell::Time { time, precision: Precision::Date } => {
                canonical(&Kind::Date, self.value, &self.column.zone)
                    .is_ok_and(|date| date == time.date().to_string().into())
            }
            Cell::Time { time, precision: Precision::Time } => self.stands_for_time(*time),
            Cell::Next | Cell::Computed(_) => true,
        }
    }

    fn stands_for_value(&self, written: &Native) -> bool {
        let stored_text = text(self.value);
        let written_text = text(written);
        if folded(&stored_text) == folded(&written_text) {
            return true;
        } else if *self.value == Native::Null || *written == Native::Null || self.kind.target().is_some() {
            return false;
        } else if self.is_same_truth(written) {
            return true;
        }
        let is_on_server = !self.column.sql_type.is_empty();
        let is_time = matches!(self.column.class, Class::Time | Class::Instant);
        let is_json = self.column.sql_type.starts_with("json") || self.column.list_of.is_some();
        if is_json || *self.kind == Kind::Json {
            return is_same_json(&stored_text, &written_text);
        } else if matches!(self.kind, Kind::String | Kind::Phone) && self.is_numeric() {
            return self.keeps_spelling(written);
        } else if *self.kind == Kind::Phone && is_same_phone(&stored_text, &written_text) {
            return true;
        } else if is_on_server && self.column.class == Class::Other {
            return self.is_respelled(&stored_text, &written_text);
        } else if let (Native::Text(_), Some(time)) = (written, instant(written, self.column)) {
            return self.stands_for_time(time);
        }
        let is_number = matches!(self.kind, Kind::Integer | Kind::Decimal | Kind::Float)
            || self.column.class == Class::Number
            || !matches!(self.value, Native::Text(_));
        (is_time && self.outcome == Outcome::Changed && has_same_numbers(&stored_text, &written_text))
            || (is_number && self.is_rounded(written))
            || (self.outcome != Outcome::Unchanged && is_padded(self.value, written))
    }

    fn is_numeric(&self) -> bool {
        let is_number = matches!(self.value, Native::Integer(_) | Native::Real(_));
        self.column.class == Class::Number || (is_number && self.column.sql_type != "boolean")
    }

    /// Text such as a postcode may be kept as a number only if that has lost no digit, zero in front or plus sign.
    fn keeps_spelling(&self, written: &Native) -> bool {
        let stored = text(self.value);
        let written = text(written);
        let written = written.trim();
        let padding =
            stored.strip_prefix(written).filter(|rest| written.contains('.') || rest.starts_with('.'));
        padding.is_some_and(|rest| rest.trim_start_matches('.').chars().all(|c| c == '0'))
            || (*self.kind == Kind::Phone && !written.contains('+') && is_same_phone(&stored, written))
    }

    /// An API may be sent `true`, and show `"true"`.
    fn is_same_truth(&self, written: &Native) -> bool {
        let truth = |value: &Native| canonical(&Kind::Boolean, value, &self.column.zone).ok();
        *self.kind == Kind::Boolean && truth(written).is_some() && truth(written) == truth(self.value)
    }

    /// A server reads a value of its other types from text, and prints it in its own way.
    fn is_respelled(&self, stored: &str, written: &str) -> bool {
        let letters = |text: &str| String::from_iter(folded(text).chars().filter(|c| c.is_alphanumeric()));
        let members = |text: &str| BTreeSet::from_iter(text.split(',').map(folded));
        let is_word = |text: &str| text.chars().all(|c| c.is_alphabetic() || "_- ".contains(c));
        if self.column.sql_type == "boolean" {
            let is_true = ["1", "T", "TRUE", "Y", "YES", "ON"].contains(&folded(written).as_str());
            self.value.is_true() == is_true
        } else if self.column.members.is_some() {
            members(stored) == members(written)
        } else if self.column.sql_type == "uuid" || (is_word(stored) && is_word(written)) {
            letters(stored) == letters(written)
        } else {
            // Only the server could tell whether two intervals, ranges or addresses are equal.
            self.outcome == Outcome::Changed || letters(stored) == letters(written)
        }
    }

    /// Whether it is the written number, rounded to the places that it has.
    fn is_rounded(&self, written: &Native) -> bool {
        let is_single = matches!(self.column.sql_type.as_str(), "real" | "float");
        if let (Native::Real(stored), Ok(written)) = (self.value, text(written).parse::<f64>())
            && (stored - written).abs() <= written.abs() * if is_single { SINGLE_ERROR } else { DOUBLE_ERROR }
        {
            return true;
        }
        let Some((stored, written)) = number(self.value).zip(number(written)) else { return false };
        let error = (&stored - &written).abs();
        let is_slight = &error * COARSE_PARTS <= written.abs();
        let coarsest = match self.outcome {
            Outcome::Changed if is_slight => i64::MIN,
            Outcome::Changed => -1,
            Outcome::Unchanged if self.medium != Medium::Api => -1,
            Outcome::Unchanged | Outcome::Unknown => 0,
        };
        let places = stored.normalized().fractional_digit_count().max(coarsest);
        let step = BigDecimal::new(1.into(), places);
        // Cents are as often cut off as rounded.
        let is_cut = places >= 2 && stored.abs() <= written.abs() && error < step;
        error * 2 <= step || is_cut
    }

    fn stands_for_time(&self, written: DateTime) -> bool {
        let Some(stored) = instant(self.value, self.column) else { return false };
        let local = |utc: DateTime| {
            let instant = jiff::tz::Offset::UTC.to_timestamp(utc);
            instant.map_or(utc, |instant| self.column.zone.to_datetime(instant))
        };
        let is_date =
            self.column.declared == "date" || matches!(self.value, Native::Text(text) if text.len() == 10);
        if is_date {
            return [local(written).date(), written.date()].contains(&local(stored).date());
        }
        let step = if stored.second() == 0 && self.outcome == Outcome::Changed { 60 } else { 1 };
        let is_near = |a: DateTime, b: DateTime| a.duration_since(b).abs().as_secs() < step;
        // A column without a zone cannot tell the two runs of a repeated hour apart.
        is_near(stored, written)
            || (self.column.class != Class::Instant && is_near(local(stored), local(written)))
    }
}

/// Whether a date or time has the numbers of the text that it was made from, in any order or run together.
fn has_same_numbers(stored: &str, written: &str) -> bool {
    let numbers = |text: &str| {
        Vec::from_iter(
            text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u64>().ok()),
        )
    };
    let kept = numbers(stored);
    !digits(written).is_empty()
        && (digits(stored).starts_with(&digits(written))
            || numbers(written).iter().all(|number| kept.contains(number)))
}

fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

fn is_same_phone(stored: &str, written: &str) -> bool {
    !digits(stored).is_empty() && digits(stored) == digits(written)
}

fn text(value: &Native) -> String {
    match value {
        Native::Bytes(bytes) | Native::Garbled(bytes) => {
            String::from_utf8(bytes.clone()).unwrap_or_else(|_| hex::encode(bytes))
        }
        other => other.id_part().unwrap_or_default(),
    }
}

/// Text without its case, its outer spaces, and the difference between kinds and runs of space.
fn folded(text: &str) -> String {
    let words = text.trim_end_matches('\0').split_whitespace();
    Vec::from_iter(words).join(" ").to_uppercase().nfc().collect()
}

fn is_padded(stored: &Native, written: &Native) -> bool {
    match (stored, written) {
        (Native::Bytes(stored), Native::Bytes(written)) => {
            stored.strip_prefix(written.as_slice()).is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
        }
        (Native::Text(stored), Native::Text(written)) => {
            stored.strip_suffix(written.as_str()).is_some_and(|zeros| zeros.chars().all(|c| c == '0'))
        }
        _ => false,
    }
}

fn is_same_json(stored: &str, written: &str) -> bool {
    let json =
        |text: &str| canonical(&Kind::Json, &Native::Text(text.to_owned()), &jiff::tz::TimeZone::UTC).ok();
    json(stored).zip(json(written)).is_some_and(|(stored, written)| is_same_value(&stored, &written))
}

/// An API may spell the numbers inside a JSON value in its own way.
fn is_same_value(stored: &Value, written: &Value) -> bool {
    match (stored, written) {
        (Value::Number(stored), Value::Number(written)) => stored.as_f64() == written.as_f64(),
        (Value::Array(stored), Value::Array(written)) => {
            stored.len() == written.len()
                && stored.iter().zip(written.iter()).all(|(a, b)| is_same_value(a, b))
        }
        (Value::Object(stored), Value::Object(written)) => {
            stored.len() == written.len()
                && stored.iter().all(|(key, a)| written.get(key).is_some_and(|b| is_same_value(a, b)))
        }
        _ => stored == written,
    }
}

fn number(value: &Native) -> Option<BigDecimal> {
    text_of(&Kind::Decimal.canonical(text(value).trim().into()).ok()?).parse().ok()
}

fn instant(value: &Native, column: &Column) -> Option<DateTime> {
    let canonical = canonical(&Kind::Timestamp, value, &column.zone).ok()?;
    canonical.as_str()?.trim_end_matches('Z').parse().ok()
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Changed, Unchanged, Unknown};
    use super::*;

    fn text(text: &str) -> Native {
        Native::Text(text.into())
    }

    fn is_kept(sql_type: &str, kind: Kind, written: Cell, stored: &Native, outcome: Outcome) -> bool {
        let class = match sql_type {
            "" | "text" => Class::Text,
            "numeric" | "real" | "double precision" => Class::Number,
            "timestamptz" => Class::Instant,
            _ => Class::Other,
        };
        let column = Column { sql_type: sql_type.into(), class, ..Column::default() };
        Stored {
            column: &column,
            value: stored,
            kind: &kind,
            outcome,
            medium: if sql_type.is_empty() { Medium::Api } else { Medium::Database },
        }
        .stands_for(&written)
    }

    #[test]
    fn only_rounding_trimming_padding_and_case_stand_for_a_value() {
        for (sql_type, kind, written, stored, outcome, expected) in [
            ("text", Kind::String, "Birch Ltd  ", text("BIRCH LTD"), Changed, true),
            ("text", Kind::String, "42", text("00042"), Changed, true),
            ("text", Kind::String, " ", Native::Null, Changed, true),
            ("text", Kind::String, "e\u{301}", text("é"), Changed, true),
            ("text", Kind::Phone, "+47 555 01 01", text("+475550101"), Changed, true),
            ("text", Kind::Phone, "+47 555 01 01", text("5550101"), Changed, false),
            ("text", Kind::Phone, "ask Ann", text("none"), Changed, false),
            ("text", Kind::String, "Lund", text("Oslo"), Changed, false),
            ("text", Kind::String, "Lund", Native::Null, Changed, false),
            ("text", Kind::String, "A long name", text("A long"), Changed, false),
            ("text", Kind::String, "Łucja", text("?ucja"), Changed, false),
            ("", Kind::String, "1.1", text("1.10"), Unchanged, false),
            ("", Kind::String, "150", text("0150"), Unchanged, false),
            ("", Kind::String, " Oslo ", text("OSLO"), Unknown, true),
            ("", Kind::String, "", Native::Null, Unknown, true),
            ("", Kind::String, "42", text("00042"), Unknown, true),
            ("", Kind::String, "0150", text("150"), Unknown, false),
            ("", Kind::String, "1.26", text("1.3"), Unknown, false),
            ("", Kind::String, "12-34567", text("123-4567"), Unknown, false),
            ("", Kind::Email, "a.b@x.no", text("ab@x.no"), Unknown, false),
            ("", Kind::Phone, "555.123.4567", text("(555) 123-4567"), Unknown, true),
            ("", Kind::Boolean, "1", text("true"), Unknown, true),
            ("", Kind::Boolean, "0", text("true"), Unknown, false),
            ("", Kind::Integer, "5", text("5.00"), Unknown, true),
            ("", Kind::Integer, "0", Native::Null, Unknown, false),
            ("", Kind::Integer, "-5", Native::Integer(5), Unknown, false),
            ("", Kind::Integer, "101", Native::Integer(100), Unknown, false),
            ("", Kind::Integer, "9007199254740993", Native::Integer(9_007_199_254_740_992), Unknown, false),
            ("", Kind::Decimal, "1.255", Native::Real(1.26), Unknown, true),
            ("", Kind::Decimal, "1.25", Native::Real(1.5), Unknown, false),
            ("", Kind::Decimal, "12345.67", text("1234567"), Unknown, false),
            ("", Kind::Ref(vec!["order".into()]), "101", Native::Integer(100), Changed, false),
            (
                "",
                Kind::Timestamp,
                "2026-03-04T10:00:00.25Z",
                text("2026-03-04T11:00:00+01:00"),
                Unknown,
                true,
            ),
            ("", Kind::Timestamp, "2026-03-04T10:00:20Z", text("2026-03-04T10:00:00Z"), Unknown, false),
            ("", Kind::Date, "2026-03-04", text("2026-03-04T00:00:00.000Z"), Unknown, true),
            ("numeric", Kind::Decimal, "10.456", text("10.460"), Changed, true),
            ("numeric", Kind::Decimal, "10.456", text("10.45"), Changed, true),
            ("numeric", Kind::Decimal, "10.456", text("10"), Unchanged, true),
            ("numeric", Kind::Decimal, "12345", text("12300"), Changed, true),
            ("numeric", Kind::Decimal, "29.99", text("20.00"), Unchanged, false),
            ("numeric", Kind::Decimal, "7.59", text("7.50"), Unchanged, false),
            ("numeric", Kind::Integer, "19", text("10"), Changed, false),
            ("numeric", Kind::Integer, "140", text("100"), Changed, false),
            ("", Kind::Integer, "11", Native::Integer(10), Unchanged, false),
            ("", Kind::Decimal, "12345678901234567.89", Native::Real(1.2345678901234568e16), Changed, true),
            ("real", Kind::Float, "16777217", Native::Real(16_777_216.0), Changed, true),
            ("double precision", Kind::Float, "5000045", Native::Real(5_000_000.0), Unchanged, false),
            ("numeric", Kind::String, "150", text("150.00"), Changed, true),
            ("numeric", Kind::String, "12E3", text("12000"), Changed, false),
            ("numeric", Kind::String, "1.10", text("1.1"), Changed, false),
            ("numeric", Kind::String, "0150", text("150"), Changed, false),
            ("numeric", Kind::String, "12.6", text("13"), Changed, false),
            ("numeric", Kind::Phone, "+4755501", Native::Integer(4_755_501), Changed, false),
            ("real", Kind::String, "16777217", Native::Real(16_777_216.0), Changed, false),
            ("timestamptz", Kind::String, "March 4 2026", text("2026-03-04 00:00:00Z"), Changed, true),
            ("timestamptz", Kind::String, "tomorrow", text("2026-03-04 00:00:00Z"), Changed, false),
            ("timestamptz", Kind::String, "2026-02-31", text("2026-03-03 00:00:00Z"), Changed, false),
            ("boolean", Kind::Boolean, "0", Native::Integer(1), Changed, false),
            ("boolean", Kind::String, "yes", Native::Integer(1), Changed, true),
            ("order_state", Kind::String, "paid", text("open"), Changed, false),
            ("jsonb", Kind::Json, r#"{"a":1.0}"#, text(r#"{ "a": 1 }"#), Changed, true),
            ("jsonb", Kind::Json, r#"{"b":2}"#, text(r#"{"a": 1}"#), Changed, false),
            ("interval", Kind::String, "26 hours", text("26:00:00"), Changed, true),
            ("interval", Kind::String, "26 hours", text("01:00:00"), Unchanged, false),
        ] {
            let is_kept = is_kept(sql_type, kind, Cell::Value(text(written)), &stored, outcome);
            assert_eq!(is_kept, expected, "{written:?} stored as {stored:?} in {sql_type:?}");
        }
    }

    #[test]
    fn a_time_may_be_rounded_but_not_moved() {
        for (sql_type, stored, expected) in [
            ("timestamptz", "2026-03-01 10:00:21Z", true),
            ("timestamptz", "2026-03-01 10:00:00Z", true),
            ("timestamptz", "2026-03-01 11:00:20Z", false),
            ("timestamptz", "2026-03-01 00:00:00Z", false),
            ("text", "2026-03-01", true),
            ("text", "2026-03-02", false),
        ] {
            let written =
                Cell::Time { time: "2026-03-01T10:00:20.6".parse().unwrap(), precision: Precision::Time };
            assert_eq!(
                is_kept(sql_type, Kind::Timestamp, written, &text(stored), Changed),
                expected,
                "{stored}"
            );
        }
    }
}
