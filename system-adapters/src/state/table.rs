//! What an adapter stores of each table as a whole.

use super::{Forgotten, Hold, Lapse, Shadow, Shown, Suspension, Suspicion};
use crate::mapping::Table;
use morhub_schemas::{Digest, NativeId, Problem, Timestamp, is_default};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub table: String,
    pub key: Vec<String>,
    pub mapping: Digest,
    pub fields: BTreeMap<String, FieldState>,
    /// The first scan under this mapping has not ended, so a row without a shadow may be old.
    #[serde(rename = "first")]
    pub(super) is_first_scan: bool,
    pub owed: Option<Owed>,
    /// How many of its rows are linked and not deleted.
    pub rows: i64,
    /// How many it had when no scan was under way and no delete waited.
    #[serde(default)]
    pub rows_at_rest: i64,
    /// Rows whose IDs are too long for the adapter's tables, as the last scan counted them.
    #[serde(default)]
    pub overlong: i64,
    /// Some of the rows for which the map's `where` fails, each with the database's error.
    #[serde(default)]
    pub unfiltered: BTreeMap<NativeId, String>,
    /// Rows without a key.
    pub keyless: i64,
    /// Why its newest file is not read.
    pub refused: Option<String>,
    /// The time that its rows show, if that is not now: a file's time, or the last look before a restore. It dates the
    /// changes that nothing else does.
    pub as_of: Option<Timestamp>,
    #[serde(default)]
    pub forgotten: Option<Forgotten>,
    /// What the brake is looking at, by [`crate::state::Loss::name`].
    pub holds: BTreeMap<String, Hold>,
    /// The problems of the table as a whole that the master lists.
    pub reported: Vec<Problem>,
    /// What each of the brake's problems covered when it was listed.
    #[serde(default)]
    pub shown: Vec<Shown>,
    /// The map as it was written when the table was last synced.
    #[serde(default)]
    pub map: Option<Digest>,
    /// See [`crate::mapping::Description::triggers_made`].
    #[serde(default)]
    pub triggers_made: Option<Digest>,
    /// See [`Table::storage`].
    #[serde(default)]
    pub storage: Option<Digest>,
    /// See [`Table::view_definition`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<Digest>,
    #[serde(default)]
    pub lapse: Option<Lapse>,
    #[serde(default)]
    pub suspicion: Suspicion,
    #[serde(default)]
    pub suspended: Option<Suspension>,
    /// A resync has left it out, as it was suspended or not mapped. So the master's links are still from before that
    /// restore, and another resync must come before the table is used.
    #[serde(rename = "missed_rejoin", default, skip_serializing_if = "Option::is_none")]
    pub missed_resync: Option<Restored>,
    /// See [`crate::mapping::Creation::own_tables`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_tables: Option<Digest>,
    /// See [`State::await_loads`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) awaits_load: bool,
    /// It was added to the maps after a restore. If it was also mapped before that, the master still has its old links.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) may_have_stale_links: bool,
    /// How many entries with its changes have been set aside while it was suspended.
    #[serde(default)]
    pub set_aside: i64,
}

/// Which side has come back from a backup.
/// Where both have, it counts as the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Restored {
    Master,
    Application,
}

/// A scan that must happen even if the adapter is restarted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Owed {
    /// Records are applied meanwhile.
    #[serde(rename = "Ordered")]
    Background,
    /// The shadows are known to be behind, so nothing may be applied meanwhile.
    Blocking,
}

/// How a field was last mapped, which tells a column that was lost or renamed from a change of the map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldState {
    pub source: Digest,
    pub(super) kind: Digest,
    pub(super) fingerprint: Digest,
    pub(super) former: Option<Digest>,
    /// Its columns, by their place in the table.
    pub(super) columns: BTreeMap<i64, String>,
}

impl TableState {
    /// Whether morhub's own tables have been made anew since the table was last synced, as by the load of a dump.
    pub fn has_new_state_tables(&self, table: &Table) -> bool {
        self.own_tables.zip(table.creation).is_some_and(|(was, creation)| was != creation.own_tables)
    }

    pub fn is_reloaded(&self) -> bool {
        self.lapse.as_ref().is_some_and(Lapse::is_reload)
    }

    pub fn has_returned_rows(&self) -> bool {
        self.lapse.as_ref().is_some_and(Lapse::has_returned_rows)
    }

    /// See [`Lapse::may_have_lost`].
    pub fn may_have_lost(&self, shadow: &Shadow) -> bool {
        self.lapse.as_ref().is_some_and(|lapse| lapse.may_have_lost(shadow))
    }

    pub fn is_first_scan(&self) -> bool {
        self.is_first_scan
    }

    /// Until a scan has ended, a row without a shadow may be old.
    pub fn expect_old_rows(&mut self) {
        self.is_first_scan = true;
    }

    /// A scan has ended, and has counted the rows that cannot be synced.
    pub fn end_scan(&mut self, keyless: i64, overlong: i64) {
        // What the first file to be read holds is a baseline, however late that comes.
        self.is_first_scan &= self.refused.is_some();
        if !self.is_first_scan && self.forgotten.take().is_some() {
            self.as_of = None;
        }
        self.owed = None;
        self.keyless = keyless;
        self.overlong = overlong;
    }

    pub fn awaits_load(&self) -> bool {
        self.awaits_load
    }

    pub fn may_have_stale_links(&self) -> bool {
        self.may_have_stale_links
    }

    /// The master is being told to forget its links and problems.
    pub fn note_links_closed(&mut self) {
        self.reported.clear();
        self.may_have_stale_links = false;
    }
}
