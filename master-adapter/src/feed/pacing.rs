//! Keeps a load or a backlog from filling the log faster than the systems read it, so that a live edit never
//! finds much of it in its way.

use morhub_schemas::wire::{ChangeBatch, Pull};
use morhub_schemas::{Offset, Timestamp};
use std::collections::{BTreeMap, VecDeque};

/// Bulk waits while a system is behind by more than it applies in this many transactions. With fewer, the master and the
/// system would each stand idle while the other works.
const LEAD: i64 = 3;
/// A system that is more than this many batches behind is on a load or replay of its own, and is not waited for.
const FAR: i64 = 8;
/// Nor is one that has not moved for this long.
const SILENCE_MILLIS: i64 = 1000;
/// A system's change batches beyond this many are repeats.
const MAX_WAITING: usize = 16;

#[derive(Default)]
pub struct Pacing {
    readers: BTreeMap<String, Reader>,
    change_batches: BTreeMap<String, VecDeque<ChangeBatch>>,
}

/// A system, as its last pull has shown it.
struct Reader {
    /// How far it has read, and when that last changed.
    since: Offset,
    moved: Timestamp,
    /// How many records it applies in one transaction.
    pace: usize,
}

impl Reader {
    fn has_room(&self, head: Offset, batch: usize, now: Timestamp) -> bool {
        let lag = head.0 - self.since.0;
        lag <= LEAD * self.pace.min(batch) as i64
            || lag > FAR * batch as i64
            || now.is_due(self.moved, SILENCE_MILLIS)
    }
}

impl Pacing {
    pub fn hear(&mut self, pull: &Pull, now: Timestamp) {
        let since = pull.since.number;
        let known = self.readers.remove(&pull.system);
        if pull.wants_records && !pull.halted {
            let moved = known.filter(|known| known.since == since).map_or(now, |known| known.moved);
            self.readers.insert(pull.system.clone(), Reader { since, moved, pace: pull.max_records });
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
        self.readers.values().all(|reader| reader.has_room(head, batch, now))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bulk_leads_a_slow_system_by_less_than_a_quick_one() {
        for (case, pace, lag, silence, expected) in [
            ("quick", 1000, 3000, 0, true),
            ("quick, and further behind", 1000, 3001, 0, false),
            ("slow", 100, 300, 0, true),
            ("slow, and further behind", 100, 301, 0, false),
            ("on a load of its own", 100, 8001, 0, true),
            ("silent", 100, 301, 1000, true),
        ] {
            let reader = Reader { since: Offset(0), moved: Timestamp(0), pace };
            assert_eq!(reader.has_room(Offset(lag), 1000, Timestamp(silence)), expected, "{case}");
        }
    }
}
