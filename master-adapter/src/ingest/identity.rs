//! Finds or makes the record for a row that has no link.

use crate::Result;
use crate::ingest::erasure;
use crate::ingest::intake::{Draft, Intake};
use crate::rules::claim::Claims;
use crate::rules::record::Record;
use crate::store::Subject;
use morhub_schemas::{Digest, Problem, ProblemKind, RecordId, Request, Upkeep};
use morhub_xref::{Choice, MatchKey, choose, match_keys};

/// A match key that more records than this share says nothing about which of them a row is.
const MAX_CANDIDATES: usize = 20;

/// Finds or makes the record for a row that has no link.
pub fn identify(intake: &mut Intake, system: &str, request: &Request, claims: &Claims) -> Result<Draft> {
    let type_name = request.type_name.as_str();
    let returning = request.native_id.as_ref().filter(|_| matches!(request.upkeep, Some(Upkeep::Return)));
    let former =
        returning.map(|row| intake.store.links().last(system, type_name, row)).transpose()?.flatten();
    // An adapter names the record of a new row itself where that can match nothing.
    if let Some(id) = request.record.or(former) {
        return Ok(intake
            .draft_of(intake.store.records().survivor(id)?.unwrap_or_else(|| Record::new(id, type_name))));
    }
    find_match(intake, system, request, claims)
}

/// The records that share a match key with a row.
pub fn candidates(intake: &Intake, system: &str, request: &Request, claims: &Claims) -> Result<Vec<Record>> {
    let type_name = request.type_name.as_str();
    let declared = intake.rules(type_name).declared;
    let mut candidates = Vec::new();
    for key in match_keys(type_name, declared, |name| claims.get(name).map(|claim| &claim.value)) {
        let found = intake.store.lookups().find(&key.0, Some(MAX_CANDIDATES + 1))?;
        if found.len() > MAX_CANDIDATES {
            tell_of_crowd(intake, system, type_name, &key)?;
            continue;
        }
        for id in found {
            candidates.extend(intake.store.records().survivor(id)?);
        }
    }
    Ok(candidates)
}

/// Thousands of rows may share a placeholder such as "n/a", so there is one problem for all of them.
fn tell_of_crowd(intake: &Intake, system: &str, type_name: &str, key: &MatchKey) -> Result<()> {
    let message = format!(
        "more than {MAX_CANDIDATES} records share a match key, as with a placeholder, so it matches nothing: each \
         row with it becomes a record of its own, even where another system has the same. Give those rows keys of \
         their own, `merge` those that are the same, and discard this problem"
    );
    let problem = Problem { kind: ProblemKind::Duplicate, native_id: None, property: None, message };
    intake.store.problems().list_once(system, type_name, Digest::of(key), problem)
}

/// The record with a row's match key, or else a new one.
pub fn find_match(intake: &mut Intake, system: &str, request: &Request, claims: &Claims) -> Result<Draft> {
    let type_name = request.type_name.as_str();
    let mut candidates = candidates(intake, system, request, claims)?;
    if let Some(erased) = erasure::erased_twin(intake, system, request, claims, &candidates)? {
        return Ok(intake.draft_of(erased));
    }
    candidates.retain(|record| record.erased.is_none());
    let choice = choose(system, candidates.iter().map(|record| (record.id, &record.links)));
    if let Choice::Same(id) = choice {
        return intake.draft(id);
    }
    let id = request.record.unwrap_or_else(|| RecordId::new(intake.world));
    if let Choice::Ambiguous(others) = choice {
        let others = Vec::from_iter(others.iter().map(RecordId::to_string)).join(" and ");
        let message = format!(
            "the row matches {others}, so it became a record of its own; `merge` those that are the same, or \
             discard this problem"
        );
        let problem = Problem {
            kind: ProblemKind::Duplicate,
            native_id: request.native_id.clone(),
            property: None,
            message,
        };
        intake.store.problems().set(system, type_name, Subject::Matching(id), &[problem])?;
    }
    Ok(intake.draft_of(Record::new(id, type_name)))
}
