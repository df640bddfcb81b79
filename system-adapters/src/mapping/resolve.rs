//! Joins a system's maps with its tables, and reports every way in which they do not fit.

use super::{Field, Table};
use crate::connector::{Connector, Description, Reference};
use crate::{Error, Result};
use morhub_schemas::config::{self, Config, Map, Mistake, suggest};
use morhub_schemas::{Digest, Expression};

/// The system's tables, parents first.
pub fn resolve(db: &mut dyn Connector, config: &Config, system: &str) -> Result<Vec<Table>> {
    let (mut tables, mut mistakes) = (Vec::new(), Vec::new());
    let maps = &config.systems[system].maps;
    let mut wrong = |type_name: &str, message: String| {
        let message = format!("systems.{system}.map.{type_name}: {message}");
        mistakes.push(Mistake { line: maps[type_name].line, message });
    };
    for (type_name, map) in maps {
        let Some(description) = db.describe(&map.table)? else {
            wrong(
                type_name,
                format!("there is no table {:?}; {}", map.table, suggest(&map.table, db.table_names()?)),
            );
            continue;
        };
        match join(config, type_name, map, description) {
            Ok(table) => tables.push(table),
            Err(messages) => messages.into_iter().for_each(|message| wrong(type_name, message)),
        }
    }
    for (child, parent, reference) in references(&tables) {
        let child = tables[child].type_name.clone();
        if let Err(message) = add_reference(&mut tables[parent], reference) {
            wrong(&child, message);
        }
    }
    if mistakes.is_empty() { Ok(parents_first(tables)) } else { Err(Error::Mapping(mistakes)) }
}

/// Gives each column its place in [`Table::columns`] as it is first named.
struct Placing<'a> {
    description: &'a Description,
    order: Vec<usize>,
    mistakes: Vec<String>,
}

impl Placing<'_> {
    fn place(&mut self, name: &str) -> Option<usize> {
        let names = || self.description.columns.iter().map(|column| &column.name);
        let exact = names().position(|other| other == name);
        let Some(found) = exact.or_else(|| names().position(|other| other.eq_ignore_ascii_case(name))) else {
            let message =
                format!("{} has no column {name:?}; {}", self.description.name, suggest(name, names()));
            if !self.mistakes.contains(&message) {
                self.mistakes.push(message);
            }
            return None;
        };
        if !self.order.contains(&found) {
            self.order.push(found);
        }
        self.order.iter().position(|other| *other == found)
    }

    fn all<'n>(&mut self, names: impl IntoIterator<Item = &'n String>) -> Vec<usize> {
        names.into_iter().filter_map(|name| self.place(name)).collect()
    }
}

fn join(config: &Config, type_name: &str, map: &Map, description: Description) -> Result<Table, Vec<String>> {
    let declared = config.types[type_name].clone();
    let mut placing = Placing { description: &description, order: Vec::new(), mistakes: Vec::new() };
    placing.all(if map.key.is_empty() { &description.primary_key } else { &map.key });
    let key_len = placing.order.len();
    if placing.mistakes.is_empty() {
        let key = Vec::from_iter(placing.order.iter().map(|column| &description.columns[*column].name));
        placing.mistakes.extend(check_key(&description, &key).err());
    }
    let reads = Vec::from_iter(map.fields.values().map(|field| match field {
        config::Field::Column(column) => placing.all([column]),
        config::Field::Computed { read, .. } => placing.all(read.iter().flat_map(Expression::names)),
    }));
    let watched_len = placing.order.len();
    let mut fields = Vec::new();
    for ((property, field), reads) in map.fields.iter().zip(reads) {
        let (read, writes) = match field {
            config::Field::Column(_) => (None, reads.iter().map(|column| (*column, None)).collect()),
            config::Field::Computed { read, write } => {
                let cell = |(column, write): (&String, &Expression)| {
                    Some((placing.place(column)?, Some(write.clone())))
                };
                (read.clone(), write.iter().filter_map(cell).collect())
            }
        };
        let kind = declared.properties[property].kind.clone();
        let names = reads.iter().map(|place| description.columns[placing.order[*place]].name.to_lowercase());
        let fingerprint = Digest::of(&(&kind, &read, Vec::from_iter(names)));
        fields.push(Field { property: property.clone(), kind, reads, read, writes, fingerprint });
    }
    let fills =
        map.insert.iter().filter_map(|(column, fill)| Some((placing.place(column)?, fill.clone()))).collect();
    placing.all(description.columns.iter().map(|column| &column.name));
    let Placing { order, mut mistakes, .. } = placing;
    let mut columns = Vec::from_iter(order.iter().map(|column| description.columns[*column].clone()));
    // SQLite lets a key be NULL, but such a row would have no ID.
    columns[..key_len].iter_mut().for_each(|column| column.not_null = true);
    let mut writers = vec![None; columns.len()];
    for field in &mut fields {
        field.writes.retain(|(column, _)| !columns[*column].generated);
        for (column, _) in &field.writes {
            if let Some(other) = writers[*column].replace(field.property.clone()) {
                mistakes.push(format!(
                    "`{other}` and `{}` both write column {}",
                    field.property, columns[*column].name
                ));
            }
        }
    }
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    Ok(Table {
        type_name: type_name.to_owned(),
        fingerprint: Digest::of(&(
            &map.fields,
            &declared.matches,
            Vec::from_iter(fields.iter().map(|f| f.fingerprint)),
        )),
        was_watched: description.watched_as.iter().any(|other| other == type_name),
        name: description.name,
        referrers: description.referrers,
        rank: 0,
        declared,
        columns,
        key_len,
        watched_len,
        fields,
        fills,
    })
}

