//! Writes to an application's tables: many rows to a savepoint, and fewer until a refusal is pinned on one. Those rows
//! take one statement where the database has arrays, and else a few rows each or one.

mod bundle;
mod keys;
mod prepared;
mod statement;
mod stride;
mod view;

pub use prepared::Spellings;

use super::meter::Gauge;
use super::{Dialect, Fault, Verb};
use crate::Result;
use crate::connector::{Cause, Refusal, Write, Written};
use crate::mapping::{Row, Table};
use bundle::Bundling;
use prepared::{Prepared, prepare};
use statement::statement;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use stride::Stride;

/// After waiting this long for the application's locks, the rest of a batch is left for later.
const MAX_WAITING: Duration = Duration::from_millis(400);
/// A statement that begins before the deadline gets at least this long.
const LEAST_TIME: Duration = Duration::from_millis(300);

/// The key of each row that has been written, or why none may stay.
type Keys = Result<Vec<Row>, Refusal>;

/// What has come of the writes in one savepoint.
enum Outcome {
    /// The first writes stay. That is all of them, unless the time ran out or the next statement was refused.
    /// `rows` is what their statements have returned.
    Kept { keys: Vec<Row>, rows: Vec<Row>, next: Option<Refusal> },
    /// None stays, because of one of the first `suspects`.
    Undone { refusal: Refusal, suspects: usize },
}

fn refusal(cause: Cause, message: impl Into<String>) -> Keys {
    Err(Refusal { cause, message: message.into() })
}

/// The parts of the connector that a write needs.
pub struct Writer<'a, D> {
    pub db: &'a mut D,
    spellings: &'a mut Spellings,
    gauge: &'a mut Gauge,
    bundling: Bundling,
    /// Rows as they are since the last writes, as far as those have returned them.
    returned: Vec<Row>,
}

impl<'a, D: Dialect> Writer<'a, D> {
    pub fn new(db: &'a mut D, spellings: &'a mut Spellings, gauge: &'a mut Gauge) -> Self {
        Self { db, spellings, gauge, bundling: Bundling::default(), returned: Vec::new() }
    }

    pub fn into_returned(self) -> Vec<Row> {
        self.returned
    }

    pub fn write_all(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let stamps = table.stamps.iter().map(|(at, setting)| (*at, setting.into())).collect();
        let mut prepared = prepare(self.db, self.spellings, table, writes, &stamps)?;
        if D::ARRAYS {
            prepared
                .sort_by(|a, b| (a.verb, &a.columns, &a.computed).cmp(&(b.verb, &b.columns, &b.computed)));
        }
        let runs = Vec::from_iter(prepared.chunk_by(|a, b| self.go_together(table, a, b)));
        let policy = self.db.conflict_policy(table)?;
        let waited_before = self.gauge.usage().waited;
        let mut written = BTreeMap::new();
        for mut rest in runs {
            let mut stride = Stride::new(rest.len());
            while !rest.is_empty() {
                if let Some(refusal) = self.reason_to_stop(self.gauge.usage().waited - waited_before) {
                    written.extend(rest.iter().map(|write| (write.at, Err(refusal.clone()))));
                    break;
                }
                let decided = match self.attempt(table, &rest[..stride.rows().min(rest.len())], policy)? {
                    Outcome::Kept { keys, rows, next } => {
                        stride.note_success();
                        if rest[0].returns_row(table) {
                            self.gauge.count_read(&rows);
                            self.returned.extend(rows);
                        } else {
                            self.returned.clear();
                        }
                        Vec::from_iter(keys.into_iter().map(Ok).chain(next.map(Err)))
                    }
                    Outcome::Undone { refusal, suspects } => {
                        stride.note_refusal(suspects);
                        if suspects == 1 { vec![Err(refusal)] } else { Vec::new() }
                    }
                };
                let (done, after) = rest.split_at(decided.len());
                written.extend(done.iter().map(|write| write.at).zip(decided));
                rest = after;
            }
        }
        let done = prepared.iter().filter(|write| written[&write.at].is_ok());
        for at in BTreeSet::from_iter(done.flat_map(|write| &write.columns)) {
            self.db.skip_numbers(table, &table.columns[*at])?;
        }
        Ok(written.into_values().collect())
    }

