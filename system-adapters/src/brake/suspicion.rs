//! Whether a table that is polled, or filled again, has gone back in time although few of its rows have changed. Pure.
//!
//! An application takes single edits back all day, or many in one way, as when it clears a flag. A restore takes back
//! everything since some moment, in whatever ways it was done.

use crate::state::{Reverts, Signs, Undone};
use morhub_schemas::Timestamp;

/// Where changes cannot be told from edits, those that go back must outnumber the others this many times.
pub(super) const REVERTS_PER_OTHER_CHANGE: usize = 4;
/// Only the newest changes are compared.
const MAX_KEPT: usize = 16;
const MAX_UNDONE: usize = MAX_KEPT * REVERTS_PER_OTHER_CHANGE;
/// A table counts as filled again if this share of its rows have been written anew, and at least this many.
const REFILLED_SHARE: f64 = 0.8;
const REFILLED_ROWS: i64 = 3;

#[derive(Debug, PartialEq)]
pub(super) enum Finding {
    Edits,
    /// The newest changes of this many rows have been taken back, but an application may well have done that.
    Unclear(usize),
    Rollback,
}

impl Signs {
    pub(super) fn new(since: Timestamp) -> Self {
        Self { since, ..Self::default() }
    }

    pub(super) fn note_reverts(&mut self, reverts: Reverts) {
        self.reverts = self.reverts.max(reverts);
    }

    pub(super) fn has_reverts(&self) -> bool {
        self.reverts != Reverts::None
    }

    pub(super) fn note_undone(&mut self, undone: Undone) {
        let place = self.undone.partition_point(|other| other.time >= undone.time);
        self.undone.insert(place, undone);
        self.undone.truncate(MAX_UNDONE);
    }

    pub(super) fn note_kept(&mut self, time: Timestamp) {
        if Timestamp::NEVER < time && time < self.since {
            self.kept.insert(self.kept.partition_point(|other| *other >= time), time);
            self.kept.truncate(MAX_KEPT);
        }
    }

    pub(super) fn forget_kept(&mut self) {
        self.kept.clear();
    }

    /// `rows` is how many of the table's linked rows are there.
    pub(super) fn is_refill(&self, rows: i64) -> bool {
        self.rewritten >= REFILLED_ROWS && self.rewritten as f64 >= REFILLED_SHARE * rows as f64
    }

    /// The longest run of the newest changes in which nearly all have been undone.
    fn newest_undone(&self) -> &[Undone] {
        let undone = &self.undone[self.undone.partition_point(|undone| undone.time >= self.since)..];
        let older_than_all = (self.kept.len() < MAX_KEPT).then_some(Timestamp::NEVER);
        let mut longest = 0;
        for (kept_within, start) in self.kept.iter().copied().chain(older_than_all).enumerate() {
            let length = undone.partition_point(|undone| undone.time > start);
            if length >= REVERTS_PER_OTHER_CHANGE * kept_within {
                longest = length;
            }
        }
        &undone[..longest]
    }

    pub(super) fn judge_polled(&self) -> Finding {
        match self.reverts {
            Reverts::Backdated => Finding::Rollback,
            Reverts::Values => judge_run(self.newest_undone()),
            Reverts::None => Finding::Edits,
        }
    }

    /// Rows that triggers have logged are the application's edits, unless it has written the whole table anew. If that
    /// lacks what other systems have given it, it came from a copy.
    pub(super) fn judge_triggered(&self, rows: i64) -> Finding {
        if !self.is_refill(rows) {
            Finding::Edits
        } else if self.reverts == Reverts::Backdated || self.undone.iter().any(|undone| undone.is_foreign) {
            Finding::Rollback
        } else if self.has_reverts() && self.undone.len() >= REVERTS_PER_OTHER_CHANGE * self.renewed {
            judge_run(&self.undone)
        } else {
            Finding::Edits
        }
    }
}

fn judge_run(run: &[Undone]) -> Finding {
    let is_varied = run.iter().any(|undone| undone.manner != run[0].manner);
    if is_varied && (run.len() > 2 || run.iter().any(|undone| undone.is_foreign)) {
        Finding::Rollback
    } else if run.len() > 1 {
        Finding::Unclear(run.len())
    } else {
        Finding::Edits
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::Digest;

    /// Each letter is a change, oldest first. `.` still stands. The others are undone: `c` and `p` are edits of two
    /// properties, `o` is one of the first from another value, and `i` is an insert. Capitals were made elsewhere.
    fn signs(changes: &str) -> Signs {
        let mut signs = Signs { reverts: Reverts::Values, ..Signs::new(Timestamp(1000)) };
        for (letter, time) in changes.chars().zip((1..).map(Timestamp)) {
            let is_foreign = letter.is_uppercase();
            let edit = |property, value| Undone::edit(time, is_foreign, property, Digest::of(&value));
            match letter.to_ascii_lowercase() {
                '.' => signs.note_kept(time),
                'c' => signs.note_undone(edit("city", 1)),
                'o' => signs.note_undone(edit("city", 2)),
                'p' => signs.note_undone(edit("phone", 1)),
                _ => signs.note_undone(Undone::insert(time, is_foreign)),
            }
        }
        signs
    }

    #[test]
    fn a_polled_table_went_back_if_its_newest_changes_of_several_kinds_are_undone() {
        for (changes, expected) in [
            ("...C", Finding::Edits),
            ("...CI", Finding::Rollback),
            ("...CO", Finding::Rollback),
            ("...cpi", Finding::Rollback),
            ("...ci", Finding::Unclear(2)),
            ("...CCCCC", Finding::Unclear(5)),
            ("...cococ", Finding::Unclear(5)),
            ("...CI.", Finding::Edits),
            ("C.I.P.c.p.C", Finding::Edits),
            ("c.........CPI", Finding::Rollback),
            ("...CPCPI.", Finding::Rollback),
            ("...CPCPI..", Finding::Edits),
        ] {
            assert_eq!(signs(changes).judge_polled(), expected, "{changes}");
        }
        let busy = format!("{}{}", "CP".repeat(100), ".".repeat(40));
        assert_eq!(signs(&busy).judge_polled(), Finding::Edits);
    }

    #[test]
    fn a_triggered_table_went_back_only_if_it_was_filled_again() {
        for (changes, rewritten, renewed, expected) in [
            ("C", 100, 50, Finding::Rollback),
            ("I", 80, 0, Finding::Rollback),
            ("CPI", 79, 0, Finding::Edits),
            ("cpi", 100, 0, Finding::Rollback),
            ("cpi", 100, 1, Finding::Edits),
            ("ccc", 100, 0, Finding::Unclear(3)),
        ] {
            let signs = Signs { rewritten, renewed, ..signs(changes) };
            assert_eq!(signs.judge_triggered(100), expected, "{changes} {rewritten} {renewed}");
        }
    }
}
