//! The connector for an application's SQLite file. It leaves the file's journal mode alone, and its
//! triggers run in the application's own SQLite, however old.

mod describe;
mod notes;
mod triggers;
mod write;

use crate::connector::{
    Change, Connector, Description, Note, Reference, Row, Shelf, Transact, Which, Write, Written,
};
use crate::mapping::{Class, Column, Spelling, Table};
use crate::native::{Native, native_id};
use crate::{Error, Result};
use morhub_schemas::{NativeId, Value};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The most values in one `IN` list.
const LIST_LEN: usize = 1024;

pub struct Sqlite {
    connection: Connection,
    /// The path that was opened, and the inode that it led to.
    file: Option<(PathBuf, Option<u64>)>,
    /// How each column spells its times, once it has shown one.
    spellings: HashMap<(String, String), Spelling>,
    fatal_writes: write::FatalWrites,
    /// When the open transaction began, and when the next may. `None` where nobody else needs the lock.
    turns: Option<(Instant, Instant)>,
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
        Ok(Self { file, turns: Some((Instant::now(), Instant::now())), ..Self::new(connection)? })
    }

    pub fn new(connection: Connection) -> Result<Self> {
        connection.busy_timeout(Duration::from_secs(2))?;
        connection.set_prepared_statement_cache_capacity(256);
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
        Ok(Self {
            connection,
            file: None,
            spellings: HashMap::new(),
            fatal_writes: write::FatalWrites::default(),
            turns: None,
        })
    }

    fn execute(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }

    fn query<'p>(
        &self,
        sql: &str,
        params: impl IntoIterator<Item = &'p Native>,
    ) -> rusqlite::Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let width = statement.column_count();
        let rows = statement.query_map(params_from_iter(params), |row| {
            (0..width).map(|at| row.get_ref(at).map(native)).collect()
        })?;
        rows.collect()
    }

    /// Runs `select`, which ends in `WHERE` or `AND`, for the rows of `p` whose `columns` spell one of `ids`.
    fn select_by(&self, select: &str, columns: &[&Column], ids: &[NativeId]) -> Result<Vec<Row>> {
        let parts = ids.iter().filter_map(|id| id.parts(columns.len()));
        let lists = parts.map(|parts| {
            Vec::from_iter(columns.iter().zip(parts).map(|(column, part)| candidates(column, part)))
        });
        // One column can be searched for many IDs at once, which matters where it has no index.
        let searches: Vec<Vec<Vec<Native>>> = if columns.len() == 1 {
            Vec::from_iter(lists.flatten().flatten())
                .chunks(LIST_LEN)
                .map(|list| vec![list.to_vec()])
                .collect()
        } else {
            lists.collect()
        };
        let mut rows = Vec::new();
        for mut lists in searches {
            lists.iter_mut().for_each(|list| list.resize(list.len().next_power_of_two(), Native::Null));
            let tests = columns
                .iter()
                .zip(&lists)
                .map(|(column, list)| format!("p.{} IN ({})", quoted(&column.name), marks(list.len())));
            rows.extend(self.query(&format!("{select} {}", joined(tests, " AND ")), lists.iter().flatten())?);
        }
        Ok(rows)
    }
}

impl Connector for Sqlite {
    fn table_names(&mut self) -> Result<Vec<String>> {
        describe::table_names(&self.connection)
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        describe::describe(&self.connection, table)
    }

    fn schema_version(&mut self) -> Result<i64> {
        // The connection would go on reading the old file, in which nothing happens any more.
        if let Some((path, _)) = self.file.as_ref().filter(|(path, opened)| inode(path) != *opened) {
            return Err(Error::Unavailable(format!("{} was moved or replaced", path.display())));
        }
        Ok(self.connection.prepare_cached("PRAGMA schema_version")?.query_row([], |row| row.get(0))?)
    }

    fn furnish(&mut self) -> Result<()> {
        notes::furnish(&self.connection)
    }

    fn watch(&mut self, tables: &[Table]) -> Result<Vec<bool>> {
        // Both were learnt from an older schema.
        self.spellings.clear();
        self.fatal_writes = write::FatalWrites::default();
        triggers::watch(&self.connection, tables)
    }

    fn transact(&mut self, step: Transact) -> Result<()> {
        match step {
            Transact::Begin => {
                if let Some((_, next)) = self.turns {
                    std::thread::sleep(next.saturating_duration_since(Instant::now()));
                }
                self.execute("BEGIN IMMEDIATE")?;
                self.turns = self.turns.map(|(_, next)| (Instant::now(), next));
            }
            Transact::Rollback if self.connection.is_autocommit() => {}
            Transact::Commit | Transact::Rollback => {
                self.execute(if step == Transact::Commit { "COMMIT" } else { "ROLLBACK" })?;
                // SQLite's waiting writers poll for the lock. Without a pause they could miss every gap.
                self.turns = self.turns.map(|(began, _)| (began, Instant::now() + began.elapsed() / 4));
            }
            Transact::Try => self.execute("SAVEPOINT morhub")?,
            Transact::Keep => self.execute("RELEASE morhub")?,
            Transact::Undo => {
                self.execute("ROLLBACK TO morhub").and_then(|()| self.execute("RELEASE morhub"))?
            }
        }
        Ok(())
    }

