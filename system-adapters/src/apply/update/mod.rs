//! Writes the fields in which a row differs from its record. [`stale`] finds those fields, and [`plan`] decides what
//! each is to get. The rows are then written and read back.

mod members;
mod plan;
mod side_effects;
mod unique;

use super::order::Ties;
use super::parents::{self, Parents};
use super::stale::{self, Stale};
use super::ties::{self, Values};
use super::{Action, Apply, Report, Rows, Task, parent_of, rows_of};
use crate::Result;
use crate::capture::{self, Occasion};
use crate::connector::{Cause, Write, Written};
use crate::mapping::{Cells, Field, Native, Row, Table, native_id};
use crate::state::Standing;
use crate::transaction::{Transaction, saved};
use morhub_schemas::wire::{FeedRecord, Winner};
use morhub_schemas::{NativeId, ProblemKind, RecordId};
use plan::{Part, Plan};

/// A locked row that differs from its record.
struct StaleRow<'a> {
    task: usize,
    id: NativeId,
    row: Row,
    fields: Vec<Stale<'a>>,
}

/// The writes to one row.
struct Update<'a> {
    task: usize,
    id: NativeId,
    key: Vec<Native>,
    /// As it was.
    row: Row,
    parts: Vec<Part<'a>>,
    /// For the joined rows that it may have to make.
    fills: Cells,
}

impl Update<'_> {
    fn cells(&self, only: impl Fn(&Part) -> bool) -> Cells {
        self.parts.iter().filter(|part| only(part)).flat_map(|part| part.cells.iter().cloned()).collect()
    }

    /// The write of some cells to its row, which has `key` just now.
    fn write(&self, key: Vec<Native>, mut cells: Cells) -> Write {
        cells.extend(self.fills.iter().cloned());
        Write::Update(key, cells)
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
        self.parts[part].refusal = match written {
            Ok(key) => {
                self.key = key;
                None
            }
            Err(refusal) => Some(refusal),
        };
    }
}

fn clashes(part: &Part) -> bool {
    part.refusal.as_ref().is_some_and(|refusal| refusal.cause == Cause::Unique)
}

/// Brings the tasks' rows up to date, and returns how many it has written.
pub(super) fn update(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &Table,
    tasks: &mut [&mut Task],
) -> Result<usize> {
    let (stale_rows, parents) = read_stale_rows(tx, apply, table, tasks)?;
    let mut updates = Vec::new();
    for stale_row in stale_rows {
        let task = &mut *tasks[stale_row.task];
        updates.extend(plan_update(tx, task, table, stale_row, &parents)?);
    }
    if updates.is_empty() {
        return Ok(0);
    }

    let mut updates = unique::sort(table, tasks, updates);
    save_unsent(tx, table, &mut updates)?;
    members::bring_back_rows(tx, table, &mut updates)?;
    write_updates(tx, table, &mut updates)?;
    for update in &mut updates {
        members::write_what_passes(tx, table, tasks[update.task], update)?;
    }
    unique::swap_all(tx, table, unique::deadlocked(table, tasks, &mut updates))?;
    unique::note_ties(apply.report, table, tasks, &updates);

    let mut written = Vec::new();
    let mut moves = Vec::new();
    for update in updates {
        if update.parts.iter().any(|part| part.refusal.is_none()) {
            note_effect(apply.report, tasks[update.task], &update);
            written.push(update.id.clone());
        }
        if !table.is_triggered()
            && let Some(new) = native_id(&update.key)
            && new != update.id
        {
            moves.push((update.id.clone(), new));
        }
        note_outcome(tx, tasks[update.task], update);
    }
    let count = written.len();
    follow_keys(tx, table, &moves)?;
    written.extend(moves.into_iter().map(|(_, new)| new));
    apply.read_back(tx, table, &written, tasks[0].hops())?;
    Ok(count)
}

