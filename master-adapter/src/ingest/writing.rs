//! Writes a [`Plan`], and then takes in the claims that have waited for it.

use crate::Result;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::tree;
use crate::rules::claim::Claims;
use crate::rules::derived::awaited_key;
use crate::rules::edit;
use crate::rules::plan::{self, Plan, ProblemChange};
use crate::rules::violations::{Cycle, OnCycle};
use crate::store::Subject;
use morhub_schemas::{NativeId, RecordId, RequestResult};
use std::collections::VecDeque;

/// Returns the Result if the sender awaits that here. `on_cycle` is for the references that have waited for the row
/// which the plan links.
pub fn write(
    intake: &mut Intake,
    draft: Draft,
    plan: Plan,
    on_cycle: OnCycle,
) -> Result<Option<RequestResult>> {
    let Plan { sender, claims, age, closed, opened, problems, deferred } = plan;
    let store = intake.store;
    let system = sender.system;
    let record = &draft.record;
    for row in &closed {
        store.links().put_closing(system, row, record)?;
    }
    if let Some(row) = opened {
        store.links().put_opening(system, row, record)?;
    }
    for change in problems {
        let type_name = &record.type_name;
        match change {
            ProblemChange::Event(system, problem) => {
                store.problems().list_event(&system, type_name, &problem)?
            }
            ProblemChange::Once(system, cause, problem) => {
                store.problems().list_once(&system, type_name, cause, problem)?
            }
            ProblemChange::Duplicate(problem) => {
                store.problems().set(system, type_name, Subject::Matching(record.id), &[problem])?
            }
            ProblemChange::DropDuplicate => {
                store.problems().set(system, type_name, Subject::Matching(record.id), &[])?
            }
        }
    }
    if let Some(deferred) = deferred {
        intake.defer(deferred);
    }
    let linked = opened.map(|row| (row, record.type_name.clone(), record.id));
    let result = intake.save(Some(sender), draft, |record, rules, offset, now| {
        age.resolve(record, rules, claims, offset, now)
    })?;
    if let Some((row, type_name, id)) = linked {
        unpark(intake, system, &type_name, row, id, on_cycle)?;
    }
    Ok(result)
}

/// Completes the references that have waited for a row which now has a link.
fn unpark(
    intake: &mut Intake,
    system: &str,
    type_name: &str,
    row: &NativeId,
    parent: RecordId,
    on_cycle: OnCycle,
) -> Result<()> {
    for id in intake.store.lookups().find(&awaited_key(system, type_name, row), None)? {
        let mut draft = intake.draft(id)?;
        let claims = edit::unpark(&mut draft.record, system, type_name, row, parent);
        let cycle = tree::cycle(intake, &draft.record, &claims)?;
        let rules = intake.rules(&draft.record.type_name);
        let plan = plan::of_waited(&draft.record, rules, system, claims, cycle, on_cycle);
        write(intake, draft, plan, on_cycle)?;
    }
    Ok(())
}

/// Makes each deferred move as soon as it makes no cycle. Once all that are left have been tried in vain, one is made
/// void.
pub fn make_deferred_moves(intake: &mut Intake) -> Result<()> {
    let mut waiting = VecDeque::from(intake.take_deferred());
    let mut tried_in_vain = 0;
    while let Some(next) = waiting.pop_back() {
        let draft = intake.draft(next.record)?;
        let claims = Claims::from([(next.property.clone(), next.claim.clone())]);
        let cycle = tree::cycle(intake, &draft.record, &claims)?;
        if cycle == Cycle::None {
            tried_in_vain = 0;
        } else if tried_in_vain < waiting.len() {
            waiting.push_front(next);
            tried_in_vain += 1;
            continue;
        }
        let rules = intake.rules(&draft.record.type_name);
        let plan = plan::of_waited(&draft.record, rules, &next.claim.system, claims, cycle, OnCycle::Void);
        write(intake, draft, plan, OnCycle::Void)?;
    }
    Ok(())
}
