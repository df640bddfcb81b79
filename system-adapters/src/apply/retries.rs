//! When, and in what order, to try again the records that could not be written. Pure.
//!
//! Each write that a database refuses costs it a line in its log, and an insert a number of its sequence. So a refused
//! record rests, for longer each time, unless what stood in its way is known to have gone. This is kept only in memory:
//! after a restart or a change of the schema, every record is tried at once.

use super::order::{Ties, in_order, is_writable_cycle};
use crate::brake::Urgency;
use foldhash::HashSet;
use morhub_schemas::{Digest, RecordId, Timestamp};
use std::collections::BTreeMap;

/// The first rest and the longest. Both are multiplied by the number of records that rest, so that together those are
/// refused no more often than one alone.
const FIRST_REST_MILLIS: i64 = 40;
const LONGEST_REST_MILLIS: i64 = 10_000;
/// The longest rest, however many there are.
const MAX_REST_MILLIS: i64 = 3_600_000;

/// What came of trying a record.
#[derive(Debug)]
pub enum Outcome {
    /// It is written, or waits for something that costs nothing to look at.
    Unhindered,
    Refused(Ties),
    /// Its delete waits for other rows to go.
    Tied(Ties),
    /// It was not really tried.
    Postponed,
}

/// What one transaction has found out.
#[derive(Default)]
pub struct Lessons {
    pub outcomes: Vec<(RecordId, Outcome)>,
    /// The records whose problems are to be listed only if another try still finds them.
    pub unreported: Vec<RecordId>,
    /// See [`Ties::holds`].
    pub freed: Vec<Digest>,
    /// The records that were tried together with all others of their cycle.
    pub tried_in_order: Vec<RecordId>,
    /// It has written or captured rows, which may have been in some record's way.
    pub has_changed_rows: bool,
}

struct Retry {
    ties: Ties,
    /// How often it has been refused for these ties, and when last.
    refusals: u32,
    refused: Timestamp,
    /// [`Retries::changes`] before that.
    changes: u64,
    is_woken: bool,
    was_tried_in_order: bool,
}

#[derive(Default)]
pub struct Retries {
    entries: BTreeMap<RecordId, Retry>,
    /// How many transactions have changed rows.
    changes: u64,
}

pub struct Plan {
    /// The records to try now, in this order. Those of one group must be tried together.
    pub groups: Vec<Vec<RecordId>>,
    /// When the first rest ends of a record that rows have changed around.
    pub next: Option<Timestamp>,
}

impl Retries {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has(&self, record: RecordId) -> bool {
        self.entries.contains_key(&record)
    }

    /// Ends every rest, as when a person asks for that.
    pub fn wake_all(&mut self) {
        for entry in self.entries.values_mut() {
            entry.is_woken = true;
        }
    }

    fn wake(&mut self, record: RecordId) {
        if let Some(entry) = self.entries.get_mut(&record) {
            entry.is_woken = true;
        }
    }

    /// Tells whether the next plan may have something new to try.
    pub fn learn(&mut self, lessons: Lessons, now: Timestamp) -> bool {
        let mut is_news = false;
        let in_order = HashSet::<_>::from_iter(lessons.tried_in_order);
        for (record, outcome) in lessons.outcomes {
            let (ties, is_refused) = match outcome {
                Outcome::Postponed => {
                    self.wake(record);
                    continue;
                }
                Outcome::Unhindered => {
                    self.entries.remove(&record);
                    continue;
                }
                Outcome::Refused(ties) => (ties, true),
                Outcome::Tied(ties) => (ties, false),
            };
            let old = self.entries.remove(&record).filter(|old| old.ties == ties);
            is_news |= old.is_none() && !ties.holds.is_empty();
            let entry = Retry {
                ties,
                refusals: if is_refused { old.as_ref().map_or(0, |old| old.refusals) + 1 } else { 0 },
                refused: now,
                changes: self.changes,
                is_woken: false,
                was_tried_in_order: old.is_some() && in_order.contains(&record),
            };
            self.entries.insert(record, entry);
        }
        for record in lessons.unreported {
            self.wake(record);
        }
        self.changes += u64::from(lessons.has_changed_rows);
        if !lessons.freed.is_empty() {
            let freed = HashSet::<_>::from_iter(lessons.freed);
            for entry in self.entries.values_mut() {
                entry.is_woken |= entry.ties.wants.iter().any(|wanted| freed.contains(wanted));
            }
        }
        is_news
    }

