//! Valid JSON that no [`Value`] can hold: half a surrogate pair, as when an API has cut text in the middle of an
//! emoji, or nesting without end. One such part must not spoil a whole reply. So it is kept as text in a stand-in,
//! which is no value of any [`Kind`](crate::model::Kind), and which is the original again when its document is sent back.

use crate::model::{Value, json};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// The one key of a stand-in.
const KEY: &str = "$morhub::unreadable";
/// Leaves room for a reply's rows around the deepest value, and for morhub's own notes around those.
const MAX_LEVELS: usize = 115;

/// Parses a remote system's reply. It fails only if that is not JSON.
pub fn salvage(reply: &[u8]) -> serde_json::Result<Value> {
    let error = match serde_json::from_slice(reply) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    match str::from_utf8(reply) {
        Ok(text) if json::check(text).is_ok() => Ok(read_or_stand_in(text.trim(), MAX_LEVELS)),
        _ => Err(error),
    }
}

fn read_or_stand_in(text: &str, levels: usize) -> Value {
    read(text, levels).unwrap_or_else(|| crate::json!({ KEY: text }))
}

fn read(text: &str, levels: usize) -> Option<Value> {
    if !text.starts_with(['[', '{']) {
        return serde_json::from_str(text).ok();
    }
    let levels = levels.checked_sub(1)?;
    let parts = json::parts(text).ok()?;
    if text.starts_with('[') {
        return Some(parts.into_iter().map(|part| read_or_stand_in(part, levels)).collect());
    }
    let entry =
        |[key, value]: &[&str; 2]| Some((serde_json::from_str(key).ok()?, read_or_stand_in(value, levels)));
    parts.as_chunks().0.iter().map(entry).collect::<Option<_>>().map(Value::Object)
}

fn original(value: &Value) -> Option<&str> {
    let object = value.as_object()?;
    if object.len() == 1 { object.get(KEY)?.as_str() } else { None }
}

/// Whether a value has a stand-in, or the text of one, anywhere in it.
pub(crate) fn is_within(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(KEY),
        Value::Array(items) => items.iter().any(is_within),
        Value::Object(object) => original(value).is_some() || object.values().any(is_within),
        _ => false,
    }
}

/// Is written as the value was before [`salvage`].
pub struct Restored<'a>(pub &'a Value);

impl Serialize for Restored<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(text) = original(self.0)
            && let Ok(raw) = serde_json::from_str::<&RawValue>(text)
        {
            return raw.serialize(serializer);
        }
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Restored)),
            Value::Object(object) => {
                serializer.collect_map(object.iter().map(|(key, item)| (key, Restored(item))))
            }
            other => other.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, to_json};

    #[test]
    fn an_unreadable_part_spoils_only_itself_and_is_sent_back_as_it_came() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        for part in [r#""cut \ud83d""#, r#"{"\udc00":1}"#, r#"[1.10,{"a":"\ud800"}]"#, &deep] {
            let reply = format!(r#"[{{"id":1,"note":{part}}},{{"id":2,"note":"fine"}}]"#);
            let list = salvage(reply.as_bytes()).unwrap();
            let rows = list.as_array().unwrap();
            assert_eq!((&rows[0]["id"], &rows[1]["note"]), (&1.into(), &"fine".into()));
            assert!(Kind::Json.canonical(rows[0]["note"].clone()).is_err());
            assert!(Kind::String.canonical(rows[0]["note"].to_string().into()).is_err());
            assert_eq!(serde_json::from_str::<Value>(&to_json(&list)).unwrap(), list);
            assert_eq!(to_json(&Restored(&list)), reply);
        }
        assert!(salvage(b"[1,").is_err());
    }
}
