//! Which of a hold's losses a release covers, and with what verdict. Pure.

use super::Verdict;
use crate::state::{Answer, Choice, Held, Hold, Scope};
use morhub_schemas::Timestamp;

/// A waiting loss, with all that it takes to decide on it.
pub(super) struct Listed {
    pub held: Held,
    /// When it was made. `None` for a staged request.
    pub made: Option<Timestamp>,
    /// The waiting deletes of the rows that its row refers to, each with the answer to its hold. They are read only
    /// under [`Scope::Children`].
    pub parents: Vec<(Answer, Listed)>,
}

/// What becomes of the losses of a hold that is due, as far as they are covered.
pub(super) fn verdict(hold: &Hold) -> Verdict {
    match hold.answer().map(|answer| answer.choice) {
        Some(Choice::Approve) => Verdict::Approved,
        Some(Choice::PutBack) => Verdict::PutBack,
        None => Verdict::Pass,
    }
}

pub(super) fn covers(hold: &Hold, listed: &Listed) -> bool {
    let Some(answer) = hold.answer() else {
        return hold.scanned_up_to.is_none_or(|newest| listed.held.number <= newest);
    };
    let was_late = listed.made.is_some_and(|made| made <= answer.discards_until);
    (answer.choice == Choice::PutBack && was_late) || is_in_scope(answer, listed)
}

fn is_in_scope(answer: Answer, listed: &Listed) -> bool {
    let Held { number, is_unlogged, .. } = listed.held;
    match answer.scope {
        Scope::All => true,
        Scope::UpTo(newest) => number <= newest,
        Scope::UnloggedUpTo(newest) => is_unlogged && number <= newest,
        Scope::Children => listed.parents.iter().any(|(its_answer, parent)| {
            its_answer.choice == answer.choice && is_in_scope(*its_answer, parent)
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Loss;
    use morhub_schemas::NativeId;

    /// A logged delete with this number, made at ten times that.
    fn delete(number: i64) -> Listed {
        let held = Held { row: NativeId::default(), number, is_unlogged: false, staged_request: None };
        Listed { held, made: Some(Timestamp(number * 10)), parents: Vec::new() }
    }

    #[test]
    fn an_answer_covers_what_was_counted_and_what_goes_with_that() {
        let approval = Answer::new(Choice::Approve, Scope::UpTo(5));
        let discard = Answer { choice: Choice::PutBack, discards_until: Timestamp(60), ..approval };
        let of_rollback = Answer { scope: Scope::UnloggedUpTo(5), ..approval };
        let of_children = Answer { scope: Scope::Children, ..approval };
        let under = |answer, parent| Listed { parents: vec![(answer, parent)], ..delete(9) };
        let mut unlogged = delete(5);
        unlogged.held.is_unlogged = true;
        for (case, answer, listed, expected) in [
            ("counted", approval, delete(5), true),
            ("made since", approval, delete(6), false),
            ("made before the count, in a late row", discard, delete(6), true),
            ("made after the count", discard, delete(7), false),
            ("gone with a rollback", of_rollback, unlogged, true),
            ("deleted beside a rollback", of_rollback, delete(5), false),
            ("its parent was counted", of_children, under(approval, delete(5)), true),
            ("its grandparent was", of_children, under(of_children, under(approval, delete(5))), true),
            ("its parent was not", of_children, under(approval, delete(6)), false),
            ("its parent is put back", of_children, under(discard, delete(5)), false),
            ("its parent is still there", of_children, delete(1), false),
        ] {
            let mut hold = Hold::new(&Loss::Row);
            hold.add(9, Timestamp(1));
            hold.take_answer(answer);
            assert_eq!(covers(&hold, &listed), expected, "{case}");
        }
    }

    #[test]
    fn without_an_answer_all_pass_that_a_whole_scan_has_vouched_for() {
        for (scanned_up_to, number, expected) in [(None, 9, true), (Some(5), 5, true), (Some(5), 6, false)] {
            let mut hold = Hold::new(&Loss::Row);
            hold.scanned_up_to = scanned_up_to;
            assert_eq!(covers(&hold, &delete(number)), expected, "{scanned_up_to:?} {number}");
        }
    }
}
