//! A model of a database server under READ COMMITTED. Each statement sees what is committed and its own transaction's
//! writes. Rows are locked as in PostgreSQL, and a trigger logs each write in the transaction that makes it.
//!
//! There is one thread, so nobody can wait. A statement that would have to is refused as locked, and changes nothing.

use super::row::{Cells, Place, Row, Write};
use super::schema::{Column, Layout, Server, Table};
use crate::simulation::require;
use crate::simulation::trace::Clock;
use morhub_system_adapters::connector::{Cause, Together};
use morhub_system_adapters::mapping::Native;
use std::collections::{BTreeMap, BTreeSet};

/// The time that each write takes. morhub may date an edit a millisecond late, which so never changes their order.
const WRITE_MILLIS: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Session {
    Morhub,
    Application(u8),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// Of a row that has been given a child. It keeps the row from being deleted, and from nothing else.
    KeyShare,
    /// Of a row that is updated.
    NoKeyUpdate,
    /// Of a row that is inserted, deleted or given another key.
    Update,
}

impl Lock {
    fn conflicts_with(self, other: Self) -> bool {
        self.max(other) == Self::Update || self.min(other) == Self::NoKeyUpdate
    }
}

#[derive(Clone)]
pub struct LogEntry {
    pub write: Write,
    pub together: Together,
    pub transaction: i64,
}

/// A copy of it is a savepoint.
#[derive(Clone, Default)]
pub struct Transaction {
    pub id: i64,
    statement: i64,
    rows: BTreeMap<Place, Option<Row>>,
    locks: BTreeMap<Place, Lock>,
    logged: BTreeMap<u64, LogEntry>,
    taken_from_log: BTreeSet<u64>,
    pub writes: Vec<Write>,
}

impl Transaction {
    pub fn has_changes(&self) -> bool {
        !self.writes.is_empty() || !self.taken_from_log.is_empty()
    }
}

pub struct Database {
    pub layout: Layout,
    pub has_triggers: bool,
    /// The columns whose updates the triggers log.
    pub watched: BTreeSet<(Table, Column)>,
    /// The rows that morhub has last asked for by their IDs. The application aims at those, to provoke races.
    pub in_focus: Vec<Place>,
    clock: Clock,
    rows: BTreeMap<Place, Row>,
    /// An entry gets its number when it is made, so entries commit out of order.
    log: BTreeMap<u64, LogEntry>,
    open: BTreeMap<Session, Transaction>,
    last_keys: [i64; 2],
    last_serial: usize,
    last_entry: u64,
    last_transaction: i64,
}

impl Database {
    pub fn new(layout: Layout, clock: Clock) -> Self {
        Self {
            layout,
            has_triggers: false,
            watched: BTreeSet::new(),
            in_focus: Vec::new(),
            clock,
            rows: BTreeMap::new(),
            log: BTreeMap::new(),
            open: BTreeMap::new(),
            last_keys: [0; 2],
            last_serial: 0,
            last_entry: 0,
            last_transaction: 0,
        }
    }

    /// The session's transaction, which is begun if there is none.
    pub fn transaction(&mut self, session: Session) -> &mut Transaction {
        self.open.entry(session).or_insert_with(|| {
            self.last_transaction += 1;
            Transaction { id: self.last_transaction, ..Transaction::default() }
        })
    }

    pub fn is_open(&self, session: Session) -> bool {
        self.open.contains_key(&session)
    }

    pub fn begin_statement(&mut self, session: Session) {
        self.transaction(session).statement += 1;
    }

    /// Returns the transaction's writes.
    pub fn commit(&mut self, session: Session) -> Vec<Write> {
        let transaction = self.open.remove(&session).unwrap_or_default();
        for (place, row) in transaction.rows {
            match row {
                Some(row) => self.rows.insert(place, row),
                None => self.rows.remove(&place),
            };
        }
        self.log.extend(transaction.logged);
        self.log.retain(|number, _| !transaction.taken_from_log.contains(number));
        transaction.writes
    }

    /// Returns the writes that are undone.
    pub fn roll_back(&mut self, session: Session) -> Vec<Write> {
        self.open.remove(&session).unwrap_or_default().writes
    }

