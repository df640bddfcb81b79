//! The UDM document: one version of a record, as subscribers and commands see it.

use crate::model::{Digest, NativeId, Offset, RecordId, Timestamp, Value, slot};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One version of a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "UDM")]
pub struct Udm {
    #[serde(rename = "type")]
    pub type_name: String,
    pub id: RecordId,
    pub version: u64,
    pub offset: Offset,
    /// Equal for equal content.
    pub hash: String,
    pub deleted: bool,
    /// It has become part of this record, and counts as deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_into: Option<RecordId>,
    /// Every trace of it is to be removed.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub erased: bool,
    /// A reference is a canonical ID, and a set is a sorted array. A property that nobody has claimed is absent.
    pub properties: BTreeMap<String, Value>,
    /// How much of each quantity is reserved.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reserved: BTreeMap<String, Value>,
    /// The properties that differ from the version before, in their value or in what is reserved.
    pub changed: Vec<String>,
    /// Who claimed each value, and when.
    pub sources: BTreeMap<String, Source>,
    /// The record's rows, by system.
    pub links: BTreeMap<String, Vec<NativeId>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub system: String,
    pub time: Timestamp,
}

impl Udm {
    /// The hash of a record's content. `values` are in a fixed order.
    pub fn hash<'a>(deleted: bool, values: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
        Digest::wide(&(deleted, Vec::from_iter(values.filter(|(_, value)| !value.is_null()))))
    }

    /// Removes every trace of all other properties.
    pub fn narrow(&mut self, shown: &[String]) {
        self.properties.retain(|name, _| shown.contains(name));
        self.sources.retain(|name, _| shown.contains(name));
        self.changed.retain(|name| shown.contains(name));
        self.reserved.retain(|name, _| shown.contains(name));
        let reserved =
            Vec::from_iter(self.reserved.iter().map(|(name, amount)| (slot::reserved(name), amount)));
        let reserved = reserved.iter().map(|(slot, amount)| (slot, *amount));
        self.hash = Self::hash(self.deleted, self.properties.iter().chain(reserved));
    }

    /// Shows a slot's value, or a whole set. A property with keys is an object, whose source is that of its newest value.
    pub fn show(&mut self, name: &str, value: &Value, source: Source) {
        let (property, key) = slot::split(name);
        match key {
            _ if value.is_null() && (key.is_some() || slot::is_reserved(name)) => return,
            _ if slot::is_reserved(name) => {
                self.reserved.insert(property.to_owned(), value.clone());
                return;
            }
            Some(key) => self.properties.entry(property.to_owned()).or_default()[key] = value.clone(),
            None => _ = self.properties.insert(property.to_owned(), value.clone()),
        }
        if self.sources.get(property).is_none_or(|other| other.time < source.time) {
            self.sources.insert(property.to_owned(), source);
        }
    }

    pub fn value(&self, name: &str) -> Option<&Value> {
        let (property, key) = slot::split(name);
        self.properties.get(property).and_then(|value| key.map_or(Some(value), |key| value.get(key)))
    }
}

/// The second word of a UDM's routing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The record's first version, or its first after a delete.
    Created,
    Updated,
    Deleted,
    Merged,
}

impl Event {
    pub const ALL: [Self; 4] = [Self::Created, Self::Updated, Self::Deleted, Self::Merged];
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
