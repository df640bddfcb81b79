//! What is read from a row, and what is written to one.

use super::Native;
use morhub_schemas::config::{Computed, Setting};

/// The values of a table's watched columns, key first; then, if its map has a `where`, whether it meets that.
pub type Row = Vec<Native>;

#[derive(Clone, Debug)]
pub enum Cell {
    Value(Native),
    /// A date or time in UTC, which each database spells in its own way.
    Time {
        time: jiff::civil::DateTime,
        precision: Precision,
    },
    /// One more than the column's greatest number.
    Next,
    Computed(Computed),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    /// The time of day means nothing.
    Date,
    Time,
}

impl From<&Setting> for Cell {
    fn from(setting: &Setting) -> Self {
        match setting {
            Setting::Constant(value) => Self::Value(Native::from_value(value)),
            Setting::Computed(computed) => Self::Computed(computed.clone()),
        }
    }
}

impl Cell {
    pub fn into_value(self) -> Option<Native> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Value(Native::Null))
    }
}

/// Cells by their column's place in [`super::Table::columns`].
pub type Cells = Vec<(usize, Cell)>;
