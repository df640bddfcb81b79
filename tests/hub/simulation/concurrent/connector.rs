//! The connector for a modelled database. Before each of its calls, the application may run statements of its own.

use super::database::{Database, Lock, LogEntry, Session, Transaction};
use super::row::{Cells, Place, Row};
use super::schema::{self, Column, Server};
use super::site::{SharedSite, Site};
use super::state_tables::StateTables;
use crate::simulation::cluster::Disk;
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Digest, NativeId, Timestamp, Value};
use morhub_system_adapters::connector::{
    Blocker, Cascades, Cause, Change, ChangeLog, Changes, Connector, Count, Dependents, Depth, Entries,
    Entry, Freshness, Installed, Installer, Locks, OwnTables, Permit, Put, Refusal, Rows, Savepoints, Schema,
    StateTable, Transactions, Which, Write, Written,
};
use morhub_system_adapters::mapping::{self, Description, Native, Reference, Table, native_id};
use morhub_system_adapters::{Error, Result};
use std::sync::MutexGuard;
use std::time::Duration;

const MORHUB: Session = Session::Morhub;

pub struct Connection {
    site: SharedSite,
    system: usize,
    disk: Disk,
    is_lost: bool,
    /// As the open transaction sees them.
    state: StateTables,
    savepoints: Vec<(Transaction, StateTables)>,
}

impl Connection {
    pub fn new(site: SharedSite, system: usize, disk: Disk) -> Self {
        let state = site.lock().state_tables[system].clone();
        Self { site, system, disk, is_lost: false, state, savepoints: Vec::new() }
    }

    /// Begins a call. The application gets its turn first, and a failing connection may be lost.
    fn call(&mut self) -> Result<MutexGuard<'_, Site>> {
        let mut site = self.site.lock();
        site.interrupt(self.system);
        self.is_lost |= self.disk.is_failing() && site.is_unlucky(10);
        if self.is_lost {
            return Err(Error::Unavailable("the connection is lost".into()));
        }
        Ok(site)
    }

    fn statement<T>(&mut self, run: impl FnOnce(&mut Database) -> T) -> Result<T> {
        let system = self.system;
        Ok(run(&mut self.call()?.databases[system]))
    }

    /// Each write is a statement of its own. Also returns how many rows cascades removed.
    fn write_each(&mut self, table: &Table, writes: &[Write]) -> Result<(Vec<Written>, usize)> {
        let mut outcomes = Vec::new();
        let mut cascaded = 0;
        for write in writes {
            let outcome = self.statement(|db| {
                db.begin_statement(MORHUB);
                let place = run_write(db, table, write, &mut cascaded)?;
                Ok(key_of(db, place))
            })?;
            outcomes.push(outcome.map_err(|cause| Refusal { cause, message: format!("{cause:?}") }));
        }
        Ok((outcomes, cascaded))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.site.lock().databases[self.system].roll_back(MORHUB);
    }
}

fn modelled(table: &Table) -> schema::Table {
    schema::Table::named(&table.name).unwrap()
}

fn key_of(db: &Database, place: Place) -> Vec<Native> {
    db.layout.key(place.table).spell(place.key)
}

fn id_of(db: &Database, place: Place) -> NativeId {
    native_id(&key_of(db, place)).unwrap()
}

fn place_of(db: &Database, table: &Table, key: &[Native]) -> Option<Place> {
    let table = modelled(table);
    Some(Place { table, key: db.layout.key(table).number_in(key)? })
}

/// The rows that morhub sees under these IDs.
fn rows_with_ids(db: &mut Database, table: &Table, ids: &[NativeId]) -> Vec<Row> {
    let key = |id: &NativeId| Some(Vec::from_iter(id.parts(table.key_len)?.into_iter().map(Native::Text)));
    let places = Vec::from_iter(ids.iter().filter_map(|id| place_of(db, table, &key(id)?)));
    let rows = places.iter().filter_map(|place| db.row(MORHUB, *place).cloned()).collect();
    if !places.is_empty() {
        db.in_focus = places;
    }
    rows
}

/// The first columns of a row, in the order that the adapter has given them.
fn columns_of(db: &Database, table: &Table, row: &Row, count: usize) -> mapping::Row {
    let others = table.columns[table.key_len..count].iter();
    let others = others.map(|column| row.cells[Column::named(&column.name).unwrap()].clone());
    key_of(db, row.place).into_iter().chain(others).collect()
}

