//! What a record remembers of the records that were merged into it, so that each can be split out again.

use crate::Links;
use morhub_schemas::wire::Cause;
use morhub_schemas::{NativeId, RecordId, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub id: RecordId,
    /// The records that had been merged into it in turn.
    pub inner: Vec<RecordId>,
    /// Those of the whole's rows that were its own.
    pub rows: Links,
    /// Those of its rows whose system has begun to resync or been uninstalled, and has not told of them again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaited: Links,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Cause,
    /// The merge was repeated after a restore that lacked one of the two records, so their own values are not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_blurred: bool,
}

impl Part {
    pub fn new(id: RecordId, own_parts: &[Self], rows: Links) -> Self {
        let inner = own_parts.iter().flat_map(Self::ids).collect();
        Self { id, inner, rows, awaited: Links::default(), cause: Cause::Person, is_blurred: false }
    }

    /// The part that has just this row.
    pub fn of_row(id: RecordId, system: &str, row: &NativeId) -> Self {
        let mut rows = Links::default();
        rows.open(system, row);
        Self::new(id, &[], rows)
    }

    /// Remembers its rows in a system whose links are about to be closed.
    pub fn await_rows(&mut self, system: &str) {
        for row in self.rows.rows_in(system) {
            self.awaited.open(system, row);
        }
    }

    /// Takes back a row, if that was its own before the links were closed.
    pub fn regain(&mut self, system: &str, row: &NativeId) {
        if self.awaited.rows_in(system).contains(row) {
            self.awaited.close(system, row);
            self.rows.open(system, row);
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = RecordId> {
        std::iter::once(self.id).chain(self.inner.iter().copied())
    }

    pub fn includes(&self, id: Option<RecordId>) -> bool {
        self.ids().any(|own| Some(own) == id)
    }
}

/// The part that a row came with, unless it is the whole's own.
pub fn part_of_row<'a>(parts: &'a [Part], system: &str, row: &NativeId) -> Option<&'a Part> {
    parts.iter().find(|part| part.rows.rows_in(system).contains(row))
}
