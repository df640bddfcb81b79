//! An edit of a set claims only the members that have come or gone. Whether it is an edit, when it was made, and whether
//! the brake holds it, is decided for the field as a whole.

use super::{Findings, Reading, Sighting, field};
use crate::mapping::set::SetField;
use crate::state::members::{Gone, MemberList, Members, identities, identity, meaning};
use crate::state::{FieldShadow, Loss};
use morhub_schemas::{Dating, Digest, Origin, ProblemKind, RecordId, Value, claim_time, excerpt, set, slot};
use std::collections::BTreeMap;

/// What is known of the row that a member refers to.
#[derive(Clone, Copy)]
pub struct MemberRow {
    pub record: Option<RecordId>,
    /// See [`crate::state::Shadow::former_record`].
    pub former_record: Option<RecordId>,
}

/// By native ID.
pub type MemberRows = BTreeMap<String, MemberRow>;

/// A set as it was, and as it is found.
struct Difference {
    before: MemberList,
    after: MemberList,
    /// The members of `after`, by key.
    values: BTreeMap<String, Value>,
}

impl Difference {
    /// Only a set that `is_touched` can have come to mean another row by the same ID.
    fn new(
        set: SetField,
        mut before: MemberList,
        value: &Value,
        rows: &MemberRows,
        is_touched: bool,
    ) -> Self {
        let key = |member: &Value| (set::key(&set.field.declared.kind, member), member.clone());
        let values = BTreeMap::from_iter(set::members(value).iter().map(key));
        for (key, record) in &mut before {
            if let Some(row) = rows.get(key).filter(|row| record.is_none() || row.former_record == *record) {
                *record = row.record;
            }
        }
        let record = |key: &String| match (before.get(key), rows.get(key)) {
            (Some(_), Some(row)) if is_touched => row.record,
            (Some(record), _) => *record,
            (None, row) => row.and_then(|row| row.record),
        };
        let after = values.keys().map(|key| (key.clone(), record(key))).collect();
        Self { before, after, values }
    }

    /// The keys of the members that have come.
    fn added(&self) -> Vec<&String> {
        let before = identities(&self.before);
        self.after.iter().filter(|member| !before.contains(&identity(*member))).map(|(key, _)| key).collect()
    }

    /// What the master knows those by that have gone. The ID of a reference may be another row's by now.
    fn removed(&self) -> Vec<String> {
        identities(&self.before).difference(&identities(&self.after)).cloned().collect()
    }

    fn include<'k>(
        &self,
        set: SetField,
        keys: impl IntoIterator<Item = &'k String>,
        dating: Dating,
        findings: &mut Findings,
    ) {
        let claim = |key: &String| (slot::member(&set.field.property, key), self.values[key].clone(), dating);
        findings.members.extend(keys.into_iter().map(claim));
    }
}

