//! morhub's vocabulary: values, IDs, the documents that master and adapters exchange, and the
//! configuration. Nothing here does I/O.

pub mod config;
mod documents;
mod model;
mod protocol;

pub use documents::{RequestUpdate, document, json_schema};
pub use model::{
    Amount, Charset, Counted, Digest, Event, Expression, HubId, Kind, NativeId, Object, Offset, Operand,
    Position, RecordId, Sequence, Source, Tally, Timestamp, Udm, Value, World, canonical_instant, claim_time,
    decode_bytes, encode_bytes, excerpt, is_blank, json, millis, parse_span, set, size_of_value, slot,
    spreadsheet_text, text_of, unreadable,
};
pub use protocol::{
    Control, Count, Dating, Dependents, Origin, Problem, ProblemKind, Reason, Request, RequestResult, Status,
    group_dating, inventory, verify, wire,
};

/// The property under which a delete is claimed. No type may declare it.
pub const DELETED: &str = "deleted";

/// The name under which the hub itself makes claims. No system may have it.
pub const MASTER: &str = "master";

/// Serialises a document of morhub's own, whose map keys are all strings.
pub fn to_json(document: &impl serde::Serialize) -> String {
    serde_json::to_string(document).expect("morhub's documents have only string keys")
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
