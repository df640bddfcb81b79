//! One record's side of the cross-reference table.

use morhub_schemas::NativeId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A record's rows, by system. A system without a row has no entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Links(BTreeMap<String, Vec<NativeId>>);

/// The rows are given with their systems, and each once.
impl FromIterator<(String, NativeId)> for Links {
    fn from_iter<I: IntoIterator<Item = (String, NativeId)>>(rows: I) -> Self {
        let mut links = Self::default();
        for (system, row) in rows {
            links.0.entry(system).or_default().push(row);
        }
        links
    }
}

impl Links {
    pub fn rows_in(&self, system: &str) -> &[NativeId] {
        self.0.get(system).map_or(&[], Vec::as_slice)
    }

    pub fn open(&mut self, system: &str, row: &NativeId) {
        if !self.rows_in(system).contains(row) {
            self.0.entry(system.to_owned()).or_default().push(row.clone());
        }
    }

    pub fn close(&mut self, system: &str, row: &NativeId) {
        if let Some(rows) = self.0.get_mut(system) {
            rows.retain(|other| other != row);
            if rows.is_empty() {
                self.0.remove(system);
            }
        }
    }

    /// Every row, with its system.
    pub fn all(&self) -> Vec<(String, NativeId)> {
        self.0
            .iter()
            .flat_map(|(system, rows)| rows.iter().map(|row| (system.clone(), row.clone())))
            .collect()
    }

    pub fn by_system(&self) -> &BTreeMap<String, Vec<NativeId>> {
        &self.0
    }
}
