//! Soft deletes: writing the values with which a row counts as deleted, and taking them back.

use super::{Action, Apply, Task, delete, rows_of};
use crate::Result;
use crate::connector::Write;
use crate::guarded_delete::{self, Obstacle, Target};
use crate::mapping::{Row, Table};
use crate::state::Shadow;
use crate::transaction::Transaction;
use morhub_schemas::{DELETED, Digest, NativeId};
use std::collections::BTreeMap;

/// Makes each task's row count as deleted, or not, as its record does. They keep their links.
/// Returns how many rows it has written.
pub(super) fn write_soft_deletes(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &Table,
    tasks: &mut [&mut Task],
) -> Result<usize> {
    if table.tombstone.is_empty() {
        return Ok(0);
    }
    let rows = rows_of(tx, tasks)?;
    let differs = |shadow: &Shadow, task: &Task| {
        shadow.is_open() && shadow.soft_deleted != task.record.deleted && !shadow.is_pending(task.record.ack)
    };
    let mut links = Vec::from_iter(
        tasks.iter().enumerate().flat_map(|(at, task)| rows.of(task.record.id).map(move |id| (at, id))),
    );
    links.retain(|(at, id)| {
        tx.shadows.get(&table.entry_name(id)).is_some_and(|shadow| differs(shadow, tasks[*at]))
    });
    let mut links = apply.lock_for(tx, table, tasks, links)?;
    links.retain(|(at, id, _)| {
        tx.shadows.get(&table.entry_name(id)).is_some_and(|shadow| differs(shadow, tasks[*at]))
    });
    let obstacles = write_tombstones(tx, table, tasks, &links)?;
    let mut done = Vec::new();
    for ((at, id, row), obstacle) in links.into_iter().zip(obstacles) {
        let task = &mut *tasks[at];
        if let Some(obstacle) = obstacle {
            task.hindered(&id, &obstacle);
            continue;
        }
        if task.record.deleted {
            delete::note_freed(apply.report, table, &id, &row);
        }
        tx.change_shadow(table, &id, |shadow| {
            shadow.soft_deleted = task.record.deleted;
            let known = shadow.field(DELETED);
            known.time = known.time.max(task.record.gone);
            known.note_written();
            // A field in one of these columns now stands for nothing, and is written again once the row is back.
            for field in table
                .fields
                .iter()
                .filter(|field| table.tombstone.iter().any(|(at, _)| field.reads.contains(at)))
            {
                let known = shadow.field(&field.property);
                known.note_written();
                known.agreed = Digest::default();
            }
            for field in table
                .fields
                .iter()
                .filter(|field| table.stamps.iter().any(|(at, _)| field.reads.contains(at)))
            {
                shadow.field(&field.property).note_written();
            }
        });
        let action = if task.record.deleted { Action::Delete } else { Action::Insert };
        apply.report.note_effect(action, table, task.record.id, &id, BTreeMap::new);
        done.push(id);
    }
    apply.read_back(tx, table, &done, 0)?;
    Ok(done.len())
}

/// Tells for each row what kept it from being written.
fn write_tombstones(
    tx: &mut Transaction,
    table: &Table,
    tasks: &[&mut Task],
    links: &[(usize, NativeId, Row)],
) -> Result<Vec<Option<Obstacle>>> {
    let mut obstacles = Vec::new();
    for links in links.chunk_by(|a, b| tasks[a.0].record.deleted == tasks[b.0].record.deleted) {
        let mut writes = Vec::new();
        for (at, _, row) in links {
            let record = &tasks[*at].record;
            writes.push(Write::Update(
                row[..table.key_len].to_vec(),
                table.tombstone_cells(record.deleted, record),
            ));
        }
        if !tasks[links[0].0].record.deleted {
            let written = tx.db.write(table, &writes)?;
            obstacles.extend(written.into_iter().map(|written| written.err().map(Obstacle::Refused)));
            continue;
        }
        let approvals = Vec::from_iter(links.iter().map(|(at, id, _)| tasks[*at].approved(id)));
        let mut targets = Vec::new();
        for (((_, id, _), write), approved) in links.iter().zip(writes).zip(&approvals) {
            targets.push(Target { id, write, approved: approved.as_ref() });
        }
        obstacles.extend(guarded_delete::soft_delete_guarded(tx, table, &targets)?);
    }
    Ok(obstacles)
}
