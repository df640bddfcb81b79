//! Gives a row to each record that has none here.

use super::order::Ties;
use super::sets::{self, Revision, SetWrite};
use super::ties::{self, Values};
use super::{Action, Apply, Parents, Rows, Task, comeback, match_candidates, parent_of, parents, rows_of};
use crate::Result;
use crate::capture::{self, Occasion};
use crate::connector::{Cause, Write, Written};
use crate::mapping::set::{Layout, SetField};
use crate::mapping::{Cell, Cells, Class, Column, Field, Native, Table, native_id};
use crate::state::members::MemberList;
use crate::state::{Former, Shadow};
use crate::transaction::{Derived, Transaction, saved};
use foldhash::{HashMap, HashSet};
use morhub_schemas::wire::Winner;
use morhub_schemas::{NativeId, ProblemKind, RecordId};
use std::collections::BTreeMap;

/// The key that a record's row had before it was deleted.
fn former_key(former: &Former, table: &Table) -> Cells {
    let native = |(column, part): (&Column, String)| match column.class {
        Class::Bytes => hex::decode(&part).map_or(Native::Text(part), Native::Bytes),
        Class::Text => Native::Text(part),
        _ => part.parse().map_or(Native::Text(part), Native::Integer),
    };
    table
        .key()
        .iter()
        .zip(former.0.parts(table.key_len).unwrap_or_default())
        .map(native)
        .map(Cell::Value)
        .enumerate()
        .collect()
}

/// A new row, as far as it can be written now.
#[derive(Clone)]
struct Insert<'a> {
    record: RecordId,
    parts: Vec<(&'a Field, Cells, Option<NativeId>)>,
    /// For each of the parts that is a set.
    sets: Vec<SetWrite<'a>>,
    /// What `insert` gives each column. It is used where no part has a cell.
    fills: Cells,
    /// The key and the unmapped columns that it had before, which go before `fills`.
    former: Cells,
    saved: Cells,
}

impl<'a> Insert<'a> {
    /// A set that nobody has claimed is left to `insert` and the column's default, if there is either.
    fn plan_set(&mut self, task: &mut Task, set: SetField<'a>, parents: &Parents) {
        if !task.record.properties.contains_key(&set.field.property) && self.can_spare(task.table, set.field)
        {
            return;
        }
        let revision = Revision::new(set.field, &MemberList::new(), &task.record, &Rows::default());
        if let Some(write) = SetWrite::plan(task, None, set, &Native::Null, revision, parents)
            && let Ok(cells) = write.cells()
        {
            self.parts.push((set.field, cells, None));
            self.sets.push(write);
        }
    }

    fn cells(&self) -> Cells {
        let mut cells = Cells::from_iter(self.parts.iter().flat_map(|(_, cells, _)| cells.iter().cloned()));
        for (column, cell) in self.former.iter().chain(&self.saved).chain(&self.fills) {
            if cells.iter().all(|(other, _)| other != column) {
                cells.push((*column, cell.clone()));
            }
        }
        cells
    }

    fn write(&self) -> Write {
        Write::Insert(self.record, self.cells())
    }

    fn ties(&self, task: &Task) -> Ties {
        let table = task.table;
        let none = Values::none(task.table);
        let mut values = none.clone();
        for (field, _, points_at) in &self.parts {
            values.set(table, field, &task.record, points_at.as_ref());
        }
        ties::of_change(table, self.parts.iter().map(|(field, ..)| *field), &none, &values)
    }

    fn is_filled(&self, table: &Table, column: usize) -> bool {
        let place = table.fill_place(column);
        self.fills.iter().any(|(other, _)| *other == place)
    }

    /// Whether a row can be inserted without this field, and get it later.
    fn can_spare(&self, table: &Table, field: &Field) -> bool {
        field
            .writes
            .iter()
            .all(|(column, _)| !table.columns[*column].is_required() || self.is_filled(table, *column))
    }

