//! The other tables that hold parts of a map's records, and reading those from its `join`.

use super::fill::{read_fills, read_settings};
use super::map::read_names;
use super::reader::Node;
use super::{Field, Fill, Map, Setting, Source, Type, keys};
use crate::model::{Digest, Expression};
use indexmap::IndexMap;
use serde::Serialize;

/// A join's triggers are named after it and its type, so the two names together may be no longer than one type's.
const MAX_NAMES_BYTES: usize = 47;

#[derive(Clone, Debug, Serialize)]
pub struct Join {
    pub table: String,
    /// Empty for the table's primary key.
    pub key: Vec<String>,
    /// The join whose row this one starts from. `None` for the map's own table.
    pub holder: Option<String>,
    pub link: Link,
    /// `where`: SQL that tells which rows can be joined.
    pub filter: Option<String>,
    pub insert: IndexMap<String, Fill>,
    pub on_write: IndexMap<String, Setting>,
    /// The order that picks one of several rows, before their key does.
    pub first: Vec<SortColumn>,
    /// The columns of a key and its value.
    pub pairs: Option<[String; 2]>,
    pub lookup: Option<Lookup>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Link {
    /// The holder's column that has the joined row's key.
    Via(String),
    /// The joined table's column that has the holder's key.
    OnKey(String),
    /// Columns of the joined table, each with the holder's column that it equals.
    On(Vec<(String, String)>),
}

#[derive(Clone, Debug, Serialize)]
pub struct SortColumn {
    pub name: String,
    pub is_descending: bool,
}

/// What becomes of values that no row of a lookup has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Lookup {
    Problem,
    Create,
}

impl Map {
    /// The join that a column is of, and its name there.
    pub fn joined<'c>(&self, column: &'c str) -> Option<(&'c str, &'c str)> {
        column.split_once('.').filter(|(join, _)| self.joins.contains_key(*join))
    }

    /// Changes when a join may pick another row than before.
    pub fn meaning_of_join(&self, join: &str) -> Digest {
        let Join { table, key, holder, link, filter, first, pairs, .. } = &self.joins[join];
        let holder = holder.as_ref().map(|holder| self.meaning_of_join(holder));
        Digest::of(&(table, key, holder, link, filter, first, pairs))
    }

    /// Whether fields read a join, or one that starts from it, while nothing is written to either.
    pub fn only_reads(&self, join: &str) -> bool {
        let is_reached = |other: &str| self.is_reached_through(other, join);
        let is_in = |column: &String| self.joined(column).is_some_and(|(other, _)| is_reached(other));
        let reads = |field: &Field| match &field.source {
            Source::Column(column) => is_in(column),
            Source::Computed { read, .. } => read
                .iter()
                .flat_map(Expression::names)
                .any(|name| self.joins.contains_key(name) && is_reached(name)),
        };
        let writes = |field: &Field| match &field.source {
            Source::Column(column) => is_in(column),
            Source::Computed { write, .. } => write.keys().any(is_in),
        };
        self.joins[join].insert.is_empty()
            && self.fields.values().any(reads)
            && !self.fields.values().any(|field| field.mode.subscribes() && writes(field))
    }

    fn is_reached_through(&self, join: &str, other: &str) -> bool {
        join == other
            || self.joins[join].holder.as_ref().is_some_and(|holder| self.is_reached_through(holder, other))
    }

    /// Whether a join's row is a lookup, or is reached through one.
    pub fn is_shared(&self, join: &str) -> bool {
        let join = &self.joins[join];
        join.lookup.is_some() || join.holder.as_ref().is_some_and(|holder| self.is_shared(holder))
    }
}

