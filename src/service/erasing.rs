//! Deletes a record and every trace of its values.

use super::sync;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::project::storage::copies;
use crate::runtime::command_client::CommandClient;
use morhub_master_adapter::query::reach;
use morhub_master_adapter::query::reach::OutOfReach;
use morhub_master_adapter::{Command, Store};
use morhub_schemas::{Udm, Value, json};

const NEVER_REACHED: &str = "Not reached: backups, subscribers' queues, a database's free pages and log, saved rows on \
                             another host, and other records that quote it.";

/// A merged record is erased with all that it is a part of.
pub fn whole_of(store: &Store, udm: Udm) -> Result<Udm> {
    Ok(store.records().survivors_udm(udm.id)?.unwrap_or(udm))
}

/// Returns what is left of the record, and a sentence about that.
pub fn erase(project: &Project, store: &Store, udm: &Udm) -> Result<(Value, String)> {
    let erased = reach::erased_with(store, whole_of(store, udm.clone())?.id)?;
    let mut out_of_reach = reach::out_of_reach(store, &project.config, &erased)?;
    let mut reply = CommandClient::open(project)?.ask(Command::Erase(udm.id))?;
    let settled = sync::settle(project, Vec::new());
    let scrubbed = copies::scrub(project, store);
    store.purge()?;
    scrubbed?;
    settled.map_err(|failure| {
        Failure::Failed(format!(
            "it is erased in the master, and its rows go at the next sync: {}",
            failure.message()
        ))
    })?;
    let left = Vec::from_iter(store.records().udm(udm.id)?.into_iter().flat_map(|udm| udm.links.into_keys()));
    let rest =
        if left.is_empty() { String::new() } else { format!(", but for its rows in {}", left.join(", ")) };
    out_of_reach.extend(reach::left_behind(&project.store()?, &erased)?);
    let mut exceptions = Vec::from_iter(out_of_reach.iter().map(describe));
    for path in copies::untraceable(project, store)? {
        exceptions.push(format!(
            "{} has rows that this store does not know, and may still hold it: look there, or delete the file.",
            path.display()
        ));
    }
    let mut told = vec![format!("Erased {} {}{rest}.", udm.type_name, udm.id)];
    if !exceptions.is_empty() {
        reply["not_reached"] = json!(exceptions);
    }
    told.extend(exceptions);
    told.push(NEVER_REACHED.to_owned());
    Ok((reply, told.join(" ")))
}

fn describe(place: &OutOfReach) -> String {
    match place {
        OutOfReach::Unsynced(system) => {
            format!("Its row in {system} has left `where`, and stays: delete it there.")
        }
        OutOfReach::Uninstalled(system) => {
            format!("{system} is uninstalled, so its row there stays: delete it there.")
        }
        OutOfReach::NoAdapter(system) => format!("{system} has had it, and has no adapter: delete it there."),
        OutOfReach::Halted(system) => {
            format!("{system} stands still, and keeps what it has of it until it goes on.")
        }
        OutOfReach::Undeleted(system) => {
            format!(
                "A row of it, or of what it owns, is still in {system}: see `morhub problems` and `morhub status`."
            )
        }
        OutOfReach::EqualRow(system) => format!(
            "The `doubles` problem of {system} holds a record that equals an erased one: discard it to erase that too."
        ),
    }
}