    /// The same row without each field that it can spare, and then without all of them.
    fn lesser(&self, table: &Table) -> Vec<Self> {
        let spare = Vec::from_iter(
            self.parts.iter().map(|(field, ..)| *field).filter(|field| self.can_spare(table, field)),
        );
        let without = |fields: &[&Field]| {
            let mut lesser = self.clone();
            lesser.parts.retain(|(field, ..)| fields.iter().all(|other| other.property != field.property));
            lesser
        };
        let units = table.write_units(spare.iter().copied());
        let all = (units.len() > 1).then(|| without(&spare));
        let each = units.iter().map(|unit| without(&Vec::from_iter(unit.iter().map(|at| spare[*at]))));
        each.chain(all).collect()
    }

    /// The same row without its sets that have a row for each member, if it has such.
    fn without_member_rows(&self) -> Option<Self> {
        let mut lesser = self.clone();
        lesser.parts.retain(|(field, ..)| field.layout != Some(Layout::Rows));
        (lesser.parts.len() < self.parts.len()).then_some(lesser)
    }

    /// The new row's shadow, before it is read back. What `insert` filled in stands for no value.
    fn shadow(self, task: &Task) -> Shadow {
        let mut shadow = Shadow::of_own_insert(task.table, task.record.id);
        let mut note = |field: &Field, winner: &Winner, points_at| {
            let known = shadow.field(&field.property);
            known.take(field, winner, points_at);
            known.note_written();
        };
        for field in task
            .table
            .fields
            .iter()
            .filter(|field| field.reads.iter().any(|column| self.is_filled(task.table, *column)))
        {
            note(field, &Winner::default(), None);
        }
        for (field, _, points_at) in &self.parts {
            note(
                field,
                task.record.properties.get(&field.property).unwrap_or(&Winner::default()),
                points_at.clone(),
            );
        }
        for set in self.sets {
            let property = &set.field().property;
            if self.parts.iter().any(|(field, ..)| field.property == *property) {
                set.note_in(shadow.field(property), &task.record);
            }
        }
        shadow
    }
}

/// `None` if the row cannot be inserted yet; the task then says why.
fn plan<'a>(table: &'a Table, task: &mut Task, parents: &Parents) -> Option<Insert<'a>> {
    let mut insert = Insert {
        record: task.record.id,
        parts: Vec::new(),
        sets: Vec::new(),
        fills: Cells::new(),
        former: Cells::new(),
        saved: Cells::new(),
    };
    let mut unfilled = Vec::new();
    for (column, _) in &table.fills {
        match table.fill(*column, &task.record)? {
            Ok(cell) => insert.fills.push((*column, cell)),
            Err(cause) => unfilled.push((*column, cause)),
        }
    }
    let mut possible = true;
    for field in table.fields.iter().filter(|field| !field.writes.is_empty()) {
        if let Some(set) = table.set_field(field) {
            insert.plan_set(task, set, parents);
            continue;
        }
        let parent = parent_of(&task.record, field);
        let found = parent.and_then(|parent| parents.get(&parent));
        if let (Some(parent), None) = (parent, found) {
            task.orphaned(None, field, parent);
            // A row without part of its match key could be a duplicate of one that is here.
            if !insert.can_spare(table, field) || table.is_in_match_key(field) {
                possible = false;
                task.need(parent);
            }
            continue;
        }
        let claimed = task.record.properties.contains_key(&field.property);
        match table.write(field, &task.record, found.map(|(_, key)| key)) {
            Ok(mut cells) => {
                // Without a value, `insert` fills the column; else its default does, unless NULL was meant.
                if task.record.value(&field.property).is_null() {
                    let keep_null = |column: &usize| claimed && !table.columns[*column].not_null;
                    cells.retain(|(column, cell)| {
                        !insert.is_filled(table, *column) && (!cell.is_null() || keep_null(column))
                    });
                }
                if claimed || !cells.is_empty() {
                    insert.parts.push((field, cells, found.map(|(id, _)| id.clone())));
                }
            }
            Err(_) if !claimed => {}
            Err(cause) => {
                task.fail(ProblemKind::Refused, None, Some(field), cause);
                possible &= insert.can_spare(table, field);
            }
        }
    }
    let cells = insert.cells();
    for (column, cause) in
        unfilled.into_iter().filter(|(column, _)| cells.iter().all(|(other, _)| other != column))
    {
        task.fail(
            ProblemKind::Refused,
            None,
            None,
            format!("`insert` for column {}: {cause}", table.columns[column].name),
        );
        possible = false;
    }
    possible.then_some(insert)
}

