//! The local SQLite file of a remote system: the adapter's state tables, the copy of the rows, and **facts**, which
//! are the named values that a source keeps for itself.

use super::document;
use crate::connector::{
    Cause, Entries, Entry, OwnTables, Put, Refusal, StateTable, Transactions, Which, Write, Written,
};
use crate::connectors::sql::{Execute, Introspect, Sql, entries};
use crate::connectors::sqlite::Sqlite;
use crate::mapping::{Table, native_id};
use crate::state::Former;
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::{NativeId, RecordId, Value, to_json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use tempfile::NamedTempFile;

const PAGE: usize = 1000;

pub struct Local {
    pub tables: Sql<Sqlite>,
    /// The open transaction has changed the copy or a fact.
    is_dirty: bool,
    /// The temporary file that stands in for the adapter's in a dry run.
    scratch: Option<NamedTempFile>,
}

#[derive(PartialEq)]
enum Effect {
    Changed,
    Unchanged,
}

fn unwritable(error: std::io::Error) -> Error {
    Error::Unavailable(format!("cannot write the adapter's state ({error})"))
}

/// Opens a file that has `table`, making both if need be; or a database in memory. What is deleted is overwritten.
pub fn open_private(file: Option<&Path>, table: StateTable) -> Result<Sql<Sqlite>> {
    let mut db = match file {
        Some(file) => {
            if let Some(folder) = file.parent() {
                DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unwritable)?;
            }
            // Closing a file ends every lock that this process has on it, so one that is there is left to SQLite.
            if !file.exists() {
                File::options().create(true).append(true).mode(0o600).open(file).map_err(unwritable)?;
            }
            Sqlite::open(file)?
        }
        None => Sqlite::new(rusqlite::Connection::open_in_memory()?)?,
    };
    db.script("PRAGMA secure_delete = ON")?;
    if db.table_names()?.iter().all(|name| name != table.name()) {
        for sql in entries::create::<Sqlite>(table) {
            db.script(&sql)?;
        }
    }
    Ok(Sql::new(db))
}

impl Local {
    pub fn open(file: Option<&Path>) -> Result<Self> {
        Ok(Self { tables: open_private(file, StateTable::Rows)?, is_dirty: false, scratch: None })
    }

    pub fn scratch(&mut self) -> Result<Self> {
        let file = NamedTempFile::new().map_err(unwritable)?;
        self.tables.db.copy_into(file.path())?;
        let mut copy = Self::open(Some(file.path()))?;
        copy.tables.db.script("PRAGMA synchronous = OFF")?;
        Ok(Self { scratch: Some(file), ..copy })
    }

