//! What a shadow keeps of a set. Pure.

use morhub_schemas::{Digest, RecordId, Timestamp, Value, is_default, millis};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// By [`morhub_schemas::set::key`], which for a reference is its native ID. That comes with its record, once it is known.
pub type MemberList = BTreeMap<String, Option<RecordId>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members {
    /// Those in the row that the master has been told of, or that have come from it.
    pub held: MemberList,
    /// The keys of the master's members that the row lacks, by the newest set that it has been compared with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacking: Vec<String>,
    /// The time of that set.
    #[serde(default, with = "millis", skip_serializing_if = "is_default")]
    pub heard: Timestamp,
    /// The digest of the set that was last written, which is not tried again if the row has altered it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Digest>,
    /// The keys that came together with a loss which waits for the brake. They share its fate.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting: BTreeSet<String>,
}

/// What tells a member from others. Two rows of one record are one member, and so is a row whose key has changed.
pub fn identity((key, record): (&String, &Option<RecordId>)) -> String {
    record.map_or_else(|| key.clone(), |record| record.to_string())
}

pub fn identities(list: &MemberList) -> BTreeSet<String> {
    list.iter().map(identity).collect()
}

/// What some members stand for together. None stand for null.
pub fn meaning(list: &MemberList) -> Digest {
    if list.is_empty() { Digest::of(&Value::Null) } else { Digest::of(&identities(list)) }
}
