//! Takes erased records out of the copies that morhub has made by itself, beside the store.

use super::Place;
use crate::failure::{Failure, Result};
use crate::project::search::Index;
use crate::project::{Project, RealWorld};
use morhub_master_adapter::{Store, erase_from_copy, is_of_erased};
use morhub_schemas::wire::Erasure;
use morhub_schemas::{RecordId, Value};
use morhub_system_adapters::replace_file;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How the names of the folders begin in which a backup is written, and one is read for a restore.
pub const DRAFT: &str = ".morhub-backup-";
pub const SCRATCH: &str = "restoring";
/// How the name of a store that a restore has replaced begins.
pub const REPLACED: &str = "replaced-";

/// Goes through every copy, even if one fails.
pub fn scrub(project: &Project, store: &Store) -> Result<()> {
    let erasures = store.erasures().all()?;
    if erasures.is_empty() {
        return Ok(store.erasures().mark_scrubbed()?);
    }
    let beside_store = project.own_folder()?;
    let of_systems = project.folder.join(".morhub");
    let mut failures = Vec::from_iter(Index::purge(project, store).err());
    let mut note = |path: &Path, outcome: Result<()>| {
        if let Err(failure) = outcome {
            failures.push(Failure::Failed(format!(
                "{} may still hold erased records ({}); delete it, or mend that and erase again",
                path.display(),
                failure.message()
            )));
        }
    };
    for path in files(&beside_store, REPLACED, ".db")? {
        note(&path, scrub_store(project, store, &path, &erasures));
    }
    for path in files(&of_systems, "saved-", ".jsonl")? {
        note(&path, scrub_saved_rows(project, store, &path, &erasures));
    }
    for path in files(&of_systems, "system-", ".db")? {
        empty_journal(&path);
    }
    // A backup or a restore that was killed leaves these.
    let scratch = Some(beside_store.join(SCRATCH)).filter(|path| path.join("backup.db").exists());
    for path in files(&beside_store, DRAFT, "")?.into_iter().chain(scratch) {
        note(&path, fs::remove_dir_all(&path).map_err(Failure::from));
    }
    Failure::of_all(failures)?;
    Ok(store.erasures().mark_scrubbed()?)
}

/// Scrubs the copies and purges the store, where a failure of that must not stop what is being done.
pub fn clean_up(project: &Project, store: &Store) {
    for outcome in [scrub(project, store), store.purge().map_err(Failure::from)] {
        if let Err(failure) = outcome {
            tracing::warn!("an erased record may still be readable in a file: {}", failure.message());
        }
    }
}

/// The copies with rows or records that this store has no ID for, as after starting over. A scrub knows an erased
/// person in them only by a match key.
pub fn untraceable(project: &Project, store: &Store) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in files(&project.own_folder()?, REPLACED, ".db")? {
        if Place::File(path.clone()).find()?.is_some_and(|copy| !copy.is_same_hub(store)) {
            found.push(path);
        }
    }
    for path in files(&project.folder.join(".morhub"), "saved-", ".jsonl")? {
        for line in BufReader::new(File::open(&path)?).split(b'\n') {
            let saved: Value = serde_json::from_slice(&line?).unwrap_or_default();
            let is_known = match RecordId::in_value(&saved["record"]) {
                Some(id) => store.records().udm(id)?.is_some(),
                None => false,
            };
            if !is_known {
                found.push(path);
                break;
            }
        }
    }
    Ok(found)
}

fn files(folder: &Path, start: &str, end: &str) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(Path::new(".").join(folder)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end)) {
            found.push(entry.path());
        }
    }
    Ok(found)
}

fn scrub_store(project: &Project, store: &Store, path: &Path, erasures: &[Erasure]) -> Result<()> {
    // The store may itself have such a name.
    if project.is_the_store(path)? {
        return Ok(());
    }
    match Place::File(path.to_owned()).find()? {
        Some(copy) => Ok(erase_from_copy(&copy, store, erasures, &project.config, &mut RealWorld)?),
        None => Ok(()),
    }
}

/// Rewrites a file of the rows that `uninstall` has kept.
fn scrub_saved_rows(project: &Project, store: &Store, path: &Path, erasures: &[Erasure]) -> Result<()> {
    let erased = HashSet::<RecordId>::from_iter(erasures.iter().map(|erasure| erasure.record));
    let mut draft = tempfile::tempfile_in(path.with_file_name(""))?;
    let mut kept = BufWriter::new(&draft);
    let mut has_dropped = false;
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let line = line?;
        let saved: Value = serde_json::from_slice(&line).unwrap_or_default();
        let is_erased = match RecordId::in_value(&saved["record"]) {
            Some(id) if store.records().udm(id)?.is_some() => erased.contains(&id),
            // The row had no record, or one of the store from before starting over.
            _ => is_of_erased(store, &project.config, &saved["row"])?,
        };
        if is_erased {
            has_dropped = true;
        } else {
            kept.write_all(&line)?;
            kept.write_all(b"\n")?;
        }
    }
    kept.flush()?;
    drop(kept);
    if has_dropped {
        draft.rewind()?;
        replace_file(path, 0o600, |out| io::copy(&mut draft, out).map(drop))?;
    }
    Ok(())
}

/// The local copy of an API or a folder overwrites what it deletes, but its journal keeps the pages as they were.
fn empty_journal(path: &Path) {
    let emptied = rusqlite::Connection::open(path).and_then(|connection| {
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0).map(|busy: bool| !busy))
    });
    if !emptied.unwrap_or(false) {
        tracing::warn!(
            "{} is busy, so its journal keeps erased rows until it is next emptied",
            path.display()
        );
    }
}
