//! The binary form of the entries that there are many of. Pure.
//!
//! Only an ordinary shadow or mark is packed. Any other is JSON, as all are in format 1, so a new field that few of them
//! have needs no place here. postcard writes the packed types by the order of their fields and variants, which makes
//! that order part of the format.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// Begins a packed body. No UTF-8 has this byte.
const MARKER: u8 = 0xff;

pub fn pack(packed: &impl Serialize, capacity: usize) -> Vec<u8> {
    let mut body = Vec::with_capacity(capacity);
    body.push(MARKER);
    postcard::to_extend(packed, body).expect("a growing buffer takes all, and each list knows its length")
}

/// `None` if the body is not packed.
pub fn unpack<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<Option<T>> {
    let Some((&MARKER, packed)) = body.split_first() else { return Ok(None) };
    match postcard::take_from_bytes(packed) {
        Ok((value, [])) => Ok(Some(value)),
        Ok(_) => Err(Error::damaged("an entry is too long")),
        Err(cause) => Err(Error::damaged(cause)),
    }
}
