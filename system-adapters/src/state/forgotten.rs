//! The adapter's state may come back from a backup alone, as an API's does with its file, while the rows keep what
//! morhub has written since. So a difference that the next scan finds may be morhub's own write as well as the application's edit.
//!
//! Such a value is dated as early as it can be, so that it beats no other system's edit, and it adds nothing to a
//! quantity. If the record turns out to have the same value, nothing more happens. If it has another, a person is asked.

use super::{Owed, State};
use crate::mapping::Table;
use morhub_schemas::Timestamp;
use serde::{Deserialize, Serialize};

/// What a table's state says until it has been scanned.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forgotten {
    /// The last look that the restored state knows of.
    pub since: Timestamp,
    pub certainty: Certainty,
}

/// Whether the state really is from a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Certainty {
    Suspected,
    /// The master has heard things from the adapter that the state does not know.
    Known,
}

impl State {
    pub fn suspect_forgotten_writes(&mut self, table: &Table, certainty: Certainty) {
        let since = self.scans_of(table).looked;
        let known = self.of(table);
        let forgotten = known.forgotten.get_or_insert(Forgotten { since, certainty });
        forgotten.certainty = forgotten.certainty.max(certainty);
        known.as_of = Some(since);
        // A row without a shadow may be one that morhub has created.
        known.expect_old_rows();
        self.owe(table, Owed::Blocking);
    }
}
