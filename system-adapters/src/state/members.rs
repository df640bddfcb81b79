//! What a shadow keeps of a set. Pure.

use morhub_schemas::{Digest, RecordId, Timestamp, Value, is_default, millis};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// How many former members of one row are remembered.
const MAX_GONE: usize = 200;

/// By [`morhub_schemas::set::key`], which for a reference is its native ID. That comes with its record, once it is known.
pub type MemberList = BTreeMap<String, Option<RecordId>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members {
    /// Those in the row that the master has been told of, or that have come from it.
    pub held: MemberList,
    /// By key: when each of those was included, if that was an edit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub times: BTreeMap<String, i64>,
    /// Former members, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<Gone>,
    /// The keys of the master's members that the row lacks, by the newest set that it has been compared with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacking: Vec<String>,
    /// The digest of the set that was last written, which is not tried again if the row has altered it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Digest>,
    /// The keys that came together with a loss which waits for the brake. They share its fate.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting: BTreeSet<String>,
    /// The IDs that the row still has although their rows have got others. It is found anew for each comparison.
    #[serde(skip)]
    pub left_behind: BTreeSet<String>,
    /// The IDs that have left it since morhub has deleted their rows. It is found anew for each comparison too.
    #[serde(skip)]
    pub taken_along: BTreeSet<String>,
}

/// A member that has left a row. A master that is restored may have to be told that again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gone {
    /// See [`identity`].
    pub identity: String,
    #[serde(with = "millis")]
    pub time: Timestamp,
    /// The application has taken it out, and not morhub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_own: bool,
    /// The name of the saved copy that has its row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<String>,
}

impl Members {
    /// Gives it other members, and forgets what is no longer true of the former ones.
    pub fn hold(&mut self, held: MemberList) {
        self.times.retain(|key, _| held.contains_key(key));
        if !self.gone.is_empty() {
            let identities = identities(&held);
            self.gone.retain(|gone| !identities.contains(&gone.identity));
            self.gone.drain(..self.gone.len().saturating_sub(MAX_GONE));
        }
        self.held = held;
    }

    /// When a member was included, or [`Timestamp::NEVER`].
    pub fn time_of(&self, key: &str) -> Timestamp {
        self.times.get(key).copied().map_or(Timestamp::NEVER, Timestamp)
    }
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
