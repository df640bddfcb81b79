//! What writes need in SQLite. It counts the rows that a connection removes, by whatever trigger or foreign key.

use super::Sqlite;
use crate::Result;
use crate::connector::IdHabits;
use crate::connectors::sql::sources::Writes;
use crate::connectors::sql::{Execute, Removals, Statement, Syntax, Writing};
use crate::mapping::{Native, Table};
use rusqlite::Connection;
use rusqlite::hooks::Action;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, i64>>>);

impl Counters {
    pub fn attach(connection: &mut Connection) -> Result<Self> {
        let counters = Self::default();
        let Self(shared) = counters.clone();
        connection.update_hook(Some(move |action, _: &str, table: &str, _| {
            if action == Action::SQLITE_DELETE && !table.starts_with("morhub_") {
                *shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(table.to_owned())
                    .or_default() += 1;
            }
        }))?;
        Ok(counters)
    }
}

impl Writing for Sqlite {
    const ID_HABITS: IdHabits = IdHabits::SQLITE;

    /// A table's own ON CONFLICT REPLACE would silently delete another row. Overriding it also overrides the
    /// policies inside the application's triggers, so that is done only where needed.
    fn conflict_policy(&mut self, table: &Table) -> Result<&'static str> {
        let sql = "SELECT 1 FROM sqlite_schema WHERE name = ? AND sql LIKE '%CONFLICT%'";
        for name in table.relations() {
            if !self.query(Statement::with(sql, &[name]))?.is_empty() {
                return Ok("OR ABORT");
            }
        }
        Ok("")
    }

    fn removals(&mut self, _: &Table) -> Result<Removals> {
        let mut counts = self.removed.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let sources =
            self.query("SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND name NOT GLOB 'morhub_*'")?;
        if sources.is_empty() {
            return Ok(Removals::ByTable(counts));
        }
        let mut losing = HashSet::new();
        let mut emptied = HashSet::new();
        for source in sources.into_iter().flatten() {
            let writes = Writes::of(&source.into_text());
            losing.extend(writes.deletes);
            emptied.extend(writes.empties);
        }
        for row in self.query("SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main'")? {
            let [name, kind, without_rowid] = Native::columns(row);
            let name = name.into_text();
            let kind = kind.into_text();
            let lower = name.to_lowercase();
            if kind == "shadow" {
                // It holds the insides of a virtual table, such as a search index.
                counts.remove(&name);
            } else if kind == "table"
                && (emptied.contains(&lower) || without_rowid.is_true() && losing.contains(&lower))
            {
                // SQLite does not call the hook for these.
                let size = self.query(format!("SELECT count(*) FROM {}", Sqlite::quote(&name)))?;
                counts.insert(name, -size.iter().flatten().find_map(Native::integer).unwrap_or(0));
            }
        }
        Ok(Removals::ByTable(counts))
    }
}