/// Says so where rows wait for each other, since no order of inserts can help them.
pub(super) fn name_cycles(tasks: &mut [Task]) {
    let mut needs: HashMap<RecordId, RecordId> =
        tasks.iter().filter_map(|task| Some((task.record.id, task.needs()?))).collect();
    let mut cyclic = HashSet::default();
    for task in tasks.iter() {
        let mut path = Vec::new();
        let mut at = task.record.id;
        while let Some(next) = needs.remove(&at) {
            path.push(std::mem::replace(&mut at, next));
        }
        cyclic.extend(path.into_iter().skip_while(|id| *id != at));
    }
    let problems =
        tasks.iter_mut().filter(|task| cyclic.contains(&task.record.id)).flat_map(Task::problems_mut);
    for problem in problems.filter(|problem| problem.kind == ProblemKind::Parent) {
        problem.message = "the record is in a cycle of references whose columns are all NOT NULL, so none of its rows can be \
                           inserted first; let one of the columns be NULL"
            .to_owned();
    }
}

/// Gives a row to each task's record that lacks one, and returns how many rows it has inserted or linked.
pub(super) fn insert(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &Table,
    tasks: &mut [&mut Task],
) -> Result<usize> {
    let rows = rows_of(tx, tasks)?;
    // A link without a shadow is of a row whose delete or new key is on its way to the master.
    let missing =
        |task: &&mut &mut Task| task.record.links.is_empty() && rows.of(task.record.id).next().is_none();
    let mut tasks = Vec::from_iter(tasks.iter_mut().filter(missing));
    tx.formers.load(tx.db, tasks.iter().map(|task| task.record.id.to_string()))?;
    tasks.retain_mut(|task| is_wanted(tx, task));
    let Some(hops) = tasks.first().map(|task| task.hops()) else { return Ok(0) };
    let wanted = tasks.iter().flat_map(|task| {
        table.fields.iter().flat_map(|field| {
            let records =
                parent_of(&task.record, field).into_iter().chain(sets::member_records(&task.record, field));
            records.map(move |record| (field, record))
        })
    });
    let parents = parents::find(tx, apply, &rows, wanted)?;
    let linked = match_candidates::wait_for_match_candidates(tx, apply, table, &mut tasks, &parents)?;
    let mut planned = Vec::new();
    let names = tasks.iter().filter_map(|task| tx.formers.get(&task.record.id.to_string())?.1.clone());
    let copies = saved::load(tx, &Vec::from_iter(names))?;
    for task in tasks.into_iter().filter(|task| !task.is_waiting()) {
        let was = tx.formers.get(&task.record.id.to_string());
        let former = was.map(|former| former_key(former, table)).unwrap_or_default();
        let saved = was
            .and_then(|former| copies.get(former.1.as_ref()?))
            .map(|row| table.unmapped_cells(row))
            .unwrap_or_default();
        planned.extend(plan(table, task, &parents).map(|insert| (task, Insert { former, saved, ..insert })));
    }
    let writes = Vec::from_iter(planned.iter().map(|(_, insert)| insert.write()));
    let mut ids = Vec::new();
    let mut shadows = Vec::new();
    let mut returned = Vec::new();
    for ((task, insert), written) in planned.into_iter().zip(tx.db.write(table, &writes)?) {
        let parts = insert.parts.len();
        match or_lesser(tx, table, insert, written)? {
            (insert, Err(refusal)) => {
                if refusal.cause == Cause::Unique {
                    apply.report.has_retries = true;
                    let ties = insert.ties(task);
                    task.add_ties(ties);
                }
                task.refused(&refusal, None, None);
            }
            (insert, Ok(key)) => {
                // The next pass writes what was left out, or names it in a problem.
                if insert.parts.len() < parts {
                    task.wait();
                }
                let copy = tx
                    .formers
                    .take(&task.record.id.to_string())
                    .and_then(|former| copies.get_key_value(&former.1?));
                if let Some(id) = native_id(&key) {
                    returned.extend(copy.map(|(name, whole)| (id.clone(), name, whole)));
                    apply.report.note_effect(Action::Insert, table, task.record.id, &id, BTreeMap::new);
                    ids.push(id);
                }
                shadows.push(insert.shadow(task));
            }
        }
    }
    // An ID that still has a shadow lost its row without any trigger seeing it.
    tx.shadows.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
    capture::retire(tx, &Occasion::Edit, table, &Vec::from_iter(ids.iter().map(|id| (id.clone(), tx.now))))?;
    if table.is_triggered() && !tx.db.is_exclusive() && !table.declared.matches.is_empty() {
        for id in &ids {
            tx.note_contested(table, id);
        }
    }
    for (id, shadow) in ids.iter().zip(shadows) {
        tx.store_shadow(table, id, Derived::default(), Some(shadow));
    }
    comeback::report_shortfalls(tx, table, &returned)?;
    apply.read_back(tx, table, &ids, hops)?;
    Ok(ids.len() + linked)
}

