//! The parts of queries on an application's tables. Columns are always qualified: SQLite takes an unknown bare name
//! for a string, and a selected expression may hide the column of the same name. Pure.

use super::{Dialect, Purpose, Role, Statement, joined};
use crate::mapping::{Column, Native, Table};

/// One column of a sort order, and the value after which a page begins.
pub struct Bound<'a> {
    pub expression: String,
    pub column: &'a Column,
    pub value: Native,
}

/// A test that a row sorts after the bounds.
pub fn after<D: Dialect>(statement: &mut Statement, bounds: &[Bound]) -> String {
    let mut value =
        |bound: &Bound| D::typed(&D::bind(statement, bound.value.clone()), bound.column, Purpose::Compare);
    if D::ROW_RANGES {
        let expressions = joined(bounds.iter().map(|bound| bound.expression.clone()), ", ");
        return format!("({expressions}) > ({})", joined(bounds.iter().map(value), ", "));
    }
    let mut alternatives = Vec::new();
    for (at, greater) in bounds.iter().enumerate() {
        let mut tests = Vec::new();
        for equal in &bounds[..at] {
            tests.push(format!("{} = {}", equal.expression, value(equal)));
        }
        tests.push(format!("{} > {}", greater.expression, value(greater)));
        alternatives.push(tests.join(" AND "));
    }
    format!("({})", alternatives.join(" OR "))
}

pub fn column<D: Dialect>(db: &D, table: &Table, at: usize) -> String {
    format!("{}.{}", db.table(&table.name), D::quote(&table.columns[at].name))
}

/// What to select for the columns at these places.
pub fn list<D: Dialect>(db: &D, table: &Table, places: impl IntoIterator<Item = usize>) -> String {
    let select = |at: usize| {
        let role = if at < table.key_len { Role::Key } else { Role::Value };
        let selected = D::selected(&column(db, table, at), &table.columns[at], role);
        if role == Role::Value {
            return db.sendable(selected);
        }
        match db.is_unsendable(&selected) {
            Some(is_unsendable) => format!("CASE WHEN {is_unsendable} THEN NULL ELSE {selected} END"),
            None => selected,
        }
    };
    joined(places.into_iter().map(select), ", ")
}

/// What to select for a [`crate::mapping::Row`].
pub fn watched<D: Dialect>(db: &D, table: &Table) -> String {
    let columns = list(db, table, 0..table.watched_len);
    match &table.map.filter {
        Some(filter) => format!("{columns}, {}", as_flag(&D::filter(filter))),
        None => columns,
    }
}

/// An expression that is 1 for the rows that meet a map's `where`, and 0 for the others. The line break ends any
/// comment in the user's SQL.
pub fn as_flag(filter: &str) -> String {
    format!("CASE WHEN ({filter}\n) THEN 1 ELSE 0 END")
}

pub fn sort_key<D: Dialect>(db: &D, table: &Table, at: usize) -> String {
    D::sorted(&column(db, table, at), &table.columns[at])
}

/// A test for whether a column has no value by which a row could be found again.
pub fn is_void<D: Dialect>(db: &D, table: &Table, at: usize) -> String {
    let column = column(db, table, at);
    match db.is_unsendable(&D::selected(&column, &table.columns[at], Role::Key)) {
        Some(is_unsendable) => format!("({column} IS NULL OR {is_unsendable})"),
        None => format!("({column} IS NULL)"),
    }
}

/// A query for the columns `order`, in the rows that have all of them.
pub fn ordered<D: Dialect>(db: &D, table: &Table, order: &[usize]) -> String {
    let known = joined(order.iter().map(|at| format!("NOT {}", is_void(db, table, *at))), " AND ");
    format!("SELECT {} FROM {} WHERE {known}", list(db, table, order.iter().copied()), db.table(&table.name))
}
