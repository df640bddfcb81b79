//! The signs that a table has gone back in time, as far as they have been gathered.

use morhub_schemas::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Suspicion {
    #[default]
    None,
    /// What may be part of a rollback waits until the whole table has been seen.
    Open(Signs),
    Confirmed,
}

impl Suspicion {
    pub fn signs(&mut self) -> Option<&mut Signs> {
        match self {
            Self::Open(signs) => Some(signs),
            Self::None | Self::Confirmed => None,
        }
    }
}

/// A change of one row that has been taken back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undone {
    /// When the change had been made.
    pub time: Timestamp,
    /// Another system had made it.
    pub is_foreign: bool,
    /// Equal for changes that one routine of the application could have taken back.
    pub manner: Digest,
}

impl Undone {
    pub fn insert(time: Timestamp, is_foreign: bool) -> Self {
        Self { time, is_foreign, manner: Digest::of(&"insert") }
    }

    pub fn delete(time: Timestamp, is_foreign: bool) -> Self {
        Self { time, is_foreign, manner: Digest::of(&"delete") }
    }

    /// A routine may put many of the application's own values back, such as prices after a sale. What it does with
    /// other systems' values is to reset them, all to the same.
    pub fn edit(time: Timestamp, is_foreign: bool, property: &str, former_value: Digest) -> Self {
        Self { time, is_foreign, manner: Digest::of(&(property, is_foreign.then_some(former_value))) }
    }

    /// Two fields of one row count as one change.
    pub fn and(self, other: Self) -> Self {
        Self {
            time: self.time.max(other.time),
            is_foreign: self.is_foreign || other.is_foreign,
            manner: Digest::of(&(self.manner, other.manner)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signs {
    /// When the look began that found the first of them. What was changed since then says nothing.
    pub since: Timestamp,
    pub reverts: Reverts,
    /// How many rows triggers have logged as written anew.
    pub rewritten: i64,
    /// How many rows have been given a value that they never had.
    pub renewed: usize,
    /// Newest first.
    pub undone: Vec<Undone>,
    /// When the changes that still stand were made, newest first. Only a scan finds them.
    pub kept: Vec<Timestamp>,
}

/// The strongest sign among single rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reverts {
    #[default]
    None,
    /// A field has gone back to a former value, or a deleted row is back.
    Values,
    /// A row's own timestamp has gone back together with a value.
    Backdated,
}
