//! A record that could not be applied in full, as the feed last gave it.

use super::EntryBody;
use crate::connector::StateTable;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Dependents, NativeId, Problem, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub struct RetryEntry {
    pub record: FeedRecord,
    /// The problems that the master lists for it.
    pub reported: Vec<Problem>,
    /// Clashes are kept side by side, since they may resolve each other.
    pub clashes: bool,
    /// The problems about its delete that were approved, as they were shown. There is one for each row at most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Problem>,
    /// By row: what a trial of its delete has removed besides its children, as through a trigger. No trial is made while
    /// children hold the delete, and its problem must still show these, or no approval would ever cover them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unforeseen: BTreeMap<NativeId, Dependents>,
    pub scan: Option<u64>,
    pub locked_since: Option<Timestamp>,
}

impl EntryBody for RetryEntry {
    const TABLE: StateTable = StateTable::RetryEntries;

    fn tag(&self) -> String {
        if self.clashes { format!("clash {}", self.record.type_name) } else { "other".to_owned() }
    }
}
