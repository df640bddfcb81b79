//! What could not be done, and why.

use super::Dependents;
use crate::model::NativeId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub native_id: Option<NativeId>,
    pub property: Option<String>,
    pub message: String,
    /// For a `children` problem: what the delete would take along. An approval covers that, and no more.
    #[serde(default, skip_serializing_if = "Dependents::is_empty")]
    pub dependents: Dependents,
}

impl Problem {
    pub fn new(
        kind: ProblemKind,
        native_id: Option<NativeId>,
        property: Option<String>,
        message: String,
    ) -> Self {
        Self { kind, native_id, property, message, dependents: Dependents::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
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
    /// Two systems gave a property different values, in an order that cannot be known.
    Conflict,
    /// A first load would copy rows that the other side seems to have already.
    Doubles,
    /// A system's URL points elsewhere than it did.
    Moved,
    /// A mapped table is missing, or cannot be read as a whole.
    Table,
    /// A table seems to have gone back in time, as when an old dump is loaded.
    Rollback,
    /// The application took a write, and holds something else than was written.
    Altered,
}

impl ProblemKind {
    /// What such problems are, and what to do about them.
    pub fn explained(self) -> (&'static str, &'static str) {
        match self {
            Self::Unreadable => ("Values that cannot be read", "Correct the row in its application."),
            Self::Refused => ("Values that were refused", "Change the value, or the column that refuses it."),
            Self::Unique => ("Values that another row has", "Change the value in either row."),
            Self::Parent => ("References to missing rows", "Add the row, or change the reference."),
            Self::Children => {
                ("Deletes that other rows stand against", "Remove those rows, or approve the delete.")
            }
            Self::Loop => ("Triggers that answer each other", "Mend a trigger, then edit the row."),
            Self::Duplicate => ("Possible duplicates", "Merge those that are the same, or keep them apart."),
            Self::Deleted => (
                "Rows of deleted records",
                "Edit the row to bring the record back, or approve to delete the row.",
            ),
            Self::Locked => ("Locked rows", "End the application's long transaction."),
            Self::Column => ("Missing columns", "Mend the map, and restart the adapter."),
            Self::Brake => ("Held by the brake", "Approve to let it through, or discard to put it back."),
            Self::Replaced => (
                "IDs that may have been used again",
                "Approve if the row or reference is right as it stands; otherwise discard.",
            ),
            Self::Direct => {
                ("Direct writes that were put back", "Write to the staging table instead, and discard.")
            }
            Self::Document => ("Requests that are wrong", "Mend the configuration and retry, or discard."),
            Self::Sender => {
                ("Messages from the wrong login", "Send them from the system's own login, and discard.")
            }
            Self::Erase => ("Rows that morhub cannot erase", "Delete them in their system."),
            Self::File => ("Files that are refused", "Mend the file, or set the key that the message names."),
            Self::Unconfirmed => (
                "Creates that are unconfirmed",
                "Look in the application, and approve to create the row again.",
            ),
            Self::Minimum => ("Quantities below their minimum", "Add to the quantity, or count it again."),
            Self::Required => ("Required references without a setting", "Set the reference in any system."),
            Self::Rule => {
                ("Edits that broke a rule", "They were put back. Discard them once you have seen why.")
            }
            Self::Conflict => (
                "Edits in an unknown order",
                "Discard to keep the winner, or approve to take the other value.",
            ),
            Self::Doubles => {
                ("Rows that would be doubled", "Discard to link the equal rows, or approve to copy them.")
            }
            Self::Moved => {
                ("Systems at another address", "Put the URL right, or approve if the system has moved.")
            }
            Self::Table => ("Tables that cannot be read", "Bring the table back, or mend the map."),
            Self::Rollback => (
                "Tables that went back in time",
                "Discard to give the table its newer data again, or approve to pass its old data on.",
            ),
            Self::Altered => (
                "Writes that were not kept",
                "Let the application accept the value and retry, or change the value.",
            ),
        }
    }

    /// Whether `problems approve` can let it through.
    pub fn needs_approval(self) -> bool {
        matches!(
            self,
            Self::Children
                | Self::Deleted
                | Self::Brake
                | Self::Replaced
                | Self::Unconfirmed
                | Self::Conflict
                | Self::Doubles
                | Self::Moved
                | Self::Rollback
        )
    }
}

impl std::fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
