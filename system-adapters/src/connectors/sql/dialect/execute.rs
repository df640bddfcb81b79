//! Running statements, and what the connection can carry.

use crate::Result;
use crate::connectors::sql::{Done, Fault, Pieces, Statement};
use crate::mapping::{Native, Row};
use std::path::Path;

#[derive(PartialEq)]
pub enum FileCopy {
    Made,
    /// The database is on a server.
    Impossible,
}

pub trait Execute: Send {
    /// Runs a statement, but keeps no more of its rows once it has `max_bytes` of them. See [`Done::add`].
    fn run_within(&mut self, statement: &Statement, max_bytes: usize) -> Result<Done, Fault>;

    fn run(&mut self, statement: &Statement) -> Result<Done, Fault> {
        self.run_within(statement, usize::MAX)
    }

    /// Runs a write to an application's table.
    fn run_write(&mut self, statement: &Statement) -> Result<Done, Fault> {
        self.run(statement)
    }

    /// Runs statements that have no parameters and no result.
    fn script(&mut self, sql: &str) -> Result<(), Fault>;

    /// Runs a write to morhub's own tables, whose failure ends the transaction. To save a round trip, it may be sent only
    /// together with the next statement or the commit, which then fails in its place.
    fn run_soon(&mut self, statement: Statement) -> Result<()> {
        self.query(statement).map(drop)
    }

    fn query(&mut self, statement: impl Into<Statement>) -> Result<Vec<Row>> {
        Ok(self.run(&statement.into())?.rows)
    }

    /// The first whole number that a query gives.
    fn query_integer(&mut self, statement: impl Into<Statement>) -> Result<Option<i64>> {
        Ok(self.query(statement)?.iter().flatten().find_map(Native::integer))
    }

    /// Whether any value that a query gives is true.
    fn query_truth(&mut self, statement: impl Into<Statement>) -> Result<bool> {
        Ok(self.query(statement)?.iter().flatten().any(Native::is_true))
    }

    /// All values that a query gives, as text.
    fn query_texts(&mut self, statement: impl Into<Statement>) -> Result<Vec<String>> {
        Ok(self.query(statement)?.into_iter().flatten().map(Native::into_text).collect())
    }

    /// Whether the database's encoding lacks some characters.
    fn is_narrow(&self) -> bool {
        false
    }

    fn can_encode(&mut self, _character: char) -> Result<bool> {
        Ok(true)
    }

    /// Only where a statement's size is limited.
    fn pieces(&mut self) -> Option<&mut Pieces> {
        None
    }

    /// Copies the whole database into a SQLite file, if it is one itself.
    fn copy_into(&mut self, _file: &Path) -> Result<FileCopy> {
        Ok(FileCopy::Impossible)
    }
}
