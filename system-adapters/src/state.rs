//! Where the adapter stands. It is kept in the application's database and commits with the rows.

use crate::brake::Hold;
use crate::capture::Scans;
use crate::connector::{Connector, Note, Put, Shelf, Which};
use crate::mapping::{Field, Table};
use crate::{Error, Result};
use morhub_schemas::{Digest, HubId, Offset, Position, Problem, Sequence, Timestamp, to_json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FORMAT: u32 = 1;
const NAME: &str = "state";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub system: String,
    pub hub: Option<HubId>,
    /// The last parcel made, and the last that the master has applied.
    pub last: Position<Sequence>,
    pub acked: Position<Sequence>,
    /// Nothing is applied until the ack covers this: the end of the last scan that had to come first.
    pub scanned: Sequence,
    /// The newest delete seen. A new row is dated after it.
    pub floor: Timestamp,
    /// The last of the master's orders that was carried out.
    pub obeyed: i64,
    /// Whether the shelf of marks has any.
    pub marked: bool,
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
    /// Rows without a key.
    pub keyless: i64,
    /// Why its newest file is not read.
    pub refused: Option<String>,
    /// When its rows were as they are read, if that is not now.
    pub as_of: Option<Timestamp>,
    /// What the brake is looking at, by [`crate::brake::Loss::name`].
    pub holds: BTreeMap<String, Hold>,
    /// The problems of the table as a whole that the master lists.
    pub reported: Vec<Problem>,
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
        self.only = only.filter(|_| !self.replaying).map(|only| (only, self.since.number));
        self.since = std::cmp::min_by_key(self.since, since, |position| position.number);
        self.replaying = true;
    }
}

impl State {
    pub fn load(db: &mut dyn Connector) -> Result<Option<Self>> {
        let Some(note) = db.read_notes(Shelf::State, Which::Named(&[NAME.to_owned()]))?.pop() else {
            return Ok(None);
        };
        if note.tag != FORMAT.to_string() {
            return Err(Error::Stop(format!(
                "its morhub_ tables have format {}, which is newer than this morhub knows; upgrade morhub",
                note.tag
            )));
        }
        Ok(Some(serde_json::from_str(&note.body)?))
    }

    /// Like [`Self::load`], for a database that may never have been synced.
    pub fn find(db: &mut dyn Connector) -> Result<Option<Self>> {
        if db.is_furnished()? { Self::load(db) } else { Ok(None) }
    }

    pub fn save(&self, db: &mut dyn Connector) -> Result<()> {
        db.write_notes(
            Shelf::State,
            Put::Either,
            vec![Note { name: NAME.into(), tag: FORMAT.to_string(), body: to_json(self) }],
        )
    }

    /// Whether it differs from what is stored by enough to be worth a write.
    pub fn is_ahead_of(&self, stored: &Self) -> bool {
        self.soft.since.number.0 - stored.soft.since.number.0 > 10_000
            || *self != Self { soft: self.soft.clone(), ..stored.clone() }
    }

    pub fn of(&mut self, table: &Table) -> &mut TableState {
        self.tables.entry(table.type_name.clone()).or_default()
    }

    pub fn scans_of(&mut self, table: &Table) -> &mut Scans {
        self.soft.scans.entry(table.type_name.clone()).or_default()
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

    /// Takes on the current mapping. `gaps` tells for each table whether changes may have been missed.
    pub fn adopt(&mut self, tables: &mut [Table], gaps: &[bool]) -> Result<()> {
        // A type that is no longer mapped keeps its shadows, so that mapping it again makes no second rows.
        let is_mapped = |name: &String| tables.iter().any(|table| table.type_name == *name);
        self.soft.scans.retain(|name, _| is_mapped(name));
        for (_, known) in self.tables.iter_mut().filter(|(name, _)| !is_mapped(name)) {
            (known.owed, known.mapping) = (None, Digest::default());
        }
        for (table, gap) in tables.iter_mut().zip(gaps) {
            let new =
                || TableState { table: table.name.clone(), key: table.key_names(), ..TableState::default() };
            let known = self.tables.entry(table.type_name.clone()).or_insert_with(new);
            known.follow_table(table)?;
            let formers = Vec::from_iter(table.fields.iter().map(|field| known.follow_field(table, field)));
            table.fields.iter_mut().zip(formers).for_each(|(field, former)| field.former = former);
            known.fields.retain(|property, _| table.map.fields.contains_key(property));
            let remapped = std::mem::replace(&mut known.mapping, table.fingerprint) != table.fingerprint;
            known.first |= remapped;
            if remapped {
                self.soft.rewind(Position::default(), None);
                self.soft.replaying = self.last != Position::default();
            }
            if *gap || remapped {
                self.owe(table, Owed::Blocking);
            }
            self.scans_of(table);
        }
        Ok(())
    }
}

impl TableState {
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
        (self.table, self.key) = (table.name.clone(), key);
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
