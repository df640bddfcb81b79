//! Where the adapter stands. It is kept in the application's database and commits with the rows.

mod adoption;
mod cache;
mod counter;
mod departed;
mod field_shadow;
mod fields;
mod forgotten;
mod hold;
mod lapse;
mod losses;
mod mark;
pub mod members;
pub mod outbox;
mod packed;
mod retry_entry;
mod scans;
mod shadow;
mod suspension;
mod suspicion;
mod table;
mod unaccounted;

pub use cache::{Cache, EntryBody};
pub use counter::{COUNT_AGAIN, Counter};
pub use departed::{Death, Deletion, ERASED, Former, Grave, PLACED, next_erasures};
pub use field_shadow::{Fate, FieldShadow, NotedChange, PutOff, Waiting};
pub use forgotten::{Certainty, Forgotten};
pub use hold::{Answer, Choice, Evidence, Hold, Leftover, Next, Passed, Scope};
pub use lapse::{Lapse, LapseCause};
pub use losses::{Held, HeldRequest, HoldQuestion, Loss, Shown, held_name};
pub use mark::{EndEvidence, MAX_SETTLING_MILLIS, Mark, Settling};
pub use outbox::Outbox;
pub use retry_entry::RetryEntry;
pub use scans::{Cursor, Scans, Start};
pub use shadow::{Match, Meanings, Question, Shadow, Standing};
pub use suspension::{Suspension, Until};
pub use suspicion::{Reverts, Signs, Suspicion, Undone};
pub use table::{FieldState, Owed, Restored, TableState};
pub use unaccounted::{Source, Unaccounted};

use crate::connector::{Connector, Entries, Entry, Put, StateTable, Which};
use crate::mapping::Table;
use crate::{Error, Result};
use morhub_schemas::wire::{Feed, Window};
use morhub_schemas::{Digest, HubId, Offset, Position, Sequence, Timestamp, to_json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Format 2 still reads the entries of format 1 as they are. A connector may store them otherwise.
pub const FORMAT: u32 = 2;
pub const STARTING_OVER: &str = "start over with `morhub uninstall --force`";
const NAME: &str = "state";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub system: String,
    pub hub: Option<HubId>,
    /// The last change batch made, and the last that the master has applied.
    pub last: Position<Sequence>,
    pub acked: Position<Sequence>,
    /// Nothing is applied until the ack covers this: the end of the last scan that had to come first.
    pub scanned: Sequence,
    /// The newest delete seen. A new row is dated after it.
    pub floor: Timestamp,
    /// The last of the master's commands that was carried out.
    pub obeyed: i64,
    /// Whether any marks are stored.
    #[serde(rename = "marked")]
    pub has_marks: bool,
    /// How many losses have ever waited for the brake, by which they are numbered.
    #[serde(default)]
    pub losses: i64,
    /// When the database was last found to have come back from a backup.
    #[serde(default)]
    pub restored: Timestamp,
    /// The last few windows of `undo`. They also take back the changes that wait in soft-deleted rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undone: Vec<Window>,
    /// See [`crate::connector::ChangeLog::edition`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_edition: Option<Digest>,
    /// Set while the outbox holds only part of a resync.
    #[serde(rename = "rejoining", default, skip_serializing_if = "Option::is_none")]
    pub resyncing: Option<Restored>,
    pub tables: BTreeMap<String, TableState>,
    pub soft: Soft,
}

/// What is safe to lose, and so is no reason to write to the application's database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Soft {
    pub since: Position<Offset>,
    /// `since` was set back, and has not reached the head again.
    replaying: bool,
    /// Up to this offset, the replay is of one type only.
    pub only: Option<(String, Offset)>,
    /// When the change log was last seen empty, by the master's clock.
    pub drained: Timestamp,
    /// How far the application's clock is ahead of the master's, in milliseconds.
    pub skew: i64,
    /// When a feed last brought records.
    #[serde(default)]
    pub fed: Timestamp,
    pub scans: BTreeMap<String, Scans>,
    /// Whether any new row is waiting for its joined rows.
    #[serde(skip)]
    pub is_settling: bool,
    /// If all marks are of such rows: the wait that ends first.
    #[serde(skip)]
    pub first_to_settle: Option<Settling>,
}

impl Soft {
    /// Reads the feed again from `since`, for one type or all.
    pub fn rewind(&mut self, since: Position<Offset>, only: Option<String>) {
        self.only = if self.replaying { None } else { only.map(|only| (only, self.since.number)) };
        self.since = std::cmp::min_by_key(self.since, since, |position| position.number);
        self.replaying = true;
    }

    /// The feed has been applied up to its head, which ends a replay.
    pub fn note_head(&mut self) {
        self.replaying = false;
    }

    pub fn is_replaying(&self) -> bool {
        self.replaying
    }
}

impl State {
    pub fn load(db: &mut dyn Connector) -> Result<Option<Self>> {
        let Some(note) = db.read_entries(StateTable::State, Which::Named(&[NAME.to_owned()]))?.pop() else {
            return Ok(None);
        };
        if !note.tag.parse().is_ok_and(|format: u32| format <= FORMAT) {
            return Err(Error::Stop(format!(
                "its morhub_ tables have format {}, which is newer than this morhub knows; upgrade morhub",
                note.tag
            )));
        }
        Ok(Some(serde_json::from_slice(&note.body)?))
    }