    fn has_changes(&mut self) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM morhub_log LIMIT 1")?.exists([])?)
    }

    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        triggers::take_changes(&self.connection, limit)
    }

    fn rows(&mut self, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<Row>> {
        let select = format!(
            "SELECT {} FROM {} p WHERE",
            names("p.", &table.columns[..table.watched_len]),
            quoted(&table.name)
        );
        self.select_by(&select, &Vec::from_iter(by.iter().map(|at| &table.columns[*at])), ids)
    }

    fn keys(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Vec<Native>>> {
        let key = names("p.", table.key());
        let past = after.map(|after| format!("AND ({key}) > ({})", marks(after.len()))).unwrap_or_default();
        let sql = format!(
            "SELECT {key} FROM {} p WHERE NOT ({}) {past} ORDER BY {key} LIMIT {limit}",
            quoted(&table.name),
            keyless(table)
        );
        Ok(self.query(&sql, after.into_iter().flatten())?)
    }

    fn count_keyless(&mut self, table: &Table) -> Result<i64> {
        let sql = format!("SELECT count(*) FROM {} p WHERE {}", quoted(&table.name), keyless(table));
        Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
    }

    fn whole_rows(&mut self, table: &Table, keys: &[&[Native]]) -> Result<Vec<Value>> {
        let sql = format!(
            "SELECT {} FROM {} p WHERE {}",
            names("p.", &table.columns),
            quoted(&table.name),
            has_key(table)
        );
        let whole = |key: &&[Native]| Ok(table.whole(&self.query(&sql, *key)?.pop().unwrap_or_default()));
        keys.iter().map(whole).collect()
    }

    fn referred_to(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashSet<NativeId>> {
        let pairs = reference
            .to
            .iter()
            .zip(&reference.columns)
            .map(|(to, from)| format!("p.{} = c.{}", quoted(to), quoted(from)));
        let key = names("p.", table.key());
        let other = if reference.table == table.name {
            format!("({key}) IS NOT ({}) AND", names("c.", table.key()))
        } else {
            String::new()
        };
        let (parent, child, on) = (quoted(&table.name), quoted(&reference.table), joined(pairs, " AND "));
        let select = format!("SELECT DISTINCT {key} FROM {parent} p JOIN {child} c ON {on} WHERE {other}");
        Ok(self
            .select_by(&select, &Vec::from_iter(table.key()), ids)?
            .iter()
            .filter_map(|key| native_id(key))
            .collect())
    }

    fn write(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        self.write_all(table, writes)
    }

    fn read_notes(&mut self, shelf: Shelf, which: Which) -> Result<Vec<Note>> {
        notes::read(&self.connection, shelf, which)
    }

    fn write_notes(&mut self, shelf: Shelf, put: &[Note], remove: &[String]) -> Result<()> {
        notes::write(&self.connection, shelf, put, remove)
    }

    fn trim_notes(&mut self, shelf: Shelf, last: &str) -> Result<()> {
        self.connection
            .prepare_cached(&format!("DELETE FROM {} WHERE name <= ?", shelf.table()))?
            .execute([last])?;
        Ok(())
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

impl ToSql for Native {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Garbled(bytes) => ValueRef::Text(bytes),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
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

/// The values that are spelled `part` in an ID. A column of SQLite's can hold any of them.
fn candidates(column: &Column, part: String) -> Vec<Native> {
    let number = Some(Native::number(&part)).filter(|number| !matches!(number, Native::Text(_)));
    if let (Class::Number, Some(number)) = (column.class, &number) {
        return vec![number.clone()];
    }
    let binary =
        hex::decode(&part).into_iter().flat_map(|bytes| [Native::text(&bytes), Native::Bytes(bytes)]);
    let binary = binary.filter(|value| !matches!(value, Native::Text(_)));
    binary.chain(number.filter(|_| column.class == Class::Other)).chain([Native::Text(part)]).collect()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

/// Qualified names are used wherever SQL allows: SQLite takes an unknown bare one for a string.
fn names(prefix: &str, columns: &[Column]) -> String {
    joined(columns.iter().map(|column| format!("{prefix}{}", quoted(&column.name))), ", ")
}

fn marks(count: usize) -> String {
    vec!["?"; count].join(", ")
}

fn has_key(table: &Table) -> String {
    joined(table.key().iter().map(|column| format!("{} = ?", quoted(&column.name))), " AND ")
}

fn keyless(table: &Table) -> String {
    joined(table.key().iter().map(|column| format!("p.{} IS NULL", quoted(&column.name))), " OR ")
}
