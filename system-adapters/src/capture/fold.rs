//! Folds entries of the change log into marks.

use super::children::{self, Move};
use super::{Occasion, identity, joined, row};
use crate::connector::{Change, Together};
use crate::mapping::joins::split_part_name;
use crate::mapping::{Native, Table, native_id};
use crate::state::{Mark, Owed};
use crate::transaction::{Transaction, rows};
use crate::{Error, Result};
use morhub_schemas::{NativeId, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// Which part of the change log some entries are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Portion {
    /// More are to come before any row is read.
    Backlog,
    /// With these, the log is empty for the first time in this transaction.
    Last,
    /// They have come since then.
    Late,
}

/// A row's key before or after a change.
#[derive(PartialEq)]
enum Key {
    /// There was no row before an insert, and is none after a delete.
    NoRow,
    /// Part of it is NULL, or it is too long for the state tables.
    Unusable,
    Id(NativeId),
}

impl Key {
    fn id(&self) -> Option<&NativeId> {
        match self {
            Self::Id(id) => Some(id),
            Self::NoRow | Self::Unusable => None,
        }
    }
}

/// An entry of the log about a table that is mapped.
struct Entry<'a> {
    table: &'a Table,
    old: Key,
    new: Key,
    change: Change,
}

impl Entry<'_> {
    /// The names of the IDs that it is about.
    fn names(&self) -> impl Iterator<Item = String> {
        self.old.id().into_iter().chain(self.new.id()).map(|id| self.table.entry_name(id))
    }

    /// The ID that has lost its row by it.
    fn vacated(&self) -> Option<&NativeId> {
        if self.old == self.new { None } else { self.old.id() }
    }

    /// The ID that has got a row by it.
    fn taken(&self) -> Option<&NativeId> {
        if self.old == self.new { None } else { self.new.id() }
    }
}

/// The rows that have got other IDs, by their tables' ranks.
#[derive(Default)]
struct Moves {
    by_application: BTreeMap<usize, Vec<Move>>,
    /// The IDs that they have left.
    by_morhub: BTreeMap<usize, Vec<NativeId>>,
}

pub(super) fn fold(
    tx: &mut Transaction,
    occasion: &Occasion,
    mut changes: Vec<Change>,
    portion: Portion,
) -> Result<()> {
    let Some(newest) = changes.last().map(|change| change.time) else { return Ok(()) };
    tx.note_write();
    tx.signal_retry();
    // Older entries may be from the start of a long transaction.
    if portion == Portion::Last {
        // The entry was made after the log was last empty and before now, which bounds the skew.
        let soft = &mut tx.state.soft;
        soft.skew = soft.skew.min(newest.since(soft.drained)).max(newest.since(tx.now));
    }
    let of_joins =
        Vec::from_iter(changes.extract_if(.., |change| split_part_name(&change.type_name).1.is_some()));
    let mut entries = Vec::new();
    for mut change in changes {
        let Some(table) = tx.table(&change.type_name) else { continue };
        joined::follow_links(table, &mut change);
        let old = read_key(tx, table, change.old.as_deref());
        let new = read_key(tx, table, change.new.as_deref());
        entries.push(Entry { table, old, new, change });
    }
    tx.marks.load(tx.db, entries.iter().flat_map(Entry::names))?;
    tx.shadows
        .load(tx.db, entries.iter().filter(|entry| entry.vacated().is_some()).flat_map(Entry::names))?;

    let mut moves = Moves::default();
    for entry in &entries {
        if portion == Portion::Late && !entry.change.own {
            note_late(tx, entry)?;
        }
        fold_entry(tx, occasion, entry, portion, &mut moves)?;
    }
    for (rank, moves) in moves.by_application {
        children::question_children(tx, occasion, &tx.tables[rank], &moves)?;
    }
    for (rank, left) in moves.by_morhub {
        children::resend_orphans(tx, &tx.tables[rank], &left)?;
    }
    let unusable = entries.iter().filter(|entry| entry.old == Key::Unusable || entry.new == Key::Unusable);
    for rank in BTreeSet::from_iter(unusable.map(|entry| entry.table.rank)) {
        let table = &tx.tables[rank];
        tx.state.of(table).keyless = tx.db.count_keyless(table)?;
    }
    // These come last, since they lead to the records by the IDs that those have now.
    joined::fold(tx, &of_joins, portion == Portion::Late)
}

fn read_key(tx: &mut Transaction, table: &Table, key: Option<&[Native]>) -> Key {
    let Some(key) = key else { return Key::NoRow };
    let Some(id) = native_id(key) else { return Key::Unusable };
    if rows::fits_state_tables(tx, table, &id) {
        return Key::Id(id);
    }
    // A scan counts such rows, for a problem.
    tx.state.scans_of(table).want();
    Key::Unusable
}

/// For a change that the application has made while this transaction was open.
fn note_late(tx: &mut Transaction, entry: &Entry) -> Result<()> {
    // It moved a row from or to an ID under which morhub has since inserted one. Folding that now would move the new
    // row's shadow, so the transaction is run again, and then folds it first.
    let is_move = entry.vacated().is_some() && entry.new != Key::NoRow;
    if is_move && entry.names().any(|name| tx.shadows.get(&name).is_some_and(|shadow| shadow.is_own_insert()))
    {
        return Err(Error::Again);
    }
    for name in entry.names() {
        tx.late.note_changed(name);
    }
    if let Some(id) = entry.vacated() {
        tx.late.note_vacated(entry.table.entry_name(id));
    }
    if let Some(id) = entry.taken() {
        tx.late.note_taken(entry.table.entry_name(id));
    }
    Ok(())
}