    /// The format in which it was last saved, if it has been.
    pub fn format(db: &mut dyn Entries) -> Result<Option<u32>> {
        let stored = db.read_entries(StateTable::State, Which::Named(&[NAME.to_owned()]))?.pop();
        Ok(stored.and_then(|entry| entry.tag.parse().ok()))
    }

    /// Like [`Self::load`], for a database that may never have been synced.
    pub fn find(db: &mut dyn Connector) -> Result<Option<Self>> {
        if db.has_state_table(StateTable::State)? { Self::load(db) } else { Ok(None) }
    }

    pub fn save(&self, db: &mut dyn Connector) -> Result<()> {
        db.write_entries(
            StateTable::State,
            Put::Either,
            vec![Entry { name: NAME.into(), tag: FORMAT.to_string(), body: to_json(self).into_bytes() }],
        )
    }

    /// Makes the database one that has never been synced.
    pub fn forget(db: &mut dyn Connector) -> Result<()> {
        db.remove_entries(StateTable::State, vec![NAME.to_owned()])
    }

    /// Fails if the database and the master do not belong together. `knows_ack` tells whether the master's ack is one
    /// that this state has given out.
    pub fn check_master(&self, db: &mut dyn Connector, feed: &Feed, knows_ack: bool) -> Result<()> {
        if self.hub.is_none()
            && !knows_ack
            && let Some(remote) = db.remote()
        {
            return Err(Error::Stop(format!(
                "the master has synced this system, but its adapter's file {} is missing or empty; put back a backup \
                 of that file from after the first sync, or {STARTING_OVER}",
                remote.file().display()
            )));
        }
        let cause = match self.hub {
            Some(hub) if hub != feed.hub => {
                "it was synced with another master store than this one; set `store` in [hub] to that store"
            }
            None if !knows_ack => {
                "the master has synced this system, but this database has never been, or was copied without the morhub_ \
                 tables; set `url` to the right one, or restore a whole backup from after the first sync"
            }
            _ => return Ok(()),
        };
        Err(Error::Stop(format!("{cause}, or {STARTING_OVER}")))
    }

    /// Whether it differs from what is stored by enough to be worth a write.
    pub fn is_ahead_of(&self, stored: &Self) -> bool {
        // An edit that a poll finds conflicts with other systems' since the last look, so a look after theirs is kept.
        let has_looked_since_feed = self.soft.scans.iter().any(|(name, scans)| {
            let stored = stored.soft.scans.get(name).map(|scans| scans.looked).unwrap_or_default();
            stored < self.soft.fed && self.soft.fed <= scans.looked
        });
        has_looked_since_feed
            || (stored.soft.replaying && !self.soft.replaying)
            || self.soft.since.number.0 - stored.soft.since.number.0 > 10_000
            || *self != Self { soft: self.soft.clone(), ..stored.clone() }
    }

    pub fn of(&mut self, table: &Table) -> &mut TableState {
        self.tables.entry(table.type_name.clone()).or_default()
    }

    pub fn scans_of(&mut self, table: &Table) -> &mut Scans {
        self.soft.scans.entry(table.type_name.clone()).or_default()
    }

    /// The state has turned out to be from a backup. The tables that its dump has yet to replace are to be suspended
    /// until then, since their rows are newer than their shadows. Tells whether there are any.
    pub fn await_loads(&mut self, tables: &[Table]) -> bool {
        let mut has_any = false;
        for table in tables.iter().filter(|table| table.is_older_than_state()) {
            let known = self.of(table);
            known.awaits_load = known.forgotten.is_some();
            has_any |= known.awaits_load;
        }
        has_any
    }

    /// A person has said that the dump leaves those tables out. Tells whether there were any.
    pub fn stop_awaiting_loads(&mut self) -> bool {
        let mut has_any = false;
        for known in self.tables.values_mut() {
            has_any |= std::mem::take(&mut known.awaits_load);
        }
        has_any
    }

    /// A person has accepted the views that are suspended for having been replaced. Tells whether there were any.
    pub fn accept_new_views(&mut self) -> bool {
        let mut has_any = false;
        for known in self.tables.values_mut() {
            if known.suspended.as_ref().is_some_and(|suspension| suspension.until == Until::Accepted) {
                has_any |= known.view.take().is_some();
            }
        }
        has_any
    }

    /// The restore that these tables have yet to resync after, if any.
    pub fn missed_resync(&self, tables: &[Table]) -> Option<Restored> {
        tables.iter().filter_map(|table| self.tables.get(&table.type_name)?.missed_resync).max()
    }

    /// Whether a person has withdrawn what this system did to a property at this time.
    pub fn is_undone(&self, type_name: &str, property: &str, time: Timestamp) -> bool {
        self.undone.iter().any(|window| {
            (window.since..=window.until).contains(&time) && window.concerns(type_name, property)
        })
    }

    /// Whether a marked row can be read now.
    pub fn has_due_marks(&self, now: Timestamp) -> bool {
        self.has_marks && self.soft.first_to_settle.is_none_or(|settling| !settling.is_resting(now))
    }

    pub fn is_scanning(&self) -> bool {
        self.soft.scans.values().any(Scans::is_under_way)
    }

    /// Starts a scan of the table afresh.
    pub fn owe(&mut self, table: &Table, owed: Owed) {
        self.of(table).owed = self.of(table).owed.max(Some(owed));
        self.scans_of(table).restart();
    }

    /// Whether the master knows enough of this system for records to be applied to it.
    pub fn is_introduced(&self) -> bool {
        self.acked.number >= self.scanned
            && self.tables.values().all(|table| table.owed != Some(Owed::Blocking))
    }
}
