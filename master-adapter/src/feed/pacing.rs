//! Keeps a load or a backlog from filling the log faster than the systems read it, so that a live edit never
//! finds much of it in its way.

use morhub_schemas::wire::{ChangeBatch, Pull};
use morhub_schemas::{Offset, Timestamp};
use std::collections::{BTreeMap, VecDeque};

/// Bulk waits while a system is more than this many batches behind. With fewer, the master and the system would each
/// stand idle while the other works.
const LEAD: i64 = 3;
/// A system that is further behind than this is on a load or replay of its own, and is not waited for.
const FAR: i64 = 8;
/// Nor is one that has not moved for this long.
const SILENCE_MILLIS: i64 = 1000;
/// A system's change batches beyond this many are repeats.
const MAX_WAITING: usize = 16;

#[derive(Default)]
pub struct Pacing {
    /// How far each system has read, and since when.
    readers: BTreeMap<String, (Offset, Timestamp)>,
    change_batches: BTreeMap<String, VecDeque<ChangeBatch>>,
}

impl Pacing {
    pub fn hear(&mut self, pull: &Pull, now: Timestamp) {
        let reader = self.readers.entry(pull.system.clone()).or_insert((pull.since.number, now));
        if !pull.wants_records || pull.halted {
            self.readers.remove(&pull.system);
        } else if reader.0 != pull.since.number {
            *reader = (pull.since.number, now);
        }
    }

    pub fn add(&mut self, change_batch: ChangeBatch) {
        let waiting = self.change_batches.entry(change_batch.system.clone()).or_default();
        if waiting.len() < MAX_WAITING {
            waiting.push_back(change_batch);
        }
    }

    /// Whether the log has room for more bulk.
    pub fn has_room(&self, head: Offset, batch: usize, now: Timestamp) -> bool {
        let readers = self.readers.values().filter(|(_, moved)| !now.is_due(*moved, SILENCE_MILLIS));
        let lags = readers.map(|(since, _)| head.0 - since.0);
        lags.filter(|lag| *lag <= FAR * batch as i64).all(|lag| lag <= LEAD * batch as i64)
    }

    /// The change batches that no bulk is ahead of, each system's in order.
    pub fn take_live(&mut self) -> Vec<ChangeBatch> {
        let mut taken = Vec::new();
        for waiting in self.change_batches.values_mut() {
            take_until_bulk(waiting, &mut taken);
        }
        taken
    }

    /// Each system's next change batch, bulk or not, and the live ones behind that.
    pub fn take_next(&mut self) -> Vec<ChangeBatch> {
        let mut taken = Vec::new();
        for waiting in self.change_batches.values_mut() {
            taken.extend(waiting.pop_front());
            take_until_bulk(waiting, &mut taken);
        }
        taken
    }

    pub fn is_empty(&self) -> bool {
        self.change_batches.values().all(VecDeque::is_empty)
    }
}

fn take_until_bulk(waiting: &mut VecDeque<ChangeBatch>, taken: &mut Vec<ChangeBatch>) {
    while let Some(change_batch) = waiting.pop_front_if(|change_batch| !change_batch.bulk) {
        taken.push(change_batch);
    }
}