pub(super) fn compare<'t>(
    sighting: &Sighting<'t, '_>,
    set: SetField<'t>,
    known: &mut FieldShadow,
    mut reading: Reading,
    findings: &mut Findings<'t>,
) {
    let field = set.field;
    let Ok(value) = reading.value.clone() else {
        return field::compare(sighting, field, known, reading, findings);
    };
    let is_written = known.awaits_read_back();
    let is_same_mapping = known.mapping == field.fingerprint || field.former == Some(known.mapping);
    let former = known.members.take().filter(|_| is_same_mapping || is_written);
    let is_expected = former.is_some();
    let mut members = former.unwrap_or_default();
    let is_touched = sighting.mark.names(sighting.table, field) || known.seen != field.seen(sighting.row);
    for key in std::mem::take(&mut members.left_behind) {
        reading.member_rows.remove(&key);
    }
    for key in std::mem::take(&mut members.taken_along) {
        members.held.remove(&key);
        findings.has_missed_set = true;
    }
    let difference =
        Difference::new(set, std::mem::take(&mut members.held), &value, &reading.member_rows, is_touched);

    known.agreed = meaning(&difference.before);
    reading.meaning = meaning(&difference.after);
    reading.loses_members = !difference.removed().is_empty();
    if !is_written && reading.meaning != known.agreed && known.seen == field.seen(sighting.row) {
        // An ID in it means another row now, which its column does not show.
        known.seen = Digest::default();
    }
    let was_waiting = matches!(known.held(), Some((Loss::Null(_), _)));
    let was_troubled = known.trouble.is_some();
    known.trouble.take_if(|trouble| trouble.0 == ProblemKind::Unreadable);
    let (earlier_claims, earlier_members) = (findings.claims.len(), findings.members.len());
    field::compare(sighting, field, known, reading, findings);
    findings.inexact.retain(|(property, _)| *property != field.property);

    if let Some((.., dating)) = findings.claims.split_off(earlier_claims).pop() {
        let excluded = difference
            .removed()
            .into_iter()
            .map(|key| (slot::member(&field.property, &key), Value::Null, dating));
        findings.members.extend(excluded);
        difference.include(set, difference.added(), dating, findings);
    } else if is_written && is_expected {
        read_back(sighting, set, known, &difference, findings);
    }
    let is_unsent = known.trouble().is_some_and(|(kind, _)| *kind != ProblemKind::Altered);
    if known.held().is_some() {
        hold(sighting, set, known, &mut members, difference, was_waiting, findings);
    } else if is_unsent {
        members.hold(difference.before);
    } else {
        members.hold(difference.after);
        members.waiting.clear();
        if known.trouble.is_none()
            && let Some(cause) = set.unreadable(&sighting.row[set.at])
        {
            known.note_trouble(
                ProblemKind::Unreadable,
                format!("{cause}; the set's other members are synced"),
            );
        }
        findings.has_missed_set |= was_troubled && known.trouble.is_none() && !is_written;
    }
    note_claims(&mut members, &findings.members[earlier_members..]);
    known.members = Some(members);
}

/// `difference` is between what morhub has written, and what the row has made of that.
fn read_back(
    sighting: &Sighting,
    set: SetField,
    known: &mut FieldShadow,
    difference: &Difference,
    findings: &mut Findings,
) {
    if !difference.removed().is_empty() {
        let message = format!(
            "{} took the write of the set, but holds {}; let it accept the members and retry this problem, or change them",
            sighting.table.name,
            excerpt(&set::of(difference.values.values().cloned()))
        );
        known.note_trouble(ProblemKind::Altered, message);
    } else if !sighting.occasion.is_looping() {
        // The application has added these in answer to the write, or just after it.
        claim_additions(sighting, set, known, difference, difference.added(), findings);
    }
}

/// A loss waits for the brake with the members that came together with it. Those that come later are edits of their own,
/// which a discard must not take away.
fn hold(
    sighting: &Sighting,
    set: SetField,
    known: &mut FieldShadow,
    members: &mut Members,
    difference: Difference,
    was_waiting: bool,
    findings: &mut Findings,
) {
    let mut later = Vec::new();
    if was_waiting {
        later.extend(difference.added().into_iter().filter(|key| !members.waiting.contains(*key)));
        claim_additions(sighting, set, known, &difference, later.clone(), findings);
    } else {
        members.waiting = difference.added().into_iter().cloned().collect();
    }
    let later = later.into_iter().map(|key| (key.clone(), difference.after[key]));
    members.hold(difference.before.clone().into_iter().chain(later).collect());
}

/// Notes the time of each of these claims on a set's members.
fn note_claims(members: &mut Members, claims: &[(String, Value, Dating)]) {
    for (name, member, Dating { origin, time }) in claims {
        let Some((_, key)) = slot::split_member(name).filter(|_| *origin == Origin::Edit) else { continue };
        if member.is_null() {
            members.gone.push(Gone { identity: key.to_owned(), time: *time, is_own: true, copy: None });
        } else {
            members.times.insert(key.to_owned(), time.0);
        }
    }
}

fn claim_additions(
    sighting: &Sighting,
    set: SetField,
    known: &mut FieldShadow,
    difference: &Difference,
    keys: Vec<&String>,
    findings: &mut Findings,
) {
    if !keys.is_empty() && set.field.claims && sighting.may_claim() {
        known.time = claim_time(None, known.time, sighting.now);
        difference.include(set, keys, Dating { origin: Origin::Edit, time: known.time }, findings);
    }
}
