//! A time in which a table was without morhub's triggers, and what has come to light of it since.

use super::Shadow;
use morhub_schemas::{Sequence, Timestamp};
use serde::{Deserialize, Serialize};

/// A table whose triggers have not been there all the time, until its rows have been scanned and judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lapse {
    cause: LapseCause,
    /// Rows whose deletes were logged are back with no insert logged. So the deletes that remain are in doubt too.
    has_returned_rows: bool,
    /// The table contradicts what the change log says of it, so the entries so far are about another table.
    #[serde(default)]
    has_foreign_log: bool,
    /// The last request before the lapse was noticed.
    noticed: Sequence,
    /// The first request of the newest row from before then that is still there.
    newest_survivor: Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LapseCause {
    Interruption,
    /// The table has been made anew with morhub's triggers on it, which only loading a dump does.
    Reload,
}

impl Lapse {
    pub fn new(cause: LapseCause, noticed: Sequence) -> Self {
        Self {
            cause,
            has_returned_rows: false,
            has_foreign_log: false,
            noticed,
            newest_survivor: Sequence::default(),
        }
    }

    pub fn is_reload(&self) -> bool {
        self.cause == LapseCause::Reload
    }

    pub fn note_returned_row(&mut self) {
        self.has_returned_rows = true;
    }

    pub fn has_returned_rows(&self) -> bool {
        self.has_returned_rows
    }

    /// A person has answered for the rows that have returned so far.
    pub fn forget_returned_rows(&mut self) {
        self.has_returned_rows = false;
    }

    pub fn note_foreign_log(&mut self) {
        self.has_foreign_log = true;
    }

    pub fn has_foreign_log(&self) -> bool {
        self.has_foreign_log
    }

    /// What is logged from now on is from the triggers that are on the table now.
    pub fn note_drained_log(&mut self) {
        self.has_foreign_log = false;
    }

    /// A scan has found this shadow's row.
    pub fn note_survivor(&mut self, shadow: &Shadow) {
        if shadow.first <= self.noticed {
            self.newest_survivor = self.newest_survivor.max(shadow.first);
        }
    }

    /// Whether a row that has gone without a log entry is one that an old dump would lack: it was made after the first
    /// scan, and later than every row that is left.
    pub fn may_have_lost(&self, shadow: &Shadow) -> bool {
        let has_survivors = self.newest_survivor != Sequence::default();
        let is_newest = has_survivors && shadow.first > self.newest_survivor;
        self.is_reload() || (is_newest && shadow.newest_time() > Timestamp::NEVER)
    }
}
