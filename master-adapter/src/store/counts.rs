//! Counts that would be slow to take anew. A transaction adds them up in memory, and writes them at its end.

use super::Store;
use super::database::cells;
use crate::Result;
use std::collections::BTreeMap;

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

#[derive(Clone, Copy)]
pub struct Counts<'a> {
    pub(super) store: &'a Store,
}

impl Counts<'_> {
    pub(crate) fn add(self, count: Count, of: &str, amount: i64) {
        if amount != 0 {
            *self.store.added.borrow_mut().entry([count.prefix(), of].concat()).or_default() += amount;
        }
    }

    pub(super) fn flush(self) -> Result<()> {
        let sql = "INSERT INTO numbers VALUES (?1, ?2)
            ON CONFLICT (name) DO UPDATE SET value = numbers.value + excluded.value";
        self.store
            .added
            .take()
            .iter()
            .try_for_each(|(name, amount)| self.store.db.execute(sql, cells![name, *amount]))
    }

    pub fn all(self, count: Count) -> Result<BTreeMap<String, i64>> {
        let all = self.store.all("SELECT name, value FROM numbers WHERE value <> 0", &[], |row| {
            let of = row.text(0)?.strip_prefix(count.prefix()).map(str::to_owned);
            Ok(of.zip(Some(row.integer(1)?)))
        })?;
        Ok(all.into_iter().flatten().collect())
    }
}
