//! The first loads that have ended, and whose records are still being sent to the other systems.

use super::Store;
use super::database::cells;
use crate::Result;
use crate::rules::release::Release;
use morhub_schemas::to_json;

#[derive(Clone, Copy)]
pub(crate) struct Releases<'a> {
    pub(super) store: &'a Store,
}

impl Releases<'_> {
    /// The oldest, with its number. The master asks in every step and alone adds any, so it remembers that there is none.
    pub(crate) fn first(self) -> Result<Option<(i64, Release)>> {
        if self.store.has_no_release.get() {
            return Ok(None);
        }
        let sql = "SELECT number, state FROM releases ORDER BY number LIMIT 1";
        let first = self.store.one(sql, &[], |row| Ok((row.integer(0)?, row.json(1)?)))?;
        self.store.has_no_release.set(self.store.is_master && first.is_none());
        Ok(first)
    }

    pub(crate) fn add(self, release: &Release) -> Result<()> {
        self.store.has_no_release.set(false);
        let sql = "INSERT INTO releases SELECT coalesce(max(number), 0) + 1, ?1 FROM releases";
        self.store.db.execute(sql, cells![&to_json(release)])
    }

    /// Stores what is left of one, if anything.
    pub(crate) fn replace(self, number: i64, rest: Option<&Release>) -> Result<()> {
        match rest {
            Some(rest) => self
                .store
                .db
                .execute("UPDATE releases SET state = ?2 WHERE number = ?1", cells![number, &to_json(rest)]),
            None => self.store.db.execute("DELETE FROM releases WHERE number = ?1", cells![number]),
        }
    }
}
