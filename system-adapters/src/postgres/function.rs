//! The function that a table's triggers call. Pure.

use super::Postgres;
use super::values::{STYLES, key_text};
use crate::connector::Change;
use crate::mapping::{Class, Column, Style, Table};
use crate::sql::{Dialect, joined, literal};
use morhub_schemas::Digest;

/// What the function must know of its table besides the map.
pub struct Shape {
    pub is_partitioned: bool,
    /// A watched column is computed when it is read, so a trigger cannot see it.
    pub has_virtual_column: bool,
}

pub struct Function {
    pub body: String,
    /// Its `SET` clauses.
    pub settings: String,
}

fn field(row: &str, column: &Column) -> String {
    format!("{row}.{}", Postgres::quote(&column.name))
}

fn key(table: &Table, row: &str) -> String {
    format!("ARRAY[{}]", joined(table.key().iter().map(|column| key_text(&field(row, column), column)), ", "))
}

/// An expression for the names of the watched columns that `differs`, given each with its place.
fn changed_columns(table: &Table, differs: impl Fn(usize, &Column) -> String) -> String {
    let named = |(at, column): (usize, &Column)| {
        let name = literal(&format!("{}{}", column.name, Change::SEPARATOR));
        format!("CASE WHEN {} THEN {name} ELSE '' END", differs(at, column))
    };
    joined(table.columns[..table.watched_len].iter().enumerate().map(named), " || ")
}

/// The function runs in the application's session. Its settings are overridden only where they could change a key's
/// text or hide a change, since that costs time at every write.
fn settings(table: &Table, shape: &Shape) -> Vec<&'static str> {
    let mut settings = Vec::new();
    let is_by_text = |at: usize, column: &Column| at < table.key_len || column.class == Class::Other;
    let mut watched = table.columns[..table.watched_len].iter().enumerate();
    if watched.any(|(at, column)| column.style != Style::Fixed && is_by_text(at, column)) {
        settings.extend(STYLES);
        settings.extend(["TimeZone = 'UTC'", "lc_monetary FROM CURRENT"]);
    }
    // A plan that was made for an empty log would scan it for each row that moves.
    if shape.is_partitioned {
        settings.push("enable_seqscan = off");
    }
    settings
}

/// Columns are named only inside a block that catches errors, so that dropping one never fails the application's
/// write. An entry without keys, as after TRUNCATE, asks for a scan.
pub fn function(table: &Table, shape: &Shape, log: &str) -> Function {
    let mut changed = changed_columns(table, |_, column| {
        // Some types have no equality, and some collations ignore case.
        let exact =
            if matches!(column.class, Class::Text | Class::Other) { "::text COLLATE \"C\"" } else { "" };
        format!("{}{exact} IS DISTINCT FROM {}{exact}", field("NEW", column), field("OLD", column))
    });
    if shape.has_virtual_column {
        // An entry that names no column has the row compared.
        changed += &format!(
            " || CASE WHEN NEW *<> OLD THEN {} ELSE '' END",
            literal(&Change::SEPARATOR.to_string())
        );
    }
    let Moves { variables, before_logging, after_insert } =
        if shape.is_partitioned { Moves::of(table, log) } else { Moves::default() };
    let mut body = format!(
        "DECLARE was text[]; stays text[]; changed text;{variables}
BEGIN{before_logging}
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
    VALUES ({type_name}, was, stays, changed, {now}, txid_current()){after_insert};
  END IF;
  RETURN NULL;
END",
        old = key(table, "OLD"),
        new = key(table, "NEW"),
        type_name = literal(&table.type_name),
        now = Postgres::TYPES.now,
    );
    let settings = String::from_iter(settings(table, shape).iter().map(|setting| format!(" SET {setting}")));
    // A function is known by its body alone.
    if !settings.is_empty() {
        body += &format!(" --{settings}");
    }
    // Open sessions keep plans for the columns' old types until the function is replaced, and log no columns with them.
    let types = Vec::from_iter(table.columns[..table.watched_len].iter().map(|column| &column.sql_type));
    body += &format!("\n-- column types {}", Digest::of(&types));
    Function { body, settings }
}

/// The parts of the function that log a row's move to another partition as the update that it is.
///
/// PostgreSQL fires the triggers for a delete and then those for an insert. Every move changes the key, which holds
/// the partitioning columns. So a trigger before the update raises a flag if the key changes, and the condition
/// [`was_moving`] takes the flag down again, since a condition is tested as soon as its row is written. Where it held for
/// an insert, its trigger turns the entry of the delete before into an update, and the insert is not logged.
#[derive(Default)]
struct Moves {
    variables: &'static str,
    before_logging: String,
    after_insert: String,
}

/// What a raised flag holds, so that it is good for one statement only.
const RAISED: &str = "(date_part('epoch', statement_timestamp()) * 1000000)::int8::text";

/// An expression for the name of a setting of the transaction. Triggers that write to the table get their own.
fn note_name(table: &Table, what: &str, depth: &str) -> String {
    format!("'morhub.{what}_{}_' || {depth}", Digest::of(&table.type_name))
}

/// The condition of the trigger that is given an argument, for inserts and updates.
pub fn was_moving(table: &Table) -> String {
    let flag = note_name(table, "moving", "pg_trigger_depth() + 1");
    format!(
        "CASE WHEN current_setting({flag}, true) = {RAISED} THEN set_config({flag}, '', true) = '' ELSE false END"
    )
}

impl Moves {
    fn of(table: &Table, log: &str) -> Self {
        let [flag, deleted] = ["moving", "deleted"].map(|what| note_name(table, what, "pg_trigger_depth()"));
        let hash = |row: &str, column: &Column| {
            format!("hashtextextended({}::text COLLATE \"C\", 0)::text", field(row, column))
        };
        // The note of a delete is its entry's ID, and then a hash of each watched column.
        let hashes =
            joined(table.columns[..table.watched_len].iter().map(|column| hash("OLD", column)), ", ");
        let changed = changed_columns(table, |at, column| {
            format!("{} IS DISTINCT FROM gone[{}]", hash("NEW", column), at + 2)
        });
        let (old, new) = (key(table, "OLD"), key(table, "NEW"));
        let before_logging = format!(
            "
  IF TG_WHEN = 'BEFORE' THEN
    BEGIN
      IF {old} IS DISTINCT FROM {new} THEN PERFORM set_config({flag}, {RAISED}, true); END IF;
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    RETURN NEW;
  ELSIF TG_NARGS > 0 THEN
    IF TG_OP = 'UPDATE' THEN RETURN NULL; END IF;
    BEGIN
      gone := current_setting({deleted})::text[]; entry := gone[1]::int8; stays := {new}; changed := {changed};
    EXCEPTION WHEN OTHERS THEN RETURN NULL;
    END;
    UPDATE {log} SET new_key = stays, columns = changed WHERE id = entry AND unit = txid_current() AND new_key IS NULL;
    IF FOUND THEN PERFORM set_config({deleted}, 'moved', true); END IF;
    RETURN NULL;
  ELSIF TG_OP = 'INSERT' AND current_setting({deleted}, true) = 'moved' THEN
    PERFORM set_config({deleted}, '', true);
    RETURN NULL;
  END IF;"
        );
        let after_insert = format!(
            " RETURNING id INTO entry;
    BEGIN
      IF TG_OP = 'DELETE' THEN PERFORM set_config({deleted}, ARRAY[entry::text, {hashes}]::text, true); END IF;
    EXCEPTION WHEN OTHERS THEN NULL;
    END"
        );
        Self { variables: " gone text[]; entry int8;", before_logging, after_insert }
    }
}
