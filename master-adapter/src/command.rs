//! The commands that change the store. They wait there for whoever runs the master.

use crate::Result;
use crate::documents::Way;
use crate::intake::Intake;
use crate::outlet::Cursor;
use crate::store::ListedProblem;
use morhub_schemas::wire::{Decision, Order};
use morhub_schemas::{Offset, Problem, ProblemKind, Timestamp, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Leaves the store once everything agrees or is a problem.
    Settle,
    Retry(i64),
    Approve(i64),
    Discard(i64),
    /// A message of Request Updates. The reply has their Results.
    Submit(String),
    /// For the system and the subscriber of this name. The reply tells where it starts.
    Replay {
        name: String,
        from: Start,
        only: Option<String>,
    },
    /// Stops or restarts the flow of the system and the subscriber of this name.
    Pause(String, bool),
    /// Rides in the system's feed until its adapter has carried it out.
    Tell(String, Order),
}

/// The first thing to be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Offset(Offset),
    Time(Timestamp),
}

/// What a command gives, or why it was refused.
pub type Reply = Result<Value, String>;

impl Intake<'_> {
    /// Runs a command, and returns its reply if it is one that has any.
    pub fn run(&mut self, command: Command) -> Result<Option<Reply>> {
        match command {
            Command::Settle | Command::Tell(..) => {}
            Command::Retry(problem) => self.retry(problem)?,
            Command::Approve(problem) => self.decide(problem, true)?,
            Command::Discard(problem) => self.decide(problem, false)?,
            Command::Submit(message) => return Ok(Some(Ok(self.receive(message.as_bytes(), Way::Direct)?))),
            Command::Pause(name, paused) => {
                self.store.put_paused(&name, paused)?;
                return Ok(Some(Ok(json!({ "name": name, "paused": paused }))));
            }
            Command::Replay { name, from, only } => return self.replay(name, from, only).map(Some),
        }
        Ok(None)
    }

    pub fn tell(&mut self, system: String, order: Order) -> Result<()> {
        self.store.enqueue(&Command::Tell(system, order), self.world.now()).map(drop)
    }

    /// Only a document is the master's to try again. Settling tries every record that waits in an adapter.
    fn retry(&mut self, problem: i64) -> Result<()> {
        let is_document =
            self.store.problem(problem)?.is_some_and(|problem| problem.kind == ProblemKind::Document);
        if let Some((body, arrived)) = self.store.document(problem)?.filter(|_| is_document) {
            self.store.discard_problem(problem)?;
            // What an adapter has sent is not kept, since it comes again by itself.
            if !body.is_empty() {
                self.receive(&body, Way::Again(arrived))?;
            }
        }
        Ok(())
    }

    /// A hold that an adapter keeps is its to lift, and it clears the problem itself.
    fn decide(&mut self, id: i64, approved: bool) -> Result<()> {
        let Some(ListedProblem { kind, system, type_name, native_id, record, property, message, .. }) =
            self.store.problem(id)?
        else {
            return Ok(());
        };
        match (kind, approved, record) {
            (ProblemKind::Deleted, true, Some(record)) => self.approve_delete(&system, record),
            (ProblemKind::Children, true, _) | (ProblemKind::Brake | ProblemKind::Replaced, ..) => {
                let problem = Problem { kind, native_id, property, message };
                self.tell(system, Order::Decide(Decision { approved, type_name, record, problem }))
            }
            (_, true, _) => Ok(()),
            (_, false, _) => self.store.discard_problem(id),
        }
    }

    fn replay(&mut self, name: String, from: Start, only: Option<String>) -> Result<Reply> {
        let (head, horizon) = (self.store.head()?.number, self.store.horizon()?);
        let since = match from {
            Start::Offset(first) if first.0 > head.0 + 1 => {
                return Ok(Err(format!(
                    "the log ends at offset {head}, so there is nothing from {first} on"
                )));
            }
            Start::Offset(first) => Offset(first.0.max(1) - 1),
            Start::Time(time) => self.store.offset_before(time)?,
        };
        let trimmed = since < horizon;
        let since = if trimmed { Offset::default() } else { since };
        if let Some(subscriber) = self.config.subscribers.get(&name) {
            let mut cursor = Cursor::resume(self.store.cursor(&name)?, subscriber, head, false);
            cursor.rewind(since, only.clone());
            self.store.put_cursor(&name, &cursor)?;
        }
        if self.config.has_adapter(&name) {
            self.tell(name, Order::Replay(self.store.position_at(since)?, only))?;
        }
        Ok(Ok(json!({ "since": since, "offset": head, "from_current_state": trimmed })))
    }
}
