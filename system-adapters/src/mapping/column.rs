//! One column: turning what it holds into a canonical value, and a canonical value into what it can hold.

use super::{Cell, Item, Members, Native, Precision, Spelling, times};
use jiff::tz::TimeZone;
use morhub_schemas::{Kind, Operand, Value, decode_bytes, encode_bytes, excerpt, text_of};
use std::ops::{Deref, RangeInclusive};

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    /// Its place in the table, which a rename keeps.
    pub ordinal: i64,
    pub class: Class,
    /// The server's name for its type, without any length.
    pub sql_type: String,
    /// Its type as the table declares it, in lower case.
    pub declared: String,
    /// For a system that has no types of its own.
    pub hint: Hint,
    pub not_null: bool,
    pub default: DefaultValue,
    /// The expression of a computed default, on MySQL.
    pub default_sql: Option<String>,
    /// It is AUTO_INCREMENT.
    pub is_numbered: bool,
    /// The database computes it, and it cannot be written.
    pub generated: bool,
    /// The sequence that numbers it, which must skip the numbers that morhub writes.
    pub sequence: Option<String>,
    /// What must be done before morhub may write it.
    pub unwritable: Option<String>,
    pub max_chars: Option<usize>,
    /// The most digits before the decimal point.
    pub max_digits: Option<usize>,
    /// Set for whole numbers.
    pub range: Option<RangeInclusive<i128>>,
    /// How to write a time while the column has none to go by.
    pub spelling: Spelling,
    pub zone: Zone,
    /// Set for MySQL's enums and sets.
    pub members: Option<Members>,
    pub style: Style,
    /// It is a PostgreSQL array, which is read and written as a JSON list of these.
    pub list_of: Option<Item>,
    /// What its items would be in JSON, if it is a PostgreSQL array.
    pub item: Option<Item>,
    /// It is a date or time that can be `infinity` or `-infinity`.
    pub is_unbounded: bool,
    /// Its database does not know the encoding of its text, which may be any bytes.
    pub is_unencoded: bool,
}

/// Which of a session's settings can change the text of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Style {
    #[default]
    Fixed,
    /// Those for dates, intervals, floats, money or bytes.
    Styled,
    /// Also the time zone, since it may have instants inside.
    Zoned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Class {
    Text,
    Number,
    Bytes,
    /// A date, or a timestamp without a zone.
    Time,
    /// A timestamp with a zone.
    Instant,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DefaultValue {
    #[default]
    None,
    Constant(Native),
    Computed,
}

/// What the values of a column that has no declared type are expected to be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Hint {
    Text,
    Integer,
    Number,
    Boolean,
    Time,
    Json,
    #[default]
    Any,
}

impl DefaultValue {
    pub fn constant(&self) -> Option<Native> {
        if let Self::Constant(value) = self { Some(value.clone()) } else { None }
    }
}

/// The zone of times that name none.
#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl Deref for Zone {
    type Target = TimeZone;

    fn deref(&self) -> &TimeZone {
        &self.0
    }
}

/// A column's place, by its exact name or else in any case.
pub fn find(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
}

impl Column {
    /// Its place and type. Where these change, so may its values.
    pub fn form(&self) -> (i64, &str, Option<usize>, Option<usize>) {
        (self.ordinal, &self.declared, self.max_chars, self.max_digits)
    }

    /// Whether an insert must give it a value.
    pub fn is_required(&self) -> bool {
        self.not_null && self.default == DefaultValue::None
    }

