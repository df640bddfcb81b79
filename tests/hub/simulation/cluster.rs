//! The master, three adapters and the broker between them. Nothing moves unless a story moves it.

use super::require;
use super::script::pick;
use super::trace::{Clock, Trace};
use fastrand::Rng;
use morhub_master_adapter::{Error, ListedProblem, Master, Sqlite, Store};
use morhub_schemas::config::Config;
use morhub_schemas::{Timestamp, World, to_json};
use morhub_system_adapters::{Adapter, Connector, Step};
use rusqlite::Connection;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The master's number among the processes. The adapters have their systems' numbers, which are lower.
pub const MASTER: usize = 3;
/// Longer than any of the hub's timers.
const LONG_MILLIS: i64 = 17_000;

/// The three applications that a cluster keeps in step.
pub trait Systems {
    const NAMES: [&str; MASTER];

    fn connect(&self, system: usize, disk: &Disk) -> morhub_system_adapters::Result<Box<dyn Connector>>;

    fn after_step(&mut self, system: usize, stepped: &Stepped);
}

/// One step of an adapter.
pub struct Stepped<'a> {
    pub step: &'a Step,
    pub inbox: &'a [Message],
    pub has_committed: bool,
    /// How far its idea of the master's clock may be off. `None` until it is ready.
    pub clock_error: Option<i64>,
}

/// What the processes and the broker do in one step of a script.
#[derive(Clone, Copy)]
pub enum Turn {
    Step,
    Exchange,
    Deliver,
    Repeat,
    Lose,
    Crash,
    /// The process dies in the middle of a step.
    Tear,
}

#[derive(Clone)]
pub struct Message {
    pub to: usize,
    pub body: String,
}

/// Counts the commits of all of morhub's connections, and says when they are to fail.
#[derive(Clone, Default)]
pub struct Disk {
    commits: Arc<AtomicU64>,
    is_failing: Arc<AtomicBool>,
}

impl Disk {
    pub fn note_commit(&self) {
        self.commits.fetch_add(1, Relaxed);
    }

    fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub fn attach(&self, mut connection: Connection) -> Connection {
        let disk = self.clone();
        let hook = move || {
            disk.note_commit();
            disk.is_failing()
        };
        connection.commit_hook(Some(hook)).unwrap();
        connection
    }
}

/// The address of a new SQLite database in memory, which lives as long as any connection to it.
pub fn new_database() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("file:/simulation{}?vfs=memdb", COUNT.fetch_add(1, Relaxed))
}

struct Host {
    clock: Clock,
    skew: i64,
    random: Rng,
}

impl World for Host {
    fn now(&mut self) -> Timestamp {
        Timestamp(self.clock.now() + self.skew)
    }

    fn random(&mut self) -> u64 {
        self.random.u64(..)
    }
}

struct Running {
    adapter: Adapter,
    started: i64,
    /// How long its first answer took, which bounds the error in its idea of the master's clock.
    greeted_in: Option<i64>,
}

pub struct Settings {
    pub seed: u64,
    pub config: String,
    pub batch: usize,
    /// How far each adapter's clock is ahead of the master's.
    pub host_skews: [i64; MASTER],
}

pub struct Cluster<S> {
    pub systems: S,
    /// The messages on their way.
    pub net: Vec<Message>,
    pub config: Arc<Config>,
    /// A connection beside the master's, as a command has.
    pub store: Store,
    trace: Trace,
    batch: usize,
    hosts: [Host; MASTER + 1],
    disk: Disk,
    store_address: String,
    master: Option<Master>,
    adapters: [Option<Running>; MASTER],
}

impl<S: Systems> Cluster<S> {
    /// The adapters have put their triggers in place, and have not read any row.
    pub fn start(settings: Settings, systems: S, trace: &Trace) -> Self {
        let mut random = Rng::with_seed(settings.seed);
        let mut hosts: [Host; MASTER + 1] = std::array::from_fn(|process| Host {
            clock: trace.clock.clone(),
            skew: settings.host_skews.get(process).copied().unwrap_or(0),
            random: random.fork(),
        });
        let store_address = new_database();
        let store = Sqlite::boxed(Connection::open(&store_address).unwrap()).unwrap();
        let mut cluster = Self {
            systems,
            net: Vec::new(),
            config: Arc::new(Config::parse(&settings.config).unwrap()),
            store: Store::create(store, &mut hosts[MASTER]).unwrap(),
            trace: trace.clone(),
            batch: settings.batch,
            hosts,
            disk: Disk::default(),
            store_address,
            master: None,
            adapters: Default::default(),
        };
        // Each adapter installs its triggers once the master has answered it.
        for process in [0, 1, 2, MASTER, 0, 1, 2] {
            cluster.turn(process);
        }
        cluster
    }

    pub fn now(&self) -> i64 {
        self.trace.clock.now()
    }

    pub fn wait(&self, millis: i64) {
        self.trace.clock.wait(millis);
    }

    pub fn say(&self, process: usize, what: impl std::fmt::Display) {
        self.trace.say(S::NAMES.get(process).unwrap_or(&"master"), what);
    }

    pub fn copy_store(&mut self) -> Store {
        let db = Sqlite::boxed(Connection::open_in_memory().unwrap()).unwrap();
        let copy = Store::create(db, &mut self.hosts[MASTER]).unwrap();
        copy.copy_from(&self.store).unwrap();
        copy
    }

