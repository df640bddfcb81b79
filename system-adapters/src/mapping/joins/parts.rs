//! Binds each table of a map with joins alone, and the links between them.

use super::{Descriptions, Direction, Join, MAIN, Ownership, Pairs, part_name};
use crate::mapping::bind::{Subject, SyncedSources, bind, no_column, used_columns};
use crate::mapping::{Description, Table, column};
use indexmap::IndexMap;
use morhub_schemas::config::{self, Link, Map, OnDelete};

/// The names of the columns by which a join's rows are linked: its own, and its holder's.
struct Linking {
    own: Vec<String>,
    holder: Vec<String>,
}

/// The tables, the main one first, and the joins between them. Who owns their rows is not known yet.
pub fn bind_parts(
    subject: Subject,
    descriptions: &Descriptions,
) -> Result<(Vec<Table>, Vec<Join>), Vec<String>> {
    let map = subject.map;
    let key_of = |part: usize| {
        let (key, description) = match part.checked_sub(1) {
            Some(at) => (&map.joins[at].key, &descriptions.joined[at]),
            None => (&map.key, &descriptions.main),
        };
        if key.is_empty() { description.primary_key.clone() } else { key.clone() }
    };
    let linkings = Vec::from_iter(map.joins.values().enumerate().map(|(at, join)| match &join.link {
        Link::Via(column) => Linking { own: key_of(at + 1), holder: vec![column.clone()] },
        Link::OnKey(column) => Linking { own: vec![column.clone()], holder: key_of(holder_of(map, join)) },
        Link::On(columns) => {
            let (own, holder) = columns.iter().cloned().unzip();
            Linking { own, holder }
        }
    }));
    let linked_from = |part: usize| {
        let starting =
            map.joins.values().zip(&linkings).filter(move |(join, _)| holder_of(map, join) == part);
        starting.flat_map(|(_, linking)| linking.holder.iter().cloned())
    };

    let watched = Vec::from_iter(linked_from(MAIN).chain(columns_of(map, None, &descriptions.main)));
    let main_map = Map { fields: IndexMap::new(), joins: IndexMap::new(), ..map.clone() };
    let (main, mut mistakes) =
        bind_alone(Subject { map: &main_map, ..subject }, &descriptions.main, &watched);
    let mut parts = vec![main];
    for (at, (name, join)) in map.joins.iter().enumerate() {
        let description = &descriptions.joined[at];
        let pairs = join.pairs.iter().flatten().cloned();
        let mut watched = Vec::from_iter(linkings[at].own.iter().cloned().chain(pairs));
        watched.extend(join.first.iter().map(|column| column.name.clone()).chain(linked_from(at + 1)));
        if join.pairs.is_none() {
            watched.extend(columns_of(map, Some(name), description));
        }
        let type_name = &part_name(subject.type_name, name);
        let map = &map_of(map, join, description);
        let (part, found) = bind_alone(Subject { type_name, map, ..subject }, description, &watched);
        mistakes.extend(found.into_iter().map(|mistake| format!("join `{name}`: {mistake}")));
        parts.push(part);
    }
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    let joins = linkings
        .iter()
        .enumerate()
        .map(|(at, linking)| link(map, &parts, at, linking, &descriptions.joined[at]));
    let joins = joins.collect::<Result<_, _>>().map_err(|mistake| vec![mistake])?;
    Ok((parts, joins))
}

fn holder_of(map: &Map, join: &config::Join) -> usize {
    join.holder.as_ref().and_then(|holder| map.joins.get_index_of(holder)).map_or(MAIN, |at| at + 1)
}

/// The columns of one table that the map's fields use, as far as they are there. The whole table reports the others.
fn columns_of(map: &Map, join: Option<&str>, description: &Description) -> Vec<String> {
    let own = |column: String| match map.joined(&column) {
        Some((other, column)) => (join == Some(other)).then(|| column.to_owned()),
        None => join.is_none().then_some(column),
    };
    let used = map.fields.values().flat_map(|field| used_columns(map, field)).filter_map(own);
    used.filter(|name| column::find(&description.columns, name).is_some()).collect()
}

