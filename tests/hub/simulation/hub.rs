//! The processes, their clocks and the broker between them. Nothing moves unless a story moves it.

use super::app::{self, App, Row, SYSTEMS, Write};
use super::outcome::Outcome;
use super::require;
use super::survival::Survival;
use super::timeline::{Event, Look, Timelines};
use morhub_master_adapter::{Command, Error, ListedProblem, Master, Sqlite, Store};
use morhub_schemas::config::Config;
use morhub_schemas::{ProblemKind, Timestamp, World, to_json};
use morhub_system_adapters::{Adapter, connect_sqlite};
use rusqlite::Connection;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

/// The master's number among the processes. The adapters have their systems' numbers.
pub const MASTER: usize = SYSTEMS.len();
const START: i64 = 1_800_000_000_000;
/// Longer than any of the hub's timers.
const LONG_MILLIS: i64 = 17_000;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub seed: u64,
    pub batch: usize,
    /// How far each application's clock, and each adapter's, is ahead of the master's.
    pub app_skews: [i64; 3],
    pub host_skews: [i64; 3],
    /// Statements that each application ran before there was a hub.
    pub before: Vec<(usize, String)>,
    /// Whether a brake holds all but single losses, until it is approved or discarded by chance.
    pub brake: bool,
    /// The system that has no triggers.
    pub polled: Option<usize>,
    /// Whether the story begins after the first sync. A backup from before that stops its adapter.
    pub settled: bool,
}

struct Host<'a>(i64, &'a mut fastrand::Rng);

impl World for Host<'_> {
    fn now(&mut self) -> Timestamp {
        Timestamp(self.0)
    }

    fn random(&mut self) -> u64 {
        self.1.u64(..)
    }
}

#[derive(Clone)]
pub struct Message {
    pub to: usize,
    pub body: String,
}

#[derive(Default)]
struct Disk {
    commits: AtomicU64,
    failing: AtomicBool,
}

struct Running {
    adapter: Adapter,
    started: i64,
    /// How long its first answer took, which bounds the error in its idea of the master's clock.
    greeted_in: Option<i64>,
}

pub struct Hub {
    pub apps: [App; 3],
    /// The messages on their way.
    pub net: Vec<Message>,
    pub trace: Vec<String>,
    /// Whether each adapter has certainly read all that its application did.
    caught_up: [bool; 3],
    setup: Setup,
    config: Arc<Config>,
    clock: Arc<AtomicI64>,
    random: fastrand::Rng,
    disk: Arc<Disk>,
    store_address: String,
    store: Store,
    master: Option<Master>,
    adapters: [Option<Running>; 3],
    timelines: Timelines,
    app_backups: [Option<App>; 3],
    store_backup: Option<Store>,
    survival: Survival,
}

impl Hub {
    /// The adapters have put their triggers in place, but have not heard from the master.
    pub fn new(setup: &Setup) -> Self {
        let (clock, mut random) = (Arc::new(AtomicI64::new(START)), fastrand::Rng::with_seed(setup.seed));
        let store_address = app::new_database();
        let store = Store::create(
            Sqlite::boxed(Connection::open(&store_address).unwrap()).unwrap(),
            &mut Host(START, &mut random),
        );
        let mut hub = Self {
            apps: std::array::from_fn(|system| App::new(system, clock.clone(), setup.app_skews[system])),
            net: Vec::new(),
            trace: Vec::new(),
            caught_up: [false; 3],
            setup: setup.clone(),
            config: Arc::new(Config::parse(&app::config(setup.brake, setup.polled)).unwrap()),
            clock,
            random,
            disk: Arc::default(),
            store_address,
            store: store.unwrap(),
            master: None,
            adapters: Default::default(),
            timelines: Timelines::new(),
            app_backups: Default::default(),
            store_backup: None,
            survival: Survival::default(),
        };
        for (system, sql) in &setup.before {
            hub.run_at(*system, sql, None);
        }
        // Each adapter installs its triggers once the master has answered it.
        for process in [0, 1, 2, MASTER, 0, 1, 2] {
            hub.turn(process);
        }
        hub
    }

    fn now(&self) -> i64 {
        self.clock.load(Relaxed)
    }

    pub fn wait(&mut self, millis: i64) {
        self.clock.fetch_add(millis, Relaxed);
    }

