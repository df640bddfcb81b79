//! Which rows of the copy meet each map's `where`. That is the server's SQL, so a column holds the server's answer as a flag, and
//! triggers renew it for the rows that the dry run writes.

use crate::Result;
use crate::connectors::sql::{Execute, Syntax, joined, literal, select};
use crate::connectors::sqlite::Sqlite;
use crate::mapping::{Class, Column, DefaultValue, Table, mentions};
use morhub_schemas::Digest;
use std::collections::BTreeSet;

/// Its one row names the flag of the map that is writing.
const WRITER: &str = "morhub_writer";

/// The column with the flags of a `where`.
pub fn column(filter: &str) -> String {
    format!("morhub_where_{}", Digest::of(&filter))
}

pub fn distinct<'t>(maps: &[&'t Table]) -> BTreeSet<&'t str> {
    maps.iter().filter_map(|table| table.map.filter.as_deref()).collect()
}

pub fn note_writer(copy: &mut Sqlite, table: &Table) -> Result<()> {
    let own = table.map.filter.as_deref().map(column).unwrap_or_default();
    copy.query(format!("UPDATE {WRITER} SET flag = {}", literal(&own)))?;
    Ok(())
}

/// Is called once the mapped tables have their rows.
pub fn keep_current(copy: &mut Sqlite, tables: &[Table]) -> Result<()> {
    copy.script(&format!("CREATE TABLE {WRITER} AS SELECT '' AS flag"))?;
    for table in tables {
        let Some(filter) = &table.map.filter else { continue };
        let name = Sqlite::quote(&table.name);
        let flag = column(filter);
        let used = Vec::from_iter(table.columns.iter().filter(|column| mentions(&table.map, &column.name)));
        let trigger = |label: &str, event: &str, value: &str| {
            format!(
                "CREATE TRIGGER {} AFTER {event} ON {name} BEGIN UPDATE {name} SET {flag} = ({value}) WHERE rowid = NEW.rowid; END",
                Sqlite::quote(&format!("morhub_{}_where_{label}", table.type_name))
            )
        };
        let differing = format!(
            "SELECT 1 FROM {name} morhub_row WHERE {flag} <> ({}) LIMIT 1",
            judgement(table, filter, &used, "morhub_row")
        );
        // SQLite is trusted with the test only if it can run it, and agrees with the server on every row.
        let is_trusted = !used.is_empty()
            && used.iter().all(|column| is_foreseen(column, filter))
            && copy.run(&differing.into()).is_ok_and(|done| done.rows.is_empty());
        if is_trusted {
            let judged = judgement(table, filter, &used, "NEW");
            let names = joined(used.iter().map(|column| Sqlite::quote(&column.name)), ", ");
            copy.script(&trigger("new", "INSERT", &judged))?;
            copy.script(&trigger("changed", &format!("UPDATE OF {names}"), &judged))?;
        } else {
            // A new row is taken to meet only the `where` of the map that inserts it.
            copy.script(&trigger("new", "INSERT", &format!("SELECT flag = '{flag}' FROM {WRITER}")))?;
        }
    }
    Ok(())
}

/// Whether a column of a written row means to `filter` in the copy what it would on the server. The copy makes up what
/// the server computes, and has truth as 1 and 0, which PostgreSQL also compares with text like `'t'`.
fn is_foreseen(column: &Column, filter: &str) -> bool {
    let spells_truth = ["t", "true", "y", "yes", "on", "f", "false", "n", "no", "off"]
        .iter()
        .any(|word| filter.to_lowercase().contains(&literal(word)));
    let is_computed = column.generated || column.default == DefaultValue::Computed;
    !(is_computed || (column.sql_type == "boolean" && spells_truth))
}

/// A query for whether `row` meets `filter`. The copy keeps decimals as text, which would not compare as numbers.
fn judgement(table: &Table, filter: &str, used: &[&Column], row: &str) -> String {
    let value = |column: &&Column| {
        let name = Sqlite::quote(&column.name);
        match column.class {
            Class::Number => format!("CAST({row}.{name} AS NUMERIC) AS {name}"),
            _ => format!("{row}.{name} AS {name}"),
        }
    };
    let values = joined(used.iter().map(value), ", ");
    format!("SELECT {} FROM (SELECT {values}) AS {}", select::as_flag(filter), Sqlite::quote(&table.name))
}
