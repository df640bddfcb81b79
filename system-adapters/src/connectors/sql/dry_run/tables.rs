//! The definitions of the copy's tables. Pure.

use super::filters;
use crate::connectors::sql::{Syntax, joined, literal};
use crate::connectors::sqlite::Sqlite;
use crate::mapping::{Class, Column, DefaultValue, Description, Native, Table};

/// Each column of a table, as one of its maps and the place in that. Maps order the columns differently, and may select
/// them differently, so it is one that has the column in its key, or else reads it.
pub fn shared_columns<'t>(maps: &[&'t Table]) -> Vec<(&'t Table, usize)> {
    let user = |column: &Column| {
        let places = maps.iter().filter_map(|table| Some((*table, table.place_of(&column.name)?)));
        places.min_by_key(|(table, at)| (*at >= table.key_len, *at >= table.watched_len))
    };
    maps[0].columns.iter().filter_map(user).collect()
}

/// `maps` are all that have this table.
pub fn create(maps: &[&Table], description: &Description) -> String {
    let shared = shared_columns(maps);
    let numbered = shared.iter().position(|(table, at)| {
        let column = &table.columns[*at];
        *at == 0 && table.key_len == 1 && column.default == DefaultValue::Computed && column.range.is_some()
    });
    // One map's key may be NULL in another's rows.
    let is_required = |name: &str| {
        maps.iter().all(|table| table.place_of(name).is_some_and(|at| table.columns[at].not_null))
    };
    let definition = |(place, (table, at)): (usize, &(&Table, usize))| {
        let column = &table.columns[*at];
        let is_numbered = numbered == Some(place);
        let affinity = if column.range.is_some() && !is_numbered { "INT" } else { "" };
        let default = if is_numbered { "INTEGER PRIMARY KEY".to_owned() } else { default_clause(column) };
        let required = if is_required(&column.name) && !column.generated { "NOT NULL" } else { "" };
        format!("{} {affinity} {default} {required}", Sqlite::quote(&column.name))
    };
    let columns = shared.iter().enumerate().map(definition);
    let unique = description.unique.iter().filter(|names| names.iter().all(|name| !name.is_empty()));
    let unique = unique
        .map(|names| format!("UNIQUE ({})", joined(names.iter().map(|name| Sqlite::quote(name)), ", ")));
    let parts = columns.chain(filters::distinct(maps).into_iter().map(filters::column)).chain(unique);
    format!("CREATE TABLE {} ({})", Sqlite::quote(&maps[0].name), joined(parts, ", "))
}

/// What the copy does for a row that gives a column no value.
fn default_clause(column: &Column) -> String {
    match &column.default {
        DefaultValue::Constant(Native::Integer(number)) => format!("DEFAULT {number}"),
        DefaultValue::Constant(value) => format!("DEFAULT {}", literal(&value.id_part().unwrap_or_default())),
        DefaultValue::Computed => format!("DEFAULT {}", made_up(column)),
        DefaultValue::None => String::new(),
    }
}

/// An expression in place of a value that the server would compute.
pub fn made_up(column: &Column) -> &'static str {
    match column.class {
        Class::Time | Class::Instant => "CURRENT_TIMESTAMP",
        Class::Number => "(abs(random() >> 33))",
        _ => "(lower(hex(randomblob(16))))",
    }
}
