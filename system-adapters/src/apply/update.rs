//! Writes the fields in which a row differs from its record.

use super::order::{Ties, in_order, is_writable_cycle, untied};
use super::stale::{self, Stale};
use super::ties::{self, Values};
use super::{Action, Apply, Report, Rows, Task, all_or_none, forgotten, parent_of, parents, rows_of};
use crate::Result;
use crate::capture::{self, Occasion};
use crate::connector::{Cause, Refusal, Write, Written};
use crate::mapping::{Cells, Column, Field, Native, Row, Table, native_id};
use crate::state::Standing;
use crate::transaction::{Transaction, saved};
use morhub_schemas::wire::{FeedRecord, Winner};
use morhub_schemas::{NativeId, ProblemKind, RecordId};
use std::borrow::Cow;

/// Up to this many rows that clash are tried together whatever their ties.
const FEW_CLASHING: usize = 8;
/// Up to this many are tried together if their ties explain nothing, as under an index on an expression.
const FEW_UNEXPLAINED: usize = 64;

/// The writes to one row.
struct Update<'a> {
    task: usize,
    id: NativeId,
    key: Vec<Native>,
    /// As it was.
    row: Row,
    parts: Vec<Part<'a>>,
}

struct Part<'a> {
    field: &'a Field,
    /// What a quantity is to show, where that is not the master's value.
    total: Option<Winner>,
    cells: Cells,
    points_at: Option<NativeId>,
    refusal: Option<Refusal>,
}

impl Update<'_> {
    fn cells(&self, only: impl Fn(&Part) -> bool) -> Cells {
        self.parts.iter().filter(|part| only(part)).flat_map(|part| part.cells.iter().cloned()).collect()
    }

    /// The ties of some of its parts.
    fn ties(&self, table: &Table, record: &FeedRecord, only: impl Fn(&Part) -> bool) -> Ties {
        let old = Values::of_row(table, &self.row);
        let mut new = old.clone();
        for part in &self.parts {
            new.set(table, part.field, record, part.points_at.as_ref());
        }
        ties::of_change(table, self.parts.iter().filter(|part| only(part)).map(|part| part.field), &old, &new)
    }

    fn has_unique_part(&self, table: &Table) -> bool {
        self.parts.iter().any(|part| ties::is_unique(table, part.field))
    }

    fn clashes(&self) -> bool {
        self.parts.iter().any(clashes)
    }

    /// Notes the outcome of one part's write. The key may be among its cells.
    fn note(&mut self, part: usize, written: Written) {
        self.parts[part].refusal = written.map(|key| self.key = key).err();
    }
}

fn clashes(part: &Part) -> bool {
    part.refusal.as_ref().is_some_and(|refusal| refusal.cause == Cause::Unique)
}

