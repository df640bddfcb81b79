//! The rows whose own GET has said that they are gone when they were to be written. If such a row is listed after
//! that, the API has no GET for it, and it cannot be written.

use crate::mapping::Table;
use morhub_schemas::NativeId;
use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Since {
    NotListed,
    Listed,
}

#[derive(Default)]
pub struct Vanished(HashMap<String, Since>);

impl Vanished {
    /// Returns what has happened since the row's GET first said so.
    pub fn note_gone(&mut self, table: &Table, id: &NativeId) -> Since {
        *self.0.entry(table.entry_name(id)).or_insert(Since::NotListed)
    }

    pub fn note_listed(&mut self, table: &Table, id: &NativeId) {
        if let Some(since) = self.0.get_mut(&table.entry_name(id)) {
            *since = Since::Listed;
        }
    }

    pub fn note_fetched(&mut self, table: &Table, id: &NativeId) {
        self.0.remove(&table.entry_name(id));
    }
}
