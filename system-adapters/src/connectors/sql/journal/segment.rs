//! A segment: some changes to entries, and how they are spelled in one row. Pure.
//!
//! The spelling is part of the stored format: postcard, compressed with Zstandard, in base64. It is text so that it
//! passes through every server's encoding and every dump.

use crate::connector::Entry;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use std::io;
use zstd::bulk::Compressor;

/// A segment is closed once it has this many items, or this many bytes before compression.
pub const MAX_ITEMS: usize = 1000;
pub const MAX_BYTES: usize = 512 << 10;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub kind: Kind,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Changes,
    /// It only repeats a range of entries, so that older segments can be dropped.
    Snapshot,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    pub change: Change,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Put {
        tag: String,
        #[serde(with = "serde_bytes")]
        body: Vec<u8>,
    },
    Patch(Patch),
    Remove,
}

/// Replaces all of a body but so many bytes at its start and at its end.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    start: usize,
    end: usize,
    #[serde(with = "serde_bytes")]
    middle: Vec<u8>,
}

/// What the index keeps of a segment, to tell when it can be dropped and whether it may name an entry.
pub struct Outline {
    pub kind: Kind,
    pub has_removals: bool,
    /// The least and the greatest name in it.
    pub first: String,
    pub last: String,
}

impl Patch {
    fn between(old: &[u8], new: &[u8]) -> Self {
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[start..], &new[start..]);
        let end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
        Self { start, end, middle: new[..new.len() - end].to_vec() }
    }

    /// `None` if it was made for another body, which it does not fit.
    pub fn apply(&self, old: &[u8]) -> Option<Vec<u8>> {
        let (start, rest) = old.split_at_checked(self.start)?;
        let end = &rest[rest.len().checked_sub(self.end)?..];
        Some([start, &self.middle, end].concat())
    }
}

impl Item {
    pub fn put(Entry { name, tag, body }: Entry) -> Self {
        Self { name, change: Change::Put { tag, body } }
    }

    pub fn remove(name: String) -> Self {
        Self { name, change: Change::Remove }
    }

    /// Gives an entry its new body. Most edits change one field, and so a small part of it.
    pub fn update(old_body: &[u8], entry: Entry) -> Self {
        let patch = Patch::between(old_body, &entry.body);
        if patch.middle.len() > entry.body.len() / 2 {
            return Self::put(entry);
        }
        Self { name: entry.name, change: Change::Patch(patch) }
    }

    /// About how many bytes it takes before compression.
    pub fn size(&self) -> usize {
        self.name.len()
            + match &self.change {
                Change::Put { tag, body } => tag.len() + body.len(),
                Change::Patch(patch) => patch.middle.len(),
                Change::Remove => 0,
            }
    }
}

impl Segment {
    pub fn outline(&self) -> Outline {
        let names = || self.items.iter().map(|item| &item.name);
        Outline {
            kind: self.kind,
            has_removals: self.items.iter().any(|item| item.change == Change::Remove),
            first: names().min().cloned().unwrap_or_default(),
            last: names().max().cloned().unwrap_or_default(),
        }
    }

    pub fn unpack(text: &[u8]) -> io::Result<Self> {
        let compressed = BASE64_STANDARD_NO_PAD.decode(text).map_err(io::Error::other)?;
        postcard::from_bytes(&zstd::decode_all(compressed.as_slice())?).map_err(io::Error::other)
    }
}

/// Keeps the compressor's tables from one segment to the next.
#[derive(Default)]
pub struct Packer(Option<Compressor<'static>>);

impl Packer {
    pub fn pack(&mut self, segment: &Segment) -> io::Result<Vec<u8>> {
        let compressor = match &mut self.0 {
            Some(compressor) => compressor,
            None => {
                let mut compressor = Compressor::new(1)?;
                compressor.include_checksum(true)?;
                self.0.insert(compressor)
            }
        };
        let bytes = postcard::to_stdvec(segment).map_err(io::Error::other)?;
        Ok(BASE64_STANDARD_NO_PAD.encode(compressor.compress(&bytes)?).into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs() {
        for case in [
            ["city=Oslo;", "city=Rome;", "Rome"],
            ["abc", "abc", ""],
            ["aa", "aaa", "a"],
            ["aaa", "a", ""],
            ["", "x", "x"],
        ] {
            let [old, new, middle] = case.map(str::as_bytes);
            let patch = Patch::between(old, new);
            assert_eq!((&patch.middle[..], patch.apply(old).as_deref()), (middle, Some(new)));
        }
    }

    #[test]
    fn a_patch_that_does_not_fit_is_not_applied() {
        let patch = Patch::between(b"a1bc", b"a2bc");
        assert_eq!([patch.apply(b""), patch.apply(b"ab")], [None, None]);
    }
}
