//! What one batch of requests will ask of the store. It is read ahead, a table at a time, and kept in step with what
//! the batch writes. Each record is changed in memory, and written once at the end. A query that is not by ID ends the
//! batch early, and what follows goes straight to the database.
//!
//! The views look here first, and ask the database for whatever has not been read ahead. So reading ahead changes
//! nothing but the number of statements.

use super::Store;
use super::database::{Cell, Row};
use super::stored_record::StoredRecord;
use crate::Result;
use foldhash::HashMap;
use morhub_schemas::RecordId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// How many keys one statement looks up at most.
pub(super) const MAX_READ: usize = 256;

#[derive(Default)]
pub(super) struct Batch {
    /// By row. `None` for a row that has no link.
    pub links: Answers<Option<RecordId>>,
    pub closed_links: Answers<Option<RecordId>>,
    /// By subject.
    pub problems: Answers<Presence>,
    /// By request ID, with an empty type.
    pub results: Answers<Presence>,
    /// By key: all its records.
    pub lookups: HashMap<String, BTreeSet<RecordId>>,
    pub records: HashMap<RecordId, Member>,
    pub numbers: HashMap<String, i64>,
}

/// Whether the database has anything under a key. Mostly it has not, and need not be asked again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Present,
    Absent,
}

/// One of the batch's records.
#[derive(Clone)]
pub(super) enum Member {
    /// The store has no record with this ID.
    Absent,
    Read(Arc<StoredRecord>),
    /// The database still has it as it was.
    Changed(Arc<StoredRecord>),
}

/// By system, type and key.
pub(super) struct Answers<T>(BTreeMap<String, BTreeMap<String, HashMap<String, T>>>);

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy> Answers<T> {
    pub fn add(&mut self, system: &str, type_name: &str, answers: impl IntoIterator<Item = (String, T)>) {
        self.0.entry(system.to_owned()).or_default().entry(type_name.to_owned()).or_default().extend(answers);
    }

    /// `None` if it has not been read ahead.
    pub fn get(&self, system: &str, type_name: &str, key: &str) -> Option<T> {
        self.0.get(system)?.get(type_name)?.get(key).copied()
    }

    /// Follows a write, if its key has been read ahead.
    pub fn update(&mut self, system: &str, type_name: &str, key: &str, answer: T) {
        if let Some(known) = self.0.get_mut(system).and_then(|types| types.get_mut(type_name)?.get_mut(key)) {
            *known = answer;
        }
    }
}

impl Store {
    /// Does the `work` of a batch of requests, which begins by reading ahead. A transaction is open.
    pub(crate) fn in_batch<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        debug_assert!(self.in_transaction.get(), "an error drops the batch by rolling back");
        self.end_batch()?;
        self.batch.replace(Some(Batch::default()));
        let outcome = work()?;
        self.end_batch()?;
        Ok(outcome)
    }

    /// Writes the records that have changed. From then on the database has all that there is.
    pub(super) fn end_batch(&self) -> Result<()> {
        let Some(batch) = self.batch.take() else { return Ok(()) };
        let mut changed = Vec::new();
        for member in batch.records.into_values() {
            if let Member::Changed(record) = member {
                changed.push(record);
            }
        }
        // This is their order on disk.
        changed.sort_by_cached_key(|record| record.place);
        changed.into_iter().try_for_each(|record| self.records().write(record))
    }

    /// What `look` finds in the open batch, if there is one.
    pub(super) fn ask_batch<T>(&self, look: impl FnOnce(&Batch) -> Option<T>) -> Option<T> {
        self.batch.borrow().as_ref().and_then(look)
    }

    pub(super) fn tell_batch(&self, change: impl FnOnce(&mut Batch)) {
        if let Some(batch) = &mut *self.batch.borrow_mut() {
            change(batch);
        }
    }

    /// Looks up many keys at once, and returns what `read` makes of each key's row, in the order of the keys.
    /// `subqueries` are that row's columns. They call the key `wanted.id`, and the `first` cells `?1`, `?2` and so on.
    pub(super) fn look_up<T>(
        &self,
        subqueries: &str,
        first: &[Cell],
        keys: &[impl AsRef<str>],
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut answers = Vec::with_capacity(keys.len());
        for keys in keys.chunks(MAX_READ) {
            let (parameters, cells) = list_after(first, keys.iter().map(|key| Cell::Text(key.as_ref())));
            let row = |(place, parameter)| format!("({place}, CAST({parameter} AS text))");
            let wanted = Vec::from_iter(parameters.iter().enumerate().map(row)).join(", ");
            // For a list after `IN`, PostgreSQL would read all of a system's rows until it has analysed the table.
            let sql = format!(
                "WITH wanted (place, id) AS (VALUES {wanted})
                SELECT {subqueries} FROM wanted WHERE id IS NOT NULL ORDER BY place"
            );
            answers.extend(self.all(&sql, &cells, &read)?);
        }
        Ok(answers)
    }
}

/// Reads a subquery that gives a row or none.
pub(super) fn presence(row: Row) -> Result<Presence> {
    Ok(if row.is_null(0) { Presence::Absent } else { Presence::Present })
}

/// The parameters for a list of `items` that follow the `first` ones, and the cells of both. The list is filled up to a
/// power of four with NULLs, so that few statements have to be prepared.
pub(super) fn list_after<'c>(
    first: &[Cell<'c>],
    items: impl ExactSizeIterator<Item = Cell<'c>>,
) -> (Vec<String>, Vec<Cell<'c>>) {
    let mut length = 1;
    while length < items.len() {
        length *= 4;
    }
    let mut cells = Vec::from_iter(first.iter().copied().chain(items));
    cells.resize(first.len() + length, Cell::Null);
    let parameters = Vec::from_iter((first.len()..cells.len()).map(|at| format!("?{}", at + 1)));
    (parameters, cells)
}
