//! The rows that a resync has passed over, because the application had changed them when their turn came. They are
//! restated once that has been captured. Until then the master has no link for them, so it is told nothing about them.

use crate::mapping::Table;
use morhub_schemas::{Control, NativeId, Request};
use std::collections::BTreeSet;

/// By type and ID.
#[derive(Default)]
pub struct Unrestated(BTreeSet<(String, NativeId)>);

impl Unrestated {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, table: &Table, ids: Vec<NativeId>) {
        self.0.extend(ids.into_iter().map(|id| (table.type_name.clone(), id)));
    }

    /// Takes out some of a table's rows.
    pub fn take(&mut self, table: &Table, limit: usize) -> Vec<NativeId> {
        let of_table = self.0.extract_if(.., |(type_name, _)| *type_name == table.type_name);
        of_table.take(limit).map(|(_, id)| id).collect()
    }

    /// Whether a request is about one of the rows. It follows those that get another ID.
    pub fn absorbs(&mut self, request: &Request) -> bool {
        if self.is_empty() {
            return false;
        }
        let Some(id) = &request.native_id else { return false };
        let row = (request.type_name.clone(), id.clone());
        if !self.0.contains(&row) {
            return false;
        }
        if let Some(Control::Rekey(new)) = &request.control {
            self.0.remove(&row);
            self.0.insert((row.0, new.clone()));
        }
        true
    }
}
