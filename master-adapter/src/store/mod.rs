//! The master store. It keeps what it is given and decides nothing.
//!
//! [`Store`] is a connection with its transactions. The SQL of each table is in a view that borrows it, such as
//! `store.records()` or `store.log()`, with a file of its own.

mod alarms;
mod batch;
mod commands;
mod copy;
mod counts;
mod cursors;
mod database;
mod erasures;
mod fingerprints;
mod links;
mod loads;
mod log;
mod lookups;
mod name_lists;
mod numbers;
mod packed;
mod postgres;
mod problems;
mod records;
mod results;
mod rollouts;
mod sqlite;
mod stored_record;
mod systems;

pub use counts::Count;
pub use database::Database;
pub use links::Link;
pub(crate) use log::Notice;
pub use postgres::Postgres;
pub(crate) use problems::Subject;
pub use problems::{ListedProblem, ProblemGroup};
pub(crate) use records::Prefetched;
pub use sqlite::Sqlite;
pub(crate) use systems::Flag;
pub use systems::{Stage, SystemState};

use crate::rules::load::Load;
use crate::rules::location::StoreLocation;
use crate::{Error, Result};
use database::{Access, Cell, Row};
use morhub_schemas::{Digest, HubId, World};
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Format N is what the first N of these scripts make. A released one never changes.
const FORMATS: &[&str] = &[include_str!("schema.sql"), include_str!("format2.sql")];
/// How many rows are read at a time from a list of any length.
const PAGE: i64 = 200;

pub struct Store {
    db: Box<dyn Database>,
    hub: HubId,
    /// The format that it had when last asked. Only a master upgrades it, so a reader may find an older one.
    format: std::cell::Cell<usize>,
    /// The open transaction has asked for it.
    has_asked_format: std::cell::Cell<bool>,
    /// The term of the master that writes through this. Its writes fail once another has begun.
    term: Option<i64>,
    /// It is the master's own connection. No other changes the loads or the rollouts, so this one may cache them.
    is_master: bool,
    /// Where it is, if it is a file that a master has opened.
    location: Option<StoreLocation>,
    loads: RefCell<Option<Arc<[Load]>>>,
    has_no_rollout: std::cell::Cell<bool>,
    in_transaction: std::cell::Cell<bool>,
    batch: RefCell<Option<batch::Batch>>,
    name_lists: RefCell<name_lists::KnownLists>,
    recent: RefCell<stored_record::Recent>,
    /// What the open transaction adds to the counts.
    added: RefCell<BTreeMap<String, i64>>,
}

impl Store {
    /// Opens a store for a new master, which deposes any other. It makes one in an empty database, and brings an
    /// older format up to date.
    pub fn create(db: Box<dyn Database>, world: &mut dyn World) -> Result<Self> {
        db.enlarge_cache()?;
        let store = Self::around(db);
        store.upgrade(FORMATS, world)?;
        let store = Self::open(store.db)?.ok_or(Error::Foreign)?;
        let term = world.nonce().cast_signed();
        store.write(|| store.numbers().put(numbers::TERM, term))?;
        Ok(Self { term: Some(term), is_master: true, ..store })
    }

    pub fn located(self, location: StoreLocation) -> Self {
        Self { location: Some(location), ..self }
    }

    /// Makes this connection one more of the master that `other` belongs to.
    pub fn beside(self, other: &Self) -> Self {
        Self { term: other.term, ..self }
    }

    /// Opens a store, and leaves an older format as it is; `None` if the database is still empty.
    pub fn open(db: Box<dyn Database>) -> Result<Option<Self>> {
        match db.format()? {
            None => Ok(None),
            Some(format) if format > FORMATS.len() => Err(Error::Newer(format)),
            Some(format) => {
                let store = Self::around(db);
                let hub = HubId(store.numbers().get(numbers::HUB)?.cast_unsigned());
                Ok(Some(Self { hub, format: format.into(), ..store }))
            }
        }
    }

    fn around(db: Box<dyn Database>) -> Self {
        Self {
            db,
            hub: HubId(0),
            format: FORMATS.len().into(),
            has_asked_format: false.into(),
            term: None,
            is_master: false,
            location: None,
            loads: RefCell::default(),
            has_no_rollout: false.into(),
            in_transaction: false.into(),
            batch: RefCell::default(),
            name_lists: RefCell::default(),
            recent: RefCell::default(),
            added: RefCell::default(),
        }
    }

