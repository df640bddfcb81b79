//! The cross-reference table: the record that each row is linked to, or last was.

use super::batch::Answers;
use super::database::{Insert, cells};
use super::{Count, Store, key};
use crate::Result;
use crate::rules::record::Record;
use morhub_schemas::{Digest, NativeId, RecordId, Udm};
use serde::Serialize;
use std::collections::HashSet;

const PUT: Insert = Insert {
    table: "links",
    sql: "INSERT INTO links VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (type, system, native_id) DO UPDATE SET record = excluded.record",
    key_columns: 3,
};
const PUT_CLOSED: Insert = Insert {
    table: "closed_links",
    sql: "INSERT INTO closed_links VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (type, system, native_id) DO UPDATE SET record = excluded.record",
    key_columns: 3,
};

/// One line of the cross-reference table.
#[derive(Debug, Serialize)]
pub struct Link {
    pub id: RecordId,
    pub system: String,
    pub native_id: NativeId,
}

impl Link {
    pub fn all_of(udm: Udm) -> impl Iterator<Item = Self> {
        let rows = udm
            .links
            .into_iter()
            .flat_map(|(system, rows)| rows.into_iter().map(move |row| (system.clone(), row)));
        rows.map(move |(system, native_id)| Self { id: udm.id, system, native_id })
    }
}

/// An ID may itself be personal, like an e-mail address, and a closed link outlasts an erasure.
fn veiled(row: &NativeId) -> String {
    Digest::wide(row)
}

fn by_row(
    rows: &[&NativeId],
    links: &[Option<RecordId>],
) -> impl Iterator<Item = (String, Option<RecordId>)> {
    rows.iter().map(|row| row.0.clone()).zip(links.iter().copied())
}

/// A row of `closed_links`.
pub(crate) struct ClosedLink {
    type_name: String,
    system: String,
    veiled: String,
    record: RecordId,
}

#[derive(Clone, Copy)]
pub struct Links<'a> {
    pub(super) store: &'a Store,
}

