//! Checks new claims against [`violations`] and against the other records. A program's request is rejected. An
//! application's edit has already happened, so it is kept in the history, put back, and listed as a problem.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::tree;
use crate::rules::claim::{Claim, Claims};
use crate::rules::ledger::Opening;
use crate::rules::record::{Parked, Record};
use crate::rules::{quantity, violations};
use morhub_schemas::document::Values;
use morhub_schemas::{Problem, ProblemKind, RecordId, Request};
use std::collections::VecDeque;

/// What becomes of a claim that would put a record under itself.
pub enum OnCycle {
    Void,
    /// A change batch's rows come in no order of editing, so a later one may break the cycle. The claim waits in this
    /// list for [`make_deferred_moves`].
    Defer(Vec<Move>),
}

/// A claim on a record's `owner`.
pub struct Move {
    record: RecordId,
    property: String,
    claim: Claim,
}

fn violation(
    intake: &Intake,
    record: &Record,
    name: &str,
    claim: &Claim,
    opening: Opening,
) -> Result<Option<String>> {
    let makes_cycle = tree::makes_cycle(intake, record, name, claim)?;
    let violation = violations::of_claim(record, intake.rules(&record.type_name), name, claim, opening);
    if violation.is_none() && makes_cycle {
        return Ok(Some(format!("`{name}` would put the record under itself")));
    }
    Ok(violation)
}

/// Makes void those of an application's claims that break a rule.
pub fn void_violations(
    intake: &Intake,
    record: &Record,
    claims: &mut Claims,
    on_cycle: &mut OnCycle,
) -> Result<()> {
    if let OnCycle::Defer(deferred) = on_cycle
        && let Some(name) = intake.rules(&record.type_name).declared.owner()
        && let Some(claim) = claims.get(name)
        && tree::makes_cycle(intake, record, name, claim)?
    {
        deferred.push(Move { record: record.id, property: name.clone(), claim: claim.clone() });
        claims.remove(name);
    }
    for (name, claim) in claims {
        if let Some(cause) = violation(intake, record, name, claim, Opening::Implied)? {
            claim.void = true;
            let problem = Problem {
                kind: ProblemKind::Rule,
                native_id: record.links.rows_in(&claim.system).first().cloned(),
                property: Some(name.clone()),
                message: format!(
                    "{cause}, so the edit at {} does not count; discard this problem",
                    claim.time
                ),
            };
            intake.store.problems().list_event(&claim.system, &record.type_name, &problem)?;
        }
    }
    Ok(())
}

/// Makes each move as soon as it makes no cycle. Once all that are left have been tried in vain, one is made void.
pub fn make_deferred_moves(intake: &mut Intake, on_cycle: OnCycle) -> Result<()> {
    let OnCycle::Defer(deferred) = on_cycle else { return Ok(()) };
    let mut waiting = VecDeque::from(deferred);
    let mut tried_in_vain = 0;
    while let Some(next) = waiting.pop_back() {
        let draft = intake.draft(next.record)?;
        if !tree::makes_cycle(intake, &draft.record, &next.property, &next.claim)? {
            tried_in_vain = 0;
        } else if tried_in_vain < waiting.len() {
            waiting.push_front(next);
            tried_in_vain += 1;
            continue;
        }
        let system = next.claim.system.clone();
        let mut claims = Claims::from([(next.property, next.claim)]);
        void_violations(intake, &draft.record, &mut claims, &mut OnCycle::Void)?;
        intake.revise(&system, draft, claims)?;
    }
    Ok(())
}

/// Why a request that gets a Result is rejected. `opened` has the ledgers that it asks to open, if it can ask.
pub fn rejection(
    intake: &Intake,
    record: &Record,
    request: &Request,
    claims: &Claims,
    parked: &[Parked],
    opened: Option<&Values>,
) -> Result<Option<String>> {
    let rules = intake.rules(&record.type_name);
    for (name, claim) in claims {
        let opening = match opened {
            Some(opened) if opened.contains_key(name) => Opening::Asked,
            Some(_) => Opening::NotAsked,
            None => Opening::Implied,
        };
        let cause = violation(intake, record, name, claim, opening)?
            .or_else(|| quantity::violation(record, rules, name, claim, &request.expect));
        if cause.is_some() {
            return Ok(cause);
        }
        if let Some(id) = violations::must_be_alive(rules, name, claim)
            && !intake.store.records().with(id, Record::is_alive)?
        {
            return Ok(Some(format!("`{name}` refers to a deleted record")));
        }
    }
    let cause = parked.iter().find_map(|parked| violations::of_parked(rules, parked));
    if cause.is_none() && record.version.number == 0 {
        return Ok(violations::of_new_record(rules, claims, parked));
    }
    Ok(cause)
}