    pub fn committed_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }

    pub fn row(&self, session: Session, place: Place) -> Option<&Row> {
        match self.open.get(&session).and_then(|transaction| transaction.rows.get(&place)) {
            Some(own) => own.as_ref(),
            None => self.rows.get(&place),
        }
    }

    pub fn has_written(&self, session: Session, place: Place) -> bool {
        self.open.get(&session).is_some_and(|transaction| transaction.rows.contains_key(&place))
    }

    /// In the order of their keys.
    pub fn rows(&self, session: Session, table: Table) -> Vec<&Row> {
        let own = self.open.get(&session).into_iter().flat_map(|transaction| transaction.rows.keys());
        let places = BTreeSet::from_iter(self.rows.keys().chain(own).filter(|place| place.table == table));
        places.into_iter().filter_map(|place| self.row(session, *place)).collect()
    }

    pub fn children(&self, session: Session, parent: Place) -> Vec<&Row> {
        if parent.table != Table::Customer {
            return Vec::new();
        }
        let mut orders = self.rows(session, Table::Order);
        orders.retain(|order| self.parent_in(&order.cells) == Some(parent));
        orders
    }

    fn parent_in(&self, cells: &Cells) -> Option<Place> {
        let key =
            self.layout.key(Table::Customer).number_in(std::slice::from_ref(&cells[Column::Customer]))?;
        Some(Place { table: Table::Customer, key })
    }

    fn check_lock(&self, session: Session, place: Place, lock: Lock) -> Result<(), Cause> {
        let others = self.open.iter().filter(|(other, _)| **other != session);
        let mut held = others.filter_map(|(_, transaction)| transaction.locks.get(&place));
        if held.any(|held| held.conflicts_with(lock)) { Err(Cause::Locked) } else { Ok(()) }
    }

    pub fn lock(&mut self, session: Session, place: Place, lock: Lock) -> Result<(), Cause> {
        self.check_lock(session, place, lock)?;
        let held = self.transaction(session).locks.entry(place).or_insert(lock);
        *held = lock.max(*held);
        Ok(())
    }

    /// A key that no row has ever had.
    pub fn next_key(&mut self, table: Table) -> Place {
        self.last_keys[table as usize] += 1;
        Place { table, key: self.last_keys[table as usize] }
    }

    pub fn insert(&mut self, session: Session, place: Place, cells: Cells) -> Result<(), Cause> {
        self.check_free(session, place)?;
        let customer = self.lock_parent(session, &cells)?;
        self.lock(session, place, Lock::Update)?;
        let origin = cells.origin();
        require!(origin.is_some(), "a row is inserted without the value that every record has: {cells:?}");
        self.last_serial += 1;
        let row = Row { place, serial: self.last_serial, origin: origin.unwrap(), customer, cells };
        self.write(session, None, Some(row), None);
        Ok(())
    }

    pub fn update(&mut self, session: Session, place: Place, cells: Cells) -> Result<(), Cause> {
        self.check_lock(session, place, Lock::NoKeyUpdate)?;
        let old = self.row(session, place).ok_or(Cause::Other)?.clone();
        let mut new = Row { cells, ..old.clone() };
        if new.cells[Column::Customer] != old.cells[Column::Customer] {
            new.customer = self.lock_parent(session, &new.cells)?;
        }
        self.lock(session, place, Lock::NoKeyUpdate)?;
        if new != old {
            self.write(session, Some(old), Some(new), None);
        }
        Ok(())
    }

    /// Gives a row another key, which the rows that refer to it follow.
    pub fn rekey(&mut self, session: Session, from: Place, to: Place) -> Result<(), Cause> {
        self.check_free(session, to)?;
        let children = self.lock_with_children(session, from)?;
        self.lock(session, to, Lock::Update)?;
        let old = self.row(session, from).ok_or(Cause::Other)?.clone();
        self.write(session, Some(old.clone()), Some(Row { place: to, ..old }), None);
        for child in children {
            let mut new = child.clone();
            new.cells[Column::Customer] = self.layout.key(to.table).spell(to.key).remove(0);
            self.write(session, Some(child), Some(new), None);
        }
        Ok(())
    }

    /// Returns how many other rows went with it.
    pub fn delete(&mut self, session: Session, place: Place) -> Result<usize, Cause> {
        let old = self.row(session, place).ok_or(Cause::Other)?.clone();
        if !self.layout.cascades && !self.children(session, place).is_empty() {
            return Err(Cause::Other);
        }
        let children = self.lock_with_children(session, place)?;
        let count = children.len();
        self.write(session, Some(old), None, None);
        for child in children {
            self.write(session, Some(child), None, Some(place));
        }
        Ok(count)
    }

    fn check_free(&self, session: Session, place: Place) -> Result<(), Cause> {
        self.check_lock(session, place, Lock::Update)?;
        if self.row(session, place).is_some() { Err(Cause::Unique) } else { Ok(()) }
    }

    /// Checks the foreign key, and returns the parent's origin.
    fn lock_parent(&mut self, session: Session, cells: &Cells) -> Result<Option<usize>, Cause> {
        if cells[Column::Customer] == Native::Null {
            return Ok(None);
        }
        let parent = self.parent_in(cells).ok_or(Cause::Other)?;
        let origin = self.row(session, parent).ok_or(Cause::Other)?.origin;
        self.lock(session, parent, Lock::KeyShare)?;
        Ok(Some(origin))
    }

    /// Locks all of those rows or none, and returns the children.
    fn lock_with_children(&mut self, session: Session, parent: Place) -> Result<Vec<Row>, Cause> {
        let children = Vec::from_iter(self.children(session, parent).into_iter().cloned());
        let places = Vec::from_iter(children.iter().map(|child| child.place).chain([parent]));
        for place in &places {
            self.check_lock(session, *place, Lock::Update)?;
        }
        for place in places {
            self.lock(session, place, Lock::Update)?;
        }
        Ok(children)
    }

    fn write(&mut self, session: Session, old: Option<Row>, new: Option<Row>, cascade_from: Option<Place>) {
        self.clock.wait(WRITE_MILLIS);
        let write = Write { time: self.clock.now(), old, new, cascade_from };
        let server = self.layout.server;
        let is_unlogged = session == Session::Morhub && server == Server::Postgres && write.new.is_some();
        let is_logged = self.has_triggers && !is_unlogged && self.is_watched(&write);
        self.last_entry += 1;
        let number = self.last_entry;
        let transaction = self.transaction(session);
        if let Some(old) = &write.old {
            transaction.rows.insert(old.place, None);
        }
        if let Some(new) = &write.new {
            transaction.rows.insert(new.place, Some(new.clone()));
        }
        if is_logged {
            let together = match server {
                Server::Postgres => Together::Transaction(transaction.id),
                Server::MySql => Together::Statement(transaction.id << 20, transaction.statement),
            };
            let entry = LogEntry { write: write.clone(), together, transaction: transaction.id };
            transaction.logged.insert(number, entry);
        }
        transaction.writes.push(write);
    }

    fn is_watched(&self, write: &Write) -> bool {
        let Some((old, new)) = write.old.as_ref().zip(write.new.as_ref()) else { return true };
        let is_watched = |column| self.watched.contains(&(new.place.table, column));
        old.place != new.place || write.changed_columns().into_iter().any(is_watched)
    }

    pub fn has_log_entries(&self) -> bool {
        !self.log.is_empty()
    }

    /// Removes the oldest entries that morhub can see.
    pub fn take_from_log(&mut self, limit: usize) -> Vec<LogEntry> {
        let transaction = self.open.get_mut(&Session::Morhub).expect("the log is taken in a transaction");
        let mut visible = BTreeMap::from_iter(self.log.iter().chain(&transaction.logged));
        visible.retain(|number, _| !transaction.taken_from_log.contains(number));
        let mut entries = Vec::new();
        for (number, entry) in visible.into_iter().take(limit) {
            transaction.taken_from_log.insert(*number);
            entries.push(entry.clone());
        }
        entries
    }
}