/// Each join comes after its holder.
pub(super) fn read_all(node: &Node, type_name: &str, declared: &Type) -> IndexMap<String, Join> {
    let names = node.keys();
    let read = |node| Some((read_join(&node, &names, type_name, declared)?, node));
    let mut left = Vec::from_iter(node.entries().into_iter().filter_map(read));
    let are_all_sound = left.len() == names.len();
    for (at, name) in names.iter().enumerate() {
        if let Some(other) = names[..at].iter().find(|other| other.eq_ignore_ascii_case(name)) {
            node.wrong(format!("the joins `{other}` and `{name}` differ only in case"));
        }
    }
    let mut joins = IndexMap::<String, Join>::new();
    while let Some(at) =
        left.iter().position(|(join, _)| join.holder.as_ref().is_none_or(|holder| joins.contains_key(holder)))
    {
        let (join, node) = left.remove(at);
        if let Some(holder) = join.holder.as_ref().filter(|holder| joins[*holder].pairs.is_some()) {
            node.wrong(format!("`{holder}` has `pairs`, and so no one row from which to join another table"));
        }
        joins.insert(node.key.to_owned(), join);
    }
    if are_all_sound {
        for (_, node) in left {
            node.wrong(
                "it starts from itself, or from a circle of joins; one must start from the map's table",
            );
        }
    }
    joins
}

fn check_join_name(name: &str, type_name: &str) -> Result<(), String> {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word {
        return Err(format!(
            "{name:?} cannot name a join: use a-z, A-Z, 0-9 and `_`, starting with a letter"
        ));
    }
    if type_name.len() + name.len() > MAX_NAMES_BYTES {
        return Err(format!(
            "the names of a type and its join may have {MAX_NAMES_BYTES} characters together"
        ));
    }
    Ok(())
}

fn read_join(node: &Node, names: &[&str], type_name: &str, declared: &Type) -> Option<Join> {
    if let Err(cause) = check_join_name(node.key, type_name) {
        node.wrong(cause);
    }
    let mut table = node.table()?;
    let name = table.get(keys::join::TABLE).and_then(|name| name.string());
    let link = read_link(node, names, [keys::join::VIA, keys::join::ON].map(|key| table.get(key)));
    let key = read_names(table.get(keys::join::KEY));
    let filter = table.get(keys::join::WHERE).and_then(|sql| sql.string());
    let insert = read_fills(table.get(keys::join::INSERT), declared);
    let on_write = read_settings(table.get(keys::join::ON_WRITE));
    let first = read_names(table.get(keys::join::FIRST)).iter().map(|name| sort_column(name)).collect();
    let pairs = table.get(keys::join::PAIRS).and_then(|pairs| read_pairs(&pairs));
    let [is_lookup, creates] =
        [keys::join::LOOKUP, keys::join::CREATE].map(|key| table.get(key).and_then(|flag| flag.boolean()));
    table.finish();
    let lookup = match (is_lookup, creates) {
        (Some(true), Some(true)) => Some(Lookup::Create),
        (Some(true), _) => Some(Lookup::Problem),
        (_, Some(_)) => {
            node.wrong("`create` needs `lookup = true`; any other joined row is made when a value needs it");
            None
        }
        (_, None) => None,
    };
    let (holder, link) = link?;
    let join = Join { table: name?, key, holder, link, filter, insert, on_write, first, pairs, lookup };
    if let Some(cause) = contradiction(&join) {
        node.wrong(cause);
    }
    Some(join)
}

fn contradiction(join: &Join) -> Option<&'static str> {
    let is_via = matches!(join.link, Link::Via(_));
    if is_via && (join.pairs.is_some() || !join.first.is_empty()) {
        Some("`first` and `pairs` need `on`, since `via` leads to one row")
    } else if !is_via && join.lookup.is_some() {
        Some("`lookup` needs `via`, the column that points at the shared row")
    } else if join.lookup.is_some() && !join.on_write.is_empty() {
        Some("a lookup's rows are never changed, so it has no `on_write`")
    } else if join.lookup == Some(Lookup::Problem) && !join.insert.is_empty() {
        Some("a lookup gets new rows, and so an `insert`, only with `create = true`")
    } else {
        None
    }
}

