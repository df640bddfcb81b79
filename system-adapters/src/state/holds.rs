//! What the brake keeps: the losses that wait, and for each table and kind a hold that counts them. The rules that
//! judge them are in [`crate::brake`].

use super::{EntryBody, State, TableState};
use crate::connector::StateTable;
use crate::mapping::Table;
use morhub_schemas::{Digest, NativeId, Problem, RecordId, Sequence, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A kind of change that waits for the brake. The digests of these are stored, so none may be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Loss {
    /// A row was deleted.
    #[default]
    Row,
    /// A property was set to NULL, or to blank text. One slip does one or the other, so they are counted apart.
    Null(String),
    Empty(String),
    /// A row's match key was replaced.
    MatchKey,
    /// A field changed although its table has triggers, and none of them logged that.
    Unlogged,
    /// A field that was polled, or written anew with its whole row, has gone back to a value that it had before.
    Reverted,
    /// A staged request would delete a row, or else blank this property.
    #[serde(rename = "Wished")]
    Staged(Option<String>),
    /// A deleted row is back. It never becomes a problem by itself, and only waits to see whether its table has gone back in time.
    Returned,
}

impl Loss {
    pub fn name(&self) -> String {
        Digest::of(self).to_string()
    }

    pub fn property(&self) -> Option<&String> {
        match self {
            Self::Null(property) | Self::Empty(property) | Self::Staged(Some(property)) => Some(property),
            Self::Row
            | Self::MatchKey
            | Self::Unlogged
            | Self::Reverted
            | Self::Returned
            | Self::Staged(None) => None,
        }
    }

    /// Whether it waits because its table may have gone back in time.
    pub fn may_be_rollback(&self) -> bool {
        matches!(self, Self::Unlogged | Self::Reverted)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub loss: Loss,
    /// How many wait, and when that last changed.
    pub count: i64,
    pub changed: Timestamp,
    /// The number of the last loss to join it.
    pub newest: i64,
    pub recent: Vec<Passed>,
    /// It is listed as a problem.
    pub tripped: bool,
    /// By type, the scan that will have seen all that was committed together with the first of them.
    pub awaits: BTreeMap<String, Option<u64>>,
    /// The newest loss that was known when the awaited scan of its own table began. A later one may be the first sign of
    /// another mass loss, of which the scan has seen only part.
    pub scanned_up_to: Option<i64>,
    /// A person's answer. `scope` says which of the losses it is about.
    pub verdict: Option<HoldAnswer>,
    pub scope: Scope,
    /// A discard also covers the losses that were made by this time. A row that was late when the others were counted
    /// is counted after them, although it was lost together with them.
    pub discarded_until: Timestamp,
    /// The last entry that has been dealt with, while they are released over several transactions.
    pub cursor: Option<String>,
    /// An entry has been given another name, which may sort before the cursor.
    pub is_reordered: bool,
    /// They joined a hold after it was shown, and so were not covered by its answer.
    pub is_leftover: bool,
    pub evidence: Evidence,
}

/// What is to be done with the losses of a hold. It is stored as a boolean, in which true approves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum HoldAnswer {
    Approve,
    PutBack,
}

impl From<bool> for HoldAnswer {
    fn from(approved: bool) -> Self {
        if approved { Self::Approve } else { Self::PutBack }
    }
}

impl From<HoldAnswer> for bool {
    fn from(answer: HoldAnswer) -> Self {
        answer == HoldAnswer::Approve
    }
}

/// Losses that were let through within a few seconds. Format 1 has the first two fields, as a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passed {
    pub at: Timestamp,
    pub count: i64,
    /// When the earliest of them was made.
    pub made: Timestamp,
    /// How many of them have been made up for since.
    pub refilled: i64,
}

