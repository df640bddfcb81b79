//! The rows that the last write has returned, so that reading them back needs no statement. Pure.
//!
//! They are locked until the commit, so only morhub's own transaction can change them. They are dropped whenever it may
//! have: at any other write, when a savepoint is undone, and when the change log shows a trigger's answer.

use crate::mapping::{Row, Table};
use foldhash::HashMap;
use morhub_schemas::NativeId;

#[derive(Default)]
pub struct Returned {
    type_name: String,
    rows: HashMap<NativeId, Row>,
}

impl Returned {
    /// Of two rows with one key, the later counts.
    pub fn of(table: &Table, rows: Vec<Row>) -> Self {
        let rows = rows.into_iter().filter_map(|row| Some((table.id_of(&row)?, row))).collect();
        Self { type_name: table.type_name.clone(), rows }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// The rows with these IDs, if it has every one.
    pub fn take(&mut self, table: &Table, ids: &[NativeId]) -> Option<Vec<Row>> {
        if self.type_name != table.type_name || !ids.iter().all(|id| self.rows.contains_key(id)) {
            return None;
        }
        Some(ids.iter().filter_map(|id| self.rows.remove(id)).collect())
    }
}
