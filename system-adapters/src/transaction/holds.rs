//! Keeps the list of the losses that wait for the brake, and the count in each hold, in step with the shadows.

use super::Transaction;
use crate::Result;
use crate::mapping::Table;
use crate::state::{Held, Loss, State, held_name};
use morhub_schemas::NativeId;

/// Where a foreign key cascades without firing triggers, only a scan finds what it did.
pub fn expect_cascades(tx: &mut Transaction, parent: &Table) {
    for reference in parent.referrers.iter().filter(|reference| reference.silent) {
        for child in
            tx.tables.iter().filter(|table| table.parts().iter().any(|part| part.name == reference.table))
        {
            tx.state.scans_of(child).want();
        }
    }
}

pub fn enlist(tx: &mut Transaction, table: &Table, loss: &Loss, name: &str, held: Held) {
    list_as_newest(tx, table, loss, name, held);
    tx.state.hold(table, loss).add(1, tx.now);
}

fn list_as_newest(tx: &mut Transaction, table: &Table, loss: &Loss, name: &str, held: Held) {
    tx.state.losses += 1;
    let number = tx.state.losses;
    tx.held.put(name, Held { number, ..held });
    tx.state.hold(table, loss).newest = number;
}

/// A waiting change has been replaced by another of its kind, which no question has counted.
pub fn renumber_loss(tx: &mut Transaction, table: &Table, id: &NativeId, loss: &Loss) {
    let held = Held { row: id.clone(), number: 0, is_unlogged: false, staged_request: None };
    list_as_newest(tx, table, loss, &held_name(table, loss, &id.0), held);
    tx.state.hold(table, loss).changed = tx.now;
}

pub fn delist(tx: &mut Transaction, table: &Table, loss: &Loss, name: &str) {
    tx.held.take(name);
    tx.state.hold(table, loss).add(-1, tx.now);
}

/// Notes that a row has begun to wait with a loss.
pub(super) fn begin_loss(tx: &mut Transaction, table: &Table, id: &NativeId, loss: &Loss, is_unlogged: bool) {
    tracing::debug!(r#type = table.type_name, row = id.0, ?loss, "waits for the brake");
    let held = Held { row: id.clone(), number: 0, is_unlogged, staged_request: None };
    enlist(tx, table, loss, &held_name(table, loss, &id.0), held);
    tx.late.note_loss(&table.entry_name(id));
    // A poll, or a write that meets the row, finds one loss without the others. A cascade may span tables.
    for other in tx.tables {
        let is_own = other.rank == table.rank;
        let may_cascade = *loss == Loss::Row && (table.refers_to(other) || other.refers_to(table));
        if (!other.is_triggered() && (is_own || may_cascade)) || (is_own && *loss == Loss::Unlogged) {
            await_scan(tx, table, other, Some(loss));
        }
    }
}

pub(super) fn end_loss(tx: &mut Transaction, table: &Table, id: &NativeId, loss: &Loss) {
    delist(tx, table, loss, &held_name(table, loss, &id.0));
}

/// A loss keeps its number when its row gets another ID, so that an answer which has counted it still covers it.
pub(super) fn move_loss(
    tx: &mut Transaction,
    table: &Table,
    loss: &Loss,
    old: &NativeId,
    new: &NativeId,
) -> Result<()> {
    let name = held_name(table, loss, &old.0);
    tx.held.load(tx.db, [name.clone()])?;
    if let Some(held) = tx.held.take(&name) {
        tx.held.put(&held_name(table, loss, &new.0), Held { row: new.clone(), ..held });
        tx.state.hold(table, loss).note_renamed_entry();
    }
    Ok(())
}

/// Makes a table's waiting losses, or one kind of them, wait for a whole scan. Each hold does so once, or a steady
/// trickle would never go on.
pub fn await_scan(tx: &mut Transaction, table: &Table, scanned: &Table, only: Option<&Loss>) {
    let State { tables, soft, .. } = &mut tx.state;
    let scans = soft.scans.entry(scanned.type_name.clone()).or_default();
    let holds = tables.get_mut(&table.type_name).into_iter().flat_map(|known| known.holds.values_mut());
    for hold in holds.filter(|hold| hold.count > 0 && only.is_none_or(|loss| *loss == hold.loss)) {
        scans.await_scan(hold.awaits.entry(scanned.type_name.clone()).or_default());
    }
}
