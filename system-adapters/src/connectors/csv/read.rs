//! Reads the text of a CSV file as a table, or says why it cannot be trusted. Pure.

use super::cells::{self, Habits};
use super::lookalikes::{ends_with_total, seems_several_rows};
use super::records::records;
use crate::connectors::mirror::document;
use crate::mapping::{Column, Hint, Table};
use csv::StringRecord;
use indexmap::IndexMap;
use morhub_schemas::config::suggest;
use morhub_schemas::{NativeId, Value};
use std::collections::{HashMap, HashSet};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many lines may stand above the header.
const MAX_TITLE: usize = 50;
/// A longer cell is not offered as a column's name.
const MAX_NAME: usize = 200;
/// Is put after the last line. It comes out as a row of its own unless a quote is still open.
const END: &str = "\u{1}end";

/// A row's line and its cells, in the order of the table's columns.
pub type Line = (u64, Vec<Option<Value>>);

pub struct Sheet {
    pub rows: IndexMap<NativeId, Line>,
    pub keyless: Vec<Line>,
    /// The file ends in a line break.
    pub ends_line: bool,
    /// The last row has fewer cells than the header.
    ends_short: bool,
    /// The table's column that stands last in the file.
    last_column: Option<usize>,
}

pub(super) fn plain(name: &str) -> String {
    let name = text_of_formula(name).unwrap_or_else(|| name.to_owned());
    name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_' || c == '"' || c == '\u{feff}', "")
}

/// The delimiter, and the header: the first line with all the table's columns.
fn find_header(table: &Table, text: &str) -> Result<(u8, usize, StringRecord), String> {
    let wanted = Vec::from_iter(table.columns[..table.watched_len].iter().map(|column| &column.name));
    let plain_wanted = Vec::from_iter(wanted.iter().map(|name| plain(name)));
    // How often a line has each of them.
    let counts = |line: &StringRecord| {
        let cells = Vec::from_iter(line.iter().map(plain));
        Vec::from_iter(plain_wanted.iter().map(|name| cells.iter().filter(|cell| *cell == name).count()))
    };
    // With the wrong delimiter, a line may seem too large and not be.
    let mut too_large = None;
    let lines = DELIMITERS.into_iter().flat_map(|delimiter| {
        records(text, delimiter).take(MAX_TITLE).enumerate().map(move |(at, line)| (delimiter, at, line))
    });
    let best = lines
        .filter_map(|(delimiter, at, line)| {
            let line = line.map_err(|cause| _ = too_large.get_or_insert(cause)).ok()?;
            (line.get(0) != Some(END)).then(|| (delimiter, at, counts(&line), line))
        })
        .min_by_key(|(_, at, counts, line)| {
            (counts.iter().filter(|count| **count == 0).count(), *at, usize::MAX - line.len())
        });
    let is_header = |counts: &[usize]| counts.iter().any(|count| *count > 0);
    if let Some(cause) = too_large
        && !best.as_ref().is_some_and(|(_, _, counts, _)| is_header(counts))
    {
        return Err(cause);
    }
    let (delimiter, at, counts, header) = best.ok_or("it is empty")?;
    if let Some(name) = counts.iter().position(|count| *count == 0).map(|at| wanted[at]) {
        let names = header.iter().map(str::trim).filter(|cell| cell.len() <= MAX_NAME);
        return Err(format!("its header has no column {name:?}; {}", suggest(name, names)));
    }
    match counts.iter().position(|count| *count > 1) {
        Some(twice) => Err(format!("its header has the column {:?} twice", wanted[twice])),
        None => Ok((delimiter, at, header)),
    }
}

/// Which of a record's cells are in quotes.
fn quoted(text: &str, record: &StringRecord) -> Vec<bool> {
    let mut rest = text
        .get(record.position().map_or(0, |start| start.byte() as usize)..)
        .unwrap_or_default()
        .trim_start_matches(['\r', '\n']);
    let next = |cell: &str| {
        let is_quoted = rest.starts_with('"');
        rest = rest
            .get(cell.len() + 1 + if is_quoted { 2 + cell.matches('"').count() } else { 0 }..)
            .unwrap_or_default();
        is_quoted
    };
    record.iter().map(next).collect()
}

