//! Short hashes that stand in for values wherever only equality matters.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};
use std::cell::Cell;
use std::fmt;

/// How much room each thread keeps for the JSON of its next digest.
const KEPT_BYTES: usize = 4096;

/// The 64-bit XXH3 of a value's JSON. These are stored, so the method is part of every format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u64);

impl Digest {
    pub fn of(value: &impl Serialize) -> Self {
        thread_local! {
            /// Several digests are made for each row, and most are of short values.
            static JSON: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        }
        let mut json = JSON.take();
        serde_json::to_writer(&mut json, value).expect("morhub's documents have only string keys");
        let digest = Self::of_bytes(&json);
        json.clear();
        json.shrink_to(KEPT_BYTES);
        JSON.set(json);
        digest
    }

    pub fn number(self) -> i64 {
        self.0.cast_signed()
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(bytes))
    }

    /// 128 bits of SHA-256 as hex, for where a value is compared with other people's and not just with its own past.
    pub fn wide(value: &impl Serialize) -> String {
        let hash = Sha256::digest(crate::to_json(value));
        format!("{:032x}", u128::from_be_bytes(std::array::from_fn(|i| hash[i])))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Its eight bytes, which JSON has in base64.
impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return self.0.to_be_bytes().serialize(serializer);
        }
        serializer.serialize_str(&BASE64_URL_SAFE_NO_PAD.encode(self.0.to_be_bytes()))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(u64::from_be_bytes).map(Self);
        }
        let mut bytes = [0; 8];
        BASE64_URL_SAFE_NO_PAD
            .decode_slice(<&str>::deserialize(deserializer)?, &mut bytes)
            .map_err(de::Error::custom)?;
        Ok(Self(u64::from_be_bytes(bytes)))
    }
}
