//! The current state of each record.

use super::database::{Cell, cells};
use super::{PAGE, Store};
use crate::rules::record::Record;
use crate::{Error, Result};
use morhub_schemas::{Offset, RecordId, Udm, to_json};
use std::collections::HashMap;
use std::convert::identity;

/// The records written last. The feeds are about to need them, and need not parse them again.
#[derive(Default)]
pub(super) struct Recent([HashMap<RecordId, Record>; 2]);

impl Recent {
    const GENERATION: usize = 1500;
    const MAX_BYTES: usize = 4096;

    fn get(&self, id: RecordId) -> Option<&Record> {
        self.0.iter().find_map(|records| records.get(&id))
    }

    fn put(&mut self, record: Record, bytes: usize) {
        for records in &mut self.0 {
            records.remove(&record.id);
        }
        if self.0[0].len() >= Self::GENERATION {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        if bytes <= Self::MAX_BYTES {
            self.0[0].insert(record.id, record);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub(super) store: &'a Store,
}

impl Records<'_> {
    /// Lets `look` see a record that the store itself refers to.
    pub(crate) fn with<T>(self, id: RecordId, look: impl FnOnce(&Record) -> T) -> Result<T> {
        if let Some(record) = self.store.batch.borrow().record(id) {
            return Ok(look(record));
        }
        if let Some(record) = self.store.recent.borrow().get(id) {
            return Ok(look(record));
        }
        self.get(id).map(|record| look(&record))
    }

    /// A record that the store itself refers to.
    pub(crate) fn get(self, id: RecordId) -> Result<Record> {
        self.find(id)?.ok_or_else(|| Error::Damaged(format!("record {id} is missing")))
    }

    pub(crate) fn find(self, id: RecordId) -> Result<Option<Record>> {
        if let Some(record) = self.store.batch.borrow().record(id) {
            return Ok(Some(record.clone()));
        }
        if let Some(record) = self.recent(id) {
            return Ok(Some(record));
        }
        self.store.one("SELECT state FROM records WHERE id = ?1", cells![&id], |row| row.json(0))
    }

    /// A record that has been written lately, if it is still in memory.
    pub(super) fn recent(self, id: RecordId) -> Option<Record> {
        self.store.recent.borrow().get(id).cloned()
    }

    /// Reads records by something else than their IDs, which only the database can do.
    fn select<T>(self, sql: &str, cells: &[Cell], read: impl Fn(Record) -> T) -> Result<Vec<T>> {
        self.store.end_batch()?;
        self.store.all(sql, cells, |row| row.json(0).map(&read))
    }

    pub(crate) fn put(self, record: Record) -> Result<()> {
        debug_assert!(
            self.store.in_transaction.get(),
            "a record commits together with its entry and its links"
        );
        let Some(record) = self.store.batch.borrow_mut().keep(record) else { return Ok(()) };
        let state = to_json(&record);
        self.store.db.execute(
            "INSERT INTO records VALUES (?1, ?2, ?3, ?4) ON CONFLICT (place) DO UPDATE SET state = excluded.state",
            cells![record.first, &record.id, &record.type_name, &state],
        )?;
        self.store.recent.borrow_mut().put(record, state.len());
        Ok(())
    }

    /// The next few records in the order of their making, of one type or of all.
    pub(crate) fn after(self, type_name: Option<&str>, after: Offset) -> Result<Vec<Record>> {
        let select =
            |test| format!("SELECT state FROM records WHERE place > ?1 {test} ORDER BY place LIMIT {PAGE}");
        match type_name {
            Some(type_name) => self.select(&select("AND type = ?2"), cells![after, type_name], identity),
            None => self.select(&select(""), cells![after], identity),
        }
    }

    pub(crate) fn before(
        self,
        type_name: Option<&str>,
        before: Offset,
        at_most: usize,
    ) -> Result<Vec<Record>> {
        let select = |test| {
            format!("SELECT state FROM records WHERE place < ?1 {test} ORDER BY place DESC LIMIT {at_most}")
        };
        match type_name {
            Some(type_name) => self.select(&select("AND type = ?2"), cells![before, type_name], identity),
            None => self.select(&select(""), cells![before], identity),
        }
    }

    /// Every record of a type, deleted or not, oldest first.
    pub(crate) fn each<E: From<Error>>(
        self,
        type_name: &str,
        visit: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let page = |after| {
            let records = self.after(Some(type_name), Offset(after))?;
            Ok(records.into_iter().map(|record| (record.first.0, record)).collect())
        };
        self.store.each(page, visit)
    }

    /// What `pick` makes of the records that have a key which few have. No index serves this.
    pub(super) fn with_key<T>(self, key: &str, pick: impl Fn(Record) -> Option<T>) -> Result<Vec<T>> {
        let sql = "SELECT state FROM records WHERE state LIKE ?1 ORDER BY place";
        let picked = self.select(sql, cells![&format!("%\"{key}\":%")], pick)?;
        Ok(picked.into_iter().flatten().collect())
    }

    /// Each record that has been merged, with the one that it was merged into.
    pub(crate) fn merges(self) -> Result<Vec<(RecordId, RecordId)>> {
        self.with_key("merged_into", |record| Some((record.id, record.merged_into?)))
    }

    /// Each record that has been split out of another, oldest first.
    pub(crate) fn splits(self) -> Result<Vec<Record>> {
        self.with_key("split_from", |record| (!record.split_from.is_empty()).then_some(record))
    }

    pub fn udm(self, id: RecordId) -> Result<Option<Udm>> {
        Ok(self.find(id)?.map(|record| record.udm()))
    }

    /// That of the record which an ID stands for now. See [`Self::survivor`].
    pub fn survivors_udm(self, id: RecordId) -> Result<Option<Udm>> {
        Ok(self.survivor(id)?.map(|record| record.udm()))
    }

    /// The current UDM of every record of a type, deleted or not, oldest first.
    pub fn each_udm<E: From<Error>>(
        self,
        type_name: &str,
        mut visit: impl FnMut(Udm) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each(type_name, |record| visit(record.udm()))
    }

    /// The record that an ID stands for now: itself, or the one that it has been merged into.
    pub(crate) fn survivor(self, id: RecordId) -> Result<Option<Record>> {
        match self.find(id)? {
            Some(Record { merged_into: Some(whole), .. }) => self.survivor(whole),
            found => Ok(found),
        }
    }
}
