//! Puts numbers, dates and truth values as people write them into one spelling. A cell that is none of these stays as
//! it is, and is then that row's problem. One that could be read in two ways refuses the file. Pure.

use super::read::Line;
use crate::mapping::{Column, Hint};
use jiff::civil::{Date, Time};
use morhub_schemas::Value;
use std::collections::{BTreeMap, BTreeSet};

/// How the cells of each column were read: by its decimal mark, or for dates by `d` or
/// `m` for what comes first. The next file must not show otherwise, or cells that nobody touched would change.
pub type Habits = BTreeMap<String, char>;

/// What all signs agree on, if there are any.
fn consensus(mut signs: impl Iterator<Item = char>) -> Result<Option<char>, ()> {
    let first = signs.next();
    if signs.all(|sign| Some(sign) == first) { Ok(first) } else { Err(()) }
}

/// `decimal` is the system's setting of that name.
pub fn normalise(
    columns: &[Column],
    lines: &mut [Line],
    decimal: Option<char>,
    delimiter: u8,
    habits: &mut Habits,
) -> Result<(), String> {
    let signs = Vec::from_iter(columns.iter().enumerate().map(|(at, column)| signs_in(column, at, lines)));
    let mut file_marks = Vec::new();
    for (column, signs) in columns.iter().zip(&signs) {
        if is_numeric(column) {
            file_marks.extend(signs);
        }
    }
    // Where commas part the cells, a point is the mark unless the column itself shows otherwise.
    if delimiter == b',' {
        file_marks.push('.');
    }
    let is_point_only_assumed = delimiter == b',' && file_marks.len() == 1;
    for (at, column) in columns.iter().enumerate() {
        let habit = habits.get(&column.name).copied();
        let shown = consensus(signs[at].iter().copied().chain(habit));
        // A column whose numbers do not show their mark goes by the rest of the file.
        let others: &[char] = if signs[at].is_empty() { &file_marks } else { &[] };
        let mut used = None;
        for (line, cells) in &mut *lines {
            let Some(Value::String(text)) = &cells[at] else { continue };
            let read = match column.hint {
                Hint::Integer | Hint::Number => number(text, decimal, |bare| {
                    let shown = shown.ok()?;
                    used = consensus(shown.into_iter().chain(others.iter().copied())).ok()?;
                    if is_point_only_assumed && shown.is_none() && bare.contains(',') {
                        used = None;
                    }
                    // In a whole number, what stands before three digits that are not all zeros parts thousands.
                    if used.is_none() && column.hint == Hint::Integer && !bare.ends_with("000") {
                        used = Some(if bare.contains(',') { '.' } else { ',' });
                    }
                    used
                }),
                Hint::Time => time(text, |mark| {
                    used = shown.ok()?.or((mark == '.').then_some('d'));
                    used
                }),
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
        let habit = used.or(consensus(signs[at].iter().copied()).ok().flatten());
        habits.extend(habit.map(|habit| (column.name.clone(), habit)));
    }
    Ok(())
}

fn is_numeric(column: &Column) -> bool {
    matches!(column.hint, Hint::Integer | Hint::Number)
}

/// The decimal marks, or the orders of day and month, that the cells of one column show beyond doubt.
fn signs_in(column: &Column, at: usize, lines: &[Line]) -> BTreeSet<char> {
    let texts = lines.iter().filter_map(|(_, cells)| cells[at].as_ref()?.as_str());
    match column.hint {
        Hint::Time => texts.filter_map(first_part).collect(),
        Hint::Integer | Hint::Number => texts.filter_map(|text| decimal_mark(&bare(text)?)).collect(),
        _ => BTreeSet::new(),
    }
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

/// `choose` gives the decimal mark for a number that could have either.
fn number(
    text: &str,
    set: Option<char>,
    choose: impl FnOnce(&str) -> Option<char>,
) -> Result<Option<Value>, &'static str> {
    let Some(bare) = bare(text) else { return Ok(None) };
    let is_plain = !bare.contains(['.', ',']) || with_mark(&bare, '.').is_none();
    let mark = set.or(decimal_mark(&bare)).or(is_plain.then_some('.')).or_else(|| choose(&bare));
    let mark = mark.ok_or("may have decimals or thousands; set the system's `decimal` to \".\" or \",\"")?;
    Ok(with_mark(&bare, mark).map(Value::String))
}

/// The three numbers of a date that does not start with its year, and what stands between them.
fn parts(date: &str) -> Option<([i16; 3], char)> {
    let mark = date.chars().find(|c| "./-".contains(*c))?;
    let numbers: Vec<i16> = date.split(mark).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let numbers: [i16; 3] = numbers.try_into().ok()?;
    (numbers[0] <= 31).then_some((numbers, mark))
}

/// The order of day and month, if this date can have only one.
fn first_part(text: &str) -> Option<char> {
    match parts(text.split([' ', ',']).next()?)? {
        ([13..=31, 1..=12, _], _) => Some('d'),
        ([1..=12, 13..=31, _], _) => Some('m'),
        _ => None,
    }
}

/// `choose` is given what stands between the numbers of a date that could have either order.
fn time(text: &str, choose: impl FnOnce(char) -> Option<char>) -> Result<Option<Value>, &'static str> {
    let clock_at = text.find(':').and_then(|colon| text[..colon].rfind(char::is_whitespace));
    let (date, clock) = clock_at.map_or((text, ""), |at| text.split_at(at));
    let date = date.trim().trim_end_matches(',');
    let clock = clock.trim();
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
            let order = first_part(date).or((first == second).then_some('d')).or_else(|| choose(mark));
            let order = order.ok_or("may have its day or its month first; set the field's `format` to \"%d/%m/%Y\" or \"%m/%d/%Y\"")?;
            let (day, month) = if order == 'd' { (first, second) } else { (second, first) };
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
