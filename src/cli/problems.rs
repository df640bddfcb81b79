//! `problems`: what could not be done and why, and what to do about it.

use super::args::ProblemAction;
use super::output::List;
use super::{Outcome, sync};
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::runtime::command_client::CommandClient;
use crate::service::problems::{self, Selection};
use crate::wording::optional;
use morhub_master_adapter::{Answer, ListedProblem};

pub fn run(project: &Project, action: Option<ProblemAction>, json: bool) -> Result<Outcome> {
    let Some(action) = action else { return list(project, json) };
    let (answer, selection) = match action {
        ProblemAction::Retry(selection) => (Answer::Retry, selection),
        ProblemAction::Approve(selection) => (Answer::Approve, selection),
        ProblemAction::Discard(selection) => (Answer::Discard, selection),
    };
    let selection = if selection.all { Selection::All } else { Selection::Ids(selection.ids) };
    let command = problems::command(&project.store()?, answer, &selection)?;
    CommandClient::open(project)?.ask(command)?;
    sync::run(project, Vec::new(), json)
}

fn list(project: &Project, json: bool) -> Result<Outcome> {
    let mut list = List::new(json, &["id", "kind", "system", "type", "native_id", "message"]);
    if let Some(store) = project.find_store()? {
        store.problems().each(|problem| {
            let problem = if json { store.problems().with_body(problem)? } else { problem };
            list.add(&problem, |problem| {
                let ListedProblem {
                    id, kind, system, type_name, native_id, record, property, message, ..
                } = problem;
                let record =
                    if native_id.is_none() { record.map(|id| format!("record {id}: ")) } else { None };
                let property = property
                    .as_ref()
                    .filter(|name| !message.starts_with(&format!("`{name}`")))
                    .map(|name| format!("`{}`: ", morhub_schemas::slot::field(name)));
                let message = format!("{}{}{message}", optional(record), optional(property));
                vec![
                    id.to_string(),
                    kind.to_string(),
                    system.clone(),
                    type_name.clone(),
                    optional(native_id.as_ref()),
                    message,
                ]
            })
        })?;
    } else {
        check_never_synced(project)?;
    }
    Ok(Outcome::of(list.finish("No problems.")? > 0))
}

/// Without a store there are no problems only if there has never been one.
fn check_never_synced(project: &Project) -> Result<()> {
    let is_synced =
        |system: &&String| project.ask_system(system, |db| db.last_read()).is_ok_and(|read| read.is_some());
    match project.config.adapters().find(is_synced) {
        Some(system) => Err(Failure::Failed(format!(
            "the master store is missing, although system {system} has been synced, so its problems are not known; \
             set `store` in [hub] to it, or `morhub restore` a backup"
        ))),
        None => Ok(()),
    }
}
