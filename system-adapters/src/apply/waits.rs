//! Records that could not be applied in full. Each is kept as the feed last gave it. At the head of the
//! feed that is still its current state, so it can be tried again without asking the master.

use super::Task;
use crate::Result;
use crate::book::Page;
use crate::connector::{Shelf, Which};
use crate::work::Work;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Problem, ProblemKind, RecordId, Request, Upkeep};
use serde::{Deserialize, Serialize};

/// How many waits are tried together. Rows can swap unique values only within this.
const SWEEP_SIZE: usize = 5000;

#[derive(Serialize, Deserialize)]
pub struct Wait {
    record: FeedRecord,
    /// The problems that the master lists for it.
    reported: Vec<Problem>,
    /// Clashes are kept side by side, since they may resolve each other.
    clashes: bool,
    approved: bool,
}

impl Wait {
    pub(super) fn is_approved(&self) -> bool {
        self.approved
    }
}

impl Page for Wait {
    const SHELF: Shelf = Shelf::Waits;

    fn tag(&self) -> String {
        if self.clashes { format!("clash {}", self.record.type_name) } else { "other".to_owned() }
    }
}

/// How far a pass over all waits has come.
#[derive(Clone, Default)]
pub struct Sweep {
    after: (String, String),
    pub count: usize,
    /// It cleared something, so another pass may clear more.
    pub helped: bool,
}

impl Work<'_> {
    /// Tries the next waits again, and tells whether those were the last.
    pub fn sweep(&mut self, sweep: &mut Sweep) -> Result<bool> {
        self.wrote |= self.waits.flush(self.db)?;
        let mut found =
            self.waits.read(self.db, Which::AfterTag(&sweep.after.0, &sweep.after.1, SWEEP_SIZE))?;
        let records = found.iter().filter_map(|(_, name)| Some(self.waits.get(name)?.record.clone()));
        self.apply(records.collect(), true)?;
        sweep.count += found.len();
        let last = found.len() < SWEEP_SIZE;
        sweep.after = found.pop().unwrap_or_default();
        Ok(last)
    }

    pub fn approve(&mut self, record: RecordId) -> Result<()> {
        self.waits.load(self.db, [record.to_string()])?;
        if let Some(wait) = self.waits.get_mut(&record.to_string()) {
            (wait.approved, self.stirred) = (wait.record.deleted, true);
        }
        Ok(())
    }

    /// Keeps or drops a task's wait, and tells the master if its problems have changed.
    pub(super) fn file(&mut self, task: Task, at_head: bool) {
        let (name, done) = (task.record.id.to_string(), task.is_done());
        let old = self.waits.take(&name);
        let clashes = task.problems.iter().any(|problem| problem.kind == ProblemKind::Unique);
        self.stirred |=
            !done && old.as_ref().is_none_or(|old| old.record != task.record || old.clashes != clashes);
        let mut reported = old.map(|old| old.reported).unwrap_or_default();
        if (at_head || done) && reported != task.problems {
            reported = task.problems;
            let request = Request {
                type_name: task.table.type_name.clone(),
                record: Some(task.record.id),
                ..Request::default()
            };
            self.send(&request.with(Upkeep::Problems(reported.clone())));
        }
        if !done {
            self.waits.put(&name, Wait { record: task.record, reported, clashes, approved: task.approved });
        }
    }
}