    /// Whether two neighbouring writes can be tried in one savepoint.
    fn go_together(&self, table: &Table, a: &Prepared, b: &Prepared) -> bool {
        // The order in which one statement changes keys is the database's, so those go one by one.
        if a.verb != b.verb || a.changes_key(table) || b.changes_key(table) {
            return false;
        }
        // Only the count of a single write shows that it has hit one row, where no index sees to that.
        if table.view.is_some() {
            return false;
        }
        if D::ARRAYS {
            return a.columns == b.columns && a.computed == b.computed;
        }
        // A trigger may do what no rollback undoes, or give a new row's key to another row before that is confirmed.
        !table.aftermath.has_triggers && self.db.may_share_savepoint(table, a.verb)
    }

    /// Why the rest of a batch is left for later, after it has `waited` this long for locks.
    fn reason_to_stop(&self, waited: Duration) -> Option<Refusal> {
        if waited >= MAX_WAITING {
            Some(Refusal::locked())
        } else if self.gauge.is_out_of_time() {
            Some(Refusal::out_of_time())
        } else {
            None
        }
    }

    /// Does the writes, which are alike, in one savepoint.
    fn attempt(&mut self, table: &Table, writes: &[Prepared], policy: &str) -> Result<Outcome> {
        let first = &writes[0];
        let time_limit = match self.gauge.time_left() {
            Some(time_left) if writes.len() > 1 => Some(time_left.max(LEAST_TIME)),
            _ => None,
        };
        let must_be_logged = first.verb == Verb::Delete || first.changes_key(table);
        self.db.before_write(if must_be_logged { None } else { Some(table) }, time_limit)?;
        if let Some(refusal) = view::refusal_before(self.db, table, first)? {
            self.db.undo_savepoint()?;
            return Ok(Outcome::Undone { refusal, suspects: 1 });
        }
        let outcome = match self.run_statements(table, writes, policy)? {
            Outcome::Kept { keys, rows, next } => {
                let suspects = keys.len();
                let confirmed = match view::refusal_after(self.db, table, first.verb, &keys)? {
                    Some(refusal) => Err(refusal),
                    None => keys::confirmed(self.db, self.gauge, table, first, keys, &rows)?,
                };
                match confirmed {
                    Ok(keys) => Outcome::Kept { keys, rows, next },
                    Err(refusal) => Outcome::Undone { refusal, suspects },
                }
            }
            undone => undone,
        };
        match outcome {
            Outcome::Kept { .. } => self.db.after_write()?,
            Outcome::Undone { .. } => self.db.undo_savepoint()?,
        }
        Ok(outcome)
    }

    /// How many of these writes, which may share a savepoint, go into the next statement.
    fn statement_len(&self, table: &Table, writes: &[Prepared]) -> usize {
        if D::ARRAYS {
            return if writes[0].has_subquery() { 1 } else { writes.len() };
        }
        self.bundling.count(writes, |write| {
            write.computed.is_empty()
                && self.db.may_share_statement(table, write.verb, &write.columns, &write.values)
        })
    }

    /// Says what is to become of the savepoint, as far as the statements themselves tell.
    fn run_statements(&mut self, table: &Table, writes: &[Prepared], policy: &str) -> Result<Outcome> {
        let mut keys = Vec::new();
        let mut rows = Vec::new();
        while keys.len() < writes.len() {
            let rest = &writes[keys.len()..];
            let writes = &rest[..self.statement_len(table, rest)];
            let suspects = keys.len() + writes.len();
            let statement = statement(self.db, table, writes, policy);
            let started = Instant::now();
            match self.db.run_write(&statement) {
                Ok(done) => {
                    match keys::told(self.db, table, writes, &done) {
                        Ok(told) => keys.extend(told),
                        Err(refusal) => {
                            self.bundling.note_refusal();
                            return Ok(Outcome::Undone { refusal, suspects });
                        }
                    }
                    rows.extend(done.rows);
                    self.bundling.note_success();
                }
                Err(Fault::Refused(refusal)) => {
                    self.bundling.note_refusal();
                    if refusal.cause == Cause::Locked {
                        self.gauge.count_wait(started.elapsed());
                    }
                    return Ok(if !keys.is_empty() && self.db.undoes_refused_statements() {
                        Outcome::Kept { keys, rows, next: (writes.len() == 1).then_some(refusal) }
                    } else {
                        Outcome::Undone { refusal, suspects }
                    });
                }
                Err(Fault::Error(error)) => return Err(error),
            }
            if self.gauge.is_out_of_time() {
                break;
            }
        }
        Ok(Outcome::Kept { keys, rows, next: None })
    }
}
