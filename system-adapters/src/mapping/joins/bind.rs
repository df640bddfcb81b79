//! Binds a map that has joins, as one table that has the columns of all.

use super::parts::{bind_parts, is_column};
use super::{Join, Joins, MAIN, Origin, Slot, mistakes};
use crate::mapping::bind::{Subject, SyncedSources, bind, read_columns};
use crate::mapping::set::Layout;
use crate::mapping::{Column, DefaultValue, Description, Native, Table};
use morhub_schemas::config::{Fill, Map};
use morhub_schemas::{Digest, slot};
use std::collections::BTreeMap;

/// The tables of a map.
pub struct Descriptions {
    pub main: Description,
    /// In the order of the map's joins.
    pub joined: Vec<Description>,
}

impl Descriptions {
    /// The main table's description, with all that may tell of missed changes in any of the tables.
    pub fn combined(&self) -> Description {
        let mut whole = self.main.clone();
        for joined in &self.joined {
            whole.triggers_made = Digest::of(&(whole.triggers_made, joined.triggers_made));
            whole.storage = Digest::of(&(whole.storage, joined.storage));
            whole.blind |= joined.blind;
            if let Some((creation, other)) = whole.creation.as_mut().zip(joined.creation) {
                creation.is_older |= other.is_older;
            }
        }
        whole
    }
}

/// `mapped` has the names of the tables that the system maps as types. There is no table if the joins cannot be
/// followed, and it is fit for use only if there is no mistake.
pub fn bind_joined(
    subject: Subject,
    descriptions: &Descriptions,
    mapped: &[String],
    synced: &SyncedSources,
) -> (Option<Table>, Vec<String>) {
    let map = subject.map;
    if let Some(view) =
        descriptions.joined.iter().chain([&descriptions.main]).find(|part| part.view.is_some())
    {
        return (None, vec![format!("{} is a view, and joins need tables", view.name)]);
    }
    if let Some(name) = map
        .joins
        .keys()
        .find(|name| descriptions.main.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)))
    {
        return (
            None,
            vec![format!(
                "join `{name}` has the name of a column of {}; give it another",
                descriptions.main.name
            )],
        );
    }
    let (parts, list) = match bind_parts(subject, descriptions) {
        Ok(bound) => bound,
        Err(mistakes) => return (None, mistakes),
    };
    let mut joins = Joins { parts, list, origins: Vec::new() };
    let homes = homes(subject, &joins);
    let watched = &Vec::from_iter(homes.values().flatten().cloned());
    let (mut table, mut found) =
        bind(Subject { watched, ..subject }, describe_whole(map, descriptions, &joins), synced);
    for at in 0..table.fields.len() {
        let keys = homes.get(table.fields[at].property.as_str()).into_iter().flatten();
        table.fields[at].homes = keys.filter_map(|key| table.place_of(key)).collect();
    }
    joins.origins = table.columns.iter().map(|column| origin(map, &joins, &column.name)).collect();
    pass_on_lists(&table, &mut joins);
    note_sets(&mut table, &mut joins);
    add_fills(&mut table, &mut joins, descriptions);
    for join in &joins.list {
        table.columns.push(Column { name: join.name.clone(), ..Column::default() });
        joins.origins.push(Origin::Saved(join.part));
    }
    found.extend(mistakes::settle_ownership(&table, &mut joins, descriptions, mapped));
    table.joins = Some(Box::new(joins));
    (Some(table), found)
}

/// By property, the names of its field's [`crate::mapping::Field::homes`]. A pair is known by its key, and a member by its
/// value, whichever rows have them.
fn homes<'s>(Subject { map, declared, .. }: Subject<'s>, joins: &Joins) -> BTreeMap<&'s str, Vec<String>> {
    let mut homes = BTreeMap::<_, Vec<_>>::new();
    for (property, field) in map.fields.iter().filter(|(_, field)| field.mode.subscribes()) {
        let declared = &declared.properties[slot::property(property)];
        for column in read_columns(map, field).iter().filter(|_| !declared.set && !declared.sum) {
            let last =
                joins.list.iter().find(|join| map.joined(column).is_some_and(|(name, _)| name == join.name));
            let path = last.into_iter().flat_map(|last| joins.path_to(last.part));
            for join in path.filter(|join| join.pairs.is_none() && !map.is_shared(&join.name)) {
                let keys = joins.parts[join.part].key_names().into_iter();
                homes
                    .entry(property.as_str())
                    .or_default()
                    .extend(keys.map(|key| format!("{}.{key}", join.name)));
            }
        }
    }
    homes
}

