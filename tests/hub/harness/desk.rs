//! A master in memory, with a clock that the test sets.

use morhub_master_adapter::{Command, Master, Posted, Sqlite, Store};
use morhub_schemas::config::Config;
use morhub_schemas::{Timestamp, World};
use serde_json::{Value, json};
use std::sync::Arc;

pub const START: i64 = 1_800_000_000_000;

pub struct Clock {
    pub now: i64,
    pub random: fastrand::Rng,
}

impl World for Clock {
    fn now(&mut self) -> Timestamp {
        Timestamp(self.now)
    }

    fn random(&mut self) -> u64 {
        self.random.u64(..)
    }
}

pub struct Desk {
    pub clock: Clock,
    pub config: Arc<Config>,
    pub master: Master,
}

impl Desk {
    /// Its systems are the programs `web` and `till`.
    pub fn new(types: &str, seed: u64) -> Self {
        let mut clock = Clock { now: START, random: fastrand::Rng::with_seed(seed) };
        let config =
            Arc::new(Config::parse(&format!("{types}\n[systems]\nweb = {{}}\ntill = {{}}")).unwrap());
        let db = Sqlite::boxed(rusqlite::Connection::open_in_memory().unwrap()).unwrap();
        let master =
            Master::new(Store::create(db, &mut clock).unwrap(), config.clone(), 10, &mut clock).unwrap();
        Self { clock, config, master }
    }

    /// Sends a document, by default from `web`, and returns its Result.
    pub fn send(&mut self, type_name: &str, mut document: Value) -> Value {
        let system = document["system"].as_str().unwrap_or("web").to_owned();
        (document["system"], document["type"]) = (system.as_str().into(), type_name.into());
        let posted = Posted {
            routing_key: format!("{system}.{type_name}"),
            login: None,
            body: document.to_string().into(),
        };
        self.master.step(&mut self.clock, Vec::new()).unwrap();
        json!(self.master.receive(&mut self.clock, &[posted]).unwrap()[0])
    }

    pub fn run(&mut self, command: Command) -> Result<Value, String> {
        let id = self.master.store().commands().submit(&[command], self.clock.now()).unwrap();
        self.master.run_commands(&mut self.clock).unwrap();
        self.master.store().commands().take_reply(id).unwrap().unwrap().map(|reply| json!(reply))
    }

    pub fn udm(&self, id: &Value) -> Value {
        json!(self.master.store().records().udm(id.as_str().unwrap().parse().unwrap()).unwrap())
    }
}
