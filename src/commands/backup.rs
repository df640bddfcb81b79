//! `backup` and `restore`. A backup is itself a master store in a SQLite file, whatever it was made from.

use crate::failure::{Failure, Result};
use crate::output::print;
use crate::project::Project;
use crate::storage::{Lock, Place, private_file};
use morhub_master_adapter::Store;
use morhub_schemas::{Offset, Timestamp};
use serde_json::json;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

fn is_the_store(project: &Project, file: &Path) -> Result<bool> {
    Ok(
        matches!(project.place()?, Place::File(store) if file.exists() && store.canonicalize().ok() == file.canonicalize().ok()),
    )
}

/// Nothing has the file's name until it is whole.
fn write(store: &Store, file: &Path) -> Result<()> {
    let folder = std::path::absolute(file)?.with_file_name("");
    let unwritable =
        |error: std::io::Error| Failure::Failed(format!("cannot write {}: {}", file.display(), error.kind()));
    let draft = tempfile::Builder::new().prefix(".morhub-backup-").tempdir_in(&folder).map_err(unwritable)?;
    let path = draft.path().join("backup.db");
    Place::File(path.clone()).create()?.copy_from(store)?;
    fs::rename(path, file).and_then(|()| File::open(folder)?.sync_all()).map_err(unwritable)
}

pub fn backup(project: &Project, file: &Path, json: bool) -> Result<()> {
    if is_the_store(project, file)?
        || file.with_added_extension("lock").exists()
        || Place::File(file.to_owned()).find().is_err()
    {
        return Err(Failure::Usage(format!(
            "{} is there and is not a backup; name another file",
            file.display()
        )));
    }
    let store = project.store()?;
    let offset = store.read(|| write(&store, file).and_then(|()| Ok(store.head()?.number)))?;
    print(match json {
        true => json!({ "file": file, "offset": offset }).to_string(),
        false => format!("Saved the store up to offset {offset} in {}.", file.display()),
    })
}

pub fn restore(project: &Project, file: &Path, json: bool) -> Result<()> {
    if is_the_store(project, file)? || !file.is_file() {
        return Err(Failure::Usage(format!("{} is not a backup", file.display())));
    }
    let lock =
        project.lock()?.ok_or_else(|| Failure::Failed("the master is running; stop it first".into()))?;
    // A copy of the backup is what gets brought up to the current format.
    let scratch = project.own_file("restore.db")?;
    private_file(&scratch)?.set_len(0)?;
    std::io::copy(&mut File::open(file)?, &mut private_file(&scratch)?)?;
    let restored = replace(project, &lock, Place::File(scratch.clone()), file);
    fs::remove_file(scratch)?;
    let (offset, kept) = restored?;
    let note = kept
        .as_ref()
        .map(|kept| format!(" What it held before is in {}.", kept.display()))
        .unwrap_or_default();
    print(match json {
        true => json!({ "offset": offset, "replaced": kept }).to_string(),
        false => format!(
            "Restored the store up to offset {offset}.{note} The next sync brings back what the systems know."
        ),
    })
}

/// Returns the end of the restored log, and where the store's former content is kept.
fn replace(project: &Project, lock: &Lock, copy: Place, file: &Path) -> Result<(Offset, Option<PathBuf>)> {
    let not_a_backup =
        |cause: &str| Failure::Usage(format!("{} cannot be restored: {cause}", file.display()));
    let backup = copy.create().map_err(|failure| not_a_backup(failure.message()))?;
    if fs::metadata(file)?.len() == 0 {
        return Err(not_a_backup("it is empty"));
    }
    let damaged = |failure: Failure| {
        Failure::Failed(format!("{}; to restore over it, move it away first", failure.message()))
    };
    let store = project.create_store(lock).map_err(damaged)?;
    let kept = (store.head()?.number.0 > 0)
        .then(|| project.own_file(&format!("replaced-{}.db", Timestamp::now().0)))
        .transpose()?;
    kept.iter().try_for_each(|kept| write(&store, kept)).map_err(damaged)?;
    store.restore(&backup)?;
    Ok((backup.head()?.number, kept))
}
