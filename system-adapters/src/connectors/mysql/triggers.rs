//! The triggers that fill the change log, and reading it back.

use super::session::Server;
use super::{MySql, locks};
use crate::Result;
use crate::connector::{Change, Together};
use crate::connectors::sql::{
    Alteration, Execute, Fault, Introspect, Role, Statement, Syntax, TriggerPlan, Triggers, is_spared,
    joined, key_in_json, void_entries,
};
use crate::mapping::{Class, Column, EVENTS, Native, Row, Table, type_of_trigger};
use morhub_schemas::{Digest, Timestamp, to_json};
use std::collections::BTreeMap;
use std::time::Duration;

impl Triggers for MySql {
    fn plan_triggers(&mut self, tables: &[Table], spared: &[String]) -> Result<TriggerPlan> {
        plan(self, tables, spared)
    }

    /// Transactions commit out of order, so exactly the entries that are read are removed; and by their index, since a
    /// scan would run into the locks on those that are not committed.
    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        let entries = oldest_entries(self, limit)?;
        for ids in Self::lists(entries.iter().map(|entry| entry[0].clone()).collect()) {
            self.query(entries_removal(&self.server, ids))?;
        }
        Ok(entries.into_iter().map(change).collect())
    }

    fn peek_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        Ok(oldest_entries(self, limit)?.into_iter().map(change).collect())
    }

    fn alter(&mut self, sql: &str, patience: Duration) -> Result<(), Fault> {
        locks::alter(self, sql, patience)
    }

    fn cautions(&mut self, tables: &[Table]) -> Result<Vec<String>> {
        cautions(self, tables)
    }
}

/// The statement that removes these entries of the log. For a list after `IN`, MySQL may walk the whole index, but
/// in a join it looks each one up.
fn entries_removal(server: &Server, ids: Vec<Native>) -> Statement {
    const LOG: &str = "morhub_log l FORCE INDEX (PRIMARY)";
    if server.is_mariadb {
        let id_column = Column { class: Class::Number, ..Column::default() };
        let mut statement = Statement::default();
        let test = MySql::one_of(&mut statement, "l.id", &id_column, ids);
        statement.sql = format!("DELETE l FROM {LOG} WHERE {test}");
        return statement;
    }
    let taken = "JSON_TABLE(CONVERT(? USING utf8mb4), '$[*]' COLUMNS (id BIGINT PATH '$')) taken";
    let ids = to_json(&Vec::from_iter(ids.iter().map(Native::integer)));
    Statement::with(format!("DELETE l FROM {taken} STRAIGHT_JOIN {LOG} ON l.id = taken.id"), &[&ids])
}

/// Text in a form that no SQL mode reads otherwise.
fn literal(text: &str) -> String {
    format!("CONVERT(X'{}' USING utf8mb4)", hex::encode(text))
}

