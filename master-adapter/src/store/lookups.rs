//! The index that leads from a lookup key, such as a match key, to its records.

use super::database::cells;
use super::{Store, key};
use crate::Result;
use crate::rules::record::Record;
use morhub_schemas::RecordId;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub(crate) struct Lookups<'a> {
    pub(super) store: &'a Store,
}

impl Lookups<'_> {
    pub(crate) fn find(self, wanted: &str, at_most: Option<usize>) -> Result<Vec<RecordId>> {
        let sql = format!(
            "SELECT record FROM lookups WHERE key = ?1 ORDER BY record LIMIT {}",
            at_most.unwrap_or(i32::MAX as usize)
        );
        self.store.all(&sql, cells![&*key(wanted)], |row| row.record(0))
    }

    pub(crate) fn reindex(
        self,
        record: &Record,
        old: &BTreeSet<String>,
        new: &BTreeSet<String>,
    ) -> Result<()> {
        for gone in old.difference(new) {
            self.store.db.execute(
                "DELETE FROM lookups WHERE key = ?1 AND record = ?2",
                cells![&*key(gone), &record.id],
            )?;
        }
        for added in new.difference(old) {
            let sql = "INSERT INTO lookups VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            self.store.db.execute(sql, cells![&*key(added), &record.id, &record.type_name])?;
        }
        Ok(())
    }

    pub(crate) fn clear(self, type_name: &str) -> Result<()> {
        self.store.db.execute("DELETE FROM lookups WHERE type = ?1", cells![type_name])
    }
}
