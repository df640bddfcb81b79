//! Binds a system's maps to its tables, and reports every way in which they do not fit.

mod suspension;

pub use suspension::{Bound, try_reading};

use crate::connector::Connector;
use crate::mapping::{Description, Field, Reference, SyncedSources, Table, bind};
use crate::state::{State, Suspension, TableState};
use crate::{Error, Result};
use morhub_schemas::config::{Config, Mistake, suggest};
use std::collections::BTreeMap;
use suspension::{has_fitted, suspend};

/// The system's tables, parents first, if every map fits. `state` is the adapter's, if it has run before.
pub fn bind_maps(
    db: &mut dyn Connector,
    config: &Config,
    system: &str,
    state: Option<&State>,
) -> Result<Bound> {
    let (mut tables, misfits) = bind_all(db, config, system, state)?;
    let mut suspended = BTreeMap::new();
    let mut mistakes = Vec::new();
    for (type_name, misfit) in misfits {
        if has_fitted(state, &type_name, &config.systems[system].maps[&type_name]) {
            suspended.entry(type_name).or_insert(misfit);
        } else {
            mistakes.push(mistake(config, system, &type_name, &misfit.message));
        }
    }
    if !mistakes.is_empty() {
        return Err(Error::Mapping(mistakes));
    }
    suspend(db, state, &mut tables, &mut suspended)?;
    Ok(Bound { tables: parents_first(tables), suspended })
}

/// The tables of a system that has never been synced, parents first.
pub fn mapped_tables(db: &mut dyn Connector, config: &Config, system: &str) -> Result<Vec<Table>> {
    Ok(bind_maps(db, config, system, None)?.tables)
}

fn mistake(config: &Config, system: &str, type_name: &str, message: &str) -> Mistake {
    let message = format!("systems.{system}.map.{type_name}: {message}");
    Mistake { line: config.systems[system].maps[type_name].line, message }
}

/// The type that a table has been synced as, if that is gone from the configuration and `type_name` is new. The master
/// would take its rows for new records, and copy them to every system.
fn former_type<'s>(
    config: &Config,
    state: &'s State,
    type_name: &str,
    table: &Description,
) -> Option<&'s String> {
    if state.tables.contains_key(type_name) {
        return None;
    }
    let mut gone =
        state.tables.iter().filter(|(name, known)| known.rows > 0 && !config.types.contains_key(*name));
    let is_same_table =
        |name, known: &TableState| known.table == table.name || table.watched_as.contains(name);
    gone.find(|(name, known)| is_same_table(name, known)).map(|(name, _)| name)
}

/// Every table that is there and has a key, as far as its map fits, and every way in which one does not.
pub fn bind_for_check(
    db: &mut dyn Connector,
    config: &Config,
    system: &str,
    state: Option<&State>,
) -> Result<(Vec<Table>, Vec<Mistake>)> {
    let (tables, misfits) = bind_all(db, config, system, state)?;
    let mistakes =
        misfits.iter().map(|(type_name, misfit)| mistake(config, system, type_name, &misfit.message));
    Ok((tables, mistakes.collect()))
}

/// A type, and a way in which its map does not fit. That suspends a table which has been synced before.
type Misfit = (String, Suspension);

fn bind_all(
    db: &mut dyn Connector,
    config: &Config,
    system: &str,
    state: Option<&State>,
) -> Result<(Vec<Table>, Vec<Misfit>)> {
    let mut tables = Vec::new();
    let mut mistakes = Vec::new();
    let maps = &config.systems[system].maps;
    let misfit = |type_name: &str, message| (type_name.to_owned(), Suspension::until_mended(message));
    for (type_name, map) in maps {
        let described = match db.describe(&map.table) {
            Err(Error::Busy) if !db.is_exclusive() && has_fitted(state, type_name, map) => {
                mistakes.push((type_name.clone(), Suspension::for_lock(&map.table)));
                continue;
            }
            described => described?,
        };
        let Some(description) = described else {
            mistakes.push(misfit(
                type_name,
                format!("there is no table {:?}; {}", map.table, suggest(&map.table, db.table_names()?)),
            ));
            continue;
        };
        if let Some(former) = state.and_then(|state| former_type(config, state, type_name, &description)) {
            let message = format!(
                "{} has been synced as the type `{former}`, and a type cannot be renamed, since every row would be \
                 doubled; call it `{former}` again, or start over with `morhub uninstall`",
                description.name
            );
            mistakes.push(misfit(type_name, message));
        }
        let known = state.and_then(|state| state.tables.get(type_name));
        let fields = known.into_iter().flat_map(|known| &known.fields);
        let synced =
            SyncedSources::from_iter(fields.map(|(property, field)| (property.clone(), field.source)));
        let (table, mut messages) =
            bind(type_name, &config.types[type_name], &config.systems[system], description, &synced);
        if table.key_len > 0 {
            let cause = filter_fault(db, &table)?;
            messages.extend(cause.map(|cause| format!("the database does not accept `where`: {cause}")));
            tables.push(table);
        }
        for message in messages {
            mistakes.push(misfit(type_name, message));
        }
    }
    for (child, parent, reference) in references(&tables) {
        let child = tables[child].type_name.clone();
        if let Err(message) = add_reference(&mut tables[parent], reference) {
            mistakes.push(misfit(&child, message));
        }
    }
    Ok((tables, mistakes))
}

/// What the database has against the map's `where`. Any other system's is an expression, which the configuration checks.
pub fn filter_fault(db: &mut dyn Connector, table: &Table) -> Result<Option<String>> {
    match db.catalogue() {
        Some(catalogue) if table.map.filter.is_some() => catalogue.check_filter(table),
        _ => Ok(None),
    }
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
