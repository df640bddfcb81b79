//! The function that a table's triggers call. Pure.

use super::Postgres;
use super::syntax::key_text;
use super::values::STYLES;
use crate::connector::Change;
use crate::connectors::sql::{Syntax, joined, literal};
use crate::mapping::{Class, Column, Style, Table};
use morhub_schemas::Digest;

/// Begins the line of a function that has the object IDs.
const SITE: &str = "DECLARE site ";

/// What the function must know of its table besides the map.
pub struct Shape {
    /// Its schema and its name in that, quoted as needed, and its object ID.
    pub schema: String,
    pub name: String,
    pub id: i64,
    pub is_partitioned: bool,
    /// A watched column is computed when it is read, so a trigger cannot see it.
    pub has_virtual_column: bool,
}

/// The database that the function is made for.
pub struct Site {
    /// Where morhub's tables are, quoted as needed.
    pub schema: String,
    /// The object ID of morhub's state table, which is another in a copy that was made from a dump.
    pub state: i64,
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

/// A block that gives each variable the value of its expression, which is made from the names of the old and the new
/// row. It does `otherwise` if a column has gone, so that dropping one never fails the application's write.
///
/// A session keeps its plans when a column gets another type, and they then fail. So it falls back on a statement that
/// is planned each time, until morhub has replaced the function.
fn assign(variables: &[&str], values: impl Fn(&str, &str) -> Vec<String>, otherwise: &str) -> String {
    let planned =
        variables.iter().zip(values("OLD", "NEW")).map(|(name, value)| format!("{name} := {value};"));
    format!(
        "BEGIN {}
    EXCEPTION WHEN datatype_mismatch THEN
      BEGIN EXECUTE {} INTO {} USING OLD, NEW; EXCEPTION WHEN OTHERS THEN {otherwise}; END;
    WHEN OTHERS THEN {otherwise};
    END;",
        joined(planned, " "),
        literal(&format!("SELECT {}", values("($1)", "($2)").join(", "))),
        variables.join(", ")
    )
}

/// The statement that finds the table which has the mapped one's name now. Where none has, that was only renamed.
fn find_mapped(shape: &Shape, site: &Site) -> String {
    let name = literal(&format!("{}.{}", shape.schema, shape.name));
    let find = format!("mapped := coalesce(to_regclass({name})::oid, mapped);");
    if shape.schema == site.schema {
        return find;
    }
    format!(
        "IF has_schema_privilege(to_regnamespace({})::oid, 'USAGE') THEN {find} END IF;",
        literal(&shape.schema)
    )
}

/// A shorter way for the usual update: one of the mapped table itself, by an ordinary session, with the log in its place.
/// The names are looked up only when the block is planned, and the server plans it anew when they may mean something
/// else. Rights can go without that, so they are asked about each time. It leaves `changed` NULL if anything is otherwise, and the longer way then decides.
fn usual_update(shape: &Shape, site: &Site, log: &str, [was, stays, changed]: [String; 3]) -> String {
    format!(
        "
  IF TG_OP = 'UPDATE' THEN
    BEGIN
      was := {was}; stays := {stays};
      changed := CASE WHEN TG_RELID = {mapped}::regclass AND has_table_privilege({log}::regclass, 'INSERT')
        AND has_schema_privilege({schema}::regnamespace, 'USAGE')
        AND current_setting('session_replication_role') <> 'replica' THEN {changed} END;
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
  END IF;",
        mapped = literal(&format!("{}.{}", shape.schema, shape.name)),
        log = literal(log),
        schema = literal(&site.schema),
    )
}

/// All of a body that stays the same when it is copied into another database.
pub fn without_site(body: &str) -> Vec<&str> {
    body.lines().filter(|line| !line.trim_start().starts_with(SITE)).collect()
}

/// An entry without keys, as after TRUNCATE, asks for a scan. Nothing is logged:
/// - without a log that morhub may write, as when a migration has dropped it, only the application's tables were copied,
///   or morhub's rights were taken away;
/// - for a table that only has the triggers: a copy from a dump, or one whose name another table has taken;
/// - for what replication writes to a copy of the database, where nobody would empty the log, and where its entries
///   would clash with those that are replicated.
pub fn function(table: &Table, shape: &Shape, site: &Site) -> Function {
    let changed = |old: &str, new: &str| {
        let mut changed = changed_columns(table, |_, column| {
            // Some types have no equality, and some collations ignore case.
            let exact =
                if matches!(column.class, Class::Text | Class::Other) { "::text COLLATE \"C\"" } else { "" };
            format!("{}{exact} IS DISTINCT FROM {}{exact}", field(new, column), field(old, column))
        });
        if shape.has_virtual_column {
            // An entry that names no column has the row compared.
            let nameless = literal(&Change::SEPARATOR.to_string());
            changed += &format!(" || CASE WHEN {new} *<> {old} THEN {nameless} ELSE '' END");
        }
        changed
    };
    let log = format!("{}.morhub_log", site.schema);
    let Moves { variables, before_row, before_logging, after_insert } =
        if shape.is_partitioned { Moves::of(table, &log) } else { Moves::default() };
    let of_update = |old: &str, new: &str| [key(table, old), key(table, new), changed(old, new)];
    let usual_update = if shape.is_partitioned {
        String::new()
    } else {
        usual_update(shape, site, &log, of_update("OLD", "NEW"))
    };
    let mut body = format!(
        "DECLARE was text[]; stays text[]; changed text;{variables}
BEGIN{before_row}
  IF current_setting('morhub.writing', true) = {type_name} AND pg_trigger_depth() = 1 THEN RETURN NULL; END IF;{usual_update}
  IF changed IS NULL THEN
  {SITE}CONSTANT oid := {state}; mapped oid := {id};
  BEGIN
    IF (CASE WHEN has_schema_privilege(to_regnamespace({schema})::oid, 'USAGE') THEN
        has_table_privilege(to_regclass({log_name})::oid, 'INSERT')
        AND (current_setting('session_replication_role') <> 'replica' OR site IN (0, to_regclass({state_name})::oid))
      END) IS NOT TRUE THEN RETURN NULL; END IF;
    {find_mapped}
    IF TG_RELID <> mapped AND pg_partition_root(TG_RELID)::oid IS DISTINCT FROM mapped THEN
      IF NOT EXISTS (WITH RECURSIVE line (member) AS (SELECT TG_RELID UNION SELECT inhparent FROM pg_inherits, line WHERE inhrelid = member)
        SELECT FROM line WHERE member = mapped) THEN RETURN NULL; END IF;
    END IF;{before_logging}
    IF TG_OP = 'UPDATE' THEN {update}
    ELSIF TG_OP = 'INSERT' THEN {insert}
    ELSIF TG_OP = 'DELETE' THEN {delete}
    END IF;
  END;
  END IF;
  IF changed IS DISTINCT FROM '' THEN
    INSERT INTO {log} (type, old_key, new_key, columns, time, unit)
    VALUES ({type_name}, was, stays, changed, {now}, txid_current()){after_insert};
  END IF;
  RETURN NULL;
END",
        state = site.state,
        id = shape.id,
        find_mapped = find_mapped(shape, site),
        schema = literal(&site.schema),
        log_name = literal(&log),
        state_name = literal(&format!("{}.morhub_state", site.schema)),
        update = assign(
            &["was", "stays", "changed"],
            |old, new| of_update(old, new).into(),
            "NULL"
        ),
        insert = assign(&["stays"], |_, new| vec![key(table, new)], "NULL"),
        delete = assign(&["was"], |old, _| vec![key(table, old)], "NULL"),
        type_name = literal(&table.type_name),
        now = Postgres::TYPES.now,
    );
    let settings = String::from_iter(settings(table, shape).iter().map(|setting| format!(" SET {setting}")));
    // A function is known by its body alone.
    if !settings.is_empty() {
        body += &format!(" --{settings}");
    }
    // Open sessions keep plans for the columns' old types until the function is replaced.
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
    before_row: String,
    before_logging: String,
    after_insert: String,
}

/// What a raised flag holds, so that it is good for one statement only.
const RAISED: &str = "(date_part('epoch', statement_timestamp()) * 1000000)::int8::text";

/// An expression for the name of a setting of the transaction. Triggers that write to the table get their own.
fn setting_name(table: &Table, what: &str, depth: &str) -> String {
    format!("'morhub.{what}_{}_' || {depth}", Digest::of(&table.type_name))
}

/// The condition of the trigger that is given an argument, for inserts and updates.
pub fn was_moving(table: &Table) -> String {
    let flag = setting_name(table, "moving", "pg_trigger_depth() + 1");
    format!(
        "CASE WHEN current_setting({flag}, true) = {RAISED} THEN set_config({flag}, '', true) = '' ELSE false END"
    )
}

impl Moves {
    fn of(table: &Table, log: &str) -> Self {
        let [flag, deleted] =
            ["moving", "deleted"].map(|what| setting_name(table, what, "pg_trigger_depth()"));
        let hash = |row: &str, column: &Column| {
            format!("hashtextextended({}::text COLLATE \"C\", 0)::text", field(row, column))
        };
        // The note of a delete is its entry's ID, and then a hash of each watched column.
        let note = |old: &str| {
            let hashes = table.columns[..table.watched_len].iter().map(|column| hash(old, column));
            format!("ARRAY[{}]", joined(hashes, ", "))
        };
        let changed =
            changed_columns(table, |at, _| format!("hashes[{}] IS DISTINCT FROM gone[{}]", at + 1, at + 2));
        let before_row = format!(
            "
  IF TG_WHEN = 'BEFORE' THEN
    {keys}
    IF was IS DISTINCT FROM stays THEN PERFORM set_config({flag}, {RAISED}, true); END IF;
    RETURN NEW;
  END IF;",
            keys = assign(&["was", "stays"], |old, new| vec![key(table, old), key(table, new)], "RETURN NEW")
        );
        let before_logging = format!(
            "
  IF TG_NARGS > 0 THEN
    IF TG_OP = 'UPDATE' THEN RETURN NULL; END IF;
    {arrival}
    BEGIN
      gone := current_setting({deleted})::text[]; entry := gone[1]::int8;
    EXCEPTION WHEN OTHERS THEN RETURN NULL;
    END;
    changed := {changed};
    UPDATE {log} SET new_key = stays, columns = changed WHERE id = entry AND unit = txid_current() AND new_key IS NULL;
    IF FOUND THEN PERFORM set_config({deleted}, 'moved', true); END IF;
    RETURN NULL;
  ELSIF TG_OP = 'INSERT' AND current_setting({deleted}, true) = 'moved' THEN
    PERFORM set_config({deleted}, '', true);
    RETURN NULL;
  END IF;",
            arrival = assign(&["stays", "hashes"], |_, new| vec![key(table, new), note(new)], "RETURN NULL")
        );
        let after_insert = format!(
            " RETURNING id INTO entry;
    IF TG_OP = 'DELETE' THEN
      {departure}
      PERFORM set_config({deleted}, (entry::text || hashes)::text, true);
    END IF",
            departure = assign(&["hashes"], |old, _| vec![note(old)], "RETURN NULL")
        );
        Self {
            variables: " gone text[]; hashes text[]; entry int8;",
            before_row,
            before_logging,
            after_insert,
        }
    }
}
