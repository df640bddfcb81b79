//! A cluster over the SQLite applications, which tells the oracle of every write to them.

use super::app::{self, App, Row, SYSTEMS, Write};
use super::outcome::Outcome;
use super::require;
use super::survival::Survival;
use super::timeline::{Event, Look, Timelines};
use crate::simulation::cluster::{Cluster, Disk, MASTER, Settings, Stepped, Systems};
use crate::simulation::trace::Trace;
use fastrand::Rng;
use morhub_master_adapter::{Command, Store};
use morhub_schemas::{ProblemKind, Timestamp, to_json};
use morhub_system_adapters::{Connector, Situation, connect_sqlite};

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

pub type Hub = Cluster<Applications>;

pub struct Applications {
    apps: [App; MASTER],
    /// Whether each adapter has certainly read all that its application did.
    caught_up: [bool; MASTER],
    setup: Setup,
    trace: Trace,
    random: Rng,
    timelines: Timelines,
    app_backups: [Option<App>; MASTER],
    store_backup: Option<Store>,
    survival: Survival,
}

impl Applications {
    /// `time` is by the application's clock, unless there is no hub yet. False if its constraints refused it.
    fn run(&mut self, system: usize, sql: &str, time: Option<i64>) -> bool {
        if !self.apps[system].run(sql) {
            return false;
        }
        self.trace.say(SYSTEMS[system], sql);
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
}

impl Systems for Applications {
    const NAMES: [&str; MASTER] = SYSTEMS;

    fn connect(&self, system: usize, disk: &Disk) -> morhub_system_adapters::Result<Box<dyn Connector>> {
        connect_sqlite(disk.attach(self.apps[system].connect()))
    }

    fn after_step(&mut self, system: usize, stepped: &Stepped) {
        require!(
            stepped.step.situation != Situation::Resynced || self.survival.is_restored,
            "a resync, though nothing was restored"
        );
        let Some(error) = stepped.clock_error else { return };
        let name = SYSTEMS[system];
        let writes = self.apps[system].take_writes();
        if !self.caught_up[system] {
            let certain = !stepped.step.busy || !writes.is_empty();
            self.caught_up[system] = certain;
            self.trace.say(name, if certain { "  has read everything" } else { "  reads some rows" });
            let now = self.trace.clock.now();
            let look = Event::Look(Look { certain, earliest: now - error, latest: now + error });
            self.timelines.values_mut().for_each(|timelines| timelines[system].push(look.clone()));
        } else if stepped.has_committed && writes.is_empty() && !stepped.inbox.is_empty() {
            self.trace.say(name, "  takes a feed");
        }
        for (at, (write, row)) in writes.iter().cloned().enumerate() {
            // Rows that refer to each other let go just before they are deleted, which no one else can see.
            let is_end =
                |(next, other): &(Write, Row)| matches!(next, Write::Delete) && other.name() == row.name();
            if matches!(write, Write::Update(_)) && writes[at..].iter().any(is_end) {
                continue;
            }
            self.trace.say(name, format!("  hub writes {write:?} {}", to_json(&row.values)));
            self.note(system, row.name().to_owned(), Event::Hub(write, row));
        }
    }
}

impl Hub {
    pub fn new(setup: &Setup, trace: &Trace) -> Self {
        let mut applications = Applications {
            apps: std::array::from_fn(|system| {
                App::new(system, trace.clock.clone(), setup.app_skews[system])
            }),
            caught_up: [false; MASTER],
            setup: setup.clone(),
            trace: trace.clone(),
            random: Rng::with_seed(setup.seed),
            timelines: Timelines::new(),
            app_backups: Default::default(),
            store_backup: None,
            survival: Survival::default(),
        };
        for (system, sql) in &setup.before {
            applications.run(*system, sql, None);
        }
        let config = app::config(setup.brake, setup.polled);
        let settings =
            Settings { seed: setup.seed, config, batch: setup.batch, host_skews: setup.host_skews };
        Self::start(settings, applications, trace)
    }

    pub fn app(&self, system: usize) -> &App {
        &self.systems.apps[system]
    }

    /// An application's own transaction. False if its constraints refused it.
    pub fn run(&mut self, system: usize, sql: &str) -> bool {
        let time = self.now() + self.systems.setup.app_skews[system];
        self.systems.run(system, sql, Some(time))
    }

    pub fn back_up(&mut self, process: usize) {
        self.say(process, "is backed up");
        if process == MASTER {
            self.systems.store_backup = Some(self.copy_store());
        } else {
            self.systems.app_backups[process] = Some(self.app(process).copy());
        }
    }

    /// Goes back to the last backup, if there is one. Messages on their way still arrive.
    pub fn restore(&mut self, process: usize) {
        let Applications { apps, app_backups, store_backup, survival, .. } = &mut self.systems;
        match (app_backups.get(process), store_backup) {
            (Some(Some(backup)), _) => apps[process] = backup.copy(),
            (None, Some(backup)) => self.store.restore(backup).unwrap(),
            _ => return,
        }
        survival.after_restore(apps, process == MASTER);
        self.crash(process);
        self.say(process, "IS RESTORED");
    }

    /// Lets the hub go quiet, and checks all the promises.
    pub fn settle(&mut self) {
        self.come_to_rest(Self::answer_brakes);
        let Applications { apps, setup, timelines, survival, .. } = &mut self.systems;
        let exact = !setup.brake && setup.polled.is_none();
        let outcome = Outcome::read(&self.store, &self.config, survival.is_restored);
        if survival.is_restored {
            outcome.judge_rows(apps, timelines);
        } else {
            outcome.judge(apps, timelines, exact);
        }
        if exact && setup.app_skews == [0; 3] {
            survival.judge(&outcome);
        }
    }

    /// Answers what the brake holds at random, and leaves the winner of each conflict. Tells whether there was any.
    fn answer_brakes(&mut self) -> bool {
        let mut commands = Vec::new();
        for problem in self.problems() {
            if problem.kind == ProblemKind::Conflict {
                commands.push(Command::Discard(problem.id));
            } else if matches!(problem.kind, ProblemKind::Brake | ProblemKind::Rollback) {
                let word = if self.systems.random.bool() { Command::Approve } else { Command::Discard };
                let command = word(problem.id);
                self.say(MASTER, format!("{command:?}: {}: {}", problem.system, problem.message));
                commands.push(command);
            }
        }
        self.store.commands().submit(&commands, Timestamp(self.now())).unwrap();
        !commands.is_empty()
    }
}
