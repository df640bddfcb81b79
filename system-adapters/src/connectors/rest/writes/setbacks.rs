//! The writes that have not gone through, and when each is worth another request.

use crate::connector::Refusal;
use crate::connectors::rest::budget::Budget;
use crate::connectors::rest::http::Fault;
use morhub_schemas::Digest;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Refused writes together are tried again no more often than once in this time.
const REFUSAL_SPACING: Duration = Duration::from_millis(100);
/// A write that nobody has asked for in this long is no longer wanted.
const MEMORY: Duration = Duration::from_secs(3600);
const TRIES: u32 = 3;

/// The engine tries all refused writes again together. If there are many, they must not use up every transaction.
#[derive(Default)]
pub struct Refusals {
    by_write: HashMap<Digest, Refused>,
    pruned: Option<Instant>,
}

struct Refused {
    refusal: Refusal,
    at: Instant,
    /// The version of the table's copy. A change in another row may have cleared the way.
    version: i64,
}

impl Refusals {
    /// How a write was refused, unless it is time to try it again.
    pub fn standing(&self, write: Digest, version: i64, budget: &Budget) -> Option<Refusal> {
        let refused = self.by_write.get(&write)?;
        let pause = REFUSAL_SPACING * (self.by_write.len() as u32 - 1);
        let is_due = refused.version != version || refused.at.elapsed() >= pause;
        if is_due && budget.allows_repeat() { None } else { Some(refused.refusal.clone()) }
    }

    pub fn note(&mut self, write: Digest, version: i64, refusal: Refusal) {
        self.by_write.insert(write, Refused { refusal, at: Instant::now(), version });
        if self.pruned.get_or_insert_with(Instant::now).elapsed() > MEMORY {
            self.by_write.retain(|_, refused| refused.at.elapsed() < MEMORY);
            self.pruned = None;
        }
    }

    pub fn forget(&mut self, write: Digest) {
        self.by_write.remove(&write);
    }
}

/// By row: the failures that may pass by themselves, such as a 503, or a 412 after a read that lagged.
#[derive(Default)]
pub struct TransientFailures(HashMap<String, Streak>);

struct Streak {
    first: Instant,
    last: Instant,
    count: u32,
    is_given_up: bool,
}

impl TransientFailures {
    /// Whether it is too soon for another try.
    pub fn is_too_soon(&self, row: &str) -> bool {
        self.0.get(row).is_some_and(|streak| {
            !streak.is_given_up && streak.last.elapsed() < (streak.last - streak.first) / 2
        })
    }

    /// Counts a failure. The write is tried again later, until its failures have lasted for `patience`, and is then
    /// the row's problem.
    pub fn note(&mut self, row: String, patience: Duration, cause: String) -> Fault {
        let now = Instant::now();
        self.0.retain(|_, streak| now - streak.last < MEMORY);
        let streak =
            self.0.entry(row).or_insert(Streak { first: now, last: now, count: 0, is_given_up: false });
        streak.last = now;
        streak.count = streak.count.saturating_add(1);
        streak.is_given_up = streak.count >= TRIES && now - streak.first >= patience;
        if streak.is_given_up { Fault::Failed(cause) } else { Fault::Later }
    }

    pub fn forget(&mut self, row: &str) {
        self.0.remove(row);
    }
}