    pub fn say(&mut self, process: usize, what: impl std::fmt::Display) {
        let who = SYSTEMS.get(process).unwrap_or(&"master");
        self.trace.push(format!("{:>7} {who:<8} {what}", self.now() - START));
    }

    /// An application's own transaction. False if its constraints refused it.
    pub fn run(&mut self, system: usize, sql: &str) -> bool {
        self.run_at(system, sql, Some(self.now() + self.setup.app_skews[system]))
    }

    fn run_at(&mut self, system: usize, sql: &str, time: Option<i64>) -> bool {
        if !self.apps[system].run(sql) {
            return false;
        }
        self.say(system, sql);
        self.caught_up[system] = false;
        for (write, row) in self.apps[system].take_writes() {
            self.survival.note(system, &write, &row, time);
            self.note(system, row.name().to_owned(), Event::App(write, row, time));
        }
        true
    }

    fn note(&mut self, system: usize, name: String, event: Event) {
        self.timelines.entry(name).or_default()[system].push(event);
    }

    pub fn crash(&mut self, process: usize) {
        self.say(process, "crashes");
        match self.adapters.get_mut(process) {
            Some(adapter) => *adapter = None,
            None => self.master = None,
        }
    }

    pub fn back_up(&mut self, process: usize) {
        self.say(process, "is backed up");
        if process != MASTER {
            return self.app_backups[process] = Some(self.apps[process].copy());
        }
        let db = Sqlite::boxed(Connection::open_in_memory().unwrap()).unwrap();
        let backup = Store::create(db, &mut Host(self.now(), &mut self.random)).unwrap();
        backup.copy_from(&self.store).unwrap();
        self.store_backup = Some(backup);
    }

    /// Goes back to the last backup, if there is one. Messages on their way still arrive.
    pub fn restore(&mut self, process: usize) {
        match (self.app_backups.get(process), &self.store_backup) {
            (Some(Some(backup)), _) => self.apps[process] = backup.copy(),
            (None, Some(backup)) => self.store.restore(backup).unwrap(),
            _ => return,
        }
        self.crash(process);
        self.say(process, "IS RESTORED");
        self.survival.after_restore(&self.apps, process == MASTER);
    }

    /// A step in which the process dies at its first commit.
    pub fn step_and_tear(&mut self, process: usize, inbox: &[Message]) {
        self.disk.failing.store(true, Relaxed);
        self.step(process, inbox);
        self.disk.failing.store(false, Relaxed);
    }

    /// One step of a process, which is started first if need be. Tells whether it has more to do at once.
    pub fn step(&mut self, process: usize, inbox: &[Message]) -> bool {
        self.wait(1);
        let stepped =
            if process == MASTER { self.step_master(inbox) } else { self.step_adapter(process, inbox) };
        stepped.unwrap_or_else(|error| {
            require!(self.disk.failing.load(Relaxed), "process {process} stopped: {error}");
            self.crash(process);
            true
        })
    }

    fn on_disk(&self, mut connection: Connection) -> Connection {
        let disk = self.disk.clone();
        let hook = move || {
            disk.commits.fetch_add(1, Relaxed);
            disk.failing.load(Relaxed)
        };
        connection.commit_hook(Some(hook)).unwrap();
        connection
    }

    fn step_master(&mut self, inbox: &[Message]) -> Result<bool, Box<dyn std::error::Error>> {
        if self.master.is_none() {
            let store =
                Store::open(Sqlite::boxed(self.on_disk(Connection::open(&self.store_address)?))?)?.unwrap();
            let world = &mut Host(self.now(), &mut self.random);
            self.master = Some(Master::new(store, self.config.clone(), self.setup.batch, world)?);
        }
        let world = &mut Host(self.now(), &mut self.random);
        for (system, feed) in self.master.as_mut().unwrap().step(world, parse(inbox))? {
            let to = SYSTEMS.iter().position(|name| *name == system).unwrap();
            self.net.push(Message { to, body: to_json(&feed) });
        }
        Ok(false)
    }

