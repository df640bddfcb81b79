//! A system's adapter, as its caller sees it: feeds in, messages for the master out.

use crate::connector::{Connector, Transact};
use crate::mapping::resolve;
use crate::session::Session;
use crate::state::State;
use crate::{Error, Result};
use morhub_schemas::World;
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Feed, ToMaster};
use std::sync::Arc;

pub struct Adapter {
    system: String,
    config: Arc<Config>,
    db: Box<dyn Connector>,
    batch: usize,
    session: Option<Session>,
}

#[derive(Default)]
pub struct Step {
    pub messages: Vec<ToMaster>,
    /// There is more to do at once, whether or not a feed arrives.
    pub busy: bool,
    /// The database or the master store had been restored, and the adapter has begun to mend that.
    pub rejoined: bool,
}

impl Adapter {
    /// Checks the system's maps against its database, and writes nothing yet. A transaction captures at most
    /// `batch` rows.
    pub fn new(system: &str, config: Arc<Config>, mut db: Box<dyn Connector>, batch: usize) -> Result<Self> {
        let state = State::find(&mut *db)?;
        resolve(&mut *db, &config, system, state.as_ref())?;
        Ok(Self { system: system.to_owned(), config, db, batch, session: None })
    }

    /// Whether its triggers are in place and the master has answered it.
    pub fn is_ready(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_greeted)
    }

    /// Why the master has told it to stand still, if it has.
    pub fn halt(&self) -> Option<&str> {
        self.session.as_ref()?.halt.as_deref()
    }

    /// Does at most one transaction of work. After an error nothing of it is left, and it may be called again.
    pub fn step(&mut self, world: &mut dyn World, inbox: Vec<Feed>) -> Result<Step> {
        let error = match self.try_step(world, inbox) {
            Ok(step) => return Ok(step),
            Err(error) => error,
        };
        // The first error is the one worth telling. A connection that cannot roll back fails again at its next use.
        let usable = self.db.transact(Transact::Rollback).is_ok();
        // A server's schema is looked at only now and then, so a failed statement may be the first sign of a change.
        if let (Error::Unavailable(_), true, Some(session)) = (&error, usable, &self.session)
            && session.is_current(&mut *self.db, true).is_ok_and(|current| !current)
        {
            self.session = None;
            return Ok(Step { busy: true, ..Step::default() });
        }
        match (&error, &mut self.session) {
            (Error::Again | Error::Busy, Some(session)) => session.ask_again(),
            _ => self.session = None,
        }
        if matches!(error, Error::Again) { Ok(Step { busy: true, ..Step::default() }) } else { Err(error) }
    }

    fn try_step(&mut self, world: &mut dyn World, inbox: Vec<Feed>) -> Result<Step> {
        let db = &mut *self.db;
        let session = match &mut self.session {
            Some(session) if session.is_current(db, false)? => session,
            stale => stale.insert(Session::open(db, world, &self.config, &self.system, self.batch)?),
        };
        session.step(db, world, inbox)
    }
}
