//! What a write to an application's table needs besides its statement, and how to see what a delete has removed.

use crate::Result;
use crate::connector::IdHabits;
use crate::mapping::{Column, Native, Table};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

/// Counters of the rows that a connection has removed. Only the difference of two readings means anything.
pub enum Removals {
    ByTable(BTreeMap<String, i64>),
    /// Of all tables together.
    Total(i64),
}

/// The file that holds a table's rows, or some of them.
pub struct TableFile {
    pub table: String,
    pub number: i64,
}

pub trait Writing {
    const ID_HABITS: IdHabits = IdHabits::SERVER;

    /// [`Self::removals`] also shows what foreign keys do to tables that morhub may not read.
    const WATCHES_HIDDEN: bool = false;

    /// Follows `INSERT` and `UPDATE`.
    fn conflict_policy(&mut self, _table: &Table) -> Result<&'static str> {
        Ok("")
    }

    /// Adds to an insert the parts of its key that the database would not tell afterwards.
    fn complete_key(&mut self, _: &Table, _places: &mut Vec<usize>, _values: &mut Vec<Native>) -> Result<()> {
        Ok(())
    }

    /// Whether such a write can end in `RETURNING`.
    fn can_return(&self, _verb: Verb) -> bool {
        true
    }

    /// Whether several statements of one row each may go into one savepoint, and so be undone and run again.
    fn may_share_savepoint(&self, _table: &Table, _verb: Verb) -> bool {
        true
    }

    /// Whether a write of these values to the columns at these places may share a statement with others. It is asked
    /// only of a database that has no arrays, and of writes that may share a savepoint.
    fn may_share_statement(
        &self,
        _table: &Table,
        _verb: Verb,
        _places: &[usize],
        _values: &[Native],
    ) -> bool {
        false
    }

    /// Keeps the database from giving out a number that has just been written to the column.
    fn skip_numbers(&mut self, _table: &Table, _column: &Column) -> Result<()> {
        Ok(())
    }

    /// Read before and after deletes from `table`.
    fn removals(&mut self, table: &Table) -> Result<Removals>;

    /// Read before and after deletes, where a trigger can empty or drop a table without its rows being counted.
    fn table_files(&mut self) -> Result<Vec<TableFile>> {
        Ok(Vec::new())
    }

    /// Whether a [`Removals::Total`] includes what foreign keys removed.
    fn counts_cascades(&self) -> bool {
        false
    }
}
