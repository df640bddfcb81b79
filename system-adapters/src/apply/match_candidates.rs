//! Before a record gets a new row: making sure that none of the rows here is its own.

use super::Apply;
use super::{Parents, Task, parent_of};
use crate::Result;
use crate::capture;
use crate::mapping::{Field, Table};
use crate::state::Standing;
use crate::transaction::Transaction;
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Request, Value};
use morhub_xref::MatchKey;

/// The match keys that the record's row would have.
fn keys_of(task: &Task, parents: &Parents) -> Vec<MatchKey> {
    let native = |field: &Field| match parent_of(&task.record, field) {
        Some(parent) => Ok(Value::from(parents.get(&parent).map(|(id, _)| id.0.clone()))),
        None => Ok(task.record.value(&field.property).clone()),
    };
    task.table.local_keys(&Vec::from_iter(task.table.fields.iter().map(native)))
}

/// Makes each task wait whose row may be here already. Returns how many it has linked to their rows.
pub(super) fn wait_for_match_candidates(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &Table,
    tasks: &mut [&mut &mut Task],
    parents: &Parents,
) -> Result<usize> {
    let keys = Vec::from_iter(tasks.iter().map(|task| keys_of(task, parents)));
    // A new row raises its insert fence when it is captured, so one that stays late has none yet.
    let mut uncaptured = HashSet::default();
    if keys.iter().any(|keys| !keys.is_empty()) {
        apply.capture.examine(tx, table, &capture::late_rows(tx, table))?;
        uncaptured = capture::uncaptured_keys(tx, table)?;
    }
    // The master has yet to hear that these records were deleted here, or of new rows with these keys.
    let insert_fences = tx.outbox.insert_fences_past(tx.db, tx.state.acked.number)?;
    // A table that only subscribes tells the master of no row, so its rows are matched here.
    let local = if table.map.mode.publishes() {
        HashMap::default()
    } else {
        tx.rows_matching(table, keys.iter().flatten())?
    };
    let mut linked = 0;
    for (task, keys) in tasks.iter_mut().zip(&keys) {
        let is_fenced = !insert_fences.is_empty()
            && (insert_fences.contains(&task.record.id.to_string())
                || keys.iter().any(|key| insert_fences.contains(&key.0)));
        if is_fenced {
            task.wait();
        }
        if keys.iter().any(|key| uncaptured.contains(key)) {
            task.wait();
            apply.report.delayed = true;
        }
        // The record's old row may be among those that have come back.
        if tx.state.of(table).has_waiting_returns() && tx.formers.get(&task.record.id.to_string()).is_some() {
            task.wait();
            apply.report.delayed = true;
        }
        if !table.is_triggered() && !keys.is_empty() {
            let is_scanned = tx.state.scans_of(table).await_scan(&mut task.scan);
            if !is_scanned {
                task.wait();
                apply.report.delayed = true;
            }
        }
        let mut candidates = keys.iter().filter_map(|key| local.get(&key.0)).flatten();
        let is_free = |id: &&_| {
            tx.shadows.get(&table.entry_name(id)).is_some_and(|shadow| shadow.standing() == Standing::Local)
        };
        if !task.is_waiting()
            && let Some(id) = candidates.find(is_free)
        {
            let record = Some(task.record.id);
            let born = tx.send(&Request { record, ..Request::about(&table.type_name, id) });
            tx.change_shadow(table, id, |shadow| {
                shadow.link(task.record.id, born);
                shadow.first = born;
            });
            task.wait();
            linked += 1;
        }
    }
    Ok(linked)
}
