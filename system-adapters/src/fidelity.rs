//! Whether what a column holds can stand for what was written to it. Only rounding, trimming, padding and letter case
//! may set the two apart. Pure.

use crate::connector::{Cell, Row};
use crate::mapping::{Class, Column, Field, Table, canonical};
use crate::native::Native;
use bigdecimal::BigDecimal;
use jiff::civil::DateTime;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Kind, Value, text_of};

/// A single-precision float keeps six digits.
const FLOAT_ERROR: f64 = 1e-5;

/// How coarsely a column is believed to round.
#[derive(Clone, Copy)]
pub enum Rounding {
    ToUnits,
    ToTens,
}

/// Whether a row holds what writing a field of the record would make of it. A declared cut or format is part of that.
pub fn shows_record(
    table: &Table,
    field: &Field,
    record: &FeedRecord,
    row: &Row,
    rounding: Rounding,
) -> bool {
    if field.target().is_some() && !record.value(&field.property).is_null() {
        return true;
    }
    // A row that was inserted without a value has its column's default, or what `insert` gave it.
    let has_fallback = |column: &Column| {
        column.not_null || table.fills.iter().any(|(at, _)| table.columns[*at].name == column.name)
    };
    let Ok(cells) = table.write(field, record, None) else { return true };
    cells.iter().filter(|(at, _)| *at < table.watched_len).all(|(at, cell)| {
        let column = &table.columns[*at];
        (record.value(&field.property).is_null() && has_fallback(column))
            || stands_for(column, &row[*at], cell, rounding)
    })
}

fn stands_for(column: &Column, stored: &Native, written: &Cell, rounding: Rounding) -> bool {
    match written {
        Cell::Value(written) => stands_for_value(column, stored, written, rounding),
        Cell::Time { time, date_only } => stands_for_time(column, stored, *time, *date_only),
        Cell::Next => true,
    }
}

fn stands_for_value(column: &Column, stored: &Native, written: &Native, rounding: Rounding) -> bool {
    let (stored_text, written_text) = (text(stored), text(written));
    if folded(&stored_text) == folded(&written_text) {
        return true;
    } else if *stored == Native::Null || *written == Native::Null {
        return false;
    }
    // A server spells a UUID, an interval, an array or a time in its own way, and refuses what is not one.
    let is_parsed_by_server =
        !column.sql_type.is_empty() && matches!(column.class, Class::Other | Class::Time | Class::Instant);
    is_parsed_by_server
        || is_rounded(stored, written, rounding)
        || is_same_json(&stored_text, &written_text)
        || is_padded(stored, written)
        || (matches!(written, Native::Text(_))
            && instant(stored, column)
                .zip(instant(written, column))
                .is_some_and(|(a, b)| is_same_second(a, b)))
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
    Vec::from_iter(words).join(" ").to_uppercase()
}

fn is_padded(stored: &Native, written: &Native) -> bool {
    match (stored, written) {
        (Native::Bytes(stored), Native::Bytes(written)) => {
            stored.strip_prefix(written.as_slice()).is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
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
            stored.len() == written.len() && stored.iter().zip(written).all(|(a, b)| is_same_value(a, b))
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

/// Whether the stored number is the written one, rounded or cut to the places that it shows.
fn is_rounded(stored: &Native, written: &Native, rounding: Rounding) -> bool {
    if let (Native::Real(stored), Ok(written)) = (stored, text(written).parse::<f64>())
        && (stored - written).abs() <= written.abs() * FLOAT_ERROR
    {
        return true;
    }
    let Some((stored, written)) = number(stored).zip(number(written)) else { return false };
    let (stored, written) = (stored.normalized(), written.normalized());
    let places = match rounding {
        Rounding::ToUnits => stored.fractional_digit_count().max(0),
        Rounding::ToTens => stored.fractional_digit_count().max(-1),
    };
    // A number with no fewer places than were written has not been rounded, but changed.
    let has_fewer_places = places < written.fractional_digit_count();
    stored == written || (has_fewer_places && (stored - written).abs() < BigDecimal::new(1.into(), places))
}

fn instant(value: &Native, column: &Column) -> Option<DateTime> {
    let canonical = canonical(&Kind::Timestamp, value, &column.zone).ok()?;
    canonical.as_str()?.trim_end_matches('Z').parse().ok()
}

fn is_same_second(a: DateTime, b: DateTime) -> bool {
    a.duration_since(b).abs().as_secs() < 1
}

fn stands_for_time(column: &Column, stored: &Native, written: DateTime, date_only: bool) -> bool {
    if date_only {
        let date = canonical(&Kind::Date, stored, &column.zone);
        return date.is_ok_and(|date| date == written.date().to_string());
    }
    let Some(stored) = instant(stored, column) else { return false };
    let local = |utc: DateTime| {
        let instant = jiff::tz::Offset::UTC.to_timestamp(utc);
        instant.map_or(utc, |instant| column.zone.to_datetime(instant))
    };
    // A column without a zone cannot tell the two runs of a repeated hour apart, and one of dates keeps no time of day.
    let is_same_by_the_clock =
        column.class != Class::Instant && is_same_second(local(stored), local(written));
    let is_its_day = [local(written).date(), written.date()].into_iter().any(|day| {
        let midnight = day.to_datetime(jiff::civil::Time::midnight());
        midnight == local(stored) || midnight == stored
    });
    is_same_second(stored, written) || is_same_by_the_clock || is_its_day
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_trimming_padding_and_case_stand_for_a_value() {
        let text = |text: &str| Native::Text(text.into());
        for (written, stored, expected) in [
            (text("Birch Ltd  "), text("BIRCH LTD"), true),
            (text("42"), text("00042"), true),
            (text(" "), Native::Null, true),
            (text("10.456"), text("10.46"), true),
            (text("10.456"), Native::Integer(10), true),
            (text("12345678901234567.89"), Native::Real(1.2345678901234568e16), true),
            (text(r#"{"a":1.0}"#), text(r#"{ "a": 1 }"#), true),
            (Native::Bytes(vec![255]), Native::Bytes(vec![255, 0]), true),
            (text("Lund"), text("Oslo"), false),
            (text("Lund"), Native::Null, false),
            (Native::Null, text("Oslo"), false),
            (text("A long name"), text("A long"), false),
            (text("Łucja"), text("?ucja"), false),
            (text("3"), text("25"), false),
            (Native::Integer(11), Native::Integer(10), false),
            (text("10.5"), text("10.4"), false),
            (text("10.456"), text("10.48"), false),
        ] {
            let is_kept =
                stands_for(&Column::default(), &stored, &Cell::Value(written.clone()), Rounding::ToUnits);
            assert_eq!(is_kept, expected, "{written:?} stored as {stored:?}");
        }
    }

    #[test]
    fn a_time_may_lose_its_fraction_or_its_time_of_day_but_not_move() {
        let written = Cell::Time { time: "2026-03-01T10:00:00.6".parse().unwrap(), date_only: false };
        for (stored, expected) in [
            ("2026-03-01 10:00:01", true),
            ("2026-03-01", true),
            ("2026-03-01 11:00:00", false),
            ("2026-03-02", false),
        ] {
            assert_eq!(
                stands_for(&Column::default(), &Native::Text(stored.into()), &written, Rounding::ToUnits),
                expected,
                "{stored}"
            );
        }
    }
}
