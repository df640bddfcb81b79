//! The statement for writes that have one shape. Pure.

use super::prepared::Prepared;
use crate::connectors::sql::{Dialect, Param, Purpose, Statement, Verb, joined, select};
use crate::mapping::{Native, Table};

/// `policy` is from [`crate::connectors::sql::Writing::conflict_policy`].
pub fn statement<D: Dialect>(db: &D, table: &Table, writes: &[Prepared], policy: &str) -> Statement {
    let first = &writes[0];
    let mut statement = if D::ARRAYS || writes.len() == 1 {
        for_one_row_or_arrays(db, table, writes, policy)
    } else {
        for_listed_rows(db, table, writes)
    };
    if db.can_return(first.verb) {
        let returned = if first.returns_row(table) { table.watched_len } else { table.key_len };
        statement.sql += &format!(" RETURNING {}", select::list(db, table, 0..returned));
    }
    statement
}

fn column_names<D: Dialect>(table: &Table, write: &Prepared) -> Vec<String> {
    write.columns.iter().map(|at| D::quote(&table.columns[*at].name)).collect()
}

/// For one row, or for several where a parameter can be an array.
fn for_one_row_or_arrays<D: Dialect>(db: &D, table: &Table, writes: &[Prepared], policy: &str) -> Statement {
    let first = &writes[0];
    let mut statement = Statement::default();
    // The cells, and then the key. With several rows each comes from an array, through the table `morhub_new`.
    let places = first.columns.iter().copied().chain(0..first.key.len());
    let mut values = Vec::new();
    let mut arrays = Vec::new();
    for (n, place) in places.enumerate() {
        let value = |write: &Prepared| write.values.get(n).unwrap_or_else(|| &write.key[place]).clone();
        let mark = if writes.len() == 1 {
            D::bind(&mut statement, value(first))
        } else {
            arrays.push(D::bind(&mut statement, Param::Many(writes.iter().map(value).collect())));
            format!("morhub_new.morhub_{n}")
        };
        let is_garbled = writes.iter().any(|write| matches!(write.values.get(n), Some(Native::Garbled(_))));
        let mark = if is_garbled { db.garbled(mark) } else { mark };
        let purpose = if n < first.columns.len() { Purpose::Store } else { Purpose::Compare };
        values.push(D::typed(&mark, &table.columns[place], purpose));
    }
    let source = |word: &str| match joined((0..arrays.len()).map(|n| format!("morhub_{n}")), ", ") {
        _ if writes.len() == 1 => String::new(),
        names if names.is_empty() => format!("{word} generate_series(1, {})", writes.len()),
        names => format!("{word} unnest({}) AS morhub_new ({names})", arrays.join(", ")),
    };
    let (cells, key) = values.split_at(first.columns.len());
    // These come first, since MySQL lets an assignment see those before it.
    let computed = first.computed.iter().map(|(at, sql)| (&table.columns[*at], sql));
    let (mut names, computed): (Vec<_>, Vec<_>) =
        computed.map(|(column, sql)| (D::quote(&column.name), D::computed(sql, column))).unzip();
    names.extend(column_names::<D>(table, first));
    let cells = [&computed, cells].concat();
    let has_key = joined(
        key.iter().enumerate().map(|(at, value)| format!("{} = {value}", select::column(db, table, at))),
        " AND ",
    );
    let name = db.table(&table.name);
    statement.sql = match first.verb {
        Verb::Insert if cells.is_empty() && writes.len() == 1 => {
            format!("INSERT {policy} INTO {name} {}", D::NO_VALUES)
        }
        Verb::Insert if cells.is_empty() => format!("INSERT INTO {name} SELECT {}", source("FROM")),
        Verb::Insert => {
            let rows = if writes.len() == 1 {
                format!("VALUES ({})", cells.join(", "))
            } else {
                format!("SELECT {} {}", cells.join(", "), source("FROM"))
            };
            format!("INSERT {policy} INTO {name} ({}) {} {rows}", names.join(", "), D::OVERRIDING)
        }
        Verb::Update => {
            let set = joined(names.iter().zip(cells).map(|(name, value)| format!("{name} = {value}")), ", ");
            format!("UPDATE {policy} {name} SET {set} {} WHERE {has_key}", source("FROM"))
        }
        Verb::Delete => format!("DELETE FROM {name} {} WHERE {has_key}", source("USING")),
    };
    statement
}

/// For several rows where there are no arrays. The parameters are bound in the order of the text. Only SQLite has
/// a conflict policy, and its writes go one by one.
fn for_listed_rows<D: Dialect>(db: &D, table: &Table, writes: &[Prepared]) -> Statement {
    let first = &writes[0];
    let name = db.table(&table.name);
    let names = column_names::<D>(table, first);
    let stored =
        |value: &str, cell: usize| D::typed(value, &table.columns[first.columns[cell]], Purpose::Store);
    let has_key = |statement: &mut Statement, write: &Prepared| {
        let test = |(at, part): (usize, &Native)| {
            let value = D::typed(&D::bind(statement, part.clone()), &table.columns[at], Purpose::Compare);
            format!("{} = {value}", select::column(db, table, at))
        };
        joined(write.key.iter().enumerate().map(test), " AND ")
    };
    let has_any_key =
        |statement: &mut Statement| joined(writes.iter().map(|write| has_key(statement, write)), " OR ");
    let mut statement = Statement::default();
    statement.sql = match first.verb {
        Verb::Insert => {
            let mut rows = Vec::new();
            for write in writes {
                let cells = write.values.iter().enumerate();
                let cells = cells.map(|(cell, value)| stored(&D::bind(&mut statement, value.clone()), cell));
                rows.push(format!("({})", joined(cells, ", ")));
            }
            format!("INSERT INTO {name} ({}) VALUES {}", names.join(", "), rows.join(", "))
        }
        Verb::Update => {
            let mut assignments = Vec::new();
            for (cell, column) in names.iter().enumerate() {
                let mut cases = String::new();
                for write in writes {
                    let test = has_key(&mut statement, write);
                    cases +=
                        &format!("WHEN {test} THEN {} ", D::bind(&mut statement, write.values[cell].clone()));
                }
                assignments.push(format!("{column} = {}", stored(&format!("CASE {cases}END"), cell)));
            }
            format!("UPDATE {name} SET {} WHERE {}", assignments.join(", "), has_any_key(&mut statement))
        }
        Verb::Delete => format!("DELETE FROM {name} WHERE {}", has_any_key(&mut statement)),
    };
    statement
}
