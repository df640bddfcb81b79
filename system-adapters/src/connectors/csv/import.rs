//! Reading a table from its newest file, once that has stood still.

use super::directory::{Directory, FileVersion, is_being_written};
use super::past;
use super::read::{self, Sheet};
use crate::connector::Fetched;
use crate::connectors::mirror::{Local, document};
use crate::mapping::Table;
use crate::{Error, Result};
use morhub_schemas::NativeId;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant, SystemTime};

/// A file is read once it has stood still for this long.
const CALM: Duration = Duration::from_secs(2);
/// A poll gives up on a file that never stands still after this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// No later file could take the place of one that is dated further ahead.
const MAX_AHEAD: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 256 << 20;

/// The file that the copy was made from, and whether it ended in a line break.
#[derive(Serialize, Deserialize)]
struct LastRead(FileVersion, bool);

/// Reads the files of one table.
#[derive(Default)]
pub struct Importer {
    awaited: Option<Awaited>,
    /// The file that was last refused, and why.
    refused: Option<(FileVersion, String)>,
}

/// A file that has yet to stand still for long enough.
struct Awaited {
    version: FileVersion,
    unchanged_since: Instant,
    awaited_since: Instant,
}

enum Readiness {
    Ready,
    /// It is worth looking again in a moment.
    Soon,
    BeingWritten,
}

impl Importer {
    /// See [`crate::connector::Remote::fetch`].
    pub fn read(
        &mut self,
        directory: &Directory,
        table: &Table,
        local: &mut Local,
    ) -> Result<Option<Fetched>> {
        let fact = format!("file {}", table.type_name);
        let last_read: Option<LastRead> = local.recall(&fact)?;
        let last = last_read.as_ref().map(|LastRead(version, _)| version);
        let left_as_it_was =
            |trouble| Ok(Some(Fetched { as_of: last.map(FileVersion::time), trouble, ..Fetched::default() }));
        let Some(file) = directory.newest(table).filter(|file| is_news(file, last)) else {
            let none = || format!("no file in {} matches {}", directory.path.display(), table.name);
            return left_as_it_was(last.is_none().then(none));
        };
        let not_read =
            |cause: &str| left_as_it_was(Some(format!("{} is not read: {cause}", file.name.display())));
        if let Some(cause) = misdating(&file, last, SystemTime::now()) {
            return not_read(cause);
        }
        if let Some((refused, cause)) = &self.refused
            && *refused == file
        {
            return not_read(cause);
        }
        match self.readiness(directory, &file) {
            Readiness::Ready => {}
            Readiness::Soon => return Ok(None),
            Readiness::BeingWritten => {
                return left_as_it_was(
                    last.is_none().then(|| format!("{} is still being written", file.name.display())),
                );
            }
        }
        // A file that cannot be opened is not remembered as refused, since its version does not show its rights.
        let bytes = match bytes_of(directory, &file) {
            Ok(bytes) => bytes,
            Err(cause) => return not_read(&cause),
        };
        match load(directory, table, &file, &bytes, last_read.as_ref(), local)? {
            Ok(read) => {
                local.remember(&fact, &read)?;
                Ok(Some(Fetched { as_of: Some(file.time()), ..Fetched::default() }))
            }
            Err(cause) => {
                self.refused = Some((file.clone(), cause.clone()));
                not_read(&cause)
            }
        }
    }

    fn readiness(&mut self, directory: &Directory, file: &FileVersion) -> Readiness {
        let now = Instant::now();
        let awaited = self.awaited.get_or_insert(Awaited {
            version: file.clone(),
            unchanged_since: now,
            awaited_since: now,
        });
        if awaited.version != *file {
            awaited.version = file.clone();
            awaited.unchanged_since = now;
        }
        let is_calm =
            file.modified.elapsed().unwrap_or_default().max(awaited.unchanged_since.elapsed()) >= CALM;
        if !is_calm && awaited.awaited_since.elapsed() < PATIENCE {
            std::thread::sleep(CALM / 40);
            return Readiness::Soon;
        }
        self.awaited = None;
        if is_calm && !is_being_written(&directory.path.join(&file.name)) {
            Readiness::Ready
        } else {
            Readiness::BeingWritten
        }
    }
}

/// Once the newest file has been cleared away, an older one must not take its place.
fn is_news(file: &FileVersion, last: Option<&FileVersion>) -> bool {
    last.is_none_or(|last| last != file && (last.name == file.name || last.modified <= file.modified))
}

/// What is wrong with a file's date, if anything.
fn misdating(file: &FileVersion, last: Option<&FileVersion>, now: SystemTime) -> Option<&'static str> {
    if file.modified > now + MAX_AHEAD {
        Some("it is dated in the future; mend the clock that dated it, or touch it")
    } else if last.is_some_and(|last| file.modified < last.modified) {
        Some("it is older than the file read before it; touch it if it is to count")
    } else {
        None
    }
}

