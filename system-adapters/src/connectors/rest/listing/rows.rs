//! What a listing means for single rows: those that it has, and those that it lacks.

use crate::Result;
use crate::connectors::rest::history::is_lately_written;
use crate::connectors::rest::history::lag::{Moment, Stage};
use crate::connectors::rest::http::Fault;
use crate::connectors::rest::reads::tombstones::{is_bare, says_deleted};
use crate::connectors::rest::resource::{Resource, Shown};
use morhub_schemas::{NativeId, Value};
use std::collections::HashSet;

/// A row about which only its own GET can decide.
pub enum Unsure {
    Listed { id: NativeId, row: Value, moment: Moment },
    Unlisted(NativeId),
}

/// Puts a listed row into the copy, or returns it if its own GET must be asked first.
pub fn take_listed(
    resource: &mut Resource,
    id: &NativeId,
    row: &Value,
    moment: Moment,
) -> Result<Option<Unsure>> {
    let table = resource.table;
    let mut sighting = resource.judge(id, Some(row.clone()), moment)?;
    if resource.omissions.listing_omits_value(table, row, sighting.copy.as_ref(), resource.local)?
        || (sighting.differs() && is_lately_written(table, id, resource.local)?)
    {
        return Ok(Some(Unsure::Listed { id: id.clone(), row: row.clone(), moment }));
    }
    sighting.recent.note_listed(moment);
    resource.take_in(sighting)?;
    Ok(None)
}

/// The rows of the copy that are not among the `listed` ones.
pub fn unlisted_rows(resource: &mut Resource, listed: &HashSet<NativeId>) -> Result<Vec<NativeId>> {
    let mut unlisted = Vec::new();
    resource.local.each(&resource.table.type_name, |id, _| {
        if !listed.contains(&id) {
            unlisted.push(id);
        }
        Ok(())
    })?;
    Ok(unlisted)
}

/// Asks about a row of a listing that `began` then.
pub fn check(resource: &mut Resource, unsure: &Unsure, began: Moment) -> Result<(), Fault> {
    match unsure {
        Unsure::Listed { id, row, moment } => check_listed(resource, id, row, *moment),
        Unsure::Unlisted(id) => check_unlisted(resource, id, began),
    }
}

/// A listing often lags further than a row's own GET, so the GET decides, if it has the row.
fn check_listed(
    resource: &mut Resource,
    id: &NativeId,
    listed: &Value,
    listed_at: Moment,
) -> Result<(), Fault> {
    let table = resource.table;
    let moment = resource.moment();
    let mut sighting = match resource.get(id)? {
        Shown::Row(reply) => resource.judge_fetched(id, reply.json, Some(listed), moment)?,
        Shown::Gone if resource.copy_of(id)?.is_none() => resource.judge(id, None, moment)?,
        // The API has no GET of a single row.
        Shown::Gone => {
            let row = resource.omissions.complete_listed(table, listed, resource.local)?;
            resource.judge(id, Some(row), listed_at)?
        }
        Shown::Failed(cause) => {
            let sighting = resource.judge(id, Some(listed.clone()), listed_at)?;
            if resource.omissions.listing_omits_value(
                table,
                listed,
                sighting.copy.as_ref(),
                resource.local,
            )? {
                let message = format!(
                    "the listing leaves out a value of the row, which is left as it was, since {cause}"
                );
                return Ok(resource.note_hidden(id, message)?);
            }
            sighting
        }
    };
    sighting.recent.note_listed(listed_at);
    Ok(resource.take_in(sighting)?)
}

fn check_unlisted(resource: &mut Resource, id: &NativeId, began: Moment) -> Result<(), Fault> {
    let table = resource.table;
    let moment = resource.moment();
    let absence = resource.judge(id, None, moment)?;
    // Many APIs only archive a deleted row, so that its GET goes on answering.
    let is_deleted = absence
        .recent
        .deleting
        .is_some_and(|deleting| deleting.stage == Stage::Accepted && deleting.sent <= began.asked);
    if is_deleted {
        return Ok(resource.take_in(absence)?);
    }
    match resource.get(id)? {
        Shown::Row(reply) if says_deleted(table, &reply.json) => resource.take_in(absence)?,
        Shown::Row(reply) if is_bare(table, &reply.json) && absence.has_values() => {
            let message = unlisted("its GET has none of the mapped fields, as if it were deleted");
            resource.note_hidden(id, message)?;
        }
        Shown::Row(reply) => {
            let sighting = resource.judge_fetched(id, reply.json, None, moment)?;
            resource.take_in(sighting)?;
        }
        Shown::Gone => resource.take_in(absence)?,
        Shown::Failed(cause) => resource.note_hidden(id, unlisted(&cause))?,
    }
    Ok(())
}

fn unlisted(cause: &str) -> String {
    format!("the row is no longer listed, and is left as it was, since {cause}")
}
