//! What could not be done, and why.

use crate::NativeId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub native_id: Option<NativeId>,
    pub property: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// A column holds something that is not a value of its property.
    Unreadable,
    /// A value does not fit its column, or the database refused it.
    Refused,
    /// A unique constraint refused a value.
    Unique,
    /// A reference points at a row that is not there.
    Parent,
    /// Other rows still refer to a row that is to be deleted.
    Children,
    /// Applications' own triggers keep answering each other.
    Loop,
    /// A new row matched several records.
    Duplicate,
    /// A first-scanned row matches a deleted record.
    Deleted,
    /// The application keeps a row locked that is to be written.
    Locked,
    /// A mapped column is gone.
    Column,
    /// Many deletes, or many blankings of one property, are held.
    Brake,
    /// A row has changed so much, unseen, that it may be another.
    Replaced,
    /// The application wrote to a table that only staging may change, and that was put back.
    Direct,
    /// A Request Update could not be read or carried out.
    Document,
    /// A message came from a broker login that may not speak for its system.
    Sender,
    /// A row of an erased record is in a system that morhub does not write to.
    Erase,
    /// A CSV file is refused as a whole.
    File,
    /// The reply to a create was lost, and the row has not been found.
    Unconfirmed,
    /// A quantity has gone below its `min`.
    Minimum,
    /// A `required` reference has no setting.
    Required,
    /// An application's edit broke the rule of a ledger or a tree, and was put back.
    Rule,
}

impl ProblemKind {
    /// Whether `problems approve` can let it through.
    pub fn needs_approval(self) -> bool {
        matches!(self, Self::Children | Self::Deleted | Self::Brake | Self::Replaced | Self::Unconfirmed)
    }
}

impl std::fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
