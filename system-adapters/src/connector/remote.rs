//! What an adapter needs of a system that is not a database.

use super::Connector;
use crate::Result;
use crate::mapping::Table;
use morhub_schemas::{NativeId, RecordId, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// A system whose rows are read from a local copy, and whose writes cannot be rolled back.
pub trait Remote {
    /// Does the next part of bringing a table's copy and the system into agreement; `None` until that is done.
    fn fetch(&mut self, table: &Table) -> Result<Option<Fetched>>;
    /// From now on nothing is changed, here or in the system.
    fn only_look(&mut self) -> Result<()>;
    /// Whether a review would have something to do now.
    fn is_review_due(&self) -> bool;
    /// Finds out what has come of earlier writes. The copy then shows what the review says.
    fn review(&mut self, tables: &[Table]) -> Result<Review>;
    /// Lets a create whose outcome is unknown be tried again.
    fn forget_doubt(&mut self, record: RecordId) -> Result<()>;
    /// Drops the values that it keeps of an erased record, which has had these rows.
    fn note_erasure(&mut self, table: &Table, record: RecordId, rows: &[NativeId]) -> Result<()>;
    /// Those of them that the system still has after their deletes; `None` if it must be asked in a moment.
    fn remnants(&mut self, table: &Table, record: RecordId) -> Result<Option<Vec<Remnant>>>;
    /// Where the copy and the adapter's state are kept.
    fn file(&self) -> &Path;
    /// Whether that file may lack writes that the system has. It says so once.
    fn may_be_backup(&mut self, tables: &[Table]) -> Result<bool>;
    /// Whether the open transaction has changed the copy.
    fn is_dirty(&self) -> bool;
}

#[derive(Default)]
pub struct Fetched {
    /// Changes whenever the copy does.
    pub version: i64,
    /// When the system had these rows, if that was not just now.
    pub as_of: Option<Timestamp>,
    /// Why the copy has been left as it was.
    pub trouble: Option<String>,
}

#[derive(Clone)]
pub struct Remnant {
    pub id: NativeId,
    pub finding: String,
}

#[derive(Default)]
pub struct Review {
    pub unfinished: Vec<Unfinished>,
    pub notices: Vec<Notice>,
    /// The types that must be fetched for more to be known.
    pub to_fetch: Vec<String>,
    /// The types that could not be fetched for a while, and now can.
    pub regained: Vec<String>,
    /// A read has yet to show a write, or has shown something that cannot be believed yet.
    pub is_unsettled: bool,
}

/// What a later read has shown of one row.
pub struct Notice {
    pub type_name: String,
    pub id: NativeId,
    pub news: News,
}

pub enum News {
    /// These columns show what was written to them in the system's own spelling.
    Reworded(Vec<String>),
    /// These columns are as they were, although the system accepted a write to them.
    Ignored(Vec<String>),
    /// The application has changed it, and a write or `sync` is waiting for that to be captured.
    Edited,
    /// The next scan will find a change that was not believed at first, and may be as old as this.
    HeldSince(Timestamp),
    /// A write has replaced this value in this column, which the application had set unseen.
    Overwritten(String, Value),
    /// The application has changed this column of a quantity, before or after a write of this value that got no reply.
    Overtaken(String, Value),
    /// This column has gone back to this value, which a write that got no reply has sent.
    Late(String, Value),
    /// It is new, and may have come from a create of this record, which has been erased since.
    LikeErased(RecordId),
    /// It cannot be read, for this reason.
    Hidden(String),
    /// It can be read again.
    Shown,
}

/// A write that has reached the system although the transaction that made it did not end, or did not see it happen.
pub struct Unfinished {
    pub type_name: String,
    pub id: NativeId,
    pub deed: Deed,
    /// The names of the columns that were written.
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Deed {
    Insert(RecordId),
    Update,
    /// With the whole row.
    Delete(Value),
}

/// Reads a remote system's tables without changing anything, and returns for each why it could not be, if so.
pub fn look(db: &mut dyn Connector, tables: &[Table]) -> Result<Vec<Option<String>>> {
    let Some(remote) = db.remote() else { return Ok(vec![None; tables.len()]) };
    remote.only_look()?;
    let fetch = |table| loop {
        if let Some(fetched) = remote.fetch(table)? {
            return Ok(fetched.trouble);
        }
    };
    tables.iter().map(fetch).collect()
}
