//! The Request Update as other programs write it, and the checks that it must pass before the master sees it.

use crate::config::{Config, Property, Type, suggest};
use crate::model::{
    Amount, NativeId, RecordId, Timestamp, Value, excerpt, json, parse_span, set, slot, text_of,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use std::collections::BTreeMap;

/// The most bytes in one message, whether it is one document or an array.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The most documents in one array.
pub const MAX_DOCUMENTS: usize = 10_000;
/// The most bytes in an `id` or a `native_id`.
const MAX_ID_BYTES: usize = 255;

pub type Values = BTreeMap<String, Value>;

/// The longest `ttl` and `wait`. Together they are as long as a Result is kept.
const MAX_TTL_MILLIS: i64 = 6 * DAY_MILLIS;
const DAY_MILLIS: i64 = 86_400_000;

/// What a system says about one record. Give `changes`, `include`, `exclude`, `add`, `open` and `close` in any mix, or
/// else one of `snapshot`, `deleted`, `reserve`, `confirm` and `cancel`.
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
    #[serde(default)]
    #[schemars(!default)]
    pub changes: Option<Values>,
    /// The whole record. Only what differs from the sender's last word, or from `base_version`, is an edit.
    #[serde(default)]
    #[schemars(!default)]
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
    /// Members to put into sets. Give each set one member, or an array.
    #[serde(default)]
    pub include: Values,
    /// Members to take out of sets.
    #[serde(default)]
    pub exclude: Values,
    /// Amounts to add to quantities.
    #[serde(default)]
    pub add: Values,
    /// Amounts of quantities to hold, all or none.
    #[serde(default)]
    pub reserve: Values,
    /// How long they are held: seconds, or a span like `10m`. The default is 15 minutes, and the most 6 days.
    #[serde(default, deserialize_with = "span")]
    #[schemars(extend("type" = ["string", "number", "null"]), with = "Option<String>")]
    pub ttl: Option<i64>,
    /// How long to queue for them, at most a day, which `true` stands for.
    #[serde(default, deserialize_with = "patience")]
    #[schemars(extend("type" = ["string", "number", "boolean", "null"]), with = "Option<String>")]
    pub wait: Option<i64>,
    /// The `id` of the sender's reservation that is to be used.
    #[serde(default, deserialize_with = "identifier")]
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub confirm: Option<String>,
    /// The `id` of the sender's reservation that is to be freed.
    #[serde(default, deserialize_with = "identifier")]
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    pub cancel: Option<String>,
    /// Ledgers to open, each with its first entry.
    #[serde(default)]
    pub open: Values,
    /// Ledgers to close. One of a property with `by` is named like `reading[KEY]`.
    #[serde(default)]
    pub close: Vec<String>,
}

fn millis(value: Value, most: i64) -> Result<Option<i64>, String> {
    let millis = match value {
        Value::Null => return Ok(None),
        Value::Number(seconds) => parse_span(&format!("{seconds}s"))?,
        other => parse_span(&text_of(&other))?,
    };
    if millis > most { Err(format!("the most is {} hours", most / 3_600_000)) } else { Ok(Some(millis)) }
}

fn span<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    millis(Value::deserialize(deserializer)?, MAX_TTL_MILLIS).map_err(de::Error::custom)
}

fn patience<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(waits) => Ok(waits.then_some(DAY_MILLIS)),
        value if value.as_i64() == Some(0) => Ok(None),
        value => millis(value, DAY_MILLIS).map_err(de::Error::custom),
    }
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
        return json::check(text).map(|()| (vec![text], false)).map_err(not_json);
    }
    let documents = json::parts(text).map_err(not_json)?;
    if documents.len() > MAX_DOCUMENTS {
        return Err(format!("the array has {} documents, and the limit is {MAX_DOCUMENTS}", documents.len()));
    }
    Ok((documents, true))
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
        if !document.starts_with('{') {
            return Self::default();
        }
        let mut keys = BTreeMap::new();
        for [key, value] in json::parts(document).unwrap_or_default().as_chunks().0 {
            if let Ok(key) = serde_json::from_str::<String>(key) {
                keys.insert(key, *value);
            }
        }
        let text = |key: &str| {
            let mut reader = serde_json::Deserializer::from_str(keys.get(key)?);
            identifier(&mut reader).ok()?.filter(|text| !text.contains('\0'))
        };
        Self {
            id: text("id"),
            system: text("system"),
            type_name: text("type"),
            native_id: text("native_id").map(NativeId),
        }
    }
}