fn sort_column(name: &str) -> SortColumn {
    SortColumn {
        name: name.strip_prefix('-').unwrap_or(name).to_owned(),
        is_descending: name.starts_with('-'),
    }
}

fn read_pairs(node: &Node) -> Option<[String; 2]> {
    let pairs =
        <[String; 2]>::try_from(read_names(Some(node.clone()))).ok().filter(|[key, value]| key != value);
    if pairs.is_none() {
        node.wrong(
            "name the column of the key and then that of its value, like [\"meta_key\", \"meta_value\"]",
        );
    }
    pairs
}

/// The link, and the join that it starts from.
fn read_link(node: &Node, names: &[&str], [via, on]: [Option<Node>; 2]) -> Option<(Option<String>, Link)> {
    let split = |column: String| match column.split_once('.') {
        Some((holder, column)) if names.contains(&holder) => (Some(holder.to_owned()), column.to_owned()),
        _ => (None, column),
    };
    match (via, on) {
        (Some(via), None) => {
            let (holder, column) = split(via.string()?);
            Some((holder, Link::Via(column)))
        }
        (None, Some(on)) if !on.is_table() => Some((None, Link::OnKey(on.string()?))),
        (None, Some(on)) => {
            let mut holders = Vec::new();
            let mut columns = Vec::new();
            for entry in on.entries() {
                let (holder, column) = split(entry.string()?);
                holders.push(holder);
                columns.push((entry.key.to_owned(), column));
            }
            holders.dedup();
            if holders.len() != 1 {
                on.wrong("give at least one column, and take all on the right from one table");
                return None;
            }
            Some((holders.remove(0), Link::On(columns)))
        }
        _ => {
            node.wrong(
                "give either `via`, the column that points at the joined row, or `on`, its column that points back",
            );
            None
        }
    }
}

/// Spells each `JOIN['KEY']` that a map's fields name as `JOIN.KEY`.
pub(super) fn unify_columns(map: &mut Map) {
    let unified = |column: &str| {
        let (join, key) = column.strip_suffix(']')?.split_once('[')?;
        let key = ['\'', '"'].into_iter().find_map(|quote| key.strip_prefix(quote)?.strip_suffix(quote))?;
        map.joins.contains_key(join).then(|| format!("{join}.{key}"))
    };
    let unify = |column: String| unified(&column).unwrap_or(column);
    for field in map.fields.values_mut() {
        field.modified = field.modified.take().map(unify);
        match &mut field.source {
            Source::Column(column) => *column = unify(std::mem::take(column)),
            Source::Computed { write, .. } => {
                *write = write.drain(..).map(|(column, expression)| (unify(column), expression)).collect();
            }
        }
    }
}

/// What a map says of its joins that cannot be done, whatever the tables are like.
pub(super) fn misuses(map: &Map) -> Vec<String> {
    let mut misuses = Vec::new();
    let mut must_be_own = |key: &str, columns: Vec<&String>| {
        for column in columns.into_iter().filter(|column| map.joined(column).is_some()) {
            misuses.push(format!("`{key}` takes columns of the map's own table, and {column} is joined"));
        }
    };
    must_be_own("key", map.key.iter().collect());
    must_be_own("modified", map.modified.iter().collect());
    must_be_own("insert", map.insert.keys().collect());
    must_be_own("on_write", map.on_write.keys().collect());
    must_be_own("on_delete", map.on_delete.settings().map(|(column, _)| column).collect());
    for (property, field) in &map.fields {
        let Source::Computed { read: Some(read), .. } = &field.source else { continue };
        for join in map.joins.keys().filter(|join| read.uses_whole(join)) {
            misuses.push(format!(
                "`{property}` reads the join `{join}`; name a column of it, like `{join}.COLUMN`"
            ));
        }
    }
    misuses
}
