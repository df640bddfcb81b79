//! Writes to the application's tables, one savepoint each, and tells a refusal from a failure.

use super::{Sqlite, has_key, joined, names, quoted};
use crate::connector::{Cause, Cell, Connector, Refusal, Transact, Write, Written};
use crate::mapping::{Column, Spelling, Table};
use crate::native::Native;
use crate::{Error, Result};
use morhub_schemas::Digest;
use rusqlite::{ErrorCode, ffi};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Writes that an application's `RAISE(ROLLBACK)` answered by ending the whole transaction. While that is
/// run again, they are refused without being tried.
#[derive(Default)]
pub struct FatalWrites {
    refusals: HashMap<Digest, Refusal>,
    last: Option<Instant>,
}

const FATAL_MEMORY: Duration = Duration::from_secs(5);

fn refusal(cause: Cause, message: &str) -> Written {
    Err(Refusal { cause, message: message.to_owned() })
}

impl Sqlite {
    pub(super) fn write_all(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        if self.fatal_writes.last.take_if(|last| last.elapsed() > FATAL_MEMORY).is_some() {
            self.fatal_writes.refusals.clear();
        }
        // A table's own ON CONFLICT REPLACE would silently delete another row. Overriding it also overrides the
        // policies inside the application's triggers, so that is done only where needed.
        let sql = "SELECT 1 FROM sqlite_schema WHERE name = ? AND sql LIKE '%CONFLICT%'";
        let policy =
            if self.connection.prepare_cached(sql)?.exists([&table.name])? { "OR ABORT" } else { "" };
        writes.iter().map(|write| self.write_one(table, write, policy)).collect()
    }

    fn write_one(&mut self, table: &Table, write: &Write, policy: &str) -> Result<Written> {
        let (sql, params) = self.statement(table, write, policy)?;
        let identity = || Digest::of(&(&sql, &params));
        if self.fatal_writes.last.is_some()
            && let Some(refusal) = self.fatal_writes.refusals.get(&identity())
        {
            return Ok(Err(refusal.clone()));
        }
        self.transact(Transact::Try)?;
        let written = match self.query(&sql, &params) {
            Ok(keys) => self.check(table, write, keys)?,
            Err(error) => Err(refusal_for(error)?),
        };
        if let (Err(refusal), true) = (&written, self.connection.is_autocommit()) {
            self.fatal_writes.refusals.insert(identity(), refusal.clone());
            self.fatal_writes.last = Some(Instant::now());
            return Err(Error::Again);
        }
        self.transact(if written.is_ok() { Transact::Keep } else { Transact::Undo })?;
        Ok(written)
    }

    /// Refuses what SQLite let pass for now, or did otherwise than asked.
    fn check(&self, table: &Table, write: &Write, mut keys: Vec<Vec<Native>>) -> Result<Written> {
        let (Some(key), true) = (keys.pop(), keys.is_empty()) else {
            return Ok(refusal(
                Cause::Other,
                "the write did not hit exactly one row; a trigger may be ignoring it",
            ));
        };
        let exists = || format!("SELECT 1 FROM {} WHERE {}", quoted(&table.name), has_key(table));
        Ok(if self.breaks_deferred_key() {
            refusal(Cause::Other, "FOREIGN KEY constraint failed")
        } else if key.contains(&Native::Null) {
            refusal(Cause::Missing, &format!("its key ({}) would be NULL", table.key_names().join(", ")))
        } else if matches!(write, Write::Insert(_)) && self.query(&exists(), &key)?.is_empty() {
            refusal(Cause::Other, "a trigger removed the new row or changed its key")
        } else {
            Ok(key)
        })
    }

    /// A deferred foreign key would fail the commit, and all other rows with it.
    #[expect(unsafe_code, reason = "rusqlite does not wrap sqlite3_db_status")]
    fn breaks_deferred_key(&self) -> bool {
        let (mut broken, mut unused) = (0, 0);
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

    fn statement(&mut self, table: &Table, write: &Write, policy: &str) -> Result<(String, Vec<Native>)> {
        let (key, cells) = match write {
            Write::Insert(cells) => (&[][..], &cells[..]),
            Write::Update(key, cells) => (&key[..], &cells[..]),
            Write::Delete(key) => (&key[..], &[][..]),
        };
        let name = quoted(&table.name);
        let (mut columns, mut values, mut params) = (Vec::new(), Vec::new(), Vec::new());
        for (at, cell) in cells {
            let column = quoted(&table.columns[*at].name);
            values.push(match cell {
                Cell::Next if table.columns[*at].range.is_some() => {
                    format!("(SELECT coalesce(max({column}), 0) + 1 FROM {name})")
                }
                Cell::Next => format!("(SELECT coalesce(max(CAST({column} AS INTEGER)), 0) + 1 FROM {name})"),
                _ => "?".to_owned(),
            });
            params.extend(match cell {
                Cell::Value(value) => Some(value.clone()),
                Cell::Time { time, date_only } => {
                    Some(self.spelling(table, &table.columns[*at])?.spell(*time, *date_only))
                }
                Cell::Next => None,
            });
            columns.push(column);
        }
        params.extend_from_slice(key);
        let sql = match write {
            Write::Insert(_) if cells.is_empty() => format!("INSERT {policy} INTO {name} DEFAULT VALUES"),
            Write::Insert(_) => {
                format!("INSERT {policy} INTO {name} ({}) VALUES ({})", columns.join(", "), values.join(", "))
            }
            Write::Update(..) => {
                let set = joined(
                    columns.iter().zip(values).map(|(column, value)| format!("{column} = {value}")),
                    ", ",
                );
                format!("UPDATE {policy} {name} SET {set} WHERE {}", has_key(table))
            }
            Write::Delete(_) => format!("DELETE FROM {name} WHERE {}", has_key(table)),
        };
        Ok((format!("{sql} RETURNING {}", names("", table.key())), params))
    }

    fn spelling(&mut self, table: &Table, column: &Column) -> Result<Spelling> {
        let key = (table.name.clone(), column.name.clone());
        if let Some(spelling) = self.spellings.get(&key) {
            return Ok(spelling.clone());
        }
        let name = quoted(&column.name);
        let samples = self.query(
            &format!("SELECT {name} FROM {} WHERE {name} IS NOT NULL LIMIT 50", quoted(&table.name)),
            [],
        )?;
        let Some(spelling) = samples.iter().flatten().find_map(Spelling::of) else {
            return Ok(column.spelling.clone());
        };
        Ok(self.spellings.entry(key).or_insert(spelling).clone())
    }
}

/// An error that is about this write, as a refusal. One that is about the database stays an error.
fn refusal_for(error: rusqlite::Error) -> Result<Refusal> {
    let failure = match &error {
        rusqlite::Error::SqliteFailure(failure, _)
        | rusqlite::Error::SqlInputError { error: failure, .. } => failure,
        _ => return Err(error.into()),
    };
    let cause = match (failure.code, failure.extended_code.get()) {
        (_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY) => Cause::Unique,
        (_, ffi::SQLITE_CONSTRAINT_NOTNULL) => Cause::Missing,
        (
            ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig | ErrorCode::Unknown,
            _,
        ) => Cause::Other,
        _ => return Err(error.into()),
    };
    Ok(Refusal { cause, message: error.to_string() })
}
