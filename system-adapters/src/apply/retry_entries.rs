//! Records that could not be applied in full. Each is kept as the feed last gave it. At the head of the
//! feed that is still its current state, so it can be tried again without asking the master.

use super::{FeedPlace, Report, Task};
use crate::connector::Cause;
use crate::mapping::Table;
use crate::state::RetryEntry;
use crate::transaction::Transaction;
use crate::{Result, capture};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Control, NativeId, Problem, ProblemKind, RecordId, Request};

/// A lock is a problem only once it has been in the way for this long.
const LOCK_MILLIS: i64 = 10_000;

/// The record of a retry entry that is loaded.
pub(super) fn waiting_record(tx: &Transaction, name: &str) -> Option<FeedRecord> {
    tx.retry_entries.get(name).map(|retry_entry| retry_entry.record.clone())
}

/// Those of some records that have a retry entry.
pub fn with_retry_entries<'r>(
    tx: &mut Transaction,
    records: &'r [FeedRecord],
) -> Result<Vec<&'r FeedRecord>> {
    if tx.retry_entries.is_known_empty() {
        return Ok(Vec::new());
    }
    tx.retry_entries.load(tx.db, records.iter().map(|record| record.id.to_string()))?;
    Ok(records.iter().filter(|record| tx.retry_entries.get(&record.id.to_string()).is_some()).collect())
}

pub fn approve_delete(tx: &mut Transaction, record: RecordId, shown: &Problem) -> Result<()> {
    tx.retry_entries.load(tx.db, [record.to_string()])?;
    if let Some(retry_entry) = tx.retry_entries.get_mut(&record.to_string()) {
        if retry_entry.record.deleted {
            retry_entry.approvals.retain(|older| older.native_id != shown.native_id);
            retry_entry.approvals.push(shown.clone());
        }
        tx.signal_retry();
    }
    Ok(())
}

/// Whether a person has let the delete of a record's row go ahead. The record's retry entry is loaded.
pub(super) fn is_delete_approved(tx: &Transaction, record: RecordId, row: &NativeId) -> bool {
    let Some(retry_entry) = tx.retry_entries.get(&record.to_string()) else { return false };
    retry_entry.approvals.iter().any(|shown| shown.native_id.as_ref() == Some(row))
}

/// The task for a record, with what its loaded retry entry has to hand on. An approval ends if the record is back.
pub(super) fn task<'a>(tx: &mut Transaction<'a>, table: &'a Table, record: FeedRecord) -> Task<'a> {
    let mut task = Task::new(table, record);
    let Some(retry_entry) = tx.retry_entries.get_mut(&task.record.id.to_string()) else { return task };
    let mut results = retry_entry.record.results.clone();
    results.retain(|unanswered| !task.record.results.contains(unanswered));
    results.append(&mut task.record.results);
    task.record.results = results;
    if !task.record.deleted {
        retry_entry.approvals.clear();
        retry_entry.unforeseen.clear();
    }
    task.approvals = retry_entry.approvals.clone();
    task.unforeseen = retry_entry.unforeseen.clone();
    task.scan = retry_entry.scan;
    task
}

/// Keeps or drops a task's retry entry, tells the master if its problems have changed, and answers its staged requests.
pub(super) fn file(
    tx: &mut Transaction,
    report: &mut Report,
    task: Task,
    row: Option<NativeId>,
    place: FeedPlace,
) {
    let name = task.record.id.to_string();
    let old = tx.retry_entries.take(&name);
    let has = |kind| task.problems().iter().any(|problem| problem.kind == kind);
    let clashes = has(ProblemKind::Unique);
    let is_news = old.as_ref().is_none_or(|old| old.record != task.record || old.clashes != clashes);
    let mut problems = task.problems().to_vec();
    let mut locked_since = None;
    if has(ProblemKind::Locked) {
        let since = old.as_ref().and_then(|old| old.locked_since).unwrap_or(tx.now);
        locked_since = Some(since);
        report.locked_table = Some(task.table.name.clone());
        if !tx.now.is_due(since, LOCK_MILLIS) {
            problems.retain(|problem| problem.kind != ProblemKind::Locked);
            report.delayed = true;
        }
    }
    note_attempt(tx, report, &task);

    let is_done = task.is_done();
    let is_at_head = place == FeedPlace::Head;
    let mut reported = old.map(|old| old.reported).unwrap_or_default();
    // A write that there was no time for says nothing of what was wrong with it before.
    let is_untried = task.delay() == Some(Cause::Later) && problems.is_empty();
    let must_report = (is_at_head || is_done) && !is_untried && reported != problems;
    if is_done || (is_at_head && !problems.is_empty() && (must_report || is_news)) {
        tx.finish_staged_requests(capture::staged_results(&task.record.results, row, &problems));
    }
    if !is_at_head && reported != problems {
        report.lessons.unreported.push(task.record.id);
    }
    if must_report {
        reported = problems;
        let type_name = task.table.type_name.clone();
        let request = Request { type_name, record: Some(task.record.id), ..Request::default() };
        tx.send(&request.with(Control::Problems(reported.clone())));
    }
    if is_done {
        return;
    }

    if is_news {
        tx.signal_retry();
    }
    let problems = Vec::from_iter(reported.iter().map(|problem| problem.kind));
    tracing::debug!(record = %task.record.id, ?problems, delay = ?task.delay(), "waits");
    let Task { record, mut approvals, unforeseen, scan, .. } = task;
    // Once a person is asked about a row again, their earlier answer must not cover whatever refers to it some day.
    if must_report {
        approvals.retain(|approval| {
            !reported.iter().any(|problem| {
                problem.kind == ProblemKind::Children && problem.native_id == approval.native_id
            })
        });
    }
    tx.retry_entries
        .put(&name, RetryEntry { record, reported, clashes, approvals, unforeseen, scan, locked_since });
}

/// Notes what the next retry pass should know of a task.
fn note_attempt(tx: &mut Transaction, report: &mut Report, task: &Task) {
    if report.has_retries || !task.is_done() {
        report.lessons.outcomes.push((task.record.id, task.outcome()));
    }
    report.delayed |= task.delay().is_some();
    if task.delay() == Some(Cause::Unseen) && !tx.state.scans_of(task.table).is_wanted() {
        tx.state.scans_of(task.table).want();
    }
}
