//! What an adapter needs of a system that is not a database.

use crate::Result;
use crate::mapping::Table;
use morhub_schemas::{NativeId, RecordId, Timestamp, Value};
use serde::{Deserialize, Serialize};

/// A system whose rows are read from a local copy, and whose writes cannot be rolled back.
pub trait Remote {
    /// Does the next part of bringing a table's copy and the system into agreement; `None` until that is done.
    fn fetch(&mut self, table: &Table) -> Result<Option<Fetched>>;
    /// From now on nothing is changed, here or in the system.
    fn only_look(&mut self) -> Result<()>;
    /// The writes that have reached the system although the transaction that made them did not end, or did not hear
    /// of it. The copy now shows each row as it was written.
    fn unfinished(&mut self, tables: &[Table]) -> Result<Vec<Unfinished>>;
    /// Lets a create whose outcome is unknown be tried again.
    fn forget_doubt(&mut self, record: RecordId) -> Result<()>;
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
