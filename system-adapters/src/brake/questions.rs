//! Words the problems that ask a person about holds, and remembers what each has counted.

use super::Urgency;
use super::judgement::relatives;
use crate::mapping::Table;
use crate::state::{Hold, HoldQuestion, Leftover, Loss, Shown, TableState};
use crate::transaction::Transaction;
use morhub_schemas::{DELETED, Problem, ProblemKind, Timestamp};

/// How many wordings of a table's problems are remembered. An answer to an older one is dropped, and asked for again.
const MAX_SHOWN: usize = 32;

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
        let problem = Problem::new(kind, None, property, message);
        Self { problem, loss, count: holds.iter().map(|hold| hold.count).sum(), last, has_relatives }
    }
}

fn brake_message(system: &str, table: &Table, rows: i64, hold: &Hold, now: Timestamp) -> String {
    let count = match hold.leftover() {
        // The rows that the discard puts back are not counted until they are there.
        Some(Leftover::Unanswered) => format!("{} of the rows of {}", hold.count, table.name),
        Some(Leftover::Uncounted) | None => format!("{} of the {rows} rows of {}", hold.count, table.name),
    };
    let (what, discard) = match &hold.loss {
        Loss::Null(property) if table.declared.is_set(property) => {
            (format!("{count} have lost members of `{property}`"), "put the members back")
        }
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
    for hold in known.holds.values().filter(|hold| hold.is_asking()) {
        if hold.loss.is_suspect_change() || (has_gone_back && hold.loss.shares_rollback_answer()) {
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
pub(super) fn waiting_relatives(tx: &Transaction, table: &Table) -> Vec<usize> {
    let mut ranks = Vec::new();
    for other in relatives(tx.tables, &tx.tables[table.rank]) {
        if tx.state.tables[&other.type_name].waiting(&Loss::Row).is_some_and(|hold| !hold.is_asking()) {
            ranks.push(other.rank);
        }
    }
    ranks
}
