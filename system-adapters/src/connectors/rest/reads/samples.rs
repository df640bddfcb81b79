//! A value that has been seen in each column. An API has no schema, so a write is spelled like that value.

use crate::connectors::mirror::document;
use crate::mapping::Table;
use morhub_schemas::Value;
use std::collections::HashMap;

/// By type, and then by column.
#[derive(Default)]
pub struct Samples(HashMap<String, HashMap<String, Value>>);

impl Samples {
    pub fn of(&self, table: &Table, column: &str) -> Option<&Value> {
        self.0.get(&table.type_name)?.get(column)
    }

    pub fn learn(&mut self, table: &Table, row: &Value) {
        let samples = self.0.entry(table.type_name.clone()).or_default();
        for column in &table.columns {
            if !samples.contains_key(&column.name)
                && let Some(value) = document::pick(row, &column.name).filter(|value| !value.is_null())
            {
                samples.insert(column.name.clone(), value.clone());
            }
        }
    }
}
