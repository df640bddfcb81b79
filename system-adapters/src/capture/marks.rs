//! The order in which marked rows are read, and the late ones that are passed over.

use super::set_aside;
use crate::Result;
use crate::connector::Which;
use crate::mapping::Table;
use crate::state::{EntryBody, Mark};
use crate::transaction::Transaction;
use morhub_schemas::NativeId;
use morhub_xref::MatchKey;
use std::collections::HashSet;

/// The late rows of a table.
pub fn late_rows(tx: &Transaction, table: &Table) -> Vec<NativeId> {
    tx.marks.loaded().filter(|(name, _)| tx.is_late(name)).filter_map(|(name, _)| table.id_in(name)).collect()
}

/// The match keys that late rows have and their shadows do not. An update too can make a row new, as by bringing it into
/// the map's `where`.
pub fn uncaptured_keys(tx: &mut Transaction, table: &Table) -> Result<HashSet<MatchKey>> {
    let ids = late_rows(tx, table);
    let mut uncaptured = HashSet::new();
    if ids.is_empty() {
        return Ok(uncaptured);
    }
    tx.shadows.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
    for (id, row) in tx.read_rows(table, &ids)? {
        let shadow = tx.shadows.get(&table.entry_name(&id));
        let keys = table.local_keys(&table.read(&row)).into_iter();
        uncaptured.extend(keys.filter(|key| shadow.is_none_or(|shadow| !shadow.keys.contains(key))));
    }
    Ok(uncaptured)
}

/// Leaves a row for the next transaction, since it can be understood only together with one that is late.
pub(super) fn make_late(tx: &mut Transaction, table: &Table, id: &NativeId) {
    let name = table.entry_name(id);
    // What only a first scan has found is older than the late change, and a mark would not make it a baseline.
    if tx.state.of(table).is_first_scan && tx.marks.get(&name).is_none() {
        return;
    }
    tx.mark_for_reading(table, id);
    tx.late.note_unsteady(name);
}

/// The first marks, as far as they share a stage and a table.
pub(super) fn next_marks<'a>(
    tx: &mut Transaction<'a>,
    limit: usize,
) -> Result<Option<(String, &'a Table, Vec<NativeId>)>> {
    loop {
        let mut marks = Vec::new();
        if !tx.marks.is_complete() {
            tx.marks.flush(tx.db)?;
            // Late rows are passed over, and a page of only those must not be taken for the end.
            let page = limit + tx.late.count();
            marks = tx.marks.read(tx.db, Which::AfterTag("", "", page + 1))?;
            if marks.len() <= page {
                tx.marks.assume_complete();
            }
        }
        if tx.marks.is_complete() {
            marks = tx.marks.loaded().map(|(name, mark)| (mark.tag(), name.clone())).collect();
            marks.sort();
        }
        marks.retain(|(_, name)| !tx.is_late(name));
        let Some((tag, name)) = marks.first().cloned() else { return Ok(None) };
        let Some(table) = tx.tables.iter().find(|table| table.id_in(&name).is_some()) else {
            set_aside::keep_marks(tx, marks.into_iter().map(|(_, name)| name))?;
            continue;
        };
        let alike = marks
            .iter()
            .take(limit)
            .take_while(|(other, _)| other.get(..Mark::STAGE_LEN) == tag.get(..Mark::STAGE_LEN));
        let ids = alike.filter_map(|(_, name)| table.id_in(name)).collect();
        return Ok(Some((tag, table, ids)));
    }
}
