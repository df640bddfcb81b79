//! Holds new claims to the rules of their properties' kinds. A program is told; an application's edit has already
//! happened, so it is kept in the history, put back, and listed.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::tree;
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::{Parked, Record};
use crate::rules::{ledger, quantity};
use morhub_schemas::document::Values;
use morhub_schemas::{MASTER, Origin, Problem, ProblemKind, RecordId, Request};
use std::collections::VecDeque;

fn violation_by(
    intake: &Intake,
    record: &Record,
    name: &str,
    claim: &Claim,
    opens: Option<bool>,
) -> Result<Option<String>> {
    let rules = Rules::of(intake.config, &record.type_name);
    let is_emptied =
        claim.value.is_null() && rules.declared.property(name).is_some_and(|property| property.required);
    Ok((is_emptied.then(|| format!("`{name}` is required, and cannot be emptied")))
        .or(ledger::violation(record, rules, name, claim, opens).filter(|_| claim.origin == Origin::Edit))
        .or(tree::cycle_violation(intake, record, name, claim)?))
}

/// Makes void those of an application's claims that break a rule.
pub fn void_violations(intake: &mut Intake, record: &Record, claims: &mut Claims) -> Result<()> {
    if let Some(name) =
        Rules::of(intake.config, &record.type_name).declared.owner().filter(|_| intake.crossing.is_some())
        && let Some(claim) = claims.get(name)
        && tree::cycle_violation(intake, record, name, claim)?.is_some()
    {
        intake
            .crossing
            .get_or_insert_default()
            .extend(claims.remove(name).map(|claim| (record.id, name.clone(), claim)));
    }
    for (name, claim) in claims {
        if let Some(cause) = violation_by(intake, record, name, claim, None)? {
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

/// Makes a parcel's moves that had to wait, each as soon as it can be. Rows come in no order of editing.
pub fn uncross(intake: &mut Intake) -> Result<()> {
    let mut waiting = VecDeque::from(intake.crossing.take().unwrap_or_default());
    let mut passed_over = 0;
    while let Some((id, name, claim)) = waiting.pop_back() {
        let draft = intake.draft(id)?;
        let is_crossing = tree::cycle_violation(intake, &draft.record, &name, &claim)?.is_some();
        if is_crossing && passed_over < waiting.len() {
            waiting.push_front((id, name, claim));
            passed_over += 1;
            continue;
        }
        passed_over *= usize::from(is_crossing);
        let system = claim.system.clone();
        let mut claims = Claims::from([(name, claim)]);
        void_violations(intake, &draft.record, &mut claims)?;
        intake.revise(&system, draft, claims)?;
    }
    Ok(())
}

/// Why a request that gets a Result is rejected. `opened` has the ledgers that it asks to open, if it can.
pub fn refusal(
    intake: &Intake,
    record: &Record,
    request: &Request,
    (claims, parked): (&Claims, &[Parked]),
    opened: Option<&Values>,
) -> Result<Option<String>> {
    let rules = Rules::of(intake.config, &record.type_name);
    for (name, claim) in claims {
        let opens = opened.map(|opened| opened.contains_key(name));
        let is_sure = request.expect.contains_key(name) || claim.origin != Origin::Edit;
        let cause = violation_by(intake, record, name, claim, opens)?;
        if let Some(cause) = cause.or(quantity::violation(record, rules, name, claim, is_sure)) {
            return Ok(Some(cause));
        }
        let must_exist = rules.declared.property(name).is_some_and(|property| {
            property.kind.target().is_some() && (property.ledger.is_some() || property.owner)
        });
        if let Some(id) = RecordId::in_value(&claim.value).filter(|_| must_exist)
            && !intake.store.records().with(id, Record::is_alive)?
        {
            return Ok(Some(format!("`{name}` refers to a deleted record")));
        }
    }
    for parked in parked {
        let property = rules.declared.property(&parked.property);
        let cause = match property.map(|property| (property.kind.targets(), property.ledger)) {
            Some((targets @ [_, _, ..], _)) => {
                format!("is not exactly one {}; give it like \"{}:ID\"", targets.join(" or "), targets[0])
            }
            Some((_, ledger)) if ledger.is_some() || parked.claim.system == MASTER => {
                format!("is no {}", parked.target)
            }
            _ => continue,
        };
        return Ok(Some(format!("`{}`: {} {cause}", parked.property, parked.row())));
    }
    let is_given =
        |name: &String| claims.contains_key(name) || parked.iter().any(|parked| parked.property == *name);
    let mut required = rules.declared.properties.iter().filter(|(_, property)| property.required);
    let missing = required.find(|(name, _)| record.version.number == 0 && !is_given(name));
    Ok(missing.map(|(name, _)| format!("`{name}` is required in a new record")))
}
