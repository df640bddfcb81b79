//! Gives a row to each record that has none here.

use super::{Parents, Task, parent_of};
use crate::Result;
use crate::connector::{Cause, Cells, Write, Written};
use crate::mapping::{Field, Table};
use crate::native::native_id;
use crate::shadow::Shadow;
use crate::work::Work;
use morhub_schemas::wire::Winner;
use morhub_schemas::{NativeId, ProblemKind, RecordId, Value};
use std::collections::{HashMap, HashSet};

/// A new row, as far as it can be written now.
#[derive(Clone)]
struct Insert<'a> {
    parts: Vec<(&'a Field, Cells, Option<NativeId>)>,
    /// What `insert` gives each column. It is used where no part has a cell.
    fills: Cells,
}

impl Insert<'_> {
    fn cells(&self) -> Cells {
        let mut cells = Cells::from_iter(self.parts.iter().flat_map(|(_, cells, _)| cells.iter().cloned()));
        let given = HashSet::<usize>::from_iter(cells.iter().map(|(column, _)| *column));
        cells.extend(self.fills.iter().filter(|(column, _)| !given.contains(column)).cloned());
        cells
    }

    fn is_filled(&self, column: usize) -> bool {
        self.fills.iter().any(|(other, _)| *other == column)
    }

    /// Whether a row can be inserted without this field, and get it later.
    fn can_spare(&self, table: &Table, field: &Field) -> bool {
        field
            .writes
            .iter()
            .all(|(column, _)| !table.columns[*column].is_required() || self.is_filled(*column))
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
        spare.chunks(1).chain((spare.len() > 1).then_some(&spare[..])).map(without).collect()
    }

    /// The new row's shadow, before it is read back. What `insert` filled in stands for no value.
    fn shadow(self, task: &Task) -> Shadow {
        let mut shadow = Shadow { record: Some(task.record.id), inserted: true, ..Shadow::default() };
        let mut note = |field: &Field, winner: &Winner, points_at| {
            let known = shadow.field(&field.property);
            known.take(winner, points_at);
            known.written = true;
        };
        for field in
            task.table.fields.iter().filter(|field| field.reads.iter().any(|column| self.is_filled(*column)))
        {
            note(field, &Winner::default(), None);
        }
        for (field, _, points_at) in self.parts {
            note(field, task.record.properties.get(&field.property).unwrap_or(&Winner::default()), points_at);
        }
        shadow
    }
}

