//! The store in the schema `morhub_store` of a PostgreSQL database, and the lease of its one active master.

mod inserts;

use super::database::{Access, Cell, Database, Insert, Row};
use crate::{Error, Result};
use futures_util::future::{try_join, try_join_all};
use futures_util::{StreamExt, TryStreamExt};
use inserts::Gathered;
use std::cell::{Cell as Flag, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

/// - A master that hangs in a transaction must not keep its successor out.
/// - The tables grow faster than they are analysed, and a plan made for an empty one must not stay.
const SETTINGS: &str =
    "SET search_path = morhub_store; SET synchronous_commit = on; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '8s'; SET enable_seqscan = off; SET jit = off";
/// The advisory locks of the master, and of the one transaction that may write.
const LOCKS: i32 = 0x6d6f_7268;
const MASTER: i32 = 1;
const WRITER: i32 = 2;
/// A connection that hangs without closing is given up after this long.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The server ends a lease that is not renewed for 8 s.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a wait looks whether the lease has lapsed.
const GLANCE: Duration = Duration::from_millis(250);
/// How many writes are sent together, and how many rows are fetched together.
const PIPELINE: usize = 200;

type Connect = Box<dyn Fn() -> Result<(Client, Runtime)> + Send>;

pub struct Postgres {
    connect: Connect,
    /// `None` after a failure, until it is next needed outside a transaction.
    session: RefCell<Option<Session>>,
    in_transaction: Flag<bool>,
    lapsed: Arc<AtomicBool>,
}

struct Session {
    client: Client,
    runtime: Runtime,
    prepared: HashMap<String, Statement>,
    /// Writes that have yet to be sent. They go with the next read, in one round trip.
    unsent: Vec<(Statement, Vec<Encoded>)>,
    /// Rows that have yet to join those writes, by table. No table's rows depend on another's, so they can wait until
    /// a statement names theirs.
    gathered: Vec<Gathered>,
    lapsed: Arc<AtomicBool>,
}

/// A parameter in the binary form of its type, which is `bigint`, `text` or `bytea`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Encoded(Option<Vec<u8>>);

impl Encoded {
    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, Vec::len)
    }
}

impl ToSql for Encoded {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut bytes::BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        Ok(self.0.as_ref().map_or(IsNull::Yes, |bytes| {
            out.extend_from_slice(bytes);
            IsNull::No
        }))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::TEXT, Type::BYTEA].contains(kind)
    }

    to_sql_checked!();
}

fn encode(cells: &[Cell]) -> Vec<Encoded> {
    let bytes = |cell: &Cell| match cell {
        Cell::Null => None,
        Cell::Integer(number) => Some(number.to_be_bytes().to_vec()),
        Cell::Text(text) => Some(text.as_bytes().to_vec()),
        Cell::Bytes(bytes) => Some(bytes.to_vec()),
    };
    cells.iter().map(bytes).map(Encoded).collect()
}

fn decode(row: &tokio_postgres::Row) -> Result<Vec<Cell<'_>>, tokio_postgres::Error> {
    let cell = |(at, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(at).map(Cell::from),
        Type::INT4 => row.try_get::<_, Option<i32>>(at).map(|number| number.map(i64::from).into()),
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(at).map(Cell::from),
        _ => row.try_get::<_, Option<&str>>(at).map(Cell::from),
    };
    row.columns().iter().enumerate().map(cell).collect()
}

impl From<tokio_postgres::Error> for Error {
    /// The server's detail is left out, since it may quote a row.
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(
            error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().to_owned()),
        )
    }
}

