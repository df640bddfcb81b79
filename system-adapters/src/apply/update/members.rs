//! Writes a set so that one member which the row cannot take holds up no other.

use super::Update;
use super::plan::Part;
use crate::Result;
use crate::apply::Task;
use crate::apply::parents::Parents;
use crate::apply::sets::{Addition, Revision, SetWrite};
use crate::connector::{Refusal, Written};
use crate::mapping::set::SetField;
use crate::mapping::{Row, Table};
use crate::transaction::Transaction;
use morhub_schemas::{NativeId, ProblemKind, excerpt};

/// `None` if nothing can be written. The task gets a problem for what is left out.
pub(super) fn plan<'a>(
    task: &mut Task,
    id: &NativeId,
    row: &Row,
    set: SetField<'a>,
    revision: Revision,
    parents: &Parents,
) -> Option<Part<'a>> {
    // An empty revision is of a set that was altered, whose problem ends when it has been written again.
    let is_empty = revision.is_empty();
    let write = SetWrite::plan(task, Some(id), set, &row[set.at], revision, parents)?;
    if !is_empty && !write.removes() && write.additions.is_empty() {
        return None;
    }
    let cells = write
        .cells()
        .map_err(|cause| task.fail(ProblemKind::Refused, Some(id), Some(set.field), cause))
        .ok()?;
    Some(Part { field: set.field, total: None, cells, points_at: None, set: Some(write), refusal: None })
}

/// Tries each refused set again: first only what it loses, and then its additions by halves.
pub(super) fn write_what_passes(
    tx: &mut Transaction,
    table: &Table,
    task: &mut Task,
    update: &mut Update,
) -> Result<()> {
    for at in 0..update.parts.len() {
        let Part { field, set: Some(whole), refusal: Some(refusal), .. } = &update.parts[at] else {
            continue;
        };
        if refusal.cause.is_circumstance() || whole.additions.len() + usize::from(whole.removes()) < 2 {
            continue;
        }
        let field = *field;
        let mut write = whole.clone();
        let mut halves = vec![std::mem::take(&mut write.additions)];
        let mut is_written = write.removes() && attempt(tx, table, update, &write, &[])?.is_ok();
        if write.removes() && !is_written {
            continue;
        }
        let mut first_refusal = None;
        while let Some(mut half) = halves.pop() {
            match attempt(tx, table, update, &write, &half)? {
                Ok(_) => {
                    write.additions.extend(half);
                    is_written = true;
                }
                Err(refusal) if half.len() > 1 && !refusal.cause.is_circumstance() => {
                    halves.push(half.split_off(half.len() / 2));
                    halves.push(half);
                }
                Err(Refusal { cause, message }) => {
                    let message = format!("{message} (for the member {})", excerpt(&half[0].member));
                    first_refusal.get_or_insert(Refusal { cause, message });
                }
            }
        }
        if is_written {
            first_refusal.iter().for_each(|refusal| task.refused(refusal, Some(&update.id), Some(field)));
            update.parts[at].set = Some(write);
            first_refusal = None;
        }
        update.parts[at].refusal = first_refusal;
    }
    Ok(())
}

fn attempt(
    tx: &mut Transaction,
    table: &Table,
    update: &Update,
    write: &SetWrite,
    more: &[Addition],
) -> Result<Written> {
    let cells =
        write.cells_with(&[&write.additions, more].concat()).expect("fewer members fit where all have");
    Ok(tx.db.write(table, &[update.write(update.key.clone(), cells)])?.remove(0))
}