fn fold_entry(
    tx: &mut Transaction,
    occasion: &Occasion,
    entry: &Entry,
    portion: Portion,
    moves: &mut Moves,
) -> Result<()> {
    let Entry { table, change, .. } = entry;
    if let Some(id) = entry.vacated() {
        tx.state.of(table).unfiltered.remove(id);
    }
    match (&entry.old, &entry.new) {
        (Key::Id(old), Key::Id(new)) => {
            if old != new {
                let leaving = first_to_leave(tx, table, old.clone(), change.together)?;
                make_room(tx, table, new, change.time, change.together)?;
                fold_rekey(tx, occasion, table, &leaving, new, change.time)?;
                if change.own && portion == Portion::Late {
                    moves.by_morhub.entry(table.rank).or_default().push(old.clone());
                } else {
                    let moved = children::last_move(tx, table, new);
                    moves.by_application.entry(table.rank).or_default().extend(moved);
                }
            }
            tx.change_mark(table, new, |mark| mark.note_update(change));
        }
        (Key::NoRow | Key::Unusable, Key::Id(new)) => {
            tx.change_mark(table, new, |mark| mark.note_insert(table, change));
        }
        (Key::Id(old), Key::Unusable) => lose_key(tx, table, old)?,
        (Key::Id(old), Key::NoRow) => fold_delete(tx, table, old, change)?,
        // It says only that something has happened to the table, such as TRUNCATE.
        (Key::NoRow, Key::NoRow) => tx.state.owe(table, Owed::Blocking),
        (Key::NoRow | Key::Unusable, Key::NoRow | Key::Unusable) => {}
    }
    Ok(())
}

fn fold_delete(tx: &mut Transaction, table: &Table, id: &NativeId, change: &Change) -> Result<()> {
    let id = first_to_leave(tx, table, id.clone(), change.together)?;
    let name = table.entry_name(&id);
    let before = tx.marks.take(&name).unwrap_or_default();
    if tx.shadows.get(&name).is_none() {
        return Ok(());
    }
    tx.change_mark(table, &id, |mark| *mark = before.after_delete(change));
    Ok(())
}

/// A row whose key becomes NULL is not deleted, but can no longer be synced. Its match key may bring it back.
fn lose_key(tx: &mut Transaction, table: &Table, id: &NativeId) -> Result<()> {
    if !tx.has_ended(&table.entry_name(id)) {
        tx.marks.take(&table.entry_name(id));
        let stand_in = identity::displace(tx, table, id)?;
        let (shadow, derived) = tx.take_shadow(table, &stand_in);
        let shadow = shadow.map(|shadow| row::leave(tx, table, &stand_in, shadow));
        tx.store_shadow(table, &stand_in, derived, shadow);
    }
    Ok(())
}

/// Under a deferred key a row can move onto an ID whose row has yet to move on, as when two swap. That one steps
/// aside, and counts as deleted unless it turns up again.
fn make_room(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    time: Timestamp,
    together: Option<Together>,
) -> Result<()> {
    let name = table.entry_name(id);
    let Some(transaction @ Together::Transaction(_)) = together else { return Ok(()) };
    let is_in_use = match tx.marks.get(&name) {
        Some(mark) if mark.lasting_end().is_some() => false,
        Some(mark) if mark.inserted().is_some() => true,
        _ => tx.shadows.get(&name).is_some_and(|shadow| shadow.missing_since().is_none()),
    };
    if !is_in_use {
        return Ok(());
    }
    let occupant = tx.marks.take(&name).unwrap_or_default();
    let stand_in = identity::displace(tx, table, id)?;
    tx.change_mark(table, &stand_in, |mark| *mark = occupant.stepping_aside(time));
    tx.change_mark(table, id, |mark| mark.note_crowded(transaction, stand_in));
    children::resend_orphans(tx, table, std::slice::from_ref(id))
}

/// The row that a log entry means by an ID. Of two that share one, it is the one that had it first.
fn first_to_leave(
    tx: &mut Transaction,
    table: &Table,
    id: NativeId,
    together: Option<Together>,
) -> Result<NativeId> {
    let stand_in = tx.marks.get_mut(&table.entry_name(&id)).and_then(|mark| mark.take_stand_in(together));
    let Some(stand_in) = stand_in else { return Ok(id) };
    tx.marks.load(tx.db, [table.entry_name(&stand_in)])?;
    tx.shadows.load(tx.db, [table.entry_name(&stand_in)])?;
    tx.change_mark(table, &stand_in, Mark::withdraw_end);
    Ok(stand_in)
}

fn fold_rekey(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    old: &NativeId,
    new: &NativeId,
    time: Timestamp,
) -> Result<()> {
    let moved = tx.marks.take(&table.entry_name(old)).unwrap_or_default();
    // A shadow at the new ID is of a row that was deleted, or that this update replaced.
    let displaced = tx.marks.get(&table.entry_name(new)).and_then(|mark| mark.ended());
    identity::retire(tx, occasion, table, &[(new.clone(), displaced.unwrap_or(time))])?;
    let missing = tx.shadows.get(&table.entry_name(old)).and_then(|shadow| shadow.missing_since());
    match moved.lasting_end().or(missing) {
        // The shadow belongs to an earlier row with the old ID, and stays.
        Some(ended) => tx.change_mark(table, old, |mark| mark.end(ended)),
        None => tx.rekey(table, old, new)?,
    }
    tx.change_mark(table, new, |mark| mark.note_arrival(moved));
    Ok(())
}
