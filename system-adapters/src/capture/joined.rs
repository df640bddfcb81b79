//! Turns what the change log says of joined tables into marks on the records that have those rows.
//!
//! Such an entry only tells that a field may have changed, and when. Whether it has, only its shadow can tell.

use crate::connector::Change;
use crate::joins::{Extent, Trace, joined_rows};
use crate::mapping::joins::{Direction, Join, Joins, MAIN, Origin, Slot, split_part_name};
use crate::mapping::{Native, Row, Table, mentions};
use crate::state::{Owed, Shadow};
use crate::transaction::{Transaction, holds, rows};
use crate::{Error, Result};
use morhub_schemas::NativeId;
use std::collections::BTreeMap;

/// The marks in memory are written out and forgotten each time that this many records have got one.
const MAX_MARKED: usize = 10_000;

/// What one entry means for the records that had, or have, one link.
struct Touch<'c> {
    change: &'c Change,
    /// The joined row's key and link, as logged.
    logged: &'c Row,
    /// The names of the whole table's columns that may show something else.
    columns: Vec<&'c str>,
    /// It matters only if the row is now the one that the join picks.
    is_only_about_itself: bool,
}

/// Adds to an update of the main table the joined columns that hang on a link which it has changed.
pub(super) fn follow_links(table: &Table, change: &mut Change) {
    let Some(joins) = &table.joins else { return };
    let changed = changed_places(joins.main(), change);
    for name in columns_below(table, joins, MAIN, &changed) {
        change.columns += name;
        change.columns.push(Change::SEPARATOR);
    }
}

/// `are_late` tells whether the log had been drained before these `changes` came.
pub(super) fn fold(tx: &mut Transaction, changes: &[Change], are_late: bool) -> Result<()> {
    let mut by_join = BTreeMap::<&str, Vec<&Change>>::new();
    for change in changes {
        by_join.entry(&change.type_name).or_default().push(change);
    }
    for (name, changes) in by_join {
        let (type_name, join) = split_part_name(name);
        let Some(table) = tx.table(type_name) else { continue };
        let Some(joins) = &table.joins else { continue };
        let Some(join) = joins.list.iter().find(|other| Some(other.name.as_str()) == join) else { continue };
        // It says only that something has happened to the table, such as TRUNCATE.
        if changes.iter().any(|change| change.old.is_none() && change.new.is_none()) {
            tx.state.owe(table, Owed::Blocking);
        }
        if changes.iter().any(|change| !change.own && change.old.is_some() && change.old != change.new) {
            holds::expect_cascades(tx, &joins.parts[join.part]);
        }
        let mut touches =
            Vec::from_iter(changes.into_iter().flat_map(|change| touches(table, joins, join, change)));
        pass_over_other_rows(tx, joins, join, &mut touches)?;
        mark_records(tx, table, Trace::new(joins, join, linked(join, &touches)), &touches, are_late)?;
    }
    Ok(())
}

fn linked(join: &Join, touches: &[Touch]) -> impl Iterator<Item = (NativeId, usize)> {
    touches.iter().enumerate().filter_map(|(at, touch)| Some((join.link_in(touch.logged)?, at)))
}

fn touches<'c>(table: &'c Table, joins: &Joins, join: &Join, change: &'c Change) -> Vec<Touch<'c>> {
    let part = &joins.parts[join.part];
    let changed = changed_places(part, change);
    let decides = |at: &usize| {
        join.order.iter().any(|(other, _)| other == at) || mentions(&part.map, &part.columns[*at].name)
    };
    // An update that names no column may have changed any.
    let is_in_place = change.old == change.new && !changed.is_empty() && !changed.iter().any(decides);
    let touch = |logged: &'c Row| {
        let is_touched = |origin: &Origin| match (origin, &join.pairs) {
            (Origin::Value(part, Slot::Pair(key)), Some(pairs)) => {
                *part == join.part && pairs.has_key(logged, key)
            }
            (Origin::Value(part, Slot::Column(at) | Slot::Members(at)), _) if is_in_place => {
                *part == join.part && changed.contains(at)
            }
            (Origin::Value(part, _), _) => !is_in_place && joins.is_under(*part, join.part),
            _ => false,
        };
        let mut columns = watched_names(table, joins, is_touched);
        if is_in_place {
            columns.extend(columns_below(table, joins, join.part, &changed));
        }
        Touch { change, logged, columns, is_only_about_itself: is_in_place || change.old.is_none() }
    };
    let new = change.new.iter().filter(|_| change.old != change.new);
    change.old.iter().chain(new).map(touch).filter(|touch| !touch.columns.is_empty()).collect()
}

