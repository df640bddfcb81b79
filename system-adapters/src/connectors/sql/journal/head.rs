//! The rows of a journal's table: its head, and then its segments in the order of their numbers.

use crate::connector::{Entries, Entry, StateTable, Which};
use crate::state::{FORMAT, STARTING_OVER, State};
use crate::{Error, Result};
use morhub_schemas::{Digest, to_json};
use serde::{Deserialize, Serialize};

/// The name of the head's row, and the start of each segment's. It sorts before the name of any entry of format 1.
pub const HEAD: &str = "#";

/// Where a journal stands. Even one without entries has a head, so that a table which has been emptied is noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// A hash of all that has ever been written to it. A restore reuses numbers, but not this.
    pub history: Digest,
    /// The number of the next segment.
    pub next: i64,
    /// How many segments and entries there are.
    pub segments: i64,
    pub entries: i64,
    /// The number of the first segment that was made after the compaction pass began, if one is under way.
    pub pass_start: Option<i64>,
    /// How far compaction is behind, in sixteenths of an entry.
    pub debt: i64,
}

/// What a journal's table holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Journal(Head),
    /// A row for each entry, and perhaps none.
    Format1,
}

impl Contents {
    pub fn read(rows: &mut dyn Entries, table: StateTable) -> Result<Self> {
        match rows.read_entries(table, Which::AfterName("", 1))?.pop() {
            None if State::format(rows)? == Some(FORMAT) => Err(Error::Stop(format!(
                "the table {} has been emptied; load its rows from a backup, or {STARTING_OVER}",
                table.name()
            ))),
            Some(first) if first.name == HEAD => Ok(Self::Journal(serde_json::from_slice(&first.body)?)),
            Some(first) if first.name.starts_with(HEAD) => Err(damaged(table, "its first row is missing")),
            None | Some(_) => Ok(Self::Format1),
        }
    }

    /// A table of format 1 has no segments yet.
    pub fn head(self) -> Head {
        match self {
            Self::Journal(head) => head,
            Self::Format1 => Head::default(),
        }
    }
}

impl Head {
    pub fn row(&self) -> Entry {
        Entry { name: HEAD.to_owned(), body: to_json(self).into_bytes(), ..Entry::default() }
    }
}

/// Sorts after the names of the segments before `next`, and before all that follow.
pub fn name_before(next: i64) -> String {
    if next == 0 { HEAD.to_owned() } else { segment_name(next - 1) }
}

pub fn segment_name(number: i64) -> String {
    format!("{HEAD}{number:016x}")
}

pub fn segment_number(name: &str) -> Option<i64> {
    i64::from_str_radix(name.strip_prefix(HEAD)?, 16).ok()
}

pub fn damaged(table: StateTable, cause: impl std::fmt::Display) -> Error {
    Error::Stop(format!(
        "the table {} is damaged ({cause}); restore the database from a backup, into empty tables",
        table.name()
    ))
}
