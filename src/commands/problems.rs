//! `problems`: what could not be done and why, and what to do about it.

use super::{Outcome, sync};
use crate::cli::{ProblemAction, Selection};
use crate::failure::{Failure, Result};
use crate::output::{List, optional};
use crate::project::Project;
use morhub_master_adapter::{Command, ListedProblem, Store};

pub fn run(project: &Project, action: Option<ProblemAction>, json: bool) -> Result<Outcome> {
    let Some(action) = action else { return list(project, json) };
    sync::run(project, commands(&project.store()?, action)?, json)
}

pub fn commands(store: &Store, action: ProblemAction) -> Result<Vec<Command>> {
    Ok(match action {
        ProblemAction::Retry(selection) => {
            select(store, &selection)?.iter().map(|problem| Command::Retry(problem.id)).collect()
        }
        ProblemAction::Discard(selection) => {
            select(store, &selection)?.iter().map(|problem| Command::Discard(problem.id)).collect()
        }
        ProblemAction::Approve(selection) => {
            let (held, other): (Vec<_>, Vec<_>) =
                select(store, &selection)?.into_iter().partition(|problem| problem.kind.needs_approval());
            if let Some(problem) = other.first().filter(|_| !selection.all) {
                return Err(Failure::Usage(format!(
                    "problem {} holds nothing back, so there is nothing to approve",
                    problem.id
                )));
            }
            held.iter().map(|problem| Command::Approve(problem.id)).collect()
        }
    })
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
    }
    Ok(Outcome::of(list.finish("No problems.")? > 0))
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
        problems.push(store.problem(*id)?.ok_or_else(|| {
            Failure::Usage(format!("there is no problem {id}; `morhub problems` lists them"))
        })?);
    }
    Ok(problems)
}
