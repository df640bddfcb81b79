//! References: a parent is captured no later than a row that refers to it. Otherwise the reference would mean
//! whichever row has that ID by the time the master hears of one.

use super::children::parent_id;
use super::identity::{self, Present};
use super::{Access, Capture};
use crate::Result;
use crate::mapping::{Row, Table};
use crate::transaction::Transaction;
use morhub_schemas::{Digest, NativeId, RecordId, Value};
use std::collections::{BTreeSet, HashMap};

/// Keeps a long chain of new rows out of one transaction. A reference beyond it waits in the master.
const MAX_GENERATIONS: usize = 32;

/// A row, one of its fields, and the name of a parent that had no shadow when the row was read.
pub(super) type Early<'r> = (&'r NativeId, usize, String);

/// What a field refers to.
#[derive(Clone, Copy, PartialEq)]
pub enum Referent {
    Nothing,
    /// A row, with its record if that is known.
    Row(Option<RecordId>),
    /// A row that may be another than the master takes it for.
    InQuestion,
}

/// For each field that is a reference to something, the name of that row's shadow.
fn parent_names<'v>(
    tables: &'v [Table],
    table: &'v Table,
    values: &'v [Result<Value, String>],
) -> impl Iterator<Item = Option<String>> + 'v {
    table.fields.iter().zip(values).map(|(field, value)| {
        let target = field.target()?;
        let id = parent_id(value)?;
        Some(tables.iter().find(|parent| parent.type_name == target)?.entry_name(&id))
    })
}

/// Adds the rows of the same table that these refer to, directly or not, and whose shadows cannot be relied on.
pub(super) fn add_ancestors(
    tx: &mut Transaction,
    capture: &mut Capture,
    table: &Table,
    ids: &mut Vec<NativeId>,
    rows: &mut HashMap<NativeId, Row>,
) -> Result<()> {
    let is_tree = table.fields.iter().any(|field| field.target() == Some(&table.type_name));
    let mut done = 0;
    for _ in 0..if is_tree { MAX_GENERATIONS } else { 0 } {
        let children = ids[done..].iter().filter_map(|id| Some((id, rows.get(id)?)));
        let children = Vec::from_iter(children.map(|(id, row)| (id, row, table.read(row))));
        let mut new = unsure_parents(tx, table, &children, table)?;
        new.retain(|id| !rows.contains_key(id));
        if new.is_empty() {
            break;
        }
        rows.extend(identity::identify(tx, capture, table, &new, Access::Read)?);
        done = ids.len();
        ids.extend(new.into_iter().filter(|id| rows.contains_key(id)));
    }
    Ok(())
}

/// Loads the shadows of the rows' parents, and first captures those that the log does not vouch for.
pub(super) fn examine_parents(
    tx: &mut Transaction,
    capture: &mut Capture,
    table: &Table,
    present: &[Present],
) -> Result<()> {
    let tables = tx.tables;
    let names = present.iter().flat_map(|(.., values)| parent_names(tables, table, values).flatten());
    tx.shadows.load(tx.db, BTreeSet::from_iter(names))?;
    for parent in tables[..table.rank].iter().filter(|parent| table.refers_to(parent)) {
        if tx.state.tables[&parent.type_name].first || may_have_changed_unseen(tx, parent) {
            let unsure = unsure_parents(tx, table, present, parent)?;
            if !unsure.is_empty() {
                capture.examine(tx, parent, &unsure)?;
            }
        }
    }
    Ok(())
}

/// Whether an ID in the table may mean another row than its shadow says, with nothing in the log.
pub fn may_have_changed_unseen(tx: &Transaction, table: &Table) -> bool {
    let known = &tx.state.tables[&table.type_name];
    !table.is_triggered() || (known.owed.is_some() && !known.first)
}

