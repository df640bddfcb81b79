//! Rows that are as they once were: fields with a former value, rows that are written anew, and deleted rows that are
//! back. Each may be an edit, or part of a rollback.

use super::Occasion;
use super::course::Birth;
use super::identity::Present;
use crate::Result;
use crate::brake::{self, Verdict};
use crate::mapping::{Row, RowValues, Table};
use crate::state::{Death, FieldShadow, Grave, Loss, Mark, Owed, Shadow, Standing, TableState, Undone};
use crate::transaction::{Derived, Transaction};
use foldhash::HashMap;
use morhub_schemas::{Digest, NativeId};
use morhub_xref::MatchKey;

fn grave_name(table: &Table, id: &NativeId, keys: &[MatchKey], seen: impl Iterator<Item = Digest>) -> String {
    let values = if keys.is_empty() { Vec::from_iter(seen) } else { Vec::new() };
    format!("grave {}", Digest::of(&(&table.type_name, id, keys, values)))
}

fn grave_name_of_row(table: &Table, id: &NativeId, row: &Row, values: &RowValues) -> String {
    grave_name(table, id, &values.match_keys(), table.fields.iter().map(|field| field.seen(row)))
}

/// Whether a field has just come back to a former value for the first time.
fn has_revert(table: &Table, shadow: &Shadow, row: &Row) -> bool {
    table.fields.iter().any(|field| {
        shadow.fields.get(&field.property).is_some_and(|known| {
            let is_open = known.held().is_none() && !known.awaits_read_back();
            is_open && !known.goes_back_and_forth() && known.past.contains(&field.seen(row))
        })
    })
}

fn looks_for_rollbacks(occasion: &Occasion, table: &Table) -> bool {
    table.map.brake.is_some() && occasion.may_claim(table)
}

pub fn note_grave(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    id: &NativeId,
    shadow: &Shadow,
    grave: Grave,
) {
    if looks_for_rollbacks(occasion, table) {
        let seen = |property| shadow.fields.get(property).map(FieldShadow::last_seen).unwrap_or_default();
        let values = table.fields.iter().map(|field| seen(&field.property));
        tx.graves.put(&grave_name(table, id, &shadow.keys, values), grave);
    }
}

/// Looks over changed rows before any is compared, since what one of them shows decides whether the others wait.
/// Returns the graves of those that may have come back with a rollback.
pub(super) fn look_for_returns(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    present: &[Present],
) -> Result<HashMap<NativeId, Grave>> {
    if !looks_for_rollbacks(occasion, table) || matches!(occasion, Occasion::Release { .. }) {
        return Ok(HashMap::default());
    }
    let mut rewritten = 0;
    let mut has_reverts = false;
    let mut new = Vec::new();
    for found @ (id, row, _) in present {
        let name = table.entry_name(id);
        let mark = tx.marks.get(&name).filter(|_| table.is_triggered());
        let insert = mark.filter(|mark| mark.inserted().is_some());
        let is_rewritten = insert.is_some() || mark.is_some_and(Mark::has_rewritten_columns);
        let Some(shadow) = tx.shadows.get(&name) else {
            new.push((found, insert.is_some()));
            continue;
        };
        if shadow.is_own_insert() || (!is_rewritten && table.is_triggered()) {
            continue;
        }
        has_reverts = has_reverts || has_revert(table, shadow, row);
        if is_rewritten {
            rewritten += 1;
        }
        let Some(insert) = insert else { continue };
        // No trigger logged that the old row went, so others may have gone with it, as by TRUNCATE on MySQL.
        if !insert.was_deleted() && table.blind && tx.state.of(table).owed.is_none() {
            tx.state.owe(table, Owed::Background);
        }
    }
    if rewritten > 0 {
        brake::note_rewritten(tx, table, rewritten);
    }
    if has_reverts {
        brake::note_reverts(tx, table);
    }
    // A row that the application inserts by itself is meant.
    let known = tx.state.of(table);
    new.retain(|(_, is_logged)| if *is_logged { known.has_rewritten_rows() } else { !known.is_first_scan() });
    let names =
        Vec::from_iter(new.iter().map(|((id, row, values), _)| grave_name_of_row(table, id, row, values)));
    tx.graves.load(tx.db, names.iter().cloned())?;
    let mut graves = HashMap::default();
    for (((id, ..), _), name) in new.into_iter().zip(names) {
        if let Some(grave) = tx.graves.get(&name) {
            graves.insert((*id).clone(), *grave);
        }
    }
    Ok(graves)
}

/// Gives a deleted row that is back a shadow with which it waits for the brake.
pub(super) fn keep_waiting(tx: &mut Transaction, table: &Table, id: &NativeId, grave: Grave) {
    brake::note_undone(tx, table, Undone::delete(grave.deleted, grave.cause != Death::DeletedHere));
    let standing = Standing::Returned { since: tx.now, was_erased: grave.cause == Death::Erased };
    tx.store_shadow(table, id, Derived::default(), Some(Shadow::new(None, standing)));
}

/// How such a row counts; `None` while it must wait. What came with a dump is not new, and must not bring its record
/// back. An erased person who is there again under the very same ID is asked about in any case.
pub(super) fn rebirth(
    occasion: &Occasion,
    table: &Table,
    known: &TableState,
    was_erased: bool,
) -> Option<Birth> {
    if occasion.verdict(table, &Loss::Returned) == Verdict::Wait {
        return None;
    }
    let has_gone_back = table.map.brake.is_some_and(|brake| known.has_gone_back(brake));
    Some(if has_gone_back || was_erased { Birth::Found } else { Birth::ByApplication })
}
