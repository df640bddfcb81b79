//! The dialect of SQLite. It leaves the file's journal mode alone, and all that it puts in the file can be
//! read and run by the application's own SQLite, however old.

mod describe;
mod removals;
mod syntax;
mod triggers;
mod turns;

use crate::connector::{Cause, Refusal};
use crate::connectors::sql::{Done, Execute, Fault, FileCopy, Param, Statement, Transact};
use crate::mapping::Native;
use crate::{Error, Result};
use morhub_schemas::Digest;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, ffi, params_from_iter};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use turns::Turns;

const FATAL_MEMORY: Duration = Duration::from_secs(5);

/// The writes that an application's `RAISE(ROLLBACK)` has answered by ending the whole transaction. While the
/// transaction is run again, they are refused without being tried.
struct FatalWrites {
    /// By the hash of the statement.
    refusals: HashMap<Digest, Refusal>,
    last: Instant,
}

pub struct Sqlite {
    connection: Connection,
    /// The path that was opened, and the inode that it led to.
    file: Option<(PathBuf, Option<u64>)>,
    fatal: Option<FatalWrites>,
    turns: Turns,
    removed: removals::Counters,
}

impl Sqlite {
    /// Opens an application's file. A missing one is never created.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_file() {
            return Err(Error::Unavailable(format!(
                "there is no database file {}; correct the system's `url`",
                path.display()
            )));
        }
        let file = Some((path.to_owned(), inode(path)));
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        Ok(Self { file, ..Self::new(connection)? })
    }

    pub fn new(mut connection: Connection) -> Result<Self> {
        connection.busy_timeout(Duration::from_secs(2))?;
        connection.set_prepared_statement_cache_capacity(256);
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
        let removed = removals::Counters::attach(&mut connection)?;
        Ok(Self { connection, file: None, fatal: None, turns: Turns::new(Instant::now()), removed })
    }

    #[expect(unsafe_code, reason = "rusqlite does not wrap sqlite3_db_status")]
    fn breaks_deferred_key(&self) -> bool {
        let mut broken = 0;
        let mut unused = 0;
        // SAFETY: the handle is valid while `self.connection` lives, and both pointers are to locals.
        unsafe {
            ffi::sqlite3_db_status(
                self.connection.handle(),
                ffi::SQLITE_DBSTATUS_DEFERRED_FKS,
                &raw mut broken,
                &raw mut unused,
                0,
            );
        }
        broken != 0
    }
}

impl Execute for Sqlite {
    fn run_within(&mut self, statement: &Statement, max_bytes: usize) -> Result<Done, Fault> {
        let mut prepared = self.connection.prepare_cached(&statement.sql).map_err(fault)?;
        let width = prepared.column_count();
        let rows = prepared.query_map(params_from_iter(&statement.params), |row| {
            (0..width).map(|at| row.get_ref(at).map(native)).collect()
        });
        let mut done = Done::default();
        for row in rows.map_err(fault)? {
            if done.add(row.map_err(fault)?, max_bytes).is_break() {
                break;
            }
        }
        Ok(done)
    }

    fn run_write(&mut self, statement: &Statement) -> Result<Done, Fault> {
        if self.fatal.as_ref().is_some_and(|fatal| fatal.last.elapsed() > FATAL_MEMORY) {
            self.fatal = None;
        }
        if let Some(refusal) =
            self.fatal.as_ref().and_then(|fatal| fatal.refusals.get(&Digest::of(statement)))
        {
            return Err(Fault::Refused(refusal.clone()));
        }
        match self.run(statement) {
            Err(Fault::Refused(refusal)) if self.connection.is_autocommit() => {
                let mut refusals = self.fatal.take().map(|fatal| fatal.refusals).unwrap_or_default();
                refusals.insert(Digest::of(statement), refusal);
                self.fatal = Some(FatalWrites { refusals, last: Instant::now() });
                Err(Error::Again.into())
            }
            // It would fail the commit, and all other rows with it.
            Ok(_) if self.breaks_deferred_key() => Err(Fault::Refused(Refusal {
                cause: Cause::Other,
                message: "FOREIGN KEY constraint failed".into(),
            })),
            outcome => outcome,
        }
    }

    fn script(&mut self, sql: &str) -> Result<(), Fault> {
        self.run(&sql.into())?;
        Ok(())
    }

    fn copy_into(&mut self, file: &Path) -> Result<FileCopy> {
        self.query(Statement::with("VACUUM INTO ?", &[&file.to_string_lossy()]))?;
        Ok(FileCopy::Made)
    }
}

impl Transact for Sqlite {
    const EXCLUSIVE: bool = true;

    fn begin(&mut self) -> Result<()> {
        if self.is_shared() {
            std::thread::sleep(self.turns.next().saturating_duration_since(Instant::now()));
        }
        self.script("BEGIN IMMEDIATE")?;
        self.turns.begin(Instant::now());
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT")?;
        self.turns.end(Instant::now());
        Ok(())
    }

    fn roll_back(&mut self) -> Result<()> {
        if !self.connection.is_autocommit() {
            self.script("ROLLBACK")?;
            self.turns.end(Instant::now());
        }
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.file.is_some()
    }

    fn must_give_way(&mut self) -> Result<bool> {
        let version = self.query_integer("PRAGMA data_version")?;
        Ok(self.turns.must_give_way(version.unwrap_or(0), Instant::now()))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let remedy = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => return Self::Busy,
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                "; morhub must be able to write the file and its folder"
            }
            Some(ErrorCode::NotADatabase) => "; correct the system's `url`",
            Some(ErrorCode::DiskFull) => "; free some space",
            _ => "",
        };
        Self::Unavailable(format!("{error}{remedy}"))
    }
}

fn fault(error: rusqlite::Error) -> Fault {
    let (failure, message) = match &error {
        rusqlite::Error::SqliteFailure(failure, _) => (failure, error.to_string()),
        rusqlite::Error::SqlInputError { error: failure, msg, .. } => (failure, msg.clone()),
        _ => return Fault::Error(error.into()),
    };
    let cause = match (failure.code, failure.extended_code.get()) {
        (_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY) => Cause::Unique,
        (_, ffi::SQLITE_CONSTRAINT_NOTNULL) => Cause::Missing,
        (
            ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig | ErrorCode::Unknown,
            _,
        ) => Cause::Other,
        _ => return Fault::Error(error.into()),
    };
    Fault::Refused(Refusal { cause, message })
}

impl ToSql for Param {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::One(Native::Null) | Self::Many(_) => ValueRef::Null,
            Self::One(Native::Integer(number)) => ValueRef::Integer(*number),
            Self::One(Native::Real(number)) => ValueRef::Real(*number),
            Self::One(Native::Text(text)) => ValueRef::Text(text.as_bytes()),
            Self::One(Native::Garbled(bytes)) => ValueRef::Text(bytes),
            Self::One(Native::Bytes(bytes)) => ValueRef::Blob(bytes),
        };
        value.to_sql(assign)
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}

fn native(value: ValueRef) -> Native {
    match value {
        ValueRef::Null => Native::Null,
        ValueRef::Integer(number) => Native::Integer(number),
        ValueRef::Real(number) => Native::Real(number),
        ValueRef::Text(bytes) => Native::text(bytes),
        ValueRef::Blob(bytes) => Native::Bytes(bytes.to_vec()),
    }
}