impl Session {
    fn wait<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let started = Instant::now();
        let mut work = std::pin::pin!(work);
        while started.elapsed() < limit {
            match self.runtime.block_on(async { tokio::time::timeout(GLANCE, &mut work).await }) {
                Ok(result) => return Ok(result?),
                Err(_) if self.lapsed.load(Ordering::Relaxed) => return Err(Error::Deposed),
                Err(_) => {}
            }
        }
        Err(Error::Database(format!("PostgreSQL did not answer within {} s", limit.as_secs())))
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if !self.prepared.contains_key(sql) {
            let statement = self.wait(TIMEOUT, self.client.prepare(&sql.replace('?', "$")))?;
            self.prepared.insert(sql.to_owned(), statement);
        }
        Ok(self.prepared[sql].clone())
    }

    /// Adds the gathered rows of some tables to the writes that wait.
    fn release(&mut self, is_due: impl Fn(&Gathered) -> bool) -> Result<()> {
        let due = Vec::from_iter(self.gathered.extract_if(.., |gathered| is_due(gathered)));
        for (sql, cells) in due.into_iter().flat_map(Gathered::into_statements) {
            let statement = self.prepare(&sql)?;
            self.unsent.push((statement, cells));
        }
        Ok(())
    }

    /// Prepares a statement that is to come after all rows of the tables that it names.
    fn prepare_next(&mut self, sql: &str) -> Result<Statement> {
        self.release(|gathered| sql.contains(gathered.insert.table))?;
        self.prepare(sql)
    }

    fn gather(&mut self, insert: &'static Insert, cells: &[Cell]) -> Result<()> {
        let place = self.gathered.iter().position(|gathered| gathered.insert.table == insert.table);
        let place = place.unwrap_or_else(|| {
            self.gathered.push(Gathered::new(insert));
            self.gathered.len() - 1
        });
        self.gathered[place].add(encode(cells));
        if self.gathered[place].is_full() {
            self.release(Gathered::is_full)?;
            self.send(async |_| Ok(()))?;
        }
        Ok(())
    }

    /// Sends the writes that wait, and then `last`.
    fn send<T>(&mut self, last: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>) -> Result<T> {
        let unsent = std::mem::take(&mut self.unsent);
        let writes = unsent.iter().map(|(statement, cells)| self.client.execute_raw(statement, cells));
        // Each is sent when it is first polled, and a long list is not polled all at once.
        if unsent.len() > 16 {
            self.wait(TIMEOUT, try_join_all(writes))?;
            return self.wait(TIMEOUT, last(&self.client));
        }
        Ok(self.wait(TIMEOUT, try_join(try_join_all(writes), last(&self.client)))?.1)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.release(|_| true)?;
        self.send(async |client| client.batch_execute(sql).await)
    }
}

impl Postgres {
    pub fn new(connect: impl Fn() -> Result<(Client, Runtime)> + Send + 'static) -> Self {
        Self {
            connect: Box::new(connect),
            session: RefCell::default(),
            in_transaction: false.into(),
            lapsed: Arc::default(),
        }
    }

    /// Makes it stop waiting for the server once `lapsed` is set. A master that waited on would keep its
    /// successor from the broker's queue.
    pub fn until(self, lapsed: Arc<AtomicBool>) -> Self {
        Self { lapsed, ..self }
    }

    /// Runs `work` in the session, and keeps that only if it succeeds. The server then rolls back.
    fn with<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None if self.in_transaction.get() => {
                return Err(Error::Database("the transaction was lost".into()));
            }
            None => {
                let (client, runtime) = (self.connect)()?;
                let mut session = Session {
                    client,
                    runtime,
                    prepared: HashMap::new(),
                    unsent: Vec::new(),
                    gathered: Vec::new(),
                    lapsed: self.lapsed.clone(),
                };
                session.script(SETTINGS).map(|()| session)?
            }
        };
        let result = work(&mut session)?;
        self.session.replace(Some(session));
        Ok(result)
    }

    fn text(&self, sql: &str) -> Result<Option<String>> {
        let mut found = None;
        self.query(sql, &[], &mut |row| row.text(0).map(|text| found = Some(text.to_owned())))?;
        Ok(found)
    }

    /// Makes this connection the master's lease, unless another is. `edition` is plain text for [`Self::lessee`].
    pub fn take_lease(&self, edition: &str) -> Result<bool> {
        let settings =
            format!("SET application_name = 'morhub master {edition}'; SET idle_session_timeout = '8s'");
        self.with(|session| session.script(&settings))?;
        let taken = self.text(&format!("SELECT '' WHERE pg_try_advisory_lock({LOCKS}, {MASTER})"))?.is_some();
        if taken {
            self.end_stale_writers()?;
        }
        Ok(taken)
    }

    /// A frozen master's connections would each get the write lock in turn, and keep it until their time is up.
    fn end_stale_writers(&self) -> Result<()> {
        self.with(|session| {
            session.script(&format!(
                "DO $$ BEGIN
                    PERFORM pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
                    WHERE locktype = 'advisory' AND classid = {LOCKS} AND objid = {WRITER} AND objsubid = 2
                    AND datname = current_database() AND usename = session_user AND xact_start < now() - interval '5s';
                EXCEPTION WHEN insufficient_privilege THEN NULL; END $$"
            ))
        })
    }

    /// Tells whether the lease is still held. It must be called every few seconds.
    pub fn renew_lease(&self) -> bool {
        let renew =
            |session: &Session| session.wait(RENEWAL_TIMEOUT, session.client.batch_execute("SELECT 1"));
        self.session.borrow().as_ref().is_some_and(|session| renew(session).is_ok())
    }

    /// The server notices a closed connection only a moment later, and until then the hub would seem to be running.
    pub fn end_lease(&self) {
        if let Some(session) = &*self.session.borrow() {
            session
                .wait(RENEWAL_TIMEOUT, session.client.batch_execute("SELECT pg_advisory_unlock_all()"))
                .ok();
        }
    }

    /// The edition of the master that holds the lease, if any does.
    pub fn lessee(&self) -> Result<Option<String>> {
        let sql = format!(
            "SELECT split_part(application_name, ' ', 3) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND classid = {LOCKS} AND objid = {MASTER} AND objsubid = 2
            AND datname = current_database()"
        );
        // A standby must not be stuck here when its turn comes.
        let row =
            self.with(|session| session.wait(RENEWAL_TIMEOUT, session.client.query_typed(&sql, &[])))?.pop();
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }
}

