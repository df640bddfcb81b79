//! A system's adapter, as its caller sees it: feeds in, messages for the master out.

use crate::binding::{Bound, bind_maps};
use crate::connector::{Connector, Freshness};
use crate::inspect::verify;
use crate::session::{Arrival, Explainer, Outcome, Session, Step, Waiting};
use crate::state::State;
use crate::{Error, Result};
use morhub_schemas::config::Config;
use morhub_schemas::verify::{Report, VerifyRequest};
use morhub_schemas::wire::{Feed, Halt, ToMaster};
use morhub_schemas::{Timestamp, World};
use std::path::Path;
use std::sync::Arc;

/// A command such as `verify` comes in many steps, each within this long of the last.
const ATTENTION_MILLIS: i64 = 1000;

pub struct Adapter {
    system: String,
    config: Arc<Config>,
    db: Box<dyn Connector>,
    batch: usize,
    /// As they were when it was made.
    bound: Bound,
    /// See [`morhub_schemas::wire::Pull::address`].
    address: Option<String>,
    /// While it has no session, and waits to open one.
    arrival: Option<Arrival>,
    session: Option<Session>,
    is_dry_run: bool,
    /// Its server has gone silent, so every further use of the connection would wait as long again.
    is_cut_off: bool,
    explainer: Explainer,
    /// When a feed last came with something that a person waits for.
    awaited: Timestamp,
}

impl Adapter {
    /// Checks the system's maps against its database, and writes nothing yet. A transaction captures at most
    /// `batch` rows.
    pub fn new(system: &str, config: Arc<Config>, mut db: Box<dyn Connector>, batch: usize) -> Result<Self> {
        let state = State::find(&mut *db)?;
        let bound = bind_maps(&mut *db, &config, system, state.as_ref())?;
        Ok(Self {
            system: system.to_owned(),
            config,
            db,
            batch,
            bound,
            address: None,
            arrival: None,
            session: None,
            is_dry_run: false,
            is_cut_off: false,
            explainer: Explainer::default(),
            awaited: Timestamp::NEVER,
        })
    }

    /// Has it tell the master where it is connected, so that a copy of the system is not taken for the system.
    pub fn at(self, address: String) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Whether the master has answered it, and its triggers are in place unless it is to stand still.
    pub fn is_ready(&self) -> bool {
        self.halt().is_some() || self.session.as_ref().is_some_and(Session::is_running)
    }

    /// Why the master has told it to stand still, if it has.
    pub fn halt(&self) -> Option<Halt> {
        match &self.session {
            Some(session) => session.halt(),
            None => self.arrival.as_ref()?.halt(),
        }
    }

    /// The statements that its first step would run.
    pub fn installation(&mut self) -> Result<Vec<String>> {
        self.bound.pending_statements(&mut *self.db)
    }

    /// The same adapter on a private copy of its database, which is made in `file`.
    pub fn dry_run(&mut self, file: &Path) -> Result<Self> {
        let copy = self.db.copy_for_dry_run(&self.bound.tables, file)?;
        Ok(Self { is_dry_run: true, ..Self::new(&self.system, self.config.clone(), copy, self.batch)? })
    }

    /// Readies it for [`Self::verify`], after which it must not be stepped. Returns what could not be read.
    pub fn look(&mut self) -> Result<Vec<String>> {
        Ok(crate::connector::look(&mut *self.db, &self.bound.tables)?.into_iter().flatten().collect())
    }

    /// Answers a verify request without a master, and without installing anything.
    pub fn verify(&mut self, verify_request: &VerifyRequest) -> Result<Report> {
        verify::answer(&mut *self.db, &self.bound.tables, verify_request)
    }

    /// What it has been waiting for in its last step, in words that follow "waiting for".
    pub fn waiting(&self) -> Option<&str> {
        self.explainer.words()
    }