    fn upgrade(&self, formats: &[&str], world: &mut dyn World) -> Result<()> {
        match self.db.format()? {
            Some(format) if format >= formats.len() => return Ok(()),
            Some(_) => {}
            None => self.db.prepare()?,
        }
        self.write(|| {
            let found = self.db.format()?;
            for (script, format) in formats.iter().zip(1..).skip(found.unwrap_or(0)) {
                self.db.migrate(script, format)?;
            }
            if found.is_none() {
                self.numbers().put(numbers::HUB, world.nonce().cast_signed())?;
            }
            Ok(())
        })
    }

    /// Fails unless the format is today's. Every master upgrades it at its start, so an older one that is in use has
    /// an older master, which could not read today's commands.
    fn check_upgraded(&self) -> Result<()> {
        match self.format()? {
            format if format < FORMATS.len() => Err(Error::Older(format)),
            _ => Ok(()),
        }
    }

    /// An older format is asked for anew in each transaction, since a master may have upgraded it.
    fn format(&self) -> Result<usize> {
        if self.format.get() < FORMATS.len()
            && !self.has_asked_format.replace(self.in_transaction.get())
            && let Some(format) = self.db.format()?
        {
            self.format.set(format);
        }
        Ok(self.format.get())
    }

    /// How a query of the records or the log names the column `packed`, which format 1 lacks.
    fn packed_column(&self) -> Result<&'static str> {
        Ok(if self.format()? < 2 { "CAST(NULL AS bytea)" } else { "packed" })
    }

    /// Leaves nothing in the files that has been deleted. Meanwhile the master waits.
    pub fn purge(&self) -> Result<()> {
        self.db.purge()
    }

    pub fn hub(&self) -> HubId {
        self.hub
    }

    pub(crate) fn alarms(&self) -> alarms::Alarms<'_> {
        alarms::Alarms { store: self }
    }

    pub fn commands(&self) -> commands::Commands<'_> {
        commands::Commands { store: self }
    }

    pub fn counts(&self) -> counts::Counts<'_> {
        counts::Counts { store: self }
    }

    pub fn cursors(&self) -> cursors::Cursors<'_> {
        cursors::Cursors { store: self }
    }

    pub fn erasures(&self) -> erasures::Erasures<'_> {
        erasures::Erasures { store: self }
    }

    pub(crate) fn fingerprints(&self) -> fingerprints::Fingerprints<'_> {
        fingerprints::Fingerprints { store: self }
    }

    pub fn links(&self) -> links::Links<'_> {
        links::Links { store: self }
    }

    pub(crate) fn loads(&self) -> loads::Loads<'_> {
        loads::Loads { store: self }
    }

    pub fn log(&self) -> log::Log<'_> {
        log::Log { store: self }
    }

    pub(crate) fn lookups(&self) -> lookups::Lookups<'_> {
        lookups::Lookups { store: self }
    }

    pub(crate) fn name_lists(&self) -> name_lists::NameLists<'_> {
        name_lists::NameLists { store: self }
    }

    fn numbers(&self) -> numbers::Numbers<'_> {
        numbers::Numbers { store: self }
    }

    pub fn problems(&self) -> problems::Problems<'_> {
        problems::Problems { store: self }
    }

    pub fn records(&self) -> records::Records<'_> {
        records::Records { store: self }
    }

    pub(crate) fn rollouts(&self) -> rollouts::Rollouts<'_> {
        rollouts::Rollouts { store: self }
    }

    pub(crate) fn results(&self) -> results::Results<'_> {
        results::Results { store: self }
    }

    pub fn systems(&self) -> systems::Systems<'_> {
        systems::Systems { store: self }
    }

    /// Runs `work` in one transaction, which an error rolls back.
    pub(crate) fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.in_transaction.get() {
            return work();
        }
        let result = self.transact(Access::Write, || match self.term {
            Some(term) if term != self.numbers().get(numbers::TERM)? => Err(Error::Deposed),
            _ => {
                let result = work()?;
                self.end_batch()?;
                self.counts().flush()?;
                Ok(result)
            }
        });
        if result.is_err() {
            self.forget_memory();
        }
        result
    }

    /// Drops what it keeps in memory of the database.
    fn forget_memory(&self) {
        self.batch.take();
        self.recent.take();
        self.added.take();
        self.loads.take();
        self.has_no_rollout.set(false);
    }

    /// Runs `work` on one snapshot, which is also much faster than taking one for each statement.
    pub fn read<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.transact(Access::Read, work)
    }

    fn transact<T, E: From<Error>>(
        &self,
        access: Access,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if self.in_transaction.replace(true) {
            return work();
        }
        let result = self.db.begin(access).map_err(E::from).and_then(|()| work());
        let result = result.and_then(|result| {
            match access {
                Access::Write => self.db.commit()?,
                Access::Read => self.db.roll_back()?,
            }
            Ok(result)
        });
        if result.is_err() {
            // The first error is the one worth telling.
            self.db.roll_back().ok();
        }
        self.in_transaction.set(false);
        self.has_asked_format.set(false);
        result
    }

    fn one<T>(&self, sql: &str, cells: &[Cell], read: impl FnMut(Row) -> Result<T>) -> Result<Option<T>> {
        Ok(self.all(sql, cells, read)?.pop())
    }

    fn all<T>(&self, sql: &str, cells: &[Cell], mut read: impl FnMut(Row) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.db.query(sql, cells, &mut |row| read(row).map(|item| items.push(item)))?;
        Ok(items)
    }

    /// Deletes the rows that meet `test`. Looking first spares an idle hub the write lock.
    fn delete_any(&self, table: &str, test: &str, cells: &[Cell]) -> Result<()> {
        match self.one(&format!("SELECT 1 FROM {table} WHERE {test} LIMIT 1"), cells, |_| Ok(()))? {
            Some(()) => self.write(|| self.db.execute(&format!("DELETE FROM {table} WHERE {test}"), cells)),
            None => Ok(()),
        }
    }

    /// Visits a list of any length, from one snapshot. `page` gives the items after a place, each with its own.
    fn each<T, E: From<Error>>(
        &self,
        page: impl Fn(i64) -> Result<Vec<(i64, T)>>,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read(|| {
            let mut after = 0;
            loop {
                let items = page(after)?;
                let Some((last, _)) = items.last() else { return Ok(()) };
                after = *last;
                items.into_iter().try_for_each(|(_, item)| visit(item))?;
            }
        })
    }
}

