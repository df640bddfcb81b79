//! Takes a person's answer to a hold, for the losses that its problem has counted.

use super::is_restore_under_way;
use super::judgement::descendants;
use super::questions::waiting_relatives;
use crate::mapping::Table;
use crate::state::{Answer, Choice, Loss, Scope, Suspicion};
use crate::transaction::Transaction;
use morhub_schemas::wire::{MAX_AHEAD_MILLIS, Window};
use morhub_schemas::{DELETED, Problem, Timestamp};

/// How many windows of `undo` are remembered. The rows that one brings back follow it at once.
const MAX_UNDONE: usize = 16;

/// Takes a person's answer to a `brake` or `rollback` problem.
pub fn decide_losses(tx: &mut Transaction, table: &Table, problem: &Problem, choice: Choice) {
    let known = &tx.state.tables[&table.type_name];
    if let Some(shown) = known.shown.iter().rfind(|shown| shown.question.problem == *problem) {
        let loss = shown.question.loss.clone();
        let newest = shown.newest;
        let counted = shown.at;
        match loss {
            Some(loss) => answer_hold(tx, table, &loss, choice, Scope::UpTo(newest)),
            None => answer_rollback(tx, table, choice, newest),
        }
        extend_discard(tx, newest, counted);
    } else if known.reported.contains(problem) {
        // Format 1 listed it, and gave its losses no numbers.
        let listed = known.holds.values().filter(|hold| hold.is_asking());
        let losses = listed.filter(|hold| hold.loss.property() == problem.property.as_ref());
        for loss in Vec::from_iter(losses.map(|hold| hold.loss.clone())) {
            answer_hold(tx, table, &loss, choice, Scope::UpTo(0));
        }
    }
}

/// See [`Answer::discards_until`]. Only the log's times can be compared with the time of the count: an application's own
/// timestamps may be hours off.
fn extend_discard(tx: &mut Transaction, newest: i64, counted: Timestamp) {
    // A database's clock that seems a few seconds slow is taken to be right, since a long transaction looks the same.
    let skew = tx.state.soft.skew;
    let discard = Answer::new(Choice::PutBack, Scope::UpTo(newest));
    let discards_until = counted.plus(if skew < -MAX_AHEAD_MILLIS { skew } else { skew.max(0) });
    for table in tx.tables {
        if !table.is_triggered() || table.fields.iter().any(|field| field.modified.is_some()) {
            continue;
        }
        for hold in tx.state.of(table).holds.values_mut() {
            if hold.answer() == Some(discard) && !hold.loss.is_suspect_change() {
                hold.take_answer(Answer { discards_until, ..discard });
            }
        }
    }
}

fn answer_rollback(tx: &mut Transaction, table: &Table, choice: Choice, newest: i64) {
    // A table that is emptied and filled again logs its deletes, though they are no more meant than the rest.
    let known = tx.state.of(table);
    let is_refilled = known.suspicion == Suspicion::Confirmed
        || table.map.brake.is_some_and(|brake| known.has_mass_revert(brake));
    // Reverts that came too late for this answer may be those of another restore.
    if known.waiting(&Loss::Reverted).is_none_or(|hold| hold.newest <= newest) {
        known.suspicion = Suspicion::None;
    }
    let has_returned_rows = known.has_returned_rows();
    if let Some(lapse) = &mut known.lapse {
        lapse.forget_returned_rows();
    }
    let deletes =
        if is_refilled || has_returned_rows { Scope::UpTo(newest) } else { Scope::UnloggedUpTo(newest) };
    answer_hold(tx, table, &Loss::Row, choice, deletes);
    answer_hold(tx, table, &Loss::Unlogged, choice, Scope::UpTo(newest));
    answer_hold(tx, table, &Loss::Reverted, choice, Scope::UpTo(newest));
}

fn answer_hold(tx: &mut Transaction, table: &Table, loss: &Loss, choice: Choice, scope: Scope) {
    if tx.state.of(table).waiting(loss).is_none() {
        return;
    }
    if *loss == Loss::Row {
        // A cascade may have begun in any related table. What is put back needs its parents, and they their children.
        if choice == Choice::PutBack && matches!(scope, Scope::UpTo(_)) {
            for rank in waiting_relatives(tx, table) {
                inherit_answer(tx, &tx.tables[rank], Answer::new(choice, scope));
            }
        }
        for child in descendants(tx.tables, &tx.tables[table.rank]) {
            inherit_answer(tx, child, Answer::new(choice, Scope::Children));
        }
    }
    tx.state.hold(table, loss).take_answer(Answer::new(choice, scope));
}

/// Passes on an answer from another table, unless the hold has one of its own.
fn inherit_answer(tx: &mut Transaction, table: &Table, answer: Answer) {
    let hold = tx.state.hold(table, &Loss::Row);
    if hold.answer().is_none() {
        hold.take_answer(answer);
    }
}

/// A table that is loaded from a dump just after morhub's own tables is part of one restore, which needs nobody.
pub(super) fn mend_restored_tables(tx: &mut Transaction) {
    if !is_restore_under_way(tx.state.restored, tx.now) {
        return;
    }
    for table in tx.tables {
        let known = tx.state.of(table);
        if known.is_reloaded() && table.map.brake.is_some_and(|brake| known.has_gone_back(brake)) {
            answer_rollback(tx, table, Choice::PutBack, tx.state.losses);
        }
    }
}

/// Puts back each hold that last changed in the window, as a whole.
pub fn put_back_losses(tx: &mut Transaction, window: &Window) {
    tx.state.undone.push(window.clone());
    tx.state.undone.drain(..tx.state.undone.len().saturating_sub(MAX_UNDONE));
    for table in tx.tables {
        for hold in tx.state.of(table).holds.values_mut() {
            let is_meant = match &hold.loss {
                Loss::Row | Loss::Staged(None) => window.concerns(&table.type_name, DELETED),
                Loss::Null(property) | Loss::Empty(property) | Loss::Staged(Some(property)) => {
                    window.concerns(&table.type_name, property)
                }
                Loss::MatchKey => table
                    .declared
                    .matches
                    .iter()
                    .flatten()
                    .any(|name| window.concerns(&table.type_name, name)),
                Loss::Returned => false,
                Loss::Unlogged | Loss::Reverted => {
                    window.property.is_none() && window.concerns(&table.type_name, DELETED)
                }
            };
            if is_meant && (window.since..=window.until).contains(&hold.changed) {
                hold.take_answer(Answer::new(Choice::PutBack, Scope::All));
            }
        }
    }
}