/// Columns are named only inside a block that catches errors, so that dropping one never fails the application's
/// write. Nor does a log that is missing (error 1146), or that MariaDB takes for being in use under `LOCK TABLES` (1442).
/// The label tells later whether the trigger is still this one, however the server reprints it.
fn body(table: &Table, event: &str) -> (String, String) {
    let field = |row: &str, column: &Column| format!("{row}.{}", MySql::quote(&column.name));
    let key = |row| {
        let part = |column: &Column| match column.class {
            Class::Bytes => format!("LOWER(HEX({}))", field(row, column)),
            _ => {
                format!("CONVERT({} USING utf8mb4)", MySql::selected(&field(row, column), column, Role::Key))
            }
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
    let old = format!("SET was = {};", key("OLD"));
    let new = format!("SET stays = {};", key("NEW"));
    let steps = match event {
        "insert" => new,
        "delete" => old,
        _ => format!("{old} {new} SET changed_columns = CONCAT({});", joined(changed, ", ")),
    };
    let block = format!(
        "BEGIN
  DECLARE was, stays, changed_columns TEXT CHARACTER SET utf8mb4;
  DECLARE EXIT HANDLER FOR 1146, 1442 BEGIN END;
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

/// One of morhub's triggers as the database has it.
struct Installed {
    table: String,
    body: String,
    /// It runs as morhub's present user. With one that the server lacks, it fails every write.
    has_own_definer: bool,
}

/// By name.
fn installed(db: &mut MySql) -> Result<BTreeMap<String, Installed>> {
    let sql = "SELECT trigger_name, event_object_table, action_statement, definer = CURRENT_USER()
        FROM information_schema.triggers WHERE event_object_schema = DATABASE()";
    let mut triggers = BTreeMap::new();
    for row in db.query(sql)? {
        let [name, table, body, has_own_definer] = Native::columns(row);
        let trigger = Installed {
            table: table.into_text(),
            body: body.into_text(),
            has_own_definer: has_own_definer.is_true(),
        };
        triggers.insert(name.into_text(), trigger);
    }
    triggers.retain(|name, _| type_of_trigger(name).is_some());
    Ok(triggers)
}

fn removal(name: &str, trigger: &Installed) -> Alteration {
    Alteration::on(&trigger.table, vec![format!("DROP TRIGGER IF EXISTS {}", MySql::quote(name))])
}

fn plan(db: &mut MySql, tables: &[Table], spared: &[String]) -> Result<TriggerPlan> {
    let mut plan = TriggerPlan::default();
    let lost_log = db.table_names()?.iter().all(|name| name != "morhub_log");
    if lost_log {
        let serial = MySql::TYPES.serial;
        let options = MySql::TYPES.options;
        let columns = "type VARCHAR(64), old_key TEXT, new_key TEXT, `columns` TEXT, micros BIGINT, session BIGINT UNSIGNED";
        let create = format!("CREATE TABLE morhub_log (id {serial}, {columns}) {options}");
        plan.additions.push(Alteration::own(vec![create]));
    }
    let mut found = installed(db)?;
    for table in tables {
        if !table.is_triggered() {
            plan.gaps.push(false);
            continue;
        }
        let before = plan.additions.len();
        let is_astray = |name: &String, trigger: &mut Installed| {
            type_of_trigger(name) == Some(&table.type_name) && trigger.table != table.name
        };
        for (name, trigger) in found.extract_if(.., is_astray) {
            let mut removal = removal(&name, &trigger);
            // The entries are voided before the drop too, since dropping a trigger commits, and a crash could follow.
            if !lost_log {
                removal.statements.insert(0, void_entries::<MySql>(&table.type_name));
                removal.statements.push(void_entries::<MySql>(&table.type_name));
            }
            plan.additions.push(removal);
        }
        for event in EVENTS {
            let name = table.trigger_name(event);
            let (label, block) = body(table, event);
            match found.remove(&name) {
                Some(old) if old.body.starts_with(&label) && old.has_own_definer => {
                    continue;
                }
                Some(old) => plan.additions.push(removal(&name, &old)),
                None => {}
            }
            let quoted = MySql::quote(&name);
            let on = db.table(&table.name);
            let create =
                format!("CREATE TRIGGER {quoted} AFTER {event} ON {on} FOR EACH ROW {label}: {block}");
            plan.additions.push(Alteration::on(&table.name, vec![create]));
        }
        plan.gaps.push(lost_log || plan.additions.len() > before);
    }
    found.retain(|name, _| type_of_trigger(name).is_none_or(|type_name| !is_spared(spared, type_name)));
    plan.removals.extend(found.iter().map(|(name, trigger)| removal(name, trigger)));
    plan.additions.push(Alteration::own(Vec::from_iter(super::fulltext::plan(db)?)));
    Ok(plan)
}

fn cautions(db: &mut MySql, tables: &[Table]) -> Result<Vec<String>> {
    let facts = db.query("SELECT DATABASE(), CURRENT_USER()")?.pop().unwrap_or_default();
    let [database, user] = Native::columns(facts).map(Native::into_text);
    let mut cautions = vec![format!(
        "if a table in another database has a foreign key to a mapped table of {database}, grant morhub SELECT on it; the \
         server hides that key otherwise, and morhub's deletes would cascade through it unasked"
    )];
    if tables.iter().any(Table::is_triggered) {
        cautions.push(
            "if morhub_log is dropped, writes under `LOCK TABLES` fail until the hub has run; make dumps of data \
             with `--skip-add-locks` for that case"
                .to_owned(),
        );
        cautions.push(
            "a table that has triggers cannot be moved to another database, and tools that refuse such tables will \
             refuse the mapped ones; stop the hub and drop morhub's triggers first. Its next start makes them again"
                .to_owned(),
        );
        cautions.push(format!(
            "morhub's triggers run as {user}. Only an administrator can load a dump that has them, and a mapped table \
             takes no writes on a server where that user is missing or has lost its rights. Dump with \
             `--skip-triggers`, or make the user there; `morhub uninstall --force`, as any user with TRIGGER and DROP, \
             frees such a database. `capture = \"poll\"` needs no triggers"
        ));
    }
    Ok(cautions)
}

fn oldest_entries(db: &mut MySql, limit: usize) -> Result<Vec<Row>> {
    db.query(format!(
        "SELECT id, type, old_key, new_key, `columns`, micros, session, session = CONNECTION_ID() FROM morhub_log ORDER BY id LIMIT {limit}"
    ))
}

fn change(entry: Row) -> Change {
    let [_, type_name, old, new, columns, micros, session, own] = Native::columns(entry);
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
}
