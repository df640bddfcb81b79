//! Queries on an application's tables.

use super::encoding::can_encode;
use super::meter::Gauge;
use super::{Dialect, Param, Purpose, Statement, joined, select};
use crate::connector::PAGED_COMPOSITE_IDS;
use crate::mapping::{Native, Row, Table};
use crate::{Error, Result};
use morhub_schemas::NativeId;

/// The most composite IDs in one statement that has no arrays.
const MAX_TUPLES: usize = PAGED_COMPOSITE_IDS;

/// Makes the end of a query, and binds its parameters.
type Ending<'e, D> = &'e dyn Fn(&D, &mut Statement) -> String;

/// Runs `start`, a test that the columns `by` spell one of `ids`, and `end`. What it reads counts for the `gauge`, and is
/// within that one's limit.
pub fn by_ids<D: Dialect>(
    db: &mut D,
    gauge: &mut Gauge,
    start: &str,
    table: &Table,
    by: &[usize],
    ids: &[NativeId],
    end: &str,
) -> Result<Vec<Row>> {
    let statements = statements(db, start, table, by, ids, &|_, _| end.to_owned())?;
    run_all(db, gauge, statements)
}

fn run_all<D: Dialect>(db: &mut D, gauge: &mut Gauge, statements: Vec<Statement>) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut room = gauge.read_limit();
    for statement in statements {
        let done = db.run_within(&statement, room)?;
        gauge.count_bytes(done.bytes);
        // A statement always gives its first row, even where those before it have left no room.
        let is_cut = done.is_cut || (room == 0 && !done.rows.is_empty());
        room = room.saturating_sub(done.bytes);
        rows.extend(done.rows);
        if is_cut {
            gauge.note_overflow(rows.len());
            return Err(Error::Again);
        }
    }
    Ok(rows)
}

fn statements<D: Dialect>(
    db: &mut D,
    start: &str,
    table: &Table,
    by: &[usize],
    ids: &[NativeId],
    end: Ending<D>,
) -> Result<Vec<Statement>> {
    let mut searches = Vec::new();
    for id in ids {
        if !db.is_narrow() || can_encode(db, &id.0)? {
            searches.extend(search_for::<D>(table, by, id));
        }
    }
    if D::ARRAYS && by.len() > 1 && !searches.is_empty() {
        return Ok(vec![with_arrays(db, start, table, by, searches, end)]);
    }
    // One column's values go into a few long lists. With more columns, each ID is an alternative of its own.
    let batches: Vec<Vec<Search>> = if by.len() == 1 {
        let values = searches.into_iter().flatten().flatten().collect();
        D::lists(values).into_iter().map(|list| vec![vec![list]]).collect()
    } else {
        searches.chunks(MAX_TUPLES).map(<[Search]>::to_vec).collect()
    };
    let mut statements = Vec::new();
    for batch in batches {
        let mut statement = Statement::default();
        let mut alternatives = Vec::new();
        for search in batch {
            let mut tests = Vec::new();
            for (at, list) in by.iter().zip(search) {
                tests.push(D::one_of(
                    &mut statement,
                    &select::column(db, table, *at),
                    &table.columns[*at],
                    list,
                ));
            }
            alternatives.push(tests.join(" AND "));
        }
        let end = end(db, &mut statement);
        statement.sql = format!("{start} ({}) {end}", alternatives.join(" OR "));
        statements.push(statement);
    }
    Ok(statements)
}

