//! The master store in SQLite. It keeps what it is given and decides nothing.

mod control;
mod log;
mod problems;
mod records;

pub use control::SystemState;
pub(crate) use log::{Audience, Notice};
pub use problems::ListedProblem;
pub(crate) use problems::Subject;
pub use records::Link;

use crate::{Error, Result};
use morhub_schemas::{HubId, RecordId, World};
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::time::Duration;

/// "morh" in ASCII.
const APPLICATION_ID: i64 = 0x6d6f_7268;
const FORMAT: i64 = 1;

pub struct Store {
    connection: Connection,
    hub: HubId,
    recent: RefCell<records::Recent>,
}

impl Store {
    /// Opens a store, or makes one in an empty database.
    pub fn create(connection: Connection, world: &mut dyn World) -> Result<Self> {
        if is_blank(&connection)? {
            connection.pragma_update(None, "journal_mode", "WAL")?;
            let transaction = Transaction::new_unchecked(&connection, TransactionBehavior::Immediate)?;
            connection.execute_batch(include_str!("schema.sql"))?;
            connection.execute("INSERT INTO hub (id) VALUES (?)", [world.stamp().cast_signed()])?;
            connection.pragma_update(None, "application_id", APPLICATION_ID)?;
            connection.pragma_update(None, "user_version", FORMAT)?;
            transaction.commit()?;
        }
        Self::open(connection)?.ok_or(Error::Foreign)
    }

    /// Opens a store; `None` if the database is still empty.
    pub fn open(connection: Connection) -> Result<Option<Self>> {
        if is_blank(&connection)? {
            return Ok(None);
        }
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION_ID, FORMAT) => {}
            (APPLICATION_ID, format) if format > FORMAT => return Err(Error::Newer(format)),
            _ => return Err(Error::Foreign),
        }
        // An ack lets an adapter drop its only other copy, so a commit must survive a power cut.
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "cache_size", -8000)?;
        // A page that a load writes again and again is copied to the main file less often.
        connection.pragma_update(None, "wal_autocheckpoint", 8000)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.set_prepared_statement_cache_capacity(64);
        let hub = connection.query_row("SELECT id FROM hub", [], |row| row.get::<_, i64>(0))?;
        Ok(Some(Self { connection, hub: HubId(hub.cast_unsigned()), recent: RefCell::default() }))
    }

    pub(crate) fn hub(&self) -> HubId {
        self.hub
    }

    /// Runs `work` in one transaction, which an error rolls back.
    pub(crate) fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let result = work().and_then(|result| Ok(transaction.commit().map(|()| result)?));
        if result.is_err() {
            self.recent.take();
        }
        result
    }

    /// Runs `work` on one snapshot, which is also much faster than taking one for each statement.
    pub(crate) fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _snapshot = self.connection.unchecked_transaction()?;
        work()
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query_row(params, |row| Ok(read(row))).optional()?.transpose()
    }

    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }

    /// Streams a result of any size, from one snapshot. It stops at `visit`'s first error.
    fn each<T, E: From<Error>>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut statement = self.connection.prepare_cached(sql).map_err(Error::from)?;
        statement.query_and_then(params, read).map_err(Error::from)?.try_for_each(|item| visit(item?))
    }
}

fn is_blank(connection: &Connection) -> Result<bool> {
    Ok(connection.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))?)
}

fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    let text = row.get_ref(column)?.as_str().map_err(|cause| Error::Damaged(cause.to_string()))?;
    Ok(serde_json::from_str(text)?)
}

fn record_id(row: &Row, column: usize) -> Result<RecordId> {
    Ok(RecordId::from_bytes(row.get(column)?))
}

/// A row count for `LIMIT`.
fn limit(count: Option<usize>) -> i64 {
    count.and_then(|count| count.try_into().ok()).unwrap_or(-1)
}
