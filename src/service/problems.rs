//! Answers problems, and names them in messages.

use crate::failure::{Failure, Result};
use crate::wording::harmless;
use morhub_master_adapter::{Answer, Command, IfGone, ListedProblem, Store, no_such_problem};

pub enum Selection {
    /// All that the answer applies to.
    All,
    Ids(Vec<i64>),
}

/// The command that answers the selected problems, and none that is listed later.
pub fn command(store: &Store, answer: Answer, selection: &Selection) -> Result<Command> {
    let named = matches!(selection, Selection::Ids(_));
    let mut problems = Vec::new();
    for problem in select(store, selection)? {
        if answer != Answer::Approve || problem.kind.needs_approval() {
            problems.push(problem.id);
        } else if named {
            return Err(Failure::Usage(format!(
                "problem {} holds nothing back, so there is nothing to approve",
                problem.id
            )));
        }
    }
    let if_gone = if named { IfGone::Refuse } else { IfGone::PassOver };
    Ok(Command::Answer { answer, problems, if_gone })
}

fn select(store: &Store, selection: &Selection) -> Result<Vec<ListedProblem>> {
    let mut problems = Vec::new();
    match selection {
        Selection::All => store.problems().each(|problem| -> Result<()> {
            problems.push(problem);
            Ok(())
        })?,
        Selection::Ids(ids) => {
            for id in ids {
                problems
                    .push(store.problems().find(*id)?.ok_or_else(|| Failure::Usage(no_such_problem(*id)))?);
            }
        }
    }
    Ok(problems)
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
