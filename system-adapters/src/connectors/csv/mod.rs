//! A folder of CSV files as a system: the newest file is the table, or the table is written as one.

mod cells;
mod lookalikes;
mod past;
mod read;
mod records;
pub mod replace;

use crate::connector::{self, Cause, Fetched, Refusal, Written};
use crate::connectors::mirror::{Local, Source, document};
use crate::mapping::{Hint, Table};
use crate::{Error, Result, replace_file};
use morhub_schemas::config::Files;
use morhub_schemas::{Digest, Timestamp, Value, spreadsheet_text, text_of};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// A file is read once it has stood still for this long.
const CALM: Duration = Duration::from_secs(2);
/// A poll gives up on one that never does after this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// No later file could take the place of one that is dated further ahead.
const MAX_AHEAD: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 256 << 20;

pub struct Folder {
    path: PathBuf,
    files: Files,
    /// By type: the file that is being waited for, since when it has been so, and since when there has been one.
    watched: HashMap<String, (Stamp, Instant, Instant)>,
    /// By type: the file that was last refused, and why.
    refused: HashMap<String, (Stamp, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stamp {
    name: PathBuf,
    bytes: u64,
    modified: SystemTime,
    /// Stands for how it is read.
    reading: Digest,
}

/// The file that the copy was made from, and whether it ended in a line break.
type LastRead = (Stamp, bool);

fn time_of(stamp: &Stamp) -> Timestamp {
    Timestamp(stamp.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}

/// Whether a process that this one may look at has the file open for writing.
fn is_being_written(file: &Path) -> bool {
    let file = file.canonicalize().ok();
    let descriptors = glob::glob("/proc/[0-9]*/fd/*");
    let is_writer =
        |link: &PathBuf| fs::symlink_metadata(link).is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    descriptors
        .into_iter()
        .flatten()
        .flatten()
        .any(|link| file.is_some() && fs::read_link(&link).ok() == file && is_writer(&link))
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

impl Folder {
    pub fn new(path: PathBuf, files: Files) -> Result<Self> {
        if !path.is_dir() {
            return Err(Error::Unavailable(format!(
                "there is no folder {}; correct the system's `url`",
                path.display()
            )));
        }
        Ok(Self { path, files, watched: HashMap::new(), refused: HashMap::new() })
    }

    fn stamp(&self, table: &Table, name: PathBuf, facts: &Metadata) -> Option<Stamp> {
        let Files { encoding, decimal } = &self.files;
        // A file that was written without the BOM is written again.
        let bom = if table.is_file && encoding.has_bom() { " with BOM" } else { "" };
        let reading =
            Digest::of(&(table.fingerprint, &table.map.modified, [encoding.name(), bom].concat(), decimal));
        Some(Stamp { name, bytes: facts.len(), modified: facts.modified().ok()?, reading })
    }

    fn newest(&self, table: &Table) -> Option<Stamp> {
        let pattern = format!("{}/{}", glob::Pattern::escape(&self.path.to_string_lossy()), table.name);
        let options = glob::MatchOptions {
            case_sensitive: false,
            require_literal_leading_dot: true,
            ..Default::default()
        };
        let stamp = |file: PathBuf| {
            let facts = fs::metadata(&file).ok().filter(Metadata::is_file)?;
            self.stamp(table, file.strip_prefix(&self.path).ok()?.to_owned(), &facts)
        };
        // Excel keeps a lock file beside each that it has open.
        let files = glob::glob_with(&pattern, options)
            .ok()?
            .flatten()
            .filter_map(stamp)
            .filter(|one| !one.name.to_string_lossy().starts_with("~$"));
        files.max_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)))
    }

    /// Whether a file has stood still; `None` while that is worth waiting for.
    fn is_calm(&mut self, table: &Table, stamp: &Stamp) -> Option<bool> {
        let now = Instant::now();
        let (seen, still, first) =
            self.watched.entry(table.type_name.clone()).or_insert((stamp.clone(), now, now));
        if seen != stamp {
            *seen = stamp.clone();
            *still = now;
        }
        let is_calm = stamp.modified.elapsed().unwrap_or_default().max(still.elapsed()) >= CALM;
        if !is_calm && first.elapsed() < PATIENCE {
            std::thread::sleep(CALM / 40);
            return None;
        }
        self.watched.remove(&table.type_name);
        Some(is_calm && !is_being_written(&self.path.join(&stamp.name)))
    }

    fn read(&mut self, table: &Table, local: &mut Local) -> Result<Option<Fetched>> {
        let fact = format!("file {}", table.type_name);
        let last: Option<LastRead> = local.recall(&fact)?;
        let mut fetched =
            Fetched { as_of: last.as_ref().map(|(stamp, _)| time_of(stamp)), ..Fetched::default() };
        // Once the newest file has been cleared away, an older one must not take its place.
        let is_news = |stamp: &Stamp| {
            last.as_ref().is_none_or(|(last, _)| {
                last != stamp && (last.name == stamp.name || last.modified <= stamp.modified)
            })
        };
        let Some(stamp) = self.newest(table).filter(is_news) else {
            fetched.trouble =
                last.is_none().then(|| format!("no file in {} matches {}", self.path.display(), table.name));
            return Ok(Some(fetched));
        };
        let misdated = match &last {
            _ if stamp.modified > SystemTime::now() + MAX_AHEAD => {
                Some("is dated in the future; mend the clock that dated it, or touch it")
            }
            Some((last, _)) if stamp.modified < last.modified => {
                Some("is older than the file read before it; touch it if it is to count")
            }
            _ => None,
        };
        if let Some(cause) = misdated {
            return Ok(Some(Fetched {
                trouble: Some(format!("{} is not read: it {cause}", stamp.name.display())),
                ..fetched
            }));
        }
        if self.refused.get(&table.type_name).is_none_or(|(refused, _)| *refused != stamp) {
            let Some(is_calm) = self.is_calm(table, &stamp) else { return Ok(None) };
            if !is_calm {
                fetched.trouble =
                    last.is_none().then(|| format!("{} is still being written", stamp.name.display()));
                return Ok(Some(fetched));
            }
            // A file that cannot be opened is not remembered as refused, since its stamp does not show its rights.
            let bytes = match self.bytes_of(&stamp) {
                Ok(bytes) => bytes,
                Err(cause) => {
                    fetched.trouble = Some(format!("{} is not read: {cause}", stamp.name.display()));
                    return Ok(Some(fetched));
                }
            };
            match self.load(table, &stamp, &bytes, last.is_some_and(|(_, ended)| ended), local)? {
                Ok(ended) => {
                    fetched.as_of = Some(time_of(&stamp));
                    return local.remember(&fact, &(stamp, ended)).map(|()| Some(fetched));
                }
                Err(cause) => _ = self.refused.insert(table.type_name.clone(), (stamp.clone(), cause)),
            }
        }
        fetched.trouble = self
            .refused
            .get(&table.type_name)
            .map(|(_, cause)| format!("{} is not read: {cause}", stamp.name.display()));
        Ok(Some(fetched))
    }

    fn bytes_of(&self, stamp: &Stamp) -> Result<Vec<u8>, String> {
        if stamp.bytes > MAX_BYTES {
            return Err(format!("it is over {} MiB", MAX_BYTES >> 20));
        }
        fs::read(self.path.join(&stamp.name)).map_err(|error| error.to_string())
    }

    /// Makes the copy the same as a file, and tells whether that ends in a line break; or says why it is refused.
    fn load(
        &self,
        table: &Table,
        stamp: &Stamp,
        bytes: &[u8],
        must_end_line: bool,
        local: &mut Local,
    ) -> Result<Result<bool, String>> {
        if self.newest(table).as_ref() != Some(stamp) {
            return Err(Error::Again);
        }
        let text = match self.files.encoding.decode(bytes) {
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
        let sheet = match read::sheet(table, &text, self.files.decimal, &verbatim, &known, &mut habits) {
            Ok(sheet) => sheet,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut gone = Vec::from_iter(known.iter().filter(|id| !sheet.rows.contains_key(*id)).cloned());
        gone.sort();
        let last = sheet.last().map(|id| local.document(table, id)).transpose()?.flatten();
        let new = Vec::from_iter(sheet.rows.keys().filter(|id| !gone.is_empty() && !known.contains(id)));
        if let Err(cause) = sheet
            .check_whole(table, must_end_line, last.as_ref())
            .and_then(|()| read::check_keys(&gone, &new))
        {
            return Ok(Err(cause));
        }
        for id in gone.iter().filter(|_| !sheet.keyless.is_empty()) {
            if let Err(cause) =
                sheet.check_keyless(table, id, &local.document(table, id)?.unwrap_or_default())
            {
                return Ok(Err(cause));
            }
        }
        if let Err(cause) = past::admit(table, &stamp.name, bytes, &sheet, local)? {
            return Ok(Err(cause));
        }
        gone.iter().try_for_each(|id| local.put(table, id, None))?;
        for id in sheet.rows.keys() {
            let old = local.document(table, id)?;
            local.put(
                table,
                id,
                Some(&document::completed(table, sheet.document(table, id), old.as_ref())),
            )?;
        }
        local.set_keyless(table, sheet.keyless.len())?;
        local.remember(&fact, &habits)?;
        Ok(Ok(sheet.ends_line))
    }

    /// Replaces the file at once, if the copy has changed or someone has touched the file.
    fn write_file(&mut self, table: &Table, local: &mut Local) -> Result<Option<String>> {
        let fact = format!("file {}", table.type_name);
        let file = self.path.join(&table.name);
        let version = local.version(table)?;
        let stamp = || {
            fs::metadata(&file).ok().and_then(|facts| self.stamp(table, table.name.clone().into(), &facts))
        };
        let last = local.recall::<(Option<Stamp>, i64)>(&format!("wrote {fact}"))?;
        let found = stamp();
        let is_own = last
            .as_ref()
            .is_some_and(|(last, _)| last.as_ref().is_some_and(|last| last.name == Path::new(&table.name)));
        let is_in_file =
            |own: Vec<u8>, size: u64| own.len() as u64 == size && fs::read(&file).ok() == Some(own);
        if !is_own
            && let Some(found) = found.as_ref().filter(|found| found.bytes > 0)
            && !self.encode(table, local)?.is_ok_and(|own| is_in_file(own, found.bytes))
        {
            return Ok(Some(format!("{} is there, and morhub has not written it; move it away", table.name)));
        }
        if local.is_dry_run() || last == Some((found, version)) {
            return Ok(None);
        }
        let bytes = match self.encode(table, local)? {
            Ok(bytes) => bytes,
            Err(cause) => return Ok(Some(cause)),
        };
        if let Err(error) = replace_file(&file, 0o666, |out| out.write_all(&bytes)) {
            return Ok(Some(format!("{} is not written: {error}", table.name)));
        }
        local.remember(&format!("wrote {fact}"), &(stamp(), version)).map(|()| None)
    }

    fn encode(&self, table: &Table, local: &mut Local) -> Result<Result<Vec<u8>, String>> {
        let comma = self.files.decimal == Some(',');
        let mut out =
            ::csv::WriterBuilder::new().delimiter(if comma { b';' } else { b',' }).from_writer(Vec::new());
        let failed = |error: &dyn std::fmt::Display| Error::Unavailable(error.to_string());
        out.write_record(table.columns.iter().map(|column| spreadsheet_text(column.name.clone())))
            .map_err(|error| failed(&error))?;
        local.each(&table.type_name, |_, row| {
            let cells = table.columns.iter().map(|column| match document::pick(&row, &column.name) {
                None | Some(Value::Null) => String::new(),
                Some(Value::Number(number)) if comma && column.hint == Hint::Number => {
                    number.to_string().replace('.', ",")
                }
                Some(Value::Number(number)) => number.to_string(),
                Some(json) if column.hint == Hint::Json => spreadsheet_text(json.to_string()),
                Some(other) => spreadsheet_text(text_of(other)),
            });
            out.write_record(cells).map_err(|error| failed(&error))
        })?;
        let text = String::from_utf8(out.into_inner().map_err(|error| failed(&error))?)
            .map_err(|error| failed(&error))?;
        Ok(self.files.encoding.encode(&text).map(Cow::into_owned).map_err(|lacking| {
            format!("{} is not written: it would have {lacking}; set `encoding` to \"utf-8\"", table.name)
        }))
    }
}

impl Source for Folder {
    fn fetch(&mut self, table: &Table, local: &mut Local) -> Result<Option<Fetched>> {
        if table.is_file {
            Ok(Some(Fetched { trouble: self.write_file(table, local)?, ..Fetched::default() }))
        } else {
            self.read(table, local)
        }
    }

    /// A value that the file's encoding cannot hold is refused here, so that it keeps no other out of the file.
    fn write(&mut self, table: &Table, write: &connector::Write, local: &mut Local) -> Result<Written> {
        if let connector::Write::Insert(_, cells) | connector::Write::Update(_, cells) = write {
            for (_, value) in document::values(table, cells, |_| None) {
                if let Err(lacking) = self.files.encoding.encode(&text_of(&value)) {
                    let message =
                        format!("the value has {lacking}; change it, or set `encoding` to \"utf-8\"");
                    return Ok(Err(Refusal { cause: Cause::Other, message }));
                }
            }
        }
        local.write_in_copy(table, write)
    }

    fn for_dry_run(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Self::new(self.path.clone(), self.files.clone())?))
    }
}
