//! Reads records as rows of the whole table.

use super::{Extent, Gathered, Trace};
use crate::Result;
use crate::connector::Connector;
use crate::mapping::joins::{Joins, MAIN};
use crate::mapping::{Row, Table};
use foldhash::HashMap;
use morhub_schemas::{NativeId, Value};
use std::collections::BTreeSet;

/// See [`crate::connector::Rows::rows`].
pub fn rows(
    db: &mut dyn Connector,
    table: &Table,
    joins: &Joins,
    by: &[usize],
    ids: &[NativeId],
) -> Result<Vec<Row>> {
    let main = main_rows(db, table, joins, by, ids)?;
    Ok(Gathered::all(db, joins, main, Extent::Mapped)?
        .iter()
        .map(|record| record.row(table, joins))
        .collect())
}

fn main_rows(
    db: &mut dyn Connector,
    table: &Table,
    joins: &Joins,
    by: &[usize],
    ids: &[NativeId],
) -> Result<Vec<Row>> {
    let part = by.first().map_or(MAIN, |at| joins.part_of(*at));
    let place = |at: &usize| Some(table.home_of(*at).filter(|_| joins.part_of(*at) == part)?.1);
    let Some(by) = by.iter().map(place).collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
    let rows = db.rows(&joins.parts[part], &by, ids)?;
    if part == MAIN {
        return Ok(rows);
    }
    let join = joins.join_of(part);
    let mut trace = Trace::new(joins, join, rows.iter().filter_map(|row| Some((join.link_in(row)?, 0))));
    let mut ids = BTreeSet::new();
    while let Some(page) = trace.next_page(db)? {
        ids.extend(page.into_iter().map(|(id, _)| id));
    }
    db.rows(joins.main(), &joins.main().key_places(), &Vec::from_iter(ids))
}

/// See [`crate::connector::Rows::whole_rows`].
pub fn whole_rows(
    db: &mut dyn Connector,
    joins: &Joins,
    ids: &[NativeId],
) -> Result<HashMap<NativeId, Value>> {
    let main = db.rows(joins.main(), &joins.main().key_places(), ids)?;
    let records = Gathered::all(db, joins, main, Extent::Owned)?;
    let ids = records.iter().map(|record| joins.main().id_of(record.main()));
    Ok(ids.zip(wholes(db, joins, &records)?).filter_map(|(id, whole)| Some((id?, whole))).collect())
}

/// Each record's main row with all its columns, and under each join's name a list of its rows with all theirs.
pub fn wholes(db: &mut dyn Connector, joins: &Joins, records: &[Gathered]) -> Result<Vec<Value>> {
    let mut all = vec![Value::Null; records.len()];
    for (part, table) in joins.parts.iter().enumerate() {
        let ids_of =
            |record: &Gathered| Vec::from_iter(record.0[part].iter().filter_map(|row| table.id_of(row)));
        let found =
            db.whole_rows(table, &Vec::from_iter(BTreeSet::from_iter(records.iter().flat_map(ids_of))))?;
        for (record, whole) in records.iter().zip(&mut all) {
            let mut rows = Vec::from_iter(ids_of(record).iter().filter_map(|id| found.get(id).cloned()));
            if part == MAIN {
                *whole = rows.pop().unwrap_or_default();
            } else if let Some(columns) = whole.as_object_mut().filter(|_| !rows.is_empty()) {
                *columns.get_or_add(&joins.join_of(part).name) = Value::Array(rows.into());
            }
        }
    }
    Ok(all)
}
