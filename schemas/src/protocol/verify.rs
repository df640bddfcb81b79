//! What `verify` asks an adapter, and what it answers. Neither changes anything.

use crate::model::{NativeId, RecordId, Timestamp, Value};
use crate::protocol::wire::FeedRecord;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `R` is a record: first its ID, and then what the master has of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerifyRequest<R = FeedRecord> {
    /// How do their rows differ from these records?
    Records(Vec<R>),
    /// Which of the next rows of this type have no record? The text is the last report's `next`.
    Rows(String, Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub differences: Vec<Difference>,
    /// Where to go on, if there are more rows.
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub kind: DifferenceKind,
    #[serde(rename = "type")]
    pub type_name: String,
    pub record: Option<RecordId>,
    pub native_id: Option<NativeId>,
    pub property: Option<String>,
    /// The master's value, and the time of its edit.
    pub master: Value,
    pub time: Option<Timestamp>,
    /// The system's value.
    pub found: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// A field does not show its property's value.
    Value,
    /// It shows it as far as its column can. This is told only of a record that is asked about alone.
    Near,
    /// A record has no row.
    Missing,
    /// A deleted record still has one.
    Undeleted,
    /// A row has no record.
    Unlinked,
}

impl std::fmt::Display for DifferenceKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
