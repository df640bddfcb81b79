//! The index that leads from a lookup key, such as a match key, to its records.

use super::database::{Insert, cells};
use super::{Store, key};
use crate::Result;
use crate::rules::record::Record;
use morhub_schemas::RecordId;
use std::collections::BTreeSet;

const PUT: Insert = Insert {
    table: "lookups",
    sql: "INSERT INTO lookups VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
    key_columns: 2,
};

fn references_flag(type_name: &str) -> String {
    format!("references indexed {type_name}")
}

#[derive(Clone, Copy)]
pub(crate) struct Lookups<'a> {
    pub(super) store: &'a Store,
}

impl Lookups<'_> {
    /// Reads some keys for the open batch, and returns their records. A key with several is left for [`Self::find`],
    /// since it may have any number.
    pub(crate) fn read_ahead(self, wanted: &[String]) -> Result<Vec<RecordId>> {
        let subqueries = "(SELECT record FROM lookups WHERE key = wanted.id ORDER BY record LIMIT 1),
            (SELECT record FROM lookups WHERE key = wanted.id ORDER BY record LIMIT 1 OFFSET 1)";
        let keys = Vec::from_iter(wanted.iter().map(|text| key(text).into_owned()));
        let found = self
            .store
            .look_up(subqueries, &[], &keys, |row| Ok((row.optional_record(0)?, row.optional_record(1)?)))?;
        let mut records = Vec::new();
        self.store.tell_batch(|batch| {
            for (key, (first, second)) in keys.into_iter().zip(found) {
                if second.is_none() {
                    batch.lookups.insert(key, BTreeSet::from_iter(first));
                    records.extend(first);
                }
            }
        });
        Ok(records)
    }

    /// Like [`Self::read_ahead`], for keys that all begin with `start`, which ends in a space. Mostly none does, and
    /// one query tells that.
    pub(crate) fn read_rare_ahead(self, start: &str, wanted: Vec<String>) -> Result<Vec<RecordId>> {
        let any = "SELECT 1 FROM lookups WHERE key >= ?1 AND key < ?2 LIMIT 1";
        let end = format!("{}!", start.trim_end());
        if wanted.len() < 2 || self.store.one(any, cells![start, &end], |_| Ok(()))?.is_some() {
            return self.read_ahead(&wanted);
        }
        let (absent, hashed): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|text| key(text) == *text);
        self.store
            .tell_batch(|batch| batch.lookups.extend(absent.into_iter().map(|key| (key, BTreeSet::new()))));
        self.read_ahead(&hashed)
    }

    pub(crate) fn find(self, wanted: &str, at_most: Option<usize>) -> Result<Vec<RecordId>> {
        let wanted = key(wanted);
        let at_most = at_most.unwrap_or(i32::MAX as usize);
        let known = self.store.ask_batch(|batch| {
            Some(Vec::from_iter(batch.lookups.get(&*wanted)?.iter().copied().take(at_most)))
        });
        if let Some(records) = known {
            return Ok(records);
        }
        let sql = format!("SELECT record FROM lookups WHERE key = ?1 ORDER BY record LIMIT {at_most}");
        self.store.all(&sql, cells![&*wanted], |row| row.record(0))
    }

    pub(crate) fn reindex(
        self,
        record: &Record,
        old: &BTreeSet<String>,
        new: &BTreeSet<String>,
    ) -> Result<()> {
        for gone in old.difference(new) {
            let gone = key(gone);
            self.store.tell_batch(|batch| {
                if let Some(records) = batch.lookups.get_mut(&*gone) {
                    records.remove(&record.id);
                }
            });
            self.store
                .db
                .execute("DELETE FROM lookups WHERE key = ?1 AND record = ?2", cells![&*gone, &record.id])?;
        }
        for added in new.difference(old) {
            let added = key(added);
            self.store.tell_batch(|batch| {
                if let Some(records) = batch.lookups.get_mut(&*added) {
                    records.insert(record.id);
                }
            });
            self.store.db.insert(&PUT, cells![&*added, &record.id, &record.type_name])?;
        }
        Ok(())
    }

    /// Whether a type's records are known to have the keys of their references. Those of format 1 lack them.
    pub(crate) fn has_references_of(self, type_name: &str) -> Result<bool> {
        Ok(self.store.numbers().get(&references_flag(type_name))? == 1)
    }

    pub(crate) fn note_references_of(self, type_name: &str) -> Result<()> {
        self.store.numbers().put(&references_flag(type_name), 1)
    }

    pub(crate) fn clear(self, type_name: &str) -> Result<()> {
        self.store.tell_batch(|batch| batch.lookups.clear());
        self.store.db.execute("DELETE FROM lookups WHERE type = ?1", cells![type_name])
    }
}