    /// Whether its type allows for values of a kind to be written to it and read from it.
    pub fn can_hold(&self, kind: &Kind) -> bool {
        let is_time = matches!(self.class, Class::Time | Class::Instant)
            || (self.class == Class::Number && self.declared.contains("date"));
        // SQLite keeps times as numbers too, and text in any column.
        let is_strict = !self.sql_type.is_empty();
        match kind {
            Kind::String | Kind::Email | Kind::Phone => {
                !(self.range.is_some() || (is_strict && (is_time || self.class == Class::Number)))
            }
            Kind::Integer | Kind::Decimal | Kind::Float | Kind::Boolean => {
                !is_time && self.class != Class::Bytes
            }
            Kind::Date | Kind::Timestamp => {
                self.class != Class::Bytes && !(is_strict && self.class == Class::Number)
            }
            Kind::Bytes => !is_time && self.class != Class::Number,
            Kind::Json | Kind::Ref(_) => true,
        }
    }

    /// Whether its type allows for values of a kind to be read from it. Text can spell anything.
    pub fn can_show(&self, kind: &Kind) -> bool {
        matches!(kind, Kind::String | Kind::Email | Kind::Phone) || self.can_hold(kind)
    }

    /// The length of MySQL's BINARY.
    pub fn fixed_bytes(&self) -> Option<usize> {
        let length = self.declared.strip_prefix("binary(")?.strip_suffix(')')?;
        if self.class == Class::Bytes { length.parse().ok() } else { None }
    }

    /// What it holds, for a `read` expression. Servers send exact numbers as text.
    pub fn operand(&self, native: &Native) -> Result<Operand, String> {
        match native {
            Native::Garbled(_) => Err(format!("column {} is not valid UTF-8", self.name)),
            Native::Text(digits)
                if self.class == Class::Number && Kind::Decimal.canonical(native.to_value()).is_ok() =>
            {
                Ok(digits
                    .parse::<i64>()
                    .map_or_else(|_| Operand::Decimal(digits.clone()), |whole| Operand::Value(whole.into())))
            }
            _ => Ok(Operand::Value(native.to_value())),
        }
    }

    /// The cell for a canonical value that is not NULL, whether or not it fits.
    pub fn cell(&self, kind: &Kind, value: &Value) -> Result<Cell, String> {
        let wrong = || format!("{} is not {}", excerpt(value), kind.described());
        Ok(Cell::Value(match kind {
            Kind::Date | Kind::Timestamp if times::is_infinite(&text_of(value)) => {
                if !self.is_unbounded && self.class != Class::Text {
                    return Err(format!("column {} cannot hold {}", self.name, excerpt(value)));
                }
                Native::Text(text_of(value))
            }
            Kind::Json if let Some(item) = self.list_of => {
                if !item.makes_up(value) {
                    let value = excerpt(value);
                    let name = &self.name;
                    let items = item.described();
                    return Err(format!("{value} does not fit column {name}, which holds a list of {items}"));
                }
                Native::Text(value.to_string())
            }
            Kind::Date | Kind::Timestamp => {
                let time = times::parse(&Native::from_value(value), &TimeZone::UTC).ok_or_else(wrong)?.utc;
                let precision = if *kind == Kind::Date { Precision::Date } else { Precision::Time };
                return Ok(Cell::Time { time, precision });
            }
            Kind::Bytes => Native::Bytes(decode_bytes(value).ok_or_else(wrong)?),
            Kind::Json => Native::Text(value.to_string()),
            Kind::Integer | Kind::Decimal | Kind::Float if self.class == Class::Text => {
                Native::Text(text_of(value))
            }
            // Only SQLite has no exact type for it.
            Kind::Decimal if self.sql_type.is_empty() || self.range.is_some() => {
                Native::number(&text_of(value))
            }
            Kind::Float => value.as_f64().map(Native::Real).ok_or_else(wrong)?,
            Kind::String | Kind::Email | Kind::Phone if self.class == Class::Bytes => {
                Native::Bytes(text_of(value).into_bytes())
            }
            _ => Native::from_value(value),
        }))
    }

    /// The cell for what `insert` gives. The text of a UUID cannot fit BINARY(16), so there it stands for its bytes.
    pub fn filled(&self, value: &Value) -> Result<Cell, String> {
        if self.fixed_bytes() == Some(16)
            && let Some(text) = value.as_str()
            && let Ok(bytes) = hex::decode(text.replace('-', ""))
            && bytes.len() == 16
        {
            return self.fit(Native::Bytes(bytes));
        }
        self.fit(Native::from_value(value))
    }

