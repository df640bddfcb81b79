//! The mass losses that the brake must hold until a person approves them.

use super::super::row::Origin;
use super::edits::Slot;

/// The brake's default limits: a loss is held if it is of more rows than this, and of more than this share.
const BRAKE_ROWS: usize = 10;
const BRAKE_SHARE: f64 = 0.2;

/// The rows that one commit has deleted, or in which it has blanked one slot, as far as they were in step.
pub struct Slip {
    pub system: usize,
    pub slot: Slot,
    pub origins: Vec<Origin>,
    /// The most rows that its table can have had.
    pub table_size: usize,
}

impl Slip {
    /// Whether it is still past both limits when only so many of its rows are left untouched.
    pub fn must_be_held(&self, untouched: usize) -> bool {
        untouched > BRAKE_ROWS && untouched as f64 > BRAKE_SHARE * self.table_size as f64
    }
}
