//! The rows that refer to a row whose ID has changed or is in question. Without a foreign key that cascades, they keep
//! a number that means another row now, or none.

use super::Occasion;
use super::compare::Referent;
use crate::Result;
use crate::mapping::{Field, RowValues, Table};
use crate::state::Shadow;
use crate::transaction::{Transaction, rows};
use foldhash::HashMap;
use morhub_schemas::{Control, Digest, NativeId, Problem, Request, Value};
use std::collections::BTreeSet;

/// The question about a reference whose row has moved. It names what an approval would make it mean.
pub fn left_behind(referent: Referent) -> String {
    let meaning = match referent {
        Referent::Row(Some(record)) => format!("record {record}"),
        Referent::Row(None) | Referent::InQuestion => "another row".to_owned(),
        Referent::Nothing => "no row that is synced".to_owned(),
    };
    format!(
        "the row that it referred to has another ID now, and the column still holds the old one, which means {meaning}; \
         approve this problem if that is right, or discard it to make the reference follow its row"
    )
}

/// A row that has left an ID.
pub(super) struct Move {
    from: NativeId,
    to: Option<NativeId>,
    /// What a reference to it stands for.
    meanings: Vec<Digest>,
}

/// How a loaded shadow came to the ID that it has.
pub(super) fn last_move(tx: &Transaction, table: &Table, id: &NativeId) -> Option<Move> {
    let shadow = tx.shadows.get(&table.entry_name(id))?;
    let to = (!shadow.is_displaced()).then(|| id.clone());
    Some(Move { from: shadow.former_ids.last()?.clone(), to, meanings: shadow.meanings().digests().into() })
}

/// The rows that refer to any of these IDs, each with the ID that it refers to.
fn children_of<'a>(
    tx: &mut Transaction<'a>,
    parent: &Table,
    ids: &[NativeId],
) -> Result<Vec<(&'a Table, NativeId, NativeId)>> {
    let mut children = Vec::new();
    if ids.is_empty() {
        return Ok(children);
    }
    for table in tx.tables {
        let fields = table.fields.iter().enumerate();
        for (at, field) in fields.filter(|(_, field)| field.target() == Some(&parent.type_name)) {
            for row in rows::read_by(tx, table, &field.reads, ids)? {
                let refers_to = parent_id(&table.read(&row)[at]).unwrap_or_default();
                children.extend(table.id_of(&row).map(|id| (table, id, refers_to)));
            }
        }
    }
    Ok(children)
}

/// Where foreign keys are off, rows may still point at an ID that has lost its row. Applying their
/// records again makes them follow it, or wait for it as problems.
pub fn resend_orphans(tx: &mut Transaction, parent: &Table, ids: &[NativeId]) -> Result<()> {
    for (table, id, _) in children_of(tx, parent, ids)? {
        tx.send(&Request::about(&table.type_name, &id).with(Control::Resend));
    }
    Ok(())
}

/// Has the rows looked at that refer to an ID from or to which the application has moved a row. morhub does not
/// make them follow by itself, since the application's next statement may be about to renumber them.
pub(super) fn question_children(
    tx: &mut Transaction,
    occasion: &Occasion,
    parent: &Table,
    moves: &[Move],
) -> Result<()> {
    let ids = BTreeSet::from_iter(moves.iter().flat_map(|moved| moved.to.iter().chain([&moved.from])));
    let children = children_of(tx, parent, &Vec::from_iter(ids.into_iter().cloned()))?;
    tx.marks.load(tx.db, children.iter().map(|(table, id, _)| table.entry_name(id)))?;
    let mut left = HashMap::<_, Vec<Digest>>::default();
    for moved in moves {
        left.entry(&moved.from).or_default().extend(&moved.meanings);
    }
    for (table, id, refers_to) in children {
        if occasion.may_claim(table) {
            let meanings = left.get(&refers_to).into_iter().flatten().copied();
            tx.change_mark(table, &id, |mark| mark.note_moved_parent(meanings));
        } else {
            tx.send(&Request::about(&table.type_name, &id).with(Control::Resend));
        }
    }
    Ok(())
}

/// The IDs that a row would have had before the parents in its key moved, unless its shadow is under those parents
/// already. A cascade on MySQL, or in a polled table, changes such a key unseen.
pub(super) fn ids_under_former_parents(
    tx: &Transaction,
    table: &Table,
    id: &NativeId,
    values: &RowValues,
) -> Vec<NativeId> {
    let mut ids = Vec::new();
    for (field, at, parent) in parents_in_key(tx, table, values) {
        let own = tx.shadows.get(&table.entry_name(id));
        if own.is_some_and(|own| refers_to(own, field, parent)) {
            continue;
        }
        for former in parent.former_ids.iter().rev() {
            ids.extend(id.parts(table.key_len).map(|mut parts| {
                parts[at].clone_from(&former.0);
                NativeId::from_parts(parts)
            }));
        }
    }
    ids
}

/// Whether a shadow is of a row under the same parents as those in this row's key.
pub(super) fn has_same_parents(tx: &Transaction, table: &Table, shadow: &Shadow, values: &RowValues) -> bool {
    parents_in_key(tx, table, values).into_iter().all(|(field, _, parent)| refers_to(shadow, field, parent))
}

/// Each reference that is a column of the key, with its place there and its parent's loaded shadow.
fn parents_in_key<'t>(
    tx: &'t Transaction,
    table: &'t Table,
    values: &RowValues,
) -> Vec<(&'t Field, usize, &'t Shadow)> {
    let in_key = table.fields.iter().enumerate().filter_map(|(place, field)| {
        let parent = tx.table(field.target()?)?;
        let &[at] = &field.reads[..] else { return None };
        let shadow = tx.shadows.get(&parent.entry_name(&parent_id(values.get(place))?))?;
        (at < table.key_len).then_some((field, at, shadow))
    });
    in_key.collect()
}

/// A person's word on a reference that was left behind: it is right as it stands, or it is to follow its row.
pub(super) fn decide_reference(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    problem: &Problem,
    stands: bool,
) {
    let is_asked = |shadow: &Shadow| shadow.problems(id).contains(problem);
    if !tx.shadows.get(&table.entry_name(id)).is_some_and(is_asked) {
        return;
    }
    let Some(property) = problem.property.clone() else { return };
    if stands {
        // The log may yet show that the column has come to mean something else again.
        tx.change_mark(table, id, |mark| {
            mark.approve(property, problem.message.clone());
        });
    } else {
        tx.change_shadow(table, id, |shadow| shadow.field(&property).trouble = None);
        tx.send(&Request::about(&table.type_name, id).with(Control::Resend));
    }
}

/// The ID in the value of a reference.
pub(super) fn parent_id(value: &Result<Value, String>) -> Option<NativeId> {
    Some(NativeId(value.as_ref().ok()?.as_str()?.to_owned()))
}

fn refers_to(child: &Shadow, field: &Field, parent: &Shadow) -> bool {
    child.fields.get(&field.property).is_some_and(|known| parent.meanings().include(known))
}
