//! Transactions, in which the application's rows, the change log and the state tables change together.

use super::Connector;
use crate::Result;
use std::time::Duration;

pub trait Transactions {
    /// Whether a transaction keeps every other writer out. If not, each statement sees what has been committed by then,
    /// and the connector must have [`super::Locks`].
    fn is_exclusive(&self) -> bool;

    /// It fails with [`crate::Error::Busy`] while another copy of the adapter is at work.
    fn begin(&mut self) -> Result<()>;

    fn commit(&mut self) -> Result<()>;

    /// Safe when no transaction is open.
    fn roll_back(&mut self) -> Result<()>;
}

/// Takes back part of a transaction, writes to the application's rows included. Savepoints nest.
pub trait Savepoints {
    fn open(&mut self) -> Result<()>;

    /// Closes the newest savepoint, and keeps what was done since.
    fn release(&mut self) -> Result<()>;

    /// Closes the newest savepoint, and undoes what was done since.
    fn undo(&mut self) -> Result<()>;
}

/// An open savepoint. It borrows nothing, so that the connector can be used until it is closed.
#[must_use]
pub struct Savepoint(());

impl Savepoint {
    /// `None` if the connector cannot take writes back.
    pub fn open(db: &mut dyn Connector) -> Result<Option<Self>> {
        let Some(savepoints) = db.savepoints() else { return Ok(None) };
        savepoints.open()?;
        Ok(Some(Self(())))
    }

    pub fn release(self, db: &mut dyn Connector) -> Result<()> {
        db.savepoints().expect("the connector has opened this savepoint").release()
    }

    pub fn undo(self, db: &mut dyn Connector) -> Result<()> {
        db.savepoints().expect("the connector has opened this savepoint").undo()
    }
}

/// Measures and limits a transaction, so that it gives the application's locks back soon.
pub trait Meter {
    /// Writes that have not been made once this much time has passed are refused as [`super::Cause::Later`]. Waiting
    /// for the application's locks has a limit of its own, and does not count. Each transaction begins with none.
    fn set_deadline(&mut self, time_left: Option<Duration>);

    /// Until the transaction ends, a read of several rows that come to more bytes than this fails with
    /// [`crate::Error::Again`], before they are all in memory. See [`Usage::overflowed_at`].
    fn limit_reads(&mut self, bytes: usize);

    fn usage(&self) -> Usage;
}

/// What the open transaction, or else the last, has cost so far.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Of the application's rows.
    pub bytes_read: usize,
    /// For the application's locks, in vain.
    pub waited: Duration,
    /// If a read has passed its limit: with how many rows.
    pub overflowed_at: Option<usize>,
}

/// Nothing, for a connector that does not measure.
pub fn usage(db: &mut dyn Connector) -> Usage {
    db.meter().map(|meter| meter.usage()).unwrap_or_default()
}
