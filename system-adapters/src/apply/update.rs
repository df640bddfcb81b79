//! Writes the fields in which a row differs from its record.

use super::{Rows, Task, parent_of};
use crate::Result;
use crate::connector::{Cause, Cells, Refusal, Write, Written};
use crate::mapping::{Field, Table};
use crate::native::Native;
use crate::work::Work;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{NativeId, ProblemKind};

/// The writes to one row.
struct Update<'a> {
    task: usize,
    id: NativeId,
    key: Vec<Native>,
    parts: Vec<Part<'a>>,
}

struct Part<'a> {
    field: &'a Field,
    cells: Cells,
    points_at: Option<NativeId>,
    refusal: Option<Refusal>,
}

impl Update<'_> {
    fn cells(&self, only: impl Fn(&Part) -> bool) -> Cells {
        self.parts.iter().filter(|part| only(part)).flat_map(|part| part.cells.iter().cloned()).collect()
    }

    /// Notes the outcome of one part's write. The key may be among its cells.
    fn note(&mut self, part: usize, written: Written) {
        self.parts[part].refusal = written.map(|key| self.key = key).err();
    }
}

fn clashes(part: &Part) -> bool {
    part.refusal.as_ref().is_some_and(|refusal| refusal.cause == Cause::Unique)
}

impl<'a> Work<'a> {
    pub(super) fn update(&mut self, table: &'a Table, tasks: &mut [&mut Task]) -> Result<bool> {
        let mut updates = self.plan_updates(table, tasks)?;
        if updates.is_empty() {
            return Ok(false);
        }
        self.save_unsent(table, &updates)?;
        self.write_updates(table, &mut updates)?;
        let mut written = Vec::new();
        for Update { task, id, parts, .. } in updates {
            let task = &mut *tasks[task];
            for Part { field, points_at, refusal, .. } in parts {
                if let Some(refusal) = refusal {
                    task.refused(&refusal, Some(&id), Some(field));
                } else if let Some(shadow) = self.shadows.get_mut(&table.note_name(&id)) {
                    let known = shadow.field(&field.property);
                    known.take(&task.record.properties[&field.property], points_at);
                    known.written = true;
                    written.push(id.clone());
                }
            }
        }
        if !written.is_empty() {
            self.read_back(table, &written, tasks[0].hops())?;
        }
        Ok(!written.is_empty())
    }

    fn plan_updates(&mut self, table: &'a Table, tasks: &mut [&mut Task]) -> Result<Vec<Update<'a>>> {
        let rows = self.rows_of(tasks)?;
        let mut stale = Vec::new();
        for (at, task) in tasks.iter().enumerate() {
            let ids = rows
                .of(task.record.id)
                .filter(|id| !self.stale_fields(table, id, &task.record, &rows).is_empty());
            stale.extend(ids.map(|id| (at, id)));
        }
        // A row may have changed in a way that no trigger saw, so it is compared once more first.
        let found = self.examine(table, &Vec::from_iter(stale.iter().map(|(_, id)| id.clone())))?;
        let stale = stale
            .into_iter()
            .map(|(at, id)| (at, self.stale_fields(table, &id, &tasks[at].record, &rows), id));
        let stale = Vec::from_iter(stale);
        let wanted =
            stale.iter().flat_map(|(at, fields, _)| fields.iter().map(|field| (&tasks[*at].record, *field)));
        let parents = self.parents(&rows, wanted)?;
        let mut updates = Vec::new();
        for (at, fields, id) in stale {
            let Some(row) = found.get(&id) else { continue };
            let (task, mut parts) = (&mut *tasks[at], Vec::new());
            for field in fields {
                let parent = match parent_of(&task.record, field) {
                    Some(parent) if !parents.contains_key(&parent) => {
                        task.orphaned(Some(&id), field, parent);
                        continue;
                    }
                    parent => parent.map(|parent| &parents[&parent]),
                };
                match table.write(field, &task.record, parent.map(|(_, key)| key)) {
                    Ok(cells) => parts.push(Part {
                        field,
                        cells,
                        points_at: parent.map(|(id, _)| id.clone()),
                        refusal: None,
                    }),
                    Err(cause) => task.fail(ProblemKind::Refused, Some(&id), Some(field), cause),
                }
            }
            if !parts.is_empty() {
                updates.push(Update { task: at, key: row[..table.key_len].to_vec(), id, parts });
            }
        }
        Ok(updates)
    }

    /// The fields of a row that must be written. The others take their claim's time, so that an edit made
    /// over one is dated after it.
    fn stale_fields(
        &mut self,
        table: &'a Table,
        id: &NativeId,
        record: &FeedRecord,
        rows: &Rows,
    ) -> Vec<&'a Field> {
        let ack = self.ack();
        let Some(shadow) = self.shadows.get_mut(&table.note_name(id)) else { return Vec::new() };
        let mut stale = Vec::new();
        for field in table.fields.iter().filter(|field| !record.parked.contains(&field.property)) {
            let Some(winner) = record.properties.get(&field.property) else { continue };
            let known = shadow.field(&field.property);
            if known.is_held(winner, ack) {
                continue;
            }
            let agrees = match parent_of(record, field) {
                Some(parent) => rows.of(parent).any(|row| known.points_at.as_ref() == Some(&row)),
                None => known.agrees_with(&winner.value),
            };
            if agrees {
                known.take(winner, known.points_at.clone());
            } else if field.writes.is_empty() {
                known.time = known.time.max(winner.time);
            } else {
                stale.push(field);
            }
        }
        stale
    }

