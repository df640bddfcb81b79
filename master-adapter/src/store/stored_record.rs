//! A record as its row has it. Records that wait in memory stay in this form, which is many times smaller. Each is
//! unpacked only while it is worked on, and so stays in the processor's cache.

use super::database::Row;
use super::{Store, packed};
use crate::rules::record::Record;
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::{Offset, RecordId, to_json};
use std::sync::Arc;

/// A record that is stored in more bytes than this is read and written by itself, and never kept in memory.
pub(super) const MAX_HELD_BYTES: usize = 8 << 10;

pub(super) struct StoredRecord {
    pub place: Offset,
    pub id: RecordId,
    pub type_name: String,
    /// The JSON of the fields that few records have. It is empty if there are none.
    pub state: String,
    /// `None` in format 1, where `state` has it all.
    pub packed: Option<Vec<u8>>,
}

impl StoredRecord {
    pub fn of(record: Record, store: &Store) -> Self {
        let mut state = to_json(&record);
        if state == "{}" {
            state = String::new();
        }
        let packed = Some(packed::pack_record(&record, &store.name_lists().for_writing()));
        Self { place: record.first, id: record.id, type_name: record.type_name, state, packed }
    }

    /// The row has the columns in the order of the fields.
    pub fn read(row: Row) -> Result<Self> {
        Ok(Self {
            place: Offset(row.integer(0)?),
            id: row.record(1)?,
            type_name: row.text(2)?.to_owned(),
            state: row.text(3)?.to_owned(),
            packed: row.optional_bytes(4)?.map(<[u8]>::to_vec),
        })
    }

    /// About how many bytes it takes in memory.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.state.capacity() + self.packed.as_ref().map_or(0, Vec::capacity)
    }

    pub fn unpack(&self, store: &Store) -> Result<Record> {
        self.unpack_some(store, |_, _| true)
    }

    /// The record may lack the winners that are not wanted, by their slots and holders.
    pub fn unpack_some(&self, store: &Store, is_wanted: impl Fn(&str, Offset) -> bool) -> Result<Record> {
        let record = self.unpack_json()?;
        let Some(bytes) = &self.packed else { return Ok(record) };
        packed::unpack_record(bytes, &*store.name_lists().for_reading(bytes)?, record, is_wanted)
    }

    /// Only the fields that few records have are sure to be filled in.
    pub fn unpack_json(&self) -> Result<Record> {
        let id = self.id;
        if self.packed.is_some() {
            return Ok(match self.state.as_str() {
                "" => Record::new(id, &self.type_name),
                state => Record { id, type_name: self.type_name.clone(), ..serde_json::from_str(state)? },
            });
        }
        let record: Record = serde_json::from_str(&self.state)?;
        let is_whole = record.id == id && record.version.number > 0;
        if is_whole { Ok(record) } else { Err(Error::Damaged(format!("record {id} is incomplete"))) }
    }
}

/// The records written last. The feeds are about to need them, and so is the link that each adapter sends for a new row.
#[derive(Default)]
pub(super) struct Recent {
    newer: HashMap<RecordId, Arc<StoredRecord>>,
    /// What `newer` had when it was last full.
    older: HashMap<RecordId, Arc<StoredRecord>>,
    /// How much has been put into `newer`.
    bytes: usize,
}

impl Recent {
    const MAX_NEWER_BYTES: usize = 2 << 20;

    pub fn get(&self, id: RecordId) -> Option<Arc<StoredRecord>> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).cloned()
    }

    pub fn put(&mut self, record: Arc<StoredRecord>) {
        self.newer.remove(&record.id);
        self.older.remove(&record.id);
        if self.bytes >= Self::MAX_NEWER_BYTES {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.bytes = 0;
        }
        if record.size() <= MAX_HELD_BYTES {
            self.bytes += record.size();
            self.newer.insert(record.id, record);
        }
    }
}
