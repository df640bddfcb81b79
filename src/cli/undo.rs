//! `undo`: withdraws one system's edits in a window of time.

use super::args::UndoArgs;
use super::output::List;
use super::{Outcome, sync};
use crate::failure::Result;
use crate::project::Project;
use crate::service::undoing::{self, Edits, IfStopped};
use crate::wording::{optional, shown};
use morhub_master_adapter::{Reversal, each_reversal, shortfall};

pub fn run(project: &Project, args: UndoArgs, json: bool) -> Result<Outcome> {
    let UndoArgs { system, since, until, type_name, property, yes, force } = args;
    let edits = Edits { system, since, until, type_name, property };
    let window = undoing::window(project, edits.clone())?;
    let store = project.store()?;
    for (type_name, property) in project.quantities_of(&window.system) {
        if window.concerns(type_name, property) {
            tracing::warn!(
                "changes to a row's `{property}` that were captured together, as while the hub was stopped, are \
                 withdrawn or kept together, by the time of the last; `morhub history {type_name} …` shows them"
            );
        }
    }
    if yes {
        let command =
            undoing::command(project, edits, if force { IfStopped::UndoTheRest } else { IfStopped::Refuse })?;
        return sync::carry_out(project, command, json, |reply| undoing::told(&window.system, reply));
    }
    let mut list = List::new(json, &["type", "id", "native_id", "property", "now", "would be"]);
    each_reversal(&store, &project.config, &window, |reversal| {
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
    let caveats = undoing::caveats(&window.system, &shortfall(&store, &project.config, &window)?);
    eprintln!(
        "Nothing was changed; add --yes. That syncs first, and withdraws the edits that this finds too.{caveats}"
    );
    Ok(Outcome::Done)
}
