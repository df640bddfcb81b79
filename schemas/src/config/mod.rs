//! `morhub.toml`: what it can say, and reading it with every mistake reported in one pass.

mod access;
mod field;
mod fill;
mod hub;
mod join;
mod keys;
mod map;
mod property;
mod reader;
mod scheme;
mod shape;
mod subscribers;
mod systems;
#[cfg(test)]
mod tests;
mod types;

use crate::model::Digest;
pub use crate::model::suggest;
pub use access::{Access, Api, Endpoint, Files, Oauth, Paging};
pub use field::{Field, Form, Source};
pub use fill::{Computed, Fill, Setting};
pub use hub::Hub;
use indexmap::IndexMap;
pub use join::{Join, Link, Lookup, SortColumn};
pub(crate) use keys::schema;
pub use map::{Brake, Capture, Create, Map, Mode, OnDelete};
pub use property::{By, Ledger, Property, Type};
pub use reader::Mistake;
use reader::{Node, Reader};
pub use scheme::Scheme;
use std::collections::BTreeMap;
pub use subscribers::{Subscriber, check_topic};

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub hub: Hub,
    pub types: IndexMap<String, Type>,
    pub systems: IndexMap<String, System>,
    pub subscribers: IndexMap<String, Subscriber>,
}

#[derive(Clone, Debug)]
pub struct System {
    /// `None` for a program that publishes documents itself.
    pub url: Option<String>,
    pub access: Access,
    /// The secret with which a webhook for it is signed.
    pub webhook: Option<String>,
    /// The only broker login that may speak for it.
    pub user: Option<String>,
    /// Of timestamps without a zone.
    pub timezone: jiff::tz::TimeZone,
    pub maps: IndexMap<String, Map>,
}

/// The name under which `write` expressions see the record's canonical ID.
pub const ID: &str = "id";

impl Config {
    pub fn parse(text: &str) -> Result<Self, Vec<Mistake>> {
        let (reader, document) = Reader::parse(text)?;
        let mut config = Self::default();
        if let Some(mut root) = reader.root(&document).table() {
            let [hub, types, systems, subscribers] =
                [keys::root::HUB, keys::root::TYPES, keys::root::SYSTEMS, keys::root::SUBSCRIBERS]
                    .map(|key| root.find(key));
            let system_names = systems.as_ref().map(Node::keys).unwrap_or_default();
            config.hub = hub.and_then(|hub| hub::read(&hub, &system_names)).unwrap_or_default();
            config.types = types.map(|types| types::read(&types, &system_names)).unwrap_or_default();
            config.systems =
                systems.map(|systems| systems::read(&systems, &config.types)).unwrap_or_default();
            config.subscribers =
                subscribers.map(|all| subscribers::read(&all, &config.types)).unwrap_or_default();
            root.finish();
            if config.systems.is_empty() && !reader.has_mistakes() {
                reader.root(&document).wrong("no system is named; add a [systems.NAME] table with its `url`");
            }
        }
        reader.finish().map(|()| config)
    }

    /// The systems that have an adapter.
    pub fn adapters(&self) -> impl Iterator<Item = &String> + Clone {
        self.systems.iter().filter(|(_, system)| system.url.is_some()).map(|(name, _)| name)
    }

    /// Stands for all that a system's adapter and the master must agree on: the properties that pass between
    /// them, and what their values mean.
    pub fn contract(&self, system: &str) -> Digest {
        let terms = self.systems[system].maps.iter().map(|(type_name, map)| {
            let declared = &self.types[type_name];
            let meaning = |name: String| {
                let Property { kind, group, one_of, sum, by, set, .. } =
                    &declared.properties[crate::model::slot::property(&name)];
                let target = map.fields.get(&name).map(|field| &field.target);
                let name = if *set { crate::model::slot::member(&name, "") } else { name };
                (name, kind, group, one_of, sum, by, target)
            };
            (type_name, (&declared.matches, Vec::from_iter(map.wants().into_iter().map(meaning))))
        });
        Digest::of(&BTreeMap::from_iter(terms))
    }

    /// Stands for the types and one system's maps. Hosts may differ in these without harm.
    pub fn edition(&self, system: &str) -> Digest {
        Digest::of(&(&self.types, &self.systems[system].maps, self.systems[system].timezone.iana_name()))
    }

    pub fn map(&self, system: &str, type_name: &str) -> Option<&Map> {
        self.systems.get(system)?.maps.get(type_name)
    }

    /// Whether a system hears nothing of a type: it is a file or a program, or its map says so.
    pub fn only_publishes(&self, system: &str, type_name: &str) -> bool {
        self.map(system, type_name).is_none_or(|map| map.mode == Mode::Publish)
    }

    /// The one type that a system's column for a reference can point at.
    pub fn mapped_target(&self, system: &str, type_name: &str, slot: &str) -> Option<&String> {
        self.map(system, type_name)?.fields.get(slot)?.target.as_ref()
    }

    pub fn has_adapter(&self, system: &str) -> bool {
        self.systems.get(system).is_some_and(|system| system.url.is_some())
    }
}

/// Names go into routing keys, queue names and trigger names, so they are kept plain and short.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if plain && name.len() <= 48 {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a name: use up to 48 of a-z, A-Z, 0-9, `_` and `-`, starting with a letter"
    ))
}

/// Checks a URL's scheme, unless the environment has yet to supply it. The URL may hold a password,
/// so the message never repeats it.
pub fn check_url(url: &str, schemes: &[&str]) -> Result<(), String> {
    match url.split_once("://") {
        _ if url.starts_with("${") => Ok(()),
        Some((scheme, rest)) if schemes.contains(&scheme) && !rest.is_empty() => Ok(()),
        Some((scheme, "")) if schemes.contains(&scheme) => Err(format!("nothing follows `{scheme}://`")),
        _ => Err(format!("the URL must start with {}://", schemes.join(":// or "))),
    }
}

/// Replaces each `${NAME}`.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').ok_or("a `${` is not closed by `}`")?;
        expanded += &lookup(name).ok_or_else(|| format!("the environment variable {name} is not set"))?;
        expanded += rest;
    }
    Ok(expanded)
}