/// A join as if it were a map without fields. A table of pairs has only its real columns under `insert` here.
fn map_of(map: &Map, join: &config::Join, description: &Description) -> Map {
    let mut insert = join.insert.clone();
    insert.retain(|name, _| join.pairs.is_none() || is_column(description, name));
    Map {
        table: join.table.clone(),
        key: join.key.clone(),
        fields: IndexMap::new(),
        joins: IndexMap::new(),
        insert,
        on_write: join.on_write.clone(),
        filter: join.filter.clone(),
        modified: None,
        on_delete: OnDelete::Delete,
        ..map.clone()
    }
}

/// Under the `insert` of a table of pairs, any other name is a key.
pub fn is_column(description: &Description, name: &str) -> bool {
    description.columns.iter().any(|column| column.name == name)
}

fn bind_alone(subject: Subject, description: &Description, watched: &[String]) -> (Table, Vec<String>) {
    bind(Subject { watched, ..subject }, description.clone(), &SyncedSources::new())
}

fn link(
    map: &Map,
    parts: &[Table],
    at: usize,
    linking: &Linking,
    description: &Description,
) -> Result<Join, String> {
    let (name, join) = map.joins.get_index(at).expect("there is a linking for each join");
    let holder = holder_of(map, join);
    let table = &parts[at + 1];
    if linking.own.len() != linking.holder.len() {
        let keyed = if matches!(join.link, Link::Via(_)) { table } else { &parts[holder] };
        return Err(format!(
            "join `{name}`: the key of {} has several columns; pair them like `on = {{ COLUMN = \"COLUMN\", … }}`",
            keyed.name
        ));
    }
    let place = |table: &Table, name: &String| {
        table.place_of(name).ok_or_else(|| no_column(&table.name, &table.columns, name))
    };
    let places = |table: &Table, names: &[String]| {
        names.iter().map(|name| place(table, name)).collect::<Result<Vec<_>, _>>()
    };
    let columns = places(table, &linking.own)?;
    let pairs = match &join.pairs {
        Some([key, value]) => Some(Pairs {
            key: place(table, key)?,
            value: place(table, value)?,
            keys: keys_of(map, name, description),
        }),
        None => None,
    };
    let order = join.first.iter().map(|column| Ok((place(table, &column.name)?, column.is_descending)));
    let last_logged = columns.iter().chain(pairs.iter().map(|pairs| &pairs.key)).max();
    let alone = description.unique.iter().filter(|names| names.len() == 1);
    Ok(Join {
        name: name.clone(),
        part: at + 1,
        holder,
        direction: if matches!(join.link, Link::Via(_)) { Direction::Via } else { Direction::On },
        holder_columns: places(&parts[holder], &linking.holder)?,
        order: order.collect::<Result<_, String>>()?,
        logged_len: table.key_len.max(last_logged.map_or(0, |at| at + 1)),
        unique: alone.filter_map(|names| table.place_of(&names[0])).collect(),
        columns,
        pairs,
        members: None,
        ownership: Ownership::Foreign,
        is_always_made: false,
        written: Vec::new(),
        read: Vec::new(),
        sharers: Vec::new(),
    })
}

/// The keys that a map names in a table of pairs.
fn keys_of(map: &Map, join: &str, description: &Description) -> Vec<String> {
    let used = map.fields.values().flat_map(|field| used_columns(map, field));
    let own = |column: String| {
        map.joined(&column).filter(|(other, _)| *other == join).map(|(_, key)| key.to_owned())
    };
    let filled = map.joins[join].insert.keys().filter(|name| !is_column(description, name)).cloned();
    let mut keys = Vec::from_iter(used.filter_map(own).chain(filled));
    keys.sort();
    keys.dedup();
    keys
}
