//! Numbers in place of the names of properties and systems.

use super::damaged;
use crate::Result;
use foldhash::HashMap;
use morhub_schemas::Digest;
use morhub_schemas::config::Config;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The digest of a list's names. So an ID means the same in every store, and after any restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NameListId(#[serde(with = "postcard::fixint::le")] pub i64);

impl NameListId {
    /// That of the empty list, which is not stored.
    pub const EMPTY: Self = Self(0);
}

/// The names in one configuration, sorted. It never has users' data, such as the key in `label[en]`, since no erasure
/// reaches it.
pub struct NameList {
    id: NameListId,
    names: Vec<String>,
    places: HashMap<String, usize>,
}

impl Default for NameList {
    fn default() -> Self {
        Self::new(BTreeSet::new())
    }
}

impl NameList {
    pub fn new(names: BTreeSet<String>) -> Self {
        let id = if names.is_empty() { NameListId::EMPTY } else { NameListId(Digest::of(&names).number()) };
        Self { id, places: names.iter().cloned().zip(0..).collect(), names: Vec::from_iter(names) }
    }

    pub fn of(config: &Config) -> Self {
        let properties = config.types.values().flat_map(|declared| declared.properties.keys());
        Self::new(properties.chain(config.systems.keys()).cloned().collect())
    }

    pub fn id(&self) -> NameListId {
        self.id
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }
}

/// A name's place in a list, or after it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Name(usize);

pub struct NameWriter<'a> {
    list: &'a NameList,
    unlisted: Vec<&'a str>,
    places: HashMap<&'a str, usize>,
}

impl<'a> NameWriter<'a> {
    pub fn new(list: &'a NameList) -> Self {
        Self { list, unlisted: Vec::new(), places: HashMap::default() }
    }

    pub fn name(&mut self, name: &'a str) -> Name {
        if let Some(place) = self.list.places.get(name) {
            return Name(*place);
        }
        let place = *self.places.entry(name).or_insert_with(|| {
            self.unlisted.push(name);
            self.unlisted.len() - 1
        });
        Name(self.list.names.len() + place)
    }

    pub fn finish(self) -> (NameListId, Vec<&'a str>) {
        (self.list.id, self.unlisted)
    }
}

pub struct NameReader<'a> {
    pub list: &'a NameList,
    pub unlisted: Vec<&'a str>,
}

impl NameReader<'_> {
    pub fn borrow(&self, Name(place): Name) -> Result<&str> {
        match place.checked_sub(self.list.names.len()) {
            None => Ok(&self.list.names[place]),
            Some(place) => self.unlisted.get(place).copied().ok_or_else(damaged),
        }
    }

    pub fn text(&self, name: Name) -> Result<String> {
        self.borrow(name).map(str::to_owned)
    }
}
