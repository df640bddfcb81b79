//! Where a project's master store is, and the lock that lets one process at a time run its master.

pub mod copies;
mod home;
pub mod origin;
mod outputs;

use crate::failure::{Failure, Result};
use crate::project::{Project, RealWorld};
use morhub_master_adapter::{self as master, Database, Postgres, Sqlite, Store};
use morhub_schemas::config::Scheme;
use rusqlite::{Connection, OpenFlags};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const RENEWAL: Duration = Duration::from_secs(1);

/// Held by the one process that runs the master.
pub enum Lock {
    File {
        _file: File,
    },
    Lease {
        /// It renews the lease until that lapses, or the sender is dropped.
        renewer: Option<(Sender<()>, JoinHandle<()>)>,
        lapsed: Arc<AtomicBool>,
    },
}

impl Lock {
    pub fn is_valid(&self) -> bool {
        !matches!(self, Self::Lease { lapsed, .. } if lapsed.load(Ordering::Relaxed))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Self::Lease { renewer, .. } = self
            && let Some((stop, renewer)) = renewer.take()
        {
            drop(stop);
            renewer.join().ok();
        }
    }
}

pub enum Place {
    File(PathBuf),
    /// A URL, and the folder that paths in it count from.
    Server(String, PathBuf),
}

fn postgres(url: &str, folder: &Path) -> Postgres {
    let url = url.to_owned();
    let folder = folder.to_owned();
    let unreachable = |error: morhub_system_adapters::Error| master::Error::Database(error.to_string());
    Postgres::new(move || morhub_system_adapters::connect_postgres(&url, &folder).map_err(unreachable))
}

impl Place {
    fn connect(&self, lock: Option<&Lock>) -> master::Result<Box<dyn Database>> {
        match self {
            Self::File(path) => {
                let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
                Sqlite::boxed(Connection::open_with_flags(path, flags)?)
            }
            Self::Server(url, folder) => Ok(Box::new(match lock {
                Some(Lock::Lease { lapsed, .. }) => postgres(url, folder).until(lapsed.clone()),
                _ => postgres(url, folder),
            })),
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => one.canonicalize().ok() == other.canonicalize().ok(),
            (Self::Server(one, folder), Self::Server(other, _)) => {
                crate::project::address::absolute(one, folder)
                    == crate::project::address::absolute(other, folder)
            }
            _ => false,
        }
    }

    fn describe(&self) -> String {
        if let Self::File(path) = self { path.display().to_string() } else { "in PostgreSQL".to_owned() }
    }

    fn blame(&self, error: master::Error) -> Failure {
        Failure::Failed(format!("the master store {}: {error}", self.describe()))
    }

    /// The store, if there is one yet.
    pub fn find(&self) -> Result<Option<Store>> {
        if matches!(self, Self::File(path) if !path.exists()) {
            return Ok(None);
        }
        self.connect(None).and_then(Store::open).map_err(|error| self.blame(error))
    }

    /// Opens the store to be its master, making it if need be.
    pub fn create(&self) -> Result<Store> {
        self.create_under(None)
    }

    pub fn create_under(&self, lock: Option<&Lock>) -> Result<Store> {
        if let Self::File(path) = self
            && !path.exists()
        {
            private_file(path)?;
        }
        self.connect(lock).and_then(|db| Store::create(db, &mut RealWorld)).map_err(|error| self.blame(error))
    }
}

impl Project {
    pub fn place(&self) -> Result<Place> {
        let url = self.url("hub.store", &self.config.hub.store, &Scheme::spellings_of(&Scheme::STORES))?;
        Ok(match Scheme::sqlite_path(&url) {
            Some(path) => Place::File(self.folder.join(path)),
            None => Place::Server(url, self.folder.clone()),
        })
    }

    /// Where the hub keeps files of its own: beside the store if that is one.
    pub fn own_folder(&self) -> Result<PathBuf> {
        Ok(match self.place()? {
            Place::File(path) => path.with_file_name(""),
            Place::Server(..) => self.folder.join(".morhub"),
        })
    }

