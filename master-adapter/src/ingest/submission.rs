//! Turns another program's Request Update into claims. Such a program keeps no shadow, so the master does for it
//! what an adapter does for itself: it finds what changed, and dates each edit after what it was made over.

use crate::Result;
use crate::command::ERASED;
use crate::ingest::intake::{Answer, Draft, Intake};
use crate::ingest::{references, reservation, validation};
use crate::query::versions;
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::quantity;
use crate::rules::record::{Parked, Record};
use crate::store::Subject;
use morhub_schemas::config::Type;
use morhub_schemas::document::Values;
use morhub_schemas::wire::MAX_AHEAD_MILLIS;
use morhub_schemas::{
    Amount, DELETED, Digest, Origin, Request, RequestResult, RequestUpdate, Status, Timestamp, Value,
    size_of_value,
};

/// A record must fit into a message.
const MAX_RECORD_BYTES: usize = 8 << 20;

/// A request that is wrong, unlike one that is rejected on its merits, gives the reason.
type Outcome<T> = Result<Result<T, String>>;

pub fn submit(intake: &mut Intake, mut update: RequestUpdate) -> Outcome<RequestResult> {
    if let Some(reservation) = update.confirm.as_ref().or(update.cancel.as_ref()) {
        return reservation::release(intake, &update, reservation).map(Ok);
    } else if let Some(reason) = references::resolve_keys(intake, &mut update)? {
        return Ok(Ok(RequestResult::rejected(update.id, reason)));
    }
    let (found, is_linked) = match locate(intake, &update)? {
        Ok(located) => located,
        Err(reason) => return Ok(Err(reason)),
    };
    match found {
        Some(record) if update.is_reservation() => reservation::reserve(intake, &update, record.id).map(Ok),
        // An expired reservation holds nothing back.
        Some(record) if !record.reservations.is_empty() => {
            let record = reservation::serve(intake, record.id)?.record;
            change(intake, update, Some(record), is_linked)
        }
        found => change(intake, update, found, is_linked),
    }
}

