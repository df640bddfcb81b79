//! The binary form in which format 2 keeps records and log entries. Pure.
//!
//! postcard writes the types of this folder by the order of their fields and variants, so that order is part of the
//! format. A test holds it.

mod claims;
mod entry;
mod names;
mod record;
#[cfg(test)]
mod tests;
mod version;

pub use entry::{event_of, pack_entry, unpack_entry};
pub use names::{NameList, NameListId};
pub use record::{pack_record, unpack_record};

use crate::{Error, Result};
use names::{NameReader, NameWriter};
use serde::{Deserialize, Serialize};

/// What all packed bytes begin with: where to find the names that their numbers stand for.
#[derive(Serialize, Deserialize)]
struct Packed<'a, T> {
    list: NameListId,
    /// The names that are not in that list. Their numbers follow the list's.
    #[serde(borrow)]
    unlisted: Vec<&'a str>,
    body: T,
}

/// The list of names that is needed to unpack these bytes.
pub fn name_list_of(bytes: &[u8]) -> Result<NameListId> {
    postcard::from_bytes(bytes).map_err(|_| damaged())
}

fn pack(names: NameWriter, body: impl Serialize) -> Vec<u8> {
    let (list, unlisted) = names.finish();
    postcard::to_extend(&Packed { list, unlisted, body }, Vec::with_capacity(256))
        .expect("a growing buffer takes all, and each list knows its length")
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<Packed<'a, T>> {
    match postcard::take_from_bytes(bytes) {
        Ok((packed, [])) => Ok(packed),
        _ => Err(damaged()),
    }
}

fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8], list: &'a NameList) -> Result<(NameReader<'a>, T)> {
    let packed = parse(bytes)?;
    debug_assert_eq!(packed.list, list.id());
    Ok((NameReader { list, unlisted: packed.unlisted }, packed.body))
}

fn damaged() -> Error {
    Error::Damaged("a record or a log entry cannot be unpacked".to_owned())
}
