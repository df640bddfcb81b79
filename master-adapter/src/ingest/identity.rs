//! Loads what [`morhub_xref::choose`] needs to find the record for a row that has no link, and carries its choice out.

use crate::Result;
use crate::ingest::intake::{Draft, Intake};
use crate::rules::claim::{Claim, Claims};
use crate::rules::record::Record;
use morhub_schemas::{Control, Digest, Problem, ProblemKind, RecordId, Request};
use morhub_xref::{Choice, MatchKey, NewRow, choose};

/// A match key that more records than this share says nothing about which of them a row is.
const MAX_CANDIDATES: usize = 20;

/// The record for a row that has no link.
pub struct Identified {
    pub draft: Draft,
    /// To be listed with a new record, if the row may belong to another.
    pub duplicate: Option<Problem>,
}

impl From<Draft> for Identified {
    fn from(draft: Draft) -> Self {
        Self { draft, duplicate: None }
    }
}

/// Finds or makes the record for a row that has no link.
pub fn identify(intake: &mut Intake, system: &str, request: &Request, claims: &Claims) -> Result<Identified> {
    let type_name = request.type_name.as_str();
    let former = match (&request.control, &request.native_id) {
        (Some(Control::Return), Some(row)) => intake.store.links().last(system, type_name, row)?,
        _ => None,
    };
    // An adapter names the record of a new row itself where that can match nothing.
    let Some(id) = request.record.or(former) else { return find_match(intake, system, request, claims) };
    let record = intake.store.records().survivor(id)?.unwrap_or_else(|| Record::new(id, type_name));
    Ok(intake.draft_of(record).into())
}

/// The record that a row's ID was last linked to, if its system is a file or a program, which hears of no erasure.
fn former_of_publisher(intake: &Intake, system: &str, request: &Request) -> Result<Option<Record>> {
    if intake.config.only_publishes(system, &request.type_name)
        && let Some(row) = &request.native_id
        && let Some(id) = intake.store.links().former(system, &request.type_name, row)?
    {
        return intake.store.records().get(id).map(Some);
    }
    Ok(None)
}

/// The records that share a match key with a row.
pub fn candidates(intake: &Intake, system: &str, type_name: &str, keys: &[MatchKey]) -> Result<Vec<Record>> {
    let mut candidates = Vec::new();
    for key in keys {
        let found = intake.store.lookups().find(&key.0, Some(MAX_CANDIDATES + 1))?;
        if found.len() > MAX_CANDIDATES {
            tell_of_crowd(intake, system, type_name, key)?;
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
    let problem = Problem::new(ProblemKind::Duplicate, None, None, message);
    intake.store.problems().list_once(system, type_name, Digest::of(key), problem)
}

/// The record with a row's match key, or else a new one.
pub fn find_match(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    claims: &Claims,
) -> Result<Identified> {
    let type_name = request.type_name.as_str();
    let keys = intake.rules(type_name).match_keys(type_name, claims);
    let records = candidates(intake, system, type_name, &keys)?;
    let former = former_of_publisher(intake, system, request)?;
    let row = NewRow {
        system,
        keys: &keys,
        edited: claims.values().map(Claim::edited).max(),
        erased_under_its_id: former.as_ref().and_then(|former| Some((former.id, former.erased.as_ref()?))),
    };
    let choice = choose(&row, &Vec::from_iter(records.iter().map(Record::as_candidate)));
    if let Choice::Same(id) = choice {
        return Ok(intake.draft(id)?.into());
    }
    let id = request.record.unwrap_or_else(|| RecordId::new(intake.world));
    let mut duplicate = None;
    if let Choice::Ambiguous(others) = choice {
        let others = Vec::from_iter(others.iter().map(RecordId::to_string)).join(" and ");
        let message = format!(
            "the row matches {others}, so it became a record of its own; `merge` those that are the same, or \
             discard this problem"
        );
        duplicate = Some(Problem::new(ProblemKind::Duplicate, request.native_id.clone(), None, message));
    }
    Ok(Identified { draft: intake.draft_of(Record::new(id, type_name)), duplicate })
}
