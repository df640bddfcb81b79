//! `merge` and `unmerge`.

use super::{Outcome, get, sync};
use crate::cli::RecordArgs;
use crate::failure::Result;
use crate::project::Project;
use morhub_master_adapter::{Command, Split};
use morhub_schemas::{NativeId, Udm, text_of};

pub fn merge(project: &Project, whole: &RecordArgs, part: &str, json: bool) -> Result<Outcome> {
    let [whole, part] =
        [&whole.reference, part].map(|reference| get::find(project, &whole.type_name, reference));
    let (whole, part) = (whole?.1.id, part?.1.id);
    sync::carry_out(project, Command::Merge(whole, part), json, |udm| {
        format!("Merged {part} into {}.", text_of(&udm["id"]))
    })
}

/// `udm` is what `reference` names.
pub fn unmerging(udm: &Udm, reference: &str) -> Command {
    let split = reference.split_once(':').map_or(Split::Record(udm.id), |(system, row)| {
        let row = NativeId(row.to_owned());
        let is_linked = |row: &NativeId| udm.links.get(system).is_some_and(|rows| rows.contains(row));
        Split::Row(system.to_owned(), row.respelled().filter(is_linked).unwrap_or(row))
    });
    Command::Unmerge(udm.id, split)
}

pub fn unmerge(project: &Project, args: &RecordArgs, json: bool) -> Result<Outcome> {
    let (_, udm) = get::find(project, &args.type_name, &args.reference)?;
    sync::carry_out(project, unmerging(&udm, &args.reference), json, |part| {
        format!("{} is a record of its own.", text_of(&part["id"]))
    })
}
