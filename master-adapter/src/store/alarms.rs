//! When each record's reservations next need looking at.

use super::database::cells;
use super::{PAGE, Store};
use crate::Result;
use morhub_schemas::{RecordId, Timestamp};

#[derive(Clone, Copy)]
pub(crate) struct Alarms<'a> {
    pub(super) store: &'a Store,
}

impl Alarms<'_> {
    pub(crate) fn set(self, record: RecordId, time: Option<Timestamp>) -> Result<()> {
        self.store.db.execute("DELETE FROM alarms WHERE record = ?1", cells![&record])?;
        time.map_or(Ok(()), |time| {
            self.store.db.execute("INSERT INTO alarms VALUES (?1, ?2)", cells![&record, time.0])
        })
    }

    /// The first few records whose alarms are due.
    pub(crate) fn due(self, now: Timestamp) -> Result<Vec<RecordId>> {
        let sql = format!("SELECT record FROM alarms WHERE time <= ?1 ORDER BY time LIMIT {PAGE}");
        self.store.all(&sql, cells![now.0], |row| row.record(0))
    }
}
