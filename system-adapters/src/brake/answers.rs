//! Asking a person about a hold, and taking the answer for just what was shown.

use super::judgement::{descendants, relatives};
use super::{Urgency, is_restore_under_way};
use crate::mapping::Table;
use crate::state::{Hold, HoldAnswer, HoldQuestion, Loss, Scope, Shown, Suspicion, TableState};
use crate::transaction::Transaction;
use morhub_schemas::wire::{MAX_AHEAD_MILLIS, Window};
use morhub_schemas::{DELETED, Problem, ProblemKind, Timestamp};

/// How many wordings of a table's problems are remembered. An answer to an older one is dropped, and asked for again.
const MAX_SHOWN: usize = 32;

/// How many windows of `undo` are remembered. The rows that one brings back follow it at once.
const MAX_UNDONE: usize = 16;

/// A hold that grows by a few rows is listed anew only this often, so that it can be answered on a busy table.
const RELIST_MILLIS: i64 = 60_000;

impl HoldQuestion {
    fn new(
        kind: ProblemKind,
        loss: Option<Loss>,
        holds: &[&Hold],
        mut message: String,
        has_relatives: bool,
    ) -> Self {
        let last = holds.iter().map(|hold| hold.newest).max().unwrap_or_default();
        // The time makes a later hold of the same size another problem. A hold from format 1 has no numbers, and keeps its text.
        if last > 0 {
            let changed = holds.iter().map(|hold| hold.changed).max().unwrap_or_default();
            message += &format!(". Counted at {changed}");
        }
        let property = loss.as_ref().and_then(Loss::property).cloned();
        let problem = Problem { kind, native_id: None, property, message };
        Self { problem, loss, count: holds.iter().map(|hold| hold.count).sum(), last, has_relatives }
    }
}

fn brake_message(system: &str, table: &Table, rows: i64, hold: &Hold, now: Timestamp) -> String {
    let count = format!("{} of the {rows} rows of {}", hold.count, table.name);
    let (what, discard) = match &hold.loss {
        Loss::Null(property) | Loss::Empty(property) => {
            (format!("{count} have had `{property}` blanked"), "put the values back")
        }
        Loss::MatchKey => (format!("{count} have been given another match key"), "put the values back"),
        Loss::Staged(None) => (format!("staged requests would delete {count}"), "reject them"),
        Loss::Staged(Some(property)) => {
            (format!("staged requests would blank `{property}` in {count}"), "reject them")
        }
        Loss::Row | Loss::Unlogged | Loss::Reverted | Loss::Returned => {
            (format!("{count} have been deleted"), "put the rows back")
        }
    };
    let mut message = format!(
        "{what}, and the brake holds that; approve this problem to pass it on, or discard it to {discard}"
    );
    let (passed, since) = hold.passed(now);
    if passed > 0 && hold.loss != Loss::MatchKey {
        let property = hold.loss.property().map_or(DELETED, |name| morhub_schemas::slot::property(name));
        message += &format!(
            ". {passed} more had passed before; `morhub undo --system {system} --type {} --property {property} \
             --since {since}` takes those back",
            table.type_name
        );
    }
    message
}

fn rollback_message(table: &Table, known: &TableState) -> String {
    let count = |loss| known.waiting(&loss).map_or(0, |hold| hold.count);
    let mut message = format!(
        "{} seems to have gone back in time, as when an old dump is loaded: {} of its {} rows have older values, and \
         {} are missing. Discard this problem to give it the newer data again, or approve it to pass the old data on \
         to every system",
        table.name,
        count(Loss::Unlogged) + count(Loss::Reverted),
        known.rows,
        count(Loss::Row),
    );
    let unknown = known.waiting(&Loss::Unlogged).map_or(0, |hold| hold.evidence.new.min(hold.count));
    if unknown > 0 {
        message += &format!(
            ". {unknown} of those rows have values that morhub has never seen, which may be edits made since; a discard \
             overwrites them too, and keeps the rows in morhub_saved"
        );
    }
    message
}

