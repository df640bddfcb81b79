//! Short hashes that stand in for values wherever only equality matters.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::fmt;

/// The first 64 bits of a SHA-256. These are stored, so the method is part of every format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(u64);

impl Digest {
    /// Hashes the JSON form of a value.
    pub fn of(value: &impl Serialize) -> Self {
        Self(u64::from_be_bytes(Self::prefix(value)))
    }

    /// A longer hash, as hex, for where values are compared with many others and not just with one.
    pub fn wide(value: &impl Serialize) -> String {
        format!("{:032x}", u128::from_be_bytes(Self::prefix(value)))
    }

    fn prefix<const N: usize>(value: &impl Serialize) -> [u8; N] {
        let hash = Sha256::digest(crate::to_json(value));
        std::array::from_fn(|i| hash[i])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
