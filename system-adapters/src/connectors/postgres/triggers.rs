//! The triggers that fill the change log, and reading it back.
//!
//! A trigger never changes: all that depends on the map is in its function. So it is made once,
//! and dropping the function, which its owner may do, removes it from a table that is someone else's.

use super::function::{Function, Shape, Site, function, was_moving, without_site};
use super::rights::{Home, Owner};
use super::{Postgres, publications, rights, sequences};
use crate::Result;
use crate::connector::{Change, Together};
use crate::connectors::sql::{
    Alteration, Execute, Fault, Statement, Syntax, TriggerPlan, Triggers, is_spared, key_in_json, literal,
};
use crate::mapping::{Native, Row, Table};
use morhub_schemas::{Digest, Timestamp};
use std::collections::BTreeMap;
use std::time::Duration;

/// The table $1 and all that inherit from it, itself first.
const FAMILY: &str = "WITH RECURSIVE family (oid) AS (
        SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    )
    SELECT oid::regclass::text, relkind::text, relispartition, pg_has_role(relowner, 'USAGE'),
        has_table_privilege(oid, 'TRIGGER') AND has_schema_privilege(relnamespace, 'USAGE')
    FROM family JOIN pg_class USING (oid) WHERE relpersistence <> 't' ORDER BY oid <> $1::regclass, oid";

impl Triggers for Postgres {
    fn plan_triggers(&mut self, tables: &[Table], spared: &[String]) -> Result<TriggerPlan> {
        plan(self, tables, spared)
    }

    /// Transactions commit out of order, so exactly the entries that are read are removed.
    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        let columns = log_columns(self);
        let oldest = format!("SELECT ctid FROM morhub_log ORDER BY id LIMIT {limit}");
        let rows = self
            .query(format!("DELETE FROM morhub_log WHERE ctid = ANY(ARRAY({oldest})) RETURNING {columns}"))?;
        self.dead_entries.note(rows.len(), limit);
        Ok(changes(rows))
    }

    fn peek_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        let columns = log_columns(self);
        Ok(changes(self.query(format!("SELECT {columns} FROM morhub_log ORDER BY id LIMIT {limit}"))?))
    }

    /// Changes when the log may have been emptied or out of the triggers' reach: by TRUNCATE, a change of rights, or a new name.
    fn log_edition(&mut self) -> Result<Option<Digest>> {
        let sql = "SELECT concat_ws(' ', relfilenode, c.xmin, n.xmin) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = to_regclass('morhub_log')";
        Ok(self.query(sql)?.first().map(Digest::of))
    }

    fn alter(&mut self, sql: &str, patience: Duration) -> Result<(), Fault> {
        self.script(&format!("SET LOCAL lock_timeout = {}; {sql}", patience.as_millis()))
    }

    fn drop_statements(&mut self, tables: &[&str]) -> Result<Vec<String>> {
        rights::removal(self, tables)
    }

    fn restrict_rights(&mut self, tables: &[Table]) -> Result<()> {
        rights::restrict(self, tables)
    }

    fn objection(&mut self) -> Result<Option<String>> {
        publications::objection(self)
    }

    fn cautions(&mut self, tables: &[Table]) -> Result<Vec<String>> {
        let mut cautions = rights::cautions(self, tables)?;
        for table in tables {
            cautions.extend(sequences::cautions(self, table)?);
        }
        Ok(cautions)
    }

    fn advice_after_install(&mut self, tables: &[Table]) -> Result<Vec<String>> {
        advice(self, tables)
    }
}

/// A table whose rows a query of the mapped one gives.
struct Member {
    name: String,
    is_partitioned: bool,
    is_partition: bool,
    /// morhub may alter it, as its owner may.
    is_own: bool,
    takes_triggers: bool,
}

fn family(db: &mut Postgres, table: &str) -> Result<Vec<Member>> {
    let member = |row| {
        let [name, kind, is_partition, is_own, may_trigger] = Native::columns(row);
        let kind = kind.into_text();
        Member {
            name: name.into_text(),
            is_partitioned: kind == "p",
            is_partition: is_partition.is_true(),
            is_own: is_own.is_true(),
            takes_triggers: kind == "r" && may_trigger.is_true(),
        }
    };
    Ok(db.query(Statement::with(FAMILY, &[table]))?.into_iter().map(member).collect())
}

fn is_partitioned(family: &[Member]) -> bool {
    family.first().is_some_and(|mapped| mapped.is_partitioned)
}

