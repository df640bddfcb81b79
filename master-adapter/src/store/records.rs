//! Records, and the indexes that lead to them: links and lookup keys.

use super::{Store, json, limit, record_id};
use crate::record::Record;
use crate::{Error, Result};
use morhub_schemas::{Digest, NativeId, RecordId, Udm, to_json};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// One line of the cross-reference table.
#[derive(Debug, Serialize)]
pub struct Link {
    pub id: RecordId,
    pub system: String,
    pub native_id: NativeId,
}

/// The records written last. The feeds are about to need them, and need not parse them again.
#[derive(Default)]
pub(super) struct Recent([HashMap<RecordId, Record>; 2]);

impl Recent {
    const GENERATION: usize = 2000;
    const MAX_BYTES: usize = 4096;

    fn get(&self, id: RecordId) -> Option<&Record> {
        self.0.iter().find_map(|records| records.get(&id))
    }

    fn put(&mut self, record: Record, bytes: usize) {
        self.0.iter_mut().for_each(|records| _ = records.remove(&record.id));
        if self.0[0].len() >= Self::GENERATION {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        if bytes <= Self::MAX_BYTES {
            self.0[0].insert(record.id, record);
        }
    }
}

impl Store {
    /// Lets `look` see a record that the store itself refers to.
    pub(crate) fn with_record<T>(&self, id: RecordId, look: impl FnOnce(&Record) -> T) -> Result<T> {
        match self.recent.borrow().get(id) {
            Some(record) => Ok(look(record)),
            None => self.record(id).map(|record| look(&record)),
        }
    }

    /// A record that the store itself refers to.
    pub(crate) fn record(&self, id: RecordId) -> Result<Record> {
        self.find_record(id)?.ok_or_else(|| Error::Damaged(format!("record {id} is missing")))
    }

    pub(crate) fn find_record(&self, id: RecordId) -> Result<Option<Record>> {
        if let Some(record) = self.recent.borrow().get(id) {
            return Ok(Some(record.clone()));
        }
        self.one("SELECT state FROM records WHERE id = ?", [id.bytes()], |row| json(row, 0))
    }

    pub(crate) fn put_record(&self, record: Record) -> Result<()> {
        let state = to_json(&record);
        self.execute(
            "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET state = excluded.state",
            (record.id.bytes(), &record.type_name, &state),
        )?;
        self.recent.borrow_mut().put(record, state.len());
        Ok(())
    }

    pub(crate) fn next_record(&self, type_name: &str, after: Option<RecordId>) -> Result<Option<RecordId>> {
        let sql = "SELECT id FROM records WHERE id > ? AND type = ? ORDER BY id LIMIT 1";
        self.one(sql, (after.map_or([0; 16], RecordId::bytes), type_name), |row| record_id(row, 0))
    }

    pub fn udm(&self, id: RecordId) -> Result<Option<Udm>> {
        Ok(self.find_record(id)?.map(|record| record.udm()))
    }

    /// The current UDM of every record of a type, deleted or not, oldest first.
    pub fn each_udm<E: From<Error>>(
        &self,
        type_name: &str,
        visit: impl FnMut(Udm) -> Result<(), E>,
    ) -> Result<(), E> {
        let sql = "SELECT state FROM records WHERE type = ? ORDER BY rowid";
        self.each(sql, [type_name], |row| Ok(json::<Record>(row, 0)?.udm()), visit)
    }

    pub fn linked(&self, system: &str, type_name: &str, row: &NativeId) -> Result<Option<RecordId>> {
        let sql = "SELECT record FROM links WHERE type = ? AND system = ? AND native_id = ?";
        self.one(sql, (type_name, system, &row.0), |row| record_id(row, 0))
    }

    /// The record that a row was last linked to, whether or not it still is.
    pub fn last_linked(&self, system: &str, type_name: &str, row: &NativeId) -> Result<Option<RecordId>> {
        let sql = "SELECT record FROM closed_links WHERE type = ? AND system = ? AND native_id = ?";
        match self.linked(system, type_name, row)? {
            None => self.one(sql, (type_name, system, &row.0), |row| record_id(row, 0)),
            open => Ok(open),
        }
    }

    pub(crate) fn link(&self, system: &str, type_name: &str, row: &NativeId, id: RecordId) -> Result<()> {
        self.execute("REPLACE INTO links VALUES (?, ?, ?, ?)", (type_name, system, &row.0, id.bytes()))
    }

    pub(crate) fn unlink(&self, system: &str, type_name: &str, row: &NativeId) -> Result<()> {
        let link = (type_name, system, &row.0);
        self.execute(
            "REPLACE INTO closed_links SELECT * FROM links WHERE type = ? AND system = ? AND native_id = ?",
            link,
        )?;
        self.execute("DELETE FROM links WHERE type = ? AND system = ? AND native_id = ?", link)
    }

    pub fn each_link<E: From<Error>>(
        &self,
        type_name: &str,
        visit: impl FnMut(Link) -> Result<(), E>,
    ) -> Result<(), E> {
        let sql = "SELECT record, system, native_id FROM links WHERE type = ? ORDER BY 1, 2, 3";
        let link = |row: &rusqlite::Row| {
            Ok(Link { id: record_id(row, 0)?, system: row.get(1)?, native_id: NativeId(row.get(2)?) })
        };
        self.each(sql, [type_name], link, visit)
    }

    /// How many linked rows each system has.
    pub fn row_counts(&self) -> Result<BTreeMap<String, i64>> {
        let counts =
            self.all("SELECT system, count(*) FROM links GROUP BY 1", [], |row| Ok(row.try_into()?))?;
        Ok(counts.into_iter().collect())
    }

    pub(crate) fn look_up(&self, key: &str, at_most: Option<usize>) -> Result<Vec<RecordId>> {
        // A limit that is a parameter makes SQLite prepare the statement again.
        self.all(
            &format!("SELECT record FROM lookups WHERE key = ? LIMIT {}", limit(at_most)),
            [key],
            |row| record_id(row, 0),
        )
    }

    pub(crate) fn reindex(
        &self,
        record: &Record,
        old: &BTreeSet<String>,
        new: &BTreeSet<String>,
    ) -> Result<()> {
        for key in old.difference(new) {
            self.execute("DELETE FROM lookups WHERE key = ? AND record = ?", (key, record.id.bytes()))?;
        }
        for key in new.difference(old) {
            self.execute(
                "REPLACE INTO lookups VALUES (?, ?, ?)",
                (key, record.id.bytes(), &record.type_name),
            )?;
        }
        Ok(())
    }

    pub(crate) fn clear_lookups(&self, type_name: &str) -> Result<()> {
        self.execute("DELETE FROM lookups WHERE type = ?", [type_name])
    }

    /// Notes the rules of a type, and tells whether they are new.
    pub(crate) fn adopt_rules(&self, type_name: &str, fingerprint: Digest) -> Result<bool> {
        let sql = "INSERT INTO rules VALUES (?1, ?2) ON CONFLICT DO UPDATE SET fingerprint = ?2 WHERE fingerprint <> ?2";
        Ok(self.connection.execute(sql, (type_name, fingerprint.to_string()))? > 0)
    }
}
