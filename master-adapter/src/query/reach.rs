//! What an erasure leaves behind in the systems.

use crate::Result;
use crate::query::trees;
use crate::store::{Stage, Store};
use morhub_schemas::config::Config;
use morhub_schemas::{ProblemKind, RecordId};
use std::collections::BTreeSet;

/// A system that may keep something of an erased record.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutOfReach {
    /// The row has left the rows that the system syncs.
    Unsynced(String),
    Uninstalled(String),
    /// It is a program, or is no longer in the configuration.
    NoAdapter(String),
    /// Its adapter does nothing for now.
    Halted(String),
    /// Its adapter has not deleted the row.
    Undeleted(String),
    /// Its first load is held, with a row on one side that equals the record.
    EqualRow(String),
}

/// The records that are erased with one: itself, all that it owns, and their parts.
pub fn erased_with(store: &Store, id: RecordId) -> Result<Vec<RecordId>> {
    let mut all = Vec::new();
    for id in trees::with_descendants(store, id)? {
        all.extend(store.records().get(id)?.parts.iter().flat_map(|part| part.ids()));
        all.push(id);
    }
    Ok(all)
}

/// Where erasing these records is going to leave something. Afterwards they no longer tell.
pub fn out_of_reach(store: &Store, config: &Config, ids: &[RecordId]) -> Result<BTreeSet<OutOfReach>> {
    let states = store.systems().states()?;
    let mut found = BTreeSet::new();
    for &id in ids {
        let record = store.records().get(id)?;
        let linked = record.links.by_system();
        for system in BTreeSet::from_iter(config.systems.keys().chain(states.keys()).chain(linked.keys())) {
            let is_disputed = states.get(system).is_some_and(|state| state.dispute().is_some());
            let place = match store.systems().stage(system)? {
                Stage::Left => OutOfReach::Uninstalled(system.clone()),
                _ if !config.has_adapter(system) => OutOfReach::NoAdapter(system.clone()),
                Stage::Active if !is_disputed => continue,
                _ => OutOfReach::Halted(system.clone()),
            };
            if !found.contains(&place)
                && (linked.contains_key(system) || store.links().was_linked(system, &record)?)
            {
                found.insert(place);
            }
        }
        found.extend(record.left.into_iter().map(OutOfReach::Unsynced));
    }
    Ok(found)
}

/// What is still there once these records have been erased, and the systems synced.
pub fn left_behind(store: &Store, ids: &[RecordId]) -> Result<BTreeSet<OutOfReach>> {
    let mut found = BTreeSet::new();
    for &id in ids {
        found.extend(store.records().get(id)?.links.by_system().keys().cloned().map(OutOfReach::Undeleted));
    }
    // A row that an API has only archived has no link any more.
    store.problems().each(|problem| -> Result<()> {
        let is_left =
            problem.kind == ProblemKind::Erase && problem.record.is_some_and(|id| ids.contains(&id));
        if is_left {
            found.insert(OutOfReach::Undeleted(problem.system));
        }
        Ok(())
    })?;
    for load in store.loads().all()?.iter().filter(|load| !load.equals_of_erased.is_empty()) {
        found.insert(OutOfReach::EqualRow(load.system.clone()));
    }
    Ok(found)
}
