//! Puts numbers, dates and truth values as people write them into one spelling. A cell that is none of these stays as
//! it is, and is then that row's problem. One that could be read in two ways refuses the file. Pure.

use super::read::Line;
use crate::mapping::Column;
use crate::mirror::Hint;
use jiff::civil::{Date, Time};
use morhub_schemas::Value;

pub fn normalise(
    columns: &[Column],
    lines: &mut [Line],
    decimal: Option<char>,
    delimiter: u8,
) -> Result<(), String> {
    fn texts(lines: &[Line], at: usize) -> impl Iterator<Item = &str> {
        lines.iter().filter_map(move |(_, cells)| cells[at].as_ref()?.as_str())
    }
    let numeric = (0..columns.len()).filter(|at| matches!(columns[*at].hint, Hint::Integer | Hint::Number));
    let marks =
        Vec::from_iter(numeric.flat_map(|at| texts(lines, at)).filter_map(|text| decimal_mark(&bare(text)?)));
    let mark = decimal.or(marks.first().copied().filter(|first| marks.iter().all(|mark| mark == first)));
    for (at, column) in columns.iter().enumerate() {
        let orders =
            Vec::from_iter(texts(lines, at).filter(|_| column.hint == Hint::Time).filter_map(is_day_first));
        let day_first = orders.first().copied().filter(|first| orders.iter().all(|order| order == first));
        for (line, cells) in &mut *lines {
            let Some(Value::String(text)) = &cells[at] else { continue };
            let read = match column.hint {
                Hint::Integer | Hint::Number => {
                    number(text, mark, decimal.is_some(), delimiter, column.hint == Hint::Integer)
                }
                Hint::Time => time(text, day_first),
                Hint::Boolean => Ok(truth(text)),
                Hint::Json => Ok(serde_json::from_str(text).ok()),
                Hint::Text | Hint::Any => continue,
            };
            if let Some(value) =
                read.map_err(|doubt| format!("{text:?} in column {} on line {line} {doubt}", column.name))?
            {
                cells[at] = Some(value);
            }
        }
    }
    Ok(())
}

fn truth(text: &str) -> Option<Value> {
    match text.to_lowercase().as_str() {
        "yes" | "y" | "true" => Some(true.into()),
        "no" | "n" | "false" => Some(false.into()),
        _ => None,
    }
}

/// A number with only a minus, digits, points and commas.
fn bare(text: &str) -> Option<String> {
    let text = text.replace(|c: char| c.is_whitespace() || "'’$€£¥".contains(c), "").replace('−', "-");
    let negative = text
        .strip_prefix('(')
        .and_then(|text| text.strip_suffix(')'))
        .or(text.strip_prefix('-'))
        .or(text.strip_suffix('-'));
    let digits = negative.unwrap_or(text.strip_prefix('+').unwrap_or(&text));
    let is_number = digits.contains(|c: char| c.is_ascii_digit())
        && digits.chars().all(|c| c.is_ascii_digit() || c == '.' || c == ',');
    is_number.then(|| format!("{}{digits}", if negative.is_some() { "-" } else { "" }))
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// Whether `mark` stands between groups of thousands, if it is there at all.
fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.trim_start_matches('-').split(mark);
    let first = groups.next().unwrap_or_default();
    !whole.contains(mark)
        || ((1..=3).contains(&first.len())
            && !first.starts_with('0')
            && groups.all(|group| group.len() == 3 && !group.contains(other(mark))))
}

/// The number in plain form, if it can be read with this decimal mark.
fn with_mark(bare: &str, mark: char) -> Option<String> {
    let (whole, fraction) = bare.split_once(mark).unwrap_or((bare, ""));
    let point = if fraction.is_empty() { "" } else { "." };
    (is_grouped(whole, other(mark)) && !fraction.contains(['.', ',']))
        .then(|| format!("{}{point}{fraction}", whole.replace(other(mark), "")))
}

/// The decimal mark, if only one can be meant.
fn decimal_mark(bare: &str) -> Option<char> {
    match ['.', ','].map(|mark| with_mark(bare, mark).map(|_| mark)) {
        [Some(mark), None] | [None, Some(mark)] => Some(mark),
        _ => None,
    }
}

fn number(
    text: &str,
    mark: Option<char>,
    is_set: bool,
    delimiter: u8,
    is_whole: bool,
) -> Result<Option<Value>, &'static str> {
    let Some(bare) = bare(text) else { return Ok(None) };
    let mark = match decimal_mark(&bare).filter(|_| !is_set).or(mark) {
        Some(mark) => mark,
        None if !bare.contains(['.', ','])
            || with_mark(&bare, '.').is_none()
            || (delimiter == b',' && !bare.contains(',')) =>
        {
            '.'
        }
        None if is_whole && !bare.ends_with("000") => {
            if bare.contains(',') {
                '.'
            } else {
                ','
            }
        }
        None => return Err("may have decimals or thousands; set the system's `decimal` to \".\" or \",\""),
    };
    Ok(with_mark(&bare, mark).map(Value::String))
}

/// The three numbers of a date that does not start with its year, and what stands between them.
fn parts(date: &str) -> Option<([i16; 3], char)> {
    let mark = date.chars().find(|c| "./-".contains(*c))?;
    let numbers: Vec<i16> = date.split(mark).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    Some((numbers.try_into().ok()?, mark)).filter(|([first, ..], _): &([i16; 3], char)| *first <= 31)
}

/// The order of day and month, if this date can have only one.
fn is_day_first(text: &str) -> Option<bool> {
    match parts(text.split([' ', ',']).next()?)? {
        ([13..=31, 1..=12, _], _) => Some(true),
        ([1..=12, 13..=31, _], _) => Some(false),
        _ => None,
    }
}

fn time(text: &str, day_first: Option<bool>) -> Result<Option<Value>, &'static str> {
    let clock_at = text.find(':').and_then(|colon| text[..colon].rfind(char::is_whitespace));
    let (date, clock) = clock_at.map_or((text, ""), |at| text.split_at(at));
    let (date, clock) = (date.trim().trim_end_matches(','), clock.trim());
    let spelled = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y%m%d",
        "%d %b %Y",
        "%d %B %Y",
        "%d-%b-%Y",
        "%b %d, %Y",
        "%B %d, %Y",
        "%b %d %Y",
    ];
    let date = match parts(date) {
        Some(([_, _, 0..=999], _)) => {
            return Err("has a year of two digits; set the field's `format`, like \"%d/%m/%y\"");
        }
        Some(([first, second, year], mark)) => {
            let day_first = day_first.or((mark == '.' || first == second).then_some(true));
            let day_first = day_first.ok_or("may have its day or its month first; set the field's `format` to \"%d/%m/%Y\" or \"%m/%d/%Y\"")?;
            let (day, month) = if day_first { (first, second) } else { (second, first) };
            i8::try_from(month)
                .ok()
                .zip(i8::try_from(day).ok())
                .and_then(|(month, day)| Date::new(year, month, day).ok())
        }
        None => spelled
            .iter()
            .find_map(|format| Date::strptime(format, date).ok().filter(|date| date.year() > 999)),
    };
    let on_the_clock = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
        .iter()
        .find_map(|format| Time::strptime(format, clock).ok());
    Ok(date
        .and_then(|date| {
            if clock.is_empty() {
                Some(date.to_string())
            } else {
                Some(date.to_datetime(on_the_clock?).to_string())
            }
        })
        .map(Value::String))
}
