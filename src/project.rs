//! A configuration file and what it points at: the store, its lock, the broker and the databases.

use crate::failure::{Failure, Result};
use crate::hub::RealWorld;
use morhub_broker::Broker;
use morhub_master_adapter::Store;
use morhub_schemas::Digest;
use morhub_schemas::config::{Config, DATABASE_SCHEMES, Mistake, check_name, check_url, expand, suggest};
use morhub_system_adapters::{self as adapters, Connector};
use rusqlite::{Connection, OpenFlags};
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Project {
    pub config: Arc<Config>,
    file: PathBuf,
    /// Stands for what the file says, comments aside. A running hub keeps its own in the lock file.
    edition: String,
}

/// Held by the one process that runs the master.
pub struct Lock {
    _file: File,
}

impl Project {
    /// Reads a configuration, with the environment's overrides.
    pub fn load(file: &Path) -> Result<Self> {
        let mut project = Self::load_as_written(file)?;
        override_hub(Arc::make_mut(&mut project.config)).map_err(Failure::Usage)?;
        Ok(project)
    }

    pub fn load_as_written(file: &Path) -> Result<Self> {
        let text = fs::read_to_string(file).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::NotFound => {
                    "there is no such file; name one with --config, or try `morhub demo`".to_owned()
                }
                ErrorKind::InvalidData => "it is not UTF-8 text; save it as UTF-8".to_owned(),
                _ => error.to_string(),
            };
            Failure::Usage(format!("{}: {cause}", file.display()))
        })?;
        let config = Config::parse(&text).map_err(|mistakes| list_mistakes(file, &mistakes))?;
        let said = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let edition = Digest::of(&Vec::from_iter(said)).to_string();
        Ok(Self { config: Arc::new(config), file: file.to_owned(), edition })
    }

    pub fn check_type(&self, name: &str) -> Result<()> {
        check_known("type", name, self.config.types.keys())
    }

    pub fn check_system(&self, name: &str) -> Result<()> {
        check_known("system", name, self.config.systems.keys())
    }

    /// A URL with the environment's values in it. `key` is where it stands in the file.
    fn url(&self, key: &str, url: &str, schemes: &[&str]) -> Result<String> {
        let url = expand(url, |name| std::env::var(name).ok())
            .and_then(|url| check_url(&url, schemes).map(|()| url));
        url.map_err(|cause| Failure::Usage(format!("{}: {key}: {cause}", self.file.display())))
    }

    /// The outer error is the configuration's, and the inner the database's.
    pub fn connector(&self, system: &str) -> Result<adapters::Result<Box<dyn Connector>>> {
        let url_of = |system: &str| {
            self.url(&format!("systems.{system}.url"), &self.config.systems[system].url, &DATABASE_SCHEMES)
        };
        let folder = std::path::absolute(&self.file)?.with_file_name("");
        let place = |url: String| {
            url.strip_prefix("sqlite://")
                .map_or(Some(url.clone().into()), |path| folder.join(path).canonicalize().ok())
        };
        let url = url_of(system)?;
        // Whichever came first would claim the database, and the other could not have it even once this is mended.
        let same = |other: &&String| {
            url_of(other).ok().and_then(place).is_some_and(|other| place(url.clone()) == Some(other))
        };
        if let Some(other) = self.config.systems.keys().take_while(|other| *other != system).find(same) {
            return Err(Failure::Usage(format!(
                "{}: systems.{system}.url: this is the database of system `{other}`; each system needs its own",
                self.file.display()
            )));
        }
        Ok(adapters::connect(&url, &folder))
    }

    pub fn blame(&self, system: &str, error: adapters::Error) -> Failure {
        match error {
            adapters::Error::Mapping(mistakes) => list_mistakes(&self.file, &mistakes),
            adapters::Error::Url(cause) => {
                Failure::Usage(format!("{}: systems.{system}.url: {cause}", self.file.display()))
            }
            error => Failure::Failed(format!("system {system}: {error}")),
        }
    }

    pub fn broker(&self) -> Result<Broker> {
        let Some(url) = &self.config.hub.broker else { return Ok(Broker::in_process()) };
        let url = self.url("hub.broker", url, &["amqp", "amqps"])?;
        Broker::amqp(&url, &self.config.hub.namespace).map_err(|error| Failure::Usage(error.to_string()))
    }

    fn store_path(&self) -> Result<PathBuf> {
        let url = self.url("hub.store", &self.config.hub.store, &["sqlite"])?;
        Ok(std::path::absolute(self.file.with_file_name(url.trim_start_matches("sqlite://")))?)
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
            .and_then(|connection| Store::create(connection, &mut RealWorld))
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

pub fn check_known<'a>(
    what: &str,
    name: &str,
    valid: impl Iterator<Item = &'a String> + Clone,
) -> Result<()> {
    if valid.clone().any(|other| other == name) {
        return Ok(());
    }
    Err(Failure::Usage(format!("unknown {what} {name:?}; {}", suggest(name, valid))))
}

fn list_mistakes(file: &Path, mistakes: &[Mistake]) -> Failure {
    let lines =
        mistakes.iter().map(|mistake| format!("{}:{}: {}", file.display(), mistake.line, mistake.message));
    Failure::Usage(Vec::from_iter(lines).join("\n"))
}

fn connect(path: &Path) -> morhub_master_adapter::Result<Connection> {
    Ok(Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?)
}

fn blame_store(path: &Path, error: morhub_master_adapter::Error) -> Failure {
    Failure::Failed(format!("the master store {}: {error}", path.display()))
}

/// Opens a file, making it and its folder if need be. The store holds every system's data, so only its owner may read it.
fn private_file(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let file = folder.and_then(|()| File::options().create(true).append(true).mode(0o600).open(path));
    file.map_err(|error| {
        Failure::Failed(format!(
            "cannot write {}: {error}; set `store` in [hub] to a place that morhub may write",
            path.display()
        ))
    })
}

/// Applies `MORHUB_HUB__BROKER` and the like.
fn override_hub(Config { hub, systems, .. }: &mut Config) -> Result<(), String> {
    let source = config::Environment::with_prefix("MORHUB_HUB").separator("__");
    let overrides = config::Source::collect(&source).map_err(|error| error.to_string())?;
    for (key, value) in overrides {
        let value = value.to_string();
        match key.as_str() {
            "store" => {
                hub.store = value;
                Ok(())
            }
            "broker" => {
                hub.broker = Some(value).filter(|url| !url.is_empty());
                Ok(())
            }
            "namespace" => check_name(&value).map(|()| hub.namespace = value),
            "order" => {
                hub.order = value.split(',').map(|name| name.trim().to_owned()).collect();
                hub.order
                    .iter()
                    .try_for_each(|name| check_known("system", name, systems.keys()))
                    .map_err(|failure| failure.message().to_owned())
            }
            _ => Err(format!("unknown key; {}", suggest(&key, ["store", "broker", "namespace", "order"]))),
        }
        .map_err(|cause| format!("MORHUB_HUB__{}: {cause}", key.to_uppercase()))?;
    }
    Ok(())
}