impl Links<'_> {
    /// Reads these rows' links for the open batch, and returns their records.
    pub(crate) fn read_ahead(
        self,
        system: &str,
        type_name: &str,
        rows: &[&NativeId],
    ) -> Result<Vec<RecordId>> {
        let keys = Vec::from_iter(rows.iter().map(|row| key(&row.0)));
        let found = self.links_in("links", system, type_name, &keys)?;
        self.store.tell_batch(|batch| batch.links.add(system, type_name, by_row(rows, &found)));
        Ok(found.into_iter().flatten().collect())
    }

    /// The same for their closed links.
    pub(crate) fn read_former_ahead(
        self,
        system: &str,
        type_name: &str,
        rows: &[&NativeId],
    ) -> Result<Vec<RecordId>> {
        // A system's first load finds none, and one query tells that.
        let any = "SELECT 1 FROM closed_links WHERE type = ?1 AND system = ?2 LIMIT 1";
        let found = if rows.len() > 1 && self.store.one(any, cells![type_name, system], |_| Ok(()))?.is_none()
        {
            vec![None; rows.len()]
        } else {
            self.links_in(
                "closed_links",
                system,
                type_name,
                &Vec::from_iter(rows.iter().map(|row| veiled(row))),
            )?
        };
        self.store.tell_batch(|batch| batch.closed_links.add(system, type_name, by_row(rows, &found)));
        Ok(found.into_iter().flatten().collect())
    }

    fn links_in(
        self,
        table: &str,
        system: &str,
        type_name: &str,
        keys: &[impl AsRef<str>],
    ) -> Result<Vec<Option<RecordId>>> {
        let subquery =
            format!("(SELECT record FROM {table} WHERE type = ?1 AND system = ?2 AND native_id = wanted.id)");
        self.store.look_up(&subquery, cells![type_name, system], keys, |row| row.optional_record(0))
    }

    fn link_in(self, table: &str, system: &str, type_name: &str, key: &str) -> Result<Option<RecordId>> {
        let sql = format!("SELECT record FROM {table} WHERE type = ?1 AND system = ?2 AND native_id = ?3");
        self.store.one(&sql, cells![type_name, system, key], |row| row.record(0))
    }

    pub fn current(self, system: &str, type_name: &str, row: &NativeId) -> Result<Option<RecordId>> {
        match self.store.ask_batch(|batch| batch.links.get(system, type_name, &row.0)) {
            Some(link) => Ok(link),
            None => self.link_in("links", system, type_name, &key(&row.0)),
        }
    }

    /// The record that a row was last linked to, whether or not it still is.
    pub fn last(self, system: &str, type_name: &str, row: &NativeId) -> Result<Option<RecordId>> {
        match self.current(system, type_name, row)? {
            None => self.former(system, type_name, row),
            open => Ok(open),
        }
    }

    /// The record of a row's last link to have closed.
    pub(crate) fn former(self, system: &str, type_name: &str, row: &NativeId) -> Result<Option<RecordId>> {
        match self.store.ask_batch(|batch| batch.closed_links.get(system, type_name, &row.0)) {
            Some(link) => Ok(link),
            None => self.link_in("closed_links", system, type_name, &veiled(row)),
        }
    }

    /// Whether a system once had a row of a record. No index serves this, since only a resync asks, and seldom.
    pub(crate) fn was_linked(self, system: &str, record: &Record) -> Result<bool> {
        let sql = "SELECT 1 FROM closed_links WHERE type = ?1 AND system = ?2 AND record = ?3 LIMIT 1";
        Ok(self.store.one(sql, cells![&record.type_name, system, &record.id], |_| Ok(()))?.is_some())
    }

    /// Links a row that has no link, in the record and in the index.
    pub(crate) fn open(self, system: &str, row: &NativeId, record: &mut Record) -> Result<()> {
        record.links.open(system, row);
        self.put_opening(system, row, record)
    }

    /// The same in the index alone, where the record has the link already.
    pub(crate) fn put_opening(self, system: &str, row: &NativeId, record: &Record) -> Result<()> {
        self.store.tell_batch(|batch| batch.links.update(system, &record.type_name, &row.0, Some(record.id)));
        self.store.counts().add(Count::Rows, system, 1);
        self.store.db.insert(&PUT, cells![&record.type_name, system, &*key(&row.0), &record.id])
    }

    pub(crate) fn close(self, system: &str, row: &NativeId, record: &mut Record) -> Result<()> {
        record.close_link(system, row);
        self.put_closing(system, row, record)
    }

    /// The same in the index alone, where the record has lost the link already.
    pub(crate) fn put_closing(self, system: &str, row: &NativeId, record: &Record) -> Result<()> {
        self.store.tell_batch(|batch| batch.links.update(system, &record.type_name, &row.0, None));
        self.store.counts().add(Count::Rows, system, -1);
        self.put_closed(system, row, record)?;
        let sql = "DELETE FROM links WHERE type = ?1 AND system = ?2 AND native_id = ?3";
        self.store.db.execute(sql, cells![&record.type_name, system, &*key(&row.0)])
    }

    pub(crate) fn put_closed(self, system: &str, row: &NativeId, record: &Record) -> Result<()> {
        self.store.tell_batch(|batch| {
            batch.closed_links.update(system, &record.type_name, &row.0, Some(record.id))
        });
        self.store.db.insert(&PUT_CLOSED, cells![&record.type_name, system, &veiled(row), &record.id])
    }

    pub(crate) fn closed_of(self, records: &HashSet<RecordId>) -> Result<Vec<ClosedLink>> {
        let mut links = Vec::new();
        self.store.db.query("SELECT type, system, native_id, record FROM closed_links", &[], &mut |row| {
            let record = row.record(3)?;
            if records.contains(&record) {
                links.push(ClosedLink {
                    type_name: row.text(0)?.to_owned(),
                    system: row.text(1)?.to_owned(),
                    veiled: row.text(2)?.to_owned(),
                    record,
                });
            }
            Ok(())
        })?;
        Ok(links)
    }

    pub(crate) fn put_all_closed(self, links: &[ClosedLink]) -> Result<()> {
        self.store.tell_batch(|batch| batch.closed_links = Answers::default());
        for link in links {
            self.store
                .db
                .insert(&PUT_CLOSED, cells![&link.type_name, &link.system, &link.veiled, &link.record])?;
        }
        Ok(())
    }
}