/// Drops the spaces around quoted cells, and refuses any other text after a closing quote: the reader would take two
/// stray quotes for one cell, with all the rows between them. Adds [`END`].
fn tidy(text: &str, delimiter: char) -> Result<String, String> {
    let mut tidy = String::with_capacity(text.len() + 1 + END.len());
    let mut rest = text;
    let ends = [delimiter, '\n', '\r'];
    while let Some(quote) = rest.find('"') {
        let cell_start = rest[..quote].rfind(ends).map_or(0, |at| at + 1);
        tidy.push_str(&rest[..cell_start]);
        rest = &rest[cell_start..];
        if let Some(inside) = rest.trim_start_matches(' ').strip_prefix('"') {
            let mut end = 0;
            while let Some(at) = inside[end..].find('"').filter(|at| inside[end + at + 1..].starts_with('"'))
            {
                end += at + 2;
            }
            let end = inside[end..].find('"').map_or(inside.len(), |at| end + at + 1);
            rest = inside[end..].trim_start_matches(' ');
            if !rest.is_empty() && !rest.starts_with(ends) {
                return Err(format!(
                    "the quote that opens on line {} closes in the middle of a cell",
                    tidy.matches('\n').count() + 1
                ));
            }
            tidy.extend(["\"", &inside[..end]]);
        }
        let (cell, after) = rest.split_at(rest.find(ends).map_or(rest.len(), |at| at + 1));
        tidy.push_str(cell);
        rest = after;
    }
    tidy.extend([rest, "\n", END]);
    Ok(tidy)
}

/// The text in a cell like `="0150"`, which is how an export keeps a spreadsheet from taking it for a number.
pub fn text_of_formula(cell: &str) -> Option<String> {
    let inside = cell.trim().strip_prefix("=\"")?.strip_suffix('"')?;
    if inside.replace("\"\"", "").contains('"') {
        return None;
    }
    Some(inside.replace("\"\"", "\""))
}

fn check_cells(line: Option<&Line>) -> Result<(), String> {
    match line.filter(|(_, cells)| cells.contains(&None)) {
        Some((line, _)) => Err(format!(
            "line {line} has fewer cells than the header, so it may be cut off, or be no row; mend it or remove it"
        )),
        None => Ok(()),
    }
}

/// In the columns `verbatim`, a formula stays as it is. `known` has the rows of the last file.
pub fn sheet(
    table: &Table,
    text: &str,
    decimal: Option<char>,
    verbatim: &[usize],
    known: &HashSet<NativeId>,
    habits: &mut Habits,
) -> Result<Sheet, String> {
    let text = text.trim_end_matches('\u{1a}');
    let ends_line = text.trim_end_matches([' ', '\t']).ends_with(['\n', '\r']);
    let text = tidy(text, find_header(table, text)?.0.into())?;
    let (delimiter, at, header) = find_header(table, &text)?;
    let columns = &table.columns[..table.watched_len];
    let names = Vec::from_iter(header.iter().map(plain));
    let place = |column: &Column| {
        let wanted = plain(&column.name);
        names.iter().position(|name| *name == wanted)
    };
    let places = Vec::from_iter(columns.iter().filter_map(place));
    // Only a file that quotes no more than it must can mean empty text, and not NULL, by two quotes.
    let tells_empty = !quoted(&text, &header).contains(&true);
    let mut lines = Vec::<Line>::new();
    let mut ends_short = false;
    let mut is_closed = false;
    for record in records(&text, delimiter).skip(at + 1) {
        let record = record?;
        let line = record.position().map_or(0, |start| start.line());
        is_closed = record.len() == 1 && &record[0] == END;
        if is_closed
            || record.iter().all(|cell| cell.trim().is_empty())
            || record.iter().map(plain).eq(names.iter().map(String::as_str))
        {
            continue;
        } else if record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(format!(
                "line {line} has more cells than the header; put quotes around a value that has `{}` in it",
                delimiter as char
            ));
        }
        // Only the last line may be a total, so any other that lacks cells need not wait for the rest to be read.
        check_cells(lines.last())?;
        let quoted = quoted(&text, &record);
        if quoted.get(places[0]) == Some(&false)
            && seems_several_rows(&record, delimiter.into(), places[0], known)
        {
            return Err(format!(
                "a quote on line {line} joins it to the next lines, which look like rows; remove the stray quotes, or \
                 if it is one row, put quotes around its key too"
            ));
        }
        let cell = |(column, place): (usize, &usize)| {
            let cell = record.get(*place)?;
            let is_text = columns[column].hint == Hint::Text && column >= table.key_len;
            if !verbatim.contains(&column)
                && let Some(text) = text_of_formula(cell)
            {
                let text = if is_text { &text } else { text.trim() };
                // Such exports wrap every cell of a column, so an empty one is NULL like any other.
                return Some(if text.is_empty() { Value::Null } else { text.into() });
            }
            let cell = if is_text && quoted[*place] { cell } else { cell.trim() };
            Some(if cell.is_empty() && !(is_text && quoted[*place] && tells_empty) {
                Value::Null
            } else {
                cell.into()
            })
        };
        ends_short = record.len() < header.len();
        lines.push((line, places.iter().enumerate().map(cell).collect()));
    }
    if !is_closed {
        return Err(format!(
            "a quote that opens on line {} is never closed, so it may be cut off",
            lines.last().map_or(1, |(line, _)| *line)
        ));
    }
    if ends_with_total(table, &lines, known)? {
        lines.pop();
    }
    check_cells(lines.last())?;
    cells::normalise(columns, &mut lines, decimal, delimiter, habits)?;
    let last_column = places.iter().position(|place| *place == header.len() - 1);
    let mut sheet = Sheet { rows: IndexMap::new(), keyless: Vec::new(), ends_line, ends_short, last_column };
    for line in lines {
        sheet.add(table, line)?;
    }
    Ok(sheet)
}

