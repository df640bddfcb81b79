//! The losses of one kind in one table, and how far the brake has come with them. The rules that judge them are in
//! [`crate::brake`].
//!
//! ```text
//! Counting ◀──▶ Asking ──answer──▶ Answered ──its losses are released──▶ Counting, with those that are left
//! ```
//!
//! A hold that is not too large is released while it is counting. One that has emptied starts afresh.

use super::{Loss, State, TableState};
use crate::mapping::Table;
use morhub_schemas::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub loss: Loss,
    /// How many wait, and when that last changed.
    pub count: i64,
    pub changed: Timestamp,
    /// The number of the last loss to join it.
    pub newest: i64,
    pub recent: Vec<Passed>,
    pub evidence: Evidence,
    /// By type, the scan that will have seen all that was committed together with the first of them.
    pub awaits: BTreeMap<String, Option<u64>>,
    /// The newest loss that was known when the awaited scan of its own table began. A later one may be the first sign of
    /// another mass loss, of which the scan has seen only part.
    pub scanned_up_to: Option<i64>,
    #[serde(flatten)]
    stage: Stage,
    walk: Walk,
    leftover: Option<Leftover>,
}

/// Why losses are still waiting after an answer has been carried out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Leftover {
    /// They joined the hold after it was shown.
    Uncounted,
    /// They were shown in a problem of their own, and a discard in their parents' table has put back only the others.
    /// They may belong to the same cascade, under parents that morhub had not seen them move to.
    Unanswered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredStage", into = "StoredStage")]
enum Stage {
    #[default]
    Counting,
    /// It is listed as a problem.
    Asking,
    Answered(Answer),
}

/// A person's answer to a hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub choice: Choice,
    pub scope: Scope,
    /// A discard also covers the losses that were made by this time. A row that was late when the others were counted
    /// is counted after them, although it was lost together with them.
    pub discards_until: Timestamp,
}

impl Answer {
    pub fn new(choice: Choice, scope: Scope) -> Self {
        Self { choice, scope, discards_until: Timestamp::NEVER }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Approve,
    PutBack,
}

/// Which waiting losses are meant. Losses are numbered as they begin to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    All,
    UpTo(i64),
    /// Of those, only the deletes that no trigger logged.
    UnloggedUpTo(i64),
    /// The deletes of rows that refer to a row for which the same has been chosen.
    Children,
}

/// Format 1 has the first two fields.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredStage {
    tripped: bool,
    /// True approves.
    verdict: Option<bool>,
    scope: Scope,
    discards_until: Timestamp,
}

impl From<StoredStage> for Stage {
    fn from(StoredStage { tripped, verdict, scope, discards_until }: StoredStage) -> Self {
        match verdict {
            Some(true) => Self::Answered(Answer { choice: Choice::Approve, scope, discards_until }),
            Some(false) => Self::Answered(Answer { choice: Choice::PutBack, scope, discards_until }),
            None if tripped => Self::Asking,
            None => Self::Counting,
        }
    }
}

impl From<Stage> for StoredStage {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Counting => Self::default(),
            Stage::Asking => Self { tripped: true, ..Self::default() },
            Stage::Answered(Answer { choice, scope, discards_until }) => {
                Self { tripped: false, verdict: Some(choice == Choice::Approve), scope, discards_until }
            }
        }
    }
}

/// A hold's losses are released a page at a time, in the order of their entries' names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Walk {
    /// The last entry that has been dealt with.
    cursor: Option<String>,
    /// An entry has been given another name, which may sort before the cursor.
    must_repeat: bool,
}

/// What follows a page of a hold's release.
#[derive(Debug, PartialEq)]
pub enum Next {
    AnotherPage,
    Nothing,
    /// The losses that are left came after the scan began, so they must wait for another.
    AnotherScan,
}

/// Losses that were let through within a few seconds. Format 1 has the first two fields, as a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passed {
    pub at: Timestamp,
    pub count: i64,
    /// When the earliest of them was made.
    pub made: Timestamp,
    /// How many of them have been made up for since.
    pub refilled: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// How many of the losses each statement or transaction made. What no trigger logged counts as one.
    pub commits: BTreeMap<i64, i64>,
    /// How many have given each of these signs. See [`crate::brake::Sign`].
    pub old: i64,
    pub foreign: i64,
    pub new: i64,
    /// For many blankings: how many rows had a value, counted only as far as it matters.
    pub filled: Option<i64>,
    /// For many new match keys: how many of the old ones other rows have taken over.
    pub swapped: Option<i64>,
}

impl Hold {
    pub fn new(loss: &Loss) -> Self {
        Self { loss: loss.clone(), ..Self::default() }
    }

    /// Counts losses that begin to wait, or with a negative amount those that cease to.
    pub fn add(&mut self, amount: i64, now: Timestamp) {
        self.count += amount;
        self.changed = now;
        if self.count <= 0 {
            self.clear();
        } else if amount > 0 && self.is_counting() {
            self.evidence.filled = None;
            self.evidence.swapped = None;
        }
    }

    /// Forgets all about losses that no longer wait.
    pub fn clear(&mut self) {
        let recent = std::mem::take(&mut self.recent);
        *self = Self { changed: self.changed, recent, ..Self::new(&self.loss) };
    }

    pub fn is_counting(&self) -> bool {
        self.stage == Stage::Counting
    }

    /// Whether it is listed as a problem.
    pub fn is_asking(&self) -> bool {
        self.stage == Stage::Asking
    }