    /// Whether this is a scratch copy, so that nothing else may be changed.
    pub fn is_dry_run(&self) -> bool {
        self.scratch.is_some()
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    pub fn commit(&mut self) -> Result<()> {
        self.is_dirty = false;
        self.tables.commit()
    }

    pub fn roll_back(&mut self) -> Result<()> {
        self.is_dirty = false;
        self.tables.roll_back()
    }

    pub fn clear(&mut self) -> Result<()> {
        self.tables.drop_own_tables()?;
        Ok(self.tables.db.script(&format!("DELETE FROM {}", StateTable::Rows.name()))?)
    }

    /// Writes an entry, unless it is there already as it is.
    fn put_entry(&mut self, name: String, body: String) -> Result<Effect> {
        let present =
            self.tables.read_entries(StateTable::Rows, Which::Named(std::slice::from_ref(&name)))?;
        if present.iter().any(|entry| entry.body == body.as_bytes()) {
            return Ok(Effect::Unchanged);
        }
        self.is_dirty = true;
        self.tables.write_entries(
            StateTable::Rows,
            Put::Either,
            vec![Entry { name, body: body.into_bytes(), ..Entry::default() }],
        )?;
        Ok(Effect::Changed)
    }

    /// The entries whose names start with `prefix`, without it.
    fn entries_after<T: DeserializeOwned>(
        &mut self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, T)>> {
        let entries =
            self.tables.read_entries(StateTable::Rows, Which::AfterName(&[prefix, after].concat(), limit))?;
        let own = entries.iter().map_while(|entry| Some((entry.name.strip_prefix(prefix)?, &entry.body)));
        own.map(|(name, body)| Ok((name.to_owned(), serde_json::from_slice(body)?))).collect()
    }

    /// A fact's name starts with `~` in its table, which sorts it after every row.
    pub fn remember(&mut self, fact: &str, value: &impl Serialize) -> Result<()> {
        self.put_entry(format!("~{fact}"), to_json(value))?;
        Ok(())
    }

    pub fn recall<T: DeserializeOwned>(&mut self, fact: &str) -> Result<Option<T>> {
        let entry = self.tables.read_entries(StateTable::Rows, Which::Named(&[format!("~{fact}")]))?.pop();
        Ok(entry.map(|entry| serde_json::from_slice(&entry.body)).transpose()?)
    }

    pub fn recall_all<T: DeserializeOwned>(&mut self, prefix: &str) -> Result<Vec<(String, T)>> {
        let prefix = format!("~{prefix}");
        let mut facts: Vec<(String, T)> = Vec::new();
        // The state table gives what comes after the last of them too, so it is asked for little at first.
        loop {
            let limit = facts.len() + 4;
            let page = self.entries_after(&prefix, facts.last().map_or("", |(name, _)| name), limit)?;
            let is_last = page.len() < limit;
            facts.extend(page);
            if is_last {
                return Ok(facts);
            }
        }
    }

    pub fn forget(&mut self, fact: &str) -> Result<()> {
        self.is_dirty = true;
        self.tables.remove_entries(StateTable::Rows, vec![format!("~{fact}")])
    }

    pub fn version(&mut self, table: &Table) -> Result<i64> {
        Ok(self.recall(&format!("version {}", table.type_name))?.unwrap_or(0))
    }

    /// How many of the system's rows had no key when they were last fetched.
    pub fn keyless(&mut self, table: &Table) -> Result<i64> {
        Ok(self.recall(&format!("keyless {}", table.type_name))?.unwrap_or(0))
    }

    pub fn set_keyless(&mut self, table: &Table, count: usize) -> Result<()> {
        self.remember(&format!("keyless {}", table.type_name), &count)
    }

    /// Keeps or removes a row.
    pub fn put(&mut self, table: &Table, id: &NativeId, document: Option<&Value>) -> Result<()> {
        let effect = match document {
            Some(document) => self.put_entry(table.entry_name(id), to_json(document))?,
            None => {
                self.tables.remove_entries(StateTable::Rows, vec![table.entry_name(id)])?;
                Effect::Changed
            }
        };
        if effect == Effect::Changed {
            let version = self.version(table)? + 1;
            self.remember(&format!("version {}", table.type_name), &version)?;
        }
        Ok(())
    }

    pub fn document(&mut self, table: &Table, id: &NativeId) -> Result<Option<Value>> {
        Ok(self.documents(table, std::slice::from_ref(id))?.remove(id))
    }

    pub fn documents(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Value>> {
        let entries = self.tables.read_entries(
            StateTable::Rows,
            Which::Named(&Vec::from_iter(ids.iter().map(|id| table.entry_name(id)))),
        )?;
        entries
            .iter()
            .map(|entry| {
                Ok((table.id_in(&entry.name).unwrap_or_default(), serde_json::from_slice(&entry.body)?))
            })
            .collect()
    }

    /// The whole row that a record had until morhub deleted it, if that is still saved.
    pub fn saved_row(&mut self, record: RecordId) -> Result<Option<Value>> {
        let former =
            self.tables.read_entries(StateTable::Formers, Which::Named(&[record.to_string()]))?.pop();
        let Some(former) = former else { return Ok(None) };
        let Some(name) = serde_json::from_slice::<Former>(&former.body)?.1 else { return Ok(None) };
        let Some(saved) = self.tables.read_entries(StateTable::Saved, Which::Named(&[name]))?.pop() else {
            return Ok(None);
        };
        Ok(serde_json::from_slice::<Value>(&saved.body).ok().and_then(|saved| saved.get("row").cloned()))
    }

    pub fn page(
        &mut self,
        type_name: &str,
        after: Option<&NativeId>,
        limit: usize,
    ) -> Result<Vec<(NativeId, Value)>> {
        let entries =
            self.entries_after::<Value>(&format!("{type_name}/"), after.map_or("", |id| &id.0), limit)?;
        Ok(entries.into_iter().map(|(id, document)| (NativeId(id), document)).collect())
    }

    pub fn each(
        &mut self,
        type_name: &str,
        mut visit: impl FnMut(NativeId, Value) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.page(type_name, after.as_ref(), PAGE)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(last.clone());
            for (id, document) in page {
                visit(id, document)?;
            }
        }
    }

    /// Makes a write in the copy alone. A new row that is given no key gets its record's ID.
    pub fn write_in_copy(&mut self, table: &Table, write: &Write) -> Result<Written> {
        let (old, cells) = match write {
            Write::Insert(_, cells) => (None, cells),
            Write::Update(key, cells) => (native_id(key), cells),
            Write::Delete(key) => {
                self.put(table, &native_id(key).unwrap_or_default(), None)?;
                return Ok(Ok(key.clone()));
            }
        };
        let mut row = match &old {
            Some(id) => self.document(table, id)?.unwrap_or_default(),
            None => Value::Null,
        };
        if let Write::Insert(record, _) = write {
            for column in table.key() {
                document::place(&mut row, &column.name, (*record).into());
            }
        }
        let row = document::with_values(row, &document::values(table, cells, |_| None));
        let key = document::key(table, &row);
        let Some(id) = native_id(&key).filter(|id| !id.0.is_empty()) else {
            return Ok(Err(Refusal { cause: Cause::Missing, message: "its key would be empty".into() }));
        };
        if old.as_ref() != Some(&id) {
            if self.document(table, &id)?.is_some() {
                return Ok(Err(Refusal { cause: Cause::Unique, message: "another row has its key".into() }));
            }
            if let Some(old) = &old {
                self.put(table, old, None)?;
            }
        }
        self.put(table, &id, Some(&row))?;
        Ok(Ok(key))
    }
}
