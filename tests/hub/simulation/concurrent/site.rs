//! The three databases with their applications, and the oracle that is told of every commit to them.

use super::application::{Application, Statement, Values};
use super::connector::Connection;
use super::database::{Database, Session};
use super::oracle::{Morhub, Oracle};
use super::schema::{SYSTEMS, Schema, Table};
use super::state_tables::StateTables;
use crate::simulation::cluster::{Disk, MASTER, Stepped, Systems};
use crate::simulation::require;
use crate::simulation::script::pick;
use crate::simulation::trace::Trace;
use fastrand::Rng;
use morhub_system_adapters::{Connector, Situation};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const SESSIONS: [Session; 2] = [Session::Application(0), Session::Application(1)];

/// What an application does between two of morhub's calls.
pub enum Interruptions {
    None,
    /// Before each call, there is this chance in a hundred that it runs one of the statements.
    Random {
        percent: u8,
        statements: Vec<Statement>,
    },
    /// It lets so many calls pass, and then interrupts once.
    Planned {
        calls: usize,
        interrupt: fn(&mut Site),
    },
}

pub struct Site {
    pub databases: [Database; MASTER],
    /// As they are committed.
    pub state_tables: [StateTables; MASTER],
    pub oracle: Oracle,
    is_judged: bool,
    schema: Schema,
    values: Values,
    random: Rng,
    pub interruptions: Interruptions,
    trace: Trace,
}

impl Site {
    pub fn new(schema: Schema, trace: &Trace) -> Self {
        Self {
            databases: schema.layouts.map(|layout| Database::new(layout, trace.clock.clone())),
            state_tables: Default::default(),
            oracle: Oracle::new(schema, trace.clock.clone()),
            is_judged: true,
            schema,
            values: Values::default(),
            random: Rng::with_seed(0),
            interruptions: Interruptions::None,
            trace: trace.clone(),
        }
    }

    /// For a test of the connector alone, whose writes the oracle would not allow.
    pub fn unjudged(schema: Schema) -> Self {
        Self { is_judged: false, ..Self::new(schema, &Trace::default()) }
    }

    /// Starts the next step of a script.
    pub fn reseed(&mut self, seed: u64) {
        self.random.seed(seed);
    }

    pub fn is_unlucky(&mut self, one_in: u8) -> bool {
        self.random.u8(..one_in) == 0
    }

    /// The application's turn between two of morhub's calls.
    pub fn interrupt(&mut self, system: usize) {
        match self.interruptions {
            Interruptions::Random { percent, ref statements } if self.random.u8(..100) < percent => {
                let statement = pick(&mut self.random, statements);
                self.run(system, statement);
            }
            Interruptions::Planned { calls: 0, interrupt } => {
                self.interruptions = Interruptions::None;
                interrupt(self);
            }
            Interruptions::Planned { ref mut calls, .. } => *calls -= 1,
            Interruptions::None | Interruptions::Random { .. } => {}
        }
    }

    /// Runs statements in a session, and traces what they write.
    fn execute<T>(
        &mut self,
        system: usize,
        session: Session,
        table: Table,
        run: impl FnOnce(&mut Application) -> T,
    ) -> T {
        let Self { databases, schema, values, random, .. } = self;
        let db = &mut databases[system];
        let written = db.transaction(session).writes.len();
        db.begin_statement(session);
        let outcome = run(&mut Application { db, session, table, schema, values, random });
        for write in &db.transaction(session).writes[written..] {
            self.trace.say(SYSTEMS[system], format!("{session:?} {write}"));
        }
        outcome
    }

    /// One whole transaction of an application.
    pub fn transact<T>(&mut self, system: usize, table: Table, run: impl FnOnce(&mut Application) -> T) -> T {
        let outcome = self.execute(system, SESSIONS[0], table, run);
        self.commit(system, SESSIONS[0]);
        outcome
    }

    /// A transaction that stays open, with its locks, until the applications pause.
    pub fn begin<T>(&mut self, system: usize, table: Table, run: impl FnOnce(&mut Application) -> T) -> T {
        self.execute(system, SESSIONS[1], table, run)
    }

    /// Runs a statement in one of an application's sessions, which then may commit, roll back or stay open.
    pub fn run(&mut self, system: usize, statement: Statement) {
        let session = pick(&mut self.random, &SESSIONS);
        let table = pick(&mut self.random, &Table::ALL);
        let mut known = None;
        if statement == Statement::InsertKnown {
            known = self.oracle.offer_match_key(system, table);
        }
        self.execute(system, session, table, |application| application.run(statement, known));
        match self.random.u8(..20) {
            0..14 => self.commit(system, session),
            14 => self.roll_back(system, session),
            _ => {}
        }
    }

    fn roll_back(&mut self, system: usize, session: Session) {
        if !self.databases[system].roll_back(session).is_empty() {
            self.trace.say(SYSTEMS[system], format!("{session:?} rolls back"));
        }
    }

    pub fn commit(&mut self, system: usize, session: Session) {
        let writes = self.databases[system].commit(session);
        if writes.is_empty() || !self.is_judged {
            return;
        }
        if session == Session::Morhub {
            for write in &writes {
                self.trace.say(SYSTEMS[system], format!("  morhub {write}"));
            }
            self.oracle.check_morhub_commit(system, &writes);
        } else {
            self.trace.say(SYSTEMS[system], format!("{session:?} commits"));
            let morhub =
                if self.databases[system].is_open(Session::Morhub) { Morhub::AtWork } else { Morhub::Away };
            self.oracle.note_application_commit(system, &writes, morhub);
        }
    }

    /// The applications commit what is open, and run nothing more.
    pub fn pause(&mut self) {
        self.interruptions = Interruptions::None;
        for system in 0..MASTER {
            for session in SESSIONS {
                self.commit(system, session);
            }
        }
    }

    /// Checks all the promises of a hub that has come to rest.
    pub fn judge(&mut self) {
        self.oracle.judge(&self.databases, &self.state_tables);
    }
}

/// The story and each adapter's connection take turns with the site.
#[derive(Clone)]
pub struct SharedSite(Arc<Mutex<Site>>);

impl SharedSite {
    pub fn new(site: Site) -> Self {
        Self(Arc::new(Mutex::new(site)))
    }

    /// A broken promise unwinds with the lock held, and the connections that are then dropped take it again.
    pub fn lock(&self) -> MutexGuard<'_, Site> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Systems for SharedSite {
    const NAMES: [&str; MASTER] = SYSTEMS;

    fn connect(&self, system: usize, disk: &Disk) -> morhub_system_adapters::Result<Box<dyn Connector>> {
        Ok(Box::new(Connection::new(self.clone(), system, disk.clone())))
    }

    fn after_step(&mut self, _: usize, stepped: &Stepped) {
        require!(stepped.step.situation != Situation::Resynced, "a resync, though nothing was restored");
    }
}
