//! The shapes that a value in `morhub.toml` can have, as JSON Schema.

use super::keys::Key;
use crate::json;
use crate::model::Value;

pub(super) fn table(keys: Vec<(Key, Value)>) -> Value {
    let required =
        Vec::from_iter(keys.iter().filter(|(key, _)| key.is_required()).map(|(key, _)| key.name()));
    let keys = Value::from_iter(keys.into_iter().map(|(key, shape)| (key.name(), shape)));
    json!({ "type": "object", "additionalProperties": false, "required": required, "properties": keys })
}

/// A table whose keys the user chooses.
pub(super) fn named(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}

pub(super) fn list(item: Value) -> Value {
    json!({ "type": "array", "minItems": 1, "items": item })
}

pub(super) fn either<const N: usize>(choices: [Value; N]) -> Value {
    json!({ "anyOf": choices.as_slice() })
}

pub(super) fn words<T, const N: usize>(choices: [(&str, T); N]) -> Value {
    json!({ "enum": choices.map(|(word, _)| word).as_slice() })
}

pub(super) fn text() -> Value {
    json!({ "type": "string" })
}

pub(super) fn flag() -> Value {
    json!({ "type": "boolean" })
}

pub(super) fn only_false() -> Value {
    json!({ "const": false })
}

pub(super) fn number() -> Value {
    json!({ "type": "number" })
}

pub(super) fn scalar() -> Value {
    json!({ "type": ["string", "number", "boolean"] })
}
