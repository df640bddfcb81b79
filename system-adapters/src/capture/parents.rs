//! References: a parent is captured no later than a row that refers to it. Otherwise the reference would mean
//! whichever row has that ID by the time the master hears of one.

use super::children::parent_id;
use super::compare::{MemberRow, MemberRows, Reading, Readings, Referent};
use super::identity::{self, Present};
use super::{Access, Capture, late};
use crate::Result;
use crate::mapping::{Field, Row, RowValues, Table};
use crate::state::{Former, Shadow};
use crate::transaction::Transaction;
use foldhash::HashMap;
use morhub_schemas::{Digest, NativeId, Value, set};
use std::collections::BTreeSet;

/// Keeps a long chain of new rows out of one transaction. A reference beyond it waits in the master.
const MAX_GENERATIONS: usize = 32;

/// A row, one of its fields, and the name of a parent that had no shadow when the row was read.
pub(super) type Early<'r> = (&'r NativeId, usize, String);

/// If a field is a reference to something, the name of that row's shadow.
fn parent_name(tables: &[Table], table: &Table, values: &RowValues, place: usize) -> Option<String> {
    let target = table.fields[place].target()?;
    let id = parent_id(values.get(place))?;
    Some(tables.iter().find(|parent| parent.type_name == target)?.entry_name(&id))
}

/// The same for each field.
fn parent_names(tables: &[Table], table: &Table, values: &RowValues) -> impl Iterator<Item = Option<String>> {
    (0..table.fields.len()).map(move |place| parent_name(tables, table, values, place))
}

/// If a field is a set of references, each one's native ID and the name of its row's shadow.
fn member_names(
    tables: &[Table],
    table: &Table,
    values: &RowValues,
    place: usize,
) -> Vec<(NativeId, String)> {
    let target = table.fields[place].member_target();
    let Some(parent) = target.and_then(|target| tables.iter().find(|parent| parent.type_name == target))
    else {
        return Vec::new();
    };
    let members = values.get(place).iter().flat_map(set::members);
    let ids = members.filter_map(|member| Some(NativeId(member.as_str()?.to_owned())));
    ids.map(|id| (id.clone(), parent.entry_name(&id))).collect()
}

/// The names of the shadows of all the rows that a row refers to.
fn referred_names(tables: &[Table], table: &Table, values: &RowValues) -> impl Iterator<Item = String> {
    let members = (0..table.fields.len()).flat_map(move |place| member_names(tables, table, values, place));
    parent_names(tables, table, values).flatten().chain(members.map(|(_, name)| name))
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
        let children = Vec::from_iter(children.map(|(id, row)| (id, row, RowValues::new(table, row))));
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
    let names = present.iter().flat_map(|(.., values)| referred_names(tables, table, values));
    tx.shadows.load(tx.db, BTreeSet::from_iter(names))?;
    for parent in tables[..table.rank].iter().filter(|parent| table.refers_to(parent)) {
        if tx.state.tables[&parent.type_name].is_first_scan() || may_have_changed_unseen(tx, parent) {
            let unsure = unsure_parents(tx, table, present, parent)?;
            if !unsure.is_empty() {
                capture.examine(tx, parent, &unsure)?;
            }
        }
    }
    note_taken_along(tx, table, present)?;
    note_left_behind(tx, table, present)
}

/// Finds the members that have gone with a row which morhub has deleted. Taken for removals, they would spread to the
/// systems that keep them, and stay away if the record came back.
fn note_taken_along(tx: &mut Transaction, table: &Table, present: &[Present]) -> Result<()> {
    let mut gone = Vec::new();
    for (place, field) in table.fields.iter().enumerate().filter(|(_, field)| field.member_target().is_some())
    {
        for (id, _, values) in present {
            let name = table.entry_name(id);
            let known =
                tx.shadows.get(&name).and_then(|own| own.fields.get(&field.property)?.members.as_ref());
            let there = BTreeSet::from_iter(
                values.get(place).iter().flat_map(set::members).filter_map(Value::as_str),
            );
            for (key, record) in
                known.iter().flat_map(|known| &known.held).filter(|(key, _)| !there.contains(key.as_str()))
            {
                gone.extend(record.map(|record| (name.clone(), field, key.clone(), record.to_string())));
            }
        }
    }
    tx.formers.load(tx.db, gone.iter().map(|(.., record)| record.clone()))?;
    for (name, field, key, record) in gone {
        if tx.formers.get(&record).is_some_and(Former::is_deleted_by_morhub)
            && let Some(members) =
                tx.shadows.get_mut(&name).and_then(|own| own.field(&field.property).members.as_mut())
        {
            members.taken_along.insert(key);
        }
    }
    Ok(())
}