fn run_write(db: &mut Database, table: &Table, write: &Write, cascaded: &mut usize) -> Result<Place, Cause> {
    match write {
        Write::Insert(_, given) => {
            let mut cells = Cells::default();
            cells[Column::Gone] = Native::Integer(0);
            let key = assign(table, given, &mut cells);
            let place = place_of(db, table, &key).unwrap_or_else(|| db.next_key(modelled(table)));
            db.insert(MORHUB, place, cells)?;
            Ok(place)
        }
        Write::Update(key, given) => {
            let place = place_of(db, table, key).ok_or(Cause::Other)?;
            let mut cells = db.row(MORHUB, place).ok_or(Cause::Other)?.cells.clone();
            assert_eq!(assign(table, given, &mut cells), [], "no key is mapped");
            db.update(MORHUB, place, cells)?;
            Ok(place)
        }
        Write::Delete(key) => {
            let place = place_of(db, table, key).ok_or(Cause::Other)?;
            *cascaded += db.delete(MORHUB, place)?;
            Ok(place)
        }
    }
}

/// Puts the given values into `cells`, and returns those that are for the key.
fn assign(table: &Table, given: &mapping::Cells, cells: &mut Cells) -> Vec<Native> {
    let mut key = Vec::new();
    for (at, cell) in given {
        let column = &table.columns[*at];
        let mut value = cell.clone().into_value().expect("no column needs a time or a next number");
        if column.range.is_some() {
            value = value.integer().map_or(Native::Null, Native::Integer);
        }
        match Column::named(&column.name) {
            Some(column) => cells[column] = value,
            None => key.push(value),
        }
    }
    key
}

impl Connector for Connection {
    fn change_log(&mut self) -> Option<&mut dyn ChangeLog> {
        Some(self)
    }

    fn installer(&mut self) -> Option<&mut dyn Installer> {
        Some(self)
    }

    fn savepoints(&mut self) -> Option<&mut dyn Savepoints> {
        Some(self)
    }

    fn locks(&mut self) -> Option<&mut dyn Locks> {
        Some(self)
    }

    fn cascades(&mut self) -> Option<&mut dyn Cascades> {
        Some(self)
    }
}

impl Schema for Connection {
    fn table_names(&mut self) -> Result<Vec<String>> {
        Ok(schema::Table::ALL.map(|table| table.name().to_owned()).into())
    }

    fn describe(&mut self, name: &str) -> Result<Option<Description>> {
        self.statement(|db| {
            let description = db.layout.describe(schema::Table::named(name)?);
            let watched_as = if db.has_triggers { vec![name.to_owned()] } else { Vec::new() };
            Some(Description { watched_as, ..description })
        })
    }

    fn schema_version(&mut self, _: &[Table], _: Freshness) -> Result<Digest> {
        self.statement(|db| Digest::of(&db.has_triggers))
    }
}

impl Transactions for Connection {
    fn is_exclusive(&self) -> bool {
        false
    }

    fn begin(&mut self) -> Result<()> {
        self.statement(|db| db.begin_statement(MORHUB))
    }

    fn commit(&mut self) -> Result<()> {
        assert!(self.savepoints.is_empty(), "a savepoint is left open");
        drop(self.call()?);
        let mut site = self.site.lock();
        let has_changes = site.databases[self.system].transaction(MORHUB).has_changes()
            || self.state.is_changed_from(&site.state_tables[self.system]);
        if has_changes {
            self.disk.note_commit();
        }
        // A failing connection is lost at its commit at the latest, and then cannot tell whether that was made.
        self.is_lost = self.disk.is_failing();
        if !self.is_lost || site.is_unlucky(2) {
            site.state_tables[self.system] = self.state.clone();
            site.commit(self.system, MORHUB);
        }
        drop(site);
        self.call().map(drop)
    }

    fn roll_back(&mut self) -> Result<()> {
        self.statement(|db| db.roll_back(MORHUB))?;
        self.state = self.site.lock().state_tables[self.system].clone();
        self.savepoints.clear();
        Ok(())
    }
}

