//! Deletes the rows of deleted records, keeping a copy of each.

use super::order::Rounds;
use super::{Action, Apply, Report, Task, all_or_none, rows_of, ties};
use crate::Result;
use crate::capture::{self, Occasion};
use crate::connector::{Depth, Write};
use crate::guarded_delete::{self, Obstacle, Target};
use crate::joins::Extent;
use crate::mapping::{Cell, Native, Row, Table};
use crate::state::{Death, Former, Grave};
use crate::transaction::{Transaction, departed, holds, saved};
use morhub_schemas::{Control, Dependents, NativeId, Request, Value};
use std::collections::BTreeMap;

struct Doomed<'a> {
    task: usize,
    table: &'a Table,
    id: NativeId,
    row: Row,
    /// What a person has let go with it.
    approved: Option<Dependents>,
    is_erased: bool,
}

/// The whole row that has been deleted, or what has kept it.
type Outcome = Result<Value, Obstacle>;

impl Doomed<'_> {
    fn key(&self) -> &[Native] {
        &self.row[..self.table.key_len]
    }

    /// The write that makes the row let go of its parents, where it can.
    fn release(&self) -> Option<Write> {
        let references = self.table.fields.iter().filter(|field| field.target().is_some());
        let columns = references.flat_map(|field| &field.reads).copied();
        let columns = columns.filter(|at| !self.table.columns[*at].not_null && self.row[*at] != Native::Null);
        let cells = Vec::from_iter(columns.map(|at| (at, Cell::Value(Native::Null))));
        (!cells.is_empty()).then(|| Write::Update(self.key().to_vec(), cells))
    }
}

/// Deletes the tasks' rows, and returns how many have gone.
pub(super) fn delete<'a>(
    tx: &mut Transaction<'a>,
    apply: &mut Apply,
    tasks: &mut [&mut Task<'a>],
) -> Result<usize> {
    let doomed = find_doomed(tx, apply, tasks)?;
    let doomed = Vec::from_iter(&doomed);
    let outcomes = delete_rows(tx, &doomed)?;
    let mut gone = Vec::new();
    let mut left = Vec::new();
    for (row, outcome) in doomed.into_iter().zip(outcomes) {
        match outcome {
            Ok(whole) => gone.push((row, whole)),
            Err(obstacle) => left.push((row, obstacle)),
        }
    }
    // Rows that refer to each other can only go together.
    if gone.is_empty() && left.iter().any(|(row, _)| row.release().is_some()) {
        gone = all_or_none(tx, left.iter().map(|(row, _)| *row).collect(), release_and_delete)?;
    }
    // After any delete, the rows that are left are tried again before their problems are told.
    if gone.is_empty() {
        complete_dependents(tx, tasks, &mut left)?;
    }
    for (row, obstacle) in left {
        tasks[row.task].hindered(&row.id, &obstacle);
        tasks[row.task].add_ties(ties::of_delete(row.table, &row.id, &row.row));
    }
    for problem in tasks.iter_mut().filter(|task| task.record.erased).flat_map(|task| task.problems_mut()) {
        problem.message.insert_str(0, "the row cannot be erased: ");
    }
    for rows in gone.chunk_by(|(a, _), (b, _)| a.table.rank == b.table.rank) {
        note_deleted(tx, apply.report, tasks, rows)?;
    }
    if !gone.is_empty() {
        apply.capture.capture_reactions(tx, 0)?;
    }
    Ok(gone.len())
}