fn change(
    intake: &mut Intake,
    update: RequestUpdate,
    found: Option<Record>,
    is_linked: bool,
) -> Outcome<RequestResult> {
    let system = update.system.as_str();
    let declared = &intake.config.types[&update.type_name];
    let values = update.changes.as_ref().or(update.snapshot.as_ref()).cloned().unwrap_or_default();
    let mut request = Request {
        type_name: update.type_name.clone(),
        native_id: update.native_id.clone(),
        changes: values,
        expect: update.expect.clone(),
        ..Request::default()
    };
    let (mut claims, mut parked) = references::claims(intake, system, &request, &request.changes)?;
    let base = match base(intake, &update, found.as_ref())? {
        Ok(base) => base,
        Err(reason) => return Ok(Err(reason)),
    };
    let nothing = Record::new(morhub_schemas::RecordId::from_bytes([0; 16]), &update.type_name);
    let record = found.as_ref().unwrap_or(&nothing);
    if let Some(reason) = intake.unmet(system, &request, record)? {
        let (record, version) = found.map(|record| (record.id, record.version.number)).unzip();
        return Ok(Ok(RequestResult { record, version, ..RequestResult::rejected(update.id, reason) }));
    }
    let kept = record.values().filter(|(name, _)| !claims.contains_key(*name)).map(|(_, claim)| claim);
    if kept.chain(claims.values()).map(|claim| size_of_value(&claim.value)).sum::<usize>() > MAX_RECORD_BYTES
    {
        return Ok(Err(format!(
            "the record would be too large: the limit is {} MiB",
            MAX_RECORD_BYTES >> 20
        )));
    }

    let is_new_row = found.is_none();
    let mut draft = match found {
        Some(record) => intake.draft_of(record),
        None => {
            // An erased record is known by a message that is older than its erasure.
            for (name, claim) in &mut claims {
                claim.time = update.time_of(name).unwrap_or(claim.time).min(claim.time);
            }
            intake.identify(system, &request, &claims)?
        }
    };
    if draft.record.erased.is_some() {
        return Ok(Ok(RequestResult::rejected(update.id, ERASED.into())));
    }
    let now = intake.world.now();
    let mut outdated = Vec::new();
    let said = draft.record.said.entry(system.to_owned()).or_default();
    request.changes.retain(|name, value| {
        let word = Digest::of(value);
        let before = said.get(name).copied();
        let given = update.time_of(name).map(|time| time.min(now));
        let is_late = base.is_none() && given.zip(before).is_some_and(|(time, (_, last))| time < last);
        if !is_late {
            said.insert(name.clone(), (word, given.unwrap_or(now)));
        }
        match (&update.snapshot, &base, before) {
            (Some(_), Some(base), _) => claims.get(name).is_none_or(|claim| claim.value != *base.value(name)),
            (Some(_), None, Some((before, _))) => {
                outdated.extend((is_late && before != word).then(|| name.clone()));
                !is_late && before != word
            }
            (Some(_), None, None) => !value.is_null(),
            (None, ..) => !(is_new_row && value.is_null()),
        }
    });
    draft.record.said.retain(|_, said| !said.is_empty());
    claims.retain(|name, _| request.changes.contains_key(name));
    parked.retain(|parked| request.changes.contains_key(&parked.property));
    claims.retain(|name, claim| !declared.is_sum(name) || claim.value != *draft.record.value(name));
    for (name, amount) in &update.add {
        let claim = intake.claim(system, &request, name, Value::Null);
        claims.insert(name.clone(), Claim { add: Amount::of(amount), ..claim });
    }
    // A row that joins a record brings a first value, and neither a snapshot nor a steward can ask to open a ledger.
    quantity::count_tallies(
        &mut draft.record,
        Rules::of(intake.config, &update.type_name),
        system,
        &request,
        is_new_row,
        &mut claims,
    );
    let opened = (update.snapshot.is_none() && system != morhub_schemas::MASTER).then_some(&update.open);
    if let Some(reason) = validation::refusal(intake, &draft.record, &request, (&claims, &parked), opened)? {
        let Record { id, type_name, version, .. } = &draft.record;
        if version.number == 0 {
            intake.store.problems().set(system, type_name, Subject::Matching(*id), &[])?;
        }
        let (record, version) = Some((*id, version.number)).filter(|_| version.number > 0).unzip();
        return Ok(Ok(RequestResult { record, version, ..RequestResult::rejected(update.id, reason) }));
    }
    let other_rows = draft.record.links.rows_in(system).len() > 1 && !intake.config.has_adapter(system);
    if let Some(row) = update
        .native_id
        .as_ref()
        .filter(|row| update.deleted && other_rows && draft.record.links.rows_in(system).contains(row))
    {
        intake.store.links().close(system, row, &mut draft.record)?;
    } else if update.deleted {
        claims.insert(DELETED.to_owned(), intake.claim(system, &request, DELETED, Value::Bool(true)));
    }
    let waiting = parked.iter_mut().map(|parked| (&parked.property, &mut parked.claim));
    for (name, claim) in claims.iter_mut().chain(waiting) {
        claim.time = date(&update, name, &draft.record, base.as_ref(), now);
    }
    complete_groups(declared, &mut claims, &draft.record, &update.snapshot.clone().unwrap_or_default());
    let says_nothing = claims.is_empty() && parked.is_empty();
    let result = finish(intake, &update, request, draft, (claims, parked), is_linked)?;
    qualify(intake, &update, result, &outdated, says_nothing).map(Ok)
}

