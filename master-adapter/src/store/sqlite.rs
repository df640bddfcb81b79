//! The store in a SQLite file.

use super::database::{Access, Cell, Database, Row};
use crate::{Error, Result};
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection};
use std::time::Duration;

/// "morh" in ASCII.
const APPLICATION_ID: i64 = 0x6d6f_7268;

pub struct Sqlite(Connection);

impl Sqlite {
    pub fn boxed(connection: Connection) -> Result<Box<dyn Database>> {
        connection.busy_timeout(Duration::from_secs(30))?;
        // An ack lets an adapter drop its only other copy, so a commit must survive a power cut.
        connection.pragma_update(None, "synchronous", "FULL")?;
        // A document about an erased record may pass through, and must leave no trace.
        connection.pragma_update(None, "secure_delete", "ON")?;
        // A page that a load writes again and again is copied to the main file less often.
        connection.pragma_update(None, "wal_autocheckpoint", 8000)?;
        connection.set_prepared_statement_cache_capacity(128);
        Ok(Box::new(Self(connection)))
    }

    fn bound(&self, sql: &str, cells: &[Cell]) -> Result<CachedStatement<'_>> {
        let mut statement = self.0.prepare_cached(sql)?;
        for (cell, at) in cells.iter().zip(1..) {
            match cell {
                Cell::Null => statement.raw_bind_parameter(at, rusqlite::types::Null),
                Cell::Integer(number) => statement.raw_bind_parameter(at, number),
                Cell::Text(text) => statement.raw_bind_parameter(at, text),
                Cell::Bytes(bytes) => statement.raw_bind_parameter(at, bytes),
            }?;
        }
        Ok(statement)
    }

    fn is_blank(&self) -> Result<bool> {
        Ok(self
            .0
            .prepare_cached("SELECT count(*) = 0 FROM sqlite_schema")?
            .query_row([], |row| row.get(0))?)
    }
}

impl Database for Sqlite {
    fn format(&self) -> Result<Option<usize>> {
        let pragma = |name| self.0.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        match (self.is_blank()?, pragma("application_id")?, pragma("user_version")?.try_into()) {
            (true, ..) => Ok(None),
            (_, APPLICATION_ID, Ok(format @ 1..)) => Ok(Some(format)),
            _ => Err(Error::Foreign),
        }
    }

    fn prepare(&self) -> Result<()> {
        Ok(self.0.pragma_update(None, "journal_mode", "WAL")?)
    }

    fn enlarge_cache(&self) -> Result<()> {
        Ok(self.0.pragma_update(None, "cache_size", -8000)?)
    }

    fn migrate(&self, script: &str, format: usize) -> Result<()> {
        self.0.execute_batch(script)?;
        self.0.pragma_update(None, "application_id", APPLICATION_ID)?;
        Ok(self.0.pragma_update(None, "user_version", format as i64)?)
    }

    fn purge(&self) -> Result<()> {
        self.0.execute_batch("VACUUM")?;
        self.empty_journal()
    }

    fn empty_journal(&self) -> Result<()> {
        match self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
            false => Ok(()),
            true => Err(Error::Database(
                "another program keeps reading it, so its journal cannot be emptied".into(),
            )),
        }
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.execute(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[])
    }

    fn commit(&self) -> Result<()> {
        self.execute("COMMIT", &[])
    }

    fn roll_back(&self) -> Result<()> {
        // Some errors roll back by themselves.
        if self.0.is_autocommit() { Ok(()) } else { self.execute("ROLLBACK", &[]) }
    }

    fn execute(&self, sql: &str, cells: &[Cell]) -> Result<()> {
        self.bound(sql, cells)?.raw_execute()?;
        Ok(())
    }

    fn query(&self, sql: &str, cells: &[Cell], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut statement = self.bound(sql, cells)?;
        let width = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let cell = |at| match row.get_ref(at)? {
                ValueRef::Integer(number) => Ok(Cell::Integer(number)),
                ValueRef::Blob(bytes) => Ok(Cell::Bytes(bytes)),
                ValueRef::Text(text) => {
                    str::from_utf8(text).map(Cell::Text).map_err(|cause| Error::Damaged(cause.to_string()))
                }
                ValueRef::Null | ValueRef::Real(_) => Ok(Cell::Null),
            };
            visit(Row(&(0..width).map(cell).collect::<Result<Vec<_>>>()?))?;
        }
        Ok(())
    }
}
