//! Where the adapter stands. It is kept in the application's database and commits with the rows.

mod cache;
mod counter;
mod departed;
mod forgotten;
mod holds;
mod mark;
pub mod outbox;
mod retry_entry;
mod scans;
mod shadow;
mod suspension;
mod suspicion;

pub use cache::{Cache, EntryBody};
pub use counter::{COUNT_AGAIN, Counter};
pub use departed::{Death, Deletion, ERASED, Former, Grave, PLACED, next_erasures};
pub use forgotten::{Forgotten, Unaccounted};
pub use holds::{
    Evidence, Held, HeldRequest, Hold, HoldAnswer, HoldQuestion, Lapse, Loss, Passed, Scope, Shown, held_name,
};
pub use mark::Mark;
pub use outbox::Outbox;
pub use retry_entry::RetryEntry;
pub use scans::{Cursor, Scans};
pub use shadow::{FieldShadow, Match, Question, Shadow, Standing};
pub use suspension::{Suspension, Until};
pub use suspicion::{Signs, Suspicion, Undone};

use crate::connector::{Connector, Entry, Put, StateTable, Which};
use crate::mapping::{Field, Table};
use crate::{Error, Result};
use morhub_schemas::wire::Feed;
use morhub_schemas::wire::Window;
use morhub_schemas::{
    Digest, HubId, NativeId, Offset, Position, Problem, Sequence, Timestamp, is_default, to_json,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Format 2 only adds to format 1, so that is read as it is.
const FORMAT: u32 = 2;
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
    pub marked: bool,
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
    pub replaying: bool,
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub table: String,
    pub key: Vec<String>,
    pub mapping: Digest,
    pub fields: BTreeMap<String, FieldState>,
    /// The first scan under this mapping has not ended, so a row without a shadow may be old.
    pub first: bool,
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
    /// When its rows were as they are read, if that is not now.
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
    pub awaits_load: bool,
    /// It has been mapped after a restore. If it was also before, the master has links that this state knows nothing of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_have_stale_links: bool,
    /// How many entries with its changes have been set aside while it was suspended.
    #[serde(default)]
    pub parked: i64,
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
    Ordered,
    /// The shadows are known to be behind, so nothing may be applied meanwhile.
    Blocking,
}

/// How a field was last mapped, which tells a column that was lost or renamed from a change of the map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldState {
    pub source: Digest,
    kind: Digest,
    fingerprint: Digest,
    former: Option<Digest>,
    /// Its columns, by their place in the table.
    columns: BTreeMap<i64, String>,
}

impl Soft {
    /// Reads the feed again from `since`, for one type or all.
    pub fn rewind(&mut self, since: Position<Offset>, only: Option<String>) {
        self.only = if self.replaying { None } else { only.map(|only| (only, self.since.number)) };
        self.since = std::cmp::min_by_key(self.since, since, |position| position.number);
        self.replaying = true;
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
        Ok(Some(serde_json::from_str(&note.body)?))
    }

    /// Like [`Self::load`], for a database that may never have been synced.
    pub fn find(db: &mut dyn Connector) -> Result<Option<Self>> {
        if db.has_state_table(StateTable::State)? { Self::load(db) } else { Ok(None) }
    }

