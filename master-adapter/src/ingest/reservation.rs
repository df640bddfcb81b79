//! Reserving amounts of a record's quantities, one request at a time.

use crate::Result;
use crate::ingest::intake::{Draft, Intake};
use crate::rules::claim::{Claim, Claims};
use crate::rules::derived::reservation_key;
use crate::rules::quantity;
use crate::rules::quantity::Reservation;
use crate::rules::record::Record;
use crate::rules::revision::Sender;
use morhub_schemas::{Amount, MASTER, Origin, Reason, RecordId, RequestResult, RequestUpdate, Value};

const TTL_MILLIS: i64 = 900_000;
/// They are kept in the record, which every change rewrites.
const MAX_RESERVATIONS: usize = 1000;

fn rejection(record: &Record, id: &str, reason: impl Into<Reason>) -> RequestResult {
    let version = Some(record.version.number);
    let record = Some(record.id);
    RequestResult { record, version, ..RequestResult::rejected(Some(id.to_owned()), reason) }
}

pub fn reserve(intake: &mut Intake, update: &RequestUpdate, record: RecordId) -> Result<RequestResult> {
    let mut draft = serve(intake, record)?;
    let id = update.id.clone().unwrap_or_default();
    let rules = intake.rules(&update.type_name);
    let now = intake.world.now();
    let record = &mut draft.record;
    let amounts =
        update.reserve.iter().map(|(name, amount)| (name.clone(), Amount::or_zero(amount))).collect();
    let system = update.system.clone();
    let ttl = update.ttl.unwrap_or(TTL_MILLIS);
    let (until, waiting) = match (quantity::obstacle(record, rules, &amounts, usize::MAX), update.wait) {
        _ if !record.is_alive() => return Ok(rejection(record, &id, "the record is deleted")),
        _ if record.reservations.len() >= MAX_RESERVATIONS => {
            let reason = format!("a record has at most {MAX_RESERVATIONS} reservations and waiting requests");
            return Ok(rejection(record, &id, reason));
        }
        (Some(reason), None) => return Ok(rejection(record, &id, reason)),
        (Some(reason), Some(wait)) => (now.plus(wait), Some(rejection(record, &id, reason))),
        (None, _) => (now.plus(ttl), None),
    };
    let waits_with = waiting.as_ref().map(|_| ttl);
    record.reservations.push(Reservation {
        system: system.clone(),
        id: id.clone(),
        amounts,
        until,
        waits_with,
    });
    match waiting {
        Some(result) => intake.put(draft).map(|()| RequestResult { waiting: Some(system), ..result }),
        None => save_reservations(intake, &system, &id, draft, Claims::new()),
    }
}

/// Confirms or cancels a reservation.
pub fn release(intake: &mut Intake, update: &RequestUpdate, reservation: &str) -> Result<RequestResult> {
    let system = &update.system;
    let id = update.id.clone().unwrap_or_default();
    let unknown = format!(
        "{system} holds no reservation {reservation:?}: it was never made, or has been used or freed"
    );
    let Some(record) = intake.store.lookups().find(&reservation_key(system, reservation), Some(1))?.pop()
    else {
        return Ok(RequestResult::rejected(Some(id), unknown));
    };
    let mut draft = serve(intake, record)?;
    let now = intake.world.now();
    let record = &mut draft.record;
    let Some(at) =
        record.reservations.iter().position(|held| held.system == *system && held.id == reservation)
    else {
        return Ok(rejection(record, &id, unknown));
    };
    if update.confirm.is_some() && record.reservations[at].waits_with.is_some() {
        return Ok(rejection(record, &id, format!("the reservation {reservation:?} is still waiting")));
    }
    let declared = intake.rules(&record.type_name).declared;
    if let Some(name) =
        record.reservations[at].amounts.keys().find(|name| update.confirm.is_some() && !declared.is_sum(name))
    {
        return Ok(rejection(record, &id, format!("`{name}` is no longer a quantity")));
    }
    let held = record.reservations.remove(at);
    turn_away(intake, record, &held, "it was cancelled while it waited")?;
    let used = |(name, amount): (String, Amount)| {
        (
            name,
            Claim {
                add: Some(Amount::default() - &amount),
                ..Claim::new(system, Value::Null, now, Origin::Edit)
            },
        )
    };
    let claims =
        if update.confirm.is_some() { held.amounts.into_iter().map(used).collect() } else { Claims::new() };
    save_reservations(intake, system, &id, draft, claims)
}

/// Frees what has expired, and serves those who wait, in order. Returns the record as it then is.
pub fn serve(intake: &mut Intake, id: RecordId) -> Result<Draft> {
    loop {
        let mut draft = intake.draft(id)?;
        let now = intake.world.now();
        let rules = intake.rules(&draft.record.type_name);
        let is_alive = draft.record.is_alive();
        let record = &mut draft.record;
        let over = Vec::from_iter(record.reservations.extract_if(.., |held| held.until <= now || !is_alive));
        if !over.is_empty() {
            let reason = if is_alive {
                "the amount was not free before its `wait` ended"
            } else {
                "the record is deleted"
            };
            over.iter().try_for_each(|held| turn_away(intake, record, held, reason))?;
            save_reservations(intake, MASTER, "", draft, Claims::new())?;
        } else if let Some(at) = quantity::next_served(record, rules) {
            let held = &mut record.reservations[at];
            held.until = now.plus(held.waits_with.take().unwrap_or_default());
            let system = held.system.clone();
            let id = held.id.clone();
            let result = save_reservations(intake, &system, &id, draft, Claims::new())?;
            intake.store.results().put(&system, &id, now, &result)?;
        } else {
            return Ok(draft);
        }
    }
}

/// Rejects a request that waits for its reservation. One that was granted has had its Result.
pub fn turn_away(
    intake: &mut Intake,
    record: &Record,
    held: &Reservation,
    reason: impl Into<Reason>,
) -> Result<()> {
    if held.waits_with.is_none() {
        return Ok(());
    }
    let result = rejection(record, &held.id, reason);
    intake.store.results().put(&held.system, &held.id, intake.world.now(), &result)
}

fn save_reservations(
    intake: &mut Intake,
    system: &str,
    id: &str,
    draft: Draft,
    mut claims: Claims,
) -> Result<RequestResult> {
    let result =
        intake.save(Some(Sender::awaiting_result(system)), draft, |record, rules, offset, now| {
            claims.extend(quantity::reserved_claims(record, rules, system, now));
            record.revise(rules, claims, offset, now)
        })?;
    Ok(RequestResult { id: Some(id.to_owned()), ..result.expect("an answer was asked for") })
}
