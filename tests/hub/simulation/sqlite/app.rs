//! Three unlike applications, and the audit triggers through which the oracle sees every write to them.

use crate::simulation::cluster::new_database;
use crate::simulation::trace::Clock;
use morhub_schemas::Value;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OptionalExtension};

pub const SYSTEMS: [&str; 3] = ["picky", "rounding", "unique"];
/// Refuses some values of `a`, and has a default for `b`.
pub const PICKY: usize = 0;
/// Rounds `b` down to tens, in a trigger.
pub const ROUNDING: usize = 1;
/// Has a unique `name`, so that REPLACE can remove a row without firing a trigger.
pub const UNIQUE: usize = 2;

pub const TYPES: [&str; 2] = ["org", "person"];
pub const FIELDS: [&str; 5] = ["name", "a", "b", "org", "boss"];
pub const A: usize = 1;
pub const B: usize = 2;
/// The fields from here on are references.
pub const ORG: usize = 3;
pub const BOSS: usize = 4;
pub const DEFAULT: i64 = 1;

pub fn config(brake: bool, polled: Option<usize>) -> String {
    let system = |system| {
        let name = SYSTEMS[system];
        let brake = if brake { "{ rows = 1, share = 0.1 }" } else { "false" };
        let capture = if polled == Some(system) { "poll" } else { "trigger" };
        format!(
            "[systems.{name}]
             url = 'sqlite://{name}'
             map.org = {{ brake = {brake}, capture = '{capture}', table = 'org', fields = {{ name = 'name', a = 'a' }} }}
             map.person = {{ brake = {brake}, capture = '{capture}', table = 'person', fields = {{ name = 'name', a = 'a', b = 'b', org = 'org', boss = 'boss' }} }}\n"
        )
    };
    "[types.org]
     match = [['name']]
     properties = { name = 'string', a = 'integer' }
     [types.person]
     match = [['name']]
     properties = { name = 'string', a = 'integer', b = 'integer', org.ref = 'org', boss.ref = 'person' }\n"
        .to_owned()
        + &String::from_iter((0..SYSTEMS.len()).map(system))
}

/// A name is the match key, and its first letter gives its type.
pub fn table_of(name: &str) -> &'static str {
    TYPES[usize::from(!name.starts_with('o'))]
}

pub fn stored(system: usize, field: usize, value: &Value) -> Value {
    match value.as_i64() {
        Some(number) if (system, field) == (ROUNDING, B) => (number - number % 10).into(),
        _ => value.clone(),
    }
}

pub fn is_refused(system: usize, field: usize, value: &Value) -> bool {
    (system, field) == (PICKY, A) && value.as_i64().is_some_and(|number| number % 70 == 3)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// In the order of [`FIELDS`]. A reference is given as its parent's name.
    pub values: [Value; FIELDS.len()],
    /// The same, as the columns hold them.
    pub columns: [Value; FIELDS.len()],
}

impl Row {
    pub fn name(&self) -> &str {
        self.values[0].as_str().unwrap()
    }
}

#[derive(Clone, Debug)]
pub enum Write {
    Insert,
    /// The fields whose columns changed.
    Update(Vec<usize>),
    Delete,
}

pub struct App {
    address: String,
    clock: Clock,
    skew: i64,
    db: Connection,
}

/// The SQL for a [`Row`].
fn row_sql(table: &str, row: &str) -> String {
    if table == "org" {
        return vec![format!("json_array({row}.name, {row}.a, NULL, NULL, NULL)"); 2].join(", ");
    }
    let plain = format!("{row}.name, {row}.a, {row}.b");
    format!(
        "json_array({plain}, (SELECT name FROM org WHERE id = {row}.org),
             iif({row}.boss = {row}.id, {row}.name, (SELECT name FROM person WHERE id = {row}.boss))),
         json_array({plain}, {row}.org, {row}.boss)"
    )
}

fn read_row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    let array = |at| row.get(at).map(|text: String| serde_json::from_str(&text).unwrap());
    Ok(Row { values: array(0)?, columns: array(1)? })
}