fn questions(tx: &Transaction, table: &Table) -> Vec<HoldQuestion> {
    let known = &tx.state.tables[&table.type_name];
    let has_gone_back = table.map.brake.is_some_and(|brake| known.has_gone_back(brake));
    let mut questions = Vec::new();
    let mut rollback = Vec::new();
    for hold in known.holds.values().filter(|hold| hold.tripped) {
        if hold.loss.may_be_rollback() || (has_gone_back && hold.loss == Loss::Row) {
            rollback.push(hold);
            continue;
        }
        let mut message = brake_message(&tx.state.system, table, known.rows, hold, tx.now);
        let has_relatives = hold.loss == Loss::Row && !waiting_relatives(tx, table).is_empty();
        if has_relatives {
            message += ". Deletes in related tables wait with them, and a discard puts those back too";
        }
        questions.push(HoldQuestion::new(
            ProblemKind::Brake,
            Some(hold.loss.clone()),
            &[hold],
            message,
            has_relatives,
        ));
    }
    if !rollback.is_empty() {
        questions.push(HoldQuestion::new(
            ProblemKind::Rollback,
            None,
            &rollback,
            rollback_message(table, known),
            false,
        ));
    }
    questions
}

/// The problems of a table's holds, which are remembered as shown.
pub fn show_holds(tx: &mut Transaction, table: &Table, urgency: Urgency) -> Vec<Problem> {
    let questions = questions(tx, table);
    let newest = tx.state.losses;
    let now = tx.now.plus(tx.elapsed_millis());
    let few = table.map.brake.map_or(0, |brake| brake.rows);
    let known = tx.state.of(table);
    if known.waiting_losses() == 0 {
        known.shown.clear();
    }
    let mut problems = Vec::new();
    for question in questions {
        let listed = known.shown.iter_mut().rfind(|shown| {
            shown.question.loss == question.loss && known.reported.contains(&shown.question.problem)
        });
        if let Some(shown) = listed {
            let growth = question.count - shown.question.count;
            let is_same = growth == 0 && question.last == shown.question.last;
            if is_same && question.has_relatives == shown.question.has_relatives {
                shown.newest = newest;
                problems.push(shown.question.problem.clone());
                continue;
            } else if (0..=few).contains(&growth)
                && urgency == Urgency::Routine
                && !now.is_due(shown.at, RELIST_MILLIS)
            {
                problems.push(shown.question.problem.clone());
                continue;
            }
        }
        problems.push(question.problem.clone());
        known.shown.push(Shown { question, at: now, newest });
    }
    known.shown.drain(..known.shown.len().saturating_sub(MAX_SHOWN));
    problems
}

/// The related tables whose deletes wait only because this one's do.
fn waiting_relatives(tx: &Transaction, table: &Table) -> Vec<usize> {
    let mut ranks = Vec::new();
    for other in relatives(tx.tables, &tx.tables[table.rank]) {
        if tx.state.tables[&other.type_name].waiting(&Loss::Row).is_some_and(|hold| !hold.tripped) {
            ranks.push(other.rank);
        }
    }
    ranks
}

/// Takes a person's answer to a `brake` or `rollback` problem.
pub fn decide_losses(tx: &mut Transaction, table: &Table, problem: &Problem, answer: HoldAnswer) {
    let known = &tx.state.tables[&table.type_name];
    if let Some(shown) = known.shown.iter().rfind(|shown| shown.question.problem == *problem) {
        let loss = shown.question.loss.clone();
        let newest = shown.newest;
        let counted = shown.at;
        match loss {
            Some(loss) => answer_hold(tx, table, &loss, answer, Scope::UpTo(newest)),
            None => answer_rollback(tx, table, answer, newest),
        }
        extend_discard(tx, newest, counted);
    } else if known.reported.contains(problem) {
        // Format 1 listed it, and gave its losses no numbers.
        let tripped = known.holds.values().filter(|hold| hold.tripped);
        let losses = tripped.filter(|hold| hold.loss.property() == problem.property.as_ref());
        for loss in Vec::from_iter(losses.map(|hold| hold.loss.clone())) {
            answer_hold(tx, table, &loss, answer, Scope::UpTo(0));
        }
    }
}

