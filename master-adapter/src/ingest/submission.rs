//! Carries out another program's Request Update: it finds the record, has [`Submission`] decide, and writes.

use crate::Result;
use crate::ingest::identity::Identified;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::{facts, identity, references, reservation, writing};
use crate::query::versions;
use crate::rules::plan::Edit;
use crate::rules::programs::{self, Row};
use crate::rules::record::Record;
use crate::rules::sets;
use crate::rules::submission::{Accepted, Submission};
use crate::rules::violations::OnCycle;
use morhub_schemas::{Reason, RecordId, Request, RequestResult, RequestUpdate, Status};

/// A request that is wrong, unlike one that is rejected on its merits, gives the reason.
type Outcome<T> = Result<Result<T, String>>;

pub fn submit(intake: &mut Intake, mut update: RequestUpdate) -> Outcome<RequestResult> {
    if let Some(reservation) = update.confirm.as_ref().or(update.cancel.as_ref()) {
        return reservation::release(intake, &update, reservation).map(Ok);
    } else if let Some(reason) = references::resolve_keys(intake, &mut update)? {
        return Ok(Ok(RequestResult::rejected(update.id, reason)));
    }
    let (found, row) = match locate(intake, &update)? {
        Ok(located) => located,
        Err(reason) => return Ok(Err(reason)),
    };
    match found {
        Some(record) if update.is_reservation() => reservation::reserve(intake, &update, record.id).map(Ok),
        // An expired reservation holds nothing back.
        Some(record) if !record.reservations.is_empty() => {
            let record = reservation::serve(intake, record.id)?.record;
            change(intake, update, Some(record), row)
        }
        found => change(intake, update, found, row),
    }
}

fn change(
    intake: &mut Intake,
    mut update: RequestUpdate,
    found: Option<Record>,
    row: Row,
) -> Outcome<RequestResult> {
    let base = match base(intake, &update, found.as_ref())? {
        Ok(base) => base,
        Err(reason) => return Ok(Err(reason)),
    };
    references::resolve_members(intake, &mut update)?;
    sets::exclude_missing(intake.rules(&update.type_name), &mut update, found.as_ref(), base.as_ref());
    // A program's last word may name a member that had no record then.
    references::resolve_members(intake, &mut update)?;
    let system = update.system.as_str();
    let request = Request {
        type_name: update.type_name.clone(),
        native_id: update.native_id.clone(),
        changes: update.changes.as_ref().or(update.snapshot.as_ref()).cloned().unwrap_or_default(),
        expect: update.expect.clone(),
        ..Request::default()
    };
    let (mut claims, parked) = references::claims(intake, system, &request, &request.changes)?;
    let nothing = Record::new(RecordId::from_bytes([0; 16]), &update.type_name);
    let record = found.as_ref().unwrap_or(&nothing);
    if let Some(reason) = facts::unmet(intake, system, &request, record)? {
        return Ok(Ok(rejected(update.id, found.as_ref(), reason)));
    }
    if let Some(reason) = programs::too_large(record, &claims) {
        return Ok(Err(reason));
    }

    let Identified { draft, duplicate } = match found {
        Some(record) => intake.draft_of(record).into(),
        None => {
            // An erased record is known by a message that is older than its erasure.
            for (name, claim) in &mut claims {
                claim.time = update.time_of(name).unwrap_or(claim.time).min(claim.time);
            }
            identity::identify(intake, system, &request, &claims)?
        }
    };
    if draft.record.erased.is_some() {
        return Ok(Ok(RequestResult::rejected(update.id, Reason::Erased)));
    }
    let new_row = if row == Row::Known { None } else { request.native_id.as_ref() };
    let edit = Edit { system, request: &request, new_row, duplicate, claims, parked };
    let now = intake.world.now();
    let submission = Submission { config: intake.config, update: &update, row, base: base.as_ref(), now };
    decide_and_write(intake, submission, draft, edit).map(Ok)
}

