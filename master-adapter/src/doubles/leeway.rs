//! How the two sides of a first load may differ in a property although one is a copy of the other: a column has
//! rounded what it was given, or has put a default where it was given nothing. Pure.

use bigdecimal::{BigDecimal, RoundingMode};
use morhub_schemas::{Digest, Kind, Value, text_of};
use std::collections::HashMap;

/// A default is frequent, so it is among the first values that are met.
const COUNTED_VALUES: usize = 1000;

/// One way in which a database may round. Many cut off a time, and yet round a number.
#[derive(Clone, Copy)]
pub struct Rounding {
    times: RoundingMode,
    numbers: RoundingMode,
}

pub const ROUNDINGS: [Rounding; 5] = [
    Rounding { times: RoundingMode::HalfUp, numbers: RoundingMode::HalfUp },
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::HalfUp },
    Rounding { times: RoundingMode::HalfUp, numbers: RoundingMode::HalfEven },
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::HalfEven },
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::Down },
];

/// A value as it is compared; `None` if it is blank. Applications trim and recase what they are given.
pub fn plain(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::String(text) if text.trim().is_empty() => None,
        Value::String(text) => Some(text.trim().to_lowercase().into()),
        other => Some(other.clone()),
    }
}

/// A value that can be rounded, as a number. A time counts in seconds.
fn number(kind: &Kind, value: &Value) -> Option<BigDecimal> {
    match kind {
        Kind::Decimal | Kind::Float => text_of(value).parse().ok(),
        Kind::Timestamp => {
            let time: jiff::Timestamp = value.as_str()?.parse().ok()?;
            Some(BigDecimal::new(time.as_nanosecond().into(), 9))
        }
        _ => None,
    }
}

/// What one side has in one property.
#[derive(Default)]
pub struct Census {
    blanks: usize,
    counts: HashMap<Digest, usize>,
    /// The most decimals that a number or a time has.
    decimals: Option<i64>,
}

impl Census {
    pub fn count(&mut self, kind: &Kind, value: &Value) {
        let Some(compared) = plain(value) else {
            self.blanks += 1;
            return;
        };
        let digest = Digest::of(&compared);
        if self.counts.len() < COUNTED_VALUES || self.counts.contains_key(&digest) {
            *self.counts.entry(digest).or_default() += 1;
        }
        if let Some(number) = number(kind, value) {
            let decimals = number.normalized().fractional_digit_count().max(0);
            self.decimals = self.decimals.max(Some(decimals));
        }
    }

    /// Its most frequent value, after how many of the blanks of `other` that could stand for.
    fn filler_for(&self, other: &Self) -> Option<(usize, Digest)> {
        let (value, count) = self.counts.iter().max_by_key(|(value, count)| (**count, **value))?;
        Some((other.blanks.min(*count), *value))
    }
}

/// The decimals that the coarser side keeps, if the other keeps more.
pub fn common_decimals(one: &Census, other: &Census) -> Option<i64> {
    let (one, other) = (one.decimals?, other.decimals?);
    (one != other).then_some(one.min(other))
}

/// The value that one side has again and again where the other has nothing. There is only one, since two would
/// count as equal to each other.
pub fn filler(one: &Census, other: &Census) -> Option<Digest> {
    let (count, value) = one.filler_for(other).max(other.filler_for(one))?;
    (count > 1).then_some(value)
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Leeway {
    /// Any further decimals do not count.
    pub decimals: Option<i64>,
    /// This value counts as a blank.
    pub filler: Option<Digest>,
}

impl Leeway {
    /// Like [`plain`], without what does not count.
    pub fn read(self, kind: &Kind, value: &Value, rounding: Rounding) -> Option<Value> {
        let compared = plain(value)?;
        if self.filler == Some(Digest::of(&compared)) {
            return None;
        }
        if let Some(decimals) = self.decimals
            && let Some(number) = number(kind, value)
        {
            let mode = if *kind == Kind::Timestamp { rounding.times } else { rounding.numbers };
            return Some(number.with_scale_round(decimals, mode).to_string().into());
        }
        Some(compared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Whether the first values of two sides count as equal.
    fn are_alike(kind: &Kind, sides: [Value; 2]) -> bool {
        let [one, other] = sides.each_ref().map(|side| {
            let mut census = Census::default();
            for value in side.as_array().unwrap() {
                census.count(kind, value);
            }
            census
        });
        let leeway = Leeway { decimals: common_decimals(&one, &other), filler: filler(&one, &other) };
        let read = |side: usize, rounding| leeway.read(kind, &sides[side][0], rounding);
        ROUNDINGS.into_iter().any(|rounding| read(0, rounding) == read(1, rounding))
    }

    #[test]
    fn only_rounding_and_a_default_are_overlooked() {
        let time = |seconds: &str| json!([format!("2026-03-04T10:00:{seconds}Z")]);
        for (kind, one, other, expected) in [
            (Kind::Timestamp, time("01.7"), time("02"), true),
            (Kind::Timestamp, time("01.7"), time("01"), true),
            (Kind::Timestamp, time("01.7"), time("03"), false),
            (Kind::Timestamp, time("01.7"), time("01.6"), false),
            (Kind::Decimal, json!(["10.456"]), json!(["10.46"]), true),
            (Kind::Decimal, json!(["10.456"]), json!(["10.5", "1.25"]), false),
            (Kind::Float, json!([-0.125]), json!([-0.12]), true),
            (Kind::String, json!(["1.26"]), json!(["1.3"]), false),
            (Kind::String, json!([null, null]), json!(["none", "none"]), true),
            (Kind::String, json!([null, null]), json!(["Oslo", "Lund"]), false),
            (Kind::String, json!(["a", "a", null, null]), json!(["b", "b", null, null]), false),
        ] {
            assert_eq!(are_alike(&kind, [one.clone(), other.clone()]), expected, "{one} and {other}");
        }
    }
}
