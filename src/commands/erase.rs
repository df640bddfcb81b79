//! `erase`: deletes a record and every trace of its values.

use super::{Outcome, get, sync};
use crate::cli::RecordArgs;
use crate::desk::Desk;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::storage::copies;
use morhub_master_adapter::{Command, Store};
use morhub_schemas::{Udm, Value};

pub fn run(project: &Project, args: &RecordArgs, yes: bool, json: bool) -> Result<Outcome> {
    let (store, udm) = get::find(project, &args.type_name, &args.reference)?;
    let udm = whole_of(&store, udm)?;
    if !yes {
        let rows = sync::counted(udm.links.values().flatten().count() as i64, "row");
        let owned = match store.with_descendants(udm.id)?.len() as i64 - 1 {
            0 => String::new(),
            count => format!(", with the {} under it,", sync::counted(count, "record")),
        };
        return Err(Failure::Usage(format!(
            "this would erase {} {} and its {rows}{owned} for good; add --yes",
            udm.type_name, udm.id
        )));
    }
    let (reply, told) = erase(project, &store, &udm)?;
    sync::conclude(&store, if json { reply.to_string() } else { told })
}

/// A merged record is erased with all that it is a part of.
fn whole_of(store: &Store, mut udm: Udm) -> Result<Udm> {
    while let Some(id) = udm.merged_into
        && let Some(whole) = store.udm(id)?
    {
        udm = whole;
    }
    Ok(udm)
}

/// Returns what is left of the record, and a sentence about that.
pub fn erase(project: &Project, store: &Store, udm: &Udm) -> Result<(Value, String)> {
    let reply = Desk::open(project)?.ask(Command::Erase(udm.id))?;
    let settled = sync::settle(project, Vec::new());
    let swept = copies::sweep(project, store);
    store.purge()?;
    swept?;
    settled.map_err(|failure| {
        Failure::Failed(format!(
            "it is erased in the master, and its rows go at the next sync: {}",
            failure.message()
        ))
    })?;
    let left = Vec::from_iter(store.udm(udm.id)?.into_iter().flat_map(|udm| udm.links.into_keys()));
    let rest =
        if left.is_empty() { String::new() } else { format!(", but for its rows in {}", left.join(", ")) };
    Ok((
        reply,
        format!(
            "Erased {} {}{rest}. Backups and subscribers' queues are not reached.",
            udm.type_name, udm.id
        ),
    ))
}