/// Keeps copies of rows of one table that have been deleted, and closes their links.
fn note_deleted(
    tx: &mut Transaction,
    report: &mut Report,
    tasks: &mut [&mut Task],
    rows: &[(&Doomed, Value)],
) -> Result<()> {
    let table = rows[0].0.table;
    let kept = rows.iter().filter(|(row, _)| !tasks[row.task].record.erased);
    saved::save(tx, table, kept.map(|(row, whole)| (&row.id, whole)))?;
    if !table.map.cascade.is_empty() || rows.iter().any(|(row, _)| row.approved.is_some()) {
        holds::expect_cascades(tx, table);
    }
    for (row, whole) in rows {
        let record = &tasks[row.task].record;
        if !record.erased {
            tx.formers.put(
                &record.id.to_string(),
                Former(row.id.clone(), Some(saved::name(table, &row.id, whole))),
            );
        }
        note_freed(report, table, &row.id, &row.row);
        report.note_effect(Action::Delete, table, record.id, &row.id, BTreeMap::new);
        if let Some(shadow) = tx.remove_shadow(table, &row.id) {
            let cause = if record.erased { Death::Erased } else { Death::DeletedElsewhere };
            capture::note_grave(
                tx,
                &Occasion::Edit,
                table,
                &row.id,
                &shadow,
                Grave { deleted: record.gone, cause },
            );
        }
        tx.send(&Request::about(&table.type_name, &row.id).with(Control::Unlink));
        departed::note_deletion(tx, table, record.id, record.gone);
        tasks[row.task].forget_failures();
    }
    Ok(())
}

/// Notes what a row that is deleted, or counts as such, no longer keeps from other records.
pub(super) fn note_freed(report: &mut Report, table: &Table, id: &NativeId, row: &Row) {
    if report.has_retries {
        report.lessons.freed.extend(ties::freed_by_delete(table, row));
        report.lessons.freed.extend(ties::of_delete(table, id, row).holds);
    }
}

/// The rows to delete, children first. One with an edit on its way stays: that edit may be the later.
fn find_doomed<'a>(
    tx: &mut Transaction<'a>,
    apply: &mut Apply,
    tasks: &mut [&mut Task<'a>],
) -> Result<Vec<Doomed<'a>>> {
    let rows = rows_of(tx, tasks)?;
    let mut doomed = Vec::new();
    for table in tx.tables.iter().rev() {
        let here = tasks.iter().enumerate().filter(|(_, task)| task.table.rank == table.rank);
        let links = here.flat_map(|(at, task)| rows.of(task.record.id).map(move |id| (at, id))).collect();
        let mut links = apply.lock_for(tx, table, tasks, links)?;
        links.retain(|(at, id, _)| {
            tx.shadows
                .get(&table.entry_name(id))
                .is_some_and(|shadow| shadow.is_open() && !shadow.is_pending(tasks[*at].record.ack))
        });
        for (task, id, row) in links {
            debug_assert!(
                tx.marks.get(&table.entry_name(&id)).is_none(),
                "capture first: {id} has an unread change"
            );
            let approved = tasks[task].approved(&id);
            doomed.push(Doomed { task, table, id, row, approved, is_erased: tasks[task].record.erased });
        }
    }
    Ok(doomed)
}

/// Each row with all its columns, as it is now.
fn read_whole(tx: &mut Transaction, doomed: &[&Doomed]) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for rows in doomed.chunk_by(|a, b| a.table.rank == b.table.rank) {
        let ids = Vec::from_iter(rows.iter().map(|row| row.id.clone()));
        let mut wholes = tx.db.whole_rows(rows[0].table, &ids)?;
        all.extend(ids.iter().map(|id| wholes.remove(id).unwrap_or_default()));
    }
    Ok(all)
}

fn delete_rows(tx: &mut Transaction, doomed: &[&Doomed]) -> Result<Vec<Outcome>> {
    let mut all = Vec::new();
    for rows in doomed.chunk_by(|a, b| a.table.rank == b.table.rank) {
        let table = rows[0].table;
        if table.fields.iter().any(|field| field.target() == Some(&table.type_name)) {
            all.extend(delete_children_first(tx, rows)?);
        } else {
            all.extend(delete_at_once(tx, table, rows)?);
        }
    }
    Ok(all)
}

