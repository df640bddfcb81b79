//! What an adapter does about erased records, besides deleting their rows.

use super::Task;
use super::rows_of;
use crate::Result;
use crate::connector::{Cause, Remnant};
use crate::transaction::Transaction;
use crate::transaction::departed;
use crate::transaction::saved;
use morhub_schemas::ProblemKind;
use morhub_schemas::config::Capture;

/// Removes what the adapter itself keeps of erased records, but for a note of the erasure. It notes merges and
/// unmerges too, since a restored master must repeat those first to erase the right values.
pub(super) fn forget_erased(tx: &mut Transaction, tasks: &[Task]) -> Result<()> {
    departed::note_placements(tx, tasks.iter().map(|task| &task.record))?;
    let erased = || tasks.iter().filter(|task| task.record.erased);
    tx.formers.load(tx.db, erased().map(|task| task.record.id.to_string()))?;
    for task in erased() {
        departed::note_erasure(tx, &task.record)?;
        // The erasure has removed the problems of its rows, but one that may be a stranger still needs its answer.
        for id in &task.record.links {
            let shadow = tx.shadows.get(&task.table.entry_name(id)).filter(|shadow| shadow.is_in_question());
            if let Some(problems) = shadow.map(|shadow| shadow.problems(id)) {
                tx.report(task.table, id, problems);
            }
        }
        let former = tx.formers.take(&task.record.id.to_string()).map(|former| former.0);
        let rows = Vec::from_iter(task.record.links.iter().cloned().chain(former));
        if let Some(remote) = tx.db.remote() {
            remote.note_erasure(task.table, task.record.id, &rows)?;
        }
        if task.table.map.capture == Capture::Staging
            && let Some(staging) = tx.db.staging()
        {
            for id in &rows {
                staging.forget_staged_requests(task.table, id)?;
            }
            if !rows.is_empty() {
                tx.note_write();
            }
        }
    }
    if erased().next().is_some() {
        tx.require_scrub();
        saved::forget(tx, &erased().map(|task| task.record.id).collect())
    } else {
        Ok(())
    }
}

/// An API's DELETE may only archive a row.
pub(super) fn report_remnants(tx: &mut Transaction, tasks: &mut [&mut Task]) -> Result<()> {
    let Some(remote) = tx.db.remote() else { return Ok(()) };
    for task in tasks.iter_mut().filter(|task| task.record.erased && task.is_done()) {
        let Some(remnants) = remote.remnants(task.table, task.record.id)? else {
            task.put_off(Cause::Later);
            continue;
        };
        for Remnant { id, finding } in remnants {
            let message =
                format!("the row cannot be erased: it has been deleted, but {finding}; delete it there");
            task.fail(ProblemKind::Erase, Some(&id), None, message);
        }
    }
    Ok(())
}

/// The rows of erased records in a table that morhub does not write to are for its owner to delete.
pub(super) fn report_unerased(tx: &mut Transaction, tasks: &mut [&mut Task]) -> Result<()> {
    let rows = rows_of(tx, tasks)?;
    for task in tasks.iter_mut().filter(|task| task.record.erased && !task.table.map.mode.subscribes()) {
        for id in rows.of(task.record.id) {
            let message =
                format!("the row cannot be erased: morhub only reads {}; delete it there", task.table.name);
            task.fail(ProblemKind::Erase, Some(&id), None, message);
        }
    }
    Ok(())
}
