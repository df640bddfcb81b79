//! The rules of quantities: counting each change once, and what can be reserved. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::Record;
use morhub_schemas::config::Property;
use morhub_schemas::document::Values;
use morhub_schemas::{Amount, Counted, Origin, Request, Tally, Timestamp, Value, millis, slot};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// By property, and then by system.
pub type Tallies = BTreeMap<String, BTreeMap<String, Vec<Tally>>>;
pub type Amounts = BTreeMap<String, Amount>;

/// A reservation, or a request that waits for one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub system: String,
    pub id: String,
    pub amounts: Amounts,
    /// When it is freed, or gives up waiting.
    #[serde(with = "millis")]
    pub until: Timestamp,
    /// While it waits: the `ttl` that it will have.
    pub waits_with: Option<i64>,
}

/// What a tally adds to the total, given how it stood when it was last counted.
fn growth(tally: &Tally, counted: &Tally) -> Amount {
    match &tally.restored_at {
        // The changes that the application has lost did happen, and stay counted.
        Some(_) if tally.time <= counted.time => Amount::default(),
        Some(backup) => tally.sum.clone() - backup,
        None => tally.sum.clone() - &counted.sum,
    }
}

/// The amount in a row that joins a record is a first value, and must not replace the total as a recount would.
pub fn demote_first_values(record: &Record, rules: Rules, claims: &mut Claims) {
    for (name, claim) in claims {
        if rules.declared.is_sum(name)
            && record.is_alive()
            && !record.value(name).is_null()
            && claim.add.is_none()
        {
            claim.origin = claim.origin.min(Origin::Baseline);
        }
    }
}

/// Turns a request's tallies into claims.
pub fn count_tallies(record: &mut Record, system: &str, request: &Request, claims: &mut Claims) {
    if record.erased.is_some() {
        return;
    }
    for (name, tally) in &request.tallies {
        let known = record.tallies.entry(name.clone()).or_default().entry(system.to_owned()).or_default();
        let counted = known.extract_if(.., |other| other.id == tally.id).next();
        // A restored application gives a new ID to a tally whose first change was unread in its backup.
        let counted = counted.unwrap_or_else(|| {
            let times = known.iter().map(|other| other.time);
            let time = if tally.restored_at.is_some() { times.max() } else { None };
            Tally { time: time.unwrap_or_default(), ..Tally::default() }
        });
        known.push(Tally { time: tally.time.max(counted.time), restored_at: None, ..tally.clone() });
        let change = growth(tally, &counted);
        let hops = request.hops;
        let overwritten = request.overwritten;
        let claim = Claim { hops, overwritten, ..Claim::new(system, Value::Null, tally.time, Origin::Edit) };
        if change != Amount::default() {
            let claim = match claims.remove(name) {
                Some(first) => Claim { value: (Amount::or_zero(&first.value) + &change).into(), ..claim },
                None => Claim { add: Some(change), ..claim },
            };
            claims.insert(name.clone(), claim);
        }
    }
}

/// The first values of a newly made row that give way to its totals, and may have had changes in them: they are
/// other amounts, or were edited after the row was made.
pub fn uncounted<'c>(record: &Record, rules: Rules, claims: &'c Claims) -> Vec<(&'c String, &'c Claim)> {
    let made = claims.values().map(|claim| claim.time).min().unwrap_or_default();
    let is_uncounted = |(name, claim): &(&String, &Claim)| {
        let is_other = |amount: Amount| amount != total(record, name) && amount != Amount::default();
        rules.declared.is_sum(name)
            && claim.origin == Origin::Edit
            && record.is_alive()
            && !record.value(name).is_null()
            && (is_other(Amount::or_zero(&claim.value)) || claim.time > made)
    };
    claims.iter().filter(is_uncounted).collect()
}

/// Gives `record` the tallies of another record, whose rows it gets.
pub fn inherit_tallies(record: &mut Record, tallies: &Tallies) {
    for (name, system, tally) in tallies.iter().flat_map(|(name, systems)| {
        systems
            .iter()
            .flat_map(move |(system, tallies)| tallies.iter().map(move |tally| (name, system, tally)))
    }) {
        let known = record.tallies.entry(name.clone()).or_default().entry(system.clone()).or_default();
        known.retain(|other| other.id != tally.id || other.time > tally.time);
        if known.iter().all(|other| other.id != tally.id) {
            known.push(tally.clone());
        }
    }
}

/// What a system needs in order to add its changes that are on their way to the total.
pub fn counted(record: &Record, name: &str, system: &str) -> Option<Counted> {
    let systems = record.tallies.get(name)?;
    let rest = systems.values().flatten().fold(total(record, name), |rest, tally| rest - &tally.sum);
    Some(Counted { tallies: systems.get(system).cloned().unwrap_or_default(), rest })
}

fn total(record: &Record, name: &str) -> Amount {
    Amount::or_zero(record.value(name))
}

