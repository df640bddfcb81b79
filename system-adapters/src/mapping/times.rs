//! Dates and times as columns spell them, and the zone of those that name none.

use super::{Native, Precision};
use jiff::civil::{DateTime, Time};
use jiff::fmt::{strtime, temporal::Pieces};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use morhub_schemas::{Kind, Timestamp, Value, canonical_instant};

const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
const MILLIS_PER_DAY: f64 = 86_400_000.0;

pub struct Parsed {
    /// As written, without its offset.
    written: DateTime,
    pub utc: DateTime,
}

impl Parsed {
    fn new(written: DateTime, offset: Option<Offset>, zone: &TimeZone) -> Option<Self> {
        Some(Self {
            written,
            utc: shifted(written, -offset.unwrap_or_else(|| offset_at_local(written, zone)))?,
        })
    }

    fn at(instant: jiff::Timestamp) -> Self {
        let utc = Offset::UTC.to_datetime(instant);
        Self { written: utc, utc }
    }

    pub fn canonical(&self, kind: &Kind, zone: &TimeZone) -> Result<Value, String> {
        if *kind == Kind::Timestamp
            && let Some(text) = self.canonical_instant()
        {
            return Ok(text.into());
        }
        if *kind != Kind::Date {
            return kind.canonical(format!("{}Z", self.utc).into());
        }
        let midnight =
            [self.written, local(self.utc, zone)].into_iter().find(|time| time.time() == Time::midnight());
        let wrong = || {
            format!(
                "{} is not a date: it has a time of day; declare the property as `timestamp`",
                self.written
            )
        };
        kind.canonical(midnight.ok_or_else(wrong)?.date().to_string().into())
    }

    fn canonical_instant(&self) -> Option<String> {
        let whole_seconds = self.utc.with().subsec_nanosecond(0).build().ok()?;
        canonical_instant(millis(whole_seconds) / 1000, self.utc.subsec_nanosecond().unsigned_abs())
    }

    pub fn timestamp(&self) -> Timestamp {
        Timestamp(millis(self.utc))
    }
}

/// A time that the clocks repeat is the first of the two. One that they skip is read as if they had not yet changed.
fn offset_at_local(time: DateTime, zone: &TimeZone) -> Offset {
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before,
    }
}

fn shifted(time: DateTime, offset: Offset) -> Option<DateTime> {
    time.checked_add(offset.duration_since(Offset::UTC)).ok()
}

/// The last day of 9999, which often stands for "never", is past the last instant that has an offset.
fn local(utc: DateTime, zone: &TimeZone) -> DateTime {
    shifted(utc, zone.to_offset(Offset::UTC.to_timestamp(utc).unwrap_or(jiff::Timestamp::MAX))).unwrap_or(utc)
}

/// A date stands for its midnight in the zone.
fn in_utc(time: DateTime, precision: Precision, zone: &TimeZone) -> DateTime {
    match precision {
        Precision::Date => shifted(time, -offset_at_local(time, zone)).unwrap_or(time),
        Precision::Time => time,
    }
}

fn millis(utc: DateTime) -> i64 {
    utc.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_millis() as i64
}

/// Whether it is PostgreSQL's word for later, or earlier, than every time.
pub fn is_infinite(text: &str) -> bool {
    text == "infinity" || text == "-infinity"
}

/// Reads the three forms that SQLite's date functions do: ISO 8601 text, Unix seconds and Julian days.
pub fn parse(native: &Native, zone: &TimeZone) -> Option<Parsed> {
    let from_millis =
        |millis: f64| jiff::Timestamp::from_millisecond(millis.round() as i64).ok().map(Parsed::at);
    match native {
        Native::Text(text) => {
            let pieces = Pieces::parse(text.trim()).ok()?;
            Parsed::new(
                pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight())),
                pieces.to_numeric_offset(),
                zone,
            )
        }
        Native::Integer(seconds) => from_millis(*seconds as f64 * 1000.0),
        Native::Real(day) if is_julian(*day) => from_millis((day - JULIAN_DAY_OF_1970) * MILLIS_PER_DAY),
        Native::Real(seconds) if seconds.is_finite() => from_millis(seconds * 1000.0),
        _ => None,
    }
}

pub fn parse_as(format: &str, text: &str, zone: &TimeZone) -> Option<Parsed> {
    let parts = strtime::parse(format, text.trim()).ok()?;
    parts.timestamp().map(Parsed::at).or_else(|| Parsed::new(parts.to_datetime().ok()?, parts.offset(), zone))
}

