//! Following foreign keys from the rows that are to be deleted.

use crate::Result;
use crate::connector::{Count, Dependents, Depth};
use crate::connectors::sql::meter::Gauge;
use crate::connectors::sql::{Dialect, joined, read, select};
use crate::mapping::{Reference, Table, native_id};
use foldhash::{HashMap, HashSet};
use morhub_schemas::NativeId;
use std::collections::VecDeque;

/// The longest chain of foreign keys that is followed, which is also InnoDB's limit for a cascade.
const MAX_DEPTH: usize = 15;

/// The most chains that are followed further. Foreign keys that form cycles could make any number.
const MAX_CHAINS: usize = 200;

/// The rows at the end of a chain of references, counted for each row at its start.
pub struct Reached {
    pub chain: Vec<Reference>,
    pub counts: HashMap<NativeId, Count>,
}

/// Every chain of references that leads from one of the rows to others.
pub fn follow_references<D: Dialect>(
    db: &mut D,
    table: &Table,
    ids: &[NativeId],
    depth: Depth,
) -> Result<Vec<Reached>> {
    let mut all = Vec::new();
    let mut open =
        VecDeque::from_iter(table.referrers.iter().map(|first| (vec![first.clone()], ids.to_vec())));
    while let Some((chain, ids)) = open.pop_front() {
        let last = &chain[chain.len() - 1];
        let is_watched = last.hidden && D::WATCHES_HIDDEN && !table.aftermath.of_delete.is_untriable;
        if is_watched || last.is_left_to_database() {
            continue;
        }
        if last.hidden || chain.len() > MAX_DEPTH || (chain.len() > 1 && all.len() > MAX_CHAINS) {
            all.push(Reached { counts: ids.into_iter().map(|id| (id, Count::Unknown)).collect(), chain });
            continue;
        }
        let counts = count_along(db, table, &chain, &ids, "")?;
        if counts.is_empty() {
            continue;
        }
        if last.removes && depth == Depth::Descendants {
            for next in db.referrers(&last.table)? {
                let longer = chain.iter().cloned().chain([next]).collect();
                open.push_back((longer, counts.keys().cloned().collect()));
            }
        }
        all.push(Reached { chain, counts });
    }
    Ok(all)
}

/// Counts the rows at the end of a chain, for those of `ids` that have any. `end` ends the query.
pub fn count_along<D: Dialect>(
    db: &mut D,
    table: &Table,
    chain: &[Reference],
    ids: &[NativeId],
    end: &str,
) -> Result<HashMap<NativeId, Count>> {
    let mut parent = db.table(&table.name);
    let mut parent_table = &table.name;
    let mut joins = parent.clone();
    for (n, reference) in chain.iter().enumerate() {
        let child = format!("morhub_child{n}");
        let equal = |(to, from): (&String, &String)| {
            let to = format!("{parent}.{}", D::quote(to));
            let from = format!("{child}.{}", D::quote(from));
            if reference.unlike && D::ARRAYS {
                format!("CAST({to} AS text) = CAST({from} AS text)")
            } else {
                format!("{to} = {from}")
            }
        };
        let mut test = joined(reference.to.iter().zip(&reference.columns).map(equal), " AND ");
        // A row that refers to itself is not its own child.
        if reference.table == *parent_table && reference.columns != reference.to {
            let is_itself = joined(reference.to.iter().zip(&reference.to).map(equal), " AND ");
            test += &format!(" AND CASE WHEN {is_itself} THEN 0 ELSE 1 END = 1");
        }
        joins += &format!(" {} {} {child} ON {test}", D::JOIN, db.table(&reference.table));
        parent = child;
        parent_table = &reference.table;
    }
    let key = table.key_places();
    let start = format!("SELECT {}, count(*) FROM {joins} WHERE", select::list(db, table, 0..table.key_len));
    let end = format!("GROUP BY {} {end}", joined(key.iter().map(|at| select::column(db, table, *at)), ", "));
    let mut counts = HashMap::default();
    for row in read::by_ids(db, &mut Gauge::unlimited(), &start, table, &key, ids, &end)? {
        let count = Count::Rows(row[table.key_len].integer().unwrap_or(1).unsigned_abs());
        counts.extend(native_id(&row[..table.key_len]).map(|id| (id, count)));
    }
    Ok(counts)
}

/// Adds every table that foreign keys cascade into from `tables`. Which rows a trigger removes from those is not
/// known, so their children cannot be counted.
pub fn add_cascades_from<D: Dialect>(
    db: &mut D,
    mut tables: Vec<String>,
    dependents: &mut Dependents,
) -> Result<()> {
    let mut reached = HashSet::default();
    while let Some(parent) = tables.pop() {
        for reference in db.referrers(&parent)? {
            if reference.removes && reached.insert(reference.table.clone()) {
                dependents.add(&reference.table, Count::Unknown);
                tables.push(reference.table);
            }
        }
    }
    Ok(())
}
