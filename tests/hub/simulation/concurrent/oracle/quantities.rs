//! The changes to quantities, which add up.

use super::super::row::Origin;
use super::edits::Standing;
use std::ops::RangeInclusive;

pub struct Delta {
    pub system: usize,
    /// The serial of the row in which it was made.
    pub row: usize,
    pub origin: Origin,
    pub time: i64,
    pub amount: i64,
    pub standing: Standing,
}

/// The least and the most that a record's changes can add up to.
pub fn possible_totals<'a>(deltas: impl Iterator<Item = &'a Delta>) -> RangeInclusive<i64> {
    let mut least = 0;
    let mut most = 0;
    for Delta { amount, standing, .. } in deltas {
        match standing {
            Standing::Owed => {
                least += amount;
                most += amount;
            }
            Standing::Optional if *amount < 0 => least += amount,
            Standing::Optional => most += amount,
            Standing::Replaced | Standing::Withdrawn => {}
        }
    }
    least..=most
}
