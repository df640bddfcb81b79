//! The waiting losses of one kind in one table, and whether they are too many. Pure.

use super::Urgency;
use crate::state::{Evidence, Hold, Leftover, Loss, Passed, Scans};
use morhub_schemas::Timestamp;
use morhub_schemas::config::Brake;
use std::collections::BTreeMap;

/// Losses that were let through count towards the limits for this long.
const WINDOW_MILLIS: i64 = 600_000;
/// Rows that are coming back one by one must have stopped for this long before the rest count as deleted.
const CALM_MILLIS: i64 = 10_000;
/// The share of a table or of a sparse column that counts as all of it, where other changes may have come with the loss.
const NEARLY_ALL: f64 = 0.8;
/// How many statements or transactions are told apart in one hold.
const MAX_COMMITS: usize = 32;
/// Stands for the commit of all that no trigger has logged.
const NO_COMMIT: i64 = 0;

/// What one change says about whether its table went back in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// The field changes so in daily use. It waits only to share the fate of others, and counts towards no limit.
    Habit,
    Nothing,
    /// The value is one that the field has never had.
    New,
    /// A row that came from another system is gone, which says something only beside old values.
    Foreign,
    /// It is as the table once was, or may be.
    Old,
    /// Like `Old`, and the value that it replaces had come from another system.
    OldOverForeign,
}

impl Evidence {
    /// `commit` tells the statement or transaction that made a change, if a trigger has logged that.
    pub fn add(&mut self, commit: Option<i64>, sign: Sign) {
        let commit = commit.unwrap_or(NO_COMMIT);
        if sign == Sign::Habit {
            return;
        }
        if self.commits.len() >= MAX_COMMITS && !self.commits.contains_key(&commit) {
            let smallest = self.commits.iter().min_by_key(|(_, count)| **count).map(|(commit, _)| *commit);
            self.commits.remove(&smallest.unwrap_or_default());
        }
        *self.commits.entry(commit).or_default() += 1;
        match sign {
            Sign::Habit | Sign::Nothing => {}
            Sign::New => self.new += 1,
            Sign::Foreign => self.foreign += 1,
            Sign::Old => self.old += 1,
            Sign::OldOverForeign => {
                self.old += 1;
                self.foreign += 1;
            }
        }
    }
}

impl Hold {
    pub(super) fn is_incomplete(&self, scans: &BTreeMap<String, Scans>) -> bool {
        self.awaits.iter().any(|(name, number)| {
            scans.get(name).zip(*number).is_some_and(|(scans, number)| scans.owes(number))
        })
    }

    /// What is let through stops counting after a while, but not against a hold that it has helped to make a problem.
    fn recent(&self, now: Timestamp) -> impl Iterator<Item = &Passed> {
        self.recent
            .iter()
            .filter(move |Passed { at, .. }| self.is_asking() || !now.is_due(*at, WINDOW_MILLIS))
    }

    /// How many were let through lately, and when the first of those was made.
    pub(super) fn passed(&self, now: Timestamp) -> (i64, Timestamp) {
        let made = |Passed { at, made, .. }: &Passed| if *made == Timestamp::NEVER { *at } else { *made };
        let count = self.recent(now).map(|passed| passed.count).sum();
        (count, self.recent(now).map(made).min().unwrap_or(now))
    }

    pub(super) fn note_passed(&mut self, count: i64, made: Timestamp, now: Timestamp) {
        self.recent = self.recent(now).copied().collect();
        match self.recent.last_mut() {
            Some(Passed { at, count: sum, made: earliest, .. }) if !now.is_due(*at, CALM_MILLIS) => {
                *sum += count;
                *earliest = made.min(*earliest);
            }
            _ => self.recent.push(Passed { at: now, count, made, refilled: 0 }),
        }
    }

    /// A new row makes up for one that was deleted, and a value that is given again for one that was blanked. So a
    /// steady turnover adds up to nothing.
    pub(super) fn note_refill(&mut self) {
        if let Some(passed) = self.recent.iter_mut().rfind(|passed| passed.refilled < passed.count) {
            passed.refilled += 1;
        }
    }

    pub(super) fn forget_passed(&mut self) {
        self.recent.clear();
    }

    /// The most of them that one statement or transaction made.
    pub(super) fn made_together(&self) -> i64 {
        self.evidence.commits.values().copied().max().unwrap_or(0).min(self.count)
    }

    /// How many rows its losses are a share of. If all that the table had at rest are deleted, it is just those, so that a
    /// few new rows do not hide that the table was emptied.
    pub(super) fn rows_to_measure(&self, rows: i64, at_rest: i64) -> i64 {
        let is_emptied =
            self.loss == Loss::Row && self.count >= at_rest && self.count as f64 > NEARLY_ALL * rows as f64;
        if is_emptied { self.count } else { rows }
    }

