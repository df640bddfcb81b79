//! The Request Update as other programs write it, and the checks that it must pass before the master sees it.

use crate::config::{Config, Type, suggest};
use crate::{NativeId, RecordId, Timestamp, Value, excerpt, text_of};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// The most bytes in one message, whether it is one document or an array.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The most documents in one array.
pub const MAX_DOCUMENTS: usize = 10_000;
/// The most bytes in an `id` or a `native_id`.
const MAX_ID_BYTES: usize = 255;

pub type Values = BTreeMap<String, Value>;

/// What a system says about one record. Give one of `changes`, `snapshot` and `deleted`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestUpdate {
    /// The same system's repeat within 7 days has no second effect, and gets the first Result.
    #[serde(default, deserialize_with = "identifier")]
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub id: Option<String>,
    /// The sender, as named under `[systems]`.
    pub system: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The sender's own ID of the record.
    #[serde(default, deserialize_with = "native_id")]
    #[schemars(extend("type" = ["string", "integer", "null"]), with = "Option<String>")]
    pub native_id: Option<NativeId>,
    /// The canonical ID.
    pub record: Option<RecordId>,
    /// The properties that were edited. A reference is the sender's native ID, or a canonical one.
    pub changes: Option<Values>,
    /// The whole record. Only what differs from the sender's last word, or from `base_version`, is an edit.
    pub snapshot: Option<Values>,
    /// The version that the sender had when it made the edit.
    pub base_version: Option<u64>,
    #[serde(default)]
    pub deleted: bool,
    /// When the edit was made. The default is when it arrives.
    pub time: Option<Timestamp>,
    /// The same for single properties.
    #[serde(default)]
    pub times: BTreeMap<String, Timestamp>,
    /// The request is rejected unless these properties have these values.
    #[serde(default)]
    pub expect: Values,
}

fn identifier<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::Number(number) if number.as_i128().is_some() => number.to_string(),
        Value::String(text) => text,
        other => return Err(de::Error::custom(format!("{} is not a string", excerpt(&other)))),
    };
    if text.is_empty() || text.len() > MAX_ID_BYTES {
        return Err(de::Error::custom(format!("it must have 1 to {MAX_ID_BYTES} bytes")));
    }
    Ok(Some(text))
}

fn native_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NativeId>, D::Error> {
    Ok(identifier(deserializer)?.map(NativeId))
}

/// The documents in a message, and whether it is an array of them.
pub fn unpack(message: &[u8]) -> Result<(Vec<&str>, bool), String> {
    if message.len() > MAX_MESSAGE_BYTES {
        return Err(format!(
            "the message is too large: it has {} bytes, and the limit is {} MiB",
            message.len(),
            MAX_MESSAGE_BYTES >> 20
        ));
    }
    let text = str::from_utf8(message).map_err(|cause| format!("the message is not UTF-8 ({cause})"))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    let not_json = |cause| format!("the message is not valid JSON ({cause})");
    if !text.starts_with('[') {
        return serde_json::from_str::<&RawValue>(text).map(|_| (vec![text], false)).map_err(not_json);
    }
    let documents: Vec<&RawValue> = serde_json::from_str(text).map_err(not_json)?;
    if documents.len() > MAX_DOCUMENTS {
        return Err(format!("the array has {} documents, and the limit is {MAX_DOCUMENTS}", documents.len()));
    }
    Ok((documents.into_iter().map(RawValue::get).collect(), true))
}

/// What a document says of itself even if it is wrong in other ways.
#[derive(Default)]
pub struct Heading {
    pub id: Option<String>,
    pub system: Option<String>,
    pub type_name: Option<String>,
    pub native_id: Option<NativeId>,
}

impl Heading {
    pub fn of(document: &str) -> Self {
        let keys: BTreeMap<String, &RawValue> = serde_json::from_str(document).unwrap_or_default();
        let text = |key: &str| identifier(*keys.get(key)?).ok()?.filter(|text| !text.contains('\0'));
        Self {
            id: text("id"),
            system: text("system"),
            type_name: text("type"),
            native_id: text("native_id").map(NativeId),
        }
    }
}

impl RequestUpdate {
    /// Reads a document, and puts its values into canonical form. An error names the key.
    pub fn read(document: &str, config: &Config) -> Result<Self, String> {
        if !document.starts_with('{') {
            return Err("a Request Update is a JSON object".into());
        }
        let mut reader = serde_json::Deserializer::from_str(document);
        let mut request: Self = serde_path_to_error::deserialize(&mut reader).map_err(explain)?;
        known("system", "system", &request.system, config.systems.keys())?;
        known("type", "type", &request.type_name, config.types.keys())?;
        let declared = &config.types[&request.type_name];
        request.check_shape()?;
        let Self { changes, snapshot, expect, .. } = &mut request;
        for (key, values) in
            [("changes", changes.as_mut()), ("snapshot", snapshot.as_mut()), ("expect", Some(expect))]
        {
            values.map_or(Ok(()), |values| make_canonical(key, values, declared))?;
        }
        let said = request.changes.iter().chain(&request.snapshot).flat_map(Values::keys);
        match request.times.keys().find(|name| said.clone().all(|other| other != *name)) {
            Some(name) => Err(format!("`times.{name}`: the document gives no value for it")),
            None => Ok(request),
        }
    }

    fn check_shape(&self) -> Result<(), String> {
        let ways = [self.changes.is_some(), self.snapshot.is_some(), self.deleted];
        let named = self.native_id.is_some() || self.record.is_some();
        let says_nothing = self.changes.iter().chain(&self.snapshot).all(Values::is_empty);
        Err(match ways.iter().filter(|given| **given).count() {
            0 | 2.. => "give one of `changes`, `snapshot` and `deleted`",
            _ if !named && (self.deleted || self.base_version.is_some() || !self.expect.is_empty()) => {
                "`deleted`, `base_version` and `expect` need a `native_id` or a `record`"
            }
            _ if says_nothing && !self.deleted && !(self.native_id.is_some() && self.record.is_some()) => {
                "`changes` or `snapshot` names no property"
            }
            _ => return Ok(()),
        }
        .into())
    }
}

fn explain(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    let path = String::from_iter(error.path().to_string().chars().take(100));
    let cause = error.inner().to_string();
    let cause = String::from_iter(cause.split(" at line ").next().unwrap_or_default().chars().take(400));
    let cause = cause.replace("recursion limit exceeded", &crate::value::too_deep());
    if path == "." { cause } else { format!("`{path}`: {cause}") }
}

fn known<'a>(
    key: &str,
    what: &str,
    name: &str,
    valid: impl Iterator<Item = &'a String> + Clone,
) -> Result<(), String> {
    if valid.clone().any(|other| other == name) {
        return Ok(());
    }
    let name = String::from_iter(name.chars().take(100));
    Err(format!("`{key}`: unknown {what} {name:?}; {}", suggest(&name, valid)))
}

fn make_canonical(key: &str, values: &mut Values, declared: &Type) -> Result<(), String> {
    for (name, value) in values {
        known(key, "property", name, declared.properties.keys())?;
        let property = &declared.properties[name];
        *value = property.canonical(value.take()).map_err(|cause| format!("`{key}.{name}`: {cause}"))?;
        if property.kind.target().is_some() && text_of(value).len() > MAX_ID_BYTES {
            return Err(format!("`{key}.{name}`: an ID has at most {MAX_ID_BYTES} bytes"));
        }
    }
    Ok(())
}
