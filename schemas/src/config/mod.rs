//! `morhub.toml`: what it can say, and reading it with every mistake reported in one pass.

mod reader;
mod systems;
#[cfg(test)]
mod tests;
mod types;

use crate::{Expression, Kind, Value};
use indexmap::IndexMap;
pub use reader::{Mistake, suggest};
use reader::{Node, Reader};
use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub hub: Hub,
    pub types: IndexMap<String, Type>,
    pub systems: IndexMap<String, System>,
}

#[derive(Clone, Debug)]
pub struct Hub {
    pub store: String,
    pub broker: Option<String>,
    pub namespace: String,
}

impl Default for Hub {
    fn default() -> Self {
        Self { store: "sqlite://.morhub/master.db".into(), broker: None, namespace: "morhub".into() }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Type {
    /// Two rows that are equal on all of any one list are the same record.
    pub matches: Vec<Vec<String>>,
    pub properties: IndexMap<String, Property>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Property {
    pub kind: Kind,
    /// For the priority rule: the systems, strongest first. Empty for recency.
    pub priority: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct System {
    pub url: String,
    pub maps: IndexMap<String, Map>,
}

/// How one type is kept in one system.
#[derive(Clone, Debug, Default)]
pub struct Map {
    /// Where it starts in the file, for mistakes that only the database can show.
    pub line: usize,
    pub table: String,
    /// Empty for the table's primary key.
    pub key: Vec<String>,
    pub fields: IndexMap<String, Field>,
    pub insert: IndexMap<String, Fill>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Field {
    Column(String),
    Computed { read: Option<Expression>, write: IndexMap<String, Expression> },
}

/// What goes into a column of a new row.
#[derive(Clone, Debug)]
pub enum Fill {
    Constant(Value),
    /// One more than the column's greatest number.
    Next,
    Write(Expression),
}

/// The name under which `write` expressions see the record's canonical ID.
pub const ID: &str = "id";

impl Config {
    pub fn parse(text: &str) -> Result<Self, Vec<Mistake>> {
        let (reader, document) = Reader::parse(text)?;
        let mut config = Self::default();
        if let Some(mut root) = reader.root(&document).table() {
            let [hub, types, systems] = ["hub", "types", "systems"].map(|key| root.get(key));
            let system_names = systems.as_ref().map(Node::keys).unwrap_or_default();
            config.hub = hub.and_then(|hub| read_hub(&hub)).unwrap_or_default();
            config.types = types.map(|types| types::read(&types, &system_names)).unwrap_or_default();
            config.systems =
                systems.map(|systems| systems::read(&systems, &config.types)).unwrap_or_default();
            root.finish();
            if config.systems.is_empty() && !reader.has_mistakes() {
                reader.root(&document).wrong("no system is named; add a [systems.NAME] table with its `url`");
            }
        }
        reader.finish().map(|()| config)
    }
}

fn read_hub(node: &Node) -> Option<Hub> {
    let mut table = node.table()?;
    let default = Hub::default();
    let mut text = |key, check: fn(&str) -> Result<(), String>| {
        let node = table.get(key)?;
        let text = node.string()?;
        check(&text).map_err(|cause| node.wrong(cause)).ok().map(|()| text)
    };
    let hub = Hub {
        store: text("store", |url| check_url(url, &["sqlite"])).unwrap_or(default.store),
        broker: text("broker", |url| check_url(url, &["amqp", "amqps"])),
        namespace: text("namespace", check_name).unwrap_or(default.namespace),
    };
    table.finish();
    Some(hub)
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
