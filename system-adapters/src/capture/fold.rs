//! Folds entries of the change log into marks.

use super::{Occasion, children, identity, row};
use crate::Result;
use crate::connector::{Change, Together};
use crate::mapping::{Table, native_id};
use crate::state::{Mark, Owed};
use crate::transaction::Transaction;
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

pub(super) fn fold(
    tx: &mut Transaction,
    occasion: &Occasion,
    changes: Vec<Change>,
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
    let mut entries = Vec::new();
    let mut keyless = BTreeSet::new();
    for change in changes {
        let Some(table) = tx.table(&change.type_name) else { continue };
        let mut ids = [&change.old, &change.new].map(|key| key.as_deref().map(native_id));
        for id in ids.iter_mut().flatten() {
            if id.take_if(|id| !tx.fits_state_tables(table, id)).is_some() {
                tx.state.scans_of(table).want();
            }
        }
        let [old, new] = ids;
        if old == Some(None) || new == Some(None) {
            keyless.insert(table.rank);
        }
        if old.is_none() && new.is_none() {
            tx.state.owe(table, Owed::Blocking);
        }
        if portion == Portion::Late && !change.own {
            for id in [&old, &new].into_iter().flatten().flatten() {
                tx.late.note_changed(table.entry_name(id));
            }
            if old != new
                && let Some(Some(left)) = &old
            {
                tx.late.note_vacated(table.entry_name(left));
            }
        }
        if old != new
            && let Some(Some(left)) = &old
        {
            tx.state.of(table).unfiltered.remove(left);
        }
        entries.push((table, old.flatten(), new.flatten(), change));
    }
    let names = |only_moves: bool| {
        let entries =
            entries.iter().filter(move |(_, old, new, _)| !only_moves || (old.is_some() && old != new));
        entries.flat_map(|(table, old, new, _)| old.iter().chain(new).map(|id| table.entry_name(id)))
    };
    tx.marks.load(tx.db, names(false))?;
    tx.shadows.load(tx.db, names(true))?;
    let (mut moves, mut own_moves) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (table, old, new, Change { columns, time, together, new: new_key, own, .. }) in entries {
        // SQLite's clock stands still for the length of a statement.
        let commit = match together {
            Some(Together::Statement(session, micros)) => micros ^ session,
            Some(Together::Transaction(number)) => number,
            None => time.0,
        };
        match (old, new) {
            (Some(old), Some(new)) => {
                if old != new {
                    let leaving = first_to_leave(tx, table, old.clone(), together)?;
                    make_room(tx, table, &new, time, together)?;
                    fold_rekey(tx, occasion, table, &leaving, &new, time)?;
                    if own && portion == Portion::Late {
                        own_moves.entry(table.rank).or_default().push(old);
                    } else {
                        moves.entry(table.rank).or_default().extend(children::last_move(tx, table, &new));
                    }
                }
                let is_vague = columns.trim_matches(Change::SEPARATOR).is_empty();
                let columns =
                    columns.split_terminator(Change::SEPARATOR).map(|column| (column.to_owned(), time));
                tx.change_mark(table, &new, |mark| {
                    mark.updated = Some(time);
                    mark.commit = Some(commit);
                    mark.is_vague |= is_vague;
                    for (column, time) in columns {
                        let earlier = mark.columns.insert(column, time);
                        mark.overwritten = mark.overwritten.into_iter().chain(earlier).min();
                    }
                });
            }
            (None, Some(new)) => tx.change_mark(table, &new, |mark| {
                // One transaction may well delete one customer and add another, which only a match key can tell.
                let telling =
                    matches!(together, Some(Together::Statement(..))) || table.declared.matches.is_empty();
                mark.inserted = Some(time);
                mark.rewritten = together.is_some() && mark.ended_in == together && telling;
                mark.commit = Some(commit);
                for changed in mark.columns.values_mut() {
                    *changed = time.max(*changed);
                }
            }),
            (Some(old), None) if new_key.is_some() => lose_key(tx, table, &old)?,
            (Some(old), None) => {
                let old = first_to_leave(tx, table, old, together)?;
                let shadowed = tx.shadows.get(&table.entry_name(&old)).is_some();
                let before = tx.marks.take(&table.entry_name(&old)).unwrap_or_default();
                // If the row was only rewritten so far, it ends here.
                let (ended, ended_in) = if before.ended.is_none() || before.rewritten {
                    (time, together)
                } else {
                    (before.ended.unwrap_or(time), None)
                };
                if shadowed {
                    tx.change_mark(table, &old, |mark| (mark.ended, mark.ended_in) = (Some(ended), ended_in));
                }
            }
            (None, None) => {}
        }
    }
    for (rank, moves) in moves {
        children::question_children(tx, occasion, &tx.tables[rank], &moves)?;
    }
    for (rank, left) in own_moves {
        children::resend_orphans(tx, &tx.tables[rank], &left)?;
    }
    for table in keyless.into_iter().map(|rank| &tx.tables[rank]) {
        tx.state.of(table).keyless = tx.db.count_keyless(table)?;
    }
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
        Some(mark) if mark.ended.is_some() && !mark.rewritten => false,
        Some(mark) if mark.inserted.is_some() => true,
        _ => tx.shadows.get(&name).is_some_and(|shadow| shadow.missing_since().is_none()),
    };
    if !is_in_use {
        return Ok(());
    }
    let occupant = tx.marks.take(&name).unwrap_or_default();
    let stand_in = identity::displace(tx, table, id)?;
    tx.change_mark(table, &stand_in, |mark| *mark = Mark { ended: Some(time), rewritten: false, ..occupant });
    tx.change_mark(table, id, |mark| mark.crowded = Some((transaction, stand_in)));
    children::resend_orphans(tx, table, std::slice::from_ref(id))
}

/// The row that a log entry means by an ID. Of two that share one, it is the one that had it first.
fn first_to_leave(
    tx: &mut Transaction,
    table: &Table,
    id: NativeId,
    together: Option<Together>,
) -> Result<NativeId> {
    let crowded = tx.marks.get_mut(&table.entry_name(&id)).and_then(|mark| mark.crowded.take());
    let Some((_, stand_in)) = crowded.filter(|(transaction, _)| Some(*transaction) == together) else {
        return Ok(id);
    };
    tx.marks.load(tx.db, [table.entry_name(&stand_in)])?;
    tx.shadows.load(tx.db, [table.entry_name(&stand_in)])?;
    tx.change_mark(table, &stand_in, |mark| mark.ended = None);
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
    let displaced = tx.marks.get(&table.entry_name(new)).and_then(|mark| mark.ended);
    identity::retire(tx, occasion, table, &[(new.clone(), displaced.unwrap_or(time))])?;
    let missing = tx.shadows.get(&table.entry_name(old)).and_then(|shadow| shadow.missing_since());
    let deleted = if moved.rewritten { None } else { moved.ended };
    match deleted.or(missing) {
        // The shadow belongs to an earlier row with the old ID, and stays.
        Some(ended) => tx.change_mark(table, old, |mark| mark.ended = Some(ended)),
        None => tx.rekey(table, old, new)?,
    }
    tx.change_mark(table, new, |mark| {
        mark.ended = None;
        mark.inserted = moved.inserted;
        mark.moved_parents.extend(moved.moved_parents);
        // An application's trigger on this very update may have been logged first.
        mark.columns = moved.columns.into_iter().chain(std::mem::take(&mut mark.columns)).collect();
    });
    Ok(())
}
