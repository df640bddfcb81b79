//! Soft deletes: writing the values with which a row counts as deleted, and taking them back.

use super::Task;
use crate::Result;
use crate::connector::Write;
use crate::effect::Action;
use crate::mapping::Table;
use crate::shadow::Shadow;
use crate::work::Work;
use morhub_schemas::{DELETED, Digest};

impl<'a> Work<'a> {
    /// Makes each task's row count as deleted, or not, as its record does. They keep their links.
    pub(super) fn bury(&mut self, table: &'a Table, tasks: &mut [&mut Task]) -> Result<bool> {
        if table.tombstone.is_empty() {
            return Ok(false);
        }
        let rows = self.rows_of(tasks)?;
        let differs = |shadow: &Shadow, task: &Task| {
            shadow.is_open() && shadow.buried != task.record.deleted && !shadow.is_pending(task.record.as_of)
        };
        let mut links = Vec::from_iter(
            tasks.iter().enumerate().flat_map(|(at, task)| rows.of(task.record.id).map(move |id| (at, id))),
        );
        links.retain(|(at, id)| {
            self.shadows.get(&table.note_name(id)).is_some_and(|shadow| differs(shadow, tasks[*at]))
        });
        let mut links = self.lock_for(table, tasks, links)?;
        links.retain(|(at, id, _)| {
            self.shadows.get(&table.note_name(id)).is_some_and(|shadow| differs(shadow, tasks[*at]))
        });
        let writes = links.iter().map(|(at, _, row)| {
            let record = &tasks[*at].record;
            Write::Update(row[..table.key_len].to_vec(), table.tombstone_cells(record.deleted, record))
        });
        let (written, mut done) = (self.db.write(table, &Vec::from_iter(writes))?, Vec::new());
        for ((at, id, _), written) in links.into_iter().zip(written) {
            let task = &mut *tasks[at];
            if let Err(refusal) = written {
                task.refused(&refusal, Some(&id), None);
                continue;
            }
            self.change_shadow(table, &id, |shadow| {
                shadow.buried = task.record.deleted;
                let known = shadow.field(DELETED);
                known.time = known.time.max(task.record.gone);
                // A field in one of these columns now stands for nothing, and is written again once the row is back.
                for field in table
                    .fields
                    .iter()
                    .filter(|field| table.tombstone.iter().any(|(at, _)| field.reads.contains(at)))
                {
                    let known = shadow.field(&field.property);
                    (known.written, known.agreed) = (true, Digest::default());
                }
            });
            self.note_effect(
                if task.record.deleted { Action::Delete } else { Action::Insert },
                table,
                task.record.id,
                &id,
            );
            done.push(id);
        }
        self.read_back(table, &done, 0)
    }
}
