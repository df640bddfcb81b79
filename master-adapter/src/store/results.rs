//! The Results of requests that have an `id`, kept so that a repeat gets the same.

use super::batch::{Presence, presence};
use super::database::{Insert, Row, cells};
use super::{Store, key};
use crate::Result;
use morhub_schemas::{Reason, RecordId, RequestResult, Timestamp, to_json};

const KEPT_MILLIS: i64 = 7 * 24 * 3_600_000;

const PUT: Insert = Insert {
    table: "results",
    sql: "INSERT INTO results VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (system, id) DO UPDATE SET time = excluded.time, result = excluded.result",
    key_columns: 2,
};

#[derive(Clone, Copy)]
pub(crate) struct Results<'a> {
    pub(super) store: &'a Store,
}

impl Results<'_> {
    /// Finds out for the open batch which of these requests have a Result.
    pub(crate) fn read_ahead(self, system: &str, ids: &[&str]) -> Result<()> {
        let subquery = "(SELECT 1 FROM results WHERE system = ?1 AND results.id = wanted.id)";
        let keys = Vec::from_iter(ids.iter().map(|id| key(id).into_owned()));
        let found = self.store.look_up(subquery, cells![system], &keys, presence)?;
        self.store.tell_batch(|batch| batch.results.add(system, "", keys.into_iter().zip(found)));
        Ok(())
    }

    pub(crate) fn find(self, system: &str, id: &str, now: Timestamp) -> Result<Option<RequestResult>> {
        if self.store.ask_batch(|batch| batch.results.get(system, "", &key(id))) == Some(Presence::Absent) {
            return Ok(None);
        }
        let sql = "SELECT result FROM results WHERE system = ?1 AND id = ?2 AND time > ?3";
        self.store.one(sql, cells![system, &*key(id), now.0 - KEPT_MILLIS], |row| row.json(0))
    }

    pub(crate) fn put(self, system: &str, id: &str, now: Timestamp, result: &RequestResult) -> Result<()> {
        let id = key(id);
        self.store.tell_batch(|batch| batch.results.update(system, "", &id, Presence::Present));
        self.store.db.insert(&PUT, cells![system, &*id, now.0, &to_json(result)])
    }

    /// Replaces the reasons in an erased record's Results, since a reason may quote a value.
    pub(crate) fn forget_reasons(self, record: RecordId) -> Result<()> {
        let sql = "SELECT system, id, result FROM results WHERE result LIKE ?1";
        let read =
            |row: Row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned(), row.json::<RequestResult>(2)?));
        for (system, id, result) in self.store.all(sql, cells![&format!("%\"reason\"%{record}%")], read)? {
            let result = to_json(&RequestResult { reason: Some(Reason::Erased), ..result });
            self.store.db.execute(
                "UPDATE results SET result = ?3 WHERE system = ?1 AND id = ?2",
                cells![&system, &id, &result],
            )?;
        }
        Ok(())
    }

    pub(crate) fn forget_old(self, now: Timestamp) -> Result<()> {
        self.store.commands().forget_replies(now.plus(-KEPT_MILLIS))?;
        self.store.delete_any("results", "time <= ?1", cells![now.0 - KEPT_MILLIS])
    }
}