/// Puts each update after those that give up a unique value which it takes.
fn sort<'a>(table: &Table, tasks: &[&mut Task], updates: Vec<Update<'a>>) -> Vec<Update<'a>> {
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
fn deadlocked<'u, 'a>(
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

/// Brings the tasks' rows up to date, and tells whether that wrote anything.
pub(super) fn update(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &Table,
    tasks: &mut [&mut Task],
) -> Result<bool> {
    let updates = plan_updates(tx, apply, table, tasks)?;
    if updates.is_empty() {
        return Ok(false);
    }
    let mut updates = sort(table, tasks, updates);
    save_unsent(tx, table, &updates)?;
    write_updates(tx, table, &mut updates)?;
    swap_all(tx, table, deadlocked(table, tasks, &mut updates))?;
    note_ties(apply.report, table, tasks, &updates);
    let mut written = Vec::new();
    let mut moves = Vec::new();
    for Update { task, id, key, row, parts } in updates {
        let task = &mut *tasks[task];
        let is_written = |field: &Field| {
            parts.iter().any(|part| part.refusal.is_none() && part.field.property == field.property)
        };
        if table.fields.iter().any(is_written) {
            apply.report.note_effect(Action::Update, table, task.record.id, &id, || {
                let replaced =
                    table.fields.iter().zip(table.read(&row)).filter(|(field, _)| is_written(field));
                replaced.map(|(field, value)| (field.property.clone(), value.unwrap_or_default())).collect()
            });
        }
        for Part { field, total, points_at, refusal, .. } in parts {
            if let Some(refusal) = refusal {
                task.refused(&refusal, Some(&id), Some(field));
            } else if let Some(shadow) = tx.shadows.get_mut(&table.entry_name(&id)) {
                let known = shadow.field(&field.property);
                debug_assert!(
                    known.pending <= task.record.as_of || field.declared.sum,
                    "own edit first: {id}"
                );
                known.take(
                    field,
                    total
                        .as_ref()
                        .or(task.record.properties.get(&field.property))
                        .unwrap_or(&Winner::default()),
                    points_at,
                );
                known.written = true;
                written.push(id.clone());
            }
        }
        moves.extend(native_id(&key).filter(|new| *new != id && !table.is_triggered()).map(|new| (id, new)));
    }
    follow_keys(tx, table, &moves)?;
    written.extend(moves.into_iter().map(|(_, new)| new));
    apply.read_back(tx, table, &written, tasks[0].hops())
}

/// Notes what the refused updates wait for, and what the others have set free.
fn note_ties(report: &mut Report, table: &Table, tasks: &mut [&mut Task], updates: &[Update]) {
    report.has_retries |= updates.iter().any(Update::clashes);
    if !report.has_retries {
        return;
    }
    for update in updates {
        let task = &mut *tasks[update.task];
        report.lessons.freed.extend(update.ties(table, &task.record, |part| part.refusal.is_none()).holds);
        task.ties.add(update.ties(table, &task.record, clashes));
    }
}

/// In a polled table no trigger tells of the keys that these writes changed. They may have been swapped.
fn follow_keys(tx: &mut Transaction, table: &Table, moves: &[(NativeId, NativeId)]) -> Result<()> {
    tx.shadows.load(tx.db, moves.iter().map(|(_, new)| table.entry_name(new)))?;
    let aside = moves.iter().map(|(old, _)| capture::displace(tx, table, old)).collect::<Result<Vec<_>>>()?;
    capture::retire(
        tx,
        &Occasion::Edit,
        table,
        &Vec::from_iter(moves.iter().map(|(_, new)| (new.clone(), tx.now))),
    )?;
    for ((_, new), stand_in) in moves.iter().zip(&aside) {
        tx.rekey(table, stand_in, new)?;
    }
    capture::resend_orphans(tx, table, &Vec::from_iter(moves.iter().map(|(old, _)| old.clone())))
}

fn plan_updates<'a>(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &'a Table,
    tasks: &mut [&mut Task],
) -> Result<Vec<Update<'a>>> {
    let rows = rows_of(tx, tasks)?;
    let mut stale = Vec::new();
    for (at, task) in tasks.iter().enumerate() {
        let ids =
            rows.of(task.record.id).filter(|id| !stale_fields(tx, table, id, &task.record, &rows).is_empty());
        stale.extend(ids.map(|id| (at, id)));
    }
    let stale = apply.lock_for(tx, table, tasks, stale)?.into_iter();
    let stale = Vec::from_iter(
        stale.map(|(at, id, row)| (at, stale_fields(tx, table, &id, &tasks[at].record, &rows), id, row)),
    );
    let wanted = stale
        .iter()
        .flat_map(|(at, fields, ..)| fields.iter().map(|stale| (&tasks[*at].record, stale.field)));
    let parents = parents::find(tx, apply, &rows, wanted)?;
    let mut updates = Vec::new();
    for (at, fields, id, row) in stale {
        debug_assert!(
            tx.marks.get(&table.entry_name(&id)).is_none(),
            "capture first: {id} has an unread change"
        );
        let task = &mut *tasks[at];
        let mut parts = Vec::new();
        for Stale { field, total } in fields {
            let parent = match parent_of(&task.record, field) {
                Some(parent) if !parents.contains_key(&parent) => {
                    if !refers_outside(tx, table, &id, field, parent)? {
                        task.orphaned(Some(&id), field, parent);
                    }
                    continue;
                }
                parent => parent.map(|parent| &parents[&parent]),
            };
            let mut record = Cow::Borrowed(&task.record);
            if let Some(total) = &total {
                record.to_mut().properties.insert(field.property.clone(), total.clone());
            }
            if let Some(question) = forgotten::question_before_write(tx, table, (&id, &row), field, &record) {
                task.fail(ProblemKind::Rollback, Some(&id), Some(field), question);
                continue;
            }
            match table.write(field, &record, parent.map(|(_, key)| key)) {
                Ok(cells) => parts.push(Part {
                    field,
                    total,
                    cells,
                    points_at: parent.map(|(id, _)| id.clone()),
                    refusal: None,
                }),
                Err(cause) => task.fail(ProblemKind::Refused, Some(&id), Some(field), cause),
            }
        }
        if !parts.is_empty() {
            updates.push(Update { task: at, key: row[..table.key_len].to_vec(), row, id, parts });
        }
    }
    Ok(updates)
}