/// The record that a request names, if any, and whether its row needs no new link.
fn locate(intake: &mut Intake, update: &RequestUpdate) -> Outcome<(Option<Record>, bool)> {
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
    let newest = update.times.values().copied().chain(update.time).max().filter(|_| update.time.is_some());
    let is_about =
        |old: &Record| (update.deleted && linked.is_none()) || newest.is_some_and(|time| time <= old.gone());
    if let Some(old) = former.filter(|old| update.record.is_none() && is_about(old)) {
        let is_repeat = update.deleted && old.is_alive();
        return Ok(if is_repeat {
            Err(format!("`native_id`: {system} has already deleted it"))
        } else {
            Ok((Some(old), true))
        });
    }
    let Some(id) = linked.or(update.record) else {
        let unknown = format!("`native_id`: {system} has never told of this {type_name}");
        let must_exist =
            update.deleted || update.is_reservation() || !update.add.is_empty() || !update.close.is_empty();
        return Ok(if must_exist { Err(unknown) } else { Ok((None, false)) });
    };
    let record = intake.store.records().survivor(id)?.filter(|record| record.type_name == *type_name);
    let found = record.map(|record| (Some(record), linked.is_some() || update.deleted));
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

fn finish(
    intake: &mut Intake,
    update: &RequestUpdate,
    request: Request,
    mut draft: Draft,
    (claims, parked): (Claims, Vec<Parked>),
    is_linked: bool,
) -> Result<RequestResult> {
    let system = &update.system;
    let record = &mut draft.record;
    let deletes = claims.get(DELETED).is_some_and(|claim| claim.time > record.edited);
    // An adapter closes its own links, once it has deleted the rows.
    if deletes && !intake.config.has_adapter(system) {
        record.said.remove(system);
        for row in record.links.rows_in(system).to_vec() {
            intake.store.links().close(system, &row, record)?;
        }
    }
    draft.answer = Some(Answer::Direct);
    let result =
        intake.enter(system, &request, is_linked, draft, claims, parked)?.expect("an answer was asked for");
    Ok(RequestResult { id: update.id.clone(), ..result })
}

/// Tells of the values that made no claim, and yet do not stand.
fn qualify(
    intake: &Intake,
    update: &RequestUpdate,
    result: RequestResult,
    outdated: &[String],
    says_nothing: bool,
) -> Result<RequestResult> {
    let Some(id) = result.record.filter(|_| result.status == Status::Applied && !update.deleted) else {
        return Ok(result);
    };
    let is_named =
        |name| update.changes.iter().chain(&update.snapshot).any(|values| values.contains_key(name));
    let record = intake.store.records().get(id)?;
    let waiting = record
        .parked
        .iter()
        .find(|parked| parked.claim.system == update.system && is_named(&parked.property));
    let (status, reason) = match waiting {
        _ if !record.is_alive() => (Status::Superseded, "the record is deleted".to_owned()),
        Some(parked @ Parked { property, target, .. }) => (
            Status::Partial,
            format!("`{property}` waits until {} tells of {target} {}", update.system, parked.row()),
        ),
        None if outdated.is_empty() => return Ok(result),
        None => {
            let reason = format!("a later word of {} stands against {}", update.system, outdated.join(", "));
            (if says_nothing { Status::Superseded } else { Status::Partial }, reason)
        }
    };
    Ok(RequestResult { status, reason: Some(reason), ..result })
}

/// When an edit counts as made: at the time that it gives if that can be believed, but after all that its sender
/// is known to have seen. Without a time it comes after everything that has arrived.
fn date(
    update: &RequestUpdate,
    property: &str,
    record: &Record,
    base: Option<&Record>,
    now: Timestamp,
) -> Timestamp {
    let newest = |record: &Record| match property {
        DELETED => record.values().map(|(_, claim)| claim.edited()).fold(record.edited, Timestamp::max),
        _ => record.winner(property).map_or(Timestamp::NEVER, Claim::edited).max(record.gone()),
    };
    let given = update.time_of(property);
    let seen = if given.is_none() || update.expect.contains_key(property) { Some(record) } else { base };
    let believed = given.filter(|time| time.since(now) <= MAX_AHEAD_MILLIS).unwrap_or(now);
    believed.max(seen.map_or(Timestamp::NEVER, newest).plus(1))
}

/// A claim on one property of a group is a claim on all, with one time. The others have the values of the
/// `snapshot`, or else keep their own.
fn complete_groups(declared: &Type, claims: &mut Claims, record: &Record, snapshot: &Values) {
    for (name, property) in declared.properties.iter().filter(|(_, property)| property.group.is_some()) {
        let mates = claims.iter().filter(|(other, _)| {
            declared.properties.get(*other).is_some_and(|other| other.group == property.group)
        });
        let Some(newest) = mates.map(|(_, claim)| claim).max_by_key(|claim| claim.time).cloned() else {
            continue;
        };
        let shown = snapshot.get(name).filter(|_| property.kind.target().is_none());
        let value =
            claims.get(name).map(|claim| &claim.value).or(shown).unwrap_or(record.value(name)).clone();
        claims.insert(name.clone(), Claim { value, origin: Origin::Edit, ..newest });
    }
}
