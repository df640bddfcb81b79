//! The commands that change the store. They wait there for whoever runs the master.

use morhub_schemas::document::Values;
use morhub_schemas::inventory::Inventory;
use morhub_schemas::verify::VerifyRequest;
use morhub_schemas::wire::{AdapterCommand, Window};
use morhub_schemas::{NativeId, Offset, Reason, RecordId, Timestamp, Value};
use morhub_xref::Split;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Leaves the store once everything agrees or is a problem.
    Settle,
    /// The same, but it does not wait for the edits that are made meanwhile.
    Flush,
    /// Answers these problems. If they were `named` one by one, it is refused where one is gone. The reply counts them.
    Answer {
        answer: Answer,
        problems: Vec<i64>,
        if_gone: IfGone,
    },
    /// This and the next two answer one problem if it is still listed, and have no reply. Only 0.1.0 sends them, but
    /// its store may hold one that its master did not live to run.
    Retry(i64),
    Approve(i64),
    Discard(i64),
    /// A message of Request Updates. The reply has their Results.
    Submit(String),
    /// A steward's edit, which is the master's own claim. The reply is its Result.
    Correct {
        record: RecordId,
        changes: Values,
        expect: Values,
    },
    /// For the system and the subscriber of this name. The reply tells where it starts.
    Replay {
        name: String,
        from: Start,
        only: Option<String>,
    },
    /// Stops or restarts the flow of the system and the subscriber of this name.
    Pause(String, bool),
    /// The reply is the adapter's report.
    #[serde(rename = "inquire")]
    Verify(String, VerifyRequest<RecordId>),
    /// The reply counts the records changed.
    Undo(Window),
    /// Makes the second record part of the first. This and the next four reply with a UDM. This and `Unmerge` are
    /// kept for the same reason as `Retry`.
    Merge(RecordId, RecordId),
    Unmerge(RecordId, Split),
    /// The same two, but refused if the records are no longer what their names showed.
    MergeAsSeen {
        whole: Named,
        part: Named,
        problem: Option<i64>,
    },
    UnmergeAsSeen(Named),
    Erase(RecordId),
    /// Has a system's adapter uninstall itself, unless that `is_done` already, and then forgets the system.
    Dismiss {
        system: String,
        is_done: bool,
    },
    /// Comes before that where no adapter runs.
    Inventory(Inventory),
    /// Lets an uninstalled system in again.
    Install(String),
    /// Rides in the system's feed until its adapter has carried it out.
    Tell(String, AdapterCommand),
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

/// What an answer to several problems does if one of them is no longer listed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IfGone {
    /// For problems that were named one by one.
    Refuse,
    PassOver,
}

/// Whether a reply has the Result of a request about an erased record.
pub fn is_about_erased(reply: &Reply) -> bool {
    let results = match reply {
        Ok(Value::Array(results)) => &results[..],
        Ok(result) => std::slice::from_ref(result),
        Err(_) => &[],
    };
    results.iter().any(|result| matches!(result["reason"].read_as(), Ok(Reason::Erased)))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Retry,
    Approve,
    Discard,
}

/// A record as a person has named it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub record: RecordId,
    /// The system and the row by which it was named, if it was.
    pub row: Option<(String, NativeId)>,
    /// The version that the person has seen.
    pub version: Option<u64>,
}