/// Whether a reference already names the row of `parent`, which has left its map's `where`.
fn refers_outside(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    field: &Field,
    parent: RecordId,
) -> Result<bool> {
    let known = tx.shadows.get(&table.entry_name(id)).and_then(|shadow| shadow.fields.get(&field.property));
    let row = known.filter(|known| known.trouble.is_none()).and_then(|known| known.points_at.clone());
    let Some((row, parents)) = row.zip(field.target().and_then(|target| tx.table(target))) else {
        return Ok(false);
    };
    let name = parents.entry_name(&row);
    tx.shadows.load(tx.db, [name.clone()])?;
    Ok(tx
        .shadows
        .get(&name)
        .is_some_and(|left| left.standing == Standing::Left && left.record == Some(parent)))
}

fn stale_fields<'a>(
    tx: &mut Transaction,
    table: &'a Table,
    id: &NativeId,
    record: &FeedRecord,
    rows: &Rows,
) -> Vec<Stale<'a>> {
    let Some(shadow) = tx.shadows.get_mut(&table.entry_name(id)) else { return Vec::new() };
    stale::stale_fields(table, shadow, record, rows)
}

/// A value that was not sent is in no history, so its row is saved before it is replaced.
fn save_unsent(tx: &mut Transaction, table: &Table, updates: &[Update]) -> Result<()> {
    let unsent = |update: &&Update| {
        let shadow = tx.shadows.get(&table.entry_name(&update.id));
        let known = |part: &Part| shadow?.fields.get(&part.field.property);
        update.parts.iter().filter_map(known).any(|known| known.trouble.is_some() || known.overruled)
    };
    let ids = Vec::from_iter(updates.iter().filter(unsent).map(|update| update.id.clone()));
    let rows = tx.db.whole_rows(table, &ids)?;
    saved::save(tx, table, rows.iter())
}

/// Writes each row at once, and where that is refused, field by field.
fn write_updates(tx: &mut Transaction, table: &Table, updates: &mut [Update]) -> Result<()> {
    let writes = Vec::from_iter(
        updates.iter().map(|update| Write::Update(update.key.clone(), update.cells(|_| true))),
    );
    for (update, written) in updates.iter_mut().zip(tx.db.write(table, &writes)?) {
        if written.as_ref().err().is_none_or(|refusal| refusal.cause.is_circumstance())
            || update.parts.len() == 1
        {
            for part in 0..update.parts.len() {
                update.note(part, written.clone());
            }
            continue;
        }
        for part in 0..update.parts.len() {
            let write = Write::Update(update.key.clone(), update.parts[part].cells.clone());
            for written in tx.db.write(table, &[write])? {
                update.note(part, written);
            }
        }
    }
    Ok(())
}

fn swap_all(tx: &mut Transaction, table: &Table, clashing: Vec<&mut Update>) -> Result<()> {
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
    let aside = |n: usize, may_be_null: bool| {
        let stand_in =
            |(at, cell)| (at, Column::stand_in(&table.columns[at], &cell, n, referred(at) || !may_be_null));
        Write::Update(updates[n].key.clone(), updates[n].cells(clashes).into_iter().map(stand_in).collect())
    };
    let mut moved = tx.db.write(table, &Vec::from_iter((0..updates.len()).map(|n| aside(n, true))))?;
    // An index may take NULLs for equal, and a constraint may forbid them.
    let stuck = Vec::from_iter((0..updates.len()).filter(|n| moved[*n].is_err()));
    let again = tx.db.write(table, &Vec::from_iter(stuck.iter().map(|n| aside(*n, false))))?;
    for (n, written) in stuck.into_iter().zip(again) {
        moved[n] = written;
    }
    let real = updates.iter().zip(moved).map(|(update, moved)| {
        Write::Update(moved.unwrap_or_else(|_| update.key.clone()), update.cells(clashes))
    });
    Ok(tx.db.write(table, &Vec::from_iter(real))?.into_iter().map(Written::ok).collect())
}
