//! The links and records of one batch of requests. They are read together before the batch, changed in memory, and each
//! record is written once after it.
//!
//! [`Links`](super::links::Links) and [`Records`](super::records::Records) look here first. What a request needs beyond
//! its own row and record, such as a match, they still read and write as it comes.

use super::database::{Cell, Row};
use super::{Store, key};
use crate::Result;
use crate::rules::record::Record;
use morhub_schemas::{NativeId, RecordId};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// How many links or records one statement reads at most.
const MAX_READ: usize = 256;
/// A record that is longer than this is read and written by itself, which bounds a batch's memory.
const MAX_RECORD_LENGTH: usize = 4096;

#[derive(Default)]
pub(super) struct Batch {
    system: String,
    /// By type and row, as the store spells that. `None` for a row that has no link.
    links: HashMap<String, HashMap<String, Option<RecordId>>>,
    records: HashMap<RecordId, Record>,
    changed: BTreeSet<RecordId>,
}

impl Batch {
    /// `None` for a row that is not of the batch.
    pub(super) fn link(
        &mut self,
        system: &str,
        type_name: &str,
        row: &NativeId,
    ) -> Option<&mut Option<RecordId>> {
        if system != self.system {
            return None;
        }
        self.links.get_mut(type_name)?.get_mut(&*key(&row.0))
    }

    pub(super) fn record(&self, id: RecordId) -> Option<&Record> {
        self.records.get(&id)
    }

    /// Keeps a changed record until the batch is written. One that is not of the batch is handed back.
    pub(super) fn keep(&mut self, record: Record) -> Option<Record> {
        let Some(kept) = self.records.get_mut(&record.id) else { return Some(record) };
        self.changed.insert(record.id);
        *kept = record;
        None
    }
}

impl Store {
    /// Does the `work` of a system's requests about these rows, each given with its type. A transaction is open.
    pub(crate) fn in_batch<'r, T>(
        &self,
        system: &str,
        rows: impl Iterator<Item = (&'r str, &'r NativeId)>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        debug_assert!(self.in_transaction.get(), "an error drops the batch by rolling back");
        let batch = read(self, system, rows)?;
        self.batch.replace(batch);
        let outcome = work()?;
        self.end_batch()?;
        Ok(outcome)
    }

    /// Writes the records that have changed. From then on the database has all that there is.
    pub(super) fn end_batch(&self) -> Result<()> {
        let mut batch = self.batch.take();
        for id in batch.changed {
            if let Some(record) = batch.records.remove(&id) {
                self.records().put(record)?;
            }
        }
        Ok(())
    }
}

fn read<'r>(
    store: &Store,
    system: &str,
    rows: impl Iterator<Item = (&'r str, &'r NativeId)>,
) -> Result<Batch> {
    let mut by_type = BTreeMap::<_, BTreeSet<_>>::new();
    for (type_name, row) in rows {
        by_type.entry(type_name).or_default().insert(key(&row.0));
    }
    let mut batch = Batch { system: system.to_owned(), ..Batch::default() };
    let mut linked = BTreeSet::new();
    for (type_name, rows) in by_type {
        let mut links = HashMap::new();
        for rows in Vec::from_iter(rows.iter().map(|row| Cell::Text(row))).chunks(MAX_READ) {
            let (parameters, cells) = list_after(&[type_name.into(), system.into()], rows);
            let wanted =
                Vec::from_iter(parameters.iter().map(|row| format!("(CAST({row} AS text))"))).join(", ");
            // For a list after `IN`, PostgreSQL would read all of a system's links until it has analysed them.
            let sql = format!(
                "WITH wanted (id) AS (VALUES {wanted})
                SELECT id, (SELECT record FROM links WHERE type = ?1 AND system = ?2 AND native_id = wanted.id)
                FROM wanted WHERE id IS NOT NULL"
            );
            for (row, id) in store.all(&sql, &cells, link)? {
                links.insert(row, id);
                linked.extend(id);
            }
        }
        batch.links.insert(type_name.to_owned(), links);
    }
    let mut unread = Vec::new();
    for id in &linked {
        match store.records().recent(*id) {
            Some(record) => _ = batch.records.insert(*id, record),
            None => unread.push(Cell::from(id)),
        }
    }
    for ids in unread.chunks(MAX_READ) {
        let (parameters, cells) = list_after(&[], ids);
        let list = parameters.join(", ");
        let sql = format!(
            "SELECT state FROM records WHERE id IN ({list}) AND octet_length(state) <= {MAX_RECORD_LENGTH}"
        );
        // A damaged record is left out, so that it fails only the request that reads it.
        let records = store.all(&sql, &cells, |row| Ok(row.json::<Record>(0).ok()))?;
        batch.records.extend(records.into_iter().flatten().map(|record| (record.id, record)));
    }
    Ok(batch)
}

fn link(row: Row) -> Result<(String, Option<RecordId>)> {
    let record = if row.is_null(1) { None } else { Some(row.record(1)?) };
    Ok((row.text(0)?.to_owned(), record))
}

/// The parameters for a list of `items` that follow the `first` ones, and the cells of both. The list is filled up to a
/// power of two with NULLs, so that few statements have to be prepared.
fn list_after<'c>(first: &[Cell<'c>], items: &[Cell<'c>]) -> (Vec<String>, Vec<Cell<'c>>) {
    let mut cells = [first, items].concat();
    cells.resize(first.len() + items.len().next_power_of_two(), Cell::Null);
    let parameters = Vec::from_iter((first.len()..cells.len()).map(|at| format!("?{}", at + 1)));
    (parameters, cells)
}