    pub fn answer(&self) -> Option<Answer> {
        match self.stage {
            Stage::Answered(answer) => Some(answer),
            Stage::Counting | Stage::Asking => None,
        }
    }

    pub fn leftover(&self) -> Option<Leftover> {
        self.leftover
    }

    pub fn ask(&mut self) {
        debug_assert!(self.answer().is_none(), "an answer is carried out before the rest is judged");
        self.stage = Stage::Asking;
    }

    /// It is no longer too large, as when its rows have come back.
    pub fn stop_asking(&mut self) {
        if self.is_asking() {
            self.stage = Stage::Counting;
        }
    }

    pub fn take_answer(&mut self, answer: Answer) {
        if self.count == 0 {
            return;
        }
        let is_inherited_discard = answer.scope == Scope::Children && answer.choice == Choice::PutBack;
        self.leftover = match answer.scope {
            _ if is_inherited_discard && self.is_asking() => Some(Leftover::Unanswered),
            Scope::UpTo(_) if !self.loss.is_suspect_change() => Some(Leftover::Uncounted),
            _ => None,
        };
        self.stage = Stage::Answered(answer);
        self.walk.cursor = None;
    }

    /// The name of the last entry that its release has dealt with.
    pub fn cursor(&self) -> Option<&str> {
        self.walk.cursor.as_deref()
    }

    /// One of its losses has got another entry, since its row has got another ID.
    pub fn note_renamed_entry(&mut self) {
        self.walk.must_repeat = true;
    }

    /// Moves on from a page that has been dealt with. `last` is its last entry, unless there are no more.
    pub fn turn_page(&mut self, last: Option<String>) -> Next {
        if last.is_some() {
            self.walk.cursor = last;
            return Next::AnotherPage;
        }
        let must_repeat = self.walk.must_repeat;
        self.walk = Walk::default();
        if must_repeat {
            Next::AnotherPage
        } else if let Some(answer) = self.answer() {
            self.end_answer(answer);
            Next::Nothing
        } else if self.scanned_up_to.is_some() {
            self.scanned_up_to = None;
            self.awaits.clear();
            Next::AnotherScan
        } else {
            Next::Nothing
        }
    }

    /// The losses that an answer has not covered are judged anew.
    fn end_answer(&mut self, answer: Answer) {
        self.stage = Stage::Counting;
        // A rollback's signs must not count against ordinary deletes that waited with it.
        if answer.scope != Scope::Children && !self.loss.is_suspect_change() {
            self.evidence = Evidence::default();
        }
    }
}

impl State {
    pub fn hold(&mut self, table: &Table, loss: &Loss) -> &mut Hold {
        self.of(table).holds.entry(loss.name()).or_insert_with(|| Hold::new(loss))
    }
}

impl TableState {
    pub fn waiting_losses(&self) -> i64 {
        self.holds.values().map(|hold| hold.count).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::to_json;

    fn deletes(count: i64) -> Hold {
        let mut hold = Hold::new(&Loss::Row);
        hold.add(count, Timestamp(1));
        hold
    }

    #[test]
    fn an_answer_lasts_until_every_page_has_been_released() {
        let answer = Answer::new(Choice::Approve, Scope::UpTo(20));
        let mut hold = deletes(25);
        hold.ask();
        hold.take_answer(answer);
        assert_eq!(hold.turn_page(Some("a".into())), Next::AnotherPage);
        hold.note_renamed_entry();
        assert_eq!(hold.turn_page(None), Next::AnotherPage, "the renamed entry may have been passed over");
        assert_eq!((hold.answer(), hold.cursor()), (Some(answer), None));
        hold.add(-20, Timestamp(2));
        assert_eq!(hold.turn_page(None), Next::Nothing);
        assert!(hold.is_counting());
        assert_eq!(hold.leftover(), Some(Leftover::Uncounted));
        hold.add(-5, Timestamp(3));
        assert_eq!(hold.leftover(), None);
    }

    #[test]
    fn losses_from_after_a_scan_began_wait_for_the_next() {
        let mut hold = Hold { scanned_up_to: Some(3), ..deletes(5) };
        assert_eq!(hold.turn_page(None), Next::AnotherScan);
        assert_eq!(hold.turn_page(None), Next::Nothing);
    }

    #[test]
    fn each_stage_is_read_from_format_1_and_stored_again() {
        let answered = |choice| Stage::Answered(Answer::new(choice, Scope::All));
        for (stored, stage) in [
            (r#""tripped": false, "verdict": null"#, Stage::Counting),
            (r#""tripped": true, "verdict": null"#, Stage::Asking),
            (r#""tripped": true, "verdict": true"#, answered(Choice::Approve)),
            (r#""tripped": true, "verdict": false"#, answered(Choice::PutBack)),
        ] {
            let hold: Hold = serde_json::from_str(&format!(r#"{{ "count": 5, {stored} }}"#)).unwrap();
            assert_eq!(hold.stage, stage, "{stored}");
            assert_eq!(serde_json::from_str::<Hold>(&to_json(&hold)).unwrap(), hold, "{stored}");
        }
        let mut hold = deletes(5);
        hold.evidence.commits.insert(-7, 5);
        hold.take_answer(Answer {
            choice: Choice::PutBack,
            scope: Scope::UpTo(9),
            discards_until: Timestamp(8),
        });
        assert_eq!(serde_json::from_str::<Hold>(&to_json(&hold)).unwrap(), hold);
    }
}
