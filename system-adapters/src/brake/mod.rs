//! The brake. Every change that could be part of a mass loss first waits in its row's shadow. Once capture has seen
//! all there is, the waiting changes go on together, or are held together for a person to answer.

mod answers;
mod hold;
mod judgement;
mod ledger;
mod release;
mod rollbacks;
mod suspicion;

pub use answers::Shown;
pub use hold::{Hold, Sign, passes_limits};
pub use judgement::due;
pub use ledger::{Held, HeldWish};
pub use suspicion::{Suspicion, Undone};

use morhub_schemas::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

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
    /// A wish in the staging table would delete a row, or else blank this property.
    Wished(Option<String>),
    /// A deleted row is back. It is never held, and only waits to see whether its table has gone back in time.
    Returned,
}

impl Loss {
    pub fn name(&self) -> String {
        Digest::of(self).to_string()
    }

    pub fn property(&self) -> Option<&String> {
        match self {
            Self::Null(property) | Self::Empty(property) | Self::Wished(Some(property)) => Some(property),
            Self::Row
            | Self::MatchKey
            | Self::Unlogged
            | Self::Reverted
            | Self::Returned
            | Self::Wished(None) => None,
        }
    }

    /// Whether it waits because its table may have gone back in time.
    pub fn may_be_rollback(&self) -> bool {
        matches!(self, Self::Unlogged | Self::Reverted)
    }
}

/// What is to become of one change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// The brake has nothing against it, as a loss of this kind.
    Pass,
    /// A person has let it through.
    Approved,
    PutBack,
}

/// A table whose triggers have not been there all the time, until its rows have been scanned and judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lapse {
    /// It has been made anew with morhub's triggers on it, which only loading a dump does.
    pub is_reloaded: bool,
    /// Rows whose deletes were logged are back with no insert logged. So the deletes that remain are in doubt too.
    pub has_returned_rows: bool,
    /// The last request before the lapse was noticed.
    pub noticed: morhub_schemas::Sequence,
    /// The first request of the newest row from before then that is still there.
    pub newest_survivor: morhub_schemas::Sequence,
}

/// For this long after morhub's own tables have come back from a backup, a table that is loaded from a dump counts as
/// part of the same restore.
const RESTORE_MILLIS: i64 = 3_600_000;

fn is_restore_under_way(restored: Timestamp, now: Timestamp) -> bool {
    restored != Timestamp::NEVER && !now.is_due(restored, RESTORE_MILLIS)
}