/// Refuses a date that the format would bring back as another, as a year of two digits can.
pub fn spell_as(
    format: &str,
    time: DateTime,
    precision: Precision,
    zone: &TimeZone,
) -> Result<Native, String> {
    let utc = in_utc(time, precision, zone);
    let text = Offset::UTC
        .to_timestamp(utc)
        .and_then(|instant| strtime::format(format, &instant.to_zoned_datetime(zone.clone())))
        .ok();
    let same_day = |text: &String| {
        parse_as(format, text, zone)
            .is_some_and(|read| local(read.utc, zone).date() == local(utc, zone).date())
    };
    text.filter(same_day)
        .map(Native::Text)
        .ok_or_else(|| format!("{time} cannot be written in the format {format:?}"))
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
    /// With a suffix it is in UTC, and without one in the system's zone.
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
    pub const IN_UTC: Self = Self::Text { separator: ' ', digits: 0, suffix: "Z" };

    pub fn of(sample: &Native) -> Option<Self> {
        parse(sample, &TimeZone::UTC)?;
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
    pub fn spell(&self, time: DateTime, precision: Precision, zone: &TimeZone) -> Native {
        let utc = in_utc(time, precision, zone);
        let local = if precision == Precision::Date { time } else { local(time, zone) };
        match self {
            Self::Plain if precision == Precision::Date => Native::Text(local.date().to_string()),
            Self::DateOnly if local.time() == Time::midnight() => Native::Text(local.date().to_string()),
            Self::Plain | Self::DateOnly => Self::WITH_TIME.spell(time, Precision::Time, zone),
            Self::Text { separator, digits, suffix } => {
                let time = if suffix.is_empty() { local } else { utc };
                let nanos = format!("{:09}", time.subsec_nanosecond());
                let fraction = &nanos[..nanos.trim_end_matches('0').len().max(*digits).min(9)];
                let point = if fraction.is_empty() { "" } else { "." };
                Native::Text(format!(
                    "{}{separator}{}{point}{fraction}{suffix}",
                    time.date(),
                    time.strftime("%H:%M:%S")
                ))
            }
            Self::UnixSeconds => Native::Integer(millis(utc).div_euclid(1000)),
            Self::JulianDay => Native::Real(millis(utc) as f64 / MILLIS_PER_DAY + JULIAN_DAY_OF_1970),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn oslo() -> TimeZone {
        TimeZone::get("Europe/Oslo").unwrap()
    }

    #[test]
    fn a_time_is_written_as_it_was_read() {
        let texts = [
            "1948-12-08",
            "2021-01-01 10:00:00",
            "1996-07-04 00:00:00.000",
            "2026-03-01T10:00:00.120000Z",
            "9999-12-31 23:59:59",
        ];
        let texts = texts.map(|text| Native::Text(text.into()));
        for sample in texts.into_iter().chain([Native::Integer(-86_400), Native::Real(2_461_100.75)]) {
            for zone in [TimeZone::UTC, oslo()] {
                assert_eq!(
                    Spelling::of(&sample).unwrap().spell(
                        parse(&sample, &zone).unwrap().utc,
                        Precision::Time,
                        &zone
                    ),
                    sample
                );
            }
        }
    }

    #[test]
    fn a_column_gives_the_canonical_value_that_a_document_would() {
        for text in [
            "0000-01-01T00:00:00Z",
            "1969-12-31T23:59:59.5Z",
            "2026-03-01T10:00:00.00012+01:00",
            "9999-12-31T23:59:59.999999999Z",
        ] {
            let read =
                parse(&Native::Text(text.into()), &oslo()).unwrap().canonical(&Kind::Timestamp, &oslo());
            assert_eq!(read, Ok(Kind::Timestamp.canonical(text.into()).unwrap()));
        }
    }

    #[test]
    fn text_keeps_all_of_a_time() {
        let time = "2026-03-01T10:00:00.25".parse().unwrap();
        assert_eq!(
            Spelling::DateOnly.spell(time, Precision::Time, &TimeZone::UTC),
            Native::Text("2026-03-01 10:00:00.25".into())
        );
    }

    #[test]
    fn a_repeated_time_is_the_first_and_a_skipped_one_keeps_the_old_offset() {
        let utc = |text: &str| parse(&Native::Text(text.into()), &oslo()).unwrap().utc.to_string();
        assert_eq!(utc("2025-10-26 02:10"), "2025-10-26T00:10:00");
        assert_eq!(utc("2025-03-30 02:30"), "2025-03-30T01:30:00");
    }

    #[test]
    fn a_format_that_would_change_the_century_is_refused() {
        let spell = |date: &str| spell_as("%d.%m.%y", date.parse().unwrap(), Precision::Date, &oslo());
        assert_eq!(spell("2026-03-01"), Ok(Native::Text("01.03.26".into())));
        assert!(spell("1926-03-01").is_err());
    }
}
