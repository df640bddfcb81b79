//! Which row is which: telling a rewritten row from a stranger under its ID.

use super::continuity::{Circumstances, Identity};
use super::{Access, Capture, Occasion, children, deletes, steady};
use crate::Result;
use crate::mapping::{Row, RowValues, Table};
use crate::state::EndEvidence;
use crate::transaction::Transaction;
use foldhash::HashMap;
use morhub_schemas::{NativeId, Timestamp};

/// A row that exists, with its fields' values.
pub(super) type Present<'r> = (&'r NativeId, &'r Row, RowValues<'r>);

/// Reads rows, and parts each from a shadow that is another row's.
pub(super) fn identify(
    tx: &mut Transaction,
    capture: &mut Capture,
    table: &Table,
    ids: &[NativeId],
    access: Access,
) -> Result<HashMap<NativeId, Row>> {
    tx.marks.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
    tx.shadows.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
    let rows = steady::read_rows(tx, capture, table, ids, access)?;
    let known = tx.state.of(table);
    let circumstances = Circumstances {
        is_triggered: table.is_triggered(),
        has_lapse: known.lapse.is_some(),
        is_reloaded: known.is_reloaded(),
        logs_replace_as_insert: tx.db.id_habits().logs_replace_as_insert,
    };
    let mut replaced = Vec::new();
    let mut vanished = Vec::new();
    for id in ids {
        let name = table.entry_name(id);
        if tx.is_late(&name) {
            continue;
        }
        match circumstances.judge(table, tx.shadows.get(&name), tx.marks.get(&name), rows.get(id)) {
            Identity::Unbroken => {}
            Identity::Vanished { inserted } => vanished.push((id.clone(), inserted)),
            Identity::Deleted { ended } => tx.change_mark(table, id, |mark| mark.conclude_deleted(ended)),
            Identity::InDoubt { ended } => tx.change_mark(table, id, |mark| mark.conclude_in_doubt(ended)),
            Identity::Refilled { ended, is_another_row, is_unexplained } => {
                if is_another_row {
                    replaced.push((id.clone(), ended));
                }
                if is_another_row && is_unexplained {
                    tx.require_current_schema();
                }
                if is_unexplained && let Some(lapse) = &mut tx.state.of(table).lapse {
                    lapse.note_returned_row();
                }
                let inserted = if table.is_triggered() { ended } else { tx.now };
                tx.change_mark(table, id, |mark| mark.conclude_refilled(inserted));
            }
        }
    }
    retire(tx, &capture.occasion, table, &replaced)?;
    retire_as(tx, &capture.occasion, table, &vanished, EndEvidence::Unlogged)?;
    Ok(rows)
}

/// Frees IDs that other rows have taken. A row may yet turn up under another ID, as when a table is reloaded
/// in a new order, or the brake may hold its delete. So it waits under a stand-in ID.
pub fn retire(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    replaced: &[(NativeId, Timestamp)],
) -> Result<()> {
    retire_as(tx, occasion, table, replaced, EndEvidence::Logged)
}

fn retire_as(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    replaced: &[(NativeId, Timestamp)],
    end_evidence: EndEvidence,
) -> Result<()> {
    let mut moved = Vec::new();
    let mut deleted = Vec::new();
    for (id, ended) in replaced {
        let Some(shadow) = tx.shadows.get(&table.entry_name(id)) else { continue };
        if !shadow.standing().has_link() || (shadow.keys.is_empty() && table.map.brake.is_none()) {
            deleted.push((id.clone(), Some(*ended)));
            continue;
        }
        let stand_in = displace(tx, table, id)?;
        tx.change_mark(table, &stand_in, |mark| mark.end_as(*ended, end_evidence));
        moved.push(id.clone());
    }
    children::resend_orphans(tx, table, &moved)?;
    deletes::capture_deletes(tx, occasion, table, &deleted)
}

/// Moves a shadow to an ID that names no row.
pub fn displace(tx: &mut Transaction, table: &Table, id: &NativeId) -> Result<NativeId> {
    let stand_in = NativeId(format!("{id} (replaced {})", tx.newest_request()));
    tx.rekey(table, id, &stand_in)?;
    if let Some(shadow) = tx.shadows.get_mut(&table.entry_name(&stand_in)) {
        shadow.displace();
    }
    Ok(stand_in)
}
