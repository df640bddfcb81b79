//! What the store needs of a database. Its SQL is the same for all, with parameters written `?1`, `?2` and so on.

use crate::{Error, Result};
use morhub_schemas::{Offset, RecordId};
use serde::de::DeserializeOwned;

pub trait Database: Send {
    /// The store's format; `None` while the database is empty.
    fn format(&self) -> Result<Option<usize>>;
    /// What an empty database needs before its first transaction.
    fn prepare(&self) -> Result<()>;
    /// For the master's own connection, which works all over the indexes.
    fn enlarge_cache(&self) -> Result<()> {
        Ok(())
    }
    /// Runs the statements that lead to `format`, in the open transaction.
    fn migrate(&self, script: &str, format: usize) -> Result<()>;
    /// Rewrites the files, so that nothing deleted can be read from them.
    fn purge(&self) -> Result<()> {
        let tables = ["records", "links", "lookups", "log", "results", "problems", "commands"];
        tables.iter().try_for_each(|table| self.execute(&format!("VACUUM FULL {table}"), &[]))
    }
    /// Drops what has been kept for recovery, where that can be done.
    fn empty_journal(&self) -> Result<()> {
        Ok(())
    }
    fn begin(&self, access: Access) -> Result<()>;
    fn commit(&self) -> Result<()>;
    fn roll_back(&self) -> Result<()>;
    /// In a transaction, an error may show only at a later call.
    fn execute(&self, sql: &str, cells: &[Cell]) -> Result<()>;
    /// Like [`Self::execute`]. A database may gather such rows until their table is next needed.
    fn insert(&self, insert: &'static Insert, cells: &[Cell]) -> Result<()> {
        self.execute(insert.sql, cells)
    }
    fn query(&self, sql: &str, cells: &[Cell], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;
}

/// The one statement that writes the rows of a table which gets many. They may be held back until another statement
/// has the table's name in it, so no view, trigger or foreign key may depend on the table.
pub struct Insert {
    pub table: &'static str,
    /// For one row, with a parameter for each column: `INSERT INTO t VALUES (?1, ?2)`, and perhaps `ON CONFLICT`.
    pub sql: &'static str,
    /// How many of the first columns are the key by which a later row replaces an earlier one. 0 if none does.
    pub key_columns: usize,
}

impl Insert {
    /// The same statement for `count` rows.
    pub fn sql_for(&self, count: usize) -> String {
        let (start, rest) = self.sql.split_once('(').expect("it has a row of values");
        let (parameters, end) = rest.split_once(')').expect("it has a row of values");
        let width = parameters.split(',').count();
        let row = |place: usize| {
            let parameters = Vec::from_iter((1..=width).map(|column| format!("?{}", place * width + column)));
            format!("({})", parameters.join(", "))
        };
        format!("{start}{}{end}", Vec::from_iter((0..count).map(row)).join(", "))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The transaction sees a single snapshot.
    Read,
    /// It keeps every other writer out.
    Write,
}

#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// The parameters of a statement.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { &[$($crate::store::database::Cell::from($value)),*] };
}
pub(super) use cells;

macro_rules! into_cell {
    ($($from:ty: $value:ident => $cell:expr;)*) => {$(
        impl<'a> From<$from> for Cell<'a> {
            fn from($value: $from) -> Self {
                $cell
            }
        }
    )*};
}

into_cell! {
    i64: number => Self::Integer(number);
    Offset: offset => Self::Integer(offset.0);
    &'a str: text => Self::Text(text);
    &'a String: text => Self::Text(text);
    &'a [u8]: bytes => Self::Bytes(bytes);
    &'a RecordId: id => Self::Bytes(id.as_bytes());
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a [Cell<'a>]);

fn mistyped(column: usize) -> Error {
    Error::Damaged(format!("column {column} of a row has the wrong type"))
}

impl<'a> Row<'a> {
    pub fn is_null(self, column: usize) -> bool {
        matches!(self.0[column], Cell::Null)
    }

    pub fn integer(self, column: usize) -> Result<i64> {
        if let Cell::Integer(number) = self.0[column] { Ok(number) } else { Err(mistyped(column)) }
    }

    pub fn text(self, column: usize) -> Result<&'a str> {
        if let Cell::Text(text) = self.0[column] { Ok(text) } else { Err(mistyped(column)) }
    }

    pub fn bytes(self, column: usize) -> Result<&'a [u8]> {
        if let Cell::Bytes(bytes) = self.0[column] { Ok(bytes) } else { Err(mistyped(column)) }
    }

    pub fn record(self, column: usize) -> Result<RecordId> {
        self.bytes(column)?.try_into().map(RecordId::from_bytes).map_err(|_| mistyped(column))
    }

    pub fn optional_record(self, column: usize) -> Result<Option<RecordId>> {
        if self.is_null(column) { Ok(None) } else { self.record(column).map(Some) }
    }

    pub fn optional_bytes(self, column: usize) -> Result<Option<&'a [u8]>> {
        if self.is_null(column) { Ok(None) } else { self.bytes(column).map(Some) }
    }

    pub fn json<T: DeserializeOwned>(self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(column)?)?)
    }
}
