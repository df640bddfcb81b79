//! Reading and writing an application's rows.

use crate::Result;
use crate::mapping::{Cells, Native, Reference, Row, Table};
use foldhash::{HashMap, HashSet};
use morhub_schemas::{NativeId, RecordId, Value};

pub trait Rows {
    /// The rows in which the columns `by` spell one of `ids`, in any order. It may return a few others.
    fn rows(&mut self, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<Row>>;

    /// The next keys after `after`, in an order of the connector's choice that stays the same between calls. Keys with
    /// a NULL in them are left out. Fewer than `limit` means that there are no more.
    fn keys(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Row>>;

    /// How many rows have a NULL in their key.
    fn count_keyless(&mut self, table: &Table) -> Result<i64>;

    /// Each row with every column that a delete would lose, mapped or not. A system that is never written may
    /// leave out the columns that are not mapped.
    fn whole_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Value>>;

    /// Those of `ids` that another row points at through `reference`.
    fn referred_to(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashSet<NativeId>>;

    /// Makes each write wholly or not at all, with the application's constraints and triggers on, and gives one outcome
    /// for each, in their order. A write that is refused stops no other. An `Err` is about the system as a whole.
    fn write(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>>;
}

/// Finds rows by their own timestamp, [`Table::modified`], which is cheaper than a scan of all keys. A place in that
/// order is a [`Row`] of the timestamp and then the key. Rows without a timestamp have none.
pub trait Timestamps {
    /// The next places after `after`.
    fn modified_after(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Row>>;

    /// The place of the row that was modified last.
    fn last_modified(&mut self, table: &Table) -> Result<Option<Row>>;
}

#[derive(Clone, Debug)]
pub enum Write {
    Insert(RecordId, Cells),
    Update(Vec<Native>, Cells),
    Delete(Vec<Native>),
}

/// The row's key after the write.
pub type Written = Result<Vec<Native>, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub cause: Cause,
    pub message: String,
}

impl Refusal {
    pub fn locked() -> Self {
        Self { cause: Cause::Locked, message: "it is locked".into() }
    }

    pub fn out_of_time() -> Self {
        Self { cause: Cause::Later, message: "its transaction has had its time".into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Unique,
    /// A column that must have a value got none.
    Missing,
    /// The application holds a lock that the write needs.
    Locked,
    /// It was not tried, or the row had changed. It will do in a moment.
    Later,
    /// A create may have happened. A scan will tell, or else cannot.
    Unseen,
    Unconfirmed,
    Other,
}

impl Cause {
    /// Whether it says nothing against what was to be written.
    pub fn is_circumstance(self) -> bool {
        matches!(self, Self::Locked | Self::Later | Self::Unseen | Self::Unconfirmed)
    }
}
/// The rows that have these IDs.
pub fn rows_by_id(db: &mut dyn Rows, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Row>> {
    let rows = db.rows(table, &table.key_places(), ids)?;
    Ok(rows.into_iter().filter_map(|row| Some((table.id_of(&row)?, row))).collect())
}

/// What a system does with IDs, as far as capture needs that to tell an edited row from a stranger.
#[derive(Clone, Copy)]
pub struct IdHabits {
    /// A statement that replaces a row shows as an insert onto an ID in use, with no delete before it.
    pub logs_replace_as_insert: bool,
    /// Once the row with the highest number is deleted, the next new row gets that number.
    pub reuses_highest: bool,
}

impl IdHabits {
    pub const SERVER: Self = Self { logs_replace_as_insert: false, reuses_highest: false };
    pub const SQLITE: Self = Self { logs_replace_as_insert: true, reuses_highest: true };
}