    fn step_adapter(&mut self, system: usize, inbox: &[Message]) -> Result<bool, Box<dyn std::error::Error>> {
        let (now, skew) = (self.now(), self.setup.host_skews[system]);
        if self.adapters[system].is_none() {
            let db = connect_sqlite(self.on_disk(self.apps[system].connect()))?;
            let adapter = Adapter::new(SYSTEMS[system], self.config.clone(), db, self.setup.batch)?;
            self.adapters[system] = Some(Running { adapter, started: now, greeted_in: None });
        }
        let running = self.adapters[system].as_mut().unwrap();
        let commits = self.disk.commits.load(Relaxed);
        let step = running.adapter.step(&mut Host(now + skew, &mut self.random), parse(inbox))?;
        require!(!step.rejoined || self.survival.is_restored, "a rejoin, though nothing was restored");
        self.net.extend(step.messages.iter().map(|message| Message { to: MASTER, body: to_json(message) }));
        if !running.adapter.is_ready() {
            return Ok(step.busy);
        }
        let error = skew.abs().min(*running.greeted_in.get_or_insert(now - running.started));
        let writes = self.apps[system].take_writes();
        if !self.caught_up[system] {
            let certain = !step.busy || !writes.is_empty();
            self.caught_up[system] = certain;
            self.say(system, if certain { "  has read everything" } else { "  reads some rows" });
            let look = Event::Look(Look { certain, earliest: now - error, latest: now + error });
            self.timelines.values_mut().for_each(|timelines| timelines[system].push(look.clone()));
        } else if self.disk.commits.load(Relaxed) != commits && writes.is_empty() && !inbox.is_empty() {
            self.say(system, "  takes a feed");
        }
        for (at, (write, row)) in writes.iter().cloned().enumerate() {
            // Rows that refer to each other let go just before they are deleted, which no one else can see.
            let is_end =
                |(next, other): &(Write, Row)| matches!(next, Write::Delete) && other.name() == row.name();
            if matches!(write, Write::Update(_)) && writes[at..].iter().any(is_end) {
                continue;
            }
            self.say(system, format!("  hub writes {write:?} {}", to_json(&row.values)));
            self.note(system, row.name().to_owned(), Event::Hub(write, row));
        }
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

    /// Runs some processes without faults until no message is left for them, or the rounds are up.
    pub fn exchange(&mut self, processes: &[usize], rounds: usize) -> bool {
        (0..rounds).any(|_| {
            let busy = processes.iter().filter(|process| self.turn(**process)).count();
            busy == 0 && self.net.iter().all(|message| !processes.contains(&message.to))
        })
    }

    /// Lets the hub go quiet, and checks all the promises.
    pub fn settle(&mut self) {
        self.say(MASTER, "faults and edits pause");
        let mut calm = 0;
        let is_quiet = (0..60).any(|_| {
            let commits = self.disk.commits.load(Relaxed);
            require!(self.exchange(&[0, 1, 2, MASTER], 2000), "the messages never stop");
            self.wait(LONG_MILLIS);
            calm = if !self.answer_brakes() && self.disk.commits.load(Relaxed) == commits {
                calm + 1
            } else {
                0
            };
            calm == 2
        });
        require!(is_quiet, "the idle hub keeps writing");
        let exact = !self.setup.brake && self.setup.polled.is_none();
        let outcome = Outcome::read(&self.store, &self.config, self.survival.is_restored);
        if self.survival.is_restored {
            outcome.judge_rows(&self.apps, &mut self.timelines);
        } else {
            outcome.judge(&self.apps, &mut self.timelines, exact);
        }
        if exact && self.setup.app_skews == [0; 3] {
            self.survival.judge(&outcome);
        }
    }

    /// Answers what the brake holds at random, and leaves the winner of each conflict. Tells whether there was any.
    fn answer_brakes(&mut self) -> bool {
        let mut commands = Vec::new();
        let answer = |problem: ListedProblem| {
            if problem.kind == ProblemKind::Conflict {
                commands.push(Command::Discard(problem.id));
            } else if matches!(problem.kind, ProblemKind::Brake | ProblemKind::Rollback) {
                let word = if self.random.bool() { Command::Approve } else { Command::Discard };
                commands.push(word(problem.id));
                self.trace.push(format!(
                    "{:?}: {}: {}",
                    commands.last().unwrap(),
                    problem.system,
                    problem.message
                ));
            }
            Ok::<_, Error>(())
        };
        self.store.problems().each(answer).unwrap();
        self.store.commands().submit(&commands, Timestamp(self.now())).unwrap();
        !commands.is_empty()
    }
}

fn parse<T: serde::de::DeserializeOwned>(inbox: &[Message]) -> Vec<T> {
    inbox.iter().map(|message| serde_json::from_str(&message.body).unwrap()).collect()
}