/// Finds the members whose ID another row has now, while their own has one that the set lacks. The set has then only
/// failed to follow a new key, and does not mean the other row.
fn note_left_behind(tx: &mut Transaction, table: &Table, present: &[Present]) -> Result<()> {
    let mut doubtful = Vec::new();
    for (place, field) in table.fields.iter().enumerate().filter(|(_, field)| field.member_target().is_some())
    {
        for (id, _, values) in present {
            let name = table.entry_name(id);
            let known =
                tx.shadows.get(&name).and_then(|own| own.fields.get(&field.property)?.members.as_ref());
            for (member, row) in member_names(tx.tables, table, values, place) {
                if let Some(Some(record)) = known.and_then(|known| known.held.get(&member.0))
                    && tx.shadows.get(&row).is_some_and(|row| row.record != Some(*record))
                {
                    doubtful.push((name.clone(), field, values.get(place), member, *record));
                }
            }
        }
    }
    let rows = tx.rows_of_records(doubtful.iter().map(|(.., record)| *record).collect())?;
    for (name, field, value, member, record) in doubtful {
        let is_in_set =
            |id: &NativeId| value.iter().flat_map(set::members).any(|other| other.as_str() == Some(&id.0));
        // A row that has been deleted keeps its shadow for a while.
        let is_there = |id: &&NativeId| {
            let parent = field.member_target().and_then(|target| tx.table(target));
            let shadow = parent.and_then(|parent| tx.shadows.get(&parent.entry_name(id)));
            shadow.is_some_and(|shadow| shadow.is_open() && !shadow.is_displaced())
        };
        let ids = Vec::from_iter(rows.get(&record).into_iter().flatten().filter(is_there));
        if !ids.is_empty()
            && !ids.into_iter().any(is_in_set)
            && let Some(members) =
                tx.shadows.get_mut(&name).and_then(|own| own.field(&field.property).members.as_mut())
        {
            members.left_behind.insert(member.0);
        }
    }
    Ok(())
}

/// Makes each changed row late that refers to an ID which is in flux. The master would
/// take the reference for one to the row that had the ID before, or, if the late row is gone before it is captured, to
/// the one that has it next.
pub(super) fn wait_for_late_parents(tx: &mut Transaction, table: &Table, present: &[Present]) {
    // In a tree, a row that is made late may be the parent of one that came before it.
    let mut late_before = 0;
    while tx.late.count() > late_before {
        late_before = tx.late.count();
        for (id, _, values) in present {
            if referred_names(tx.tables, table, values).any(|parent| tx.is_in_flux(&parent)) {
                late::make_late(tx, table, id);
            }
        }
    }
}

/// Whether an ID in the table may mean another row than its shadow says, with nothing in the log.
pub fn may_have_changed_unseen(tx: &Transaction, table: &Table) -> bool {
    let known = &tx.state.tables[&table.type_name];
    !table.is_triggered() || (known.owed.is_some() && !known.is_first_scan())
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
        // The members of sets within one table may lead to all its rows, and can wait in the master.
        if parent.rank == table.rank {
            references.extend(parent_names(tables, table, values).flatten().map(|name| (name, is_changed)));
        } else {
            references.extend(referred_names(tables, table, values).map(|name| (name, is_changed)));
        }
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

/// What a row's values stand for, in the fields that are `wanted`. The shadows of its parents are loaded.
pub(super) fn readings<'t>(
    tx: &Transaction,
    table: &'t Table,
    mut values: RowValues,
    wanted: impl Fn(&Field) -> bool,
) -> Readings<'t> {
    let mut readings = Readings::new();
    for (place, field) in table.fields.iter().enumerate().filter(|(_, field)| wanted(field)) {
        let parent_name = parent_name(tx.tables, table, &values, place);
        let members = member_names(tx.tables, table, &values, place);
        let members =
            Vec::from_iter(members.into_iter().filter_map(|(id, name)| Some((id, tx.shadows.get(&name)?))));
        let value = values.take(place);
        let parent = parent_name.as_ref().and_then(|name| tx.shadows.get(name));
        let meanings = parent.map(Shadow::meanings);
        let meaning = match (&meanings, &parent_name, &value) {
            (Some(meanings), ..) => meanings.current(),
            // The name serves until `name_parents` knows better.
            (None, Some(name), _) => Digest::of(name),
            (None, None, Ok(value)) => Digest::of(value),
            (None, None, Err(_)) => Digest::default(),
        };
        let referent = match parent {
            Some(parent) if parent.is_in_question() => Referent::InQuestion,
            Some(parent) => Referent::Row(parent.record),
            None if members.iter().any(|(_, row)| row.is_in_question()) => Referent::InQuestion,
            None => Referent::Nothing,
        };
        let member_row = |(id, row): (NativeId, &Shadow)| {
            (id.0, MemberRow { record: row.record, former_record: row.former_record })
        };
        let member_rows = MemberRows::from_iter(members.into_iter().map(member_row));
        readings.push((
            field,
            Reading { value, meaning, referent, parent: meanings, member_rows, loses_members: false },
        ));
    }
    readings
}

/// Notes what references stand for whose parents were captured together with them.
pub(super) fn name_parents(tx: &mut Transaction, table: &Table, early: Vec<Early>) {
    for (id, field, name) in early {
        let Some(parent) = tx.shadows.get(&name) else { continue };
        let meaning = parent.meanings().current();
        if let Some(shadow) = tx.shadows.get_mut(&table.entry_name(id)) {
            let known = shadow.field(&table.fields[field].property);
            if known.agreed == Digest::of(&name) {
                known.agreed = meaning;
            }
        }
    }
}
