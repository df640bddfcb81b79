//! The kinds of change that wait for the brake, the list of those that do, and what a person has been shown of them.

use super::EntryBody;
use crate::connector::StateTable;
use crate::mapping::Table;
use morhub_schemas::{Digest, NativeId, Problem, RecordId, Timestamp};
use serde::{Deserialize, Serialize};

/// A kind of change that waits for the brake. The digests of these are stored, so none may be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Loss {
    /// A row was deleted.
    #[default]
    Row,
    /// A property was set to NULL, or to blank text. One slip does one or the other, so they are counted apart. A set that
    /// has lost any member counts as NULL.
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

    /// Whether it is a change of a field that waits because its table may have gone back in time.
    pub fn is_suspect_change(&self) -> bool {
        matches!(self, Self::Unlogged | Self::Reverted)
    }

    /// Whether it belongs to the `rollback` problem of a table that has gone back in time, which also lacks rows.
    /// Returned rows are only evidence for that.
    pub fn shares_rollback_answer(&self) -> bool {
        self.is_suspect_change() || *self == Self::Row
    }

    /// Whether it waits for a [`super::Suspicion`] to be judged. An unlogged change is evidence enough by itself.
    pub fn awaits_suspicion(&self) -> bool {
        matches!(self, Self::Row | Self::Reverted | Self::Returned)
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