/// The rows of `parent` that these refer to, and that have no shadow or, where the child has changed, may no
/// longer be their shadows'.
fn unsure_parents(
    tx: &mut Transaction,
    table: &Table,
    children: &[Present],
    parent: &Table,
) -> Result<Vec<NativeId>> {
    let tables = tx.tables;
    let may_have_changed = may_have_changed_unseen(tx, parent);
    let mut references = Vec::new();
    for (id, row, values) in children {
        let own = tx.shadows.get(&table.entry_name(id));
        let is_changed = own.is_none_or(|own| !own.is_unread() && !own.mirrors(table, row));
        references.extend(parent_names(tables, table, values).flatten().map(|name| (name, is_changed)));
    }
    tx.shadows.load(tx.db, references.iter().map(|(name, _)| name.clone()))?;
    references.retain(|(name, is_changed)| {
        tx.shadows.get(name).is_none_or(|shadow| may_have_changed && *is_changed && !shadow.is_unread())
    });
    Ok(Vec::from_iter(BTreeSet::from_iter(references.iter().filter_map(|(name, _)| parent.id_in(name)))))
}

pub(super) fn early_references<'r>(
    tx: &Transaction,
    table: &Table,
    present: &[Present<'r>],
) -> Vec<Early<'r>> {
    let mut references = Vec::new();
    for (id, _, values) in present {
        let names = parent_names(tx.tables, table, values).enumerate();
        references.extend(names.filter_map(|(field, name)| Some((*id, field, name?))));
    }
    references.retain(|(.., name)| tx.shadows.get(name).is_none());
    references
}

/// For each field, what is known of the row that it refers to.
pub(super) fn referents(tx: &Transaction, table: &Table, values: &[Result<Value, String>]) -> Vec<Referent> {
    let referent = |name: Option<String>| match name.and_then(|name| tx.shadows.get(&name)) {
        Some(shadow) if shadow.is_in_question() => Referent::InQuestion,
        Some(shadow) => Referent::Row(shadow.record),
        None => Referent::Nothing,
    };
    parent_names(tx.tables, table, values).map(referent).collect()
}

/// Notes what references stand for whose parents were captured together with them.
pub(super) fn name_parents(tx: &mut Transaction, table: &Table, early: Vec<Early>) {
    for (id, field, name) in early {
        let (meaning, _) = meaning_of_parent(tx, &name);
        if let Some(shadow) = tx.shadows.get_mut(&table.entry_name(id)) {
            let known = shadow.field(&table.fields[field].property);
            if known.agreed == Digest::of(&name) {
                known.agreed = meaning;
            }
        }
    }
}

/// A reference that has followed its row to another key has not been edited, although a merge has given that row another record.
pub(super) fn follow_merges(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    values: &[Result<Value, String>],
) {
    for (field, parent_name) in table.fields.iter().zip(parent_names(tx.tables, table, values)) {
        let Some(parent) = parent_name.and_then(|name| tx.shadows.get(&name)) else { continue };
        let Some(former_record) = parent.former_record else { continue };
        let name = table.entry_name(id);
        let Some(known) = tx.shadows.get(&name).and_then(|child| child.fields.get(&field.property)) else {
            continue;
        };
        let has_followed_key = known.points_at.as_ref().is_some_and(|old| parent.former_ids.contains(old));
        if has_followed_key && known.agreed == Digest::of(&former_record) {
            let (meaning, _) = parent.meaning();
            if let Some(child) = tx.shadows.get_mut(&name) {
                child.field(&field.property).agreed = meaning;
            }
        }
    }
}

/// The digest of each field's canonical value, and the stand-in of a parent.
pub(super) fn meanings(
    tx: &Transaction,
    table: &Table,
    values: &[Result<Value, String>],
) -> Vec<(Digest, Option<Digest>)> {
    let meaning = |(parent, value): (Option<String>, &Result<Value, String>)| match parent {
        Some(name) => meaning_of_parent(tx, &name),
        None => (value.as_ref().map(Digest::of).unwrap_or_default(), None),
    };
    parent_names(tx.tables, table, values).zip(values).map(meaning).collect()
}

fn meaning_of_parent(tx: &Transaction, name: &str) -> (Digest, Option<Digest>) {
    let Some(shadow) = tx.shadows.get(name) else { return (Digest::of(&name), None) };
    let (meaning, stand_in) = shadow.meaning();
    (meaning, Some(stand_in))
}
