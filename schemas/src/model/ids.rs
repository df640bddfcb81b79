//! IDs and counters, and the source of the time and randomness that they are made from.

use crate::model::{Timestamp, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};
use uuid::Uuid;

/// All that the master and the adapters take from their surroundings, so that a simulation can replace it.
pub trait World {
    fn now(&mut self) -> Timestamp;
    fn random(&mut self) -> u64;

    /// A random number that is never 0 and fits every JSON reader.
    fn nonce(&mut self) -> u64 {
        (self.random() >> 11) | 1
    }

    fn record_id(&mut self) -> RecordId {
        let bytes = ((u128::from(self.random()) << 64) | u128::from(self.random())).to_be_bytes();
        let random = std::array::from_fn(|i| bytes[i]);
        RecordId(uuid::Builder::from_unix_timestamp_millis(self.now().0.unsigned_abs(), &random).into_uuid())
    }
}

macro_rules! display_inner {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}
display_inner!(RecordId, HubId, NativeId, Offset, Sequence);

/// A record's canonical ID: a UUIDv7, so that new records sort last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("format" = "uuid"))]
pub struct RecordId(#[schemars(with = "String")] Uuid);

impl RecordId {
    pub fn new(world: &mut dyn World) -> Self {
        world.record_id()
    }

    /// When it was given out.
    pub fn time(self) -> Option<Timestamp> {
        let (seconds, nanos) = self.0.get_timestamp()?.to_unix();
        Some(Timestamp(i64::try_from(seconds).ok()? * 1000 + i64::from(nanos / 1_000_000)))
    }

    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }

    /// The record that a canonical reference points at.
    pub fn in_value(value: &Value) -> Option<Self> {
        value.as_str()?.parse().ok()
    }
}

impl From<RecordId> for Value {
    fn from(id: RecordId) -> Self {
        Self::String(id.to_string())
    }
}

impl FromStr for RecordId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// Tells one master store from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HubId(pub u64);

/// A row's key in its own system. A composite key is a JSON array of its parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct NativeId(pub String);

impl NativeId {
    pub fn from_parts(mut parts: Vec<String>) -> Self {
        if parts.len() == 1 {
            return Self(parts.remove(0));
        }
        let part = |text: String| match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => Value::from(number),
            _ => Value::String(text),
        };
        Self(Value::from_iter(parts.into_iter().map(part)).to_string())
    }

    /// The parts of a key of `count` columns, if this can be one.
    pub fn parts(&self, count: usize) -> Option<Vec<String>> {
        if count == 1 {
            Some(vec![self.0.clone()])
        } else {
            self.listed().filter(|parts| parts.len() == count)
        }
    }

    /// The same composite ID as morhub spells it, whatever its spacing and quoting.
    pub fn respelled(&self) -> Option<Self> {
        self.listed().filter(|parts| parts.len() > 1).map(Self::from_parts)
    }

    fn listed(&self) -> Option<Vec<String>> {
        let parts: Vec<Value> = serde_json::from_str(&self.0).ok()?;
        Some(parts.iter().map(crate::model::text_of).collect())
    }
}

/// A place in the master's log. The first entry is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[schemars(inline)]
pub struct Offset(pub i64);

/// The number of one of a system's requests. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence(pub i64);

/// A number with the random stamp that tells it from the same number given out again after a restore.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position<N> {
    pub number: N,
    pub stamp: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composite_ids_keep_their_parts_apart() {
        let parts = ["10248", "007", "a\",\"b"].map(String::from).to_vec();
        let id = NativeId::from_parts(parts.clone());
        assert_eq!(id.0, r#"[10248,"007","a\",\"b"]"#);
        assert_eq!(id.parts(3), Some(parts));
        assert_eq!(id.parts(2), None);
        assert_eq!(NativeId(r#"[ "1", 2 ]"#.into()).respelled(), Some(NativeId("[1,2]".into())));
    }
}