impl Database for Postgres {
    fn format(&self) -> Result<Option<usize>> {
        let tables = "SELECT coalesce(string_agg(tablename, ' '), '') FROM pg_tables WHERE schemaname = 'morhub_store'";
        match self.text(tables)?.unwrap_or_default() {
            tables if tables.is_empty() => Ok(None),
            tables if !tables.split(' ').any(|table| table == "format") => Err(Error::Foreign),
            _ => self
                .text("SELECT version::text FROM format")?
                .and_then(|text| text.parse().ok())
                .map(Some)
                .ok_or(Error::Foreign),
        }
    }

    /// Making a schema takes a right that using one does not.
    fn prepare(&self) -> Result<()> {
        match self.text("SELECT '' FROM pg_namespace WHERE nspname = 'morhub_store'")? {
            None => self.with(|session| session.script("CREATE SCHEMA morhub_store")),
            Some(_) => Ok(()),
        }
    }

    fn migrate(&self, script: &str, format: usize) -> Result<()> {
        let spellings = [
            (" STRICT, WITHOUT ROWID", ""),
            (" STRICT", ""),
            ("INTEGER", "bigint"),
            ("BLOB", "bytea"),
            ("TEXT", "text COLLATE \"C\""),
        ];
        let script =
            spellings.iter().fold(script.to_owned(), |script, (word, own)| script.replace(word, own));
        self.with(|session| {
            session.script(&format!(
                "{script}; CREATE TABLE IF NOT EXISTS format (version int NOT NULL); DELETE FROM format;
                INSERT INTO format VALUES ({format})"
            ))?;
            session.script(include_str!("private.sql"))
        })
    }

    fn begin(&self, access: Access) -> Result<()> {
        // A reader, such as an export into a slow pipe, holds up nobody and may take its time.
        let sql = match access {
            Access::Write => &format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({LOCKS}, {WRITER})"
            ),
            Access::Read => {
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0"
            }
        };
        self.with(|session| session.script(sql)).map(|()| self.in_transaction.set(true))
    }

    fn commit(&self) -> Result<()> {
        let ended = self.with(|session| session.script("COMMIT"));
        self.in_transaction.set(false);
        ended
    }

    fn roll_back(&self) -> Result<()> {
        // The server has rolled back the transaction of a session that was dropped.
        let is_open = self.session.borrow().is_some();
        let ended = if is_open { self.with(|session| session.script("ROLLBACK")) } else { Ok(()) };
        self.in_transaction.set(false);
        ended
    }

    fn execute(&self, sql: &str, cells: &[Cell]) -> Result<()> {
        self.with(|session| {
            let statement = session.prepare_next(sql)?;
            session.unsent.push((statement, encode(cells)));
            if self.in_transaction.get() && session.unsent.len() < PIPELINE {
                Ok(())
            } else {
                session.send(async |_| Ok(()))
            }
        })
    }

    fn insert(&self, insert: &'static Insert, cells: &[Cell]) -> Result<()> {
        if self.in_transaction.get() {
            self.with(|session| session.gather(insert, cells))
        } else {
            self.execute(insert.sql, cells)
        }
    }

    fn query(&self, sql: &str, cells: &[Cell], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.with(|session| {
            let statement = session.prepare_next(sql)?;
            let mut stream =
                Box::pin(session.send(async |client| client.query_raw(&statement, encode(cells)).await)?);
            loop {
                let rows: Vec<_> = session.wait(TIMEOUT, stream.by_ref().take(PIPELINE).try_collect())?;
                rows.iter().try_for_each(|row| visit(Row(&decode(row)?)))?;
                if rows.len() < PIPELINE {
                    return Ok(());
                }
            }
        })
    }
}