    /// Refuses what passes the column's declared length or range, whether or not the database would.
    pub fn fit(&self, native: Native) -> Result<Cell, String> {
        if matches!(native, Native::Null | Native::Bytes(_) | Native::Garbled(_)) {
            return Ok(Cell::Value(native));
        }
        let text = native.id_part().unwrap_or_default();
        let whole = text.split('.').next().and_then(|digits| digits.parse::<i128>().ok());
        let digits = text.trim_start_matches(['-', '0']).bytes().take_while(u8::is_ascii_digit).count();
        let limit = if let Some(max) = self.max_chars.filter(|max| text.chars().count() > *max) {
            format!("at most {max} characters")
        } else if let Some(max) = self.max_digits.filter(|max| digits > *max) {
            format!("at most {max} digits before the point")
        } else if let Some(range) =
            self.range.as_ref().filter(|range| whole.map_or(digits > 38, |n| !range.contains(&n)))
        {
            format!("{} to {}", range.start(), range.end())
        } else if self.members.as_ref().is_some_and(|members| !members.spell(&text)) {
            format!("only the members of {}", self.declared)
        } else if self.sql_type == "time" && !text.contains(':') {
            // MySQL would read 1230 as 00:12:30.
            "a time like 12:30:00".to_owned()
        } else {
            return Ok(Cell::Value(native));
        };
        Err(format!("{} does not fit column {}, which holds {limit}", excerpt(&native.to_value()), self.name))
    }

    /// A value to step aside to while two rows swap theirs. `n` tells the rows apart. NULL will not do if
    /// the column is `referred` to: a cascade would pass it on, and nothing would bring those rows back.
    pub fn temporary_value(&self, cell: &Cell, n: usize, referred: bool) -> Cell {
        let top = self.max_digits.map_or(i64::from(i32::MAX), |digits| 10_i64.pow(digits.min(18) as u32) - 1);
        let top = self.range.as_ref().map_or(top, |range| i64::try_from(*range.end()).unwrap_or(i64::MAX));
        match cell {
            _ if !self.not_null && !referred => Cell::Value(Native::Null),
            _ if self.sql_type == "uuid" => {
                Cell::Value(Native::Text(format!("ffffffff-ffff-4fff-bfff-{n:012}")))
            }
            // Keeping the rest of the text gives it the best chance with CHECK constraints.
            Cell::Value(Native::Text(text)) if self.class != Class::Number => {
                let text =
                    format!("~{n}~{text}").chars().take(self.max_chars.unwrap_or(usize::MAX)).collect();
                Cell::Value(Native::Text(text))
            }
            Cell::Value(Native::Bytes(bytes)) => {
                Cell::Value(Native::Bytes(bytes.iter().map(|byte| !byte).collect()))
            }
            Cell::Time { precision, .. } => {
                let days = jiff::SignedDuration::from_hours(24 * n as i64);
                Cell::Time {
                    time: jiff::civil::date(2037, 12, 31).at(0, 0, 0, 0).saturating_sub(days),
                    precision: *precision,
                }
            }
            _ => Cell::Value(Native::Integer(top - n as i64)),
        }
    }
}

