//! A system's first load of rows that have no match key, and which records are withheld while it lasts.

use crate::rules::record::Record;
use morhub_schemas::{Offset, RecordId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub system: String,
    /// The types in which it has found rows without a match key.
    pub found: BTreeSet<String>,
    /// Those of them that had records from elsewhere, and all types that refer to those. They are not copied.
    pub withheld: BTreeSet<String>,
    /// The end of the log when that began.
    pub since: Offset,
    /// The system has missed nothing of the log up to here.
    pub read: Offset,
    pub phase: Phase,
    /// The records whose equal has been erased while it was held. Linking erases them too.
    #[serde(rename = "twins_of_erased", default)]
    pub equals_of_erased: BTreeSet<RecordId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Scanning,
    /// Another system's rows that it must be compared with may still be coming.
    Scanned,
    /// A `doubles` problem is listed, about the records as they were at this offset.
    Held(Offset),
}

impl Load {
    /// Whether a record has come with it, and is nowhere else.
    pub fn has_brought(&self, record: &Record) -> bool {
        record.first > self.since && record.is_only_in(&self.system)
    }

    /// Whether `system` must not get a row of a record yet.
    pub fn withholds(&self, record: &Record, system: &str) -> bool {
        if !self.withheld.contains(&record.type_name) || !record.is_alive() {
            return false;
        }
        if system != self.system {
            return self.has_brought(record);
        }
        // One of its own staged requests makes a record that has no row anywhere.
        let is_staged = record.first > self.since && record.links.by_system().is_empty();
        record.links.rows_in(system).is_empty() && !is_staged
    }
}
