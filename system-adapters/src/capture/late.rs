//! What is known of a table's late rows, and leaving other rows for the next transaction along with them.

use crate::Result;
use crate::mapping::Table;
use crate::state::Shadow;
use crate::transaction::{Transaction, rows};
use foldhash::HashSet;
use morhub_schemas::NativeId;
use morhub_xref::MatchKey;

/// The late rows of a table.
pub fn late_rows(tx: &Transaction, table: &Table) -> Vec<NativeId> {
    tx.marks.loaded().filter(|(name, _)| tx.is_late(name)).filter_map(|(name, _)| table.id_in(name)).collect()
}

/// The match keys that late rows have and their shadows do not. An update too can make a row new, as by bringing it into
/// the map's `where`.
pub fn uncaptured_keys(tx: &mut Transaction, table: &Table) -> Result<HashSet<MatchKey>> {
    let ids = late_rows(tx, table);
    let mut uncaptured = HashSet::default();
    if ids.is_empty() {
        return Ok(uncaptured);
    }
    tx.shadows.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
    for (id, row) in rows::read(tx, table, &ids)? {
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
    if tx.state.of(table).is_first_scan() && tx.marks.get(&name).is_none() {
        return;
    }
    tx.mark_for_reading(table, id);
    tx.late.note_unsteady(name);
}

/// Makes each of these missing rows late whose match key is in a late row. It may be that row, saved anew, and a delete
/// that has been sent cannot be made into a move.
pub(super) fn wait_for_late_successors(
    tx: &mut Transaction,
    table: &Table,
    missing: &[&NativeId],
) -> Result<()> {
    // Only its mark, or the brake's list, brings a row back in the next transaction.
    let comes_back = |tx: &Transaction, name: &str, shadow: &Shadow| {
        tx.marks.get(name).is_some() || shadow.missing_since().is_some()
    };
    let mut keyed = Vec::from_iter(missing.iter().map(|id| table.entry_name(id)));
    keyed.retain(|name| {
        tx.shadows.get(name).is_some_and(|shadow| !shadow.keys.is_empty() && comes_back(tx, name, shadow))
    });
    if keyed.is_empty() {
        return Ok(());
    }
    let uncaptured = uncaptured_keys(tx, table)?;
    for name in keyed {
        if tx.shadows.get(&name).is_some_and(|shadow| shadow.keys.iter().any(|key| uncaptured.contains(key)))
        {
            tx.late.note_unsteady(name);
        }
    }
    Ok(())
}