fn bytes_of(directory: &Directory, file: &FileVersion) -> Result<Vec<u8>, String> {
    if file.bytes > MAX_BYTES {
        return Err(format!("it is over {} MiB", MAX_BYTES >> 20));
    }
    fs::read(directory.path.join(&file.name)).map_err(|error| error.to_string())
}

/// Makes the copy the same as a file, or says why the file is refused.
fn load(
    directory: &Directory,
    table: &Table,
    file: &FileVersion,
    bytes: &[u8],
    last: Option<&LastRead>,
    local: &mut Local,
) -> Result<Result<LastRead, String>> {
    if directory.newest(table).as_ref() != Some(file) {
        return Err(Error::Again);
    }
    let text = match directory.files.encoding.decode(bytes) {
        Ok(text) => text,
        Err(encoding) => {
            return Ok(Err(format!(
                "it is not {encoding} text; set the system's `encoding`, for example to \"windows-1252\""
            )));
        }
    };
    let fact = format!("habits {}", table.type_name);
    let mut habits = local.recall(&fact)?.unwrap_or_default();
    let verbatim = columns_keyed_by_formula(table, local)?;
    let mut known = HashSet::new();
    local.each(&table.type_name, |id, _| {
        known.insert(id);
        Ok(())
    })?;
    let sheet = match read::sheet(table, &text, directory.files.decimal, &verbatim, &known, &mut habits) {
        Ok(sheet) => sheet,
        Err(cause) => return Ok(Err(cause)),
    };
    let mut gone = Vec::from_iter(known.iter().filter(|id| !sheet.rows.contains_key(*id)).cloned());
    gone.sort();

    if let Some(cause) = damage(table, &sheet, &known, &gone, last, local)? {
        return Ok(Err(cause));
    }
    if let Err(cause) = past::admit(table, &file.name, bytes, &sheet, local)? {
        return Ok(Err(cause));
    }
    for id in &gone {
        local.put(table, id, None)?;
    }
    for id in sheet.rows.keys() {
        let old = local.document(table, id)?;
        let row = document::completed(table, sheet.document(table, id), old.as_ref());
        local.put(table, id, Some(&row))?;
    }
    local.set_keyless(table, sheet.keyless.len())?;
    local.remember(&fact, &habits)?;
    Ok(Ok(LastRead(file.clone(), sheet.ends_line)))
}

/// How a file seems to be cut off, or to have lost keys. The copy has the `known` rows, of which the file lacks the
/// `gone` ones.
fn damage(
    table: &Table,
    sheet: &Sheet,
    known: &HashSet<NativeId>,
    gone: &[NativeId],
    last: Option<&LastRead>,
    local: &mut Local,
) -> Result<Option<String>> {
    let last_row_before = match sheet.last() {
        Some(id) => local.document(table, id)?,
        None => None,
    };
    let last_file_ended_line = matches!(last, Some(LastRead(_, true)));
    if !sheet.ends_line
        && (last_file_ended_line || sheet.ends_in_part_of_row(table, last_row_before.as_ref()))
    {
        let cause = "it ends in the middle of a line, so it seems to be cut off; if it is whole, end it with a line break";
        return Ok(Some(cause.to_owned()));
    }
    if gone.is_empty() {
        return Ok(None);
    }
    let new = Vec::from_iter(sheet.rows.keys().filter(|id| !known.contains(id)));
    if let Err(cause) = read::check_keys(gone, &new) {
        return Ok(Some(cause));
    }
    if !sheet.keyless.is_empty() {
        for id in gone {
            if let Err(cause) =
                sheet.check_keyless(table, id, &local.document(table, id)?.unwrap_or_default())
            {
                return Ok(Some(cause));
            }
        }
    }
    Ok(None)
}

/// Format 1 took `="0150"` for its own text. Rows that it has keyed so, or that refer to them, keep that spelling,
/// since under another they would be other rows.
fn columns_keyed_by_formula(table: &Table, local: &mut Local) -> Result<Vec<usize>> {
    let references = table.fields.iter().filter(|field| field.target().is_some());
    let mut columns =
        Vec::from_iter((0..table.key_len).chain(references.flat_map(|field| field.reads.clone())));
    let rows = local.page(&table.type_name, None, 1000)?;
    columns.retain(|at| {
        let mut cells = rows.iter().filter_map(|(_, row)| row.get(&table.columns[*at].name)?.as_str());
        cells.any(|cell| read::text_of_formula(cell).is_some())
    });
    Ok(columns)
}
