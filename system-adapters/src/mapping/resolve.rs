//! Joins a system's maps with its tables, and reports every way in which they do not fit.

use super::join::join;
use super::{Field, Table};
use crate::connector::{Connector, Reference};
use crate::state::State;
use crate::{Error, Result};
use morhub_schemas::config::{Config, Mistake, suggest};

/// The system's tables, parents first. `state` is the adapter's, if it has run before.
pub fn resolve(
    db: &mut dyn Connector,
    config: &Config,
    system: &str,
    state: Option<&State>,
) -> Result<Vec<Table>> {
    let (tables, mistakes) = resolve_all(db, config, system, state)?;
    if mistakes.is_empty() { Ok(parents_first(tables)) } else { Err(Error::Mapping(mistakes)) }
}

/// Every table that is there and has a key, as far as its map fits, and every way in which one does not.
pub fn resolve_all(
    db: &mut dyn Connector,
    config: &Config,
    system: &str,
    state: Option<&State>,
) -> Result<(Vec<Table>, Vec<Mistake>)> {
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
        let known = state.and_then(|state| state.tables.get(type_name));
        let (table, mut messages) =
            join(type_name, &config.types[type_name], &config.systems[system], description, known);
        if table.key_len > 0 {
            let cause = if map.filter.is_some() { db.check_filter(&table)? } else { None };
            messages.extend(cause.map(|cause| format!("the database does not accept `where`: {cause}")));
            tables.push(table);
        }
        messages.into_iter().for_each(|message| wrong(type_name, message));
    }
    for (child, parent, reference) in references(&tables) {
        let child = tables[child].type_name.clone();
        if let Err(message) = add_reference(&mut tables[parent], reference) {
            wrong(&child, message);
        }
    }
    Ok((tables, mistakes))
}

/// Each mapped reference, with the places of its child and parent tables.
fn references(tables: &[Table]) -> Vec<(usize, usize, Reference)> {
    let mut found = Vec::new();
    for (child, table) in tables.iter().enumerate() {
        for field in &table.fields {
            if let Some(parent) = tables.iter().position(|parent| field.target() == Some(&parent.type_name)) {
                let unlike = field
                    .reads
                    .iter()
                    .any(|column| table.columns[*column].sql_type != tables[parent].columns[0].sql_type);
                let columns = field.reads.iter().map(|column| table.columns[*column].name.clone()).collect();
                found.push((
                    child,
                    parent,
                    Reference {
                        table: table.name.clone(),
                        columns,
                        to: tables[parent].key_names(),
                        unlike,
                        ..Reference::default()
                    },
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
            table.fields.iter().filter(counts).any(|field| field.target().is_some_and(open))
        };
        let next = [false, true]
            .into_iter()
            .find_map(|required| left.iter().position(|table| !waits(table, required)));
        ordered.push(Table { rank: ordered.len(), ..left.remove(next.unwrap_or(0)) });
    }
    ordered
}
