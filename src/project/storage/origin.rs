//! A backup notes which configuration it was made under. A restore under another, as in a drill, would take over the
//! systems of a hub that is still in use.

use crate::failure::{Failure, Result};
use crate::project::Project;
use morhub_master_adapter::{Error, Store};
use rusqlite::Connection;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The table is in the backup's file only, and is no part of a store.
pub fn note(project: &Project, backup: &Path) -> Result<()> {
    let file = project.file.canonicalize()?;
    let sql = "CREATE TABLE origin AS SELECT ?1 AS configuration";
    let noted = Connection::open(backup).and_then(|db| db.execute(sql, [file.as_os_str().as_bytes()]));
    Ok(noted.map(drop).map_err(Error::from)?)
}

fn noted(backup: &Path) -> Option<PathBuf> {
    let db = Connection::open(backup).ok()?;
    let bytes = db.query_row("SELECT configuration FROM origin", [], |row| row.get(0)).ok()?;
    Some(OsString::from_vec(bytes).into())
}

/// Whether the hub that made a backup runs, or has gone on since. One that was stopped for the backup is being moved.
fn is_in_use(original: &Project, backup: &Store) -> bool {
    let Ok(Some(store)) = original.find_store() else { return false };
    let has_gone_on = store.log().head().ok() != backup.log().head().ok();
    store.is_same_hub(backup) && (has_gone_on || original.is_running().unwrap_or(false))
}

/// Refuses to restore the `backup` in `file` if its hub is in use, with another store and one of the same systems.
pub fn check(project: &Project, backup: &Store, file: &Path) -> Result<()> {
    let Some(original) = noted(file).and_then(|file| Project::load_as_written(&file).ok()) else {
        return Ok(());
    };
    let is_elsewhere = original.file != project.file.canonicalize()?
        && original.place().is_ok_and(|place| project.place().is_ok_and(|own| !own.is(&place)))
        && is_in_use(&original, backup);
    let is_shared = |system: &&String| {
        let whole_address = |project: &Project| {
            let url = project.config.has_adapter(system).then(|| project.system_url(system).ok())??;
            Some(crate::project::address::absolute(&url, &project.folder))
        };
        whole_address(project).is_some_and(|address| Some(address) == whole_address(&original))
    };
    let shared = if is_elsewhere { project.config.adapters().find(is_shared) } else { None };
    match shared {
        Some(system) => Err(Failure::Usage(format!(
            "the hub that made this backup is still in use, at {0}, and would lose system {system} to this one. To try a \
             restore out, point the URLs here at copies. To replace that hub, stop it and move {0} away",
            original.file.display()
        ))),
        None => Ok(()),
    }
}
