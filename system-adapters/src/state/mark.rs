//! What the change log has said of a row that has yet to be read.

use super::EntryBody;
use crate::connector::{IdHabits, StateTable, Together};
use morhub_schemas::{Digest, NativeId, Timestamp, is_default, millis};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What the log has said of one ID since its row was last read. Times are by the application's clock.
///
/// | The ID's row was | `ended` | `inserted` | `rewritten` |
/// |---|---|---|---|
/// | updated | | | |
/// | inserted, or replaced with no delete logged | | set | |
/// | deleted | set | | |
/// | deleted, and later another was inserted | set | set | |
/// | deleted and inserted by one statement or transaction | set | set | true |
///
/// In the last two cases, capture decides whether it is still the same row. It then clears `ended`, and sets
/// `was_deleted`, or `is_in_doubt` if it cannot tell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// The table's place among the system's, parents first.
    pub rank: usize,
    /// When it was made, by which a backlog is taken in order.
    #[serde(with = "millis")]
    pub since: Timestamp,
    /// When the row that has the shadow was deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<Timestamp>,
    /// The statement or transaction that deleted it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_in: Option<Together>,
    /// That statement or transaction has also put a row in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rewritten: bool,
    /// A delete was logged, whatever has become of the ID since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_deleted: bool,
    /// Its delete may have been logged by another table, so a person is asked whether it is still the same row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_in_doubt: bool,
    /// No trigger logged that end: it shows only in that another row has the ID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_unlogged: bool,
    /// The transaction that moved a row onto this ID while it was in use, and the stand-in ID of the row that had it.
    /// A deferred key allows that until the commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crowded: Option<(Together, NativeId)>,
    /// An update was logged without its columns, which its trigger could not read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_vague: bool,
    /// Tells the statement or transaction that last changed it from others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<i64>,
    /// When that one first updated it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit_began: Option<Timestamp>,
    /// When a whole row was last put here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inserted: Option<Timestamp>,
    /// When anything was last changed, and when each column was.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updated: Option<Timestamp>,
    pub columns: BTreeMap<String, Timestamp>,
    /// When the first change to a column was made that a later one has replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overwritten: Option<Timestamp>,
    /// What references to the rows stand for that have left an ID which this row refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved_parents: Vec<Digest>,
    /// By property: the question about a reference that was left behind, to which a person has said yes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub approved: BTreeMap<String, String>,
}

impl Mark {
    /// How much of a mark's tag tells its stage and table.
    pub const STAGE_LEN: usize = 5;
    /// Begins the tag of a mark whose ID may mean another row now.
    pub const REUSED: char = 'a';

    /// Whether one statement replaced its row.
    pub fn is_replace(&self, habits: IdHabits) -> bool {
        let is_bare_insert = self.inserted.is_some() && !self.was_deleted;
        self.is_rewritten_by_statement() || (is_bare_insert && habits.logs_replace_as_insert)
    }

    /// Whether a trigger has seen the row that has the shadow change in place.
    pub fn is_update(&self) -> bool {
        self.updated.is_some() && self.inserted.is_none()
    }

    pub fn is_rewritten_by_statement(&self) -> bool {
        self.rewritten && matches!(self.ended_in, Some(Together::Statement(..)))
    }
}

impl EntryBody for Mark {
    const TABLE: StateTable = StateTable::Marks;

    /// Marks are taken in this order: IDs that may mean another row now, so that no reference is
    /// misread; then rows, parents first; then deletes, children first.
    fn tag(&self) -> String {
        let since = self.since.0;
        match (self.ended, self.inserted) {
            (Some(_), Some(_)) => format!("{}{:04}{since:013}", Self::REUSED, self.rank),
            (None, _) => format!("b{:04}{since:013}", self.rank),
            (Some(_), None) => format!("c{:04}{since:013}", 9999 - self.rank),
        }
    }
}