fn changed_places(part: &Table, change: &Change) -> Vec<usize> {
    change.columns.split_terminator(Change::SEPARATOR).filter_map(|name| part.place_of(name)).collect()
}

/// The columns of the joins that start from the `changed` columns of a part.
fn columns_below<'t>(table: &'t Table, joins: &Joins, part: usize, changed: &[usize]) -> Vec<&'t str> {
    let relinked = Vec::from_iter(
        joins.starting_from(part).filter(|join| join.holder_columns.iter().any(|at| changed.contains(at))),
    );
    watched_names(
        table,
        joins,
        |origin| matches!(origin, Origin::Value(part, _) if relinked.iter().any(|join| joins.is_under(*part, join.part))),
    )
}

fn watched_names<'t>(table: &'t Table, joins: &Joins, test: impl Fn(&Origin) -> bool) -> Vec<&'t str> {
    let watched = table.columns[..table.watched_len].iter().zip(&joins.origins);
    watched.filter(|(_, origin)| test(origin)).map(|(column, _)| column.name.as_str()).collect()
}

/// An edit of someone's phone number must not date an edit of the e-mail address that is in another row of that table.
fn pass_over_other_rows(
    tx: &mut Transaction,
    joins: &Joins,
    join: &Join,
    touches: &mut [Touch],
) -> Result<()> {
    if join.direction == Direction::Via || join.members.is_some() {
        return Ok(());
    }
    let part = &joins.parts[join.part];
    let mut doubtful = Vec::from_iter(touches.iter_mut().filter(|touch| touch.is_only_about_itself));
    let holder_like = |touch: &&mut Touch| {
        let mut holder = vec![Native::Null; joins.parts[join.holder].watched_len];
        for (own, at) in join.columns.iter().zip(&join.holder_columns) {
            holder[*at] = touch.logged.get(*own).cloned().unwrap_or_default();
        }
        holder
    };
    let holders = Vec::from_iter(doubtful.iter().map(holder_like));
    let step = tx.row_limit().max(1);
    for (touches, holders) in doubtful.chunks_mut(step).zip(holders.chunks(step)) {
        let found =
            joined_rows(tx.db, joins, join, &Vec::from_iter(holders.iter().map(Some)), Extent::Mapped)?;
        for (touch, rows) in touches.iter_mut().zip(found) {
            let id = touch.logged.get(..part.key_len).and_then(|key| part.id_of(key));
            let key = |row: &Row| join.pairs.as_ref().and_then(|pairs| row.get(pairs.key)?.id_part());
            if rows.iter().find(|row| key(row) == key(touch.logged)).and_then(|row| part.id_of(row)) != id {
                touch.columns.clear();
            }
        }
    }
    Ok(())
}

fn mark_records(
    tx: &mut Transaction,
    table: &Table,
    mut trace: Trace,
    touches: &[Touch],
    are_late: bool,
) -> Result<()> {
    let mut marked = 0;
    while let Some(mut page) = trace.next_page(tx.db)? {
        page.retain(|(id, _)| rows::fits_state_tables(tx, table, id));
        tx.marks.load(tx.db, page.iter().map(|(id, _)| table.entry_name(id)))?;
        marked += page.len();
        for (id, sources) in page {
            for Touch { change, columns, .. } in sources.iter().map(|at| &touches[*at]) {
                if are_late && !change.own {
                    note_late(tx, table, &id, columns)?;
                }
                tx.change_mark(table, &id, |mark| mark.note_joined_change(change, columns));
            }
        }
        if marked > MAX_MARKED {
            // What late marks say is needed until the transaction ends, so the next one folds these first.
            if are_late && tx.late.count() > MAX_MARKED {
                return Err(Error::Again);
            } else if !are_late {
                tx.marks.unload(tx.db)?;
                marked = 0;
            }
        }
    }
    Ok(())
}

/// A record that morhub has written cannot be late, as its rows are locked. But the application has got past those locks
/// with a new row or a lookup, and what it has written would be taken for morhub's own. So the transaction is run again.
fn note_late(tx: &mut Transaction, table: &Table, id: &NativeId, columns: &[&str]) -> Result<()> {
    let name = table.entry_name(id);
    if !columns.is_empty() && tx.shadows.get(&name).is_some_and(Shadow::is_unread) {
        return Err(Error::Again);
    }
    tx.late.note_changed(name);
    Ok(())
}
