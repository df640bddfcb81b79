//! A hash of the rules that each type last had, by which a change of the configuration is noticed.

use super::Store;
use super::database::{Row, cells};
use crate::Result;
use morhub_schemas::Digest;
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub(crate) struct Fingerprints<'a> {
    pub(super) store: &'a Store,
}

impl Fingerprints<'_> {
    /// The fingerprint of the rules that each type last had.
    pub(crate) fn all(self) -> Result<HashMap<String, String>> {
        let read = |row: Row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()));
        Ok(self.store.all("SELECT type, fingerprint FROM rules", &[], read)?.into_iter().collect())
    }

    /// Notes the rules of a type, and tells whether they are new.
    pub(crate) fn adopt(self, type_name: &str, fingerprint: Digest) -> Result<bool> {
        let sql = "INSERT INTO rules VALUES (?1, ?2) ON CONFLICT (type) DO UPDATE SET fingerprint = excluded.fingerprint
            WHERE rules.fingerprint <> excluded.fingerprint RETURNING type";
        Ok(self.store.one(sql, cells![type_name, &fingerprint.to_string()], |_| Ok(()))?.is_some())
    }
}
