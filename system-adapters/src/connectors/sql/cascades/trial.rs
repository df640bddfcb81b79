//! Doing deletes in a savepoint, and reading from the database's counters what the application's triggers removed.

use super::references::{Reached, add_cascades_from, follow_references};
use crate::Result;
use crate::connector::{Count, Dependents, Depth, Write, Written};
use crate::connectors::sql::write::Writer;
use crate::connectors::sql::{Dialect, Removals};
use crate::mapping::{Losses, Native, Table, native_id};
use foldhash::HashMap;
use morhub_schemas::NativeId;
use std::collections::BTreeMap;

/// Stands for the tables of rows that went where the database does not say from which.
const UNNAMED: &str = "other tables";

/// Whether the deletes are updates that set the values of `on_delete`.
pub fn is_soft(deletes: &[Write]) -> bool {
    matches!(deletes.first(), Some(Write::Update(..)))
}

/// Does the deletes, and tells what the database's counters show to have gone with them.
pub fn delete_on_trial<D: Dialect>(
    writer: &mut Writer<D>,
    table: &Table,
    losses: &Losses,
    deletes: &[Write],
) -> Result<(Vec<Written>, Dependents)> {
    writer.db.open_savepoint()?;
    let (written, others) = delete_watched(writer, table, deletes)?;
    let total = match others {
        Removals::Total(total @ 1..) => total,
        Removals::Total(_) => {
            writer.db.release_savepoint()?;
            return Ok((written, Dependents::default()));
        }
        Removals::ByTable(counts) => {
            writer.db.release_savepoint()?;
            return Ok((written, dependents_of(counts)));
        }
    };
    let (written, mut dependents) = match &losses.removes_from[..] {
        [only] if !losses.is_opaque => {
            writer.db.release_savepoint()?;
            (written, dependents_of([(only.clone(), total)]))
        }
        _ => {
            writer.db.undo_savepoint()?;
            delete_counted(writer, table, losses, deletes)?
        }
    };
    // A total does not tell what foreign keys removed in their turn.
    let mut losers = Vec::from_iter(dependents.tables().cloned());
    if losers.iter().any(|name| name == UNNAMED) {
        dependents.add(UNNAMED, Count::Unknown);
        losers.extend(losses.removes_from.iter().cloned());
    }
    add_cascades_from(writer.db, losers, &mut dependents)?;
    Ok((written, dependents))
}

/// Does the deletes, and tells what went besides their own rows.
fn delete_watched<D: Dialect>(
    writer: &mut Writer<D>,
    table: &Table,
    deletes: &[Write],
) -> Result<(Vec<Written>, Removals)> {
    let cascading = counted_cascades(writer.db, table, deletes)?;
    let before = writer.db.removals(table)?;
    let written = writer.write_all(table, deletes)?;
    let done = written.iter().flatten().count() as i64;
    let own = if is_soft(deletes) || table.aftermath.is_uncounted { 0 } else { done };
    let cascaded: i64 = written.iter().flatten().filter_map(|key| cascading.get(&native_id(key)?)).sum();
    let others = match (before, writer.db.removals(table)?) {
        _ if done == 0 => Removals::Total(0),
        (Removals::ByTable(before), Removals::ByTable(after)) => {
            let mut counts = grown(&before, &after);
            *counts.entry(home_of_row(table, &counts).clone()).or_default() -= own;
            Removals::ByTable(counts)
        }
        (Removals::Total(before), Removals::Total(after)) => Removals::Total(after - before - own - cascaded),
        _ => unreachable!("a dialect counts in one way"),
    };
    Ok((written, others))
}

/// The table that a deleted row was in, given how many each has `lost`. For a view, that is the one beneath it that has
/// lost any. If several have, nothing tells which rows were the view's own, and all count as others.
fn home_of_row<'t>(table: &'t Table, lost: &BTreeMap<String, i64>) -> &'t String {
    match Vec::from_iter(table.relations().filter(|name| lost.get(*name) > Some(&0)))[..] {
        [only] => only,
        _ => &table.name,
    }
}

/// Where the database tells only how many rows went, the likely tables are counted before and after. Others may
/// write to them meanwhile, so that is believed only if it adds up.
fn delete_counted<D: Dialect>(
    writer: &mut Writer<D>,
    table: &Table,
    losses: &Losses,
    deletes: &[Write],
) -> Result<(Vec<Written>, Dependents)> {
    let mut likely = losses.removes_from.clone();
    if losses.is_opaque || likely.is_empty() {
        let is_child = |name: &&String| table.referrers.iter().any(|reference| reference.table == **name);
        likely.extend(table.map.cascade.iter().filter(|name| !is_child(name)).cloned());
    }
    let before = sizes(writer.db, &likely);
    let (written, others) = delete_watched(writer, table, deletes)?;
    let Removals::Total(others @ 1..) = others else { return Ok((written, Dependents::default())) };
    let mut lost = grown(&sizes(writer.db, &likely), &before);
    if let Some(count) = lost.get_mut(&table.name)
        && !is_soft(deletes)
    {
        *count -= written.iter().flatten().count() as i64;
    }
    let named: i64 = lost.values().sum();
    if named > others || lost.values().any(|count| *count < 0) {
        return Ok((written, dependents_of([(UNNAMED.to_owned(), others)])));
    }
    lost.insert(UNNAMED.to_owned(), others - named);
    Ok((written, dependents_of(lost)))
}

/// For each row, how much its foreign keys will add to a total of removals. Those rows have been foreseen by table.
fn counted_cascades<D: Dialect>(
    db: &mut D,
    table: &Table,
    deletes: &[Write],
) -> Result<HashMap<NativeId, i64>> {
    let mut totals = HashMap::default();
    if !db.counts_cascades() || is_soft(deletes) {
        return Ok(totals);
    }
    let id = |write: &Write| if let Write::Delete(key) = write { native_id(key) } else { None };
    let ids = Vec::from_iter(deletes.iter().filter_map(id));
    for Reached { chain, counts } in follow_references(db, table, &ids, Depth::Descendants)? {
        for (id, count) in counts {
            if let Count::Rows(rows) = count
                && chain[chain.len() - 1].removes
            {
                *totals.entry(id).or_default() += rows as i64;
            }
        }
    }
    Ok(totals)
}

/// How many rows each table has, of those that can be read.
fn sizes<D: Dialect>(db: &mut D, tables: &[String]) -> BTreeMap<String, i64> {
    let mut sizes = BTreeMap::new();
    for name in tables {
        if let Ok(rows) = db.query(format!("SELECT count(*) FROM {}", db.table(name))) {
            sizes.insert(name.clone(), rows.iter().flatten().find_map(Native::integer).unwrap_or(0));
        }
    }
    sizes
}

fn grown(before: &BTreeMap<String, i64>, after: &BTreeMap<String, i64>) -> BTreeMap<String, i64> {
    let growth = |(table, count): (&String, &i64)| (table.clone(), count - before.get(table).unwrap_or(&0));
    after.iter().map(growth).collect()
}

fn dependents_of(counts: impl IntoIterator<Item = (String, i64)>) -> Dependents {
    let mut dependents = Dependents::default();
    for (table, count) in counts {
        dependents.add(&table, Count::Rows(count.try_into().unwrap_or(0)));
    }
    dependents
}
