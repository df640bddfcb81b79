//! The statement for writes that have one shape. Pure.

use super::prepared::Prepared;
use crate::connectors::sql::{Dialect, Param, Purpose, Statement, Verb, joined, select};
use crate::mapping::{Native, Table};

/// `policy` is from [`crate::connectors::sql::Writing::conflict_policy`].
pub fn statement<D: Dialect>(db: &D, table: &Table, writes: &[Prepared], policy: &str) -> Statement {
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
    let names = Vec::from_iter(first.columns.iter().map(|at| D::quote(&table.columns[*at].name)));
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
    if db.can_return(first.verb) {
        statement.sql += &format!(" RETURNING {}", select::list(db, table, 0..table.key_len));
    }
    statement
}
