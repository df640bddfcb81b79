//! Single numbers by name, such as the hub's ID and the last IDs given out.

use super::Store;
use super::database::cells;
use crate::Result;

pub(super) const HUB: &str = "hub";
pub(super) const TERM: &str = "term";
pub(super) const HORIZON: &str = "horizon";

#[derive(Clone, Copy)]
pub(super) struct Numbers<'a> {
    pub(super) store: &'a Store,
}

impl Numbers<'_> {
    pub(super) fn get(self, name: &str) -> Result<i64> {
        if let Some(value) = self.store.ask_batch(|batch| batch.numbers.get(name).copied()) {
            return Ok(value);
        }
        let sql = "SELECT value FROM numbers WHERE name = ?1";
        let value = self.store.one(sql, cells![name], |row| row.integer(0))?.unwrap_or(0);
        self.tell_batch(name, value);
        Ok(value)
    }

    pub(super) fn put(self, name: &str, value: i64) -> Result<()> {
        self.tell_batch(name, value);
        let sql =
            "INSERT INTO numbers VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.store.db.execute(sql, cells![name, value])
    }

    fn tell_batch(self, name: &str, value: i64) {
        self.store.tell_batch(|batch| {
            batch.numbers.insert(name.to_owned(), value);
        });
    }

    /// A number that has not been given out under this name, and is no less than `floor`.
    pub(super) fn next(self, name: &str, floor: i64) -> Result<i64> {
        let next = floor.max(self.get(name)? + 1);
        self.put(name, next).map(|()| next)
    }
}
