//! A packed record: the fields that every record has. The others are JSON, so that SQL can find the few that have them.

use super::claims::{Run, pack_claims, unpack_claims};
use super::names::{NameList, NameWriter};
use super::version::PackedVersion;
use super::{pack, unpack};
use crate::Result;
use crate::rules::record::Record;
use morhub_schemas::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct PackedRecord<'a> {
    #[serde(borrow)]
    winners: Vec<Run<'a>>,
    #[serde(borrow)]
    version: PackedVersion<'a>,
    edited: i64,
    /// `offset` and `last` are each counted from the one before, which makes them short.
    first: i64,
    offset: i64,
    last: i64,
    last_at: i64,
}

pub fn pack_record(record: &Record, list: &NameList) -> Vec<u8> {
    let mut names = NameWriter::new(list);
    let winners = record.winners.iter().map(|(slot, (claim, holder))| (slot, claim, *holder));
    let packed = PackedRecord {
        winners: pack_claims(winners, &mut names),
        version: PackedVersion::of(&record.version, &record.links, record.winners.keys(), &mut names),
        edited: record.edited.0,
        first: record.first.0,
        offset: record.offset.0.wrapping_sub(record.first.0),
        last: record.last.0.wrapping_sub(record.offset.0),
        last_at: record.last_at.0,
    };
    pack(names, packed)
}

/// Fills in a record that has only its ID, its type and the fields that are JSON. It gets the winners that `is_wanted`
/// by their slots and holders.
pub fn unpack_record(
    bytes: &[u8],
    list: &NameList,
    mut record: Record,
    is_wanted: impl Fn(&str, Offset) -> bool,
) -> Result<Record> {
    let (names, packed) = unpack::<PackedRecord>(bytes, list)?;
    unpack_claims(packed.winners, &names, is_wanted, |slot, claim, holder| {
        record.winners.insert(slot, (claim, holder));
    })?;
    (record.version, record.links) = packed.version.unpack(record.winners.keys(), &names)?;
    record.edited = Timestamp(packed.edited);
    record.first = Offset(packed.first);
    record.offset = Offset(record.first.0.wrapping_add(packed.offset));
    record.last = Offset(record.offset.0.wrapping_add(packed.last));
    record.last_at = Timestamp(packed.last_at);
    Ok(record)
}
