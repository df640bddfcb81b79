//! A claim on one property of a group is a claim on all, with one time, so that they win or lose together.

use super::Readings;
use super::findings::Claim;
use crate::mapping::Field;
use crate::state::{FieldShadow, Shadow};
use indexmap::IndexMap;
use morhub_schemas::{Origin, Timestamp, Value, group_dating};

/// By group: each member that a row may claim, with the value that it shows.
pub(super) type Members<'t> = IndexMap<&'t str, Vec<(&'t Field, Value)>>;

pub(super) fn members<'t>(readings: &Readings<'t>) -> Members<'t> {
    let mut members = Members::new();
    for (field, reading) in readings {
        if let (Some(group), Ok(value)) = (&field.declared.group, &reading.value)
            && field.claims
        {
            members.entry(group).or_default().push((field, value.clone()));
        }
    }
    members
}

pub(super) fn complete<'t>(shadow: &mut Shadow, members: &Members<'t>, claims: &mut Vec<Claim<'t>>) {
    for group in members.values() {
        complete_group(shadow, group, claims);
    }
}

fn complete_group<'t>(shadow: &mut Shadow, group: &[(&'t Field, Value)], claims: &mut Vec<Claim<'t>>) {
    let mut claimed = Vec::new();
    let mut newest_unclaimed = Timestamp::NEVER;
    for (field, _) in group {
        match claims.iter().find(|(property, ..)| field.property == *property) {
            Some((.., dating)) => claimed.push(*dating),
            None => newest_unclaimed = newest_unclaimed.max(shadow.field(&field.property).time),
        }
    }
    let Some(dating) = group_dating(claimed, newest_unclaimed) else { return };
    for (field, shown) in group {
        let known = shadow.field(&field.property);
        let Some(value) = standing_value(known, shown) else { continue };
        if field.target().is_none() {
            known.exact = Some((value.clone(),));
        }
        if dating.origin == Origin::Edit {
            known.time = dating.time;
        }
        claims.retain(|(property, ..)| field.property != *property);
        claims.push((&field.property, value, dating));
    }
}

/// What a member stands for. While a change to it waits, or is to be put back, that is still its former value. `None`
/// where that is not known, as for a reference.
fn standing_value(known: &FieldShadow, shown: &Value) -> Option<Value> {
    let exact = known.exact.as_ref().map(|(exact,)| exact.clone());
    if known.trouble.is_some() {
        None
    } else if known.held().is_some() || known.put_off.is_some() || known.is_overruled() {
        exact
    } else {
        exact.or(Some(shown.clone()))
    }
}
