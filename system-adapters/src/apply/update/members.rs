//! Writes a set so that one member which the row cannot take holds up no other.

use super::Update;
use super::plan::Part;
use crate::Result;
use crate::apply::Task;
use crate::apply::parents::Parents;
use crate::apply::sets::{Addition, Revision, SetWrite};
use crate::connector::{Refusal, Written};
use crate::mapping::set::{Layout, SetField};
use crate::mapping::{Cell, Native, Row, Table};
use crate::transaction::{Transaction, saved};
use morhub_schemas::{NativeId, ProblemKind, Value, excerpt};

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
    Some(Part {
        field: set.field,
        total: None,
        cells,
        points_at: None,
        set: Some(Box::new(write)),
        refusal: None,
    })
}

/// A member that morhub has removed from a join gets the row again that it had.
pub(super) fn bring_back_rows(tx: &mut Transaction, table: &Table, updates: &mut [Update]) -> Result<()> {
    let Some(joins) = &table.joins else { return Ok(()) };
    for Update { id, parts, fills, .. } in updates {
        for set in parts
            .iter()
            .filter_map(|part| part.set.as_ref())
            .filter(|set| set.field().layout == Some(Layout::Rows))
        {
            let known = tx
                .shadows
                .get(&table.entry_name(id))
                .and_then(|shadow| shadow.fields.get(&set.field().property));
            let names = known
                .and_then(|known| known.members.as_ref())
                .into_iter()
                .flat_map(|members| set.copies(members));
            let mut names = Vec::from_iter(names.cloned());
            names.dedup();
            if names.is_empty() {
                continue;
            }
            let copies = saved::load(tx, &names)?;
            let join = &joins.join_of(joins.part_of(set.field().reads[0])).name;
            let rows = names.iter().filter_map(|name| copies.get(name)?.get(join)?.as_array()).flatten();
            let rows = Cell::Value(Native::from_value(&Value::from_iter(rows.cloned())));
            fills.extend(table.place_of(join).map(|at| (at, rows)));
        }
    }
    Ok(())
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
        if refusal.cause.is_circumstance() || whole.additions.is_empty() {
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
