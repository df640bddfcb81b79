//! The triggers that fill the change log, and reading it back.

use super::MySql;
use crate::Result;
use crate::connector::{Change, Together};
use crate::mapping::{Class, Column, EVENTS, Table, type_of_trigger};
use crate::native::Native;
use crate::sql::{Dialect, Statement, joined, key_in_json};
use morhub_schemas::{Digest, Timestamp};
use std::collections::BTreeMap;

/// Text in a form that no SQL mode reads otherwise.
fn literal(text: &str) -> String {
    format!("CONVERT(X'{}' USING utf8mb4)", hex::encode(text))
}

/// Columns are named only inside a block that catches errors, so that dropping one never fails the application's
/// write. The label tells later whether the trigger is still this one, however the server reprints it.
fn body(table: &Table, event: &str) -> (String, String) {
    let field = |row: &str, column: &Column| format!("{row}.{}", MySql::quote(&column.name));
    let key = |row| {
        let part = |column: &Column| match column.class {
            Class::Bytes => format!("LOWER(HEX({}))", field(row, column)),
            _ => format!("CONVERT({} USING utf8mb4)", MySql::selected(&field(row, column), column, true)),
        };
        // On MariaDB, CONCAT keeps text that looks like JSON a string.
        format!(
            "JSON_ARRAY({})",
            joined(table.key().iter().map(|column| format!("CONCAT({}, '')", part(column))), ", ")
        )
    };
    let changed = table.columns[..table.watched_len].iter().map(|column| {
        let exact = |row| match column.class {
            // The usual collations ignore case and trailing spaces.
            Class::Text | Class::Other => format!("CAST({} AS BINARY)", field(row, column)),
            _ => field(row, column),
        };
        format!(
            "IF({} <=> {}, '', {})",
            exact("NEW"),
            exact("OLD"),
            literal(&format!("{}{}", column.name, Change::SEPARATOR))
        )
    });
    let (old, new) = (format!("SET was = {};", key("OLD")), format!("SET stays = {};", key("NEW")));
    let steps = match event {
        "insert" => new,
        "delete" => old,
        _ => format!("{old} {new} SET changed_columns = CONCAT({});", joined(changed, ", ")),
    };
    let block = format!(
        "BEGIN
  DECLARE was, stays, changed_columns TEXT CHARACTER SET utf8mb4;
  BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END; {steps} END;
  IF changed_columns IS NULL OR LENGTH(changed_columns) > 0 THEN
    INSERT INTO morhub_log (type, old_key, new_key, `columns`, micros, session)
    VALUES ('{}', was, stays, changed_columns, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), CONNECTION_ID());
  END IF;
END",
        table.type_name
    );
    (format!("morhub_{}", Digest::of(&block)), block)
}

pub fn plan(db: &mut MySql, tables: &[Table], spared: &[String]) -> Result<(Vec<bool>, Vec<String>)> {
    let lost_log = db.table_names()?.iter().all(|name| name != "morhub_log");
    let (serial, options) = (MySql::TYPES.serial, MySql::TYPES.options);
    let columns = "type VARCHAR(64), old_key TEXT, new_key TEXT, `columns` TEXT, micros BIGINT, session BIGINT UNSIGNED";
    let mut statements = Vec::from_iter(
        lost_log.then(|| format!("CREATE TABLE morhub_log (id {serial}, {columns}) {options}")),
    );
    let sql = "SELECT trigger_name, event_object_table, action_statement FROM information_schema.triggers WHERE event_object_schema = DATABASE()";
    let found = db.query(sql)?.into_iter().map(|row| Native::columns::<3>(row).map(Native::into_text));
    let mut found = BTreeMap::from_iter(
        found.filter(|[name, ..]| type_of_trigger(name).is_some()).map(|[name, on, body]| (name, (on, body))),
    );
    let drop = |name: &str| format!("DROP TRIGGER IF EXISTS {}", MySql::quote(name));
    let mut gaps = Vec::new();
    for table in tables {
        let before = statements.len();
        for event in EVENTS.iter().filter(|_| table.is_triggered()) {
            let (name, (label, block)) = (table.trigger_name(event), body(table, event));
            if !found.remove(&name).is_some_and(|(on, body)| on == table.name && body.starts_with(&label)) {
                let (quoted, on) = (MySql::quote(&name), db.table(&table.name));
                statements.extend([
                    drop(&name),
                    format!("CREATE TRIGGER {quoted} AFTER {event} ON {on} FOR EACH ROW {label}: {block}"),
                ]);
            }
        }
        gaps.push(table.is_triggered() && (lost_log || statements.len() > before));
    }
    found.retain(|name, _| spared.iter().all(|type_name| type_of_trigger(name) != Some(type_name)));
    statements.extend(found.keys().map(|name| drop(name)));
    statements.extend(super::fulltext::plan(db)?);
    Ok((gaps, statements))
}

/// Transactions commit out of order, so exactly the entries that are read are removed; and by their index, since a
/// scan would run into the locks on those that are not committed.
pub fn changes(db: &mut MySql, limit: usize, keep: bool) -> Result<Vec<Change>> {
    let rows = db.query(format!(
        "SELECT id, type, old_key, new_key, `columns`, micros, session, session = CONNECTION_ID() FROM morhub_log ORDER BY id LIMIT {limit}"
    ))?;
    for ids in MySql::lists(rows.iter().filter(|_| !keep).map(|row| row[0].clone()).collect()) {
        let mut statement = Statement::default();
        let test =
            MySql::one_of(&mut statement, "l.id", &Column { class: Class::Number, ..Column::default() }, ids);
        statement.sql = format!("DELETE l FROM morhub_log l FORCE INDEX (PRIMARY) WHERE {test}");
        db.query(statement)?;
    }
    let change = |row| {
        let [_, type_name, old, new, columns, micros, session, own] = Native::columns(row);
        let micros = micros.integer().unwrap_or_default();
        Change {
            type_name: type_name.into_text(),
            old: key_in_json(old),
            new: key_in_json(new),
            columns: columns.into_text(),
            time: Timestamp(micros / 1000),
            // The clock stands still for the length of a statement.
            together: session.integer().map(|session| Together::Statement(session, micros)),
            own: own.is_true(),
        }
    };
    Ok(rows.into_iter().map(change).collect())
}