/// `None` if the row cannot be inserted yet; the task then says why.
fn plan<'a>(table: &'a Table, task: &mut Task, parents: &Parents) -> Option<Insert<'a>> {
    let mut insert = Insert { parts: Vec::new(), fills: Cells::new() };
    let mut unfilled = Vec::new();
    for (column, _) in &table.fills {
        match table.fill(*column, &task.record)? {
            Ok(cell) => insert.fills.push((*column, cell)),
            Err(cause) => unfilled.push((*column, cause)),
        }
    }
    let mut possible = true;
    for field in table.fields.iter().filter(|field| !field.writes.is_empty()) {
        let parent = parent_of(&task.record, field);
        let found = parent.and_then(|parent| parents.get(&parent));
        if let (Some(parent), None) = (parent, found) {
            task.orphaned(None, field, parent);
            // A row without part of its match key could be the twin of one that is here.
            if !insert.can_spare(table, field)
                || table.declared.matches.iter().flatten().any(|name| *name == field.property)
            {
                (possible, task.needs) = (false, Some(parent));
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
                        !insert.is_filled(*column) && (!cell.is_null() || keep_null(column))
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
        tasks.iter().filter_map(|task| Some((task.record.id, task.needs?))).collect();
    let mut cyclic = HashSet::new();
    for task in tasks.iter() {
        let (mut path, mut at) = (Vec::new(), task.record.id);
        while let Some(next) = needs.remove(&at) {
            path.push(std::mem::replace(&mut at, next));
        }
        cyclic.extend(path.into_iter().skip_while(|id| *id != at));
    }
    let problems =
        tasks.iter_mut().filter(|task| cyclic.contains(&task.record.id)).flat_map(|task| &mut task.problems);
    for problem in problems.filter(|problem| problem.kind == ProblemKind::Parent) {
        problem.message = "the record is in a cycle of references whose columns are all NOT NULL, so none of its rows can be \
                           inserted first; let one of the columns be NULL"
            .to_owned();
    }
}

impl<'a> Work<'a> {
    pub(super) fn insert(&mut self, table: &'a Table, tasks: &mut [&mut Task]) -> Result<bool> {
        let rows = self.rows_of(tasks)?;
        // A link without a shadow is of a row whose delete or new key is on its way to the master.
        let missing =
            |task: &&mut &mut Task| task.record.links.is_empty() && rows.of(task.record.id).next().is_none();
        let tasks = Vec::from_iter(tasks.iter_mut().filter(missing));
        let Some(hops) = tasks.first().map(|task| task.hops()) else { return Ok(false) };
        let parents = self.parents(
            &rows,
            tasks.iter().flat_map(|task| table.fields.iter().map(|field| (&task.record, field))),
        )?;
        let guards = self.outbox.guards_past(self.db, self.state.acked.number)?;
        let mut planned = Vec::new();
        for task in tasks {
            task.waiting = is_guarded(table, task, &parents, &guards);
            if let Some(insert) = (!task.waiting).then(|| plan(table, task, &parents)).flatten() {
                planned.push((task, insert));
            }
        }
        let writes = Vec::from_iter(planned.iter().map(|(_, insert)| Write::Insert(insert.cells())));
        let (mut ids, mut shadows) = (Vec::new(), Vec::new());
        for ((task, insert), written) in planned.into_iter().zip(self.db.write(table, &writes)?) {
            let parts = insert.parts.len();
            match self.or_lesser(table, insert, written)? {
                (_, Err(refusal)) => task.refused(&refusal, None, None),
                (insert, Ok(key)) => {
                    // The next pass writes what was left out, or names it in a problem.
                    task.waiting = insert.parts.len() < parts;
                    ids.extend(native_id(&key));
                    shadows.push(insert.shadow(task));
                }
            }
        }
        if ids.is_empty() {
            return Ok(false);
        }
        // An ID that still has a shadow lost its row without any trigger seeing it.
        self.shadows.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        self.capture_deletes(table, &Vec::from_iter(ids.iter().map(|id| (id.clone(), None))))?;
        ids.iter().zip(shadows).for_each(|(id, shadow)| self.shadows.put(&table.note_name(id), shadow));
        self.read_back(table, &ids, hops)?;
        Ok(true)
    }

    /// One refused value should not keep the whole row out. A clash may mean that the row is here already,
    /// so that does.
    fn or_lesser(
        &mut self,
        table: &Table,
        insert: Insert<'a>,
        written: Written,
    ) -> Result<(Insert<'a>, Written)> {
        if written.as_ref().is_err_and(|refusal| refusal.cause == Cause::Other) {
            for lesser in insert.lesser(table) {
                match self.db.write(table, &[Write::Insert(lesser.cells())])?.pop() {
                    Some(Ok(key)) => return Ok((lesser, Ok(key))),
                    Some(Err(refusal)) if refusal.cause == Cause::Unique => break,
                    _ => {}
                }
            }
        }
        Ok((insert, written))
    }
}

/// Whether the master has yet to hear that this record was deleted here, or of a new row that may be its own.
fn is_guarded(table: &Table, task: &Task, parents: &Parents, guards: &HashSet<String>) -> bool {
    if guards.is_empty() {
        return false;
    }
    let native = |field: &Field| match parent_of(&task.record, field) {
        Some(parent) => Ok(Value::from(parents.get(&parent).map(|(id, _)| id.0.clone()))),
        None => Ok(task.record.value(&field.property).clone()),
    };
    let keys = table.match_keys(&Vec::from_iter(table.fields.iter().map(native)));
    guards.contains(&task.record.id.to_string()) || keys.iter().any(|key| guards.contains(&key.0))
}
