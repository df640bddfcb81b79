//! Goes through the holds that are due, and hands their losses to capture with a verdict.

use super::coverage::{self, Listed};
use super::judgement::{due, judge_holds};
use super::measure::measure_holds;
use super::{Urgency, Verdict, answers, evidence, rollbacks};
use crate::Result;
use crate::connector::has_staged_requests;
use crate::mapping::Table;
use crate::state::{Answer, Held, Hold, Loss, Next, Scope, held_name};
use crate::transaction::{Transaction, holds};
use morhub_schemas::NativeId;

/// Some losses of one kind in one table, and what is to become of them.
pub struct Release<'r> {
    pub table: &'r Table,
    pub loss: &'r Loss,
    pub verdict: Verdict,
    /// Each with the name of its entry.
    pub held: &'r [(String, Held)],
}

/// Sends or puts back the losses of a release, which takes them off the list.
type CarryOut<'c> = &'c mut dyn FnMut(&mut Transaction, Release) -> Result<()>;

/// Acts on up to a batch of what waits.
pub fn release_losses(tx: &mut Transaction, urgency: Urgency, carry_out: CarryOut) -> Result<()> {
    answers::mend_restored_tables(tx);
    let mut room = tx.row_limit();
    let mut walked = Vec::new();
    // Releasing one hold can fill another, so they are judged afresh each time.
    while room > 0 && !tx.late.has_uncounted_losses() {
        rollbacks::judge_suspicions(tx, urgency)?;
        measure_holds(tx)?;
        let mut due = due(&tx.state, tx.tables, tx.now, urgency).into_iter();
        let Some((table, loss)) = due.find(|(table, loss)| !walked.contains(&(table.rank, loss.clone())))
        else {
            break;
        };
        walked.push((table.rank, loss.clone()));
        let is_unanswered_staged_request =
            matches!(loss, Loss::Staged(_)) && tx.state.hold(table, &loss).answer().is_none();
        if is_unanswered_staged_request && has_staged_requests(tx.db)? {
            continue;
        }
        if release_page(tx, table, &loss, &mut room, carry_out)? == Next::AnotherPage {
            break;
        }
    }
    measure_holds(tx)?;
    for table in tx.tables {
        judge_holds(&mut tx.state, table, tx.now, urgency);
    }
    Ok(())
}

/// Deals with the next entries of a hold that is due, as far as there is `room`.
fn release_page(
    tx: &mut Transaction,
    table: &Table,
    loss: &Loss,
    room: &mut usize,
    carry_out: CarryOut,
) -> Result<Next> {
    let hold = tx.state.hold(table, loss).clone();
    let mut page = read_page(tx, table, &hold, *room)?;
    if page.is_empty() && hold.cursor().is_none() {
        // The hold counts losses and has no entries, since the entries' table alone has come back from a backup.
        tx.state.hold(table, loss).clear();
        return Ok(Next::Nothing);
    }
    let last = if page.len() < *room { None } else { page.last().map(|(name, _)| name.clone()) };
    *room -= page.len();

    let verdict = coverage::verdict(&hold);
    page.retain(|(_, listed)| coverage::covers(&hold, listed));
    let made = page.iter().filter_map(|(_, listed)| listed.made).min().unwrap_or(tx.now);
    let covered = Vec::from_iter(page.into_iter().map(|(name, listed)| (name, listed.held)));

    debug_assert!(!tx.late.has_uncounted_losses(), "whole loss: part of a commit has not been counted");
    carry_out(tx, Release { table, loss, verdict, held: &covered })?;

    let released = covered.iter().filter(|(name, _)| tx.held.get(name).is_none()).count();
    let is_any_late = covered.iter().any(|(_, held)| tx.is_late(&table.entry_name(&held.row)));
    let answer = hold.answer();
    let hold = tx.state.hold(table, loss);
    match answer {
        None if released > 0 => hold.note_passed(released as i64, made, tx.now),
        Some(answer) if answer.scope != Scope::Children => hold.forget_passed(),
        _ => {}
    }
    let next = if hold.count == 0 {
        Next::Nothing
    } else if is_any_late {
        // The same page is read again in the next transaction.
        Next::AnotherPage
    } else {
        hold.turn_page(last)
    };
    if next == Next::AnotherScan {
        holds::await_scan(tx, table, table, Some(loss));
    }
    Ok(next)
}

/// The next losses of a hold, each with the name of its entry.
fn read_page(
    tx: &mut Transaction,
    table: &Table,
    hold: &Hold,
    limit: usize,
) -> Result<Vec<(String, Listed)>> {
    let entries = evidence::held_entries(tx, table, &hold.loss, hold.cursor(), limit)?;
    tx.shadows.load(tx.db, entries.iter().map(|(_, held)| table.entry_name(&held.row)))?;
    let mut page = Vec::new();
    for (name, held) in entries {
        let shadow = tx.shadows.get(&table.entry_name(&held.row));
        let made = shadow.and_then(|shadow| shadow.time_of(&hold.loss));
        let parents = match hold.answer() {
            Some(answer) => read_parents(tx, table, &held.row, answer, tx.tables.len())?,
            None => Vec::new(),
        };
        page.push((name, Listed { held, made, parents }));
    }
    Ok(page)
}

/// See [`Listed::parents`]. `depth` ends the search where tables refer to each other in a circle.
fn read_parents(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    answer: Answer,
    depth: usize,
) -> Result<Vec<(Answer, Listed)>> {
    let mut parents = Vec::new();
    if answer.scope != Scope::Children || depth == 0 {
        return Ok(parents);
    }
    for (parent, id) in parent_rows(tx, table, id)? {
        let name = held_name(parent, &Loss::Row, &id.0);
        tx.held.load(tx.db, [name.clone()])?;
        if let Some(its_answer) = tx.state.hold(parent, &Loss::Row).answer()
            && let Some(held) = tx.held.get(&name).cloned()
        {
            let grandparents = read_parents(tx, parent, &id, its_answer, depth - 1)?;
            parents.push((its_answer, Listed { held, made: None, parents: grandparents }));
        }
    }
    Ok(parents)
}

/// The rows that a row referred to when it was last read.
fn parent_rows<'a>(
    tx: &mut Transaction<'a>,
    table: &Table,
    id: &NativeId,
) -> Result<Vec<(&'a Table, NativeId)>> {
    tx.shadows.load(tx.db, [table.entry_name(id)])?;
    let Some(shadow) = tx.shadows.get(&table.entry_name(id)) else { return Ok(Vec::new()) };
    let parents = table.fields.iter().filter_map(|field| {
        let parent = tx.table(field.target()?)?;
        Some((parent, shadow.fields.get(&field.property)?.points_at.clone()?))
    });
    Ok(parents.collect())
}
