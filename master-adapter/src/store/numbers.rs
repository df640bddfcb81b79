//! Single numbers: the hub's ID, the last IDs given out, and counts that would be slow to take anew.

use super::Store;
use super::database::cells;
use crate::Result;
use std::collections::BTreeMap;

pub(super) const HUB: &str = "hub";
pub(super) const TERM: &str = "term";
pub(super) const HORIZON: &str = "horizon";

#[derive(Clone, Copy)]
pub enum Count {
    /// Linked rows, by system.
    Rows,
    /// Records that are not deleted, by type.
    Records,
    /// Claims taken, by system.
    Claims,
    /// Edits that arrived already beaten, by system.
    Conflicts,
    /// Listed problems, by system.
    Problems,
}

impl Count {
    fn prefix(self) -> &'static str {
        match self {
            Self::Rows => "rows ",
            Self::Records => "records ",
            Self::Claims => "claims ",
            Self::Conflicts => "conflicts ",
            Self::Problems => "problems ",
        }
    }
}

impl Store {
    pub(super) fn number(&self, name: &str) -> Result<i64> {
        Ok(self
            .one("SELECT value FROM numbers WHERE name = ?1", cells![name], |row| row.integer(0))?
            .unwrap_or(0))
    }

    pub(super) fn put_number(&self, name: &str, value: i64) -> Result<()> {
        let sql =
            "INSERT INTO numbers VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.db.execute(sql, cells![name, value])
    }

    /// A number that has not been given out under this name, and is no less than `floor`.
    pub(super) fn next_number(&self, name: &str, floor: i64) -> Result<i64> {
        let next = floor.max(self.number(name)? + 1);
        self.put_number(name, next).map(|()| next)
    }

    pub(crate) fn count(&self, count: Count, of: &str, amount: i64) {
        if amount != 0 {
            *self.added.borrow_mut().entry([count.prefix(), of].concat()).or_default() += amount;
        }
    }

    pub(super) fn flush_counts(&self) -> Result<()> {
        let sql = "INSERT INTO numbers VALUES (?1, ?2)
            ON CONFLICT (name) DO UPDATE SET value = numbers.value + excluded.value";
        self.added.take().iter().try_for_each(|(name, amount)| self.db.execute(sql, cells![name, *amount]))
    }

    pub fn counts(&self, count: Count) -> Result<BTreeMap<String, i64>> {
        let all = self.all("SELECT name, value FROM numbers WHERE value <> 0", &[], |row| {
            let of = row.text(0)?.strip_prefix(count.prefix()).map(str::to_owned);
            Ok(of.zip(Some(row.integer(1)?)))
        })?;
        Ok(all.into_iter().flatten().collect())
    }
}