fn schema(system: usize) -> String {
    let only = |owner, sql| if system == owner { sql } else { "" };
    let shared = format!(
        "id INTEGER PRIMARY KEY, name TEXT {}, a INTEGER {}",
        only(UNIQUE, "UNIQUE"),
        only(PICKY, "CHECK (a % 70 <> 3)")
    );
    let mut sql = format!(
        "CREATE TABLE org ({shared});
         CREATE TABLE person ({shared}, b INTEGER {}, org INTEGER REFERENCES org ON UPDATE CASCADE,
             boss INTEGER REFERENCES person ON UPDATE CASCADE);
         CREATE TABLE audit (row, columns, event, changed);",
        only(PICKY, "DEFAULT 1")
    );
    for (table, fields) in [("org", A..=A), ("person", A..=BOSS)] {
        let changed = fields.map(|at| format!("iif(NEW.{0} IS OLD.{0}, '', {at})", FIELDS[at]));
        let changed = format!("'' || {}", Vec::from_iter(changed).join(" || "));
        // The oracle does its own rounding, so it is shown the value as written.
        let unrounded = if table == "org" { "" } else { only(ROUNDING, "WHEN ifnull(OLD.b, 0) % 10 = 0") };
        for (event, when, row, changed) in
            [("insert", "", "NEW", "''"), ("update", unrounded, "NEW", &changed), ("delete", "", "OLD", "''")]
        {
            // REPLACE under a new ID deletes the row with that name, and fires no trigger for it.
            let replaced = format!(
                "INSERT INTO audit SELECT {}, 'delete', '' FROM {table} r WHERE r.name = NEW.name AND r.id <> NEW.id;",
                row_sql(table, "r")
            );
            let replaced = if (system, event) == (UNIQUE, "insert") { &replaced } else { "" };
            sql += &format!(
                "CREATE TRIGGER audit_{table}_{event} BEFORE {event} ON {table} {when}
                 BEGIN {replaced} INSERT INTO audit VALUES ({}, '{event}', {changed}); END;",
                row_sql(table, row)
            );
        }
    }
    for event in ["insert", "update"].into_iter().filter(|_| system == ROUNDING) {
        sql += &format!(
            "CREATE TRIGGER round_{event} AFTER {event} ON person WHEN NEW.b % 10 <> 0
             BEGIN UPDATE person SET b = b - b % 10 WHERE id = NEW.id; END;"
        );
    }
    sql
}

pub fn connect(address: &str, clock: Clock, skew: i64) -> Connection {
    let db = Connection::open(address).unwrap();
    db.create_scalar_function("julianday", 1, FunctionFlags::SQLITE_INNOCUOUS, move |_| {
        Ok((clock.now() + skew) as f64 / 86_400_000.0 + 2_440_587.5)
    })
    .unwrap();
    db.pragma_update(None, "foreign_keys", true).unwrap();
    db
}

impl App {
    pub fn new(system: usize, clock: Clock, skew: i64) -> Self {
        let address = new_database();
        let db = connect(&address, clock.clone(), skew);
        db.execute_batch(&schema(system)).unwrap();
        Self { address, clock, skew, db }
    }

    /// A database of its own with all that this one holds.
    pub fn copy(&self) -> Self {
        let (address, clock) = (new_database(), self.clock.clone());
        let db = connect(&address, clock.clone(), self.skew);
        self.db.execute("VACUUM INTO ?", [&address]).unwrap();
        Self { address, clock, skew: self.skew, db }
    }

    pub fn connect(&self) -> Connection {
        connect(&self.address, self.clock.clone(), self.skew)
    }

    /// Runs statements as one transaction. False if a constraint refused them.
    pub fn run(&self, sql: &str) -> bool {
        let transaction = self.db.unchecked_transaction().unwrap();
        match self.db.execute_batch(sql).and_then(|()| transaction.commit()) {
            Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation) => {
                false
            }
            done => done.map(|()| true).unwrap(),
        }
    }

    pub fn id_of(&self, name: &str) -> Option<i64> {
        let sql = format!("SELECT id FROM {} WHERE name = ?", table_of(name));
        self.db.query_row(&sql, [name], |row| row.get(0)).optional().unwrap()
    }

    pub fn rows(&self, table: &str) -> Vec<(i64, Row)> {
        let sql = format!("SELECT {}, id FROM {table} r ORDER BY id", row_sql(table, "r"));
        let mut statement = self.db.prepare_cached(&sql).unwrap();
        statement
            .query_map([], |row| Ok((row.get(2)?, read_row(row)?)))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// The writes since the last call, whoever made them.
    pub fn take_writes(&self) -> Vec<(Write, Row)> {
        let mut statement = self.db.prepare_cached("SELECT * FROM audit ORDER BY rowid").unwrap();
        let write = |row: &rusqlite::Row| {
            let changed = row.get::<_, String>(3)?.bytes().map(|digit| usize::from(digit - b'0')).collect();
            let write = match row.get::<_, String>(2)?.as_str() {
                "insert" => Write::Insert,
                "update" => Write::Update(changed),
                _ => Write::Delete,
            };
            Ok((write, read_row(row)?))
        };
        let writes = Vec::from_iter(statement.query_map([], write).unwrap().map(Result::unwrap));
        if !writes.is_empty() {
            self.db.execute("DELETE FROM audit", []).unwrap();
        }
        writes
    }
}
