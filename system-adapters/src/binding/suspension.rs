//! A table that has been synced and can no longer be is suspended, so that the system's other tables go on.

use crate::connector::{Connector, StateTable};
use crate::mapping::Table;
use crate::state::{State, Suspension};
use crate::{Error, Result};
use morhub_schemas::Digest;
use morhub_schemas::config::Map;
use std::collections::BTreeMap;

/// A system's maps, bound to its database.
pub struct Bound {
    /// Parents come before their children.
    pub tables: Vec<Table>,
    /// The types that are left out.
    pub suspended: BTreeMap<String, Suspension>,
}

impl Bound {
    pub fn suspended_types(&self) -> Vec<String> {
        self.suspended.keys().cloned().collect()
    }

    /// What must be made in the database before these tables can be synced.
    pub fn pending_statements(&self, db: &mut dyn Connector) -> Result<Vec<String>> {
        let Some(installer) = db.installer() else { return Ok(Vec::new()) };
        installer.pending_statements(&self.tables, &self.suspended_types())
    }
}

/// Whether a map has been synced just as it is. If it no longer fits, the database has changed. Otherwise it is
/// a mistake in the configuration.
pub fn has_fitted(state: Option<&State>, type_name: &str, map: &Map) -> bool {
    let Some(known) = state.and_then(|state| state.tables.get(type_name)) else { return false };
    match known.map {
        Some(digest) => digest == Digest::of(map),
        // Format 1 kept only the table's name.
        None => known.table.eq_ignore_ascii_case(&map.table) && known.fields.len() == map.fields.len(),
    }
}

fn awaits_load(table: &str) -> Suspension {
    Suspension::until_mended(format!(
        "morhub's own tables have been loaded from a dump, and {table} has not; let the load finish, or if it leaves \
         that table out, run `morhub rescan` for the system"
    ))
}

/// Reads no row, and fails if none could be read.
pub fn try_reading(db: &mut dyn Connector, table: &Table) -> Result<()> {
    table.parts().iter().try_for_each(|part| db.keys(part, None, 0).map(drop))
}

/// Takes out of `tables` those that are `suspended`, those that may no longer be read, those that a dump has yet
/// to reach, the views that have been replaced, and those that refer to any of them.
pub fn suspend(
    db: &mut dyn Connector,
    state: Option<&State>,
    tables: &mut Vec<Table>,
    suspended: &mut BTreeMap<String, Suspension>,
) -> Result<()> {
    for table in tables.iter() {
        if has_fitted(state, &table.type_name, &table.map) && !suspended.contains_key(&table.type_name) {
            match try_reading(db, table) {
                Err(Error::Unavailable(cause)) => {
                    // This fails too if it is the database that is away.
                    db.has_state_table(StateTable::State)?;
                    let message = format!("{} cannot be read: {cause}", table.name);
                    suspended.insert(table.type_name.clone(), Suspension::until_mended(message));
                }
                Err(Error::Busy) if !db.is_exclusive() => {
                    suspended.insert(table.type_name.clone(), Suspension::for_lock(&table.name));
                }
                outcome => outcome?,
            }
        }
    }
    for table in tables.iter() {
        let known = state.and_then(|state| state.tables.get(&table.type_name));
        if table.is_older_than_state() && known.is_some_and(|known| known.awaits_load()) {
            suspended.entry(table.type_name.clone()).or_insert_with(|| awaits_load(&table.name));
        }
        if known.and_then(|known| known.view).is_some_and(|was| Some(was) != table.view_definition()) {
            suspended.entry(table.type_name.clone()).or_insert_with(|| Suspension::for_new_view(&table.name));
        }
    }
    for suspension in suspended.values_mut() {
        let stop = if suspension.message.ends_with('?') { "" } else { "." };
        suspension.message.push_str(stop);
        suspension.message.push_str(" Its records wait until that is mended, and none counts as deleted");
    }
    tables.retain(|table| !suspended.contains_key(&table.type_name));
    let suspended_parent = |table: &Table, suspended: &BTreeMap<String, Suspension>| {
        let mut targets = table.fields.iter().filter_map(|field| field.any_target());
        targets.find(|target| suspended.contains_key(*target)).map(str::to_owned)
    };
    while let Some((at, parent)) =
        tables.iter().enumerate().find_map(|(at, table)| Some((at, suspended_parent(table, suspended)?)))
    {
        let table = tables.remove(at);
        let message = format!("{} refers to `{parent}`, and waits until that is synced again", table.name);
        suspended.insert(table.type_name, Suspension::until_mended(message));
    }
    Ok(())
}
