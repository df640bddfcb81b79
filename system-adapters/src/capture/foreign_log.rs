//! Log entries that are about another table than the mapped one. Triggers go with a table that is renamed, so after a
//! swap they log the writes to the retired table, and are gone without a trace if that is dropped.
//!
//! Only a logged change of key is dangerous, since it moves a link to another row. So where a table has been without its
//! triggers, such entries are checked against it.

use super::fold::Portion;
use super::likeness::Likeness;
use crate::Result;
use crate::connector::Change;
use crate::mapping::{Table, native_id};
use crate::transaction::{Transaction, rows};
use foldhash::{HashMap, HashSet};
use morhub_schemas::NativeId;
use std::collections::BTreeSet;

/// The IDs that an entry takes a row from and to.
type Step = (Option<NativeId>, Option<NativeId>);

/// A row that the log has moved to another ID.
#[derive(Debug, PartialEq)]
struct Move {
    from: NativeId,
    /// Where it should be now. `None` if it was then deleted, or if the log has put another row in its old place.
    to: Option<NativeId>,
}

/// Takes the keys out of each entry that cannot be believed, so that it only asks for a scan.
pub fn void(tx: &mut Transaction, changes: &mut [Change], portion: Portion) -> Result<()> {
    // morhub writes nothing before the log has been drained.
    let is_morhubs = |change: &Change| change.own && portion == Portion::Late;
    for table in tx.tables {
        let steps =
            changes.iter().filter(|change| change.type_name == table.type_name && !is_morhubs(change));
        let moves = if steps.clone().any(is_key_change) { moves(steps.map(step)) } else { Vec::new() };
        if !moves.is_empty() {
            // A swap that has only just happened shows in the schema alone.
            tx.require_current_schema();
        }
        let Some(lapse) = &tx.state.of(table).lapse else { continue };
        if !lapse.has_foreign_log() && !is_contradicted(tx, table, &moves, portion)? {
            continue;
        }
        if let Some(lapse) = &mut tx.state.of(table).lapse {
            lapse.note_foreign_log();
        }
        for change in changes.iter_mut().filter(|change| change.type_name == table.type_name) {
            change.old = None;
            change.new = None;
        }
    }
    Ok(())
}

/// The log is empty, so what comes from now on is from the triggers that are on the tables now.
pub fn end(tx: &mut Transaction) {
    for lapse in tx.state.tables.values_mut().filter_map(|known| known.lapse.as_mut()) {
        lapse.note_drained_log();
    }
}

fn is_key_change(change: &Change) -> bool {
    change.old.is_some() && change.new.is_some() && change.old != change.new
}

fn step(change: &Change) -> Step {
    (change.old.as_deref().and_then(native_id), change.new.as_deref().and_then(native_id))
}

/// Whether one of the rows that are said to have moved is still under its old ID. One that is only somewhat like it may
/// be a new row that has been given the ID since, so that counts only if the new ID has no row.
fn is_contradicted(tx: &mut Transaction, table: &Table, moves: &[Move], portion: Portion) -> Result<bool> {
    tx.shadows.load(tx.db, moves.iter().map(|moved| table.entry_name(&moved.from)))?;
    let ids =
        BTreeSet::from_iter(moves.iter().flat_map(|moved| moved.to.iter().chain([&moved.from]).cloned()));
    let rows = rows::read(tx, table, &Vec::from_iter(ids))?;
    Ok(moves.iter().any(|Move { from, to }| {
        let Some((shadow, row)) = tx.shadows.get(&table.entry_name(from)).zip(rows.get(from)) else {
            return false;
        };
        let likeness = Likeness::of(table, shadow, row);
        // The rest of a backlog may move it on.
        let has_not_arrived =
            portion != Portion::Backlog && to.as_ref().is_some_and(|to| !rows.contains_key(to));
        likeness.is_same() || (has_not_arrived && !likeness.is_mostly_different())
    }))
}

/// The rows that have got another ID by these steps, and have not come back.
fn moves(steps: impl Iterator<Item = Step>) -> Vec<Move> {
    // For each ID that the steps name: the first ID of the row that has it now, unless it has none or a new one.
    let mut occupants = HashMap::<NativeId, Option<NativeId>>::default();
    let mut moved = BTreeSet::new();
    let mut filled = HashSet::default();
    for (old, new) in steps.filter(|(old, new)| old != new) {
        let first = old.and_then(|old| occupants.insert(old.clone(), None).unwrap_or(Some(old)));
        if let Some(new) = new {
            moved.extend(first.clone());
            filled.insert(new.clone());
            occupants.insert(new, first);
        }
    }
    let mut places: HashMap<_, _> =
        occupants.into_iter().filter_map(|(id, first)| Some((first?, id))).collect();
    let mut moves = Vec::new();
    for from in moved {
        match places.remove(&from) {
            Some(to) if to == from => {}
            _ if filled.contains(&from) => moves.push(Move { from, to: None }),
            to => moves.push(Move { from, to }),
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step is `OLD>NEW`, with either left out.
    fn moved_by(steps: &str) -> String {
        let id = |text: &str| (!text.is_empty()).then(|| NativeId(text.to_owned()));
        let steps = steps.split(' ').map(|step| step.split_once('>').unwrap());
        let moves = moves(steps.map(|(old, new)| (id(old), id(new))));
        let shown = |Move { from, to }| format!("{from}>{}", to.unwrap_or_default());
        Vec::from_iter(moves.into_iter().map(shown)).join(" ")
    }

    #[test]
    fn which_ids_the_log_has_moved_rows_from() {
        for (steps, expected) in [
            ("1>1 2> >3", ""),
            ("1>9", "1>9"),
            ("1>9 9>8", "1>8"),
            ("1>9 9>1", ""),
            ("1>9 9>", "1>"),
            ("1>9 >1", "1>"),
            (">1 1>9", ""),
            ("1> 2>1 3>2", "2> 3>2"),
            ("1>9 2>1 9>2", "1> 2>"),
        ] {
            assert_eq!(moved_by(steps), expected, "{steps}");
        }
    }
}
