//! Reserving amounts of a record's quantities, one request at a time.

use crate::Result;
use crate::ingest::intake::{Answer, Intake, Open};
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::derived::hold_key;
use crate::rules::quantity;
use crate::rules::quantity::Hold;
use crate::rules::record::Record;
use morhub_schemas::{Amount, MASTER, Origin, RecordId, RequestResult, RequestUpdate, Value};

const TTL_MILLIS: i64 = 900_000;
/// They are kept in the record, which every change rewrites.
const MAX_HOLDS: usize = 1000;

fn rejection(record: &Record, id: &str, reason: String) -> RequestResult {
    let version = Some(record.version.number);
    let record = Some(record.id);
    RequestResult { record, version, ..RequestResult::rejected(Some(id.to_owned()), reason) }
}

pub fn reserve(intake: &mut Intake, update: &RequestUpdate, record: RecordId) -> Result<RequestResult> {
    let mut open = serve(intake, record)?;
    let id = update.id.clone().unwrap_or_default();
    let rules = Rules::of(intake.config, &update.type_name);
    let now = intake.world.now();
    let record = &mut open.record;
    let amounts =
        update.reserve.iter().map(|(name, amount)| (name.clone(), Amount::or_zero(amount))).collect();
    let system = update.system.clone();
    let ttl = update.ttl.unwrap_or(TTL_MILLIS);
    let (until, waiting) = match (quantity::obstacle(record, rules, &amounts, usize::MAX), update.wait) {
        _ if !record.is_alive() => return Ok(rejection(record, &id, "the record is deleted".into())),
        _ if record.holds.len() >= MAX_HOLDS => {
            let reason = format!("a record has at most {MAX_HOLDS} reservations and waiting requests");
            return Ok(rejection(record, &id, reason));
        }
        (Some(reason), None) => return Ok(rejection(record, &id, reason)),
        (Some(reason), Some(wait)) => (now.plus(wait), Some(rejection(record, &id, reason))),
        (None, _) => (now.plus(ttl), None),
    };
    let waits_with = waiting.as_ref().map(|_| ttl);
    record.holds.push(Hold { system: system.clone(), id: id.clone(), amounts, until, waits_with });
    match waiting {
        Some(result) => intake.put(open).map(|()| RequestResult { waiting: Some(system), ..result }),
        None => show_holds(intake, &system, &id, open, Claims::new()),
    }
}

/// Confirms or cancels a reservation.
pub fn release(intake: &mut Intake, update: &RequestUpdate, reservation: &str) -> Result<RequestResult> {
    let system = &update.system;
    let id = update.id.clone().unwrap_or_default();
    let unknown = format!(
        "{system} holds no reservation {reservation:?}: it was never made, or has been used or freed"
    );
    let Some(record) = intake.store.lookups().find(&hold_key(system, reservation), Some(1))?.pop() else {
        return Ok(RequestResult::rejected(Some(id), unknown));
    };
    let mut open = serve(intake, record)?;
    let now = intake.world.now();
    let record = &mut open.record;
    let Some(at) = record.holds.iter().position(|hold| hold.system == *system && hold.id == reservation)
    else {
        return Ok(rejection(record, &id, unknown));
    };
    if update.confirm.is_some() && record.holds[at].waits_with.is_some() {
        return Ok(rejection(record, &id, format!("the reservation {reservation:?} is still waiting")));
    }
    let declared = Rules::of(intake.config, &record.type_name).declared;
    if let Some(name) =
        record.holds[at].amounts.keys().find(|name| update.confirm.is_some() && !declared.is_sum(name))
    {
        return Ok(rejection(record, &id, format!("`{name}` is no longer a quantity")));
    }
    let hold = record.holds.remove(at);
    turn_away(intake, record, &hold, "it was cancelled while it waited")?;
    let used = |(name, amount): (String, Amount)| {
        (
            name,
            Claim {
                add: Some(Amount::default() - &amount),
                ..Claim::new(system, Value::Null, now, Origin::Edit)
            },
        )
    };
    let claims = hold.amounts.into_iter().filter(|_| update.confirm.is_some()).map(used).collect();
    show_holds(intake, system, &id, open, claims)
}

/// Frees what has expired, and serves those who wait, in order. Returns the record as it then is.
pub fn serve(intake: &mut Intake, id: RecordId) -> Result<Open> {
    loop {
        let mut open = intake.open(id)?;
        let now = intake.world.now();
        let rules = Rules::of(intake.config, &open.record.type_name);
        let is_alive = open.record.is_alive();
        let record = &mut open.record;
        let over = Vec::from_iter(record.holds.extract_if(.., |hold| hold.until <= now || !is_alive));
        if !over.is_empty() {
            let reason = if is_alive {
                "the amount was not free before its `wait` ended"
            } else {
                "the record is deleted"
            };
            over.iter().try_for_each(|hold| turn_away(intake, record, hold, reason))?;
            show_holds(intake, MASTER, "", open, Claims::new())?;
        } else if let Some(at) = quantity::next_served(record, rules) {
            let hold = &mut record.holds[at];
            hold.until = now.plus(hold.waits_with.take().unwrap_or_default());
            let system = hold.system.clone();
            let id = hold.id.clone();
            let result = show_holds(intake, &system, &id, open, Claims::new())?;
            intake.store.results().put(&system, &id, now, &result)?;
        } else {
            return Ok(open);
        }
    }
}

/// Gives a request that waits its Result.
pub fn turn_away(intake: &mut Intake, record: &Record, hold: &Hold, reason: &str) -> Result<()> {
    let result = rejection(record, &hold.id, reason.to_owned());
    hold.waits_with
        .map_or(Ok(()), |_| intake.store.results().put(&hold.system, &hold.id, intake.world.now(), &result))
}

fn show_holds(
    intake: &mut Intake,
    system: &str,
    id: &str,
    mut open: Open,
    mut claims: Claims,
) -> Result<RequestResult> {
    open.answer = Some(Answer::Direct);
    let result = intake.save(Some(system), open, |record, rules, offset, now| {
        claims.extend(quantity::reserved_claims(record, rules, system, now));
        record.revise(rules, claims, offset, now)
    })?;
    Ok(RequestResult { id: Some(id.to_owned()), ..result.expect("an answer was asked for") })
}
