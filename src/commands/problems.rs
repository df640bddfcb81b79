//! `problems`: what could not be done and why, and what to do about it.

use super::{Outcome, sync};
use crate::cli::{ProblemAction, Selection};
use crate::desk::Desk;
use crate::failure::{Failure, Result};
use crate::output::{List, harmless, optional};
use crate::project::Project;
use morhub_master_adapter::{Answer, Command, ListedProblem, Store, no_such_problem};

pub fn run(project: &Project, action: Option<ProblemAction>, json: bool) -> Result<Outcome> {
    let Some(action) = action else { return list(project, json) };
    let (answer, selection) = match action {
        ProblemAction::Retry(selection) => (Answer::Retry, selection),
        ProblemAction::Approve(selection) => (Answer::Approve, selection),
        ProblemAction::Discard(selection) => (Answer::Discard, selection),
    };
    let command = command(&project.store()?, answer, &selection)?;
    Desk::open(project)?.ask(command)?;
    sync::run(project, Vec::new(), json)
}

/// The command that answers the selected problems, and none that is listed later.
pub fn command(store: &Store, answer: Answer, selection: &Selection) -> Result<Command> {
    let mut problems = Vec::new();
    for problem in select(store, selection)? {
        if answer != Answer::Approve || problem.kind.needs_approval() {
            problems.push(problem.id);
        } else if !selection.all {
            return Err(Failure::Usage(format!(
                "problem {} holds nothing back, so there is nothing to approve",
                problem.id
            )));
        }
    }
    Ok(Command::Answer { answer, problems, named: !selection.all })
}

fn list(project: &Project, json: bool) -> Result<Outcome> {
    let mut list = List::new(json, &["id", "kind", "system", "type", "native_id", "message"]);
    if let Some(store) = project.find_store()? {
        store.each_problem(|problem| {
            let problem = if json { store.with_body(problem)? } else { problem };
            list.add(&problem, |problem| {
                let ListedProblem {
                    id, kind, system, type_name, native_id, record, property, message, ..
                } = problem;
                let record = record.filter(|_| native_id.is_none()).map(|id| format!("record {id}: "));
                let property = property
                    .as_ref()
                    .filter(|name| !message.starts_with(&format!("`{name}`")))
                    .map(|name| format!("`{name}`: "));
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

/// Lines that name problems under a heading, if there are any.
pub fn named(heading: &str, problems: &[ListedProblem]) -> String {
    let mut text = if problems.is_empty() { String::new() } else { format!("\n{heading}") };
    for ListedProblem { kind, system, type_name, native_id, record, message, .. } in problems {
        let row = native_id.as_ref().map(|row| format!("{system}:{row}"));
        let subject = row.or(record.map(|id| id.to_string())).unwrap_or_else(|| format!("in {system}"));
        text += &format!("\n  {}", harmless(&format!("{kind}, {type_name} {subject}: {message}")));
    }
    text
}

fn select(store: &Store, selection: &Selection) -> Result<Vec<ListedProblem>> {
    let mut problems = Vec::new();
    if selection.all {
        store.each_problem(|problem| -> Result<()> {
            problems.push(problem);
            Ok(())
        })?;
    }
    for id in &selection.ids {
        problems.push(store.problem(*id)?.ok_or_else(|| Failure::Usage(no_such_problem(*id)))?);
    }
    Ok(problems)
}