fn check_key(description: &Description, key: &[&String]) -> Result<(), String> {
    if key.is_empty() {
        return Err(format!(
            "{} has no primary key; name its unique columns with `key = [\"…\"]`",
            description.name
        ));
    }
    if description.unique.iter().any(|unique| unique.iter().all(|column| key.contains(&column))) {
        return Ok(());
    }
    let key = Vec::from_iter(key.iter().map(|name| name.as_str())).join(", ");
    Err(format!(
        "the key ({key}) of {} has no unique index, so a write could hit several rows; add one",
        description.name
    ))
}

/// Each mapped reference, with the places of its child and parent tables.
fn references(tables: &[Table]) -> Vec<(usize, usize, Reference)> {
    let mut found = Vec::new();
    for (child, table) in tables.iter().enumerate() {
        for field in &table.fields {
            if let Some(parent) =
                tables.iter().position(|parent| field.kind.target() == Some(&parent.type_name))
            {
                let columns = field.reads.iter().map(|column| table.columns[*column].name.clone()).collect();
                found.push((
                    child,
                    parent,
                    Reference { table: table.name.clone(), columns, to: tables[parent].key_names() },
                ));
            }
        }
    }
    found
}

fn add_reference(parent: &mut Table, reference: Reference) -> Result<(), String> {
    let column = reference.columns.join(", ");
    if reference.to.len() > 1 {
        return Err(format!(
            "{column} cannot refer to `{}`, whose key has several columns",
            parent.type_name
        ));
    }
    match parent
        .referrers
        .iter()
        .find(|other| other.table == reference.table && other.columns == reference.columns)
    {
        Some(declared) if declared.to != reference.to => Err(format!(
            "{column} refers to {}.{to}, which is not the key of `{}`; set `key = [\"{to}\"]` there",
            parent.name,
            parent.type_name,
            to = declared.to.join(", ")
        )),
        Some(_) => Ok(()),
        None => {
            parent.referrers.push(reference);
            Ok(())
        }
    }
}

/// A cycle is broken at a table whose references can wait, if there is one.
fn parents_first(mut left: Vec<Table>) -> Vec<Table> {
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let waits = |table: &Table, only_required: bool| {
            let open = |target: &str| {
                target != table.type_name && left.iter().any(|other| other.type_name == target)
            };
            let counts = |field: &&Field| {
                !only_required || field.reads.iter().any(|column| table.columns[*column].not_null)
            };
            table.fields.iter().filter(counts).any(|field| field.kind.target().is_some_and(open))
        };
        let next = [false, true]
            .into_iter()
            .find_map(|required| left.iter().position(|table| !waits(table, required)));
        ordered.push(Table { rank: ordered.len(), ..left.remove(next.unwrap_or(0)) });
    }
    ordered
}
