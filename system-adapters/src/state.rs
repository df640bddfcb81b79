//! Where the adapter stands. It is kept in the application's database and commits with the rows.

use crate::connector::{Connector, Note, Shelf, Which};
use crate::mapping::Table;
use crate::native::Native;
use crate::{Error, Result};
use morhub_schemas::{Digest, HubId, Offset, Position, Sequence, Timestamp, to_json};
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Soft {
    pub since: Position<Offset>,
    /// When the change log was last seen empty, by the master's clock.
    pub drained: Timestamp,
    /// How far the application's clock is ahead of the master's, in milliseconds.
    pub skew: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub table: String,
    pub key: Vec<String>,
    pub mapping: Digest,
    /// The first scan has not ended, so a row without a shadow may be old.
    pub first: bool,
    pub scan: Option<Scan>,
    /// Rows without a key, as last reported.
    pub keyless: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    /// The shadows are known to be behind, so nothing may be applied meanwhile.
    pub blocking: bool,
    pub cursor: Cursor,
}

/// A scan looks at every row, and then for the row of every shadow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cursor {
    Rows(Option<Vec<Native>>),
    Shadows(String),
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

    pub fn save(&self, db: &mut dyn Connector) -> Result<()> {
        db.write_notes(
            Shelf::State,
            &[Note { name: NAME.into(), tag: FORMAT.to_string(), body: to_json(self) }],
            &[],
        )
    }

    /// Whether it differs from what is stored by enough to be worth a write.
    pub fn is_ahead_of(&self, stored: &Self) -> bool {
        self.soft.since.number.0 - stored.soft.since.number.0 > 10_000
            || *self != Self { soft: self.soft, ..stored.clone() }
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.tables.values().filter_map(|table| table.scan.as_ref())
    }

    /// Whether the master knows enough of this system for records to be applied to it.
    pub fn is_introduced(&self) -> bool {
        self.acked.number >= self.scanned && !self.scans().any(|scan| scan.blocking)
    }

    /// Takes on the current mapping. `gaps` tells for each table whether changes may have been missed.
    pub fn adopt(&mut self, tables: &[Table], gaps: &[bool]) -> Result<()> {
        // A type that is no longer mapped keeps its shadows, so that mapping it again makes no second rows.
        for (_, known) in
            self.tables.iter_mut().filter(|(name, _)| tables.iter().all(|table| table.type_name != **name))
        {
            (known.scan, known.mapping) = (None, Digest::default());
        }
        for (table, gap) in tables.iter().zip(gaps) {
            let new = || TableState {
                first: true,
                table: table.name.clone(),
                key: table.key_names(),
                ..TableState::default()
            };
            let known = self.tables.entry(table.type_name.clone()).or_insert_with(new);
            known.follow(table)?;
            if known.mapping != table.fingerprint {
                self.soft.since = Position::default();
            }
            if *gap || known.mapping != table.fingerprint {
                known.mapping = table.fingerprint;
                known.rescan(true);
            }
        }
        Ok(())
    }
}

impl TableState {
    pub fn rescan(&mut self, blocking: bool) {
        let blocking = blocking || self.scan.as_ref().is_some_and(|scan| scan.blocking);
        self.scan = Some(Scan { blocking, cursor: Cursor::Rows(None) });
    }

    /// Follows a renamed table or key. With another table or key, every row would look deleted.
    fn follow(&mut self, table: &Table) -> Result<()> {
        let key = table.key_names();
        let same_table = self.table.eq_ignore_ascii_case(&table.name) || table.was_watched;
        let renamed =
            |(old, new): (&String, &String)| old.eq_ignore_ascii_case(new) || !table.has_column(old);
        if !same_table || self.key.len() != key.len() || !self.key.iter().zip(&key).all(renamed) {
            return Err(Error::Stop(format!(
                "`{}` was synced from {} ({}) and is now mapped to {} ({}), where its rows have other IDs; map it as \
                 before, or see \"Starting over\" in docs/operations.md",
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
}