pub fn canonical(kind: &Kind, native: &Native, zone: &TimeZone) -> Result<Value, String> {
    let wrong = |what: &str| format!("{} is not {what}", excerpt(&native.to_value()));
    let json =
        |bytes: &[u8]| serde_json::from_slice(bytes).map_err(|cause| wrong(&format!("JSON ({cause})")));
    match (kind, native) {
        (_, Native::Null) => Ok(Value::Null),
        (Kind::Ref(_), _) => Ok(native.id_part().into()),
        (Kind::Bytes, Native::Bytes(bytes) | Native::Garbled(bytes)) => Ok(encode_bytes(bytes)),
        (Kind::Bytes, Native::Text(text)) => Ok(encode_bytes(text.as_bytes())),
        (Kind::Bytes, _) => Err(wrong("bytes")),
        (Kind::Json, Native::Text(text)) => json(text.as_bytes()).and_then(|value| kind.canonical(value)),
        (Kind::Json, Native::Bytes(bytes)) => json(bytes).and_then(|value| kind.canonical(value)),
        (_, Native::Garbled(bytes)) => Err(format!(
            "{} is not valid UTF-8",
            excerpt(&String::from_utf8_lossy(bytes).into_owned().into())
        )),
        (_, Native::Bytes(bytes)) => {
            Err(format!("{} bytes of binary data are not {}", bytes.len(), kind.described()))
        }
        (Kind::Date | Kind::Timestamp, Native::Text(text)) if times::is_infinite(text) => {
            kind.canonical(native.to_value())
        }
        (Kind::Date, _) => {
            times::parse(native, zone).ok_or_else(|| wrong(kind.described()))?.canonical(kind, zone)
        }
        (Kind::Timestamp, _) => times::parse(native, zone)
            .ok_or_else(|| wrong("a time like 2026-03-01 10:00:00"))?
            .canonical(kind, zone),
        _ => kind.canonical(native.to_value()),
    }
}

/// The canonical form of what a `read` expression gave.
pub fn computed(kind: &Kind, value: Value, zone: &TimeZone) -> Result<Value, String> {
    match kind {
        Kind::Date | Kind::Timestamp => canonical(kind, &Native::from_value(&value), zone),
        _ => kind.canonical(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::json;

    #[test]
    fn columns_are_read_as_their_property() {
        let text = |text: &str| Native::Text(text.into());
        for (kind, native, expected) in [
            (Kind::Decimal, Native::Real(10.456), Some(json!("10.456"))),
            (Kind::Decimal, Native::Real(f64::INFINITY), None),
            (Kind::Integer, text("many"), None),
            (Kind::Date, text("1962-02-18 00:00:00"), Some(json!("1962-02-18"))),
            (Kind::Date, text("1962-02-18 12:00:00"), None),
            (Kind::Date, text("03/04/2026"), None),
            (Kind::Timestamp, text("1996-07-04 00:00:00.000"), Some(json!("1996-07-04T00:00:00Z"))),
            (Kind::Timestamp, text("2026-03-01T11:00+01:00"), Some(json!("2026-03-01T10:00:00Z"))),
            (Kind::Timestamp, Native::Integer(1_772_359_200), Some(json!("2026-03-01T10:00:00Z"))),
            (Kind::Timestamp, Native::Integer(1_772_359_200_000), None),
            (Kind::String, Native::Garbled(vec![0xe6]), None),
            (Kind::Json, text(&format!("{}{}", "[".repeat(101), "]".repeat(101))), None),
        ] {
            assert_eq!(canonical(&kind, &native, &TimeZone::UTC).ok(), expected, "{kind:?} {native:?}");
        }
    }

    #[test]
    fn declared_lengths_and_ranges_are_kept() {
        let fits = |column: &Column, kind, value| {
            column.fit(column.cell(&kind, &value).unwrap().into_value().unwrap()).is_ok()
        };
        let short = Column { max_chars: Some(3), ..Column::default() };
        assert!(fits(&short, Kind::String, json!("æøå")) && !fits(&short, Kind::String, json!("abcd")));
        let money = Column { max_digits: Some(2), ..Column::default() };
        assert!(fits(&money, Kind::Decimal, json!("-99.456")) && !fits(&money, Kind::Decimal, json!("100")));
        let signed = Column { range: Some(i64::MIN.into()..=i64::MAX.into()), ..Column::default() };
        assert!(
            fits(&signed, Kind::Integer, json!(i64::MAX)) && !fits(&signed, Kind::Integer, json!(u64::MAX))
        );
    }
}
