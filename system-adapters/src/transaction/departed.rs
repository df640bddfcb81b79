//! Notes the deletes, erasures and merges that a restored master may have to be told of again.

use super::Transaction;
use crate::Result;
use crate::connector::{Entry, Put, StateTable, Which};
use crate::mapping::Table;
use crate::state::{Deletion, ERASED, PLACED};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{RecordId, Timestamp, to_json};
use std::collections::BTreeMap;

pub fn note_deletion(tx: &mut Transaction, table: &Table, record: RecordId, time: Timestamp) {
    tx.deletions.put(&record.to_string(), Deletion(table.type_name.clone(), time, Vec::new()));
}

pub fn note_erasure(tx: &mut Transaction, record: &FeedRecord) -> Result<()> {
    let name = format!("{ERASED}{}", record.id);
    tx.deletions.load(tx.db, [name.clone()])?;
    tx.deletions.put(&name, Deletion(record.type_name.clone(), record.gone, record.erased_keys.clone()));
    Ok(())
}

pub fn note_placements<'r>(
    tx: &mut Transaction,
    records: impl Iterator<Item = &'r FeedRecord>,
) -> Result<()> {
    let mut bodies = BTreeMap::new();
    for placement in records.filter_map(|record| record.placement.as_ref()) {
        bodies.insert(format!("{PLACED}{}", placement.record), to_json(placement).into_bytes());
    }
    if bodies.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(bodies.keys().cloned());
    for known in tx.db.read_entries(StateTable::Deletes, Which::Named(&names))? {
        if bodies.get(&known.name) == Some(&known.body) {
            bodies.remove(&known.name);
        }
    }
    if !bodies.is_empty() {
        tx.note_write();
    }
    let entries = bodies.into_iter().map(|(name, body)| Entry { name, body, ..Entry::default() }).collect();
    tx.db.write_entries(StateTable::Deletes, Put::Either, entries)
}
