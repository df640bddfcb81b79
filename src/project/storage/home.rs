//! Telling a hub's folder that was copied from one that was moved.

use super::private_file;
use crate::failure::{Failure, Result};
use crate::project::Project;
use morhub_master_adapter::{Store, StoreLocation};
use morhub_schemas::Digest;
use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Notes where the store file is, and refuses a copy of a store that is still in its place. The copy's hub would take
/// the original's systems for its own, and write to them whatever is tried out in the copy.
pub fn note(project: &Project, store: &Path) -> Result<()> {
    let note = store.with_added_extension("home");
    let store = std::path::absolute(store)?;
    let home = match fs::read(&note) {
        Ok(bytes) => PathBuf::from(OsString::from_vec(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => PathBuf::new(),
        Err(error) => return Err(error.into()),
    };
    if home == store {
        return Ok(());
    }
    if are_two_files(&home, &store)
        && let Some(shared) = outside(project)
    {
        return Err(Failure::Failed(format!(
            "the master store is a copy of {}, whose hub may use {shared} too. If the URLs here name copies, or \
             that hub will not run again, delete {}",
            home.display(),
            note.display()
        )));
    }
    let mut file = private_file(&note)?;
    file.set_len(0)?;
    Ok(file.write_all(store.as_os_str().as_bytes())?)
}

/// Tells a store where its file is. Where the original is out of sight, a copy looks just like a store that was moved,
/// until one of the two finds that the other has synced a system.
pub fn located(project: &Project, store: Store, file: &Path) -> Result<Store> {
    let host = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    let path = file.canonicalize()?;
    let store = store.located(StoreLocation::at(Digest::of(&(host, path.as_os_str().as_bytes()))));
    if store.log().is_from_elsewhere(store.log().head()?)
        && let Some(shared) = outside(project)
    {
        tracing::warn!(
            "the master store was last used on another host or under another path. If this is a copy and the original \
             is still in use, stop it: both would write to {shared}"
        );
    }
    Ok(store)
}

/// A link or a mount gives one file two paths.
fn are_two_files(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).zip(identity(other)).is_some_and(|(one, other)| one != other)
}

/// Something that the hub uses, and that cannot have been copied with its folder.
fn outside(project: &Project) -> Option<String> {
    let is_inside =
        |system: &str| project.address(system).is_ok_and(|at| crate::project::address::is_inside(&at));
    let mut systems = project.config.systems.keys().filter(|system| project.config.has_adapter(system));
    let system = systems.find(|system| !is_inside(system)).map(|system| format!("system {system}"));
    system.or_else(|| project.has_broker().then(|| "the broker".to_owned()))
}
