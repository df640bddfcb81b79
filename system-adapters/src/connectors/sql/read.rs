//! Queries on an application's tables.

use super::encoding::can_encode;
use super::meter::Gauge;
use super::{Dialect, Statement, joined, select};
use crate::Result;
use crate::mapping::{Native, Row, Table};
use morhub_schemas::NativeId;

/// The most composite IDs in one statement.
const MAX_TUPLES: usize = 32;

/// Runs `start`, a test that the columns `by` spell one of `ids`, and `end`.
pub fn by_ids<D: Dialect>(
    db: &mut D,
    start: &str,
    table: &Table,
    by: &[usize],
    ids: &[NativeId],
    end: &str,
) -> Result<Vec<Row>> {
    let candidates = |parts: Vec<String>| {
        Vec::from_iter(by.iter().zip(parts).map(|(at, part)| D::candidates(&table.columns[*at], part)))
    };
    let mut possible = Vec::new();
    for id in ids {
        if !db.is_narrow() || can_encode(db, &id.0)? {
            possible.push(id);
        }
    }
    let ids = possible
        .into_iter()
        .filter_map(|id| id.parts(by.len()))
        .map(candidates)
        .filter(|lists| !lists.iter().any(Vec::is_empty));
    // Each search is a number of alternatives, each with a list of values for every column.
    let searches: Vec<Vec<Vec<Vec<Native>>>> = if by.len() == 1 {
        D::lists(ids.flatten().flatten().collect()).into_iter().map(|list| vec![vec![list]]).collect()
    } else {
        Vec::from_iter(ids).chunks(MAX_TUPLES).map(<[_]>::to_vec).collect()
    };
    let mut rows = Vec::new();
    for alternatives in searches {
        let mut statement = Statement::default();
        let tests = alternatives.into_iter().map(|lists| {
            let test = |(at, list): (&usize, _)| {
                D::one_of(&mut statement, &select::column(db, table, *at), &table.columns[*at], list)
            };
            joined(by.iter().zip(lists).map(test), " AND ")
        });
        statement.sql = format!("{start} ({}) {end}", joined(tests, " OR "));
        rows.extend(db.query(statement)?);
    }
    Ok(rows)
}

/// The rows whose columns `by` spell one of `ids`. `end` ends the query.
pub fn rows<D: Dialect>(
    db: &mut D,
    gauge: &mut Gauge,
    table: &Table,
    by: &[usize],
    ids: &[NativeId],
    end: &str,
) -> Result<Vec<Row>> {
    let start = format!("SELECT {} FROM {} WHERE", select::watched(db, table), db.table(&table.name));
    let rows = by_ids(db, &start, table, by, ids, end)?;
    gauge.count_read(&rows);
    Ok(rows)
}

/// The keys of those of the rows that are there. `end` ends the query.
pub fn keys<D: Dialect>(db: &mut D, table: &Table, ids: &[NativeId], end: &str) -> Result<Vec<Row>> {
    let key = table.key_places();
    let start =
        format!("SELECT {} FROM {} WHERE", select::list(db, table, key.clone()), db.table(&table.name));
    by_ids(db, &start, table, &key, ids, end)
}

/// The columns `order` of the first rows that sort after `past`.
pub fn page<D: Dialect>(
    db: &mut D,
    table: &Table,
    order: &[usize],
    past: Option<&[Native]>,
    limit: usize,
) -> Result<Vec<Row>> {
    let mut statement = Statement::default();
    let bound = |(at, value): (&usize, &Native)| select::Bound {
        expression: select::sort_key(db, table, *at),
        column: &table.columns[*at],
        value: value.clone(),
    };
    let test = past.map(|past| {
        format!(
            "AND {}",
            select::after::<D>(&mut statement, &Vec::from_iter(order.iter().zip(past).map(bound)))
        )
    });
    let sorted = joined(order.iter().map(|at| select::sort_key(db, table, *at)), ", ");
    statement.sql = format!(
        "{} {} ORDER BY {sorted} LIMIT {limit}",
        select::ordered(db, table, order),
        test.unwrap_or_default()
    );
    db.query(statement)
}

/// The columns `order` of the row that sorts last by them.
pub fn last<D: Dialect>(db: &mut D, table: &Table, order: &[usize]) -> Result<Option<Row>> {
    let sorted = joined(order.iter().map(|at| format!("{} DESC", select::sort_key(db, table, *at))), ", ");
    Ok(db.query(format!("{} ORDER BY {sorted} LIMIT 1", select::ordered(db, table, order)))?.pop())
}