impl RequestUpdate {
    /// Reads a document, and puts its values into canonical form, each under its slot. `changes` then holds the
    /// entries of `open` and the members of `include` too, and null for `close` and `exclude`. A set that is given whole
    /// has a slot for each member, and null under its own name. An error names the key.
    pub fn read(document: &str, config: &Config) -> Result<Self, String> {
        if !document.starts_with('{') {
            return Err("a Request Update is a JSON object".into());
        }
        let mut reader = serde_json::Deserializer::from_str(document);
        let request: Self = serde_path_to_error::deserialize(&mut reader).map_err(explain)?;
        known("system", "system", &request.system, config.systems.keys())?;
        request.checked(config)
    }

    /// The same for one that has been made, and not read.
    pub fn checked(self, config: &Config) -> Result<Self, String> {
        let mut request = self;
        known("type", "type", &request.type_name, config.types.keys())?;
        let declared = &config.types[&request.type_name];
        request.check_shape()?;
        let Self { changes, snapshot, expect, open, add, reserve, .. } = &mut request;
        let values = [("expect", expect), ("open", open), ("add", add), ("reserve", reserve)];
        let given =
            [("changes", changes), ("snapshot", snapshot)].map(|(key, values)| Some((key, values.as_mut()?)));
        for (key, values) in given.into_iter().flatten().chain(values) {
            *values = make_canonical(key, std::mem::take(values), declared)?;
        }
        request.check_quantities(declared)?;
        request.fold_ledgers(declared)?;
        request.fold_members(declared)?;
        let said = request.changes.iter().chain(&request.snapshot).flat_map(Values::keys);
        let is_said = |name: &str| said.clone().any(|slot| slot == name || slot::property(slot) == name);
        match request.times.keys().find(|name| !is_said(name)) {
            Some(name) => Err(format!("`times.{name}`: the document gives no value for it")),
            None => Ok(request),
        }
    }

    /// The time that it gives for a slot.
    pub fn time_of(&self, name: &str) -> Option<Timestamp> {
        self.times.get(name).or(self.times.get(slot::property(name))).copied().or(self.time)
    }

    pub fn is_reservation(&self) -> bool {
        !self.reserve.is_empty() || self.confirm.is_some() || self.cancel.is_some()
    }

    fn check_shape(&self) -> Result<(), String> {
        let adds = !self.add.is_empty();
        let reserves = !self.reserve.is_empty();
        let steps = adds
            || !self.close.is_empty()
            || [&self.open, &self.include, &self.exclude].iter().any(|values| !values.is_empty());
        let ends = [self.confirm.is_some(), self.cancel.is_some()];
        let ways = [self.changes.is_some() || steps, self.snapshot.is_some(), self.deleted, reserves];
        let named = self.native_id.is_some() || self.record.is_some();
        let says_nothing = self.changes.iter().chain(&self.snapshot).all(Values::is_empty)
            && !(steps || self.deleted || self.is_reservation());
        let needs_name = self.deleted || self.base_version.is_some() || !self.expect.is_empty();
        Err(match ways.iter().chain(&ends).filter(|given| **given).count() {
            0 | 2.. => {
                "give one of `changes`, `snapshot` and `deleted`, or of `reserve`, `confirm` and `cancel`; `include`, \
                 `exclude`, `add`, `open` and `close` count as `changes`"
            }
            _ if !named && needs_name => "`deleted`, `base_version` and `expect` need a `native_id` or a `record`",
            _ if !named && (adds || reserves || !self.close.is_empty()) => {
                "`add`, `reserve` and `close` need a `native_id` or a `record`"
            }
            _ if self.id.is_none() && (adds || self.is_reservation()) => {
                "`add`, `reserve`, `confirm` and `cancel` need an `id`, so that a repeat has no second effect"
            }
            _ if !reserves && (self.ttl.is_some() || self.wait.is_some()) => "`ttl` and `wait` go with `reserve`",
            _ if self.is_reservation() && (self.base_version.is_some() || !self.expect.is_empty()) => {
                "`base_version` and `expect` do not go with a reservation"
            }
            _ if says_nothing && !(self.native_id.is_some() && self.record.is_some()) => {
                "`changes` or `snapshot` names no property"
            }
            _ => return Ok(()),
        }
        .into())
    }

    fn check_quantities(&self, declared: &Type) -> Result<(), String> {
        for (key, values) in [("add", &self.add), ("reserve", &self.reserve)] {
            for (name, value) in values {
                let cause = match Amount::of(value) {
                    _ if !declared.is_sum(name) => "the property has no `rule = \"sum\"`",
                    _ if self.changes.iter().any(|changes| changes.contains_key(name)) => {
                        "`changes` names it too"
                    }
                    None => "give an amount",
                    Some(amount) if key == "reserve" && amount <= Amount::default() => {
                        "give an amount above 0"
                    }
                    Some(_) => continue,
                };
                return Err(format!("`{key}.{name}`: {cause}"));
            }
        }
        Ok(())
    }

