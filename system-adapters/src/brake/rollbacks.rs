//! Gathers the signs that a table has gone back in time, and acts on what they come to.

use super::suspicion::Finding;
use super::{Urgency, evidence};
use crate::Result;
use crate::mapping::Table;
use crate::state::{Loss, Reverts, Signs, Suspicion, Undone};
use crate::transaction::Transaction;
use morhub_schemas::{NativeId, Timestamp};

/// How many of the missing rows are looked at.
const MAX_MISSING: usize = 1000;

/// The signs of a table, which comes under suspicion by that. `None` once it is known to have gone back.
fn signs<'t>(tx: &'t mut Transaction, table: &Table) -> Option<&'t mut Signs> {
    let since = tx.state.scans_of(table).running_since().unwrap_or(tx.now);
    let suspicion = &mut tx.state.of(table).suspicion;
    if *suspicion == Suspicion::None {
        *suspicion = Suspicion::Open(Signs::new(since));
    }
    suspicion.signs()
}

/// Notes that rows are about to be compared of which some have a former value again.
pub fn note_reverts(tx: &mut Transaction, table: &Table) {
    if let Some(signs) = signs(tx, table) {
        signs.note_reverts(Reverts::Values);
    }
}

pub fn note_rewritten(tx: &mut Transaction, table: &Table, rows: i64) {
    if let Some(signs) = signs(tx, table) {
        signs.rewritten += rows;
    }
}

pub fn note_undone(tx: &mut Transaction, table: &Table, undone: Undone) {
    if let Some(signs) = signs(tx, table) {
        signs.note_reverts(Reverts::Values);
        signs.note_undone(undone);
    }
}

/// Notes that a row's own timestamp has gone back together with a value.
pub fn note_backdated(tx: &mut Transaction, table: &Table) {
    if let Some(signs) = signs(tx, table) {
        signs.note_reverts(Reverts::Backdated);
    }
}

/// Notes which changes still stand in rows that a scan has just compared.
pub fn note_kept<'i>(tx: &mut Transaction, table: &Table, ids: impl Iterator<Item = &'i NativeId>) {
    let Some(signs) = tx.state.of(table).suspicion.signs() else { return };
    for id in ids {
        if let Some(shadow) = tx.shadows.get(&table.entry_name(id)) {
            signs.note_kept(shadow.newest_lasting_edit());
        }
    }
}

/// Ends each suspicion for which all the signs are in.
pub(super) fn judge_suspicions(tx: &mut Transaction, urgency: Urgency) -> Result<()> {
    for table in tx.tables {
        let known = &tx.state.tables[&table.type_name];
        let Suspicion::Open(signs) = &known.suspicion else { continue };
        if known.awaits_signs(&tx.state.soft.scans, tx.now, urgency) {
            continue;
        }
        let mut signs = signs.clone();
        let rows = known.rows_present();
        let do_reverts_wait =
            known.unanswered(&Loss::Reverted).is_some() || known.waiting(&Loss::Returned).is_some();
        if !do_reverts_wait && signs.reverts == Reverts::Values {
            signs.reverts = Reverts::None;
        }
        if (do_reverts_wait && signs.has_reverts()) || signs.is_refill(rows) {
            note_missing_rows(tx, table, &mut signs)?;
        }
        let finding = if table.is_triggered() { signs.judge_triggered(rows) } else { signs.judge_polled() };
        let has_gone_back = table.map.brake.is_some_and(|brake| tx.state.of(table).has_gone_back(brake));
        if let Finding::Unclear(count) = finding
            && !has_gone_back
        {
            warn_of_reverts(tx, table, count, signs.since);
        }
        tx.state.of(table).suspicion =
            if finding == Finding::Rollback { Suspicion::Confirmed } else { Suspicion::None };
    }
    Ok(())
}

/// Rows go missing and come back while a table is filled again, so they are counted last.
fn note_missing_rows(tx: &mut Transaction, table: &Table, signs: &mut Signs) -> Result<()> {
    if tx.state.of(table).unanswered(&Loss::Row).is_none() {
        return Ok(());
    }
    let entries = evidence::held_entries(tx, table, &Loss::Row, None, MAX_MISSING)?;
    let names = Vec::from_iter(entries.iter().map(|(_, held)| table.entry_name(&held.row)));
    tx.shadows.load(tx.db, names.iter().cloned())?;
    for shadow in names.iter().filter_map(|name| tx.shadows.get(name)) {
        if let Some(inserted) = shadow.inserted_after_first_scan() {
            signs.note_undone(Undone::insert(inserted, shadow.came_from_elsewhere()));
        }
    }
    Ok(())
}

fn warn_of_reverts(tx: &mut Transaction, table: &Table, count: usize, since: Timestamp) {
    // The edits of a file are dated by the file.
    let since = tx.state.of(table).as_of.unwrap_or(since).min(since);
    let system = &tx.state.system;
    tracing::warn!(
        "the newest changes to {count} rows or more of {} in `{system}` have been taken back, which passes as edits; \
             if the table was restored, `morhub undo --system {system} --type {} --since {since}` withdraws them",
        table.name,
        table.type_name
    );
}
