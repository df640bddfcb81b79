//! What PostgreSQL's catalogue says of a view, materialized or not.

use super::Postgres;
use crate::Result;
use crate::connectors::sql::{Execute, Statement, sources, views};
use crate::mapping::{Column, Native, View};
use morhub_schemas::Digest;

/// The bits of `pg_relation_is_updatable`.
const UPDATE: i64 = 4;
const INSERT: i64 = 8;
const DELETE: i64 = 16;

/// A query for the `oid` of `table`, a `regclass`, and if that is a view, of all that it reads.
pub fn with_those_beneath(table: &str) -> String {
    format!(
        "WITH RECURSIVE beneath (oid) AS (SELECT {table}::oid UNION SELECT refobjid FROM beneath
      JOIN pg_rewrite r ON ev_class = beneath.oid AND ev_type = '1'
      JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
    ) SELECT oid FROM beneath"
    )
}

/// `None` for a table. Those of the `columns` that the view computes are marked as generated.
pub fn describe(db: &mut Postgres, name: &str, columns: &mut [Column]) -> Result<Option<View>> {
    let mut query = |sql: &str| db.query(Statement::with(sql, &[name]));
    let events = "SELECT pg_relation_is_updatable(oid, true)::int8 FROM pg_class WHERE oid = $1::regclass AND relkind IN ('v', 'm')";
    let Some(events) = query(events)?.iter().flatten().find_map(Native::integer) else { return Ok(None) };
    // The function says no for every column of a view that lacks one of these.
    if events & (UPDATE | DELETE) == UPDATE | DELETE {
        let computed = query(
            "SELECT attname::text FROM pg_attribute
             WHERE attrelid = $1::regclass AND attnum > 0 AND NOT pg_column_is_updatable(attrelid, attnum, true)",
        )?;
        let computed = Vec::from_iter(computed.into_iter().flatten().map(Native::into_text));
        for column in columns {
            column.generated |= computed.contains(&column.name);
        }
    }
    let relations = query(&format!(
        "SELECT oid::regclass::text, relkind = 'f', coalesce(pg_get_viewdef(oid), ''), relkind = 'v' AND (
             EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid)
             OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'))
         FROM pg_class c WHERE oid IN ({}) AND relkind <> 'S' ORDER BY 1",
        with_those_beneath("$1::regclass")
    ))?;
    let mut beneath = Vec::new();
    let mut queries = Vec::new();
    let mut has_foreign_table = false;
    let mut is_redirected = false;
    for [other, is_foreign, source, redirects] in relations.into_iter().map(Native::columns) {
        beneath.extend(Some(other.into_text()).filter(|other| other != name));
        queries.extend(Some(source.into_text()).filter(|source| !source.is_empty()));
        has_foreign_table |= is_foreign.is_true();
        is_redirected |= redirects.is_true();
    }
    let is_nested =
        |source: &String| sources::tokens(source).iter().filter(|word| *word == "select").count() > 1;
    let unwritable = if events & UPDATE == 0 {
        Some(View::NOT_UPDATABLE)
    } else if has_foreign_table {
        Some("reads a foreign table, which cannot commit together with morhub's tables")
    } else if is_redirected && queries.iter().any(is_nested) {
        // A lock on the view passes over those rows without an error, and a trigger may write to any of them.
        Some("cannot be locked for a write, since it has a subquery, WITH or UNION")
    } else {
        None
    };
    Ok(Some(View {
        definition: Digest::of(&queries),
        beneath,
        aliases: views::aliases(&queries),
        unwritable: unwritable.map(str::to_owned),
        takes_inserts: events & INSERT != 0,
        takes_deletes: events & DELETE != 0,
        tells_key: true,
    }))
}
