//! The triggers that fill the change log, and reading it back.
//!
//! A table's triggers never change: all that depends on the map is in their function. So they are made once,
//! and dropping the function, which its owner may do, removes them from a table that is someone else's.

use super::Postgres;
use crate::Result;
use crate::connector::{Change, Together};
use crate::mapping::{Class, Column, Table};
use crate::native::Native;
use crate::sql::{Dialect, Statement, joined, key_in_json, literal};
use morhub_schemas::Timestamp;
use std::collections::BTreeMap;

/// A key as text that does not depend on the session's settings.
pub fn key_text(value: &str, column: &Column) -> String {
    match column.class {
        Class::Bytes => format!("encode({value}, 'hex')"),
        Class::Time => format!("(to_jsonb({value}) #>> '{{}}')"),
        Class::Instant => format!("((to_jsonb({value} AT TIME ZONE 'UTC') #>> '{{}}') || 'Z')"),
        _ if column.sql_type == "boolean" => format!("{value}::int4::text"),
        _ => format!("{value}::text"),
    }
}

/// Columns are named only inside a block that catches errors, so that dropping one never fails the application's
/// write. An entry without keys, as after TRUNCATE, asks for a scan.
fn body(table: &Table, log: &str) -> String {
    let field = |row: &str, column: &Column| format!("{row}.{}", Postgres::quote(&column.name));
    let key = |row| {
        format!(
            "ARRAY[{}]",
            joined(table.key().iter().map(|column| key_text(&field(row, column), column)), ", ")
        )
    };
    let changed = table.columns[..table.watched_len].iter().map(|column| {
        // Some types have no equality, and some collations ignore case.
        let exact =
            if matches!(column.class, Class::Text | Class::Other) { "::text COLLATE \"C\"" } else { "" };
        let name = literal(&format!("{}{}", column.name, Change::SEPARATOR));
        format!(
            "CASE WHEN {}{exact} IS DISTINCT FROM {}{exact} THEN {name} ELSE '' END",
            field("NEW", column),
            field("OLD", column)
        )
    });
    format!(
        "DECLARE was text[]; stays text[]; changed text;
BEGIN
  IF current_setting('morhub.writing', true) = {type_name} AND pg_trigger_depth() = 1 THEN RETURN NULL; END IF;
  BEGIN
    IF TG_OP = 'UPDATE' THEN was := {old}; stays := {new}; changed := {changed};
    ELSIF TG_OP = 'INSERT' THEN stays := {new};
    ELSIF TG_OP = 'DELETE' THEN was := {old};
    END IF;
  EXCEPTION WHEN OTHERS THEN NULL;
  END;
  IF changed IS DISTINCT FROM '' THEN
    INSERT INTO {log} (type, old_key, new_key, columns, time, unit)
    VALUES ({type_name}, was, stays, changed, {now}, txid_current());
  END IF;
  RETURN NULL;
END",
        old = key("OLD"),
        new = key("NEW"),
        changed = joined(changed, " || "),
        type_name = literal(&table.type_name),
        now = Postgres::TYPES.now,
    )
}

pub fn plan(db: &mut Postgres, tables: &[Table], spared: &[String]) -> Result<(Vec<bool>, Vec<String>)> {
    let place = "SELECT coalesce((SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('morhub_state')),
        quote_ident(current_schema())), to_regclass('morhub_log') IS NULL";
    let [schema, lost_log] = Native::columns(db.query(place)?.pop().unwrap_or_default());
    let schema = schema.into_text();
    let (log, mut statements) = (format!("{schema}.morhub_log"), Vec::new());
    if lost_log.is_true() {
        let columns = "type text, old_key text[], new_key text[], columns text, time bigint, unit bigint";
        statements.push(format!("CREATE TABLE {log} (id {}, {columns})", Postgres::TYPES.serial));
    }
    // For each function: its source, and the tables of its enabled triggers, not counting partitions' copies.
    let sql = "SELECT substr(proname, 8), prosrc,
            (SELECT string_agg(tgrelid::regclass::text, ' ') FROM pg_trigger WHERE tgfoid = p.oid AND tgparentid = 0 AND tgenabled IN ('O', 'A'))
        FROM pg_proc p WHERE pronamespace = $1::regnamespace AND starts_with(proname, 'morhub_') AND prorettype = 'trigger'::regtype";
    let found = db
        .query(Statement::with(sql, &[&schema]))?
        .into_iter()
        .map(|row| Native::columns(row).map(Native::into_text));
    let mut found =
        BTreeMap::from_iter(found.map(|[type_name, source, tables]| (type_name, (source, tables))));
    let function =
        |type_name: &str| format!("{schema}.{}()", Postgres::quote(&format!("morhub_{type_name}")));
    let mut gaps = Vec::new();
    for table in tables {
        if !table.is_triggered() {
            gaps.push(false);
            continue;
        }
        let (function, body, name) = (function(&table.type_name), body(table, &log), &table.name);
        let (source, on) = found.remove(&table.type_name).unwrap_or_default();
        let attached = on == format!("{name} {name}");
        if !attached {
            statements.push(format!("DROP FUNCTION IF EXISTS {function} CASCADE"));
        }
        if !attached || source != body {
            statements.push(format!(
                "CREATE OR REPLACE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {};
                 REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
                literal(&body)
            ));
        }
        for (suffix, events, each) in
            [("row", "INSERT OR UPDATE OR DELETE", "ROW"), ("all", "TRUNCATE", "STATEMENT")]
                .iter()
                .filter(|_| !attached)
        {
            let trigger = Postgres::quote(&format!("morhub_{}_{suffix}", table.type_name));
            statements.push(format!("CREATE TRIGGER {trigger} AFTER {events} ON {name} FOR EACH {each} EXECUTE FUNCTION {function}"));
        }
        gaps.push(lost_log.is_true() || !attached || source != body);
    }
    found.retain(|type_name, _| !spared.contains(type_name));
    statements.extend(found.keys().map(|type_name| format!("DROP FUNCTION {} CASCADE", function(type_name))));
    Ok((gaps, statements))
}

/// Transactions commit out of order, so exactly the entries that are read are removed.
pub fn changes(db: &mut Postgres, limit: usize, keep: bool) -> Result<Vec<Change>> {
    let columns = "id, type, to_json(old_key)::text, to_json(new_key)::text, columns, time, unit, unit = txid_current_if_assigned()";
    let oldest = format!("FROM morhub_log ORDER BY id LIMIT {limit}");
    let mut rows = db.query(match keep {
        true => format!("SELECT {columns} {oldest}"),
        false => format!(
            "DELETE FROM morhub_log WHERE ctid = ANY(ARRAY(SELECT ctid {oldest})) RETURNING {columns}"
        ),
    })?;
    rows.sort_by_key(|row| row[0].integer());
    let change = |row| {
        let [_, type_name, old, new, columns, time, unit, own] = Native::columns(row);
        Change {
            type_name: type_name.into_text(),
            old: key_in_json(old),
            new: key_in_json(new),
            columns: columns.into_text(),
            time: Timestamp(time.integer().unwrap_or_default()),
            together: unit.integer().map(Together::Transaction),
            own: own.is_true(),
        }
    };
    Ok(rows.into_iter().map(change).collect())
}