/// Which waiting losses a verdict is about. Losses are numbered as they begin to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    All,
    UpTo(i64),
    /// Of those, only the deletes that no trigger logged.
    UnloggedUpTo(i64),
    /// The deletes of rows that refer to a row with the same verdict.
    Children,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// How many of the losses each statement or transaction made. What no trigger logged counts as one.
    pub commits: BTreeMap<i64, i64>,
    pub old: i64,
    pub foreign: i64,
    pub new: i64,
    /// For blankings: how many rows had a value, counted only as far as it matters. For match keys: how many of the
    /// old ones other rows have taken over. It is costly, and so is looked up only for many losses.
    pub measured: Option<i64>,
}

impl Hold {
    pub fn new(loss: &Loss) -> Self {
        Self { loss: loss.clone(), ..Self::default() }
    }

    /// Counts a loss that begins or ceases to wait.
    pub fn add(&mut self, amount: i64, now: Timestamp) {
        self.count += amount;
        self.changed = now;
        if self.count <= 0 {
            self.clear();
        } else if amount > 0 && !self.tripped {
            self.evidence.measured = None;
        }
    }

    /// Forgets all about losses that no longer wait.
    pub fn clear(&mut self) {
        let recent = std::mem::take(&mut self.recent);
        *self = Self { changed: self.changed, recent, ..Self::new(&self.loss) };
    }
}

impl State {
    pub fn hold(&mut self, table: &Table, loss: &Loss) -> &mut Hold {
        self.of(table).holds.entry(loss.name()).or_insert_with(|| Hold::new(loss))
    }
}

impl TableState {
    pub fn waiting_losses(&self) -> i64 {
        self.holds.values().map(|hold| hold.count).sum()
    }
}

/// Lists a row that waits.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Held {
    pub row: NativeId,
    /// Its place among all the losses that have waited in this system.
    pub number: i64,
    /// It is a delete that no trigger logged.
    pub is_unlogged: bool,
    #[serde(rename = "wish", skip_serializing_if = "Option::is_none")]
    pub staged_request: Option<HeldRequest>,
}

/// A staged request that has not been sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldRequest {
    pub id: i64,
    /// The record that its row had when the staged request was read.
    pub record: Option<RecordId>,
    /// As JSON.
    pub request: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    FormatOne(NativeId),
    Numbered {
        row: NativeId,
        number: i64,
        is_unlogged: bool,
        #[serde(rename = "wish")]
        staged_request: Option<HeldRequest>,
    },
}

impl From<Stored> for Held {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::FormatOne(row) => Self { row, number: 0, is_unlogged: false, staged_request: None },
            Stored::Numbered { row, number, is_unlogged, staged_request } => {
                Self { row, number, is_unlogged, staged_request }
            }
        }
    }
}

impl EntryBody for Held {
    const TABLE: StateTable = StateTable::Held;
}

/// The name of an entry. `item` is the row's ID, or the number of a staged request.
pub fn held_name(table: &Table, loss: &Loss, item: &str) -> String {
    format!("{}/{}/{item}", table.type_name, loss.name())
}

/// A problem as it was listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub question: HoldQuestion,
    pub at: Timestamp,
    /// The number of the newest loss in any table that had been counted.
    pub newest: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldQuestion {
    pub problem: Problem,
    /// `None` for a rollback, which is about several kinds.
    pub loss: Option<Loss>,
    /// How many losses it is about, and the number of the last.
    pub count: i64,
    pub last: i64,
    pub has_relatives: bool,
}

/// A table whose triggers have not been there all the time, until its rows have been scanned and judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lapse {
    /// It has been made anew with morhub's triggers on it, which only loading a dump does.
    pub is_reloaded: bool,
    /// Rows whose deletes were logged are back with no insert logged. So the deletes that remain are in doubt too.
    pub has_returned_rows: bool,
    /// The table contradicts what the change log says of it, so the entries so far are about another table.
    #[serde(default)]
    pub has_foreign_log: bool,
    /// The last request before the lapse was noticed.
    pub noticed: Sequence,
    /// The first request of the newest row from before then that is still there.
    pub newest_survivor: Sequence,
}
