//! How the two sides of a first load may differ in a property although one is a copy of the other: a column has
//! rounded what it was given, or has put a default where it was given nothing. Pure.

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use morhub_schemas::{Digest, Kind, Value, is_blank, text_of};
use std::collections::HashMap;

/// A default is frequent, so it is among the first values that are met.
const COUNTED_VALUES: usize = 1000;

/// A single-precision float is sure to keep so many digits, and MariaDB prints no more.
const SINGLE_DIGITS: u64 = 6;
/// The seconds of a day and of a minute.
const TIME_UNITS: [i64; 2] = [86_400, 60];

/// One way in which a database may round. Many cut off a time, and yet round a number.
#[derive(Clone, Copy)]
pub struct Rounding {
    times: RoundingMode,
    numbers: RoundingMode,
    /// The numbers that may have been through a single-precision float have been.
    to_single: bool,
}

pub const ROUNDINGS: [Rounding; 7] = [
    Rounding { times: RoundingMode::HalfUp, numbers: RoundingMode::HalfUp, to_single: false },
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::HalfUp, to_single: false },
    Rounding { times: RoundingMode::HalfUp, numbers: RoundingMode::HalfEven, to_single: false },
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::HalfEven, to_single: false },
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::Down, to_single: false },
    Rounding { times: RoundingMode::HalfUp, numbers: RoundingMode::HalfUp, to_single: true },
    USUAL_ROUNDING,
];

pub const USUAL_ROUNDING: Rounding =
    Rounding { times: RoundingMode::Floor, numbers: RoundingMode::HalfUp, to_single: true };

/// A value as it is compared; `None` if it is blank. Applications trim and recase what they are given.
pub fn plain(value: &Value) -> Option<Value> {
    match value {
        _ if is_blank(value) => None,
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

/// Whether a number may have come from a single-precision float, printed in its shortest form or as a double.
fn is_single(number: f64) -> bool {
    let single = number as f32;
    single.to_string().parse() == Ok(number) || (f64::from(single) - number).abs() <= number.abs() * 1e-14
}

/// Whether a column that was given one value may hold the other without anyone having edited it. A price is never taken
/// to have lost its cents, since people round those too.
pub fn may_be_stored_as(kind: &Kind, given: &Value, held: &Value) -> bool {
    let Some((given, held)) = number(kind, given).zip(number(kind, held)) else {
        return match (given, held) {
            (Value::String(given), Value::String(held)) => given.trim() == held.trim(),
            _ => given == held || (plain(given).is_none() && plain(held).is_none()),
        };
    };
    let fewest = if *kind == Kind::Timestamp { 0 } else { 2 };
    let decimals = held.normalized().fractional_digit_count().max(fewest);
    let modes = [RoundingMode::HalfUp, RoundingMode::HalfEven, RoundingMode::Down];
    modes.into_iter().any(|mode| given.with_scale_round(decimals, mode) == held)
        || (*kind == Kind::Float && given.with_prec(SINGLE_DIGITS) == held.with_prec(SINGLE_DIGITS))
}

/// What one side has in one property.
#[derive(Default)]
pub struct Census {
    blanks: usize,
    counts: HashMap<Digest, usize>,
    /// The most decimals that a number or a time has.
    decimals: Option<i64>,
    /// The most significant digits that a number has.
    digits: u64,
    /// Some number is too precise for a single-precision float.
    has_double: bool,
    /// For each of [`TIME_UNITS`]: some time is not a whole one.
    has_part_of: [bool; 2],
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
        let Some(number) = number(kind, value) else { return };
        let number = number.normalized();
        self.decimals = self.decimals.max(Some(number.fractional_digit_count().max(0)));
        if *kind == Kind::Timestamp {
            for (has_part, unit) in self.has_part_of.iter_mut().zip(TIME_UNITS) {
                *has_part = *has_part || !(&number % BigDecimal::from(unit)).is_zero();
            }
        } else {
            self.digits = self.digits.max(number.digits());
            self.has_double = self.has_double || !text_of(value).parse().is_ok_and(is_single);
        }
    }

    /// Its most frequent value, after how many of the blanks of `other` that could stand for.
    fn filler_for(&self, other: &Self) -> Option<(usize, Digest)> {
        let (value, count) = self.counts.iter().max_by_key(|(value, count)| (**count, **value))?;
        Some((other.blanks.min(*count), *value))
    }
}

/// The decimals that the coarser side keeps, if the other keeps more.
fn common_decimals(one: &Census, other: &Census) -> Option<i64> {
    let one = one.decimals?;
    let other = other.decimals?;
    (one != other).then_some(one.min(other))
}

/// The unit to which one side has cut all its times, if the other has not.
fn common_time_unit(one: &Census, other: &Census) -> Option<i64> {
    let at = (0..TIME_UNITS.len()).find(|at| one.has_part_of[*at] != other.has_part_of[*at])?;
    Some(TIME_UNITS[at])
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
    decimals: Option<i64>,
    /// Any part of so many seconds does not count.
    time_unit: Option<i64>,
    /// One side may keep its numbers in single precision.
    may_be_single: bool,
    /// This value counts as a blank.
    pub filler: Option<Digest>,
}

impl Leeway {
    /// For what the coarser side has rounded away.
    pub fn between(one: &Census, other: &Census) -> Self {
        Self {
            decimals: common_decimals(one, other),
            time_unit: common_time_unit(one, other),
            may_be_single: one.digits.max(other.digits) > SINGLE_DIGITS
                && !(one.has_double && other.has_double),
            filler: None,
        }
    }

    /// Like [`plain`], without what does not count.
    pub fn read(self, kind: &Kind, value: &Value, rounding: Rounding) -> Option<Value> {
        let compared = plain(value)?;
        if self.filler == Some(Digest::of(&compared)) {
            return None;
        }
        if self.may_be_single
            && rounding.to_single
            && let Ok(number) = text_of(value).parse::<f64>()
        {
            return Some(format!("{:.*e}", SINGLE_DIGITS as usize - 1, number as f32).into());
        }
        if let Some(unit) = self.time_unit
            && let Some(seconds) = number(kind, value)
        {
            return Some((seconds / unit).with_scale_round(0, rounding.times).to_string().into());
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
    use morhub_schemas::json;

    /// Whether the first values of two sides count as equal.
    fn are_alike(kind: &Kind, sides: [Value; 2]) -> bool {
        let [one, other] = sides.each_ref().map(|side| {
            let mut census = Census::default();
            for value in side.as_array().unwrap() {
                census.count(kind, value);
            }
            census
        });
        let leeway = Leeway { filler: filler(&one, &other), ..Leeway::between(&one, &other) };
        let read = |side: usize, rounding| leeway.read(kind, &sides[side].as_array().unwrap()[0], rounding);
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
            (Kind::Timestamp, time("41.7"), time("00"), true),
            (Kind::Timestamp, time("41.7"), json!(["2026-03-04T00:00:00Z"]), true),
            (Kind::Timestamp, time("41.7"), json!(["2026-03-03T00:00:00Z"]), false),
            (Kind::Float, json!([1234.56789, 0.123456789]), json!([1234.5679, 0.12345679]), true),
            (Kind::Float, json!([1234.56789, 0.123456789]), json!([1234.57, 0.123457]), true),
            (Kind::Float, json!([0.1]), json!([0.10000000149011612]), true),
            (Kind::Float, json!([1234.56789]), json!([1234.56788]), false),
            (Kind::Float, json!([1234.56789, 0.123456789]), json!([1234.58, 0.123457]), false),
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