/// Whether a record is to get a row. Its former row, if any, is loaded.
fn is_wanted(tx: &Transaction, task: &mut Task) -> bool {
    // `create` is about other systems' records, not a row that was here or that a staged request has asked for.
    let is_own = tx.formers.get(&task.record.id.to_string()).is_some() || !task.record.results.is_empty();
    if is_own && task.table.map.mode.subscribes() {
        return true;
    }
    match task.table.creates(&task.record) {
        Ok(creates) => creates,
        Err(cause) => {
            task.fail(ProblemKind::Refused, None, None, format!("`create`: {cause}"));
            false
        }
    }
}

/// One refused value should not keep the whole row out. A clash may mean that the row is here already,
/// so that does, unless it is a member of a set that clashes.
fn or_lesser<'a>(
    tx: &mut Transaction,
    table: &Table,
    whole: Insert<'a>,
    written: Written,
) -> Result<(Insert<'a>, Written)> {
    if written.is_ok() {
        return Ok((whole, written));
    }
    let (insert, written) = or_lesser_past(tx, table, whole.clone(), written)?;
    let lessers = match written.as_ref().map_err(|refusal| refusal.cause) {
        Err(Cause::Other) => whole.lesser(table),
        // The column may be in a joined row that only one value calls for.
        Err(Cause::Missing) if table.joins.is_some() => whole.lesser(table),
        Err(Cause::Unique) => Vec::from_iter(whole.without_member_rows()),
        _ => Vec::new(),
    };
    for lesser in lessers {
        let first_try = tx.db.write(table, &[lesser.write()])?.remove(0);
        match or_lesser_past(tx, table, lesser, first_try)? {
            (lesser, Ok(key)) => return Ok((lesser, Ok(key))),
            (_, Err(refusal)) if refusal.cause.is_circumstance() => return Ok((insert, Err(refusal))),
            (_, Err(refusal)) if refusal.cause == Cause::Unique => break,
            _ => {}
        }
    }
    Ok((insert, written))
}

/// What a row had before may be taken, or no longer allowed.
fn or_lesser_past<'a>(
    tx: &mut Transaction,
    table: &Table,
    mut insert: Insert<'a>,
    mut written: Written,
) -> Result<(Insert<'a>, Written)> {
    for (former, saved) in comeback::lesser_pasts(table, &insert.former, &insert.saved) {
        if written.as_ref().is_err_and(|refusal| !refusal.cause.is_circumstance()) {
            insert = Insert { former, saved, ..insert };
            written = tx.db.write(table, &[insert.write()])?.remove(0);
        }
    }
    Ok((insert, written))
}
