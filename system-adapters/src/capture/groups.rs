//! A claim on one property of a group is a claim on all, with one time, so that they win or lose together. Pure.

use crate::mapping::Field;
use crate::state::{FieldShadow, Shadow};
use morhub_schemas::{Dating, Origin, Value};

type Claims<'t> = Vec<(&'t str, Value, Dating)>;

/// `members` has each field that is in a group, with the value that it shows.
pub fn complete<'t>(shadow: &mut Shadow, members: &[(&'t Field, Value)], claims: &mut Claims<'t>) {
    for (at, (first, _)) in members.iter().enumerate() {
        let is_in_group = |(field, _): &&(&Field, Value)| field.declared.group == first.declared.group;
        if !members[..at].iter().any(|member| is_in_group(&member)) {
            complete_group(shadow, &Vec::from_iter(members.iter().filter(is_in_group)), claims);
        }
    }
}

fn complete_group<'t>(shadow: &mut Shadow, group: &[&(&'t Field, Value)], claims: &mut Claims<'t>) {
    let Some(dating) = group_dating(shadow, group, claims) else { return };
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

/// That of the group's strongest claim, but after the edits that its other members show. `None` if it has no claim.
fn group_dating(shadow: &mut Shadow, group: &[&(&Field, Value)], claims: &Claims) -> Option<Dating> {
    let mut datings = Vec::new();
    let mut newest_unclaimed = Default::default();
    for (field, _) in group {
        match claims.iter().find(|(property, ..)| field.property == *property) {
            Some((.., dating)) => datings.push(*dating),
            None => newest_unclaimed = shadow.field(&field.property).time.max(newest_unclaimed),
        }
    }
    let strongest = datings.into_iter().max_by_key(|dating| (dating.origin, dating.time))?;
    match strongest.origin {
        Origin::MadeUp => None,
        Origin::Edit => Some(Dating { time: strongest.time.max(newest_unclaimed.plus(1)), ..strongest }),
        _ => Some(strongest),
    }
}

/// What a member stands for. While a change to it waits, or is to be put back, that is still its former value. `None`
/// where that is not known, as for a reference.
fn standing_value(known: &FieldShadow, shown: &Value) -> Option<Value> {
    let exact = known.exact.as_ref().map(|(exact,)| exact.clone());
    if known.trouble.is_some() {
        None
    } else if known.held.is_some() || known.put_off.is_some() || known.overruled {
        exact
    } else {
        exact.or(Some(shown.clone()))
    }
}
