//! A packed version with its links, which both a record and the entry that made the version have.

use super::names::{Name, NameReader, NameWriter};
use crate::Result;
use crate::rules::record::Version;
use morhub_schemas::{NativeId, RecordId};
use morhub_xref::Links;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct PackedVersion<'a> {
    number: u64,
    deleted: bool,
    merged_into: Option<[u8; 16]>,
    /// `None` for the slots of the claims that are packed with it, which is the usual case.
    changed: Option<Vec<Name>>,
    #[serde(borrow)]
    links: Vec<(Name, &'a str)>,
}

impl<'a> PackedVersion<'a> {
    pub fn of(
        version: &'a Version,
        links: &'a Links,
        slots: impl Iterator<Item = &'a String>,
        names: &mut NameWriter<'a>,
    ) -> Self {
        let Version { number, is_due, deleted, merged_into, changed } = version;
        debug_assert!(!is_due, "a version that is due is made before its record is stored");
        let changed = if changed.iter().eq(slots) {
            None
        } else {
            Some(changed.iter().map(|slot| names.name(slot)).collect())
        };
        let mut packed_links = Vec::new();
        for (system, rows) in links.by_system() {
            let system = names.name(system);
            packed_links.extend(rows.iter().map(|row| (system, row.0.as_str())));
        }
        Self {
            number: *number,
            deleted: *deleted,
            merged_into: merged_into.map(|id| *id.as_bytes()),
            changed,
            links: packed_links,
        }
    }

    pub fn unpack<'s>(
        self,
        slots: impl Iterator<Item = &'s String>,
        names: &NameReader,
    ) -> Result<(Version, Links)> {
        let changed = match self.changed {
            Some(changed) => changed.into_iter().map(|slot| names.text(slot)).collect::<Result<_>>()?,
            None => slots.cloned().collect(),
        };
        let version = Version {
            number: self.number,
            is_due: false,
            deleted: self.deleted,
            merged_into: self.merged_into.map(RecordId::from_bytes),
            changed,
        };
        let link = |(system, row): (Name, &str)| Ok((names.text(system)?, NativeId(row.to_owned())));
        Ok((version, self.links.into_iter().map(link).collect::<Result<_>>()?))
    }
}
