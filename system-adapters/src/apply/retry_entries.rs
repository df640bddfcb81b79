//! Records that could not be applied in full. Each is kept as the feed last gave it. At the head of the
//! feed that is still its current state, so it can be tried again without asking the master.

use super::order::Ties;
use super::retries::Outcome;
use super::{Apply, Task};
use crate::connector::Cause;
use crate::mapping::Table;
use crate::state::RetryEntry;
use crate::transaction::Transaction;
use crate::{Result, capture};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Control, NativeId, Problem, ProblemKind, RecordId, Request};

/// A lock is a problem only once it has been in the way for this long.
const LOCK_MILLIS: i64 = 10_000;

impl Task<'_> {
    fn outcome(&mut self) -> Outcome {
        let ties = std::mem::take(&mut self.ties);
        if self.delay.is_some() {
            Outcome::Postponed
        } else if self.is_refused {
            Outcome::Refused(ties)
        } else if !self.is_done() && ties != Ties::default() {
            Outcome::Tied(ties)
        } else {
            Outcome::Unhindered
        }
    }
}

/// The record of a retry entry that is loaded.
pub(super) fn waiting_record(tx: &Transaction, name: &str) -> Option<FeedRecord> {
    tx.retry_entries.get(name).map(|retry_entry| retry_entry.record.clone())
}

pub fn approve_delete(tx: &mut Transaction, record: RecordId, shown: &Problem) -> Result<()> {
    tx.retry_entries.load(tx.db, [record.to_string()])?;
    if let Some(retry_entry) = tx.retry_entries.get_mut(&record.to_string()) {
        retry_entry.approved = retry_entry.record.deleted;
        retry_entry.approvals.retain(|older| older.native_id != shown.native_id);
        retry_entry.approvals.push(shown.clone());
        tx.signal_retry();
    }
    Ok(())
}

/// What a person was shown who approved the delete of one of a task's rows.
pub(super) fn approved_message(tx: &Transaction, task: &Task, row: &NativeId) -> Option<String> {
    if !task.approved {
        return None;
    }
    let approvals = &tx.retry_entries.get(&task.record.id.to_string())?.approvals;
    let approval = approvals.iter().find(|problem| problem.native_id.as_ref() == Some(row))?;
    Some(approval.message.clone())
}

/// The task for a record, with what its loaded retry entry has to hand on.
pub(super) fn task<'a>(tx: &Transaction<'a>, table: &'a Table, mut record: FeedRecord) -> Task<'a> {
    let retry_entry = tx.retry_entries.get(&record.id.to_string());
    let unanswered = retry_entry
        .iter()
        .flat_map(|retry_entry| &retry_entry.record.results)
        .filter(|result| !record.results.contains(result));
    record.results.splice(..0, Vec::from_iter(unanswered.cloned()));
    let (approved, scan) = retry_entry
        .map_or((false, None), |retry_entry| (retry_entry.approved && record.deleted, retry_entry.scan));
    Task {
        table,
        waiting: !record.withheld,
        record,
        approved,
        scan,
        problems: Vec::new(),
        delay: None,
        needs: None,
        is_refused: false,
        ties: Ties::default(),
    }
}

/// Keeps or drops a task's retry entry, tells the master if its problems have changed, and answers its staged requests.
pub(super) fn file(
    tx: &mut Transaction,
    apply: &mut Apply,
    mut task: Task,
    row: Option<NativeId>,
    at_head: bool,
) {
    let name = task.record.id.to_string();
    let done = task.is_done();
    let old = tx.retry_entries.take(&name);
    if apply.report.has_retries || !done {
        apply.report.lessons.outcomes.push((task.record.id, task.outcome()));
    }
    apply.report.delayed |= task.delay.is_some();
    if task.delay == Some(Cause::Unseen) && !tx.state.scans_of(task.table).is_wanted() {
        tx.state.scans_of(task.table).want();
    }
    let has = |kind| task.problems.iter().any(|problem| problem.kind == kind);
    let clashes = has(ProblemKind::Unique);
    let locked_since =
        has(ProblemKind::Locked).then(|| old.as_ref().and_then(|old| old.locked_since).unwrap_or(tx.now));
    if locked_since.is_some() {
        apply.report.locked_table = Some(task.table.name.clone());
    }
    let is_news = old.as_ref().is_none_or(|old| old.record != task.record || old.clashes != clashes);
    let approvals = match &old {
        Some(old) if task.approved => old.approvals.clone(),
        _ => Vec::new(),
    };
    let mut problems = task.problems;
    let mut reported = old.map(|old| old.reported).unwrap_or_default();
    if locked_since.is_some_and(|since| !tx.now.is_due(since, LOCK_MILLIS)) {
        problems.retain(|problem| problem.kind != ProblemKind::Locked);
        apply.report.delayed = true;
    }
    if !done && is_news {
        tx.signal_retry();
    }
    // A write that there was no time for says nothing of what was wrong with it before.
    let is_untried = task.delay == Some(Cause::Later) && problems.is_empty();
    let changed = (at_head || done) && !is_untried && reported != problems;
    if done || (at_head && !problems.is_empty() && (changed || is_news)) {
        tx.answer_staged_requests(capture::answers_to_staged_requests(&task.record.results, row, &problems));
    }
    if !at_head && reported != problems {
        apply.report.lessons.unreported.push(task.record.id);
    }
    if changed {
        reported = problems;
        let request = Request {
            type_name: task.table.type_name.clone(),
            record: Some(task.record.id),
            ..Request::default()
        };
        tx.send(&request.with(Control::Problems(reported.clone())));
    }
    if !done {
        let problems = Vec::from_iter(reported.iter().map(|problem| problem.kind));
        tracing::debug!(record = %task.record.id, ?problems, delay = ?task.delay, "waits");
        tx.retry_entries.put(
            &name,
            RetryEntry {
                record: task.record,
                reported,
                clashes,
                approved: task.approved,
                approvals,
                scan: task.scan,
                locked_since,
            },
        );
    }
}