/// See [`Hold::discarded_until`]. Only the log's times can be compared with the time of the count: an application's own
/// timestamps may be hours off.
fn extend_discard(tx: &mut Transaction, newest: i64, counted: Timestamp) {
    // A small lag is as likely to stem from a long transaction as from the database's clock.
    let skew = tx.state.soft.skew;
    let until = counted.plus(if skew < -MAX_AHEAD_MILLIS { skew } else { skew.max(0) });
    for table in tx.tables {
        if !table.is_triggered() || table.fields.iter().any(|field| field.modified.is_some()) {
            continue;
        }
        for hold in tx.state.of(table).holds.values_mut() {
            let is_discarded = hold.verdict == Some(HoldAnswer::PutBack) && hold.scope == Scope::UpTo(newest);
            if is_discarded && !hold.loss.may_be_rollback() {
                hold.discarded_until = until;
            }
        }
    }
}

fn answer_rollback(tx: &mut Transaction, table: &Table, answer: HoldAnswer, newest: i64) {
    // A table that is emptied and filled again logs its deletes, though they are no more meant than the rest.
    let known = tx.state.of(table);
    let is_refilled = known.suspicion == Suspicion::Confirmed
        || table.map.brake.is_some_and(|brake| known.has_mass_revert(brake));
    // Reverts that came too late for this answer may be those of another restore.
    if known.waiting(&Loss::Reverted).is_none_or(|hold| hold.newest <= newest) {
        known.suspicion = Suspicion::None;
    }
    let has_returned_rows = match &mut tx.state.of(table).lapse {
        Some(lapse) => std::mem::take(&mut lapse.has_returned_rows),
        None => false,
    };
    let deletes =
        if is_refilled || has_returned_rows { Scope::UpTo(newest) } else { Scope::UnloggedUpTo(newest) };
    answer_hold(tx, table, &Loss::Row, answer, deletes);
    answer_hold(tx, table, &Loss::Unlogged, answer, Scope::UpTo(newest));
    answer_hold(tx, table, &Loss::Reverted, answer, Scope::UpTo(newest));
}

fn answer_hold(tx: &mut Transaction, table: &Table, loss: &Loss, answer: HoldAnswer, scope: Scope) {
    if tx.state.of(table).waiting(loss).is_none() {
        return;
    }
    if *loss == Loss::Row {
        // A cascade may have begun in any related table. What is put back needs its parents, and they their children.
        if answer == HoldAnswer::PutBack && matches!(scope, Scope::UpTo(_)) {
            for rank in waiting_relatives(tx, table) {
                inherit_verdict(tx, &tx.tables[rank], loss, answer, scope);
            }
        }
        for child in descendants(tx.tables, &tx.tables[table.rank]) {
            inherit_verdict(tx, child, loss, answer, Scope::Children);
        }
    }
    set_verdict(tx, table, loss, answer, scope);
}

/// Passes on an answer from another table, unless the hold has one of its own.
fn inherit_verdict(tx: &mut Transaction, table: &Table, loss: &Loss, answer: HoldAnswer, scope: Scope) {
    if tx.state.hold(table, loss).verdict.is_none() {
        set_verdict(tx, table, loss, answer, scope);
    }
}

fn set_verdict(tx: &mut Transaction, table: &Table, loss: &Loss, answer: HoldAnswer, scope: Scope) {
    let hold = tx.state.hold(table, loss);
    if hold.count > 0 {
        hold.verdict = Some(answer);
        hold.scope = scope;
        hold.cursor = None;
    }
}

/// A table that is loaded from a dump just after morhub's own tables is part of one restore, which needs nobody.
pub(super) fn mend_restored_tables(tx: &mut Transaction) {
    if !is_restore_under_way(tx.state.restored, tx.now) {
        return;
    }
    for table in tx.tables {
        let known = tx.state.of(table);
        let is_reloaded = known.lapse.as_ref().is_some_and(|lapse| lapse.is_reloaded);
        if is_reloaded && table.map.brake.is_some_and(|brake| known.has_gone_back(brake)) {
            answer_rollback(tx, table, HoldAnswer::PutBack, tx.state.losses);
        }
    }
}

/// Puts back what has come to wait in the window.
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
            if is_meant && hold.count > 0 && (window.since..=window.until).contains(&hold.changed) {
                hold.verdict = Some(HoldAnswer::PutBack);
                hold.scope = Scope::All;
                hold.cursor = None;
            }
        }
    }
}
