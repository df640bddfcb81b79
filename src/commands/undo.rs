//! `undo`: withdraws one system's edits in a window of time.

use super::{Outcome, sync};
use crate::cli::UndoArgs;
use crate::failure::{Failure, Result};
use crate::output::{List, optional, shown};
use crate::project::{Project, check_known};
use morhub_master_adapter::{Command, Reversal};
use morhub_schemas::wire::{MAX_AHEAD_MILLIS, Window};
use morhub_schemas::{DELETED, MASTER, Timestamp, Value};

pub fn window(
    project: &Project,
    UndoArgs { system, since, until, type_name, property, .. }: UndoArgs,
) -> Result<Window> {
    if system != MASTER {
        project.check_system(&system)?;
    }
    type_name.iter().try_for_each(|name| project.check_type(name))?;
    let types =
        project.config.types.iter().filter(|(name, _)| type_name.as_ref().is_none_or(|only| only == *name));
    let properties = Vec::from_iter(types.flat_map(|(_, declared)| declared.properties.keys()));
    property
        .iter()
        .filter(|name| *name != DELETED)
        .try_for_each(|name| check_known("property", name, properties.iter().copied()))?;
    if until.unwrap_or_else(Timestamp::now) < since {
        return Err(Failure::Usage(format!("the window ends before it begins, at {since}")));
    }
    // Where the log is thinned out, the values from before an edit are gone, and withdrawing it would leave blanks.
    let store = project.store()?;
    if store.offset_before(since)? < store.horizon()? {
        return Err(Failure::Usage(format!(
            "the history from {since} is past `retain` and no longer whole; give a later --since"
        )));
    }
    Ok(Window {
        system,
        since,
        until: until.unwrap_or_else(|| Timestamp::now().plus(MAX_AHEAD_MILLIS)),
        type_name,
        property,
    })
}

/// The command that withdraws the edits, once the master has heard of them all. One that a scan finds is dated by
/// that scan, so a window without an end goes on until then.
pub fn command(project: &Project, args: UndoArgs) -> Result<Command> {
    window(project, args.clone())?;
    sync::settle(project, Vec::new())?;
    window(project, args).map(Command::Undo)
}

pub fn told(system: &str, reply: &Value) -> String {
    let records = sync::counted(reply["records"].as_i64().unwrap_or(0), "record");
    format!("Withdrew {system}'s edits from {records}, and put back what its brake held of them.")
}

pub fn run(project: &Project, args: UndoArgs, json: bool) -> Result<Outcome> {
    let (window, store) = (window(project, args.clone())?, project.store()?);
    for (type_name, property) in project.quantities_of(&window.system) {
        if window.concerns(type_name, property) {
            tracing::warn!(
                "changes to a row's `{property}` that were captured together, as while the hub was stopped, are \
                 withdrawn or kept together, by the time of the last; `morhub history {type_name} …` shows them"
            );
        }
    }
    if args.yes {
        return sync::carry_out(project, command(project, args)?, json, |reply| told(&window.system, reply));
    }
    let mut list = List::new(json, &["type", "id", "native_id", "property", "now", "would be"]);
    store.each_reversal(&project.config, &window, |reversal| {
        list.add(&reversal, |Reversal { type_name, id, native_id, property, from, to }| {
            vec![
                type_name.clone(),
                id.to_string(),
                optional(native_id.as_ref()),
                property.clone(),
                shown(from),
                shown(to),
            ]
        })
    })?;
    list.finish("The master has no such edit.")?;
    eprintln!(
        "Nothing was changed; add --yes. That also withdraws the edits that are not synced yet, or that the brake holds."
    );
    Ok(Outcome::Done)
}
