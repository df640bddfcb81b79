//! A person's answers to problems. Each is checked against the list as it is now, which may not be what was read.

use crate::Result;
use crate::command::{Answer, IfGone, Reply};
use crate::ingest::documents::{self, Way};
use crate::ingest::intake::Intake;
use crate::ingest::{absence, following, load, tree};
use crate::rules::claim::Claims;
use crate::rules::violations;
use crate::rules::{conflict, ledger};
use crate::store::{ListedProblem, Subject};
use morhub_schemas::wire::{AdapterCommand, Decision};
use morhub_schemas::{Problem, ProblemKind, RecordId, json};
use std::collections::BTreeMap;

/// Why an answer to a problem that is not listed is refused.
pub fn no_such_problem(id: i64) -> String {
    format!(
        "there is no problem {id}: it has been answered, or its cause has gone or changed; `morhub problems` lists \
         those that there are"
    )
}

fn decision(listed: &ListedProblem, approved: bool) -> AdapterCommand {
    let problem = Problem {
        kind: listed.kind,
        native_id: listed.native_id.clone(),
        property: listed.property.clone(),
        message: listed.message.clone(),
        dependents: listed.dependents.clone(),
    };
    AdapterCommand::Decide(Decision {
        approved,
        type_name: listed.type_name.clone(),
        record: listed.record,
        problem,
    })
}

/// Answers all of the problems or none.
pub fn answer_all(intake: &mut Intake, answer: Answer, ids: &[i64], if_gone: IfGone) -> Result<Reply> {
    let mut pending = BTreeMap::new();
    let mut due = Vec::new();
    for &id in ids {
        let Some(problem) = intake.store.problems().find(id)? else {
            if if_gone == IfGone::Refuse {
                return Ok(Err(no_such_problem(id)));
            }
            continue;
        };
        if answer == Answer::Retry || !problem.kind.needs_approval() {
            due.push(id);
            continue;
        }
        // A hold stays listed until its adapter has carried the first answer out.
        if !pending.contains_key(&problem.system) {
            pending.insert(problem.system.clone(), intake.store.commands().for_adapter(&problem.system, 0)?);
        }
        let is_pending = |approved| {
            let wanted = decision(&problem, approved);
            pending[&problem.system].iter().any(|(_, command)| *command == wanted)
        };
        let approved = answer == Answer::Approve;
        if is_pending(!approved) {
            return Ok(Err(format!(
                "problem {id} has been {} already, which {} carries out as soon as it runs",
                if approved { "discarded" } else { "approved" },
                problem.system
            )));
        }
        if !is_pending(approved) {
            due.push(id);
        }
    }
    for &id in &due {
        answer_one(intake, answer, id)?;
    }
    Ok(Ok(json!({ "problems": due.len() })))
}

/// Answers a problem, if it is listed.
pub fn answer_one(intake: &mut Intake, answer: Answer, id: i64) -> Result<()> {
    let Some(problem) = intake.store.problems().find(id)? else { return Ok(()) };
    match answer {
        Answer::Retry => retry(intake, &problem),
        Answer::Approve => approve(intake, &problem),
        Answer::Discard => discard(intake, &problem),
    }
}

/// Settling tries every record that waits in an adapter. Only a document, and a write that the application did
/// not keep, need more than that.
fn retry(intake: &mut Intake, problem: &ListedProblem) -> Result<()> {
    if problem.kind == ProblemKind::Altered {
        return intake.tell(problem.system.clone(), decision(problem, true));
    }
    if problem.kind == ProblemKind::Document
        && let Some((body, arrived)) = intake.store.problems().document(problem.id)?
    {
        intake.store.problems().discard(problem.id)?;
        // What an adapter has sent is not kept, since it comes again by itself.
        if !body.is_empty() {
            documents::receive(intake, &body, Way::Again(arrived))?;
        }
    }
    Ok(())
}

/// A hold that an adapter keeps is its to lift, and it clears the problem itself.
fn approve(intake: &mut Intake, problem: &ListedProblem) -> Result<()> {
    let system = &problem.system;
    match (problem.kind, problem.record) {
        (ProblemKind::Deleted, Some(id)) if is_absent(intake, id, system)? => {
            absence::pass_delete_on(intake, system, id)
        }
        (ProblemKind::Deleted, Some(id)) => approve_delete(intake, system, id),
        (ProblemKind::Conflict, Some(id)) => take_loser(intake, id, problem),
        (ProblemKind::Doubles, _) => load::copy_doubles(intake, system),
        (ProblemKind::Moved, _) => {
            let about_other_copy = intake.store.problems().of(system, "", Subject::OtherCopy)?;
            if about_other_copy.iter().any(|(id, _)| *id == problem.id) {
                intake.store.systems().take_over(system)
            } else {
                intake.store.systems().approve_move(system, &problem.message)
            }
        }
        (
            ProblemKind::Children
            | ProblemKind::Unconfirmed
            | ProblemKind::Brake
            | ProblemKind::Rollback
            | ProblemKind::Replaced,
            _,
        ) => intake.tell(system.clone(), decision(problem, true)),
        _ => Ok(()),
    }
}

fn discard(intake: &mut Intake, problem: &ListedProblem) -> Result<()> {
    let system = &problem.system;
    match (problem.kind, problem.record) {
        (ProblemKind::Deleted, Some(id)) if is_absent(intake, id, system)? => {
            absence::put_row_back(intake, system, id)
        }
        (ProblemKind::Conflict, Some(id)) => keep_winner(intake, id, problem),
        (ProblemKind::Doubles, _) => load::link_doubles(intake, system),
        (ProblemKind::Brake | ProblemKind::Rollback | ProblemKind::Replaced, _) => {
            intake.tell(system.clone(), decision(problem, false))
        }
        _ => intake.store.problems().discard(problem.id),
    }
}

/// Whether a record's row has gone while its system was uninstalled.
fn is_absent(intake: &Intake, id: RecordId, system: &str) -> Result<bool> {
    Ok(intake.store.records().get(id)?.absence_in(system).is_some())
}

fn keep_winner(intake: &Intake, id: RecordId, problem: &ListedProblem) -> Result<()> {
    let mut draft = intake.draft(id)?;
    let rules = intake.rules(&draft.record.type_name);
    let property = problem.property.as_deref().unwrap_or_default();
    conflict::close_conflict(&mut draft.record, rules, &problem.system, property);
    intake.put(draft)
}

fn take_loser(intake: &mut Intake, id: RecordId, problem: &ListedProblem) -> Result<()> {
    let mut draft = intake.draft(id)?;
    let rules = intake.rules(&draft.record.type_name);
    let property = problem.property.as_deref().unwrap_or_default();
    let mut claims = conflict::switching_claims(&draft.record, rules, &problem.system, property);
    conflict::close_conflict(&mut draft.record, rules, &problem.system, property);
    following::follow_merges(intake, rules, &mut claims)?;
    if claims.values().any(|claim| claim.system == problem.system) {
        let cycle = tree::cycle(intake, &draft.record, &claims)?;
        for (system, problem) in violations::make_void(&draft.record, rules, &mut claims, cycle) {
            intake.store.problems().list_event(&system, &draft.record.type_name, &problem)?;
        }
        ledger::date_entries(&draft.record, rules, &mut claims, intake.world.now());
    }
    intake.amend(draft, claims)
}

/// Lets a delete reach a system that was spared it.
fn approve_delete(intake: &mut Intake, system: &str, id: RecordId) -> Result<()> {
    let mut draft = intake.draft(id)?;
    draft.record.spared.retain(|other| other != system);
    intake.revise(system, draft, Claims::new())
}