    pub fn problems(&self) -> Vec<ListedProblem> {
        let mut problems = Vec::new();
        let keep = |problem| {
            problems.push(problem);
            Ok::<_, Error>(())
        };
        self.store.problems().each(keep).unwrap();
        problems
    }

    pub fn crash(&mut self, process: usize) {
        self.say(process, "crashes");
        match self.adapters.get_mut(process) {
            Some(adapter) => *adapter = None,
            None => self.master = None,
        }
    }

    pub fn act(&mut self, turn: Turn, random: &mut Rng) {
        let system = random.usize(..MASTER);
        let process = random.usize(..=MASTER);
        match turn {
            Turn::Step => drop(self.step(process, &[])),
            Turn::Exchange => drop(self.exchange(&[system, MASTER], random.usize(1..5))),
            Turn::Crash => self.crash(process),
            Turn::Tear => {
                let inbox = self.take(process);
                self.disk.is_failing.store(true, Relaxed);
                self.step(process, &inbox);
                self.disk.is_failing.store(false, Relaxed);
            }
            Turn::Deliver | Turn::Repeat | Turn::Lose if self.net.is_empty() => {}
            Turn::Deliver | Turn::Repeat | Turn::Lose => {
                let places = [0, random.usize(..self.net.len()), self.net.len() - 1];
                let message = self.net.remove(pick(random, &places));
                if matches!(turn, Turn::Repeat) {
                    self.net.push(message.clone());
                }
                if !matches!(turn, Turn::Lose) {
                    self.step(message.to, &[message]);
                }
            }
        }
    }

    /// One step of a process, which is started first if need be. Tells whether it has more to do at once.
    pub fn step(&mut self, process: usize, inbox: &[Message]) -> bool {
        self.wait(1);
        let stepped =
            if process == MASTER { self.step_master(inbox) } else { self.step_adapter(process, inbox) };
        stepped.unwrap_or_else(|error| {
            require!(self.disk.is_failing(), "process {process} stopped: {error}");
            self.crash(process);
            true
        })
    }

    fn step_master(&mut self, inbox: &[Message]) -> Result<bool, Box<dyn std::error::Error>> {
        let host = &mut self.hosts[MASTER];
        if self.master.is_none() {
            let connection = self.disk.attach(Connection::open(&self.store_address)?);
            let store = Store::open(Sqlite::boxed(connection)?)?.unwrap();
            self.master = Some(Master::new(store, self.config.clone(), self.batch, host)?);
        }
        let master = self.master.as_mut().unwrap();
        for (system, feed) in master.step(host, parse(inbox))? {
            let to = S::NAMES.iter().position(|name| *name == system).unwrap();
            self.net.push(Message { to, body: to_json(&feed) });
        }
        Ok(master.is_busy(host)?)
    }

    fn step_adapter(&mut self, system: usize, inbox: &[Message]) -> Result<bool, Box<dyn std::error::Error>> {
        let now = self.now();
        if self.adapters[system].is_none() {
            let db = self.systems.connect(system, &self.disk)?;
            let adapter = Adapter::new(S::NAMES[system], self.config.clone(), db, self.batch)?;
            self.adapters[system] = Some(Running { adapter, started: now, greeted_in: None });
        }
        let running = self.adapters[system].as_mut().unwrap();
        let host = &mut self.hosts[system];
        let commits = self.disk.commits();
        let step = running.adapter.step(host, parse(inbox))?;
        self.net.extend(step.messages.iter().map(|message| Message { to: MASTER, body: to_json(message) }));
        let mut clock_error = None;
        if running.adapter.is_ready() {
            let greeted_in = *running.greeted_in.get_or_insert(now - running.started);
            clock_error = Some(host.skew.abs().min(greeted_in));
        }
        let has_committed = self.disk.commits() != commits;
        self.systems.after_step(system, &Stepped { step: &step, inbox, has_committed, clock_error });
        Ok(step.busy)
    }

    /// Takes the messages for a process out of the broker.
    pub fn take(&mut self, process: usize) -> Vec<Message> {
        self.net.extract_if(.., |message| message.to == process).collect()
    }

    /// A step with all the process's messages.
    pub fn turn(&mut self, process: usize) -> bool {
        let inbox = self.take(process);
        self.step(process, &inbox)
    }

    /// Runs some processes without faults until no message is left for them, or the rounds are up. Tells whether
    /// they came to rest.
    pub fn exchange(&mut self, processes: &[usize], rounds: usize) -> bool {
        (0..rounds).any(|_| {
            let busy = processes.iter().filter(|process| self.turn(**process)).count();
            busy == 0 && self.net.iter().all(|message| !processes.contains(&message.to))
        })
    }

    /// Runs everything without faults until nothing commits any more. `answer` tells whether it has answered a problem.
    pub fn come_to_rest(&mut self, mut answer: impl FnMut(&mut Self) -> bool) {
        self.say(MASTER, "faults and edits pause");
        let mut calm_rounds = 0;
        for _ in 0..60 {
            let commits = self.disk.commits();
            require!(self.exchange(&[0, 1, 2, MASTER], 2000), "the messages never stop");
            self.wait(LONG_MILLIS);
            let is_calm = !answer(self) && self.disk.commits() == commits;
            calm_rounds = if is_calm { calm_rounds + 1 } else { 0 };
            if calm_rounds == 2 {
                return;
            }
        }
        require!(false, "the idle hub keeps writing");
    }
}

fn parse<T: serde::de::DeserializeOwned>(inbox: &[Message]) -> Vec<T> {
    inbox.iter().map(|message| serde_json::from_str(&message.body).unwrap()).collect()
}