    fn fold_ledgers(&mut self, declared: &Type) -> Result<(), String> {
        let opened = self.open.iter().map(|(name, entry)| ("open", name, entry));
        for (key, name, entry) in opened.chain(self.close.iter().map(|name| ("close", name, &Value::Null))) {
            known(key, "property", slot::property(name), declared.properties.keys())?;
            let cause = match declared.property(name).map(|property| property.ledger) {
                None => "name a ledger with `by` like `reading[KEY]`, and any other without a key",
                Some(None) => "the property is not a ledger",
                _ if key == "open" && entry.is_null() => "give its first entry",
                _ if self.changes.get_or_insert_default().insert(name.clone(), entry.clone()).is_some() => {
                    "the document names it twice"
                }
                _ => continue,
            };
            return Err(format!("`{key}`: {}: {cause}", excerpt(&name.as_str().into())));
        }
        Ok(())
    }

    fn fold_members(&mut self, declared: &Type) -> Result<(), String> {
        for (key, values) in [("include", &mut self.include), ("exclude", &mut self.exclude)] {
            for (name, value) in std::mem::take(values) {
                known(key, "property", &name, declared.properties.keys())?;
                let wrong = |cause: String| format!("`{key}.{name}`: {cause}");
                let changes = self.changes.get_or_insert_default();
                if !declared.is_set(&name) {
                    return Err(wrong("the property has no `set = true`".into()));
                } else if changes.contains_key(&name) {
                    return Err(wrong("`changes` names it too".into()));
                }
                let members = value.as_array().unwrap_or(std::slice::from_ref(&value));
                for (slot, member) in
                    member_slots(&name, &declared.properties[&name], members).map_err(wrong)?
                {
                    let claimed = if key == "include" { member.clone() } else { Value::Null };
                    if changes.insert(slot, claimed).is_some() {
                        return Err(wrong(format!("`include` has {} too", excerpt(&member))));
                    }
                }
            }
        }
        Ok(())
    }
}

fn member_slots(name: &str, property: &Property, members: &[Value]) -> Result<Values, String> {
    if members.len() > set::MAX_MEMBERS {
        return Err(format!("it has {} members, and the limit is {}", members.len(), set::MAX_MEMBERS));
    }
    let mut slots = Values::new();
    for member in members {
        if member.is_null() {
            return Err("null cannot be a member".into());
        }
        let member = canonical(property, member.clone())?;
        slots.insert(set::slot(name, &property.kind, &member), member);
    }
    Ok(slots)
}

fn canonical(property: &Property, value: Value) -> Result<Value, String> {
    let value = property.canonical(value)?;
    if property.kind.target().is_some() && text_of(&value).len() > MAX_ID_BYTES {
        return Err(format!("an ID has at most {MAX_ID_BYTES} bytes"));
    }
    Ok(value)
}

fn explain(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    let path = String::from_iter(error.path().to_string().chars().take(100));
    let cause = error.inner().to_string();
    let cause = String::from_iter(cause.split(" at line ").next().unwrap_or_default().chars().take(400));
    let cause = cause.replace("recursion limit exceeded", &crate::model::kind::too_deep());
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

fn make_canonical(key: &str, values: Values, declared: &Type) -> Result<Values, String> {
    let mut slots = Values::new();
    for (name, value) in values {
        known(key, "property", &name, declared.properties.keys())?;
        let property = &declared.properties[&name];
        let wrong = |cause| format!("`{key}.{name}`: {cause}");
        if property.set {
            if !value.is_null() && value.as_array().is_none() {
                return Err(wrong("it is a set, so give an array".into()));
            }
            slots.extend(member_slots(&name, property, set::members(&value)).map_err(wrong)?);
            slots.insert(name, Value::Null);
            continue;
        }
        let parts = match (&property.by, value) {
            (None, value) => vec![(None, value)],
            (Some(_), Value::Object(keyed)) => {
                keyed.iter().map(|(key, value)| (Some(key.clone()), value.clone())).collect()
            }
            (Some(_), _) => return Err(wrong("it has one value for each key, so give an object".into())),
        };
        for (part, value) in parts {
            let value = canonical(property, value).map_err(wrong)?;
            if part.as_ref().is_some_and(|part| part.is_empty() || part.len() > MAX_ID_BYTES) {
                return Err(wrong(format!("a key has 1 to {MAX_ID_BYTES} bytes")));
            }
            slots.insert(part.map_or_else(|| name.clone(), |part| slot::keyed(&name, &part)), value);
        }
    }
    Ok(slots)
}