/// One statement for all searches, with an array for each column.
fn with_arrays<D: Dialect>(
    db: &D,
    start: &str,
    table: &Table,
    by: &[usize],
    searches: Vec<Search>,
    end: Ending<D>,
) -> Statement {
    let mut arrays = vec![Vec::new(); by.len()];
    for search in searches {
        let mut repeats = 1;
        let combinations: usize = search.iter().map(Vec::len).product();
        for (array, values) in arrays.iter_mut().zip(search) {
            array.extend((0..combinations).map(|n| values[n / repeats % values.len()].clone()));
            repeats *= values.len();
        }
    }
    let mut statement = Statement::default();
    let arrays = joined(arrays.into_iter().map(|array| D::bind(&mut statement, Param::Many(array))), ", ");
    let names = Vec::from_iter((0..by.len()).map(|n| format!("morhub_{n}")));
    let typed = by.iter().zip(&names).map(|(at, name)| D::typed(name, &table.columns[*at], Purpose::Compare));
    let wanted =
        format!("SELECT {} FROM unnest({arrays}) AS morhub_keys ({})", joined(typed, ", "), names.join(", "));
    let columns = joined(by.iter().map(|at| select::column(db, table, *at)), ", ");
    let end = end(db, &mut statement);
    statement.sql = format!("{start} ({columns}) IN ({wanted}) {end}");
    statement
}

/// For each of some columns, the values that it may have.
type Search = Vec<Vec<Native>>;

/// `None` if no values of the columns `by` spell the ID.
fn search_for<D: Dialect>(table: &Table, by: &[usize], id: &NativeId) -> Option<Search> {
    let parts = by.iter().zip(id.parts(by.len())?);
    let search: Search = parts.map(|(at, part)| D::candidates(&table.columns[*at], part)).collect();
    if search.iter().any(Vec::is_empty) { None } else { Some(search) }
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
    rows_ending(db, gauge, table, by, ids, &|_, _| end.to_owned())
}

/// The same, where the end of the query has parameters.
pub fn rows_ending<D: Dialect>(
    db: &mut D,
    gauge: &mut Gauge,
    table: &Table,
    by: &[usize],
    ids: &[NativeId],
    end: Ending<D>,
) -> Result<Vec<Row>> {
    let start = format!("SELECT {} FROM {} WHERE", select::watched(db, table), db.table(&table.name));
    let statements = statements(db, &start, table, by, ids, end)?;
    run_all(db, gauge, statements)
}

/// The keys of those of the rows that are there. `end` ends the query.
pub fn keys<D: Dialect>(db: &mut D, table: &Table, ids: &[NativeId], end: &str) -> Result<Vec<Row>> {
    let key = table.key_places();
    let start =
        format!("SELECT {} FROM {} WHERE", select::list(db, table, key.clone()), db.table(&table.name));
    by_ids(db, &mut Gauge::unlimited(), &start, table, &key, ids, end)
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
    let end = end_of_page(db, &mut statement, table, order, past, limit);
    statement.sql = format!("{} {end}", select::ordered(db, table, order));
    db.query(statement)
}

/// Follows a query's tests, so that it gives the first rows that sort after `past` by the columns `order`.
pub fn end_of_page<D: Dialect>(
    db: &D,
    statement: &mut Statement,
    table: &Table,
    order: &[usize],
    past: Option<&[Native]>,
    limit: usize,
) -> String {
    let bound = |(at, value): (&usize, &Native)| select::Bound {
        expression: select::sort_key(db, table, *at),
        column: &table.columns[*at],
        value: value.clone(),
    };
    let test = past.map(|past| {
        format!("AND {}", select::after::<D>(statement, &Vec::from_iter(order.iter().zip(past).map(bound))))
    });
    let sorted = joined(order.iter().map(|at| select::sort_key(db, table, *at)), ", ");
    format!("{} ORDER BY {sorted} LIMIT {limit}", test.unwrap_or_default())
}

/// The columns `order` of the row that sorts last by them.
pub fn last<D: Dialect>(db: &mut D, table: &Table, order: &[usize]) -> Result<Option<Row>> {
    let sorted = joined(order.iter().map(|at| format!("{} DESC", select::sort_key(db, table, *at))), ", ");
    Ok(db.query(format!("{} ORDER BY {sorted} LIMIT 1", select::ordered(db, table, order)))?.pop())
}
