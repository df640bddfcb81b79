//! How SQLite spells SQL.

use super::Sqlite;
use crate::connectors::sql::{Syntax, Types};
use crate::mapping::{Class, Column, Native};

impl Syntax for Sqlite {
    const LOCK: &str = "";

    const TYPES: Types = Types {
        name: "TEXT",
        tag: "TEXT",
        text: "TEXT",
        serial: "INTEGER PRIMARY KEY AUTOINCREMENT",
        now: "CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER)",
        options: "",
    };

    /// A column of SQLite's can hold a value of any type.
    fn candidates(column: &Column, part: String) -> Vec<Native> {
        let number = Native::number(&part);
        let is_number = !matches!(number, Native::Text(_));
        if is_number && column.class == Class::Number && column.sql_type.is_empty() {
            return vec![number];
        }
        let mut candidates = Vec::new();
        if let Ok(bytes) = hex::decode(&part) {
            if str::from_utf8(&bytes).is_err() {
                candidates.push(Native::Garbled(bytes.clone()));
            }
            candidates.push(Native::Bytes(bytes));
        }
        if is_number && matches!(column.class, Class::Other | Class::Number) {
            candidates.push(number);
        }
        candidates.push(Native::Text(part));
        candidates
    }
}
