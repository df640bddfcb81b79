//! Writes to an application's tables: many rows to a statement where the database can, and fewer until a
//! refusal is pinned on one.

mod prepared;
mod statement;
mod stride;

pub use prepared::Spellings;

use super::meter::Gauge;
use super::{Dialect, Done, Fault, Verb, read};
use crate::connector::{Cause, Refusal, Write, Written};
use crate::mapping::{Native, Row, Table, native_id};
use crate::{Error, Result};
use prepared::{Prepared, prepare};
use statement::statement;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};
use stride::Stride;

/// After waiting this long for the application's locks, the rest of a batch is left for later.
const MAX_WAITING: Duration = Duration::from_millis(400);
/// A statement that begins before the deadline gets at least this long.
const LEAST_TIME: Duration = Duration::from_millis(300);
const UNTOLD_KEY: &str = "; MySQL does not tell a key that a trigger or other columns make, so give one with `insert` in \
    the map, and have any trigger keep a key that is given";

/// The key of each row that one statement has written, or why it has written none.
type Keys = Result<Vec<Row>, Refusal>;

fn refusal(cause: Cause, message: impl Into<String>) -> Keys {
    Err(Refusal { cause, message: message.into() })
}

/// The parts of the connector that a write needs.
pub struct Writer<'a, D> {
    pub db: &'a mut D,
    pub spellings: &'a mut Spellings,
    pub gauge: &'a mut Gauge,
}

