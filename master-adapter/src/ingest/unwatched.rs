//! The values that a row has when its system is installed again. One that differs from what the row had when morhub
//! left may be an edit, or come from an old or anonymised copy, so it counts only once a person has said so.

use crate::Result;
use crate::ingest::doubles::may_be_stored_as;
use crate::ingest::found::read_fields;
use crate::ingest::intake::Intake;
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::inventory::{self, correct};
use crate::rules::record::Record;
use crate::rules::sets;
use crate::rules::withdrawal::{stated, winners};
use morhub_schemas::inventory::ShownRow;
use morhub_schemas::{Amount, Offset, Origin, RecordId, Request, Timestamp, Value, slot, text_of};
use std::collections::BTreeSet;

/// What becomes of a value that a first scan has found in a row of `record`. `had` is what the row had when morhub
/// left. `None` says that the value is no news.
fn judged(rules: Rules, record: &Record, name: &str, claim: Claim, had: Option<&Claim>) -> Option<Claim> {
    let Some(property) = rules.declared.property(name) else { return Some(claim) };
    let shows = |other: &Claim| may_be_stored_as(&property.kind, &other.value, &claim.value);
    // What the row has from an erased record must not come back, even as a question.
    if had.is_some_and(|had| had.is_erased || shows(had)) {
        return None;
    }
    let is_known = |winner: &&Claim| !winner.value.is_null() || winner.origin == Origin::Edit;
    let Some(winner) = record.winner(name).filter(is_known) else { return Some(claim) };
    // Two systems that have sold the same amount have equal totals, and both sales count.
    let before = if property.sum { had.and_then(|had| Amount::of(&had.value)) } else { None };
    let add = before.map(|before| Amount::or_zero(&claim.value) - &before);
    if add.as_ref().map_or_else(|| shows(winner), |add| *add == Amount::default()) {
        return None;
    }
    let as_edit = Claim { origin: Origin::Edit, time: winner.time.plus(1), ..claim.clone() };
    let could_win = rules.beats(name, &as_edit, Some(winner));
    Some(if could_win { Claim { add, is_unwatched: true, ..claim } } else { claim })
}

/// What a system's row of a record held when the system was uninstalled, at the offset `left`. It is `found` so now.
pub fn values_when_left(
    intake: &Intake,
    system: &str,
    request: &Request,
    found: &Claims,
    id: RecordId,
    left: Offset,
) -> Result<Claims> {
    let record = intake.store.records().get(id)?;
    // An erased record no longer tells whether it was still merged then.
    let whole = if record.erased.is_some() { record.split_from.last() } else { None };
    let (mut had, inventory) = values_at(intake, system, *whole.unwrap_or(&id), left)?;
    correct(&mut had, &inventory, found, &request.placeholders);
    Ok(had)
}

/// What a system had been given of a record by the offset `left`, and what its row showed instead.
pub fn values_at(intake: &Intake, system: &str, id: RecordId, left: Offset) -> Result<(Claims, ShownRow)> {
    let record = intake.store.records().get(id)?;
    let map = intake.config.map(system, &record.type_name);
    if record.erased.is_some() {
        let erased = |name: &String| (name.clone(), Claim { is_erased: true, ..Claim::blank() });
        return Ok((map.into_iter().flat_map(read_fields).map(erased).collect(), ShownRow::new()));
    }
    let mut entries = intake.store.log().entries(&record)?;
    entries.retain(|entry| entry.offset <= left);
    let version = entries.iter().rev().find_map(|entry| entry.published.as_ref());
    if let Some(whole) = version.and_then(|published| published.version.merged_into) {
        return values_at(intake, system, whole, left);
    }
    let is_written = |name: &str| {
        map.is_some_and(|map| {
            map.mode.subscribes()
                && map.fields.get(slot::field(name)).is_none_or(|field| field.mode.subscribes())
        })
    };
    let mut values = Claims::from_iter(entries.iter().flat_map(|entry| entry.won.clone()));
    values.retain(|name, _| is_written(name));
    // A column that morhub does not write has only ever had its own system's values, withdrawn or not.
    let own = stated(&entries).filter(|(_, name, claim)| claim.system == system && !is_written(name));
    values.extend(winners(intake.rules(&record.type_name), &Vec::from_iter(own)));
    Ok((values, inventory::of(&record, system)))
}

/// Leaves out the claims that are no news, and makes questions of those that would replace something.
pub fn question_changes(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    record: &Record,
    had: &Claims,
    claims: &mut Claims,
) -> Result<()> {
    let rules = intake.rules(&record.type_name);
    let now = intake.world.now();
    claims.extend(emptied(intake, system, request, had, claims, now)?);
    for (name, claim) in std::mem::take(claims) {
        let claim = match claim.origin {
            Origin::Edit => Some(claim),
            _ => judged(rules, record, &name, claim, had.get(&name)),
        };
        if let Some(mut claim) = claim {
            if claim.is_unwatched {
                claim.time = now;
            }
            claims.insert(name, claim);
        }
    }
    Ok(())
}

/// A first scan says nothing of an empty column, or of what a set lacks. Under other maps than before, that may be a new one.
fn emptied(
    intake: &Intake,
    system: &str,
    request: &Request,
    had: &Claims,
    found: &Claims,
    now: Timestamp,
) -> Result<Claims> {
    let mut claims = Claims::new();
    let Some(map) = intake.config.map(system, &request.type_name) else { return Ok(claims) };
    if !intake.store.systems().has_left_under(system, intake.config.edition(system))? {
        return Ok(claims);
    }
    let declared = intake.rules(&request.type_name).declared;
    let cleared = || Claim::new(system, Value::Null, now, Origin::Baseline);
    for name in read_fields(map) {
        let members =
            BTreeSet::from_iter(sets::slots_of(found, name).map(|(_, claim)| text_of(&claim.value)));
        for (slot, had) in sets::slots_of(had, name) {
            if !had.value.is_null() && !members.contains(&text_of(&had.value)) {
                claims.insert(slot.clone(), cleared());
            }
        }
        // A column that points at one type shows nothing of a reference to another.
        let was_shown = had.get(name).is_some_and(|had| !had.value.is_null() && had.target.is_none());
        if was_shown && !request.changes.contains_key(name) && !declared.is_sum(name) {
            claims.insert(name.clone(), cleared());
        }
    }
    Ok(claims)
}
