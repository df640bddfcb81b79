//! Withdraws one system's edits in a window of time.

use super::sync;
use crate::failure::{Failure, Result};
use crate::project::{Project, check_known};
use crate::wording::{counted, harmless};
use morhub_master_adapter::{Command, Shortfall, Unmended, standstill, undo_refusal};
use morhub_schemas::wire::{MAX_AHEAD_MILLIS, Window};
use morhub_schemas::{DELETED, MASTER, Timestamp, Value};

/// The edits that a person has asked to have withdrawn.
#[derive(Clone)]
pub struct Edits {
    pub system: String,
    pub since: Timestamp,
    /// The default is now.
    pub until: Option<Timestamp>,
    pub type_name: Option<String>,
    pub property: Option<String>,
}

/// What to do if the system is paused or halted, and so has edits that the master has not heard of.
#[derive(Clone, Copy, PartialEq)]
pub enum IfStopped {
    Refuse,
    UndoTheRest,
}

pub fn window(
    project: &Project,
    Edits { system, since, until, type_name, property }: Edits,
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
    if let Some(reason) = undo_refusal(&project.store()?, since)? {
        return Err(Failure::Usage(reason));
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
pub fn command(project: &Project, edits: Edits, if_stopped: IfStopped) -> Result<Command> {
    window(project, edits.clone())?;
    let store = sync::settle(project, Vec::new())?;
    let system = &edits.system;
    if if_stopped == IfStopped::Refuse
        && let Some(cause) = standstill(&store, system)?
    {
        return Err(Failure::Usage(format!(
            "nothing was withdrawn: {system} {cause}, so the edits that wait in it would spread once it goes on. To \
             keep them from spreading, pause the other systems, let {system} go on, undo, and resume the others. \
             `morhub undo --force` withdraws only those that have been synced"
        )));
    }
    window(project, edits).map(Command::Undo)
}

pub fn told(system: &str, reply: &Value) -> String {
    let records = counted(reply["records"].as_i64().unwrap_or(0), "record");
    let shortfall = reply["shortfall"].read_as().unwrap_or_default();
    format!("Withdrew {system}'s edits from {records}.{}", caveats(system, &shortfall))
}

/// Lines that are true both before and after the undo.
pub fn caveats(system: &str, shortfall: &Shortfall) -> String {
    let problems = |ids: &[i64]| Vec::from_iter(ids.iter().map(|id| format!("problem {id}"))).join(", ");
    let mut text = String::new();
    if let Some(cause) = &shortfall.standstill {
        text += &format!(
            "\n{system} {cause}, so the edits that wait in it are not withdrawn, and spread once it goes on."
        );
    }
    if !shortfall.held.is_empty() {
        text += &format!(
            "\nWhat the brake holds ({}) is put back, all of it, if it last grew in the window. Otherwise it stays listed.",
            problems(&shortfall.held)
        );
    }
    if !shortfall.unread.is_empty() {
        text += &format!(
            "\nThe edits that wait behind {} are not withdrawn. Undo again once they have been read.",
            problems(&shortfall.unread)
        );
    }
    if shortfall.unmended_count > 0 {
        text += "\nCheck these by hand, since morhub has not seen what they were when the window began:";
    }
    for Unmended { type_name, id, native_id, property, stays } in &shortfall.unmended {
        let row = native_id.as_ref().map_or_else(|| id.to_string(), |row| format!("{system}:{row}"));
        let outcome = match stays {
            true => "keeps the value that it was first synced with",
            false => "may lose an earlier edit too, which was replaced before it was synced",
        };
        text += &format!("\n  {type_name} {} `{property}` {outcome}", harmless(&row));
    }
    let unnamed = shortfall.unmended_count - shortfall.unmended.len();
    if unnamed > 0 {
        text += &format!("\n  and {unnamed} more");
    }
    text
}