    /// A value that could not be sent is in no history, so its row is saved before a newer edit replaces it.
    fn save_unsent(&mut self, table: &Table, updates: &[Update]) -> Result<()> {
        let unsent = |update: &&Update| {
            let shadow = self.shadows.get(&table.note_name(&update.id));
            let known = |part: &Part| shadow?.fields.get(&part.field.property);
            update.parts.iter().filter_map(known).any(|known| known.trouble.is_some())
        };
        let keys = Vec::from_iter(updates.iter().filter(unsent).map(|update| &update.key[..]));
        let rows = self.db.whole_rows(table, &keys)?;
        self.save_rows(table, keys.into_iter().zip(&rows))
    }

    /// Writes each row at once; where that is refused, field by field; and what then clashes, together.
    fn write_updates(&mut self, table: &Table, updates: &mut [Update]) -> Result<()> {
        let writes = Vec::from_iter(
            updates.iter().map(|update| Write::Update(update.key.clone(), update.cells(|_| true))),
        );
        for (update, written) in updates.iter_mut().zip(self.db.write(table, &writes)?) {
            if written.is_ok() || update.parts.len() == 1 {
                update.note(0, written);
                continue;
            }
            for part in 0..update.parts.len() {
                let write = Write::Update(update.key.clone(), update.parts[part].cells.clone());
                self.db.write(table, &[write])?.into_iter().for_each(|written| update.note(part, written));
            }
        }
        let clashing = Vec::from_iter(updates.iter_mut().filter(|update| update.parts.iter().any(clashes)));
        for update in self.all_or_none(clashing, |work, updates| work.swap(table, updates))? {
            update.parts.iter_mut().filter(|part| clashes(part)).for_each(|part| part.refusal = None);
        }
        Ok(())
    }

    /// Moves every row's clashing values out of the way, and then writes the real ones.
    fn swap(&mut self, table: &Table, updates: &[&mut Update]) -> Result<Vec<bool>> {
        let aside = updates.iter().enumerate().map(|(n, update)| {
            let cells = update
                .cells(clashes)
                .into_iter()
                .map(|(at, cell)| (at, table.columns[at].stand_in(&cell, n)));
            Write::Update(update.key.clone(), cells.collect())
        });
        let moved = self.db.write(table, &Vec::from_iter(aside))?;
        let real = updates.iter().zip(moved).map(|(update, moved)| {
            Write::Update(moved.unwrap_or_else(|_| update.key.clone()), update.cells(clashes))
        });
        Ok(self.db.write(table, &Vec::from_iter(real))?.iter().map(Written::is_ok).collect())
    }
}