fn describe_whole(map: &Map, descriptions: &Descriptions, joins: &Joins) -> Description {
    let mut whole = descriptions.combined();
    for (join, description) in joins.list.iter().zip(&descriptions.joined) {
        let named = |name: &String| format!("{}.{name}", join.name);
        let meaning = map.meaning_of_join(&join.name);
        // A joined column is NULL where there is no row. Its ordinal tells a renamed column from another one.
        let joined = |column: &Column, name: &String, place: Digest| Column {
            name: named(name),
            ordinal: Digest::of(&(meaning, place)).number(),
            not_null: false,
            ..column.clone()
        };
        if let Some(pairs) = &join.pairs {
            let value = &joins.parts[join.part].columns[pairs.value];
            let value = &Column { default: DefaultValue::None, ..value.clone() };
            whole.columns.extend(pairs.keys.iter().map(|key| joined(value, key, Digest::of(key))));
        } else {
            let columns = description.columns.iter();
            whole
                .columns
                .extend(columns.map(|column| joined(column, &column.name, Digest::of(&column.ordinal))));
            if !map.is_shared(&join.name) {
                whole.unique.extend(description.unique.iter().map(|names| names.iter().map(named).collect()));
            }
        }
    }
    whole
}

fn origin(map: &Map, joins: &Joins, column: &str) -> Origin {
    let place = |part: usize, name: &str| {
        Slot::Column(joins.parts[part].place_of(name).expect("the whole table has only its parts' columns"))
    };
    let joined = map.joined(column).filter(|_| joins.main().place_of(column).is_none());
    let Some((join, name)) = joined else { return Origin::Value(MAIN, place(MAIN, column)) };
    let join = joins.list.iter().find(|other| other.name == join).expect("each of the map's joins is bound");
    let slot = if join.pairs.is_some() { Slot::Pair(name.to_owned()) } else { place(join.part, name) };
    Origin::Value(join.part, slot)
}

fn note_sets(table: &mut Table, joins: &mut Joins) {
    for set in table.fields.iter().filter(|field| field.layout == Some(Layout::Rows)) {
        let origin = &mut joins.origins[set.reads[0]];
        if let Origin::Value(part, Slot::Column(at)) = *origin {
            *origin = Origin::Value(part, Slot::Members(at));
            joins.list[part - 1].members = Some(at);
            // A record without rows has no members, whatever the column's default.
            table.columns[set.reads[0]].default = DefaultValue::None;
        }
    }
}

/// Only the fields tell which arrays are read as JSON.
fn pass_on_lists(table: &Table, joins: &mut Joins) {
    for (column, origin) in table.columns.iter().zip(&joins.origins) {
        if let Origin::Value(part, Slot::Column(at)) = origin {
            joins.parts[*part].columns[*at].list_of = column.list_of;
        }
    }
}

/// Gives the whole table a column for each value under a join's `insert`.
fn add_fills(table: &mut Table, joins: &mut Joins, descriptions: &Descriptions) {
    for (join, description) in joins.list.iter().zip(&descriptions.joined) {
        let part = &joins.parts[join.part];
        for (slot, fill) in fills_of(table, joins, join, description) {
            let (column, name) = match (&slot, &join.pairs) {
                (Slot::Column(at) | Slot::Members(at), _) => (&part.columns[*at], &part.columns[*at].name),
                (Slot::Pair(key), Some(pairs)) => (&part.columns[pairs.value], key),
                (Slot::Pair(_), None) => unreachable!("only a table of pairs has keys"),
            };
            let filled = Origin::Value(join.part, slot.clone());
            if let (Some(at), Fill::Constant(value)) =
                (joins.origins.iter().position(|origin| *origin == filled), &fill)
            {
                table.columns[at].default = DefaultValue::Constant(Native::from_value(value));
            }
            table.fills.push((table.columns.len(), fill));
            table.columns.push(Column {
                name: format!("{name} of {}", part.name),
                not_null: false,
                ..column.clone()
            });
            joins.origins.push(Origin::Fill(join.part, slot));
        }
    }
}

/// A column that cannot be NULL is also filled with what its field's `null` has in place of that.
fn fills_of(table: &Table, joins: &Joins, join: &Join, description: &Description) -> Vec<(Slot, Fill)> {
    let part = &joins.parts[join.part];
    let mut fills = Vec::from_iter(part.fills.iter().map(|(at, fill)| (Slot::Column(*at), fill.clone())));
    if join.pairs.is_some() {
        let keys =
            table.map.joins[&join.name].insert.iter().filter(|(name, _)| !is_column(description, name));
        fills.extend(keys.map(|(key, fill)| (Slot::Pair(key.clone()), fill.clone())));
    }
    for field in &table.fields {
        if let ([(written, None)], Some(stand_in)) = (&field.writes[..], field.form.null.first())
            && let Origin::Value(home, slot @ Slot::Column(at)) = &joins.origins[*written]
            && *home == join.part
            && part.columns[*at].not_null
            && fills.iter().all(|(other, _)| other != slot)
        {
            fills.push((slot.clone(), Fill::Constant(stand_in.clone())));
        }
    }
    fills
}
