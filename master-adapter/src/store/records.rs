//! The current state of each record.

use super::batch::{MAX_READ, Member, list_after};
use super::database::{Cell, Insert, Row, cells};
use super::stored_record::{MAX_HELD_BYTES, StoredRecord};
use super::{PAGE, Store};
use crate::rules::record::Record;
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::{Offset, RecordId, Udm};
use morhub_xref::Part;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Records are read ahead until they take this many bytes.
const MAX_AHEAD_BYTES: usize = 4 << 20;
/// A page of records ends with the one that takes it past this many stored bytes.
const PAGE_BYTES: i64 = 4 << 20;

const PUT: Insert = Insert {
    table: "records",
    sql: "INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT (place) DO UPDATE SET state = excluded.state, packed = excluded.packed",
    key_columns: 1,
};

/// How many bytes a record is stored in. Neither database has to read them to tell.
fn size_in_sql(packed_column: &str) -> String {
    format!("octet_length(state) + coalesce(octet_length({packed_column}), 0)")
}

fn missing(id: RecordId) -> Error {
    Error::Damaged(format!("record {id} is missing"))
}

/// Records that have been read together, and are unpacked as they are asked for.
pub(crate) struct Prefetched<'a> {
    records: Records<'a>,
    stored: HashMap<RecordId, Arc<StoredRecord>>,
}

impl Prefetched<'_> {
    /// Like [`Records::get`], but the record may lack the winners that are not wanted, by their slots and holders. Also
    /// tells about how many bytes all of it takes.
    pub fn get_some(
        &self,
        id: RecordId,
        is_wanted: impl Fn(&str, Offset) -> bool,
    ) -> Result<(Record, usize)> {
        let stored = match self.stored.get(&id) {
            Some(stored) => stored.clone(),
            None => self.records.stored(id)?.ok_or_else(|| missing(id))?,
        };
        let bytes = stored.state.len() + stored.packed.as_ref().map_or(0, Vec::len);
        Ok((stored.unpack_some(self.records.store, is_wanted)?, bytes))
    }
}

#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub(super) store: &'a Store,
}

impl<'a> Records<'a> {
    /// Reads records for the open batch, which then writes each of them once.
    pub(crate) fn read_ahead(self, ids: BTreeSet<RecordId>) -> Result<()> {
        let mut members = HashMap::default();
        members.reserve(ids.len());
        let mut unread = Vec::new();
        for id in ids {
            let recent = self.recent(id);
            if recent.is_none() {
                unread.push(id);
            }
            members.insert(id, recent.map_or(Member::Absent, Member::Read));
        }
        for (id, stored) in self.read_small(&unread)? {
            match stored {
                Some(stored) => members.insert(id, Member::Read(Arc::new(stored))),
                None => members.remove(&id),
            };
        }
        self.store.tell_batch(|batch| {
            debug_assert!(batch.records.is_empty(), "a record that has changed must not be read over");
            batch.records = members;
        });
        Ok(())
    }

