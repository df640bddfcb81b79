//! Which writes may share a statement, so that it does to each row just what a statement of its own would. Pure.

use super::session::Server;
use crate::connectors::sql::Verb;
use crate::mapping::{Class, Column, Native, Table};

/// For a write that gives `values` to the table's columns at `places`.
pub fn may_share_statement(
    server: &Server,
    table: &Table,
    verb: Verb,
    places: &[usize],
    values: &[Native],
) -> bool {
    match verb {
        Verb::Insert => {
            // MySQL tells only one of the numbers that a statement has given out.
            let is_key_told = server.is_mariadb || (0..table.key_len).all(|at| places.contains(&at));
            is_key_told && !places.is_empty() && !table.columns.iter().any(has_few_numbers)
        }
        Verb::Update => {
            places.iter().zip(values).all(|(at, value)| passes_through_case(&table.columns[*at], value))
        }
        // MySQL may scan the table for a list of keys, and then waits for the application's locks on other rows. MariaDB
        // can be told not to wait.
        Verb::Delete => server.is_mariadb,
    }
}

/// A refused insert uses up a number for each of its rows, which a narrow column cannot spare.
fn has_few_numbers(column: &Column) -> bool {
    column.is_numbered && column.range.as_ref().is_none_or(|range| *range.end() < i32::MAX.into())
}

/// An update picks each row's value by `CASE`, which converts by laxer rules than a column does: empty text becomes
/// the number 0. So only values that are of their column's kind go that way.
fn passes_through_case(column: &Column, value: &Native) -> bool {
    let sql_type = column.sql_type.as_str();
    match (value, column.class) {
        (Native::Null, _) | (Native::Text(_), Class::Time | Class::Instant) => true,
        (Native::Text(_), Class::Text) => column.members.is_none(),
        (Native::Text(_), Class::Number) => sql_type == "decimal",
        (Native::Integer(_), Class::Number) => sql_type == "decimal" || sql_type.ends_with("int"),
        (Native::Real(_), Class::Number) => matches!(sql_type, "float" | "double"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_of_its_columns_kind_is_picked_by_case() {
        let text = |text: &str| Native::Text(text.to_owned());
        for (sql_type, class, value, expected) in [
            ("varchar", Class::Text, text(""), true),
            ("decimal", Class::Number, text("1.5"), true),
            ("bigint", Class::Number, Native::Integer(1), true),
            ("double", Class::Number, Native::Real(0.5), true),
            ("double", Class::Number, text(""), false),
            ("year", Class::Number, text("00"), false),
            ("year", Class::Number, Native::Integer(0), false),
            ("bit", Class::Number, Native::Integer(1), false),
            ("json", Class::Other, text("1"), false),
        ] {
            let column = Column { sql_type: sql_type.into(), class, ..Column::default() };
            assert_eq!(passes_through_case(&column, &value), expected, "{sql_type} {value:?}");
        }
    }
}
