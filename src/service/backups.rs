//! Makes and restores backups. A backup is itself a master store in a SQLite file, whatever it was made from.

use crate::failure::{Failure, Result};
use crate::project::storage::copies::{self, DRAFT, REPLACED, SCRATCH};
use crate::project::storage::{Lock, Place, origin, private_file};
use crate::project::{Project, RealWorld};
use morhub_master_adapter::{Error, ListedProblem, Sqlite, Store, restore_keeping_decisions};
use morhub_schemas::wire::Erasure;
use morhub_schemas::{HubId, Offset, Timestamp};
use rusqlite::Connection;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// Where SQLite keeps a file's write-ahead log.
fn log_of(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

/// Nothing has the file's name until it is whole.
fn write(project: &Project, store: &Store, file: &Path) -> Result<()> {
    let folder = std::path::absolute(file)?.with_file_name("");
    let unwritable =
        |error: std::io::Error| Failure::Failed(format!("cannot write {}: {}", file.display(), error.kind()));
    let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(&folder).map_err(unwritable)?;
    let path = draft.path().join("backup.db");
    Place::File(path.clone()).create()?.copy_from(store)?;
    origin::note(project, &path)?;
    // Closing moves the log into the file, and says nothing if there is no room for that.
    if log_of(&path).exists() {
        return Err(unwritable(std::io::ErrorKind::StorageFull.into()));
    }
    fs::rename(path, file).and_then(|()| File::open(folder)?.sync_all()).map_err(unwritable)
}

/// Returns the end of the log that it has saved.
pub fn backup(project: &Project, file: &Path) -> Result<Offset> {
    project.check_output(file)?;
    if file.with_added_extension("lock").exists() || Place::File(file.to_owned()).find().is_err() {
        return Err(Failure::Usage(format!(
            "{} is there and is not a backup; name another file",
            file.display()
        )));
    }
    let store = project.store()?;
    store.read(|| {
        write(project, &store, file)?;
        Ok(store.log().head()?.number)
    })
}

pub fn restore(project: &Project, file: &Path) -> Result<Restored> {
    if project.is_the_store(file)? || !file.is_file() {
        return Err(Failure::Usage(format!("{} is not a backup", file.display())));
    }
    let lock =
        project.lock()?.ok_or_else(|| Failure::Failed("the master is running; stop it first".into()))?;
    let scratch = project.own_file(SCRATCH)?;
    fs::remove_dir_all(&scratch).ok();
    let copy = scratch.join("backup.db");
    let restored = open_copy(file, &copy).and_then(|backup| {
        origin::check(project, &backup, &copy)?;
        replace(project, &lock, &backup, file)
    });
    fs::remove_dir_all(scratch).ok();
    let restored = restored?;
    let store = project.store()?;
    if !store.erasures().all()?.is_empty() {
        copies::clean_up(project, &store);
    }
    Ok(restored)
}

fn unfit(file: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::Usage(format!("{} cannot be restored: {cause}", file.display()))
}

/// A copy of the backup is what gets brought up to the current format.
fn open_copy(file: &Path, copy: &Path) -> Result<Store> {
    // The file of a store whose master was killed has its newest part in the log beside it.
    for (from, to) in [(file.to_owned(), copy.to_owned()), (log_of(file), log_of(copy))] {
        if from.exists() {
            std::io::copy(
                &mut File::open(from).map_err(|error| unfit(file, error))?,
                &mut private_file(&to)?,
            )?;
        }
    }
    let open = || {
        let connection = Connection::open(copy)?;
        if connection.pragma_query_value(None, "quick_check", |row| row.get::<_, String>(0))? != "ok" {
            return Err(Error::Damaged(String::new()));
        }
        let db = Sqlite::boxed(connection)?;
        db.format()?.ok_or(Error::Foreign)?;
        Store::create(db, &mut RealWorld)
    };
    open().map_err(|error| match error {
        Error::Foreign => unfit(file, "it is not a backup of a master store"),
        Error::Damaged(_) => unfit(file, "it is damaged"),
        error => unfit(file, error),
    })
}

pub struct Restored {
    /// The end of the restored log.
    pub offset: Offset,
    /// Where the store's former content is.
    pub kept: Option<PathBuf>,
    pub dropped: Vec<ListedProblem>,
}

fn replace(project: &Project, lock: &Lock, backup: &Store, file: &Path) -> Result<Restored> {
    let damaged = |failure: Failure| {
        Failure::Failed(format!("{}; to restore over it, move it away first", failure.message()))
    };
    let store = project.place()?.create_under(Some(lock)).map_err(damaged)?;
    let is_used = store.log().head()?.number.0 > 0;
    if is_used && !store.is_same_hub(backup) {
        return Err(unfit(file, "it is from another hub than the store; restore it into an empty store"));
    }
    let kept =
        is_used.then(|| project.own_file(&format!("{REPLACED}{}.db", Timestamp::now().0))).transpose()?;
    if let Some(kept) = &kept {
        write(project, &store, kept).map_err(damaged)?;
    }
    let erasures = erasures_in_systems(project, backup.hub());
    let dropped = restore_keeping_decisions(&store, backup, erasures, &project.config, &mut RealWorld)?;
    Ok(Restored { offset: backup.log().head()?.number, kept, dropped })
}

/// The erasures that the adapters have noted, so that no erased person is served until the next sync.
fn erasures_in_systems(project: &Project, hub: HubId) -> Vec<Erasure> {
    let mut erasures = Vec::new();
    for system in project.config.adapters() {
        match project.ask_system(system, |db| db.erasures(hub)) {
            Ok(noted) => erasures.extend(noted),
            Err(failure) => tracing::warn!(
                "the erasures that only {system} knows of take effect once its adapter runs: {}",
                failure.message()
            ),
        }
    }
    erasures
}