    /// Reads in one go most of these records for which [`Self::get`] would have to ask the database.
    pub(crate) fn prefetch(self, ids: impl Iterator<Item = RecordId>) -> Result<Prefetched<'a>> {
        debug_assert!(
            self.store.batch.borrow().is_none(),
            "a batch may have newer records than the database"
        );
        let ids = Vec::from_iter(ids.filter(|id| self.recent(*id).is_none()));
        let stored = self
            .read_small(&ids)?
            .into_iter()
            .filter_map(|(id, stored)| Some((id, Arc::new(stored?))))
            .collect();
        Ok(Prefetched { records: self, stored })
    }

    /// Those of the IDs that the store has, with the records that there is room for.
    fn read_small(self, ids: &[RecordId]) -> Result<Vec<(RecordId, Option<StoredRecord>)>> {
        let mut records = Vec::with_capacity(ids.len());
        let mut bytes = 0;
        for ids in ids.chunks(MAX_READ) {
            let (parameters, cells) = list_after(&[], ids.iter().map(Cell::from));
            let most = if bytes < MAX_AHEAD_BYTES { MAX_HELD_BYTES } else { 0 };
            let is_small = format!("{} <= {most}", size_in_sql("packed"));
            let sql = format!(
                "SELECT place, id, type, CASE WHEN {is_small} THEN state END, CASE WHEN {is_small} THEN packed END
                FROM records WHERE id IN ({})",
                parameters.join(", ")
            );
            let read = |row: Row| {
                Ok((row.record(1)?, if row.is_null(3) { None } else { Some(StoredRecord::read(row)?) }))
            };
            for (id, stored) in self.store.all(&sql, &cells, read)? {
                bytes += stored.as_ref().map_or(0, StoredRecord::size);
                records.push((id, stored));
            }
        }
        Ok(records)
    }

    fn recent(self, id: RecordId) -> Option<Arc<StoredRecord>> {
        self.store.recent.borrow().get(id)
    }

    /// A record that the store itself refers to.
    pub(crate) fn get(self, id: RecordId) -> Result<Record> {
        self.stored(id)?.ok_or_else(|| missing(id))?.unpack(self.store)
    }

    /// The records that have been merged into a record. They are far quicker to read than the whole record.
    pub(crate) fn parts_of(self, id: RecordId) -> Result<Vec<Part>> {
        Ok(self.stored(id)?.ok_or_else(|| missing(id))?.unpack_json()?.parts)
    }

    pub(crate) fn find(self, id: RecordId) -> Result<Option<Record>> {
        self.stored(id)?.map(|stored| stored.unpack(self.store)).transpose()
    }

    fn stored(self, id: RecordId) -> Result<Option<Arc<StoredRecord>>> {
        match self.store.ask_batch(|batch| batch.records.get(&id).cloned()) {
            Some(Member::Read(stored) | Member::Changed(stored)) => Ok(Some(stored)),
            Some(Member::Absent) => Ok(None),
            None => match self.recent(id) {
                Some(stored) => Ok(Some(stored)),
                None => Ok(self.rows("id = ?1", cells![&id])?.pop().map(Arc::new)),
            },
        }
    }

    fn rows(self, condition: &str, cells: &[Cell]) -> Result<Vec<StoredRecord>> {
        let packed = self.store.packed_column()?;
        let sql = format!("SELECT place, id, type, state, {packed} FROM records WHERE {condition}");
        self.store.all(&sql, cells, StoredRecord::read)
    }

    /// Reads records by something else than their IDs, which only the database can do.
    fn select(self, condition: &str, cells: &[Cell]) -> Result<impl Iterator<Item = Result<Record>>> {
        self.store.end_batch()?;
        Ok(self.rows(condition, cells)?.into_iter().map(move |stored| stored.unpack(self.store)))
    }

    pub(crate) fn put(self, record: Record) -> Result<()> {
        debug_assert!(
            self.store.in_transaction.get(),
            "a record commits together with its entry and its links"
        );
        let stored = Arc::new(StoredRecord::of(record, self.store));
        if let Some(batch) = &mut *self.store.batch.borrow_mut() {
            match batch.records.get_mut(&stored.id) {
                // New records are written as they come, which is their order on disk.
                Some(Member::Absent) => {
                    batch.records.remove(&stored.id);
                }
                Some(member) => {
                    *member = Member::Changed(stored);
                    return Ok(());
                }
                None => {}
            }
        }
        self.write(stored)
    }

    pub(super) fn write(self, stored: Arc<StoredRecord>) -> Result<()> {
        let StoredRecord { place, id, type_name, state, packed } = &*stored;
        let packed = packed.as_deref().map_or(Cell::Null, Cell::Bytes);
        self.store.db.insert(&PUT, cells![*place, id, type_name, state, packed])?;
        self.store.recent.borrow_mut().put(stored);
        Ok(())
    }

    /// The next few records in the order of their making, of one type or of all. Only an empty page is the end.
    pub(crate) fn after(self, type_name: Option<&str>, after: Offset) -> Result<Vec<Record>> {
        self.store.end_batch()?;
        let mut cells = vec![Cell::from(after)];
        let mut condition = "place > ?1".to_owned();
        if let Some(type_name) = type_name {
            cells.push(type_name.into());
            condition += " AND type = ?2";
        }
        let size = size_in_sql(self.store.packed_column()?);
        let sql = format!("SELECT place, {size} FROM records WHERE {condition} ORDER BY place LIMIT {PAGE}");
        let mut last = after;
        let mut bytes = 0;
        for (place, size) in self.store.all(&sql, &cells, |row| Ok((row.integer(0)?, row.integer(1)?)))? {
            if bytes < PAGE_BYTES {
                last = Offset(place);
            }
            bytes += size;
        }
        cells.push(last.into());
        self.select(&format!("{condition} AND place <= ?{} ORDER BY place", cells.len()), &cells)?.collect()
    }

    /// Whether any of a type's first few hundred records passes `test`.
    pub(crate) fn any_of_oldest(self, type_name: &str, test: impl Fn(&Record) -> bool) -> Result<bool> {
        let mut after = Offset::default();
        let mut seen = 0;
        while seen < PAGE {
            let page = self.after(Some(type_name), after)?;
            if page.iter().any(&test) {
                return Ok(true);
            }
            let Some(last) = page.last() else { break };
            after = last.first;
            seen += page.len() as i64;
        }
        Ok(false)
    }

    pub(crate) fn before(
        self,
        type_name: Option<&str>,
        before: Offset,
        at_most: usize,
    ) -> Result<Vec<Record>> {
        let condition = |test| format!("place < ?1 {test} ORDER BY place DESC LIMIT {at_most}");
        match type_name {
            Some(type_name) => self.select(&condition("AND type = ?2"), cells![before, type_name])?.collect(),
            None => self.select(&condition(""), cells![before])?.collect(),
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
        let mut picked = Vec::new();
        for record in self.select("state LIKE ?1 ORDER BY place", cells![&format!("%\"{key}\":%")])? {
            picked.extend(pick(record?));
        }
        Ok(picked)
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
