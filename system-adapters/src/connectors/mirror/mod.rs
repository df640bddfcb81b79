//! The connector for systems that are not databases. It keeps a copy of their rows in a local SQLite file, together
//! with the adapter's state tables, and the engine polls that copy like any table. A [`Source`] does the rest.

pub mod document;
mod local;
mod schema;

pub use local::{Local, open_private};

use crate::connector::{
    Connector, Entries, Entry, Fetched, Freshness, IdHabits, OwnTables, Put, Remnant, Remote, Review, Rows,
    Schema, StateTable, Transactions, Which, Write, Written,
};
use crate::mapping::{Description, Native, Reference, Row, Table, native_id};
use crate::{Error, Result};
use foldhash::{HashMap, HashSet};
use morhub_schemas::config::Config;
use morhub_schemas::{Digest, NativeId, RecordId, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What a kind of system must supply. While `local.is_dry_run()`, it changes nothing outside `local`.
pub trait Source: Send {
    /// See [`Remote::fetch`]. The version is filled in afterwards.
    fn fetch(&mut self, table: &Table, local: &mut Local) -> Result<Option<Fetched>>;
    /// Makes a write in the system, and puts what came of it into the copy.
    fn write(&mut self, table: &Table, write: &Write, local: &mut Local) -> Result<Written>;
    /// Is told the `path` of every map, before anything else.
    fn learn_paths(&mut self, _paths: &[&String]) {}
    /// See [`Remote::review`].
    fn review(&mut self, _tables: &[Table], _local: &mut Local) -> Result<Review> {
        Ok(Review::default())
    }
    /// See [`Remote::forget_doubt`].
    fn forget_doubt(&mut self, _: RecordId, _: &mut Local) -> Result<()> {
        Ok(())
    }
    /// See [`Remote::note_erasure`].
    fn note_erasure(&mut self, _: &Table, _: RecordId, _rows: &[NativeId], _: &mut Local) -> Result<()> {
        Ok(())
    }
    /// See [`Remote::remnants`].
    fn remnants(&mut self, _: &Table, _: RecordId, _: &mut Local) -> Result<Option<Vec<Remnant>>> {
        Ok(Some(Vec::new()))
    }
    /// See [`Remote::may_be_backup`].
    fn may_be_backup(&mut self, _tables: &[Table], _local: &mut Local) -> Result<bool> {
        Ok(false)
    }
    /// See [`Remote::is_review_due`].
    fn is_review_due(&self) -> bool {
        false
    }
    /// The local transaction has begun, or ended.
    fn follow_transaction(&mut self, _boundary: Boundary) -> Result<()> {
        Ok(())
    }
    /// A second source for the same system, which starts with no state of its own.
    fn for_dry_run(&self) -> Result<Box<dyn Source>>;
}

#[derive(Clone, Copy)]
pub enum Boundary {
    Begun,
    Committed,
    RolledBack,
}

pub struct Mirror {
    source: Box<dyn Source>,
    local: Local,
    /// By path.
    descriptions: BTreeMap<String, Description>,
    file: PathBuf,
    /// The first transaction is to make the file. Until then the copy is in memory.
    is_unmade: bool,
}

impl Mirror {
    pub fn open(mut source: Box<dyn Source>, config: &Config, system: &str, file: &Path) -> Result<Self> {
        let is_unmade = !file.exists();
        let local = Local::open(if is_unmade { None } else { Some(file) })?;
        let descriptions = schema::describe(config, system);
        source.learn_paths(&Vec::from_iter(descriptions.keys()));
        Ok(Self { source, local, descriptions, file: file.to_owned(), is_unmade })
    }

    fn tell_source(&mut self, boundary: Boundary) -> Result<()> {
        if self.local.is_dry_run() { Ok(()) } else { self.source.follow_transaction(boundary) }
    }

    /// The rows that pass `test`, by a walk through the whole copy.
    fn select(&mut self, table: &Table, test: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        self.local.each(&table.type_name, |_, document| {
            if test(&document) {
                found.push(document);
            }
            Ok(())
        })?;
        Ok(found)
    }
}

impl Remote for Mirror {
    fn fetch(&mut self, table: &Table) -> Result<Option<Fetched>> {
        let fetched = self.source.fetch(table, &mut self.local)?;
        let version = self.local.version(table)?;
        Ok(fetched.map(|fetched| Fetched { version, ..fetched }))
    }

    fn only_look(&mut self) -> Result<()> {
        self.local = self.local.scratch()?;
        self.is_unmade = false;
        Ok(())
    }

    fn is_review_due(&self) -> bool {
        self.source.is_review_due()
    }

    fn review(&mut self, tables: &[Table]) -> Result<Review> {
        self.source.review(tables, &mut self.local)
    }

    fn forget_doubt(&mut self, record: RecordId) -> Result<()> {
        self.source.forget_doubt(record, &mut self.local)
    }

    fn note_erasure(&mut self, table: &Table, record: RecordId, rows: &[NativeId]) -> Result<()> {
        self.source.note_erasure(table, record, rows, &mut self.local)
    }

    fn remnants(&mut self, table: &Table, record: RecordId) -> Result<Option<Vec<Remnant>>> {
        if self.local.is_dry_run() {
            return Ok(Some(Vec::new()));
        }
        self.source.remnants(table, record, &mut self.local)
    }

    fn file(&self) -> &Path {
        &self.file
    }

    fn may_be_backup(&mut self, tables: &[Table]) -> Result<bool> {
        self.source.may_be_backup(tables, &mut self.local)
    }

    fn is_dirty(&self) -> bool {
        self.local.is_dirty()
    }
}

impl Connector for Mirror {
    /// The copy is a SQLite file, but the remote system gives out the IDs.
    fn id_habits(&self) -> IdHabits {
        IdHabits { reuses_highest: false, ..IdHabits::SQLITE }
    }

    fn copy_for_dry_run(&mut self, _: &[Table], _: &Path) -> Result<Box<dyn Connector>> {
        let source = self.source.for_dry_run()?;
        let descriptions = self.descriptions.clone();
        Ok(Box::new(Self {
            source,
            local: self.local.scratch()?,
            descriptions,
            file: self.file.clone(),
            is_unmade: false,
        }))
    }

    fn remote(&mut self) -> Option<&mut dyn Remote> {
        Some(self)
    }
}

impl Schema for Mirror {
    fn table_names(&mut self) -> Result<Vec<String>> {
        Ok(self.descriptions.keys().cloned().collect())
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        Ok(self.descriptions.get(table).cloned())
    }

    /// Its columns are those that the configuration names, and that does not change while the adapter runs.
    fn schema_version(&mut self, _: &[Table], _: Freshness) -> Result<Digest> {
        Ok(Digest::default())
    }
}

impl Transactions for Mirror {
    fn is_exclusive(&self) -> bool {
        true
    }

    fn begin(&mut self) -> Result<()> {
        if self.is_unmade {
            self.local = Local::open(Some(&self.file))?;
            self.is_unmade = false;
        }
        self.local.tables.begin()?;
        self.tell_source(Boundary::Begun)
    }

    fn commit(&mut self) -> Result<()> {
        self.local.commit()?;
        self.tell_source(Boundary::Committed)
    }

    fn roll_back(&mut self) -> Result<()> {
        self.local.roll_back()?;
        self.tell_source(Boundary::RolledBack)
    }
}

impl Rows for Mirror {
    fn rows(&mut self, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<Row>> {
        let documents = if by.iter().copied().eq(0..table.key_len) {
            self.local.documents(table, ids)?.into_values().collect()
        } else {
            let ids = HashSet::<&NativeId>::from_iter(ids);
            let id_in = |row: Row| native_id(&Vec::from_iter(by.iter().map(|at| row[*at].clone())));
            self.select(table, |document| {
                id_in(document::row(table, document)).is_some_and(|id| ids.contains(&id))
            })?
        };
        Ok(documents.iter().map(|document| document::row(table, document)).collect())
    }

    fn keys(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Row>> {
        let page = self.local.page(&table.type_name, after.and_then(native_id).as_ref(), limit)?;
        Ok(page.iter().map(|(_, document)| document::key(table, document)).collect())
    }

    fn count_keyless(&mut self, table: &Table) -> Result<i64> {
        self.local.keyless(table)
    }

    fn whole_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Value>> {
        self.local.documents(table, ids)
    }

    fn referred_to(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashSet<NativeId>> {
        let wanted = HashSet::<&NativeId>::from_iter(ids);
        let mut referred = HashSet::default();
        let child = self.descriptions.get(&reference.table).ok_or(Error::Again)?;
        if ids.is_empty() {
            return Ok(referred);
        }
        for type_name in &child.watched_as {
            self.local.each(type_name, |own, document| {
                let parent = reference.columns.first().and_then(|column| document::pick(&document, column));
                let parent = parent.and_then(|value| native_id(&[Native::from_value(value)]));
                referred.extend(parent.filter(|parent| {
                    wanted.contains(parent) && (*type_name != table.type_name || *parent != own)
                }));
                Ok(())
            })?;
        }
        Ok(referred)
    }

    fn write(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        let write = |write| {
            if self.local.is_dry_run() {
                self.local.write_in_copy(table, write)
            } else {
                self.source.write(table, write, &mut self.local)
            }
        };
        writes.iter().map(write).collect()
    }
}

impl OwnTables for Mirror {
    fn missing_state_tables(&mut self) -> Result<Vec<StateTable>> {
        self.local.tables.missing_state_tables()
    }

    fn create_state_tables(&mut self) -> Result<()> {
        self.local.tables.create_state_tables()
    }

    fn drop_own_tables(&mut self) -> Result<()> {
        self.local.clear()
    }
}

impl Entries for Mirror {
    fn read_entries(&mut self, table: StateTable, which: Which) -> Result<Vec<Entry>> {
        self.local.tables.read_entries(table, which)
    }

    fn write_entries(&mut self, table: StateTable, put: Put, entries: Vec<Entry>) -> Result<()> {
        self.local.tables.write_entries(table, put, entries)
    }

    fn remove_entries(&mut self, table: StateTable, names: Vec<String>) -> Result<()> {
        self.local.tables.remove_entries(table, names)
    }

    fn trim_entries(&mut self, table: StateTable, last: &str) -> Result<()> {
        self.local.tables.trim_entries(table, last)
    }

    fn max_name_bytes(&self) -> Option<usize> {
        self.local.tables.max_name_bytes()
    }
}