    /// Whether the step for these feeds should be put off, for the sake of an application that is busy.
    pub fn must_give_way(&mut self, inbox: &[Feed], now: Timestamp) -> bool {
        let is_awaited = |feed: &Feed| {
            feed.probe != 0
                || feed.verify_request.is_some()
                || feed.halt.is_some()
                || !feed.commands.is_empty()
        };
        if inbox.iter().any(is_awaited) {
            self.awaited = now;
        }
        // If the database cannot even tell, the next step finds out why.
        self.db.locks().is_some_and(|locks| locks.must_give_way().unwrap_or(false))
            && now.is_due(self.awaited, ATTENTION_MILLIS)
            && self.session.as_ref().is_some_and(|session| !session.has_backlog())
    }

    /// Does at most one transaction of work. After an error nothing of it is left, and it may be called again.
    pub fn step(&mut self, world: &mut dyn World, inbox: Vec<Feed>) -> Result<Step> {
        let _span = tracing::debug_span!("adapter", system = self.system).entered();
        let stepped = self.step_or_roll_back(world, inbox);
        let waiting = match (&stepped, &self.session, &self.arrival) {
            (Err(Error::Busy), ..) => Some(Waiting::lock_on_any(&self.bound.tables)),
            (Err(_), ..) | (Ok(_), None, None) => None,
            (Ok(_), Some(session), _) => session.waiting(),
            (Ok(_), None, Some(arrival)) => arrival.waiting(),
        };
        self.explainer.explain(&mut *self.db, waiting, world.now());
        stepped
    }

    fn step_or_roll_back(&mut self, world: &mut dyn World, inbox: Vec<Feed>) -> Result<Step> {
        let stepped = if self.is_cut_off { Err(Error::Silent) } else { self.try_step(world, inbox) };
        let error = match stepped {
            Ok(mut step) => {
                for message in &mut step.messages {
                    if let ToMaster::Pull(pull) = message {
                        pull.address.clone_from(&self.address);
                    }
                }
                return Ok(step);
            }
            Err(Error::Silent) => {
                self.is_cut_off = true;
                return Err(Error::Silent);
            }
            Err(error) => error,
        };
        // The first error is the one worth telling. A connection that cannot roll back fails again at its next use.
        let usable = self.db.roll_back().is_ok();
        // A server's schema is looked at only now and then, so a failed statement may be the first sign of a change.
        if let (Error::Unavailable(_), true, Some(session)) = (&error, usable, &self.session)
            && session.is_current(&mut *self.db, Freshness::Current).is_ok_and(|current| !current)
        {
            self.session = None;
            return Ok(Step { busy: true, ..Step::default() });
        }
        // Opening it afresh suspends that table if the lock lasts, so that the others go on.
        if let (Error::Busy, true, Some(session)) = (&error, usable, &self.session)
            && session.has_locked_table(&mut *self.db)
        {
            self.session = None;
        }
        if let Some(arrival) = &mut self.arrival {
            arrival.disturb();
        }
        match (&error, &mut self.session) {
            (Error::Again | Error::Busy, Some(session)) => session.pull_again(),
            _ => self.session = None,
        }
        if matches!(error, Error::Again) { Ok(Step { busy: true, ..Step::default() }) } else { Err(error) }
    }

    fn try_step(&mut self, world: &mut dyn World, inbox: Vec<Feed>) -> Result<Step> {
        let db = &mut *self.db;
        if let Some(session) = &mut self.session
            && (!session.is_current(db, Freshness::Recent)?
                || session.has_table_back(db, &self.config, world.now(), &inbox)?)
        {
            self.session = None;
        }
        let (session, inbox) = match &mut self.session {
            Some(session) => (session, inbox),
            None => {
                let arrival =
                    self.arrival.get_or_insert_with(|| Arrival::new(world, &self.config, &self.system));
                let permit = match arrival.step(db, world, &self.config, &self.system, inbox)? {
                    Outcome::Open(permit) => permit,
                    Outcome::Wait(step) => return Ok(step),
                };
                let opened = Session::open(db, world, &self.config, &self.system, self.batch, permit);
                if matches!(opened, Err(Error::Busy)) && !db.is_exclusive() {
                    arrival.back_off(world.now());
                }
                let mut session = opened?;
                if self.is_dry_run {
                    session.keep_effects();
                }
                self.arrival = None;
                (self.session.insert(session), Vec::new())
            }
        };
        let step = session.step(db, world, inbox)?;
        Ok(Step { effects: session.take_effects(), ..step })
    }
}
