//! What is kept of rows and records that are gone.

use super::EntryBody;
use crate::Result;
use crate::connector::{Connector, StateTable, Which};
use morhub_schemas::wire::Erasure;
use morhub_schemas::{NativeId, Timestamp};
use serde::{Deserialize, Serialize};

/// The ID that a record's row had here, and the name of its saved copy if it has one. If the record comes back, it
/// gets that ID again where it is free, so that what points at it is whole.
#[derive(Serialize, Deserialize)]
pub struct Former(pub NativeId, pub Option<String>);

impl Former {
    /// Only then is there a copy.
    pub fn is_deleted_by_morhub(&self) -> bool {
        self.1.is_some()
    }
}

impl EntryBody for Former {
    const TABLE: StateTable = StateTable::Formers;
}

/// What is kept of a deleted row. Its name is a hash of the row's ID and match keys, or without any, of its values.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Grave {
    pub deleted: Timestamp,
    pub cause: Death,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Death {
    DeletedHere,
    DeletedElsewhere,
    Erased,
}

impl EntryBody for Grave {
    const TABLE: StateTable = StateTable::Formers;
}

/// How the name of an erasure's entry begins. That of a delete is just its record's ID.
pub const ERASED: &str = "erased ";

/// How that of a [`morhub_schemas::wire::Placement`] begins. These sort after all others.
pub const PLACED: &str = "placed ";

/// A record whose row was deleted here, or that was erased, which a restored master may not know: its type, the
/// time, and for an erasure the hashes of its match keys.
#[derive(Serialize, Deserialize)]
pub struct Deletion(
    pub String,
    pub Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")] pub Vec<String>,
);

impl EntryBody for Deletion {
    const TABLE: StateTable = StateTable::Deletes;
}

/// The next erasures that are noted after a name, which it moves on. None are left once it returns none.
pub fn next_erasures(db: &mut dyn Connector, after: &mut String, at_most: usize) -> Result<Vec<Erasure>> {
    let mut erasures = Vec::new();
    for entry in db.read_entries(StateTable::Deletes, Which::AfterName(after, at_most))? {
        let Some(Ok(record)) = entry.name.strip_prefix(ERASED).map(str::parse) else { break };
        let Deletion(type_name, time, keys) = serde_json::from_slice(&entry.body)?;
        erasures.push(Erasure { type_name, record, time, keys });
        *after = entry.name;
    }
    Ok(erasures)
}