/// Whether a table's rows can change unseen. A partition or heir can be truncated, attached or detached without any
/// trigger. And a session that acts as a replica fires only the triggers that the table's owner has enabled always.
pub fn is_blind(db: &mut Postgres, table: &str) -> Result<bool> {
    match &family(db, table)?[..] {
        // On a table of its own, morhub is about to enable them so.
        [only] if !only.is_partitioned => Ok(!only.is_own && !fires_always(db, table)?),
        _ => Ok(true),
    }
}

fn fires_always(db: &mut Postgres, table: &str) -> Result<bool> {
    let sql = "SELECT bool_and(tgenabled = 'A') FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE tgrelid = $1::regclass AND starts_with(p.proname, 'morhub_')";
    db.query_truth(Statement::with(sql, &[table]))
}

fn advice(db: &mut Postgres, tables: &[Table]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for table in tables.iter().filter(|table| table.is_triggered()) {
        let has_unwatched_heir =
            family(db, &table.name)?.iter().skip(1).any(|heir| !heir.is_partition && !heir.takes_triggers);
        if has_unwatched_heir || !fires_always(db, &table.name)? {
            names.push(table.name.as_str());
        }
    }
    if names.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![format!(
        "writes to {} by replication, or through a table that inherits, may be found only by the next scan; have the \
         owner run what `morhub grants` prints once more",
        names.join(", ")
    )])
}

fn shape(db: &mut Postgres, table: &Table, family: &[Member]) -> Result<Shape> {
    let sql = "SELECT attname::text FROM pg_attribute WHERE attrelid = $1::regclass AND attgenerated = 'v'";
    let names = Vec::from_iter(
        db.query(Statement::with(sql, &[&table.name]))?.into_iter().flatten().map(Native::into_text),
    );
    let sql = "SELECT relnamespace::regnamespace::text, quote_ident(relname), oid::int8 FROM pg_class WHERE oid = $1::regclass";
    let [schema, name, id] =
        Native::columns(db.query(Statement::with(sql, &[&table.name]))?.pop().unwrap_or_default());
    Ok(Shape {
        schema: schema.into_text(),
        name: name.into_text(),
        id: id.integer().unwrap_or(0),
        is_partitioned: is_partitioned(family),
        has_virtual_column: table.columns[..table.watched_len]
            .iter()
            .any(|column| names.contains(&column.name)),
    })
}

/// A trigger by its table and its name.
type Place = (String, String);

/// One of morhub's functions as the database has it.
#[derive(Default)]
struct Installed {
    body: String,
    owner: Owner,
    /// When each of its triggers fires: `O` ordinarily, `A` always, and otherwise not for the application. The copies
    /// that partitions have are left out.
    triggers: BTreeMap<Place, String>,
}

/// By type.
fn installed(db: &mut Postgres, home: &Home) -> Result<BTreeMap<String, Installed>> {
    let sql = format!(
        "SELECT substr(proname, 8), prosrc, pg_has_role(proowner, 'USAGE')::text, tgrelid::regclass::text, tgname::text,
            tgenabled::text
        FROM pg_proc p LEFT JOIN pg_trigger ON tgfoid = p.oid AND tgparentid = 0
        WHERE pronamespace = {} AND starts_with(proname, 'morhub_') AND prorettype = 'trigger'::regtype",
        home.schema_id()
    );
    let mut functions = BTreeMap::<String, Installed>::new();
    for row in db.query(sql)? {
        let [type_name, body, is_own, table, name, fires] = Native::columns(row).map(Native::into_text);
        let function = functions.entry(type_name).or_default();
        function.body = body;
        function.owner = if is_own == "false" { Owner::Other } else { Owner::Morhub };
        if !name.is_empty() {
            function.triggers.insert((table, name), fires);
        }
    }
    Ok(functions)
}

impl Installed {
    fn removal(&self, home: &Home, type_name: &str) -> String {
        home.drop_function(&format!("morhub_{type_name}"), self.owner)
    }
}

/// The statement that makes each trigger that a table needs. Triggers fire in the order of their names.
fn wanted(table: &Table, family: &[Member], function: &str) -> BTreeMap<Place, String> {
    let mut triggers = BTreeMap::new();
    let mut add = |on: &str, name: String, events: &str, each: &str, argument: &str| {
        let quoted = Postgres::quote(&name);
        let sql = format!(
            "CREATE TRIGGER {quoted} {events} ON {on} FOR EACH {each} EXECUTE FUNCTION {function}({argument})"
        );
        triggers.insert((on.to_owned(), name), sql);
    };
    // Partitions get their parent's triggers by themselves, and heirs do not.
    let heirs = family.iter().skip(1).filter(|heir| !heir.is_partition && heir.takes_triggers);
    for on in [&table.name].into_iter().chain(heirs.map(|heir| &heir.name)) {
        add(on, table.trigger_name("row"), "AFTER INSERT OR UPDATE OR DELETE", "ROW", "");
        add(on, table.trigger_name("all"), "AFTER TRUNCATE", "STATEMENT", "");
    }
    if is_partitioned(family) {
        // It must see the row as the application's own triggers leave it.
        add(&table.name, format!("zz_{}", table.trigger_name("move")), "BEFORE UPDATE", "ROW", "");
        let each = format!("ROW WHEN ({})", was_moving(table));
        add(&table.name, table.trigger_name("moved"), "AFTER INSERT OR UPDATE", &each, "'moved'");
    }
    triggers
}