    pub(super) fn is_too_many(&self, brake: Brake, rows: i64, now: Timestamp) -> bool {
        let passed: i64 = self.recent(now).map(|passed| passed.count - passed.refilled).sum();
        let lost = self.count + passed;
        let is_everything = self.count >= rows && rows >= 2;
        let is_mass = match self.loss {
            Loss::Row | Loss::Staged(None) => is_everything || brake.is_exceeded(lost, rows + passed),
            Loss::Null(_) | Loss::Empty(_) | Loss::Staged(Some(_)) => {
                // One scan may also find many separate edits, so it must find nearly all of the column emptied.
                let is_by_scan = self.evidence.commits.keys().eq([&NO_COMMIT]);
                let share = if is_by_scan { brake.share.max(NEARLY_ALL) } else { brake.share };
                let empties_column =
                    |filled| Brake { share, ..brake }.is_exceeded(self.made_together(), filled);
                is_everything
                    || brake.is_exceeded(lost, rows)
                    || self.evidence.filled.is_some_and(empties_column)
            }
            Loss::MatchKey => {
                let unswapped = self.count - self.evidence.swapped.unwrap_or(0);
                brake.is_exceeded(self.made_together().min(unswapped), rows)
            }
            // These are judged with the rest of their table.
            Loss::Unlogged | Loss::Reverted | Loss::Returned => false,
        };
        match self.leftover() {
            None => is_mass,
            Some(Leftover::Uncounted) => is_mass || self.count > brake.rows,
            Some(Leftover::Unanswered) => true,
        }
    }

    /// Whether more of its rows may be about to come back.
    pub(super) fn is_returning(&self, now: Timestamp, urgency: Urgency) -> bool {
        self.is_asking() && urgency == Urgency::Routine && !now.is_due(self.changed, CALM_MILLIS)
    }

    pub(super) fn must_stay(&self, brake: Brake, rows: i64, now: Timestamp, urgency: Urgency) -> bool {
        self.count > 0 && (self.is_returning(now, urgency) || self.is_too_many(brake, rows, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRAKE: Brake = Brake { rows: 10, share: 0.2 };

    fn hold(loss: Loss, count: i64, passed: i64) -> Hold {
        let mut hold = Hold::new(&loss);
        hold.count = count;
        hold.recent = vec![Passed { at: Timestamp(0), count: passed, ..Passed::default() }];
        hold
    }

    #[test]
    fn deletes_must_pass_both_limits_or_be_all_there_is() {
        for (count, passed, rows, expected) in [
            (10, 0, 12, false),
            (11, 0, 50, true),
            (11, 0, 55, false),
            (1, 10, 40, true),
            (2, 0, 2, true),
            (1, 0, 1, false),
        ] {
            let is_too_many = hold(Loss::Row, count, passed).is_too_many(BRAKE, rows, Timestamp(1));
            assert_eq!(is_too_many, expected, "{count} + {passed} of {rows}");
        }
    }

    #[test]
    fn a_sparse_column_and_match_keys_count_only_what_was_made_together() {
        let sparse = || Loss::Null("note".into());
        for (loss, count, per_commit, measured, expected) in [
            (sparse(), 150, 150, 150, true),
            (sparse(), 150, 1, 150, false),
            (sparse(), 150, 150, 1000, false),
            (sparse(), 10, 10, 10, false),
            (Loss::MatchKey, 1000, 1000, 0, true),
            (Loss::MatchKey, 1000, 1, 0, false),
            (Loss::MatchKey, 1000, 1000, 999, false),
            (Loss::MatchKey, 150, 150, 0, false),
        ] {
            let mut hold = hold(loss, count, 0);
            for number in 0..count {
                hold.evidence.add(Some(1 + number / per_commit), Sign::Nothing);
            }
            if hold.loss == Loss::MatchKey {
                hold.evidence.swapped = Some(measured);
            } else {
                hold.evidence.filled = Some(measured);
            }
            assert_eq!(hold.is_too_many(BRAKE, 1000, Timestamp(1)), expected, "{hold:?}");
        }
    }

    #[test]
    fn new_rows_make_up_for_deletes_that_have_passed() {
        let mut hold = hold(Loss::Row, 1, 30);
        assert!(hold.is_too_many(BRAKE, 40, Timestamp(1)));
        for _ in 0..25 {
            hold.note_refill();
        }
        assert!(!hold.is_too_many(BRAKE, 40, Timestamp(1)));
        assert_eq!(hold.passed(Timestamp(1)).0, 30);
    }

    #[test]
    fn time_does_not_lift_a_hold() {
        let mut hold = hold(Loss::Row, 1, 10);
        let stays = |hold: &Hold| hold.must_stay(BRAKE, 40, Timestamp(WINDOW_MILLIS), Urgency::Awaited);
        assert!(!stays(&hold));
        hold.ask();
        assert!(stays(&hold));
    }
}
