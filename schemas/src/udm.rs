//! The UDM document: one version of a record, as subscribers and commands see it.

use crate::{NativeId, Offset, RecordId, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Udm {
    #[serde(rename = "type")]
    pub type_name: String,
    pub id: RecordId,
    pub version: u64,
    pub offset: Offset,
    pub hash: String,
    pub deleted: bool,
    pub properties: BTreeMap<String, Value>,
    pub changed: Vec<String>,
    pub sources: BTreeMap<String, Source>,
    pub links: BTreeMap<String, Vec<NativeId>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub system: String,
    pub time: Timestamp,
}

/// The second word of a UDM's routing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The record's first version, or its first after a delete.
    Created,
    Updated,
    Deleted,
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