/// The `min` that a quantity is below.
pub fn shortage<'p>(record: &Record, name: &str, property: &'p Property) -> Option<&'p Amount> {
    property.min.as_ref().filter(|min| Amount::of(record.value(name)).is_some_and(|total| total < **min))
}

/// Whether an application has sold what is reserved.
pub fn is_oversold(record: &Record, rules: Rules, name: &str) -> bool {
    let zero = Amount::default();
    reserved(record, name) > zero && lack(record, rules, name, &zero).is_some()
}

/// Whether a claim is a trigger's answer to morhub's own write, and changes a quantity that another application
/// changes too. Both may then have booked one sale.
pub fn may_count_twice(record: &Record, name: &str, claim: &Claim) -> bool {
    let mut changers = record.tallies.get(name).into_iter().flat_map(BTreeMap::keys);
    claim.hops > 0 && claim.add.is_some() && changers.any(|system| *system != claim.system)
}

pub fn reserved(record: &Record, name: &str) -> Amount {
    let granted = record.reservations.iter().filter(|held| held.waits_with.is_none());
    granted.filter_map(|held| held.amounts.get(name)).fold(Amount::default(), |sum, amount| sum + amount)
}

/// Why `amount` cannot be taken from a quantity: it would go below `min`, or into what is reserved.
pub fn lack(record: &Record, rules: Rules, name: &str, amount: &Amount) -> Option<String> {
    let min = rules.declared.properties.get(name).and_then(|property| property.min.clone());
    let free = total(record, name) - &reserved(record, name) - &min.unwrap_or_default();
    (free < *amount)
        .then(|| format!("`{name}`: {amount} is asked for, and {} is free", free.max(Amount::default())))
}

/// Why a program's change to a quantity is rejected. Setting one would wipe out the changes that it has not seen.
pub fn violation(
    record: &Record,
    rules: Rules,
    name: &str,
    claim: &Claim,
    expected: &Values,
) -> Option<String> {
    let property = rules.declared.properties.get(name).filter(|property| property.sum)?;
    if claim.add.is_none() && claim.value.is_null() {
        return Some(format!("`{name}` is a quantity, and cannot be emptied; set it to 0"));
    } else if claim.add.is_none()
        && claim.origin == Origin::Edit
        && !expected.contains_key(name)
        && ![&Value::Null, &claim.value].contains(&record.value(name))
    {
        return Some(format!(
            "`{name}` is a quantity: `add` to it, or set it with its present value under `expect`"
        ));
    }
    let change = claim.add.clone().unwrap_or_else(|| Amount::or_zero(&claim.value) - &total(record, name));
    let is_bounded = property.min.is_some() || reserved(record, name) > Amount::default();
    if change.is_negative() && is_bounded {
        lack(record, rules, name, &(Amount::default() - &change))
    } else {
        None
    }
}

/// Why amounts cannot be reserved now. Nobody overtakes one of the first `ahead` reservations that waits for the same.
pub fn obstacle(record: &Record, rules: Rules, amounts: &Amounts, ahead: usize) -> Option<String> {
    amounts.iter().find_map(|(name, amount)| {
        let mut earlier = record.reservations.iter().take(ahead);
        let is_queued = earlier.any(|held| held.waits_with.is_some() && held.amounts.contains_key(name));
        lack(record, rules, name, amount)
            .or(is_queued.then(|| format!("`{name}`: earlier requests wait for it")))
    })
}

/// The place of the first waiting request that can be served.
pub fn next_served(record: &Record, rules: Rules) -> Option<usize> {
    let mut seen = std::collections::BTreeSet::new();
    record.reservations.iter().position(|held| {
        if held.waits_with.is_none() {
            return false;
        }
        let is_first = held.amounts.keys().all(|name| !seen.contains(name));
        seen.extend(held.amounts.keys());
        is_first && record.is_alive() && obstacle(record, rules, &held.amounts, 0).is_none()
    })
}

/// When a record's reservations next need looking at.
pub fn alarm(record: &Record, rules: Rules) -> Option<Timestamp> {
    let soonest = record.reservations.iter().map(|held| held.until).min()?;
    Some(if record.is_alive() && next_served(record, rules).is_none() { soonest } else { Timestamp::NEVER })
}

/// The claims that bring what a record shows as reserved in line with its reservations.
pub fn reserved_claims(record: &Record, rules: Rules, system: &str, now: Timestamp) -> Claims {
    let claim = |(name, property): (&String, &Property)| {
        let amount = reserved(record, name);
        let name = slot::reserved(name);
        let value =
            if amount == Amount::default() { Value::Null } else { property.canonical(amount.into()).ok()? };
        (value != *record.value(&name)).then(|| (name, Claim::new(system, value, now, Origin::MadeUp)))
    };
    rules.declared.properties.iter().filter(|(_, property)| property.sum).filter_map(claim).collect()
}