    pub fn save(&self, db: &mut dyn Connector) -> Result<()> {
        db.write_entries(
            StateTable::State,
            Put::Either,
            vec![Entry { name: NAME.into(), tag: FORMAT.to_string(), body: to_json(self) }],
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

    /// The restore that these tables have yet to resync after, if any.
    pub fn missed_resync(&self, tables: &[Table]) -> Option<Restored> {
        tables.iter().filter_map(|table| self.tables.get(&table.type_name)?.missed_resync).max()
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

    /// Takes on the current mapping. `suspended` has the cause for each type that is left out, and `gaps` tells
    /// for each table whether changes may have been missed.
    pub fn adopt(
        &mut self,
        tables: &mut [Table],
        suspended: &BTreeMap<String, Suspension>,
        gaps: &[bool],
    ) -> Result<()> {
        for (name, known) in &mut self.tables {
            known.suspended = suspended.get(name).cloned();
        }
        // A type that is no longer mapped keeps its shadows, so that mapping it again makes no second rows.
        let is_mapped = |name: &String| tables.iter().any(|table| table.type_name == *name);
        self.soft.scans.retain(|name, _| is_mapped(name));
        for (_, known) in self.tables.iter_mut().filter(|(name, _)| !is_mapped(name)) {
            known.owed = None;
            known.mapping = Digest::default();
        }
        for (table, gap) in tables.iter_mut().zip(gaps) {
            let new = || TableState {
                table: table.name.clone(),
                key: table.key_names(),
                may_have_stale_links: self.restored != Timestamp::NEVER,
                ..TableState::default()
            };
            let known = self.tables.entry(table.type_name.clone()).or_insert_with(new);
            known.follow_table(table)?;
            known.map = Some(Digest::of(&table.map));
            let may_be_newer_than_state = known.has_new_state_tables(table) && table.is_older_than_state();
            known.own_tables = table.creation.map(|creation| creation.own_tables);
            let is_remade = known.triggers_made.is_some_and(|made| made != table.triggers_made);
            let is_reloaded = table.is_triggered() && is_remade && !gap;
            // `ALTER TABLE` makes a table anew too. Only new triggers show that the load has replaced it, so that its
            // rows and their shadows are of one time again.
            if std::mem::take(&mut known.awaits_load) && is_reloaded {
                known.forgotten = None;
                known.as_of = None;
            }
            if known.rows > 0 && (is_reloaded || *gap) {
                known.lapse = Some(Lapse {
                    is_reloaded: is_reloaded || known.is_reloaded(),
                    has_returned_rows: false,
                    has_foreign_log: false,
                    noticed: self.last.number,
                    newest_survivor: Sequence::default(),
                });
            }
            // Rows that came with a dump are not new, and must not bring deleted records back.
            known.first |= is_reloaded;
            known.triggers_made = (table.is_triggered() && !gap).then_some(table.triggers_made);
            let formers = Vec::from_iter(table.fields.iter().map(|field| known.follow_field(table, field)));
            for (field, former) in table.fields.iter_mut().zip(formers) {
                field.former = former;
            }
            known.fields.retain(|property, _| table.map.fields.contains_key(property));
            let remapped = std::mem::replace(&mut known.mapping, table.fingerprint) != table.fingerprint;
            known.first |= remapped;
            if remapped {
                known.unfiltered.clear();
                self.soft.rewind(Position::default(), None);
                self.soft.replaying = self.last != Position::default();
            }
            let is_rewritten = known.storage.replace(table.storage).is_some_and(|was| was != table.storage);
            if *gap || remapped || is_reloaded {
                self.owe(table, Owed::Blocking);
            } else if is_rewritten && table.is_triggered() {
                self.owe(table, Owed::Ordered);
            }
            if may_be_newer_than_state {
                self.suspect_forgotten_writes(table, false);
            }
            self.scans_of(table);
        }
        Ok(())
    }
}

impl TableState {
    /// Whether morhub's own tables have been made anew since the table was last synced, as by the load of a dump.
    pub fn has_new_state_tables(&self, table: &Table) -> bool {
        self.own_tables.zip(table.creation).is_some_and(|(was, creation)| was != creation.own_tables)
    }

    pub fn is_reloaded(&self) -> bool {
        self.lapse.as_ref().is_some_and(|lapse| lapse.is_reloaded)
    }

    pub fn has_returned_rows(&self) -> bool {
        self.lapse.as_ref().is_some_and(|lapse| lapse.has_returned_rows)
    }

    /// Whether a row that has gone without a log entry is one that an old dump would lack: it was made after the first
    /// scan, and later than every row that is left.
    pub fn may_have_lost(&self, shadow: &Shadow) -> bool {
        self.lapse.as_ref().is_some_and(|lapse| {
            let has_survivors = lapse.newest_survivor != Sequence::default();
            let is_newest = has_survivors && shadow.first > lapse.newest_survivor;
            lapse.is_reloaded || (is_newest && shadow.newest_time() > Timestamp::NEVER)
        })
    }

    /// Follows a renamed table or key. With another table or key, every row would look deleted.
    fn follow_table(&mut self, table: &Table) -> Result<()> {
        let key = table.key_names();
        let same_table = self.table.eq_ignore_ascii_case(&table.name) || table.was_watched;
        let renamed =
            |(old, new): (&String, &String)| old.eq_ignore_ascii_case(new) || table.place_of(old).is_none();
        if !same_table || self.key.len() != key.len() || !self.key.iter().zip(&key).all(renamed) {
            return Err(Error::Stop(format!(
                "`{}` was synced from {} ({}) and is now mapped to {} ({}), where its rows have other IDs; map it as \
                 before, or start over with `morhub uninstall`",
                table.type_name,
                self.table,
                self.key.join(", "),
                table.name,
                key.join(", ")
            )));
        }
        self.table = table.name.clone();
        self.key = key;
        Ok(())
    }

    /// Notes how a field is mapped, and returns its fingerprint from before its columns were renamed, if they were.
    fn follow_field(&mut self, table: &Table, field: &Field) -> Option<Digest> {
        let mapped = &table.map.fields[&field.property];
        let columns = BTreeMap::from_iter(
            field.reads.iter().map(|at| (table.columns[*at].ordinal, table.columns[*at].name.clone())),
        );
        let kind = Digest::of(&(&field.declared.kind, &mapped.form));
        let former = self.fields.get(&field.property).and_then(|old| {
            let renamed = old.kind == kind
                && old.columns.keys().eq(columns.keys())
                && old.columns.values().any(|name| table.place_of(name).is_none());
            if old.fingerprint == field.fingerprint { old.former } else { renamed.then_some(old.fingerprint) }
        });
        let state = FieldState {
            source: Digest::of(&mapped.source),
            kind,
            fingerprint: field.fingerprint,
            former,
            columns,
        };
        self.fields.insert(field.property.clone(), state);
        former
    }
}