impl<D: Dialect> Writer<'_, D> {
    pub fn write_all(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let mut prepared = prepare(self.db, self.spellings, table, writes)?;
        if D::ARRAYS {
            prepared.sort_by(|a, b| (a.verb, &a.columns).cmp(&(b.verb, &b.columns)));
        }
        // The order in which one statement changes keys is the database's, so those go one by one.
        let alike = |a: &Prepared, b: &Prepared| {
            D::ARRAYS && a.verb == b.verb && a.columns == b.columns && !a.changes_key(table)
        };
        let policy = self.db.conflict_policy(table)?;
        let mut written = BTreeMap::new();
        let mut waited = Duration::ZERO;
        for mut rest in prepared.chunk_by(alike) {
            let mut stride = Stride::new(rest.len());
            while !rest.is_empty() {
                if let Some(refusal) = self.reason_to_stop(waited) {
                    note_outcome(&mut written, rest, Err(refusal));
                    break;
                }
                let (group, after) = rest.split_at(stride.rows().min(rest.len()));
                let started = Instant::now();
                let outcome = self.attempt(table, group, policy)?;
                if let Err(refusal) = &outcome {
                    if refusal.cause == Cause::Locked {
                        waited += started.elapsed();
                        self.gauge.count_wait(started.elapsed());
                    }
                    stride.note_refusal(group.len());
                    if group.len() > 1 {
                        continue;
                    }
                } else {
                    stride.note_success();
                }
                note_outcome(&mut written, group, outcome);
                rest = after;
            }
        }
        let done = prepared.iter().filter(|write| written[&write.at].is_ok());
        for at in BTreeSet::from_iter(done.flat_map(|write| &write.columns)) {
            self.db.skip_numbers(table, &table.columns[*at])?;
        }
        Ok(written.into_values().collect())
    }

    /// Why the rest of a batch is left for later, after it has `waited` this long for locks.
    fn reason_to_stop(&self, waited: Duration) -> Option<Refusal> {
        if waited >= MAX_WAITING {
            Some(Refusal { cause: Cause::Locked, message: "it is locked".into() })
        } else if self.gauge.time_left() == Some(Duration::ZERO) {
            Some(Refusal { cause: Cause::Later, message: "its transaction has had its time".into() })
        } else {
            None
        }
    }

    /// Does all of the writes, which have one shape, or none of them.
    fn attempt(&mut self, table: &Table, writes: &[Prepared], policy: &str) -> Result<Keys> {
        let statement = statement(self.db, table, writes, policy);
        let time_limit = match self.gauge.time_left() {
            Some(time_left) if writes.len() > 1 => Some(time_left.max(LEAST_TIME)),
            _ => None,
        };
        let must_be_logged = writes[0].verb == Verb::Delete || writes[0].changes_key(table);
        self.db.before_write(if must_be_logged { None } else { Some(table) }, time_limit)?;
        let keys = match self.db.run_write(&statement) {
            Ok(done) => self.check(table, writes, done)?,
            Err(Fault::Refused(refusal)) => Err(refusal),
            Err(Fault::Error(error)) => return Err(error),
        };
        if keys.is_ok() {
            self.db.after_write()?;
        } else {
            self.db.undo_savepoint()?;
        }
        Ok(keys)
    }

    /// Refuses what the database did otherwise than asked.
    fn check(&mut self, table: &Table, writes: &[Prepared], done: Done) -> Result<Keys> {
        let first = &writes[0];
        let returned = self.db.can_return(first.verb);
        let rows_hit = if returned { done.rows.len() } else { done.found as usize };
        if rows_hit != writes.len() {
            return Ok(refusal(
                Cause::Other,
                "the write did not hit exactly one row; a trigger may be ignoring it",
            ));
        }
        if first.verb != Verb::Insert && !first.changes_key(table) {
            let ids = HashSet::<_>::from_iter(writes.iter().map(|write| native_id(write.key)));
            if !done.rows.iter().all(|key| ids.contains(&native_id(key))) {
                return Ok(refusal(Cause::Other, "a trigger changed the row's key"));
            }
            return Ok(Ok(writes.iter().map(|write| write.key.to_vec()).collect()));
        }
        let part = |at: usize| {
            let given = first.columns.iter().position(|column| *column == at).map(|cell| &first.values[cell]);
            let number = if table.columns[at].is_numbered { done.number.as_ref() } else { None };
            given.or(first.key.get(at)).or(number).cloned().unwrap_or_default()
        };
        let keys = if returned { done.rows.clone() } else { vec![(0..table.key_len).map(part).collect()] };
        let untold = if !returned && first.verb == Verb::Insert { UNTOLD_KEY } else { "" };
        let Some(ids) = keys.iter().map(|key| native_id(key)).collect::<Option<Vec<_>>>() else {
            return Ok(refusal(
                Cause::Missing,
                format!("its key ({}) would be NULL{untold}", table.key_names().join(", ")),
            ));
        };
        let rows = match first.verb {
            Verb::Insert => read::rows(self.db, self.gauge, table, &table.key_places(), &ids, ""),
            _ => read::keys(self.db, table, &ids, ""),
        };
        let rows = match rows {
            Err(Error::Unavailable(cause)) if table.map.filter.is_some() => {
                return Ok(refusal(
                    Cause::Other,
                    format!("the map's `where` would fail for the row ({cause})"),
                ));
            }
            rows => rows?,
        };
        let stored = |row: &Vec<Native>| row[..table.key_len].to_vec();
        let keys = if returned { keys } else { rows.iter().map(stored).collect() };
        let found = HashSet::<_>::from_iter(rows.iter().filter_map(|row| table.id_of(row)));
        let are_all_there = keys.len() == writes.len()
            && keys.iter().all(|key| native_id(key).is_some_and(|id| found.contains(&id)));
        Ok(if !are_all_there {
            refusal(Cause::Other, format!("a trigger removed the row or changed its key{untold}"))
        } else if first.verb == Verb::Insert && !rows.iter().all(|row| table.includes(row)) {
            refusal(Cause::Missing, "the new row would not meet the map's `where`")
        } else if first.verb == Verb::Insert && rows.iter().any(|row| table.is_soft_deleted(row)) {
            refusal(Cause::Missing, "the new row would hold the values of `on_delete`")
        } else {
            Ok(keys)
        })
    }
}

/// Gives each of the `writes` its part of their statement's outcome, under its place in the batch.
fn note_outcome(written: &mut BTreeMap<usize, Written>, writes: &[Prepared], outcome: Keys) {
    match outcome {
        Ok(keys) => written.extend(writes.iter().zip(keys).map(|(write, key)| (write.at, Ok(key)))),
        Err(refusal) => written.extend(writes.iter().map(|write| (write.at, Err(refusal.clone())))),
    }
}
