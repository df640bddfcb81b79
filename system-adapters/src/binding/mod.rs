//! Binds a system's maps to its tables, and reports every way in which they do not fit.

mod references;
mod suspension;

pub use suspension::{Bound, try_reading};

use crate::connector::Connector;
use crate::mapping::joins::{Descriptions, bind_joined};
use crate::mapping::{Description, Field, Subject, SyncedSources, Table, bind};
use crate::state::{State, Suspension, TableState};
use crate::{Error, Result};
use morhub_schemas::config::{Computed, Config, Fill, Map, Mistake, Setting, suggest};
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
    let mut described = Vec::new();
    let mut mapped = Vec::new();
    for (type_name, map) in maps {
        mapped.push(map.table.clone());
        match describe(db, map) {
            Ok(descriptions) => {
                mapped.push(descriptions.main.name.clone());
                described.push((type_name, descriptions));
            }
            Err(Undescribed::Locked(table)) if !db.is_exclusive() && has_fitted(state, type_name, map) => {
                mistakes.push((type_name.clone(), Suspension::for_lock(table)));
            }
            Err(Undescribed::Missing(table)) => {
                let advice = suggest(table, db.table_names()?);
                mistakes.push(misfit(type_name, format!("there is no table {table:?}; {advice}")));
            }
            Err(Undescribed::Locked(_)) => return Err(Error::Busy),
            Err(Undescribed::Failed(error)) => return Err(error),
        }
    }
    for (type_name, descriptions) in described {
        let description = &descriptions.main;
        if let Some(former) = state.and_then(|state| former_type(config, state, type_name, description)) {
            let message = format!(
                "{} has been synced as the type `{former}`, and a type cannot be renamed, since every row would be \
                 doubled; call it `{former}` again, or start over with `morhub uninstall`",
                description.name
            );
            mistakes.push(misfit(type_name, message));
        }
        // That is a view which cannot be read, and each column of the map would be a mistake of its own.
        if let Some(unfit) = description.unfit.clone().filter(|_| description.columns.is_empty()) {
            mistakes.push(misfit(type_name, unfit));
            continue;
        }
        let known = state.and_then(|state| state.tables.get(type_name));
        let fields = known.into_iter().flat_map(|known| &known.fields);
        let synced =
            SyncedSources::from_iter(fields.map(|(property, field)| (property.clone(), field.source)));
        let subject = Subject::new(config, system, type_name);
        let (table, mut messages) = if descriptions.joined.is_empty() {
            let (table, messages) = bind(subject, descriptions.main, &synced);
            (Some(table), messages)
        } else {
            bind_joined(subject, &descriptions, &mapped, &synced)
        };
        if let Some(table) = table.filter(|table| table.key_len > 0) {
            match view_fault(db, &table) {
                Err(Error::Busy) if !db.is_exclusive() && has_fitted(state, type_name, &table.map) => {
                    mistakes.push((type_name.clone(), Suspension::for_lock(&table.name)));
                    continue;
                }
                fault => messages.extend(fault?),
            }
            messages.extend(filter_fault(db, &table)?);
            messages.extend(sql_faults(db, &table)?);
            tables.push(table);
        }
        for message in messages {
            mistakes.push(misfit(type_name, message));
        }
    }
    for (type_name, message) in references::connect(&mut tables) {
        mistakes.push(misfit(&type_name, message));
    }
    Ok((tables, mistakes))
}

/// Why one of a map's tables has no description.
pub enum Undescribed<'m> {
    Missing(&'m str),
    Locked(&'m str),
    Failed(Error),
}

pub fn describe<'m>(db: &mut dyn Connector, map: &'m Map) -> Result<Descriptions, Undescribed<'m>> {
    let mut describe = |table: &'m str| match db.describe(table) {
        Ok(description) => description.ok_or(Undescribed::Missing(table)),
        Err(Error::Busy) => Err(Undescribed::Locked(table)),
        Err(error) => Err(Undescribed::Failed(error)),
    };
    let main = describe(&map.table)?;
    Ok(Descriptions {
        main,
        joined: map.joins.values().map(|join| describe(&join.table)).collect::<Result<_, _>>()?,
    })
}

/// What the database has against a `where` of the map. Any other system's is an expression, which the configuration checks.
pub fn filter_fault(db: &mut dyn Connector, table: &Table) -> Result<Option<String>> {
    let Some(catalogue) = db.catalogue() else { return Ok(None) };
    for (at, part) in table.parts().iter().enumerate().filter(|(_, part)| part.map.filter.is_some()) {
        if let Some(cause) = catalogue.check_filter(part)? {
            let place = if at == 0 { String::new() } else { format!(" for {}", part.name) };
            return Ok(Some(format!("the database does not accept `where`{place}: {cause}")));
        }
    }
    Ok(None)
}

/// See [`crate::connector::Catalogue::check_view`].
pub fn view_fault(db: &mut dyn Connector, table: &Table) -> Result<Option<String>> {
    db.catalogue().map_or(Ok(None), |catalogue| catalogue.check_view(table))
}

/// Fails with [`Error::Again`] if one of the views has been replaced since it was bound.
pub fn confirm_views(db: &mut dyn Connector, tables: &[Table]) -> Result<()> {
    for table in tables.iter().filter(|table| table.view.is_some()) {
        let view = db.describe(&table.map.table)?.and_then(|description| description.view);
        if view.map(|view| view.definition) != table.view_definition() {
            return Err(Error::Again);
        }
    }
    Ok(())
}

/// What the database has against the map's `sql` values.
fn sql_faults(db: &mut dyn Connector, table: &Table) -> Result<Vec<String>> {
    let Some(catalogue) = db.catalogue() else { return Ok(Vec::new()) };
    let mut faults = Vec::new();
    for part in table.parts() {
        let settings = part.stamps.iter().chain(&part.tombstone).filter_map(|(at, setting)| match setting {
            Setting::Computed(Computed::Sql(sql)) => Some((at, sql)),
            _ => None,
        });
        let fills = part.fills.iter().filter_map(|(at, fill)| match fill {
            Fill::Computed(Computed::Sql(sql)) => Some((at, sql)),
            _ => None,
        });
        for (at, sql) in settings.chain(fills) {
            if let Some(cause) = catalogue.check_value(part, sql)? {
                let column = &part.columns[*at].name;
                faults.push(format!(
                    "the database does not accept the `sql` for {column} of {}: {cause}",
                    part.name
                ));
            }
        }
    }
    Ok(faults)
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
                !only_required
                    || (!field.is_set() && field.reads.iter().any(|column| table.columns[*column].not_null))
            };
            table.fields.iter().filter(counts).any(|field| field.any_target().is_some_and(open))
        };
        let next = [false, true]
            .into_iter()
            .find_map(|required| left.iter().position(|table| !waits(table, required)));
        ordered.push(Table { rank: ordered.len(), ..left.remove(next.unwrap_or(0)) });
    }
    ordered
}
