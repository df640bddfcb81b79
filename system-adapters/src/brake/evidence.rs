//! Gathers the evidence by which each hold is judged, and reads its list of losses.

use super::Sign;
use crate::Result;
use crate::connector::Which;
use crate::mapping::Table;
use crate::state::{Held, HeldRequest, Loss, held_name};
use crate::transaction::{Transaction, holds};
use morhub_schemas::NativeId;

/// Notes what speaks for or against holding a row's loss. `commit` tells the statement or transaction that made it.
pub fn note_evidence(tx: &mut Transaction, table: &Table, loss: &Loss, commit: Option<i64>, sign: Sign) {
    // New values flow at once, and matter only as a counterweight to reverts that wait.
    let is_counterweight = *loss == Loss::Reverted && sign == Sign::New;
    if is_counterweight && let Some(signs) = tx.state.of(table).suspicion.signs() {
        signs.renewed += 1;
    }
    if !is_counterweight || tx.state.of(table).waiting(loss).is_some() {
        tx.state.hold(table, loss).evidence.add(commit, sign);
    }
}

/// Notes that a blank field has been given a value.
pub fn note_refill(tx: &mut Transaction, table: &Table, property: &str) {
    for hold in tx.state.of(table).holds.values_mut() {
        if hold.loss.property().is_some_and(|other| other == property) {
            hold.note_refill();
        }
    }
}

/// Notes that the table has got a row.
pub fn note_newcomer(tx: &mut Transaction, table: &Table) {
    if let Some(hold) = tx.state.of(table).holds.get_mut(&Loss::Row.name()) {
        hold.note_refill();
    }
}

/// Notes how many rows each table has whose changes have all been seen and let through.
pub fn note_rest(tx: &mut Transaction) {
    for table in tx.tables {
        let is_scanning = tx.state.scans_of(table).running_since().is_some();
        let known = tx.state.of(table);
        if !is_scanning && known.waiting(&Loss::Row).is_none() {
            known.rows_at_rest = known.rows;
        }
    }
}

/// Whether so many staged requests of one kind can be sent at once, without waiting to be judged with others.
pub fn admit_staged_requests(tx: &mut Transaction, table: &Table, loss: &Loss, count: i64) -> bool {
    let Some(brake) = table.map.brake else { return true };
    let now = tx.now;
    let rows = tx.state.of(table).rows;
    let hold = tx.state.hold(table, loss);
    let mut trial = hold.clone();
    trial.add(count, now);
    // Many blankings may be most of a sparse column, which takes a closer look.
    let needs_measuring = loss.property().is_some() && count > brake.rows;
    if hold.count > 0 || needs_measuring || trial.is_too_many(brake, rows, now) {
        return false;
    }
    hold.note_passed(count, now, now);
    true
}

/// Keeps a staged request back. After a restore it may be read a second time.
pub fn hold_staged_request(
    tx: &mut Transaction,
    table: &Table,
    loss: &Loss,
    row: NativeId,
    staged_request: HeldRequest,
    commit: i64,
) -> Result<()> {
    let name = held_name(table, loss, &format!("{:020}", staged_request.id));
    tx.held.load(tx.db, [name.clone()])?;
    if tx.held.get(&name).is_none() {
        holds::enlist(
            tx,
            table,
            loss,
            &name,
            Held { row, number: 0, is_unlogged: false, staged_request: Some(staged_request) },
        );
        note_evidence(tx, table, loss, Some(commit), Sign::Nothing);
    }
    Ok(())
}

/// Notes that a scan of the table begins, which will see all that was committed with the losses known so far.
pub fn ripen_losses(tx: &mut Transaction, table: &Table) {
    let newest = tx.state.losses;
    if let Some(signs) = tx.state.of(table).suspicion.signs() {
        signs.forget_kept();
    }
    for hold in tx.state.of(table).holds.values_mut() {
        if hold.awaits.contains_key(&table.type_name) && hold.scanned_up_to.is_none() {
            hold.scanned_up_to = Some(newest);
        }
    }
}

/// The next entries of a hold, by name.
pub(super) fn held_entries(
    tx: &mut Transaction,
    table: &Table,
    loss: &Loss,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<(String, Held)>> {
    let prefix = held_name(table, loss, "");
    let after = after.unwrap_or(&prefix[..prefix.len() - 1]);
    if !tx.held.is_complete() {
        tx.held.flush(tx.db)?;
        tx.held.read(tx.db, Which::AfterName(after, limit))?;
    }
    let mut entries =
        Vec::from_iter(tx.held.loaded().filter(|(name, _)| name.starts_with(&prefix) && *name > after));
    entries.sort_unstable_by_key(|(name, _)| *name);
    Ok(entries.into_iter().take(limit).map(|(name, held)| (name.to_owned(), held.clone())).collect())
}
