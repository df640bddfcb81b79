//! How records, values and times are shown on every page.

use crate::failure::Result;
use morhub_master_adapter::Store;
use morhub_schemas::config::Config;
use morhub_schemas::{Kind, RecordId, Timestamp, Udm, Value, slot, text_of};

const MAX_CHARS: usize = 160;
/// The style sheet has this many colours for systems.
const COLOURS: usize = 6;

/// A value, which for a reference is a link.
#[derive(Clone, Default)]
pub struct Shown {
    pub text: String,
    /// The text only says that there is no value.
    pub is_blank: bool,
    pub record: Option<RecordId>,
}

impl Shown {
    pub fn blank(text: &str) -> Self {
        Self { text: text.to_owned(), is_blank: true, record: None }
    }

    pub fn plain(value: &Value) -> Self {
        match value {
            Value::Null => Self::blank("no value"),
            Value::String(text) if text.trim().is_empty() => Self::blank("empty text"),
            _ => Self { text: short(&text_of(value)), ..Self::default() },
        }
    }

    pub fn link(config: &Config, udm: &Udm) -> Self {
        Self { text: title(config, udm), is_blank: false, record: Some(udm.id) }
    }

    /// A slot's value.
    pub fn of(
        config: &Config,
        store: &Store,
        (type_name, name): (&str, &str),
        value: &Value,
    ) -> Result<Self> {
        let property =
            config.types.get(type_name).and_then(|declared| declared.properties.get(slot::property(name)));
        if let Some(members) = value.as_array().filter(|_| property.is_some_and(|property| property.set)) {
            let shown = members
                .iter()
                .take(MAX_CHARS)
                .map(|member| Ok(Self::of(config, store, (type_name, name), member)?.text));
            let text = shown.collect::<Result<Vec<_>>>()?.join(", ");
            return Ok(if members.is_empty() {
                Self::blank("no members")
            } else {
                Self::plain(&text.into())
            });
        }
        let id = property.and_then(|property| property.kind.target()).and_then(|_| RecordId::in_value(value));
        let target = id.map(|id| store.records().udm(id)).transpose()?.flatten();
        Ok(target.map_or_else(|| Self::plain(value), |udm| Self::link(config, &udm)))
    }
}

pub struct Who {
    pub name: String,
    /// Its colour's class.
    pub class: String,
}

pub fn who(config: &Config, system: &str) -> Who {
    let class =
        config.systems.get_index_of(system).map_or("hub".to_owned(), |at| format!("s{}", at % COLOURS));
    Who { name: system.to_owned(), class }
}

pub fn short(text: &str) -> String {
    text.char_indices().nth(MAX_CHARS).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// A record's values in the order of their declaration, without the empty ones.
pub fn values<'a>(
    config: &'a Config,
    udm: &'a Udm,
) -> impl Iterator<Item = (&'a String, &'a Kind, &'a Value)> + Clone {
    let declared = config.types.get(&udm.type_name).into_iter().flat_map(|declared| &declared.properties);
    declared.filter_map(|(name, property)| {
        Some((name, &property.kind, udm.properties.get(name).filter(|value| !value.is_null())?))
    })
}

/// What to call a record: its name, or else its first text, or else its type and the end of its ID.
pub fn title(config: &Config, udm: &Udm) -> String {
    let texts = values(config, udm)
        .filter(|(_, kind, _)| matches!(kind, Kind::String | Kind::Email))
        .filter_map(|(name, _, value)| {
            let text = value
                .as_object()
                .map_or(Some(value), |keyed| keyed.get("en").or(keyed.values().next()))?
                .as_str()?;
            if text.trim().is_empty() { None } else { Some((name.as_str(), text)) }
        });
    let best = texts.min_by_key(|(name, _)| !["name", "title", "label"].contains(name));
    best.map_or_else(|| format!("{} …{}", udm.type_name, &udm.id.to_string()[30..]), |(_, text)| short(text))
}

/// A record's state, if it is not simply there.
pub fn state(udm: &Udm) -> Option<&'static str> {
    [(udm.erased, "erased"), (udm.merged_into.is_some(), "merged"), (udm.deleted, "deleted")]
        .into_iter()
        .find_map(|(is, word)| is.then_some(word))
}

pub fn count(number: impl TryInto<u64>) -> String {
    indicatif::HumanCount(number.try_into().unwrap_or(0)).to_string()
}

pub fn moment(time: &Timestamp) -> String {
    time.to_string().replace('T', " ").replace('Z', "")
}
