//! What an adapter needs of an application's database. Every call takes a batch, and none decides anything.

use crate::Result;
use crate::mapping::{Column, Table};
use crate::native::Native;
use morhub_schemas::{NativeId, Timestamp, Value};
use std::collections::HashSet;

pub trait Connector: Send {
    fn table_names(&mut self) -> Result<Vec<String>>;

    fn describe(&mut self, table: &str) -> Result<Option<Description>>;

    /// Changes whenever a table, column or trigger does.
    fn schema_version(&mut self) -> Result<i64>;

    /// Makes the adapter's shelves and the change log, if they are not there.
    fn furnish(&mut self) -> Result<()>;

    /// Leaves exactly the triggers that these tables need. Tells for each whether changes may have been missed.
    fn watch(&mut self, tables: &[Table]) -> Result<Vec<bool>>;

    /// After `Begin`, and until the end, the change log and the rows agree with each other.
    fn transact(&mut self, step: Transact) -> Result<()>;

    /// Whether the change log has entries. Called while idle, so it is cheap and writes nothing.
    fn has_changes(&mut self) -> Result<bool>;

    /// Removes and returns the oldest entries of the change log.
    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>>;

    /// The rows in which the columns `by` spell one of `ids`. It may return a few others.
    fn rows(&mut self, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<Row>>;

    /// The next keys in key order, leaving out any with a NULL.
    fn keys(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Vec<Native>>>;

    /// How many rows have a NULL in their key.
    fn count_keyless(&mut self, table: &Table) -> Result<i64>;

    /// Every column of each row, mapped or not.
    fn whole_rows(&mut self, table: &Table, keys: &[&[Native]]) -> Result<Vec<Value>>;

    /// Those of `ids` that another row points at through `reference`.
    fn referred_to(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashSet<NativeId>>;

    /// Does each write wholly or not at all, with the application's constraints and triggers on.
    fn write(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>>;

    fn read_notes(&mut self, shelf: Shelf, which: Which) -> Result<Vec<Note>>;

    /// Adds or replaces `put`, and removes the notes named in `remove`.
    fn write_notes(&mut self, shelf: Shelf, put: &[Note], remove: &[String]) -> Result<()>;

    /// Removes the notes whose names sort no later than `last`.
    fn trim_notes(&mut self, shelf: Shelf, last: &str) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transact {
    Begin,
    Commit,
    /// Safe when no transaction is open.
    Rollback,
    /// Opens a savepoint, which `Keep` or `Undo` closes.
    Try,
    Keep,
    Undo,
}

pub struct Description {
    /// As the database spells it.
    pub name: String,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// Every set of columns that is unique in all rows, the primary key among them.
    pub unique: Vec<Vec<String>>,
    /// The foreign keys that point at it.
    pub referrers: Vec<Reference>,
    /// The types whose triggers are on it.
    pub watched_as: Vec<String>,
}

/// Columns of `table` that point at the columns `to` of another.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub table: String,
    pub columns: Vec<String>,
    pub to: Vec<String>,
}

/// The values of a table's watched columns, key first.
pub type Row = Vec<Native>;

/// An entry of the change log. An insert has no `old`, and a delete no `new`.
#[derive(Debug)]
pub struct Change {
    pub type_name: String,
    pub old: Option<Vec<Native>>,
    pub new: Option<Vec<Native>>,
    /// The columns that an update changed.
    pub columns: Vec<String>,
    /// By the application's clock.
    pub time: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Cell {
    Value(Native),
    /// A date or time in UTC, which each database spells in its own way.
    Time {
        time: jiff::civil::DateTime,
        date_only: bool,
    },
    /// One more than the column's greatest number.
    Next,
}

impl Cell {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Value(Native::Null))
    }
}

/// Cells by their column's place in [`Table::columns`].
pub type Cells = Vec<(usize, Cell)>;

#[derive(Clone, Debug)]
pub enum Write {
    Insert(Cells),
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Unique,
    /// A column that must have a value got none.
    Missing,
    Other,
}

/// One of the adapter's own tables, which commit with the application's rows. All have the same shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shelf {
    State,
    Shadows,
    Matches,
    Marks,
    Outbox,
    Guards,
    Waits,
    Saved,
}

impl Shelf {
    pub const ALL: [Self; 8] = [
        Self::State,
        Self::Shadows,
        Self::Matches,
        Self::Marks,
        Self::Outbox,
        Self::Guards,
        Self::Waits,
        Self::Saved,
    ];

    pub fn table(self) -> &'static str {
        match self {
            Self::State => "morhub_state",
            Self::Shadows => "morhub_shadows",
            Self::Matches => "morhub_matches",
            Self::Marks => "morhub_marks",
            Self::Outbox => "morhub_outbox",
            Self::Guards => "morhub_guards",
            Self::Waits => "morhub_waits",
            Self::Saved => "morhub_saved",
        }
    }

    /// Whether it is searched by tag.
    pub fn is_indexed(self) -> bool {
        matches!(self, Self::Shadows | Self::Matches | Self::Marks | Self::Waits)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Note {
    pub name: String,
    pub tag: String,
    pub body: String,
}

/// Names and tags sort by their bytes.
#[derive(Clone, Copy)]
pub enum Which<'a> {
    Named(&'a [String]),
    Tagged(&'a [String]),
    /// The first so many by name.
    AfterName(&'a str, usize),
    /// The first so many by tag, then name.
    AfterTag(&'a str, &'a str, usize),
}
