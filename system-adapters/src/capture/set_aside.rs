//! Keeps what the change log says of a suspended table until that is back, so that its edits keep their times and its
//! rows their identity.

use crate::Result;
use crate::connector::{Change, Entry, Put, StateTable, Together, Which};
use crate::mapping::Native;
use crate::mapping::joins::{part_name, split_part_name};
use crate::state::Mark;
use crate::transaction::Transaction;
use morhub_schemas::{Timestamp, to_json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
enum SetAside {
    Marks(Vec<(String, Mark)>),
    Changes(Vec<StoredChange>),
}

#[derive(Serialize, Deserialize)]
struct StoredChange {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    join: Option<String>,
    old: Option<Vec<Native>>,
    new: Option<Vec<Native>>,
    columns: String,
    time: Timestamp,
    together: Option<Together>,
}

fn prefix(type_name: &str) -> String {
    format!("set aside/{type_name}/")
}

/// The entries lie beside the adapter's state. Marks are older than any log entry, and so sort first.
fn keep(tx: &mut Transaction, type_name: &str, entry: &SetAside) -> Result<()> {
    let known = tx.state.tables.entry(type_name.to_owned()).or_default();
    known.set_aside += 1;
    let order = if matches!(entry, SetAside::Marks(_)) { 0 } else { 1 };
    let name = format!("{}{order}{:020}", prefix(type_name), known.set_aside);
    tx.note_write();
    tx.db.write_entries(
        StateTable::State,
        Put::Either,
        vec![Entry { name, body: to_json(entry).into_bytes(), ..Entry::default() }],
    )
}

fn is_suspended(tx: &Transaction, type_name: &str) -> bool {
    tx.state.tables.get(type_name).is_some_and(|known| known.suspended.is_some())
}

/// Sets aside the entries of suspended tables, and returns the others.
pub(super) fn keep_changes(tx: &mut Transaction, mut changes: Vec<Change>) -> Result<Vec<Change>> {
    let mut by_type = BTreeMap::<String, Vec<StoredChange>>::new();
    for change in changes.extract_if(.., |change| is_suspended(tx, split_part_name(&change.type_name).0)) {
        let Change { type_name, old, new, columns, time, together, .. } = change;
        let (type_name, join) = split_part_name(&type_name);
        let join = join.map(str::to_owned);
        by_type.entry(type_name.to_owned()).or_default().push(StoredChange {
            join,
            old,
            new,
            columns,
            time,
            together,
        });
    }
    for (type_name, stored) in by_type {
        keep(tx, &type_name, &SetAside::Changes(stored))?;
    }
    Ok(changes)
}

/// Sets aside those of these loaded marks that are of suspended tables. Those of a type that is no longer mapped
/// are dropped, since mapping it again starts with a scan.
pub(super) fn keep_marks(tx: &mut Transaction, names: impl Iterator<Item = String>) -> Result<()> {
    let mut by_type = BTreeMap::<String, Vec<(String, Mark)>>::new();
    for name in names {
        let type_name = name.split('/').next().unwrap_or_default().to_owned();
        if tx.table(&type_name).is_none()
            && let Some(mark) = tx.marks.take(&name)
            && is_suspended(tx, &type_name)
        {
            by_type.entry(type_name).or_default().push((name, mark));
        }
    }
    for (type_name, marks) in by_type {
        keep(tx, &type_name, &SetAside::Marks(marks))?;
    }
    Ok(())
}

/// Takes up the oldest entry of a table that is back, and returns the changes in it. `None` if no such table has any.
pub(super) fn take_back(tx: &mut Transaction) -> Result<Option<Vec<Change>>> {
    let Some(table) = tx.tables.iter().find(|table| tx.state.tables[&table.type_name].set_aside > 0) else {
        return Ok(None);
    };
    let prefix = prefix(&table.type_name);
    let entry = tx.db.read_entries(StateTable::State, Which::AfterName(&prefix, 1))?.pop();
    let Some(entry) = entry.filter(|entry| entry.name.starts_with(&prefix)) else {
        tx.state.of(table).set_aside = 0;
        return Ok(Some(Vec::new()));
    };
    let mut changes = Vec::new();
    match serde_json::from_slice(&entry.body)? {
        SetAside::Marks(marks) => {
            for (name, mark) in marks {
                tx.marks.put(&name, mark.ranked_as(table));
            }
        }
        SetAside::Changes(stored) => {
            for StoredChange { join, old, new, columns, time, together } in stored {
                let type_name =
                    join.map_or_else(|| table.type_name.clone(), |join| part_name(&table.type_name, &join));
                changes.push(Change { type_name, old, new, columns, time, together, own: false });
            }
        }
    }
    tx.note_write();
    tx.db.remove_entries(StateTable::State, vec![entry.name])?;
    Ok(Some(changes))
}