fn note_effect(report: &mut Report, task: &Task, update: &Update) {
    let table = task.table;
    let is_written = |field: &Field| {
        update.parts.iter().any(|part| part.refusal.is_none() && part.field.property == field.property)
    };
    report.note_effect(Action::Update, table, task.record.id, &update.id, || {
        let replaced =
            table.fields.iter().zip(table.read(&update.row)).filter(|(field, _)| is_written(field));
        replaced.map(|(field, value)| (field.property.clone(), value.unwrap_or_default())).collect()
    });
}

/// Notes in the shadow what each written field stands for now, and in the task what has been refused.
fn note_outcome(tx: &mut Transaction, task: &mut Task, Update { id, row, parts, .. }: Update) {
    let name = task.table.entry_name(&id);
    note_side_effects(tx, task.table, &name, &row, &parts);
    let nothing = Winner::default();
    for Part { field, total, points_at, set, refusal, .. } in parts {
        if let Some(refusal) = refusal {
            task.refused(&refusal, Some(&id), Some(field));
        } else if let Some(shadow) = tx.shadows.get_mut(&name) {
            let known = shadow.field(&field.property);
            debug_assert!(known.claimed_in <= task.record.ack || field.declared.sum, "own edit first: {id}");
            let winner = total.as_ref().or(task.record.properties.get(&field.property));
            known.take(field, winner.unwrap_or(&nothing), points_at);
            known.note_written();
            if let Some(set) = set {
                set.note_in(known, &task.record);
            }
        }
    }
}

/// What `insert` and `on_write` have put into other fields is read back like a write, and so makes no claim.
fn note_side_effects(tx: &mut Transaction, table: &Table, name: &str, row: &Row, parts: &[Part]) {
    if table.joins.is_none() && table.stamps.is_empty() {
        return;
    }
    let written = Vec::from_iter(parts.iter().filter(|part| part.refusal.is_none()).map(|part| part.field));
    let Some(shadow) = tx.shadows.get_mut(name).filter(|_| !written.is_empty()) else { return };
    for field in table.fields.iter().filter(|field| side_effects::may_have_set(table, field, row, &written)) {
        let known = shadow.field(&field.property);
        if known.held().is_none() {
            known.note_written();
        }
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

/// Locks the rows that differ from their records, and finds the rows that their references are to point at.
fn read_stale_rows<'a>(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &'a Table,
    tasks: &mut [&mut Task],
) -> Result<(Vec<StaleRow<'a>>, Parents)> {
    let rows = rows_of(tx, tasks)?;
    let mut links = Vec::new();
    for (at, task) in tasks.iter().enumerate() {
        for id in rows.of(task.record.id) {
            if !stale_fields(tx, table, &id, &task.record, &rows).is_empty() {
                links.push((at, id));
            }
        }
    }
    // Locking a row captures its last edits, which may be newer than the record.
    let mut stale_rows = Vec::new();
    for (task, id, row) in apply.lock_for(tx, table, tasks, links)? {
        let fields = stale_fields(tx, table, &id, &tasks[task].record, &rows);
        stale_rows.push(StaleRow { task, id, row, fields });
    }
    let wanted = stale_rows.iter().flat_map(|stale_row| {
        stale_row.fields.iter().flat_map(|stale| {
            let members = stale.revision.iter().flat_map(|revision| revision.added_records());
            parent_of(&tasks[stale_row.task].record, stale.field)
                .into_iter()
                .chain(members)
                .map(|record| (stale.field, record))
        })
    });
    let parents = parents::find(tx, apply, &rows, wanted)?;
    Ok((stale_rows, parents))
}

/// The writes that can be made to a row. Its task gets a problem for each field that cannot be written.
fn plan_update<'a>(
    tx: &mut Transaction,
    task: &mut Task,
    table: &'a Table,
    StaleRow { task: place, id, row, fields }: StaleRow<'a>,
    parents: &Parents,
) -> Result<Option<Update<'a>>> {
    let name = table.entry_name(&id);
    // Locks keep the application neither from adding a joined row, nor from changing a lookup.
    if tx.is_late(&name) {
        task.locked(Some(&id));
        return Ok(None);
    }
    debug_assert!(tx.marks.get(&name).is_none(), "capture first: {id} has an unread change");
    let mut parts = Vec::new();
    for mut stale in fields {
        let field = stale.field;
        if let Some((set, revision)) = table.set_field(field).zip(stale.revision.take()) {
            parts.extend(members::plan(task, &id, &row, set, revision, parents));
            continue;
        }
        let Some(shadow) = tx.shadows.get_mut(&name) else { return Ok(None) };
        match plan::plan_field(table, &row, shadow, &task.record, stale, parents) {
            Plan::Write(part) => parts.push(part),
            Plan::Orphaned(parent) => {
                if !refers_outside(tx, table, &id, field, parent)? {
                    task.orphaned(Some(&id), field, parent);
                }
            }
            Plan::Ask(kind, question) => task.fail(kind, Some(&id), Some(field), question),
            Plan::Unfit(cause) => task.fail(ProblemKind::Refused, Some(&id), Some(field), cause),
        }
    }
    if parts.is_empty() {
        return Ok(None);
    }
    let fills = side_effects::fills(table, &task.record, &parts);
    Ok(Some(Update { task: place, key: row[..table.key_len].to_vec(), row, id, parts, fills }))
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
        .is_some_and(|left| left.standing() == Standing::Left && left.record == Some(parent)))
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