    /// While someone waits for the hub to settle, no record rests if rows have changed since it was refused.
    pub fn plan(&self, now: Timestamp, urgency: Urgency) -> Plan {
        let entries = Vec::from_iter(&self.entries);
        let resting = entries.iter().filter(|(_, entry)| entry.refusals > 0).count() as i64;
        let mut plan = Plan { groups: Vec::new(), next: None };
        let mut about_to_be_freed = HashSet::default();
        for places in in_order(entries.iter().map(|(_, entry)| &entry.ties)) {
            let group = Vec::from_iter(places.into_iter().map(|at| entries[at]));
            let is_cycle = is_writable_cycle(group.len());
            let has_hope = |entry: &Retry| {
                entry.is_woken
                    || (is_cycle && !entry.was_tried_in_order)
                    || entry.ties.wants.iter().any(|wanted| about_to_be_freed.contains(wanted))
            };
            let is_stale = |entry: &Retry| entry.changes != self.changes;
            let is_due = |entry: &Retry| {
                (urgency == Urgency::Awaited && is_stale(entry))
                    || now.is_due(entry.refused, rest_millis(entry.refusals, resting))
            };
            if group.iter().any(|(_, entry)| has_hope(entry)) {
                about_to_be_freed.extend(group.iter().flat_map(|(_, entry)| &entry.ties.holds).copied());
            } else if !group.iter().any(|(_, entry)| is_due(entry)) {
                let stale = group.iter().filter(|(_, entry)| is_stale(entry));
                let ends = stale.map(|(_, entry)| entry.refused.plus(rest_millis(entry.refusals, resting)));
                plan.next = ends.chain(plan.next).min();
                continue;
            }
            let records = group.iter().map(|(record, _)| **record);
            if is_cycle {
                plan.groups.push(records.collect());
            } else {
                plan.groups.extend(records.map(|record| vec![record]));
            }
        }
        plan
    }
}

fn rest_millis(refusals: u32, resting: i64) -> i64 {
    let Some(doublings) = refusals.checked_sub(1) else { return 0 };
    let each = FIRST_REST_MILLIS.saturating_mul(2_i64.saturating_pow(doublings)).min(LONGEST_REST_MILLIS);
    (each * resting).min(MAX_REST_MILLIS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply::order::tests::moving;

    fn record(number: usize) -> RecordId {
        RecordId::from_bytes((number as u128).to_be_bytes())
    }

    fn refused(ties: impl IntoIterator<Item = Ties>) -> Lessons {
        let outcomes = ties.into_iter().enumerate().map(|(at, ties)| (record(at), Outcome::Refused(ties)));
        Lessons { outcomes: outcomes.collect(), ..Lessons::default() }
    }

    fn groups(numbers: &[&[usize]]) -> Vec<Vec<RecordId>> {
        numbers.iter().map(|group| group.iter().copied().map(record).collect()).collect()
    }

    #[test]
    fn refusals_stay_few_however_many_records_are_refused() {
        for (count, most_in_a_day) in [(1, 8_700), (500, 17_000)] {
            let mut retries = Retries::default();
            let mut refusals = 0;
            for second in (0..86_400).step_by(if count == 1 { 1 } else { 120 }) {
                let now = Timestamp(second * 1000);
                if retries.is_empty() || !retries.plan(now, Urgency::Routine).groups.is_empty() {
                    refusals += count;
                    retries.learn(
                        Lessons { has_changed_rows: true, ..refused(vec![Ties::default(); count]) },
                        now,
                    );
                }
            }
            assert!((most_in_a_day / 2..most_in_a_day).contains(&refusals), "{count}: {refusals}");
        }
    }

    #[test]
    fn a_chain_is_tried_from_its_head_once_that_is_free() {
        let mut retries = Retries::default();
        let now = Timestamp(0);
        retries.learn(refused([moving(1, 2), moving(2, 3), moving(7, 8)]), now);
        assert_eq!(retries.plan(now, Urgency::Routine).groups, groups(&[]));
        retries.learn(Lessons { freed: moving(3, 4).holds, ..Lessons::default() }, now);
        assert_eq!(retries.plan(now, Urgency::Routine).groups, groups(&[&[1], &[0]]));
    }

    #[test]
    fn a_cycle_is_tried_together_once_and_then_rests() {
        let mut retries = Retries::default();
        let now = Timestamp(0);
        let cycle = || refused([moving(1, 2), moving(2, 1)]);
        assert!(retries.learn(cycle(), now));
        assert_eq!(retries.plan(now, Urgency::Routine).groups, groups(&[&[0, 1]]));
        assert!(!retries.learn(Lessons { tried_in_order: vec![record(0), record(1)], ..cycle() }, now));
        assert_eq!(retries.plan(now, Urgency::Routine).groups, groups(&[]));
    }

    #[test]
    fn a_record_that_there_was_no_time_for_rests_no_longer() {
        let mut retries = Retries::default();
        let now = Timestamp(0);
        retries.learn(refused([Ties::default()]), now);
        retries.learn(Lessons { outcomes: vec![(record(0), Outcome::Postponed)], ..Lessons::default() }, now);
        assert_eq!(retries.plan(now, Urgency::Routine).groups, groups(&[&[0]]));
    }

    #[test]
    fn a_sync_ends_the_rest_of_a_record_only_if_rows_have_changed() {
        let mut retries = Retries::default();
        let now = Timestamp(0);
        retries.learn(refused([Ties::default()]), now);
        let plan = retries.plan(now, Urgency::Awaited);
        assert_eq!((plan.groups, plan.next), (groups(&[]), None));
        retries.learn(Lessons { has_changed_rows: true, ..Lessons::default() }, now);
        assert_eq!(retries.plan(now, Urgency::Awaited).groups, groups(&[&[0]]));
        assert_eq!(retries.plan(now, Urgency::Routine).next, Some(Timestamp(FIRST_REST_MILLIS)));
    }
}