    pub fn own_file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.own_folder()?.join(name))
    }

    pub fn find_store(&self) -> Result<Option<Store>> {
        self.place()?.find()
    }

    pub fn store(&self) -> Result<Store> {
        let place = self.place()?;
        place.find()?.ok_or_else(|| {
            Failure::Failed(format!("there is no master store {} yet; run `morhub sync`", place.describe()))
        })
    }

    pub fn is_the_store(&self, file: &Path) -> Result<bool> {
        let Place::File(store) = self.place()? else { return Ok(false) };
        Ok(file.exists() && store.canonicalize().ok() == file.canonicalize().ok())
    }

    /// Opens the store for a master that is starting. An erasure that was cut short, or that an adapter has brought
    /// back, now reaches morhub's own copies.
    pub fn create_store(&self, held: &Lock) -> Result<Store> {
        let place = self.place()?;
        let mut store = place.create_under(Some(held))?;
        if let Place::File(path) = &place {
            store = home::located(self, store, path)?;
        }
        if store.erasures().is_scrub_owed()?
            && let Err(failure) = copies::scrub(self, &store)
        {
            tracing::warn!("{}", failure.message());
        }
        Ok(store)
    }

    /// One more connection for the master that has `store`.
    pub fn store_beside(&self, store: &Store, held: &Lock) -> Result<Store> {
        let other = self.place()?.connect(Some(held)).and_then(Store::open)?;
        Ok(other.ok_or(master::Error::Foreign)?.beside(store))
    }

    /// Opens connections on which a master only reads.
    pub fn store_reader(&self) -> Result<master::Connect> {
        let place = self.place()?;
        Ok(std::sync::Arc::new(move || Store::open(place.connect(None)?)?.ok_or(master::Error::Foreign)))
    }

    /// Takes the hub's lock, unless another process has it.
    pub fn lock(&self) -> Result<Option<Lock>> {
        match self.place()? {
            Place::File(path) => {
                let lock = lock_file(&path.with_added_extension("lock"), &self.edition)?;
                lock.map(|lock| home::note(self, &path).map(|()| lock)).transpose()
            }
            Place::Server(url, folder) => take_lease(postgres(&url, &folder), &self.edition),
        }
    }

    /// The edition of the configuration that the running master has; empty while it is just starting.
    fn running_edition(&self) -> Result<Option<String>> {
        match self.place()? {
            Place::File(path) => {
                let file = File::open(path.with_added_extension("lock")).ok();
                let locked =
                    file.filter(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
                Ok(locked.map(std::io::read_to_string).transpose()?)
            }
            Place::Server(url, folder) => {
                let mut lookout = self.lookout.lock().unwrap_or_else(PoisonError::into_inner);
                Ok(lookout.get_or_insert_with(|| postgres(&url, &folder)).lessee()?)
            }
        }
    }

    pub fn is_running(&self) -> Result<bool> {
        Ok(self.running_edition()?.is_some())
    }

    /// A hub reads its configuration once, so one that is running knows nothing of later changes.
    pub fn check_running_hub(&self) -> Result<()> {
        if self.running_edition()?.is_none_or(|edition| edition.is_empty() || edition == self.edition) {
            return Ok(());
        }
        Err(Failure::Failed(format!(
            "the running hub was started with another configuration than {} now has; restart it",
            self.file.display()
        )))
    }
}

fn lock_file(path: &Path, edition: &str) -> Result<Option<Lock>> {
    let mut file = private_file(path)?;
    // Whoever asks whether the hub is running holds it for an instant.
    for _ in 0..5 {
        match file.try_lock() {
            Ok(()) => {
                file.set_len(0)?;
                file.write_all(edition.as_bytes())?;
                return Ok(Some(Lock::File { _file: file }));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Ok(None)
}

fn take_lease(db: Postgres, edition: &str) -> Result<Option<Lock>> {
    if !db.take_lease(edition)? {
        return Ok(None);
    }
    let (stop, stopped) = mpsc::channel();
    let lapsed = Arc::new(AtomicBool::new(false));
    let flag = lapsed.clone();
    let renewer = thread::Builder::new().name("lease".into()).spawn(move || {
        let mut is_valid = true;
        while is_valid && stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
            is_valid = db.renew_lease();
        }
        flag.store(true, Ordering::Relaxed);
        if is_valid {
            db.end_lease();
        }
    })?;
    Ok(Some(Lock::Lease { renewer: Some((stop, renewer)), lapsed }))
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
