//! Updates that need each other's unique values: in which order to write them, and how to exchange values.

use super::{Update, clashes};
use crate::Result;
use crate::apply::order::{in_order, is_writable_cycle, untied};
use crate::apply::{Report, Task, all_or_none, ties};
use crate::connector::{Write, Written};
use crate::mapping::{Column, Native, Table};
use crate::transaction::Transaction;

/// Up to this many rows that clash are tried together whatever their ties.
const FEW_CLASHING: usize = 8;
/// Up to this many are tried together if their ties explain nothing, as under an index on an expression.
const FEW_UNEXPLAINED: usize = 64;

/// Puts each update after those that give up a unique value which it takes.
pub(super) fn sort<'a>(table: &Table, tasks: &[&mut Task], updates: Vec<Update<'a>>) -> Vec<Update<'a>> {
    if updates.len() < 2 || !updates.iter().any(|update| update.has_unique_part(table)) {
        return updates;
    }
    let ties_of = |update: &Update| {
        update.ties(table, &tasks[update.task].record, |part| ties::is_unique(table, part.field))
    };
    let ties = Vec::from_iter(updates.iter().map(ties_of));
    let mut updates = Vec::from_iter(updates.into_iter().map(Some));
    in_order(ties.iter()).into_iter().flatten().filter_map(|at| updates[at].take()).collect()
}

/// Those of the updates that may pass only together.
pub(super) fn deadlocked<'u, 'a>(
    table: &Table,
    tasks: &[&mut Task],
    updates: &'u mut [Update<'a>],
) -> Vec<&'u mut Update<'a>> {
    let clashing = Vec::from_iter(updates.iter_mut().filter(|update| update.clashes()));
    if clashing.len() <= FEW_CLASHING {
        return clashing;
    }
    let ties =
        Vec::from_iter(clashing.iter().map(|update| update.ties(table, &tasks[update.task].record, clashes)));
    let cycles = in_order(ties.iter()).into_iter().filter(|group| is_writable_cycle(group.len()));
    let mut places = Vec::from_iter(cycles.flatten());
    let unexplained = untied(&ties);
    if unexplained.len() <= FEW_UNEXPLAINED {
        places.extend(unexplained);
    }
    let mut clashing = Vec::from_iter(clashing.into_iter().map(Some));
    places.into_iter().filter_map(|at| clashing[at].take()).collect()
}

/// Notes what the refused updates wait for, and what the others have set free.
pub(super) fn note_ties(report: &mut Report, table: &Table, tasks: &mut [&mut Task], updates: &[Update]) {
    report.has_retries |= updates.iter().any(Update::clashes);
    if !report.has_retries {
        return;
    }
    for update in updates {
        let task = &mut *tasks[update.task];
        report.lessons.freed.extend(update.ties(table, &task.record, |part| part.refusal.is_none()).holds);
        let ties = update.ties(table, &task.record, clashes);
        task.add_ties(ties);
    }
}

pub(super) fn swap_all(tx: &mut Transaction, table: &Table, clashing: Vec<&mut Update>) -> Result<()> {
    for (update, key) in all_or_none(tx, clashing, |tx, updates| swap(tx, table, updates))? {
        update.key = key;
        for part in update.parts.iter_mut().filter(|part| clashes(part)) {
            part.refusal = None;
        }
    }
    Ok(())
}

/// Moves every row's clashing values out of the way, and then writes the real ones.
fn swap(tx: &mut Transaction, table: &Table, updates: &[&mut Update]) -> Result<Vec<Option<Vec<Native>>>> {
    let referred =
        |at: usize| table.referrers.iter().any(|reference| reference.to.contains(&table.columns[at].name));
    let aside = |n: usize, is_first_try: bool| {
        let temporary = |(at, cell)| {
            // NULL may delete a joined row, so there it is the last resort.
            let may_be_null = is_first_try != table.is_joined(at);
            (at, Column::temporary_value(&table.columns[at], &cell, n, referred(at) || !may_be_null))
        };
        Write::Update(updates[n].key.clone(), updates[n].cells(clashes).into_iter().map(temporary).collect())
    };
    let mut moved = tx.db.write(table, &Vec::from_iter((0..updates.len()).map(|n| aside(n, true))))?;
    // An index may take NULLs for equal, and a constraint may forbid them.
    let stuck = Vec::from_iter((0..updates.len()).filter(|n| moved[*n].is_err()));
    let again = tx.db.write(table, &Vec::from_iter(stuck.iter().map(|n| aside(*n, false))))?;
    for (n, written) in stuck.into_iter().zip(again) {
        moved[n] = written;
    }
    let real = updates.iter().zip(moved).map(|(update, moved)| {
        update.write(moved.unwrap_or_else(|_| update.key.clone()), update.cells(clashes))
    });
    Ok(tx.db.write(table, &Vec::from_iter(real))?.into_iter().map(Written::ok).collect())
}
