//! The current state of each record.

use super::batch::{MAX_READ, Member, list_after};
use super::database::{Cell, Insert, Row, cells};
use super::{PAGE, Store, packed};
use crate::rules::record::Record;
use crate::{Error, Result};
use morhub_schemas::{Offset, RecordId, Udm, to_json};
use std::collections::{BTreeSet, HashMap};

/// A record that is stored in more bytes than this is read and written by itself, which bounds memory.
const MAX_HELD_BYTES: usize = 2048;
/// In memory a claim takes far more room than when packed, so those of the records that are held are counted too.
const MAX_HELD_CLAIMS: usize = 32_000;
/// A page of records ends with the one that takes it past this many stored bytes.
const PAGE_BYTES: i64 = 4 << 20;
/// What a record's JSON is when it has none of the fields that few have.
const NO_FIELDS: &str = "{}";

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

/// A row of `records`.
struct Stored {
    id: RecordId,
    type_name: String,
    state: String,
    packed: Option<Vec<u8>>,
}

impl Stored {
    fn read(row: Row) -> Result<Self> {
        Ok(Self {
            id: row.record(0)?,
            type_name: row.text(1)?.to_owned(),
            state: row.text(2)?.to_owned(),
            packed: row.optional_bytes(3)?.map(<[u8]>::to_vec),
        })
    }

    fn unpack(self, store: &Store) -> Result<Record> {
        let Self { id, type_name, state, packed } = self;
        let Some(bytes) = packed else {
            let record: Record = serde_json::from_str(&state)?;
            let is_whole = record.id == id && record.version.number > 0;
            return if is_whole {
                Ok(record)
            } else {
                Err(Error::Damaged(format!("record {id} is incomplete")))
            };
        };
        let record = match state.as_str() {
            NO_FIELDS => Record::new(id, &type_name),
            _ => Record { id, type_name, ..serde_json::from_str(&state)? },
        };
        packed::unpack_record(&bytes, &*store.name_lists().for_reading(&bytes)?, record)
    }
}

/// The records written last. The feeds are about to need them, and need not read them again.
#[derive(Default)]
pub(super) struct Recent {
    newer: HashMap<RecordId, Record>,
    /// What `newer` had when it was last full.
    older: HashMap<RecordId, Record>,
    /// How many claims have been put into `newer`.
    claims: usize,
}

impl Recent {
    const MAX_NEWER: usize = 1500;

    fn get(&self, id: RecordId) -> Option<&Record> {
        self.newer.get(&id).or_else(|| self.older.get(&id))
    }

    fn put(&mut self, record: Record, bytes: usize) {
        self.newer.remove(&record.id);
        self.older.remove(&record.id);
        if self.newer.len() >= Self::MAX_NEWER || self.claims >= MAX_HELD_CLAIMS {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.claims = 0;
        }
        if bytes <= MAX_HELD_BYTES {
            self.claims += record.winners.len();
            self.newer.insert(record.id, record);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub(super) store: &'a Store,
}

impl Records<'_> {
    /// Reads records for the open batch, which then writes each of them once.
    pub(crate) fn read_ahead(self, ids: BTreeSet<RecordId>) -> Result<()> {
        let mut members = HashMap::with_capacity(ids.len());
        let mut unread = Vec::new();
        for id in ids {
            if self.is_recent(id) {
                members.insert(id, Member::Recent);
            } else {
                members.insert(id, Member::Absent);
                unread.push(id);
            }
        }
        for (id, record) in self.read_small(&unread)? {
            match record {
                Some(record) => members.insert(id, Member::Read(record)),
                None => members.remove(&id),
            };
        }
        self.store.tell_batch(|batch| {
            debug_assert!(batch.records.is_empty(), "a record that has changed must not be read over");
            batch.records = members;
        });
        Ok(())
    }

    /// Reads in one go most of the records for which [`Self::with`] would have to ask the database.
    pub(crate) fn read_older(self, ids: impl Iterator<Item = RecordId>) -> Result<HashMap<RecordId, Record>> {
        debug_assert!(
            self.store.batch.borrow().is_none(),
            "a batch may have newer records than the database"
        );
        let ids = Vec::from_iter(ids.filter(|id| !self.is_recent(*id)));
        Ok(self.read_small(&ids)?.into_iter().filter_map(|(id, record)| Some((id, record?))).collect())
    }

    /// Those of the IDs that the store has, with the records that there is room for. A damaged one is left out too, so
    /// that it fails only what needs it.
    fn read_small(self, ids: &[RecordId]) -> Result<Vec<(RecordId, Option<Record>)>> {
        let mut records = Vec::new();
        let mut claims = 0;
        for ids in ids.chunks(MAX_READ) {
            let (parameters, cells) = list_after(&[], ids.iter().map(Cell::from));
            let is_small = format!("{} <= {MAX_HELD_BYTES}", size_in_sql("packed"));
            let sql = format!(
                "SELECT id, type, CASE WHEN {is_small} THEN state END, CASE WHEN {is_small} THEN packed END
                FROM records WHERE id IN ({})",
                parameters.join(", ")
            );
            let read =
                |row: Row| Ok((row.record(0)?, if row.is_null(2) { None } else { Some(Stored::read(row)?) }));
            for (id, stored) in self.store.all(&sql, &cells, read)? {
                let record = match stored {
                    Some(stored) if claims < MAX_HELD_CLAIMS => match stored.unpack(self.store) {
                        Err(Error::Damaged(_)) => None,
                        record => Some(record?),
                    },
                    _ => None,
                };
                claims += record.as_ref().map_or(0, |record| record.winners.len());
                records.push((id, record));
            }
        }
        Ok(records)
    }

    fn is_recent(self, id: RecordId) -> bool {
        self.store.recent.borrow().get(id).is_some()
    }

    /// Lets `look` see a record that the store itself refers to.
    pub(crate) fn with<T>(self, id: RecordId, look: impl FnOnce(&Record) -> T) -> Result<T> {
        if let Some(Member::Read(record) | Member::Changed(record)) =
            self.store.batch.borrow().as_ref().and_then(|batch| batch.records.get(&id))
        {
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
        match self.store.batch.borrow().as_ref().and_then(|batch| batch.records.get(&id)) {
            Some(Member::Read(record) | Member::Changed(record)) => return Ok(Some(record.clone())),
            Some(Member::Absent) => return Ok(None),
            Some(Member::Recent) | None => {}
        }
        if let Some(record) = self.store.recent.borrow().get(id) {
            return Ok(Some(record.clone()));
        }
        self.rows("id = ?1", cells![&id])?.pop().map(|stored| stored.unpack(self.store)).transpose()
    }

    fn rows(self, condition: &str, cells: &[Cell]) -> Result<Vec<Stored>> {
        let sql =
            format!("SELECT id, type, state, {} FROM records WHERE {condition}", self.store.packed_column()?);
        self.store.all(&sql, cells, Stored::read)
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
        if let Some(batch) = &mut *self.store.batch.borrow_mut() {
            match batch.records.get_mut(&record.id) {
                // New records are written as they come, which is their order on disk.
                Some(Member::Absent) => {
                    batch.records.remove(&record.id);
                }
                Some(member) => {
                    *member = Member::Changed(record);
                    return Ok(());
                }
                None => {}
            }
        }
        let state = to_json(&record);
        let packed = packed::pack_record(&record, &self.store.name_lists().for_writing());
        self.store.db.insert(&PUT, cells![record.first, &record.id, &record.type_name, &state, &*packed])?;
        self.store.recent.borrow_mut().put(record, state.len() + packed.len());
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
