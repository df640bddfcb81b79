//! What a shadow keeps for a quantity: the row's own changes are told apart from the others', which the adapter writes.
//! Pure.

use super::Restored;
use crate::mapping::Field;
use morhub_schemas::wire::Winner;
use morhub_schemas::{Amount, Tally, Timestamp, World};
use serde::{Deserialize, Serialize};

/// Ends a problem about a change that may have been counted wrongly.
pub const COUNT_AGAIN: &str = "count again, correct the quantity in any system, and discard this problem";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    /// What the column last showed. The next change is measured from here.
    pub shown: Option<Amount>,
    /// Its ID is 0 until its first change has been sent.
    tally: Tally,
    /// How far the master had counted the tally when last heard.
    counted: Amount,
    /// What the total then was without any tally, from which a master that has lost the record starts again.
    pub rest: Option<Amount>,
}

impl Counter {
    /// Adds a change that the application has made to the tally.
    pub fn count(&mut self, before: &Amount, after: &Amount, time: Timestamp) {
        self.tally.sum = self.tally.sum.clone() + after - before;
        self.tally.time = time;
    }

    /// The column shows `found` after a write of `sent` that may have happened. Has the change measured from the
    /// nearer of the two values that it can have been made over, and returns that.
    pub fn guess_start(&mut self, sent: &Amount, found: &Amount) -> Option<Amount> {
        let distance = |from: &Amount| (found.clone() - from).max(from.clone() - found);
        self.shown = self.shown.take().map(|shown| std::cmp::min_by_key(sent.clone(), shown, distance));
        self.shown.clone()
    }

    /// The tally as it is sent.
    pub fn told(&mut self, world: &mut dyn World) -> Tally {
        if self.tally.id == 0 {
            self.tally.id = world.nonce();
        }
        self.tally.clone()
    }

    pub fn hear(&mut self, winner: &Winner) {
        let mut tallies = winner.counted.iter().flat_map(|counted| &counted.tallies);
        self.counted = tallies
            .find(|tally| tally.id == self.tally.id)
            .map(|tally| tally.sum.clone())
            .unwrap_or_default();
        self.rest = winner.counted.as_ref().map(|counted| counted.rest.clone()).or(Amount::of(&winner.value));
    }

    /// The master's total with the row's changes that it has yet to count, if there are any. So the others' changes
    /// reach a row whose own never pause.
    pub fn total(&self, field: &Field, winner: &Winner) -> Option<Winner> {
        let uncounted =
            Some(self.tally.sum.clone() - &self.counted).filter(|amount| *amount != Amount::default())?;
        let value = field.declared.canonical((uncounted + &Amount::or_zero(&winner.value)).into()).ok()?;
        Some(Winner { value, ..winner.clone() })
    }

    /// The tally, once the row has had a change of its own.
    pub fn own_tally(&self) -> Option<Tally> {
        (self.tally.id != 0).then(|| Tally { restored_at: None, ..self.tally.clone() })
    }

    /// The same after a restore.
    pub fn restated(&self, restored: Restored) -> Option<Tally> {
        let restored_at = (restored == Restored::Application).then(|| self.counted.clone());
        Some(Tally { restored_at, ..self.own_tally()? })
    }
}