struct Repair {
    statements: Vec<String>,
    /// Changes may have been missed.
    is_gap: bool,
}

/// What leaves a table with its function and triggers.
fn mend(db: &mut Postgres, table: &Table, home: &Home, site: &Site, mut found: Installed) -> Result<Repair> {
    let name = format!("{}.{}", home.schema, Postgres::quote(&format!("morhub_{}", table.type_name)));
    let family = family(db, &table.name)?;
    let shape = shape(db, table, &family)?;
    let Function { body, settings } = function(table, &shape, site);
    let wanted = wanted(table, &family, &name);
    let is_sound =
        |(place, fires): (&Place, &String)| wanted.contains_key(place) && (fires == "O" || fires == "A");
    let are_sound = found.triggers.iter().all(is_sound);
    let is_gap =
        !are_sound || found.triggers.len() < wanted.len() || without_site(&found.body) != without_site(&body);
    let mut statements = Vec::new();
    if !are_sound || (found.owner == Owner::Other && (is_gap || found.body != body)) {
        statements.push(found.removal(home, &table.type_name));
        found = Installed::default();
    }
    if found.body != body {
        statements.push(format!(
            "CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp{settings} AS {};
             REVOKE ALL ON FUNCTION {name}() FROM PUBLIC",
            literal(&body)
        ));
    }
    statements.extend(
        wanted.iter().filter(|(place, _)| !found.triggers.contains_key(place)).map(|(_, sql)| sql.clone()),
    );
    if family.iter().all(|member| member.is_own) {
        for place in wanted.keys().filter(|place| found.triggers.get(place).is_none_or(|fires| fires != "A"))
        {
            statements.push(format!(
                "ALTER TABLE {} ENABLE ALWAYS TRIGGER {}",
                place.0,
                Postgres::quote(&place.1)
            ));
        }
    }
    Ok(Repair { statements, is_gap })
}

fn plan(db: &mut Postgres, tables: &[Table], spared: &[String]) -> Result<TriggerPlan> {
    let home = Home::find(db)?;
    let facts = "SELECT to_regclass('morhub_state')::int8, to_regclass('morhub_log') IS NULL";
    let [state, lost_log] = Native::columns(db.query(facts)?.pop().unwrap_or_default());
    let site = Site { schema: home.schema.clone(), state: state.integer().unwrap_or(0) };
    let mut plan = TriggerPlan::default();
    if lost_log.is_true() {
        let columns = "type text, old_key text[], new_key text[], columns text, time bigint, unit bigint";
        let create =
            format!("CREATE TABLE {}.morhub_log (id {}, {columns})", home.schema, Postgres::TYPES.serial);
        plan.additions.push(Alteration::own(vec![create]));
    }
    plan.additions.push(Alteration::own(home.plan_reclaim(db)?));
    let mut found = installed(db, &home)?;
    for table in tables {
        if !table.is_triggered() {
            plan.gaps.push(false);
            continue;
        }
        let installed = found.remove(&table.type_name).unwrap_or_default();
        let Repair { statements, is_gap } = mend(db, table, &home, &site, installed)?;
        plan.additions.push(Alteration::on(&table.name, statements));
        plan.gaps.push(is_gap || lost_log.is_true());
    }
    for (type_name, function) in found.iter().filter(|(type_name, _)| !is_spared(spared, type_name)) {
        let table = function.triggers.keys().next().map(|(table, _)| table.clone());
        plan.removals.push(Alteration { table, statements: vec![function.removal(&home, type_name)] });
    }
    Ok(plan)
}

/// What to select from the change log for [`changes`].
fn log_columns(db: &Postgres) -> String {
    let [old, new] =
        ["to_json(old_key)::text", "to_json(new_key)::text"].map(|key| match db.is_unsendable(key) {
            Some(is_unsendable) => format!("CASE WHEN {is_unsendable} THEN '[null]' ELSE {key} END"),
            None => key.to_owned(),
        });
    format!("id, type, {old}, {new}, columns, time, unit, unit = txid_current_if_assigned()")
}

fn changes(mut rows: Vec<Row>) -> Vec<Change> {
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
    rows.into_iter().map(change).collect()
}