fn delete_at_once(tx: &mut Transaction, table: &Table, rows: &[&Doomed]) -> Result<Vec<Outcome>> {
    let targets = Vec::from_iter(rows.iter().map(|row| Target {
        id: &row.id,
        write: Write::Delete(row.key().to_vec()),
        approved: row.approved.as_ref(),
    }));
    if let Some(joins) = &table.joins {
        let mut outcomes = Vec::new();
        for rows in rows.chunk_by(|a, b| a.is_erased == b.is_erased) {
            let extent = if rows[0].is_erased { Extent::All } else { Extent::Owned };
            outcomes.extend(guarded_delete::delete_joined(
                tx,
                joins,
                &targets[outcomes.len()..][..rows.len()],
                extent,
            )?);
        }
        return Ok(outcomes);
    }
    // The copies are made no sooner, since the deletes of children may have set off triggers that change these rows.
    let wholes = read_whole(tx, rows)?;
    let obstacles = guarded_delete::delete_guarded(tx, table, &targets)?;
    Ok(obstacles.into_iter().zip(wholes).map(|(obstacle, whole)| obstacle.map_or(Ok(whole), Err)).collect())
}

/// For a table that refers to itself. If all rows were tried again after each delete, a chain would cost the square of
/// its length.
fn delete_children_first(tx: &mut Transaction, rows: &[&Doomed]) -> Result<Vec<Outcome>> {
    let table = rows[0].table;
    let ties = Vec::from_iter(rows.iter().map(|row| ties::of_delete(table, &row.id, &row.row)));
    let mut rounds = Rounds::new(&ties);
    let mut outcomes = BTreeMap::new();
    let mut delete = |places: &[usize]| -> Result<Vec<usize>> {
        let found = delete_at_once(tx, table, &Vec::from_iter(places.iter().map(|at| rows[*at])))?;
        outcomes.extend(places.iter().copied().zip(found));
        Ok(places.iter().copied().filter(|at| outcomes[at].is_ok()).collect())
    };
    loop {
        let round = rounds.next_round();
        if round.is_empty() {
            break;
        }
        for at in delete(&round)? {
            rounds.note_gone(at);
        }
    }
    // Ties are only hints, so the database is asked about the others too.
    let waiting = rounds.waiting();
    if !waiting.is_empty() {
        delete(&waiting)?;
    }
    Ok(outcomes.into_values().collect())
}

/// The first children that are found hold a delete, but its problem should show all that it would take along.
fn complete_dependents(
    tx: &mut Transaction,
    tasks: &mut [&mut Task],
    left: &mut [(&Doomed, Obstacle)],
) -> Result<()> {
    for rows in left.chunk_by_mut(|(a, _), (b, _)| a.table.rank == b.table.rank) {
        let held = rows.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::Children(_)));
        let ids = Vec::from_iter(held.map(|(row, _)| row.id.clone()));
        let mut whole = guarded_delete::foresee(tx, rows[0].0.table, &ids, Depth::Descendants)?;
        for (row, obstacle) in rows {
            if let Obstacle::Children(dependents) = obstacle {
                let foreseen = whole.remove(&row.id).unwrap_or_default();
                let known = &mut tasks[row.task].unforeseen;
                let unforeseen = dependents.beyond(&foreseen);
                if !unforeseen.is_empty() {
                    known.insert(row.id.clone(), unforeseen);
                }
                dependents.merge(known.get(&row.id).cloned().unwrap_or_default());
                dependents.merge(foreseen);
            }
        }
    }
    Ok(())
}

/// Gives a copy of each row that has gone, with the references that it had.
fn release_and_delete(tx: &mut Transaction, doomed: &[&Doomed]) -> Result<Vec<Option<Value>>> {
    let mut wholes = read_whole(tx, doomed)?;
    for row in doomed {
        tx.db.write(row.table, row.release().as_slice())?;
    }
    let mut gone = vec![None; doomed.len()];
    loop {
        let left = Vec::from_iter((0..doomed.len()).filter(|at| gone[*at].is_none()));
        let outcomes = delete_rows(tx, &Vec::from_iter(left.iter().map(|at| doomed[*at])))?;
        if outcomes.iter().all(Result::is_err) {
            return Ok(gone);
        }
        for (at, outcome) in left.into_iter().zip(outcomes) {
            gone[at] = outcome.is_ok().then(|| std::mem::take(&mut wholes[at]));
        }
    }
}
