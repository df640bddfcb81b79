//! What an adapter says about one of its rows, and the Result of any request.

use crate::is_default;
use crate::model::{NativeId, RecordId, Tally, Timestamp, Value};
use crate::protocol::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How a value came to be claimed. Later variants outrank earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The database filled it in when morhub inserted the row.
    MadeUp,
    /// It was there when morhub first looked.
    Baseline,
    /// A baseline with a timestamp of its own.
    DatedBaseline,
    #[default]
    Edit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dating {
    pub origin: Origin,
    pub time: Timestamp,
}

/// A claim on one member of a group is a claim on all, and this is the dating that they share: that of the strongest of
/// the `claimed` members, but after the newest edit that the other members have `shown`. `None` if nothing is claimed
/// that should reach the others.
pub fn group_dating(claimed: impl IntoIterator<Item = Dating>, shown: Timestamp) -> Option<Dating> {
    let strongest = claimed.into_iter().max_by_key(|dating| (dating.origin, dating.time))?;
    match strongest.origin {
        Origin::MadeUp => None,
        Origin::Edit => Some(Dating { time: strongest.time.max(shown.plus(1)), ..strongest }),
        Origin::Baseline | Origin::DatedBaseline => Some(strongest),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// A request that has one gets a [`RequestResult`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native_id: Option<NativeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<RecordId>,
    /// A reference is given as the sender's native ID. A row that is deleted or restored but stays in its table
    /// claims the property `deleted`. A set is claimed by its members' slots.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub times: BTreeMap<String, Timestamp>,
    /// For each edit or delete that nothing dated: when the adapter had last looked. It was made at some time between
    /// that and the time that it is claimed with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unseen_since: BTreeMap<String, Timestamp>,
    /// When an edit of the row was made that a later one replaced before it was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwritten: Option<Timestamp>,
    /// The quantities that the application has changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tallies: BTreeMap<String, Tally>,
    /// The request is rejected unless these properties have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expect: BTreeMap<String, Value>,
    /// A first scan found the row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub found: bool,
    /// In such a row: the properties that have just their column's default or `insert`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placeholders: Vec<String>,
    /// `origins` holds the exceptions to `origin`, as `times` does to `time`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub origins: BTreeMap<String, Origin>,
    /// How many times an application's trigger has answered a write of morhub's to get here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hops: u8,
    #[serde(rename = "upkeep", default, skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
}

/// A control message: what an adapter asks for besides edits and deletes. None of these is a claim.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// The adapter deleted the row.
    Unlink,
    /// The row is no longer among those that are synced, and its record must not get another.
    Leave,
    /// It is among them again.
    Return,
    /// The row's key is now this.
    Rekey(NativeId),
    /// Put the row's record in my feed again, even if all my claims win.
    Resend,
    /// These are now all the problems of the record, or else of the row, or else of the table.
    Problems(Vec<Problem>),
    /// A problem that has happened and is over. It stays until it is discarded.
    Notice(Problem),
    /// One side was restored from a backup. Close all my links of this type: each row is about to be restated.
    #[serde(rename = "rejoin")]
    Resync,
    /// This was said before, and the master may know it. The listed properties came from other systems.
    Restate(Vec<String>),
    /// The master told of this erasure, and may have lost it in a restore.
    Erased(crate::protocol::wire::Erasure),
}

/// What came of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Result")]
pub struct RequestResult {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<RecordId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// The request is this system's, and still waits for its turn. Its sender gets only the Result that replaces this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub waiting: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Applied,
    /// Some of it lost to stronger claims, or could not be written.
    Partial,
    /// All of it lost to stronger claims.
    Superseded,
    Rejected,
}

/// Why a request was not applied in full. In a document it is a sentence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    #[serde(rename = "the record has been erased")]
    Erased,
    #[serde(untagged)]
    Other(String),
}

impl From<String> for Reason {
    fn from(sentence: String) -> Self {
        Self::Other(sentence)
    }
}

impl From<&str> for Reason {
    fn from(sentence: &str) -> Self {
        Self::Other(sentence.to_owned())
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl RequestResult {
    pub fn rejected(id: Option<String>, reason: impl Into<Reason>) -> Self {
        Self {
            id,
            status: Status::Rejected,
            reason: Some(reason.into()),
            record: None,
            version: None,
            waiting: None,
        }
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Request {
    pub fn about(type_name: &str, native_id: &NativeId) -> Self {
        Self { type_name: type_name.to_owned(), native_id: Some(native_id.clone()), ..Self::default() }
    }

    pub fn with(self, control: Control) -> Self {
        Self { control: Some(control), ..self }
    }

    pub fn claim(&mut self, property: &str, value: Value, dating: Dating) {
        if self.changes.is_empty() {
            self.time = Some(dating.time);
            self.origin = dating.origin;
        }
        if self.time != Some(dating.time) {
            self.times.insert(property.to_owned(), dating.time);
        }
        if self.origin != dating.origin {
            self.origins.insert(property.to_owned(), dating.origin);
        }
        self.changes.insert(property.to_owned(), value);
    }

    pub fn dating(&self, property: &str, arrival: Timestamp) -> Dating {
        Dating {
            origin: self.origins.get(property).copied().unwrap_or(self.origin),
            time: self.times.get(property).copied().or(self.time).unwrap_or(arrival),
        }
    }
}
