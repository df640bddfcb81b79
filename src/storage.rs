//! Where a project's master store is, and the lock that lets one process at a time run its master.

use crate::failure::{Failure, Result};
use crate::hub::RealWorld;
use crate::project::Project;
use morhub_master_adapter::{self as master, Database, Sqlite, Store};
use morhub_schemas::config::Hub;
use rusqlite::{Connection, OpenFlags};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Held by the one process that runs the master.
pub struct Lock {
    _file: File,
}

impl Project {
    fn store_path(&self) -> Result<PathBuf> {
        let url = self.url("hub.store", &self.config.hub.store, &Hub::STORE_SCHEMES)?;
        Ok(self.folder.join(url.trim_start_matches("sqlite://")))
    }

    /// A file of the hub's own, beside the store.
    pub fn own_file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.store_path()?.with_file_name(name))
    }

    /// The store, if there is one yet.
    pub fn find_store(&self) -> Result<Option<Store>> {
        let path = self.store_path()?;
        if !path.exists() {
            return Ok(None);
        }
        connect(&path).and_then(Store::open).map_err(|error| blame_store(&path, error))
    }

    pub fn store(&self) -> Result<Store> {
        let path = self.store_path()?;
        self.find_store()?.ok_or_else(|| {
            Failure::Failed(format!("there is no master store at {} yet; run `morhub sync`", path.display()))
        })
    }

    /// Opens the store for the master, making it if need be.
    pub fn create_store(&self, _held: &Lock) -> Result<Store> {
        let path = self.store_path()?;
        if !path.exists() {
            private_file(&path)?;
        }
        connect(&path)
            .and_then(|db| Store::create(db, &mut RealWorld))
            .map_err(|error| blame_store(&path, error))
    }

    fn lock_path(&self) -> Result<PathBuf> {
        Ok(self.store_path()?.with_added_extension("lock"))
    }

    /// Takes the hub's lock, unless another process has it.
    pub fn lock(&self) -> Result<Option<Lock>> {
        let mut file = private_file(&self.lock_path()?)?;
        // `is_running` holds it for an instant.
        for _ in 0..5 {
            match file.try_lock() {
                Ok(()) => {
                    file.set_len(0)?;
                    file.write_all(self.edition.as_bytes())?;
                    return Ok(Some(Lock { _file: file }));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    /// A hub reads its configuration once, so one that is running knows nothing of later changes.
    pub fn check_running_hub(&self) -> Result<()> {
        let edition = fs::read_to_string(self.lock_path()?)?;
        if edition.is_empty() || edition == self.edition {
            return Ok(());
        }
        Err(Failure::Failed(format!(
            "the running hub was started with another configuration than {} now has; restart it",
            self.file.display()
        )))
    }

    pub fn is_running(&self) -> Result<bool> {
        Ok(File::open(self.lock_path()?)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))))
    }
}

fn connect(path: &Path) -> master::Result<Box<dyn Database>> {
    Sqlite::boxed(Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?)
}

fn blame_store(path: &Path, error: master::Error) -> Failure {
    Failure::Failed(format!("the master store {}: {error}", path.display()))
}

/// Opens a file, making it and its folder if need be. The store holds every system's data, so only its owner may read it.
pub fn private_file(path: &Path) -> Result<File> {
    let folder = path
        .parent()
        .map_or(Ok(()), |folder| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder));
    let file = folder.and_then(|()| File::options().create(true).append(true).mode(0o600).open(path));
    file.map_err(|error| {
        Failure::Failed(format!(
            "cannot write {}: {error}; set `store` in [hub] to a place that morhub may write",
            path.display()
        ))
    })
}