impl Savepoints for Connection {
    fn open(&mut self) -> Result<()> {
        let transaction = self.statement(|db| db.transaction(MORHUB).clone())?;
        self.savepoints.push((transaction, self.state.clone()));
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        self.savepoints.pop().expect("a savepoint is open");
        self.call().map(drop)
    }

    fn undo(&mut self) -> Result<()> {
        let (transaction, state) = self.savepoints.pop().expect("a savepoint is open");
        self.state = state;
        self.statement(|db| *db.transaction(MORHUB) = transaction)
    }
}

impl OwnTables for Connection {
    fn missing_state_tables(&mut self) -> Result<Vec<StateTable>> {
        Ok(if self.state.are_made { Vec::new() } else { StateTable::ALL.into() })
    }

    fn create_state_tables(&mut self) -> Result<()> {
        self.state.are_made = true;
        Ok(())
    }

    fn drop_own_tables(&mut self) -> Result<()> {
        self.state = StateTables::default();
        Ok(())
    }
}

impl Entries for Connection {
    fn read_entries(&mut self, table: StateTable, which: Which) -> Result<Vec<Entry>> {
        drop(self.call()?);
        Ok(self.state.read(table, which))
    }

    fn write_entries(&mut self, table: StateTable, put: Put, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            self.state.write(table, put, entry);
        }
        Ok(())
    }

    fn remove_entries(&mut self, table: StateTable, names: Vec<String>) -> Result<()> {
        self.state.remove(table, |name| names.contains(name));
        Ok(())
    }

    fn trim_entries(&mut self, table: StateTable, last: &str) -> Result<()> {
        self.state.remove(table, |name| name.as_str() <= last);
        Ok(())
    }

    fn max_name_bytes(&self) -> Option<usize> {
        None
    }
}

