//! An application: a database that is used through SQL and knows nothing of morhub.

use super::{PATIENCE, tick, wait_until};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use std::path::Path;
use std::time::SystemTime;

#[derive(Clone, Copy)]
pub enum Engine {
    Sqlite,
}

pub struct App {
    connection: Connection,
    url: String,
}

impl App {
    /// Opens the database called `name`, making it if need be.
    pub fn open(engine: Engine, folder: &Path, name: &str) -> Self {
        let Engine::Sqlite = engine;
        let connection = Connection::open(folder.join(format!("{name}.db"))).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection.execute_batch("pragma foreign_keys = on; pragma synchronous = off").unwrap();
        Self { connection, url: format!("sqlite://{name}.db") }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs statements, in which `{id}` is the type of an auto-numbered key and `{bytes}` that of binary
    /// data. Whatever any application does next is later by the clock.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        let sql = sql.replace("{id}", "integer primary key").replace("{bytes}", "blob");
        if let Err(error) = self.connection.execute_batch(&sql) {
            panic!("{error}: {sql}");
        }
        tick();
    }

    /// Each row as its values with `|` between them. NULL is `null`, and bytes are in hexadecimal.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let mut statement = self.connection.prepare(sql).unwrap();
        let width = statement.column_count();
        let line = |row: &rusqlite::Row| {
            Ok(Vec::from_iter((0..width).map(|at| text(row.get_ref_unwrap(at)))).join("|"))
        };
        statement.query_map([], line).unwrap().map(Result::unwrap).collect()
    }

    pub fn count(&self, table: &str) -> usize {
        self.rows(&format!("select count(*) from {table}"))[0].parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &[&str]) {
        wait_until(&format!("`{sql}` gives {expected:?}"), || self.rows(sql) == expected);
    }

    /// Makes a trigger that sets columns of the row at each `event`, which is `insert` or `update`.
    /// The expressions see that row as `new`, and the table's key must be `id`.
    pub fn trigger(&self, table: &str, event: &str, set: &[(&str, &str)]) {
        let set = Vec::from_iter(set.iter().map(|(column, value)| format!("{column} = {value}"))).join(", ");
        self.execute(&format!(
            "create trigger {table}_{event} after {event} on {table}
             begin update {table} set {set} where id = new.id; end"
        ));
    }

    pub fn drop_trigger(&self, table: &str, event: &str) {
        self.execute(&format!("drop trigger {table}_{event}"));
    }

    /// Makes a column of an empty table a foreign key to `parent`, which may refer back to it.
    pub fn add_reference(&self, table: &str, column: &str, parent: &str) {
        let sql = self.rows(&format!("select sql from sqlite_schema where name = '{table}'")).remove(0);
        let open = sql.strip_suffix(')').unwrap();
        self.execute(&format!(
            "drop table {table}; {open}, foreign key ({column}) references {parent} (id))"
        ));
    }

    /// Puts the clock that dates this application's edits ahead, or behind.
    pub fn skew_clock(&self, seconds: i32) {
        let now = move || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + f64::from(seconds);
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
        self.connection
            .create_scalar_function("julianday", 1, flags, move |_| Ok(now() / 86_400.0 + 2_440_587.5))
            .unwrap();
    }

    /// Every row of the application's own tables, each after its table's name.
    pub fn dump(&self) -> Vec<String> {
        let tables = self.rows(
            "select name from sqlite_schema
             where type = 'table' and name not glob 'morhub_*' and name not glob 'sqlite_*'",
        );
        let rows = |table: &String| {
            let rows = self.rows(&format!("select * from \"{}\"", table.replace('"', "\"\"")));
            Vec::from_iter(rows.iter().map(|row| format!("{table}: {row}")))
        };
        tables.iter().flat_map(rows).collect()
    }
}

fn text(value: ValueRef) -> String {
    match value {
        ValueRef::Null => "null".to_owned(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
    }
}