/// Users' text as a key. PostgreSQL can hold no NUL, and index nothing long.
fn key(text: &str) -> Cow<'_, str> {
    if text.len() > 1000 || text.contains(['\0', '\u{1}']) {
        format!("\u{1}{}", Digest::wide(&text)).into()
    } else {
        text.into()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use morhub_schemas::Timestamp;

    pub struct Still;

    impl World for Still {
        fn now(&mut self) -> Timestamp {
            Timestamp::NEVER
        }

        fn random(&mut self) -> u64 {
            u64::MAX
        }
    }

    pub fn in_memory() -> Box<dyn Database> {
        Sqlite::boxed(rusqlite::Connection::open_in_memory().unwrap()).unwrap()
    }

    #[test]
    fn format_1_is_read_and_copied_as_it_is_and_upgraded_by_a_master() {
        let old = Store::around(in_memory());
        old.upgrade(&FORMATS[..1], &mut Still).unwrap();
        let old = Store::open(old.db).unwrap().unwrap();
        let copy = Store::create(in_memory(), &mut Still).unwrap();
        copy.copy_from(&old).unwrap();
        assert!(matches!(
            old.commands().submit(&[crate::command::Command::Settle], Timestamp::NEVER),
            Err(Error::Older(1))
        ));
        assert_eq!(old.db.format().unwrap(), Some(1));

        let hub = old.hub;
        let upgraded = Store::create(old.db, &mut Still).unwrap();
        assert_eq!((upgraded.hub, upgraded.db.format().unwrap()), (hub, Some(2)));
        upgraded.commands().submit(&[crate::command::Command::Settle], Timestamp::NEVER).unwrap();
    }

    #[test]
    fn an_upgrade_happens_wholly_or_not_at_all() {
        let store = Store::create(in_memory(), &mut Still).unwrap();
        let later = |scripts: &[&str]| store.upgrade(&[FORMATS, scripts].concat(), &mut Still);
        later(&["CREATE TABLE later (n INTEGER)", "not SQL"]).unwrap_err();
        assert_eq!(store.db.format().unwrap(), Some(FORMATS.len()));
        later(&["CREATE TABLE later (n INTEGER)", "INSERT INTO later VALUES (7)"]).unwrap();
        assert_eq!(store.all("SELECT n FROM later", &[], |row| row.integer(0)).unwrap(), [7]);
        assert!(matches!(Store::open(store.db), Err(Error::Newer(_))));
    }
}
