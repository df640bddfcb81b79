//! What a record remembers of its last merge or unmerge.

use serde::{Deserialize, Serialize};

/// A record's last merge or unmerge, with the version that it made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Regrouping {
    pub version: u64,
    pub how: How,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Merge,
    /// A merge into the record that a `duplicate` problem was about.
    Answer,
    Split,
}
