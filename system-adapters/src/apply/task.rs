//! One record on its way into the application's rows.

use super::order::Ties;
use super::retries::Outcome;
use crate::connector::{Cause, Dependents, Refusal};
use crate::guarded_delete::Obstacle;
use crate::mapping::{Field, Table};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{NativeId, Problem, ProblemKind, RecordId};
use std::collections::BTreeMap;

/// One record to be applied.
pub(super) struct Task<'a> {
    pub table: &'a Table,
    pub record: FeedRecord,
    /// The problems that a person has approved, so that its delete may go ahead although other rows refer to its rows.
    pub approvals: Vec<Problem>,
    /// See [`crate::state::RetryEntry::unforeseen`].
    pub unforeseen: BTreeMap<NativeId, Dependents>,
    /// The scan of a polled table that must end before it may get a row there.
    pub scan: Option<u64>,
    hops: u8,
    attempt: Attempt,
}

/// What has stood in a task's way since it was last tried.
#[derive(Default)]
struct Attempt {
    problems: Vec<Problem>,
    wait: Option<Wait>,
    /// The record whose row must be there before its own can be inserted.
    needs: Option<RecordId>,
    /// The database has refused one of its writes.
    is_refused: bool,
    ties: Ties,
}

/// Why a task must be looked at again, although nothing is wrong.
#[derive(Clone, Copy)]
enum Wait {
    /// Other writes, or an answer from the master, may let it go on.
    ForOthers,
    /// The system has put a write off, for a cause that will pass.
    Delayed(Cause),
}

impl<'a> Task<'a> {
    pub fn new(table: &'a Table, record: FeedRecord) -> Self {
        let wait = if record.withheld { None } else { Some(Wait::ForOthers) };
        Self {
            table,
            hops: record.properties.values().map(|winner| winner.hops).max().unwrap_or(0),
            record,
            approvals: Vec::new(),
            unforeseen: BTreeMap::new(),
            scan: None,
            attempt: Attempt { wait, ..Attempt::default() },
        }
    }

    /// Forgets what has stood in its way, before it is tried again.
    pub fn begin_attempt(&mut self) {
        self.attempt = Attempt::default();
    }

    pub fn is_done(&self) -> bool {
        !self.is_waiting() && self.attempt.problems.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        self.attempt.wait.is_some()
    }

    pub fn is_refused(&self) -> bool {
        self.attempt.is_refused
    }

    pub fn delay(&self) -> Option<Cause> {
        match self.attempt.wait {
            Some(Wait::Delayed(cause)) => Some(cause),
            Some(Wait::ForOthers) | None => None,
        }
    }

    pub fn needs(&self) -> Option<RecordId> {
        self.attempt.needs
    }

    pub fn problems(&self) -> &[Problem] {
        &self.attempt.problems
    }

    /// For rewording them.
    pub fn problems_mut(&mut self) -> &mut [Problem] {
        &mut self.attempt.problems
    }

    /// What the retries are to learn from it.
    pub fn outcome(&self) -> Outcome {
        let ties = self.attempt.ties.clone();
        if self.delay().is_some() {
            Outcome::Postponed
        } else if self.is_refused() {
            Outcome::Refused(ties)
        } else if !self.is_done() && ties != Ties::default() {
            Outcome::Tied(ties)
        } else {
            Outcome::Unhindered
        }
    }

    /// What a person was shown who approved the delete of one of its rows.
    pub fn approved(&self, row: &NativeId) -> Option<Dependents> {
        let approval = self.approvals.iter().find(|problem| problem.native_id.as_ref() == Some(row))?;
        Some(approval.dependents.clone())
    }

    pub fn wait(&mut self) {
        self.attempt.wait.get_or_insert(Wait::ForOthers);
    }

    pub fn put_off(&mut self, cause: Cause) {
        self.attempt.wait = Some(Wait::Delayed(cause));
    }

    pub fn need(&mut self, parent: RecordId) {
        self.attempt.needs = Some(parent);
    }

    pub fn add_ties(&mut self, ties: Ties) {
        self.attempt.ties.add(ties);
    }

    /// What had failed alone has succeeded together with other writes.
    pub fn forget_failures(&mut self) {
        self.attempt.problems.clear();
        self.attempt.is_refused = false;
    }

    /// The most that any of its record's values has.
    pub fn hops(&self) -> u8 {
        self.hops
    }

    pub fn fail(
        &mut self,
        kind: ProblemKind,
        row: Option<&NativeId>,
        field: Option<&Field>,
        message: String,
    ) {
        let property = field.map(|field| field.property.clone());
        self.attempt.problems.push(Problem::new(kind, row.cloned(), property, message));
    }

    pub fn refused(&mut self, refusal: &Refusal, row: Option<&NativeId>, field: Option<&Field>) {
        let (kind, remedy) = match refusal.cause {
            Cause::Unique => (ProblemKind::Unique, "; change the value here or in the other row"),
            Cause::Missing => {
                (ProblemKind::Refused, "; give the record a value, or the column one under `insert`")
            }
            Cause::Other => (ProblemKind::Refused, ""),
            Cause::Locked => return self.locked(row),
            Cause::Later | Cause::Unseen => return self.put_off(refusal.cause),
            Cause::Unconfirmed => {
                return self.fail(ProblemKind::Unconfirmed, row, field, refusal.message.clone());
            }
        };
        self.attempt.is_refused = true;
        self.fail(kind, row, field, format!("{} refused it: {}{remedy}", self.table.name, refusal.message));
    }

    pub fn hindered(&mut self, row: &NativeId, obstacle: &Obstacle) {
        match obstacle {
            Obstacle::Refused(refusal) => self.refused(refusal, Some(row), None),
            Obstacle::Children(dependents) => {
                let problem = Problem::new(
                    ProblemKind::Children,
                    Some(row.clone()),
                    None,
                    children_message(self.table, dependents),
                );
                self.attempt.problems.push(Problem { dependents: dependents.clone(), ..problem });
            }
        }
    }

    pub fn locked(&mut self, row: Option<&NativeId>) {
        if self.attempt.problems.iter().all(|problem| problem.kind != ProblemKind::Locked) {
            let message = format!(
                "the application keeps a lock that a write to {} needs; end its long transaction",
                self.table.name
            );
            self.fail(ProblemKind::Locked, row, None, message);
        }
    }

    pub fn orphaned(&mut self, row: Option<&NativeId>, field: &Field, parent: RecordId) {
        let message = format!(
            "`{}` refers to {} {parent}, which has no row here to point at: it was deleted, is outside `where`, or has a problem of its own",
            field.property,
            field.any_target().unwrap_or_default()
        );
        self.fail(ProblemKind::Parent, row, Some(field), message);
    }
}

fn children_message(table: &Table, dependents: &Dependents) -> String {
    let is_beneath = |other: &String| table.relations().skip(1).any(|beneath| beneath == other);
    if dependents.tables().all(is_beneath) && dependents.has_unknown() {
        return format!(
            "the record is deleted, but the view {} may not show all that its delete would take: {dependents}; show every \
             column under its own name, approve this problem to delete it anyway, or approve a table for good with \
             `cascade` in the map; what the view does not show is not saved, so `undo` will not bring it back",
            table.name
        );
    }
    let uncounted = if dependents.has_unknown() {
        " (morhub cannot count them all, as where it may not read a table)"
    } else {
        ""
    };
    format!(
        "the record is deleted, but other rows refer to this row or would go with it: {dependents}{uncounted}; remove them, \
         approve this problem to delete it anyway, or approve a table for good with `cascade` in the map; the other \
         rows are not saved, so `undo` will not bring them back"
    )
}