fn decide_and_write(
    intake: &mut Intake,
    submission: Submission,
    mut draft: Draft,
    mut edit: Edit,
) -> Result<RequestResult> {
    let update = submission.update;
    let record = &mut draft.record;
    let outdated = submission.narrow(record, &mut edit);
    let facts = facts::of_edit_with_result(intake, record, &edit)?;
    let Accepted { plan, if_outdated } = match submission.decide(record, edit, &facts) {
        Ok(accepted) => accepted,
        Err(reason) => {
            let existing = if record.version.number > 0 { Some(&*record) } else { None };
            return Ok(rejected(update.id.clone(), existing, reason));
        }
    };
    let mut result = writing::write(intake, draft, plan, OnCycle::Void)?.expect("a Result was asked for");
    result.id.clone_from(&update.id);
    if result.status == Status::Applied
        && !update.deleted
        && let Some(id) = result.record
        && let Some((status, reason)) =
            programs::caveat(&intake.store.records().get(id)?, update, &outdated, if_outdated)
    {
        result.status = status;
        result.reason = Some(reason.into());
    }
    Ok(result)
}

fn rejected(id: Option<String>, record: Option<&Record>, reason: String) -> RequestResult {
    RequestResult {
        record: record.map(|record| record.id),
        version: record.map(|record| record.version.number),
        ..RequestResult::rejected(id, reason)
    }
}

/// The record that a request names, if any, and how its row stands to that.
fn locate(intake: &mut Intake, update: &RequestUpdate) -> Outcome<(Option<Record>, Row)> {
    let RequestUpdate { system, type_name, native_id, .. } = update;
    let linked = native_id
        .as_ref()
        .map(|row| intake.store.links().current(system, type_name, row))
        .transpose()?
        .flatten();
    match (native_id, linked, update.record) {
        (Some(row), Some(linked), Some(named))
            if intake.store.records().survivor(named)?.is_none_or(|named| named.id != linked) =>
        {
            return Ok(Err(format!("`record`: {system} {row} is linked to {linked}, and not to {named}")));
        }
        (Some(row), None, _) if intake.config.has_adapter(system) => {
            return Ok(Err(format!(
                "`native_id`: {system} has no row {row}, and only its adapter can link one"
            )));
        }
        _ => {}
    }
    // A delete frees its ID. What was said before that is still about the old record.
    let former =
        native_id.as_ref().map(|row| intake.store.links().former(system, type_name, row)).transpose()?;
    let former = former.flatten().map(|id| intake.store.records().survivor(id)).transpose()?.flatten();
    let newest = update.times.values().copied().chain(update.time).max();
    let is_about = |old: &Record| {
        (update.deleted && linked.is_none())
            || (update.time.is_some() && newest.is_some_and(|time| time <= old.gone()))
    };
    if let Some(old) = former.filter(|old| update.record.is_none() && is_about(old)) {
        let is_repeat = update.deleted && old.is_alive();
        return Ok(if is_repeat {
            Err(format!("`native_id`: {system} has already deleted it"))
        } else {
            Ok((Some(old), Row::Known))
        });
    }
    let Some(id) = linked.or(update.record) else {
        let unknown = format!("`native_id`: {system} has never told of this {type_name}");
        let must_exist =
            update.deleted || update.is_reservation() || !update.add.is_empty() || !update.close.is_empty();
        return Ok(if must_exist { Err(unknown) } else { Ok((None, Row::New)) });
    };
    let record = intake.store.records().survivor(id)?.filter(|record| record.type_name == *type_name);
    let row = if linked.is_some() || update.deleted { Row::Known } else { Row::Joining };
    let found = record.map(|record| (Some(record), row));
    Ok(found.ok_or_else(|| format!("`record`: there is no {type_name} {id}")))
}

/// The record as it was in `base_version`.
fn base(intake: &Intake, update: &RequestUpdate, record: Option<&Record>) -> Outcome<Option<Record>> {
    let Some(number) = update.base_version else { return Ok(Ok(None)) };
    let find = |record| {
        versions::last_version(intake.store, record, |_, _, published| published.version.number <= number)
    };
    let base = record.map(find).transpose()?.flatten().filter(|base| base.version.number == number);
    Ok(base
        .map(Some)
        .ok_or_else(|| format!("`base_version`: the record has no version {number} that is kept")))
}
