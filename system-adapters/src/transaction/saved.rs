//! Whole copies of the rows that the adapter has deleted or overwritten, unmapped columns included.

use crate::Result;
use crate::connector::{Connector, Entry, Put, StateTable, Which};
use crate::mapping::Table;
use crate::transaction::Transaction;
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Digest, NativeId, RecordId, Value, to_json};
use serde::{Deserialize, Serialize};

const PAGE: usize = 200;

#[derive(Serialize, Deserialize)]
struct Saved {
    table: String,
    record: Option<RecordId>,
    row: Value,
}

/// The name of a saved row's note.
pub fn name(table: &Table, id: &NativeId, row: &Value) -> String {
    format!("{}/{}", table.entry_name(id), Digest::of(row))
}

pub fn each(db: &mut dyn Connector, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
    let mut after = String::new();
    loop {
        let mut entries = db.read_entries(StateTable::Saved, Which::AfterName(&after, PAGE))?;
        entries.iter().try_for_each(&mut visit)?;
        match entries.pop() {
            Some(last) => after = last.name,
            None => return Ok(()),
        }
    }
}

pub fn save<'r>(
    tx: &mut Transaction,
    table: &Table,
    rows: impl Iterator<Item = (&'r NativeId, &'r Value)>,
) -> Result<()> {
    let entry = |(id, row): (&NativeId, &Value)| {
        let record = tx.shadows.get(&table.entry_name(id)).and_then(|shadow| shadow.record);
        let body = to_json(&Saved { table: table.name.clone(), record, row: row.clone() });
        Entry { name: name(table, id, row), tag: tx.now.to_string(), body: body.into_bytes() }
    };
    let entries = rows.map(entry).collect();
    tx.db.write_entries(StateTable::Saved, Put::Either, entries)
}

/// Those of the named rows that are still there. The table is its user's to empty or edit.
pub fn load(tx: &mut Transaction, names: &[String]) -> Result<HashMap<String, Value>> {
    let row = |entry: Entry| Some((entry.name, serde_json::from_slice::<Saved>(&entry.body).ok()?.row));
    Ok(tx.db.read_entries(StateTable::Saved, Which::Named(names))?.into_iter().filter_map(row).collect())
}

/// Removes every copy of the rows of these records.
pub fn forget(tx: &mut Transaction, records: &HashSet<RecordId>) -> Result<()> {
    let mut names = Vec::new();
    each(tx.db, |entry| {
        let record = serde_json::from_slice::<Saved>(&entry.body).ok().and_then(|saved| saved.record);
        names.extend(record.filter(|record| records.contains(record)).map(|_| entry.name.clone()));
        Ok(())
    })?;
    if !names.is_empty() {
        tx.note_write();
    }
    tx.db.remove_entries(StateTable::Saved, names)
}
