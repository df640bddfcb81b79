//! What an edit does to its record, apart from the choice of winners. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::conflict::go_together;
use crate::rules::record::{Parked, Record};
use crate::rules::revision::Awaits;
use crate::rules::sets;
use morhub_schemas::{Dating, NativeId, RecordId, Request, Timestamp, Value, excerpt, slot};
use morhub_xref::part_of_row;

/// The claim that a request makes on one property.
pub fn claim(
    rules: Rules,
    system: &str,
    request: &Request,
    property: &str,
    value: Value,
    now: Timestamp,
) -> Claim {
    let Dating { origin, time } = request.dating(property, now);
    // A group is claimed as a whole, so all of it is as undated as the property that was edited.
    let looks =
        request.unseen_since.iter().filter(|(name, _)| go_together(rules, name, slot::field(property)));
    let unseen_since = looks.map(|(_, look)| *look).max();
    let overwritten = request.overwritten.filter(|earlier| *earlier < time);
    Claim { hops: request.hops, unseen_since, overwritten, ..Claim::new(system, value, time, origin) }
}

/// Why a record is not as a request expects. `unknown` are the expected references to rows that have no record.
pub fn unmet(rules: Rules, record: &Record, expected: &Claims, unknown: &[Parked]) -> Option<String> {
    let value = |name: &str| record.whole(rules.declared, name);
    let differs = |(name, claim): &(&String, &Claim)| {
        value(name)
            != if rules.declared.is_set(name) { sets::claimed(expected, name) } else { claim.value.clone() }
    };
    let differing = expected.iter().filter(|(name, _)| !slot::is_member(name)).filter(differs);
    let name = differing.map(|(name, _)| name).chain(unknown.iter().map(|parked| &parked.property)).next()?;
    let name = slot::field(name);
    Some(format!("`{name}` is {}, which is not what was expected", excerpt(&value(name))))
}

/// What an adapter needs to hear of an edit that is taken into `record`. Its row was `linked` to that already, or not.
pub fn awaits(request: &Request, linked: Option<RecordId>, record: &Record) -> Awaits {
    // After a merge, the record may have been fed for another row while this one was on its way.
    let knows_record = linked.is_some() || (request.record == Some(record.id) && record.parts.is_empty());
    match &request.id {
        Some(id) => Awaits::ResultInFeed { id: id.clone(), rejection: None },
        None if knows_record && request.control.is_none() && request.tallies.is_empty() => {
            Awaits::Corrections
        }
        None => Awaits::Record,
    }
}

/// Notes in the claims from a row that came with a merge which part they belong to, so that an unmerge finds them.
pub fn note_part(record: &Record, system: &str, row: &NativeId, claims: &mut Claims) {
    if let Some(part) = part_of_row(&record.parts, system, row) {
        for claim in claims.values_mut() {
            claim.via = Some(part.id);
        }
    }
}

/// Keeps the references that must wait for their rows, and drops the system's earlier ones that the edit replaces.
pub fn park(record: &mut Record, system: &str, claims: &Claims, parked: Vec<Parked>) {
    // A program's requests may come in any order, and the later choice must stay.
    let is_replaced = |old: &Parked| {
        let waiting = parked.iter().find(|new| new.property == old.property).map(|new| &new.claim);
        claims.get(&old.property).or(waiting).is_some_and(|new| new.edited() >= old.claim.edited())
    };
    record.parked.retain(|old| old.claim.system != system || !is_replaced(old));
    if record.erased.is_none() {
        record.parked.extend(parked);
    }
}

/// Takes out the system's references that have waited for a row, as claims on the record which that has got.
pub fn unpark(
    record: &mut Record,
    system: &str,
    type_name: &str,
    row: &NativeId,
    parent: RecordId,
) -> Claims {
    let waits = |parked: &mut Parked| {
        parked.claim.system == system && parked.target == type_name && parked.row() == *row
    };
    let mut ready = Vec::from_iter(record.parked.extract_if(.., waits));
    ready.sort_by_key(|parked| parked.claim.time);
    let claim = |Parked { property, claim, .. }| {
        let member = slot::split_member(&property).map(|(set, _)| slot::member(set, &parent.to_string()));
        (member.unwrap_or(property), Claim { value: parent.into(), ..claim })
    };
    ready.into_iter().map(claim).collect()
}

/// Notes that a record has got a row, which its adapter may have `made_for` a record that has been merged since.
pub fn note_new_row(record: &mut Record, system: &str, row: &NativeId, made_for: Option<RecordId>) {
    for part in &mut record.parts {
        if part.includes(made_for) {
            part.rows.open(system, row);
        }
    }
    record.left.retain(|other| other != system);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::claim;
    use crate::rules::record::tests::play;
    use morhub_schemas::{Control, Origin};

    #[test]
    fn only_a_plain_edit_of_a_known_record_needs_no_answer() {
        let id = RecordId::from_bytes([1; 16]);
        let plain = Request::default;
        let with_result = Awaits::ResultInFeed { id: "r".into(), rejection: None };
        for (request, linked, expected) in [
            (plain(), Some(id), Awaits::Corrections),
            (plain(), None, Awaits::Record),
            (Request { record: Some(id), ..plain() }, None, Awaits::Corrections),
            (Request { record: Some(RecordId::from_bytes([2; 16])), ..plain() }, None, Awaits::Record),
            (Request { control: Some(Control::Resend), ..plain() }, Some(id), Awaits::Record),
            (
                Request { tallies: [("stock".into(), Default::default())].into(), ..plain() },
                Some(id),
                Awaits::Record,
            ),
            (Request { id: Some("r".into()), ..plain() }, Some(id), with_result),
        ] {
            assert_eq!(awaits(&request, linked, &Record::new(id, "customer")), expected, "{request:?}");
        }
        let mut merged = Record::new(id, "customer");
        merged.parts.push(morhub_xref::Part::new(RecordId::from_bytes([2; 16]), &[], Default::default()));
        assert_eq!(awaits(&Request { record: Some(id), ..plain() }, None, &merged), Awaits::Record);
    }

    #[test]
    fn a_parked_reference_gives_way_only_to_a_later_edit_of_its_own_system() {
        for (system, property, time, stays) in [
            ("crm", "city", 20, false),
            ("crm", "city", 5, true),
            ("crm", "phone", 20, true),
            ("billing", "city", 20, true),
        ] {
            let (mut record, _) = play(&[]);
            let waiting = claim("crm", Origin::Edit, 10, "7");
            record.parked.push(Parked {
                property: "city".into(),
                target: "city".into(),
                claim: waiting,
                beaten: false,
            });
            let claims = [(property.to_owned(), claim(system, Origin::Edit, time, "8"))].into();
            park(&mut record, system, &claims, Vec::new());
            assert_eq!(!record.parked.is_empty(), stays, "{system} {property} {time}");
        }
    }
}
