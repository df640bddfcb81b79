//! An edit of a quantity adds to its row's tally. Only a first value is claimed as it is.

use super::{Birth, Findings, Reading, Readings, Sighting, field};
use crate::mapping::Field;
use crate::state::{FieldShadow, Mark, Shadow};
use morhub_schemas::{Amount, Origin, Timestamp, Value, claim_time};

pub(super) fn compare<'t>(
    sighting: &Sighting<'t, '_>,
    field: &'t Field,
    known: &mut FieldShadow,
    mut reading: Reading,
    findings: &mut Findings<'t>,
) {
    let is_same_mapping = known.mapping == field.fingerprint || field.former == Some(known.mapping);
    // It was not a quantity when it was last read, so an edit since is one under the old rule.
    let was_plain = is_same_mapping && known.counter.is_none() && sighting.birth.is_none();
    let before = match &known.counter {
        Some(counter) if is_same_mapping => counter.shown.clone(),
        _ => None,
    };
    known.counter.get_or_insert_default();
    if matches!(reading.value, Ok(Value::Null)) && before.is_some() && !known.awaits_read_back() {
        reading.value = Err("a quantity cannot be emptied; set it to 0".into());
    }
    let after = reading.value.as_ref().ok().and_then(Amount::of);

    let earlier_claims = findings.claims.len();
    field::compare(sighting, field, known, reading, findings);
    let claim = findings.claims.split_off(earlier_claims).pop();

    let is_unsent = known.trouble.is_some() || known.held().is_some();
    let counter = known.counter.get_or_insert_default();
    if let Some((property, value, mut dating)) = claim {
        if let (Some(before), Some(after)) = (&before, &after) {
            if before != after {
                counter.count(before, after, dating.time);
                findings.counted.push(property);
            }
        } else {
            if !was_plain && sighting.birth != Some(Birth::ByApplication) && dating.origin == Origin::Edit {
                dating.origin = Origin::Baseline;
            }
            if counter.rest.is_none() {
                counter.rest.clone_from(&after);
            }
            findings.claims.push((property, value, dating));
        }
    }
    counter.shown = if is_unsent { before } else { after };
}

/// A sale counts even if its row leaves the map's `where` with it. Returns the quantities whose tallies have grown.
pub fn count_last_changes<'t>(
    readings: &Readings<'t>,
    mark: &Mark,
    shadow: &mut Shadow,
    now: Timestamp,
) -> Vec<&'t str> {
    let mut counted = Vec::new();
    for (field, reading) in readings {
        let Some(known) = shadow.fields.get_mut(&field.property) else { continue };
        if !field.claims
            || !field.declared.sum
            || known.mapping != field.fingerprint
            || known.awaits_read_back()
        {
            continue;
        }
        let Some(after) = reading.value.as_ref().ok().and_then(Amount::of) else { continue };
        let Some(counter) = &mut known.counter else { continue };
        if let Some(before) = counter.shown.clone()
            && before != after
        {
            known.time = claim_time(mark.updated(), known.time, now);
            counter.count(&before, &after, known.time);
            counted.push(field.property.as_str());
        }
        counter.shown = Some(after);
    }
    counted
}
