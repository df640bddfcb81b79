//! Takes what an adapter says again after a restore. The master may know all of it already, or none.

use crate::Result;
use crate::ingest::identity::Identified;
use crate::ingest::intake::Intake;
use crate::ingest::{facts, identity, placement, references, writing};
use crate::rules::claim::{Claim, Claims};
use crate::rules::plan::{self, Edit};
use crate::rules::record::Record;
use crate::rules::restating::is_news;
use crate::rules::revision::Awaits;
use crate::rules::violations::OnCycle;
use morhub_schemas::wire::Placement;
use morhub_schemas::{DELETED, Origin, Request, Value};

/// Closes a system's links of one type, and drops the problems that its adapter has listed.
pub fn resync(intake: &mut Intake, system: &str, type_name: &str) -> Result<()> {
    intake.store.problems().clear_of_adapter(system, type_name)?;
    intake.store.records().each(type_name, |mut record| {
        let rows = record.links.rows_in(system).to_vec();
        for part in &mut record.parts {
            part.await_rows(system);
        }
        rows.iter().try_for_each(|row| intake.store.links().close(system, row, &mut record))?;
        if rows.is_empty() { Ok(()) } else { intake.store.records().put(record) }
    })
}

pub fn restate(intake: &mut Intake, system: &str, request: &Request, relayed: &[String]) -> Result<()> {
    if let Some(placements) = Placement::restated_in(request)? {
        return placement::place_again(intake, placements);
    }
    let (mut claims, parked) = references::claims(intake, system, request, &request.changes)?;
    if request.deleted {
        claims.insert(DELETED.to_owned(), intake.claim(system, request, DELETED, Value::Bool(true)));
    }
    let Identified { mut draft, duplicate } = match split_since(intake, system, request)? {
        Some((whole, part)) => {
            drop_claims_of(intake, &whole, &mut claims)?;
            intake.draft_of(part).into()
        }
        None => recognise(intake, system, request, &claims)?,
    };
    if draft.record.regrouped.is_some() {
        drop_withdrawn(intake, &draft.record, &mut claims)?;
    }
    if let Some(row) = &request.native_id {
        for part in &mut draft.record.parts {
            part.regain(system, row);
        }
    }
    // The system has a row of the record, so what it deleted was a merged copy, or the delete has been undone.
    let has_row =
        !draft.record.links.rows_in(system).is_empty() || draft.record.left.iter().any(|left| left == system);
    if request.native_id.is_none() && has_row {
        return Ok(());
    }
    let rules = intake.rules(&request.type_name);
    claims.retain(|property, claim| is_news(rules, &draft.record, property, claim, relayed));
    if request.native_id.is_none() && claims.is_empty() {
        return Ok(());
    }
    let edit = Edit { system, request, new_row: request.native_id.as_ref(), duplicate, claims, parked };
    let facts = facts::of_edit(intake, &draft.record, &edit)?;
    let plan = plan::of_edit(intake.config, &mut draft.record, edit, Awaits::Record, &facts, OnCycle::Defer);
    writing::write(intake, draft, plan, OnCycle::Defer)?;
    Ok(())
}

/// For a row from a backup that is older than its unmerge: the record that it names, and its own.
fn split_since(intake: &Intake, system: &str, request: &Request) -> Result<Option<(Record, Record)>> {
    let (Some(named), Some(row)) = (request.record, &request.native_id) else { return Ok(None) };
    match intake.store.links().last(system, &request.type_name, row)? {
        Some(last) if last != named => {
            let part = intake.store.records().get(last)?;
            if !part.is_alive() || !part.split_from.contains(&named) {
                return Ok(None);
            }
            Ok(Some((intake.store.records().get(named)?, part)))
        }
        _ => Ok(None),
    }
}

/// Leaves out the values that a row shows only because it was a row of `whole`.
pub fn drop_claims_of(intake: &Intake, whole: &Record, claims: &mut Claims) -> Result<()> {
    for entry in intake.store.log().entries(whole)? {
        for (property, past) in &entry.won {
            if claims.get(property).is_some_and(|claim| claim.value == past.value) {
                claims.remove(property);
            }
        }
    }
    Ok(())
}

/// Leaves out the edits that an unmerge has taken from a record, and a row from before that still shows. They are
/// known by their times, since an erasure may have emptied them.
fn drop_withdrawn(intake: &Intake, record: &Record, claims: &mut Claims) -> Result<()> {
    let entries = intake.store.log().entries(record)?;
    for (offset, property) in entries.iter().flat_map(|entry| &entry.withdrawn) {
        let Some(entry) = entries.iter().find(|entry| entry.offset == *offset) else { continue };
        let Some(gone) = entry.won.get(property).or(entry.lost.get(property)) else { continue };
        if claims.get(property).is_some_and(|claim| claim.origin == Origin::Edit && claim.time == gone.time) {
            claims.remove(property);
        }
    }
    Ok(())
}

/// The record of a restated row: the one that it names, the one that already has its very edits, one that
/// matches it, or else a new one.
fn recognise(intake: &mut Intake, system: &str, request: &Request, claims: &Claims) -> Result<Identified> {
    let mut named = match request.record {
        // The row may be from a backup that is older than a merge.
        Some(id) if request.native_id.is_some() => intake.store.records().survivor(id)?,
        Some(id) => intake.store.records().find(id)?,
        None => None,
    };
    // A record known only from its restated delete has no key, so a row made again since may have got another.
    if let Some(record) = named.take_if(|record| record.is_alive() || record.values().next().is_some()) {
        return Ok(intake.draft_of(record).into());
    }
    let former =
        request.native_id.as_ref().map(|row| intake.store.links().last(system, &request.type_name, row));
    if let Some(former) =
        former.transpose()?.flatten().map(|id| intake.store.records().get(id)).transpose()?
        && former.links.rows_in(system).is_empty()
    {
        let entries = intake.store.log().entries(&former)?;
        let mut past = entries.iter().flat_map(|entry| entry.won.iter().chain(&entry.lost));
        let is_restated = |(property, claim): (&String, &Claim)| {
            claims.get(property).is_some_and(|again| again.is_same_edit(claim) && again.value == claim.value)
        };
        if past.any(|past| past.1.origin == Origin::Edit && is_restated(past)) {
            return Ok(intake.draft_of(former).into());
        }
    }
    let matched = identity::find_match(intake, system, request, claims)?;
    // Before the restore, the named record and the matching one were two. The match may be by a key that has since
    // passed from one row to another, and the matching record's own row may be yet to come.
    match request.record {
        Some(id)
            if id == matched.draft.record.id
                || intake.store.links().was_linked(system, &matched.draft.record)? =>
        {
            let record = named.unwrap_or_else(|| Record::new(id, &request.type_name));
            Ok(Identified { draft: intake.draft_of(record), ..matched })
        }
        _ => Ok(matched),
    }
}