impl Rows for Connection {
    fn rows(&mut self, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<mapping::Row>> {
        self.statement(|db| {
            if by == table.key_places() {
                let rows = rows_with_ids(db, table, ids);
                return rows.iter().map(|row| columns_of(db, table, row, table.watched_len)).collect();
            }
            let read = |row: &Row| columns_of(db, table, row, table.watched_len);
            let is_wanted = |row: &mapping::Row| {
                let parts = Vec::from_iter(by.iter().map(|at| row[*at].clone()));
                native_id(&parts).is_some_and(|id| ids.contains(&id))
            };
            db.rows(MORHUB, modelled(table)).into_iter().map(read).filter(is_wanted).collect()
        })
    }

    fn keys(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<mapping::Row>> {
        self.statement(|db| {
            let after = after.and_then(|key| place_of(db, table, key));
            let places = db.rows(MORHUB, modelled(table)).into_iter().map(|row| row.place);
            places.filter(|place| Some(*place) > after).take(limit).map(|place| key_of(db, place)).collect()
        })
    }

    fn count_keyless(&mut self, _: &Table) -> Result<i64> {
        Ok(0)
    }

    fn whole_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Value>> {
        self.statement(|db| {
            let rows = rows_with_ids(db, table, ids);
            let whole = |row: &Row| table.whole(&columns_of(db, table, row, table.columns.len()));
            rows.iter().map(|row| (id_of(db, row.place), whole(row))).collect()
        })
    }

    fn referred_to(&mut self, table: &Table, _: &Reference, ids: &[NativeId]) -> Result<HashSet<NativeId>> {
        Ok(self.foresee(table, ids, Depth::Children)?.into_keys().collect())
    }

    fn write(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        Ok(self.write_each(table, writes)?.0)
    }
}

impl Locks for Connection {
    fn lock_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<Vec<mapping::Row>> {
        self.statement(|db| {
            let mut rows = rows_with_ids(db, table, ids);
            rows.retain(|row| db.lock(MORHUB, row.place, Lock::NoKeyUpdate).is_ok());
            rows.iter().map(|row| columns_of(db, table, row, table.watched_len)).collect()
        })
    }

    fn blocker(&mut self, _: &[String]) -> Result<Blocker> {
        Ok(Blocker::default())
    }

    fn is_building_index(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn must_give_way(&mut self) -> Result<bool> {
        Ok(false)
    }
}

fn dependents_of_orders(count: usize) -> Dependents {
    let mut dependents = Dependents::default();
    dependents.add(schema::Table::Order.name(), Count::Rows(count as u64));
    dependents
}

impl Cascades for Connection {
    fn foresee(
        &mut self,
        table: &Table,
        ids: &[NativeId],
        _: Depth,
    ) -> Result<HashMap<NativeId, Dependents>> {
        self.statement(|db| {
            let rows = rows_with_ids(db, table, ids);
            let dependents = |row: &Row| {
                (id_of(db, row.place), dependents_of_orders(db.children(MORHUB, row.place).len()))
            };
            rows.iter().map(dependents).filter(|(_, dependents)| !dependents.is_empty()).collect()
        })
    }

    fn lock_out_children(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashSet<NativeId>> {
        self.statement(|db| {
            let mut contested = rows_with_ids(db, table, ids);
            contested.retain(|row| db.lock(MORHUB, row.place, Lock::Update).is_err());
            contested.iter().map(|row| id_of(db, row.place)).collect()
        })
    }

    fn foresee_soft(&mut self, _: &Table) -> Result<Dependents> {
        Ok(Dependents::default())
    }

    fn delete(&mut self, table: &Table, deletes: &[Write]) -> Result<(Vec<Written>, Dependents)> {
        let (written, cascaded) = self.write_each(table, deletes)?;
        let dependents = match self.statement(|db| db.layout.server)? {
            Server::Postgres => dependents_of_orders(cascaded),
            Server::MySql => Dependents::default(),
        };
        Ok((written, dependents))
    }
}

impl ChangeLog for Connection {
    fn has_changes(&mut self) -> Result<bool> {
        self.statement(|db| db.has_log_entries())
    }

    fn take_changes(&mut self, limit: usize) -> Result<Changes> {
        self.statement(|db| {
            let entries = db.take_from_log(limit);
            let own = db.transaction(MORHUB).id;
            let list = Vec::from_iter(entries.iter().map(|entry| change(db, entry, own)));
            Changes { is_drained: list.len() < limit, list }
        })
    }

    fn edition(&mut self) -> Result<Option<Digest>> {
        Ok(None)
    }
}

fn change(db: &Database, entry: &LogEntry, own_transaction: i64) -> Change {
    let write = &entry.write;
    let table = write.row().place.table;
    let old = write.old.as_ref().map(|row| key_of(db, row.place));
    let new = write.new.as_ref().map(|row| key_of(db, row.place));
    let mut names = Vec::from_iter(write.changed_columns().into_iter().map(Column::name));
    if old.is_some() && new.is_some() && old != new {
        names.extend(db.layout.key(table).columns());
    }
    Change {
        type_name: table.name().to_owned(),
        old,
        new,
        columns: names.into_iter().map(|name| format!("{name}{}", Change::SEPARATOR)).collect(),
        time: Timestamp(write.time),
        together: Some(entry.together),
        own: entry.transaction == own_transaction,
    }
}

impl Installer for Connection {
    fn pending_statements(&mut self, _: &[Table], _: &[String]) -> Result<Vec<String>> {
        self.statement(|db| if db.has_triggers { Vec::new() } else { vec!["CREATE TRIGGER".to_owned()] })
    }

    fn objection(&mut self, _: &[Table]) -> Result<Option<String>> {
        Ok(None)
    }

    fn cautions(&mut self, _: &[Table]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn gaps(&mut self, tables: &[Table]) -> Result<Vec<bool>> {
        self.statement(|db| vec![!db.has_triggers; tables.len()])
    }

    fn install_triggers(&mut self, tables: &[Table], _: &[String], permit: Permit) -> Result<Installed> {
        self.statement(|db| {
            if db.has_triggers {
                return Ok(Installed::Already);
            }
            if matches!(permit, Permit::RunOnly) {
                return Err(Error::Again);
            }
            db.has_triggers = true;
            for table in tables {
                let names = table.columns[table.key_len..table.watched_len].iter().map(|column| &column.name);
                db.watched.extend(names.map(|name| (modelled(table), Column::named(name).unwrap())));
            }
            Ok(Installed::JustNow)
        })?
    }

    fn remove_triggers(&mut self, _: Duration) -> Result<()> {
        self.statement(|db| db.has_triggers = false)
    }
}
