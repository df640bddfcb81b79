//! Finds the end of a `sync`: a round in which every adapter looks at everything and the log does not grow.

use morhub_schemas::Offset;
use morhub_schemas::wire::Pull;
use std::collections::BTreeSet;

/// Applications that are never quiet would keep it going for ever. By this many rounds, all that was
/// there at the start has long since arrived.
pub const MAX_ROUNDS: u32 = 100;
/// By this many, each edit that had been made at the start has reached every system.
pub const FLUSH_ROUNDS: u32 = 3;

pub struct Round {
    /// Tells this round's answers from all others.
    pub probe: u64,
    head: Offset,
    number: u32,
    pub last: u32,
    done: BTreeSet<String>,
}

impl Round {
    pub fn first(probe: u64, head: Offset, last: u32) -> Self {
        Self { probe, head, number: 1, last, done: BTreeSet::new() }
    }

    /// Whether the adapters are to look for what triggers cannot see. A flush only waits for what is on its way.
    pub fn is_thorough(&self) -> bool {
        self.number == 1 && self.last > FLUSH_ROUNDS
    }

    pub fn hear(&mut self, pull: &Pull) {
        if pull.probe_done == self.probe && pull.since.number >= self.head {
            self.done.insert(pull.system.clone());
        }
    }

    pub fn is_over<'a>(&self, mut systems: impl Iterator<Item = &'a String>) -> bool {
        systems.all(|system| self.done.contains(system))
    }

    /// The round to follow one that is over; `None` if the hub has settled.
    pub fn next(&self, probe: u64, head: Offset) -> Option<Self> {
        (head != self.head && self.number < self.last)
            .then(|| Self { number: self.number + 1, ..Self::first(probe, head, self.last) })
    }
}