/// A value that was not sent is in no history, so its row is saved before it is replaced. That goes for the other columns
/// in the row of a set's member too.
fn save_unsent(tx: &mut Transaction, table: &Table, updates: &mut [Update]) -> Result<()> {
    let unsent = |update: &&Update| {
        let shadow = tx.shadows.get(&table.entry_name(&update.id));
        let known = |part: &Part| shadow?.fields.get(&part.field.property);
        let deletes_data = |part: &Part| {
            part.set.as_ref().is_some_and(|set| set.removes()) && table.has_data_beside(part.field)
        };
        update
            .parts
            .iter()
            .filter_map(known)
            .any(|known| known.trouble.is_some() || known.is_overruled() || known.unaccounted.is_some())
            || update.parts.iter().any(deletes_data)
    };
    let ids = Vec::from_iter(updates.iter().filter(unsent).map(|update| update.id.clone()));
    let rows = tx.db.whole_rows(table, &ids)?;
    for Update { id, parts, .. } in updates {
        for set in parts.iter_mut().filter_map(|part| part.set.as_mut()) {
            set.copy = rows.get(id).map(|row| saved::name(table, id, row));
        }
    }
    saved::save(tx, table, rows.iter())
}

/// Writes each row at once, and where that is refused, in smaller and smaller pieces.
fn write_updates(tx: &mut Transaction, table: &Table, updates: &mut [Update]) -> Result<()> {
    let writes =
        Vec::from_iter(updates.iter().map(|update| update.write(update.key.clone(), update.cells(|_| true))));
    for (update, written) in updates.iter_mut().zip(tx.db.write(table, &writes)?) {
        let all = Vec::from_iter(0..update.parts.len());
        note_or_split(tx, table, update, &all, written)?;
    }
    Ok(())
}

/// Notes what has come of writing some of an update's parts together, unless fewer of them might pass.
fn note_or_split(
    tx: &mut Transaction,
    table: &Table,
    update: &mut Update,
    parts: &[usize],
    written: Written,
) -> Result<()> {
    let mut pieces = Vec::new();
    if written.as_ref().is_err_and(|refusal| !refusal.cause.is_circumstance()) {
        let fields = || parts.iter().map(|at| update.parts[*at].field);
        pieces = table.write_branches(fields());
        if pieces.len() == 1 {
            pieces = table.write_units(fields());
        }
    }
    if pieces.len() <= 1 {
        for part in parts {
            update.note(*part, written.clone());
        }
        return Ok(());
    }
    for piece in pieces {
        let piece = Vec::from_iter(piece.into_iter().map(|at| parts[at]));
        let cells = piece.iter().flat_map(|at| update.parts[*at].cells.iter().cloned()).collect();
        for written in tx.db.write(table, &[update.write(update.key.clone(), cells)])? {
            note_or_split(tx, table, update, &piece, written)?;
        }
    }
    Ok(())
}
