//! A session's copy of what its database holds: the tables as they were described, and the adapter's state. Every
//! transaction first makes sure that the copy is still right.

use super::opening::Opened;
use crate::connector::{Connector, Freshness};
use crate::mapping::Table;
use crate::state::State;
use crate::transaction::{Afterwards, Flushed, Paces, Transaction};
use crate::{Error, Result};
use morhub_schemas::{Digest, Timestamp, World};

pub struct Stored {
    tables: Vec<Table>,
    /// The version that `tables` describe. `None` once the session must be opened afresh.
    schema: Option<Digest>,
    /// It is ahead of `saved` only in what is safe to lose.
    state: State,
    saved: State,
}

impl Stored {
    pub fn new(Opened { tables, state, schema }: Opened) -> Self {
        Self { tables, schema: Some(schema), saved: state.clone(), state }
    }

    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The change log has been seen empty.
    pub fn note_drained(&mut self, now: Timestamp) {
        self.state.soft.drained = now;
    }

    pub fn is_current(&self, db: &mut dyn Connector, freshness: Freshness) -> Result<bool> {
        Ok(Some(db.schema_version(&self.tables, freshness)?) == self.schema)
    }

    /// Has the session opened afresh at the next step.
    pub fn outdate(&mut self) {
        self.schema = None;
    }

    /// Fails with [`Error::Again`] if the database has another state than was saved, as after a restore.
    pub fn check_state(&mut self, db: &mut dyn Connector) -> Result<()> {
        if State::load(db)?.as_ref() != Some(&self.saved) {
            self.outdate();
            return Err(Error::Again);
        }
        Ok(())
    }

    pub fn begin(&mut self, db: &mut dyn Connector, freshness: Freshness) -> Result<()> {
        db.begin()?;
        // The schema may have changed while the transaction waited for its lock.
        self.check_schema(db, freshness)?;
        self.check_state(db)
    }

    fn check_schema(&mut self, db: &mut dyn Connector, freshness: Freshness) -> Result<()> {
        if !self.is_current(db, freshness)? {
            self.outdate();
            return Err(Error::Again);
        }
        Ok(())
    }

    /// Does some work in the transaction that has been begun, and commits it.
    pub fn commit<T>(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        now: Timestamp,
        paces: Paces,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let mut tx = Transaction::new(db, world, &self.tables, self.state.clone(), now, paces);
        let outcome = work(&mut tx)?;
        let flushed = tx.flush()?;
        self.save(db, flushed)?;
        Ok(outcome)
    }

    /// The same, but a transaction that has changed nothing worth keeping is rolled back. So an idle hub writes nothing.
    pub fn commit_if_changed(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        now: Timestamp,
        paces: Paces,
        work: impl FnOnce(&mut Transaction) -> Result<()>,
    ) -> Result<()> {
        let mut tx = Transaction::new(db, world, &self.tables, self.state.clone(), now, paces);
        work(&mut tx)?;
        let flushed = tx.flush()?;
        if flushed.has_written || flushed.state.is_ahead_of(&self.saved) {
            return self.save(db, flushed);
        }
        db.roll_back()?;
        self.state = flushed.state;
        Ok(())
    }

    fn save(&mut self, db: &mut dyn Connector, flushed: Flushed) -> Result<()> {
        let Flushed { state, schema_freshness, afterwards, .. } = flushed;
        if schema_freshness == Freshness::Current {
            self.check_schema(db, schema_freshness)?;
        }
        state.save(db)?;
        db.commit()?;
        self.saved = state.clone();
        self.state = state;
        if afterwards == Afterwards::Reopen {
            self.outdate();
            return Err(Error::Again);
        }
        Ok(())
    }
}
