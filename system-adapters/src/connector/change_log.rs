//! A log of which rows the application has changed. Without one, the adapter finds changes by scans alone.

use crate::Result;
use crate::mapping::Native;
use morhub_schemas::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// Taking changes is part of the transaction: after a rollback or a crash they come again. A log that is read by
/// position keeps that position in a state table.
pub trait ChangeLog {
    /// Whether there is anything to take. It is called while idle, so it is cheap and writes nothing.
    fn has_changes(&mut self) -> Result<bool>;

    /// Takes the oldest changes, up to `limit`.
    fn take_changes(&mut self, limit: usize) -> Result<Changes>;

    /// Changes when something was done to the log that may have cost it entries. `None` where that cannot be told.
    fn edition(&mut self) -> Result<Option<Digest>>;
}

pub struct Changes {
    /// Those of one row are in the order in which they were made.
    pub list: Vec<Change>,
    /// Every change that was committed before the call has now been taken. A log that lags behind the rows must not
    /// say so until it has caught up, however few changes it has at hand.
    pub is_drained: bool,
}

/// An entry of the change log. An insert has no `old`, and a delete no `new`. One with neither says only that
/// something has happened to the table.
#[derive(Debug)]
pub struct Change {
    pub type_name: String,
    pub old: Option<Vec<Native>>,
    pub new: Option<Vec<Native>>,
    /// The columns that an update is known to have changed, each followed by [`Self::SEPARATOR`].
    pub columns: String,
    /// By the application's clock.
    pub time: Timestamp,
    /// Without it, changes of the same millisecond count as made together, and a delete and an insert never do.
    pub together: Option<Together>,
    /// morhub's open transaction has made it. This is read only after the log has once been emptied, so a database that
    /// keeps other writers out may always say so. Elsewhere a wrong `true` hides that a row is late.
    pub own: bool,
}

impl Change {
    pub const SEPARATOR: char = '\n';
}

/// What tells the changes that were made together from all others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Together {
    Statement(i64, i64),
    Transaction(i64),
}
