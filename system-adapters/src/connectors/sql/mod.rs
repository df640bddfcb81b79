//! The connector for SQL databases. What differs between them is in a [`Dialect`].

mod cascades;
mod catalogue;
mod dialect;
mod dry_run;
mod encoding;
pub mod entries;
mod installation;
mod journal;
mod links;
pub mod login;
mod meter;
mod pieces;
mod read;
mod returned;
mod rows;
mod select;
pub mod server;
pub mod sources;
pub mod staging;
mod state_tables;
mod statement;
pub mod views;
mod write;

pub use dialect::{
    Alteration, Dialect, Execute, FileCopy, Introspect, Purpose, Removals, Role, Syntax, TableFile, Transact,
    TriggerPlan, Triggers, Types, Verb, Writing, in_list, is_spared, joined, key_in_json, literal,
    void_entries,
};
pub use pieces::Pieces;
pub use state_tables::remove_indexes;
pub use statement::{Done, Fault, Param, Statement};

use crate::Result;
use crate::connector::{
    Blocker, Cascades, Catalogue, ChangeLog, Changes, Connector, Freshness, IdHabits, Installer, Links,
    Locks, Meter, Rows, Savepoints, Schema, Staging, Timestamps, Transactions, Usage,
};
use crate::joins::{self, LockedRows};
use crate::mapping::joins::all_parts;
use crate::mapping::{Description, Row, Table};
use journal::{Journal, Room};
use meter::Gauge;
use morhub_schemas::{Digest, NativeId};
use returned::Returned;
use std::path::Path;
use std::time::{Duration, Instant};
use write::{Spellings, Writer};

pub struct Sql<D> {
    pub db: D,
    spellings: Spellings,
    /// The schema's version, and until when it is believed.
    schema: Option<(Digest, Instant)>,
    /// How often a view has shown one key twice. That counts as a change of the schema, like the loss of a unique index.
    twins_met: u64,
    /// The table whose lock has last kept its triggers from being changed.
    contended: Option<String>,
    gauge: Gauge,
    returned: Returned,
    locked: LockedRows,
    journals: Vec<Journal>,
    in_transaction: bool,
}

impl<D: Dialect> Sql<D> {
    pub fn boxed(db: D) -> Box<dyn Connector>
    where
        D: 'static,
    {
        Box::new(Self::new(db))
    }

    pub fn new(db: D) -> Self {
        Self::with_indexes(db, None)
    }

    /// It keeps the indexes of its journals beside `state_file`, if one is given.
    pub fn with_indexes(db: D, state_file: Option<&Path>) -> Self {
        Self {
            db,
            spellings: Spellings::default(),
            schema: None,
            twins_met: 0,
            contended: None,
            gauge: Gauge::default(),
            returned: Returned::default(),
            locked: LockedRows::default(),
            journals: state_tables::journals::<D>(state_file),
            in_transaction: false,
        }
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.in_transaction = true;
        self.db.begin_snapshot()
    }

    fn forget_transaction(&mut self) {
        self.in_transaction = false;
        self.locked = LockedRows::default();
        self.returned.clear();
        self.gauge.limit_reads(usize::MAX);
    }

    fn roll_back_journals(&mut self) {
        for journal in &mut self.journals {
            journal.roll_back();
        }
    }

    /// Lends the connector and its list of locked rows apart.
    fn with_locked<T>(&mut self, work: impl FnOnce(&mut Self, &mut LockedRows) -> T) -> T {
        let mut locked = std::mem::take(&mut self.locked);
        let outcome = work(self, &mut locked);
        self.locked = locked;
        outcome
    }

    fn writer(&mut self) -> Writer<'_, D> {
        self.returned.clear();
        Writer::new(&mut self.db, &mut self.spellings, &mut self.gauge)
    }
}

impl<D: Dialect> Connector for Sql<D> {
    fn id_habits(&self) -> IdHabits {
        D::ID_HABITS
    }

    fn copy_for_dry_run(&mut self, tables: &[Table], file: &Path) -> Result<Box<dyn Connector>> {
        dry_run::copy(self, tables, file)
    }

    fn change_log(&mut self) -> Option<&mut dyn ChangeLog> {
        Some(self)
    }

    fn installer(&mut self) -> Option<&mut dyn Installer> {
        Some(self)
    }

    fn timestamps(&mut self) -> Option<&mut dyn Timestamps> {
        Some(self)
    }

    fn staging(&mut self) -> Option<&mut dyn Staging> {
        Some(self)
    }

    fn savepoints(&mut self) -> Option<&mut dyn Savepoints> {
        Some(self)
    }

    fn locks(&mut self) -> Option<&mut dyn Locks> {
        Some(self)
    }

    fn meter(&mut self) -> Option<&mut dyn Meter> {
        Some(self)
    }

    fn cascades(&mut self) -> Option<&mut dyn Cascades> {
        Some(self)
    }

    fn catalogue(&mut self) -> Option<&mut dyn Catalogue> {
        Some(self)
    }

