//! The first loads that have ended, and whose records are still being sent to the other systems.

use super::Store;
use super::database::cells;
use crate::Result;
use crate::rules::rollout::Rollout;
use morhub_schemas::to_json;

#[derive(Clone, Copy)]
pub(crate) struct Rollouts<'a> {
    pub(super) store: &'a Store,
}

impl Rollouts<'_> {
    /// Each with its number, oldest first. The master asks in every step and alone adds any, so it remembers that there
    /// is none.
    pub(crate) fn all(self) -> Result<Vec<(i64, Rollout)>> {
        if self.store.has_no_rollout.get() {
            return Ok(Vec::new());
        }
        let sql = "SELECT number, state FROM rollouts ORDER BY number";
        let all = self.store.all(sql, &[], |row| Ok((row.integer(0)?, row.json(1)?)))?;
        self.store.has_no_rollout.set(self.store.is_master && all.is_empty());
        Ok(all)
    }

    pub(crate) fn add(self, rollout: &Rollout) -> Result<()> {
        self.store.has_no_rollout.set(false);
        let sql = "INSERT INTO rollouts SELECT coalesce(max(number), 0) + 1, ?1 FROM rollouts";
        self.store.db.execute(sql, cells![&to_json(rollout)])
    }

    /// Stores what is left of one, if anything.
    pub(crate) fn replace(self, number: i64, rest: Option<&Rollout>) -> Result<()> {
        match rest {
            Some(rest) => self
                .store
                .db
                .execute("UPDATE rollouts SET state = ?2 WHERE number = ?1", cells![number, &to_json(rest)]),
            None => self.store.db.execute("DELETE FROM rollouts WHERE number = ?1", cells![number]),
        }
    }
}
