//! Dates and times in columns that have no type for them, and so have a spelling.

use crate::native::Native;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
const MILLIS_PER_DAY: f64 = 86_400_000.0;

pub struct Parsed {
    /// As written, without its offset.
    pub local: DateTime,
    pub utc: DateTime,
}

/// Reads the three forms that SQLite's date functions do: ISO 8601 text, Unix seconds and Julian days.
pub fn parse(native: &Native) -> Option<Parsed> {
    let from_millis = |millis: f64| {
        let utc = Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(millis.round() as i64).ok()?);
        Some(Parsed { local: utc, utc })
    };
    match native {
        Native::Text(text) => {
            let pieces = Pieces::parse(text.trim()).ok()?;
            let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
            let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
            Some(Parsed { local, utc: local.checked_sub(offset.duration_since(Offset::UTC)).ok()? })
        }
        Native::Integer(seconds) => from_millis(*seconds as f64 * 1000.0),
        Native::Real(day) if is_julian(*day) => from_millis((day - JULIAN_DAY_OF_1970) * MILLIS_PER_DAY),
        Native::Real(seconds) => from_millis(seconds * 1000.0),
        _ => None,
    }
}

/// The years 0 to 9999. As Unix seconds these would all be in early 1970.
fn is_julian(number: f64) -> bool {
    (1_721_059.5..5_373_484.5).contains(&number)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Spelling {
    /// A date as `YYYY-MM-DD`, a time as `YYYY-MM-DD HH:MM:SS`.
    #[default]
    Plain,
    DateOnly,
    Text {
        separator: char,
        digits: usize,
        suffix: &'static str,
    },
    UnixSeconds,
    JulianDay,
}

impl Spelling {
    pub const WITH_TIME: Self = Self::Text { separator: ' ', digits: 0, suffix: "" };

    pub fn of(sample: &Native) -> Option<Self> {
        parse(sample)?;
        Some(match sample {
            Native::Text(text) => {
                let Some(time) = text.get(10..).filter(|time| !time.is_empty()) else {
                    return Some(Self::DateOnly);
                };
                let fraction = time.split_once('.').map_or("", |(_, fraction)| fraction);
                Self::Text {
                    separator: if time.starts_with('T') { 'T' } else { ' ' },
                    digits: fraction.bytes().take_while(u8::is_ascii_digit).count(),
                    suffix: if time.ends_with('Z') {
                        "Z"
                    } else if time.contains(['+', '-']) {
                        "+00:00"
                    } else {
                        ""
                    },
                }
            }
            Native::Real(number) if is_julian(*number) => Self::JulianDay,
            _ => Self::UnixSeconds,
        })
    }

    /// Text is never rounded: it gets more digits, or a time of day, where the value needs them.
    pub fn spell(&self, time: DateTime, date_only: bool) -> Native {
        let millis = time.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_millis() as i64;
        match self {
            Self::Plain if date_only => Native::Text(time.date().to_string()),
            Self::DateOnly if time.time() == Time::midnight() => Native::Text(time.date().to_string()),
            Self::Plain | Self::DateOnly => Self::WITH_TIME.spell(time, false),
            Self::Text { separator, digits, suffix } => {
                let nanos = format!("{:09}", time.subsec_nanosecond());
                let fraction = &nanos[..nanos.trim_end_matches('0').len().max(*digits).min(9)];
                let point = if fraction.is_empty() { "" } else { "." };
                Native::Text(format!(
                    "{}{separator}{}{point}{fraction}{suffix}",
                    time.date(),
                    time.strftime("%H:%M:%S")
                ))
            }
            Self::UnixSeconds => Native::Integer(millis.div_euclid(1000)),
            Self::JulianDay => Native::Real(millis as f64 / MILLIS_PER_DAY + JULIAN_DAY_OF_1970),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_written_as_it_was_read() {
        let texts =
            ["1948-12-08", "2021-01-01 10:00:00", "1996-07-04 00:00:00.000", "2026-03-01T10:00:00.120000Z"];
        let texts = texts.map(|text| Native::Text(text.into()));
        for sample in texts.into_iter().chain([Native::Integer(-86_400), Native::Real(2_461_100.75)]) {
            assert_eq!(Spelling::of(&sample).unwrap().spell(parse(&sample).unwrap().utc, false), sample);
        }
    }

    #[test]
    fn text_keeps_all_of_a_time() {
        let time = "2026-03-01T10:00:00.25".parse().unwrap();
        assert_eq!(Spelling::DateOnly.spell(time, false), Native::Text("2026-03-01 10:00:00.25".into()));
    }
}