    fn links(&mut self) -> Option<&mut dyn Links> {
        Some(self)
    }
}

impl<D: Dialect> Schema for Sql<D> {
    fn table_names(&mut self) -> Result<Vec<String>> {
        let mut names = self.db.table_names()?;
        names.retain(|name| !name.starts_with("morhub_"));
        Ok(names)
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        let Some(mut description) = self.db.describe(table)? else { return Ok(None) };
        views::note_unwatched(&mut self.db, &mut description)?;
        Ok(Some(description))
    }

    fn schema_version(&mut self, tables: &[Table], freshness: Freshness) -> Result<Digest> {
        let started = Instant::now();
        if let Some((version, believed_until)) = self.schema
            && freshness == Freshness::Recent
            && !D::EXCLUSIVE
            && started < believed_until
        {
            return Ok(version);
        }
        let version = Digest::of(&(self.db.schema_version(&all_parts(tables))?, self.twins_met));
        // Reading the catalogue takes at most half a percent of the adapter's time.
        self.schema = Some((version, started + Duration::from_secs(1).max(started.elapsed() * 200)));
        Ok(version)
    }
}

impl<D: Dialect> Transactions for Sql<D> {
    fn is_exclusive(&self) -> bool {
        D::EXCLUSIVE
    }

    fn begin(&mut self) -> Result<()> {
        self.gauge = Gauge::default();
        self.returned.clear();
        self.roll_back_journals();
        self.in_transaction = true;
        self.db.begin()
    }

    fn commit(&mut self) -> Result<()> {
        self.forget_transaction();
        if let Err(error) = self.db.commit() {
            self.roll_back_journals();
            return Err(error);
        }
        for journal in &mut self.journals {
            if journal.commit() == Room::ToBeReclaimed {
                self.db.reclaim_room(journal.table().name());
            }
        }
        Ok(())
    }

    fn roll_back(&mut self) -> Result<()> {
        self.forget_transaction();
        self.roll_back_journals();
        self.db.roll_back()
    }
}

impl<D: Dialect> Savepoints for Sql<D> {
    fn open(&mut self) -> Result<()> {
        self.db.open_savepoint()
    }

    fn release(&mut self) -> Result<()> {
        self.db.release_savepoint()
    }

    fn undo(&mut self) -> Result<()> {
        self.returned.clear();
        for journal in &mut self.journals {
            journal.look_again();
        }
        self.db.undo_savepoint()
    }
}

impl<D: Dialect> Meter for Sql<D> {
    fn set_deadline(&mut self, time_left: Option<Duration>) {
        if self.db.is_shared() {
            self.gauge.set_deadline(time_left);
        }
    }

    fn limit_reads(&mut self, bytes: usize) {
        self.gauge.limit_reads(bytes);
    }

    fn usage(&self) -> Usage {
        self.gauge.usage()
    }
}

impl<D: Dialect> Locks for Sql<D> {
    fn lock_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<Vec<Row>> {
        if let Some(joins) = &table.joins {
            return self.with_locked(|db, locked| joins::lock_rows(db, table, joins, ids, locked));
        }
        let key = table.key_places();
        if table.view.is_none() {
            return read::rows(&mut self.db, &mut self.gauge, table, &key, ids, D::LOCK);
        }
        // A second row with the same key may have been passed over as locked, so they are read once more.
        let locked = read::keys(&mut self.db, table, ids, D::LOCK)?;
        self.rows(table, &key, &Vec::from_iter(locked.iter().filter_map(|row| table.id_of(row))))
    }

    fn blocker(&mut self, tables: &[String]) -> Result<Blocker> {
        let suspects = if self.contended.is_some() { self.contended.as_slice() } else { tables };
        let mut blocker = self.db.blocker(suspects)?;
        // SQLite locks only whole files.
        if !D::EXCLUSIVE
            && blocker.table.is_none()
            && let [only] = suspects
        {
            blocker.table = Some(only.clone());
        }
        Ok(blocker)
    }

    fn is_building_index(&mut self) -> Result<bool> {
        self.db.is_building_index()
    }

    fn must_give_way(&mut self) -> Result<bool> {
        self.db.must_give_way()
    }
}

impl<D: Dialect> ChangeLog for Sql<D> {
    fn has_changes(&mut self) -> Result<bool> {
        Ok(!self.db.query("SELECT id FROM morhub_log ORDER BY id LIMIT 1")?.is_empty())
    }

    fn take_changes(&mut self, limit: usize) -> Result<Changes> {
        let list = self.db.take_changes(limit)?;
        // The application may have made a trigger since the schema was last looked at.
        if list.iter().any(|change| change.own) {
            self.returned.clear();
        }
        // A trigger's entry commits with its row, so this log never lags.
        Ok(Changes { is_drained: list.len() < limit, list })
    }

    fn edition(&mut self) -> Result<Option<Digest>> {
        self.db.log_edition()
    }
}