impl Sheet {
    fn add(&mut self, table: &Table, (line, cells): Line) -> Result<(), String> {
        let part = |cell: &Option<Value>| {
            cell.as_ref().filter(|value| !value.is_null()).map(morhub_schemas::text_of)
        };
        let Some(parts) = cells[..table.key_len].iter().map(part).collect::<Option<Vec<_>>>() else {
            self.keyless.push((line, cells));
            return Ok(());
        };
        let is_rounded = |part: &&String| {
            part.to_ascii_uppercase().split_once("E+").is_some_and(|(digits, power)| {
                digits.replace(',', ".").parse::<f64>().is_ok() && power.parse::<u8>().is_ok()
            })
        };
        if let Some(part) = parts.iter().find(is_rounded) {
            return Err(format!(
                "the key {part} on line {line} has been rounded by a spreadsheet; export the file again, and open that column as text"
            ));
        }
        let id = NativeId::from_parts(parts);
        match self.rows.get(&id) {
            Some((first, other)) if *other != cells => {
                Err(format!("lines {first} and {line} have the same key, {id}"))
            }
            _ => {
                self.rows.entry(id).or_insert((line, cells));
                Ok(())
            }
        }
    }

    /// Refuses a row without a key that has a text of `gone`, which would otherwise be deleted.
    pub fn check_keyless(&self, table: &Table, id: &NativeId, gone: &Value) -> Result<(), String> {
        let is_like = |(column, cell): (&Column, &Option<Value>)| {
            column.hint == Hint::Text
                && cell.as_ref().is_some_and(|cell| !cell.is_null() && gone.get(&column.name) == Some(cell))
        };
        match self.keyless.iter().find(|(_, cells)| table.columns.iter().zip(cells).any(is_like)) {
            Some((line, _)) => {
                Err(format!("line {line} has no key, and may be the row {id}, which is missing"))
            }
            None => Ok(()),
        }
    }

    pub fn last(&self) -> Option<&NativeId> {
        self.rows.last().map(|(id, _)| id)
    }

    pub fn document(&self, table: &Table, id: &NativeId) -> Value {
        let cells = table.columns.iter().zip(&self.rows[id].1);
        cells.filter_map(|(column, cell)| Some((column.name.clone(), cell.clone()?))).collect()
    }

    /// Whether the last row lacks cells, or ends in only the start of what it had before, in `old`.
    pub fn ends_in_part_of_row(&self, table: &Table, old: Option<&Value>) -> bool {
        let is_shortened = || {
            let column = self.last_column?;
            let (_, (_, cells)) = self.rows.last()?;
            let old = document::pick(old?, &table.columns[column].name)?.as_str()?;
            let new = cells[column].as_ref()?.as_str().unwrap_or_default();
            Some(old != new && old.starts_with(new))
        };
        self.ends_short || is_shortened() == Some(true)
    }
}

/// Refuses a new key that is what a spreadsheet makes of one that has gone: without its zeros in front, or with
/// zeros after its fifteenth digit.
pub fn check_keys(gone: &[NativeId], new: &[&NativeId]) -> Result<(), String> {
    let as_number = |part: String| match part.trim_start_matches('0').trim_end_matches(".0") {
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{digits:.14}/{}", digits.len())
        }
        _ => part,
    };
    let as_numbers = |id: &NativeId| {
        Vec::from_iter(
            id.respelled()
                .and_then(|id| (2..10).find_map(|count| id.parts(count)))
                .unwrap_or(vec![id.0.clone()])
                .into_iter()
                .map(as_number),
        )
    };
    let gone = HashMap::<_, _>::from_iter(gone.iter().map(|id| (as_numbers(id), id)));
    let is_mangled = |old: &NativeId, new: &NativeId| old.0.len() != new.0.len() || new.0.ends_with('0');
    match new.iter().find_map(|id| Some((gone.get(&as_numbers(id)).filter(|old| is_mangled(old, id))?, id))) {
        Some((old, new)) => Err(format!(
            "the key {old} has become {new}, as when a spreadsheet takes it for a number; export the file again, and open that column as text"
        )),
        None => Ok(()),
    }
}
