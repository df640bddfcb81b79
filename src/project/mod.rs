//! A configuration file, and what it points at: the master store, the broker and the systems.

mod address;
pub mod search;
pub mod storage;
mod world;

pub use world::RealWorld;

use crate::failure::{Failure, Result};
use crate::project::storage::Place;
use morhub_broker::Broker;
use morhub_master_adapter::Postgres;
use morhub_schemas::Digest;
use morhub_schemas::config::{Access, Config, Hub, Mistake, Scheme, check_url, expand, suggest};
use morhub_system_adapters::{self as adapters, Adapter, Connector};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The most rows in a transaction, requests in a change batch and log entries in a feed.
pub const BATCH: usize = 1000;

#[derive(Clone)]
pub struct Project {
    pub config: Arc<Config>,
    pub file: PathBuf,
    /// Where relative paths count from.
    pub folder: PathBuf,
    /// Stands for what the file says, comments aside. A running hub keeps its own with its lock.
    pub edition: String,
    /// The connection through which a store in PostgreSQL is asked whether it has a master.
    pub lookout: Arc<Mutex<Option<Postgres>>>,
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
        let folder = std::path::absolute(file)?.with_file_name("");
        Ok(Self { config: Arc::new(config), file: file.to_owned(), folder, edition, lookout: Arc::default() })
    }

    pub fn check_type(&self, name: &str) -> Result<()> {
        check_known("type", name, self.config.types.keys())
    }

    pub fn check_system(&self, name: &str) -> Result<()> {
        check_known("system", name, self.config.systems.keys())
    }

    pub fn check_adapter(&self, name: &str) -> Result<()> {
        self.check_system(name)?;
        if self.config.has_adapter(name) {
            return Ok(());
        }
        Err(Failure::Usage(format!(
            "system {name} has no `url`, and so no adapter: it publishes documents itself"
        )))
    }

    /// A name that must be of something with a feed: a subscriber, or a system with an adapter.
    pub fn check_reader(&self, name: &str) -> Result<()> {
        let Config { subscribers, systems, .. } = &*self.config;
        check_known("subscriber or system", name, subscribers.keys().chain(systems.keys()))?;
        if subscribers.contains_key(name) { Ok(()) } else { self.check_adapter(name) }
    }

    pub fn mistake(&self, key: &str, cause: impl std::fmt::Display) -> Failure {
        Failure::Usage(format!("{}: {key}: {cause}", self.file.display()))
    }

    /// Text with the environment's values in it. `key` is where it stands in the file.
    pub fn secret(&self, key: &str, text: &str) -> Result<String> {
        expand(text, |name| std::env::var(name).ok()).map_err(|cause| self.mistake(key, cause))
    }

    pub fn url(&self, key: &str, url: &str, schemes: &[&str]) -> Result<String> {
        let url = self.secret(key, url)?;
        check_url(&url, schemes).map_err(|cause| self.mistake(key, cause)).map(|()| url)
    }

    pub fn system_url(&self, system: &str) -> Result<String> {
        let url = self.config.systems[system].url.as_deref().unwrap_or_default();
        self.url(&format!("systems.{system}.url"), url, &self.config.systems[system].access.schemes())
    }

    /// Of two systems in one database, whichever came first would claim it, and the other could not have it even
    /// once this is mended.
    pub fn check_apart(&self, systems: &[String]) -> Result<()> {
        let place = |system: &String| {
            if !matches!(self.config.systems[system].access, Access::Database) {
                return None;
            }
            let url = self.system_url(system).ok()?;
            Scheme::sqlite_path(&url)
                .map_or(Some(url.clone().into()), |path| self.folder.join(path).canonicalize().ok())
        };
        let places = Vec::from_iter(systems.iter().filter_map(|system| Some((system, place(system)?))));
        for (at, (system, place)) in places.iter().enumerate() {
            if let Some((other, _)) = places[..at].iter().find(|(_, other)| other == place) {
                let cause = format!("this is the database of system `{other}`; each system needs its own");
                return Err(self.mistake(&format!("systems.{system}.url"), cause));
            }
        }
        Ok(())
    }

    /// The outer error is the configuration's, and the inner the database's.
    pub fn connector(&self, system: &str) -> Result<adapters::Result<Box<dyn Connector>>> {
        let mut access = self.config.systems[system].access.clone();
        if let Access::Rest(api) = &mut access {
            let oauth = api
                .oauth
                .iter_mut()
                .flat_map(|oauth| [&mut oauth.url, &mut oauth.client_id, &mut oauth.client_secret]);
            for (key, text) in api
                .headers
                .values_mut()
                .map(|text| ("headers", text))
                .chain(oauth.map(|text| ("oauth", text)))
            {
                *text = self.secret(&format!("systems.{system}.{key}"), text)?;
            }
        }
        Ok(adapters::connect_system(
            &self.config,
            system,
            (&self.system_url(system)?, access),
            &self.folder,
            &self.state_file(system),
        ))
    }

    /// Where the adapter of a system that is not a database keeps its state.
    pub fn state_file(&self, system: &str) -> PathBuf {
        self.folder.join(format!(".morhub/system-{system}.db"))
    }

    /// Where `uninstall` puts a system's saved rows.
    pub fn saved_file(&self, system: &str) -> PathBuf {
        self.folder.join(format!(".morhub/saved-{system}.jsonl"))
    }

    /// Asks a system's database something, without its adapter.
    pub fn ask_system<T>(
        &self,
        system: &str,
        ask: impl FnOnce(&mut (dyn Connector + 'static)) -> adapters::Result<T>,
    ) -> Result<T> {
        self.connector(system)?.and_then(|mut db| ask(&mut *db)).map_err(|error| self.blame(system, error))
    }

    /// A system's adapter, checked against its database. It has written nothing yet.
    pub fn adapter(&self, system: &str) -> Result<Adapter> {
        self.try_adapter(system)?.map_err(|error| self.blame(system, error))
    }

    /// The outer error is the configuration's, and the inner the database's.
    pub fn try_adapter(&self, system: &str) -> Result<adapters::Result<Adapter>> {
        let address = self.address(system)?;
        let adapter =
            self.connector(system)?.and_then(|db| Adapter::new(system, self.config.clone(), db, BATCH));
        Ok(adapter.map(|adapter| adapter.at(address)))
    }

    pub fn address(&self, system: &str) -> Result<String> {
        // An adapter on a host of its own may lack the store's secrets.
        let store = if let Ok(Place::File(file)) = self.place() { Some(file) } else { None };
        Ok(address::of(&self.system_url(system)?, &self.folder, store.as_deref()))
    }

    pub fn blame(&self, system: &str, error: adapters::Error) -> Failure {
        match error {
            adapters::Error::Mapping(mistakes) => list_mistakes(&self.file, &mistakes),
            adapters::Error::Url(cause) => self.mistake(&format!("systems.{system}.url"), cause),
            error => Failure::Failed(format!("system {system}: {error}")),
        }
    }

    /// The quantities that a system's adapter syncs, each with its type.
    pub fn quantities_of(&self, system: &str) -> Vec<(&String, &String)> {
        let mut found = Vec::new();
        for (type_name, map) in self.config.systems.get(system).iter().flat_map(|system| &system.maps) {
            for property in map.fields.keys() {
                if self.config.types[type_name].is_sum(property) {
                    found.push((type_name, property));
                }
            }
        }
        found
    }

    pub fn has_broker(&self) -> bool {
        !self.config.hub.broker.is_empty()
    }

    pub fn broker(&self) -> Result<Broker> {
        if !self.has_broker() {
            return Ok(Broker::in_process());
        }
        let urls = self.config.hub.broker.iter().map(|url| self.url("hub.broker", url, &Hub::BROKER_SCHEMES));
        Broker::amqp(&urls.collect::<Result<Vec<_>>>()?, &self.config.hub.namespace, &self.folder)
            .map_err(|error| Failure::Usage(error.to_string()))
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

pub fn list_mistakes(file: &Path, mistakes: &[Mistake]) -> Failure {
    let lines =
        mistakes.iter().map(|mistake| format!("{}:{}: {}", file.display(), mistake.line, mistake.message));
    Failure::Usage(Vec::from_iter(lines).join("\n"))
}

/// Applies `MORHUB_HUB__BROKER` and the like.
fn override_hub(Config { hub, systems, .. }: &mut Config) -> Result<(), String> {
    let source = config::Environment::with_prefix("MORHUB_HUB").separator("__");
    let systems = Vec::from_iter(systems.keys().map(String::as_str));
    for (key, value) in config::Source::collect(&source).map_err(|error| error.to_string())? {
        hub.replace(&key, &value.to_string(), &systems)
            .map_err(|cause| format!("MORHUB_HUB__{}: {cause}", key.to_uppercase()))?;
    }
    Ok(())
}
