//! What a record remembers of the records that were merged into it, so that each can be split out again.

use crate::Links;
use morhub_schemas::{NativeId, RecordId, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub id: RecordId,
    /// The records that had been merged into it in turn.
    pub inner: Vec<RecordId>,
    /// Those of the whole's rows that were its own.
    pub rows: Links,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Cause,
}

/// Why a record was merged into another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Person,
    /// A merge of what the two refer to has made them equal on a match key.
    MatchKey,
    /// A first load found them equal.
    Load,
}

impl Part {
    pub fn new(id: RecordId, own_parts: &[Self], rows: Links) -> Self {
        Self { id, inner: own_parts.iter().flat_map(Self::ids).collect(), rows, cause: Cause::Person }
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
