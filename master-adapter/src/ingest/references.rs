//! Turns the references in a request into canonical IDs.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::rules::claim::{Claim, Claims};
use crate::rules::edit;
use crate::rules::record::Parked;
use morhub_schemas::config::By;
use morhub_schemas::document::Values;
use morhub_schemas::{NativeId, RecordId, Request, RequestUpdate, Value, slot, text_of};
use morhub_xref::part_of_row;

/// A record, and the part of it that was meant if it is merged.
type Parent = (RecordId, Option<RecordId>);

/// A request's claims with references made canonical, and the references for which that must wait.
pub fn claims(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    values: &Values,
) -> Result<(Claims, Vec<Parked>)> {
    let rules = intake.rules(&request.type_name);
    let now = intake.world.now();
    let mut claims = Claims::new();
    let mut parked = Vec::new();
    for (name, value) in values {
        let mut claim = edit::claim(rules, system, request, name, value.clone(), now);
        let all = rules.declared.property(name).map_or(&[][..], |property| property.kind.targets());
        if let (Some((set, key)), [target]) = (slot::split_member(name), all) {
            let Some(member) = member(intake, system, target, key, value)? else {
                if !value.is_null() {
                    parked.push(Parked {
                        property: name.clone(),
                        target: target.clone(),
                        claim,
                        beaten: false,
                    });
                }
                continue;
            };
            for (name, value) in member_slots(set, member, value) {
                if !value.is_null() {
                    claims.insert(name, Claim { value: member.0.into(), meant: member.1, ..claim.clone() });
                } else {
                    claims.entry(name).or_insert_with(|| claim.clone());
                }
            }
            continue;
        }
        if !all.is_empty() && !value.is_null() {
            let text = text_of(value);
            let mapped =
                intake.config.mapped_target(system, &request.type_name, name).map(|target| (target, &*text));
            let named =
                all.iter().find_map(|target| Some((target, text.strip_prefix(target)?.strip_prefix(':')?)));
            let only = if all.len() > 1 { mapped.or(named) } else { None };
            let (targets, row) =
                only.map_or((all, &*text), |(target, row)| (std::slice::from_ref(target), row));
            let mut found = Vec::new();
            for target in targets {
                found.extend(parent(intake, system, target, row)?.map(|parent| (target, parent)));
            }
            let target = found.first().map_or(&targets[0], |(target, _)| target);
            claim.target = (all.len() > 1).then(|| target.clone());
            let [(_, (parent, meant))] = found[..] else {
                parked.push(Parked { property: name.clone(), target: target.clone(), claim, beaten: false });
                continue;
            };
            claim.value = parent.into();
            claim.meant = meant;
        }
        claims.insert(name.clone(), claim);
    }
    Ok((claims, parked))
}

/// The record that a reference means. A program may also give the canonical ID that it has read in a UDM.
fn parent(intake: &Intake, system: &str, target: &str, row: &str) -> Result<Option<Parent>> {
    let canonical = RecordId::in_value(&row.into());
    let row = NativeId(row.to_owned());
    match (intake.store.links().current(system, target, &row)?, canonical) {
        (Some(id), _) => {
            let parts = intake.store.records().parts_of(id)?;
            Ok(Some((id, part_of_row(&parts, system, &row).map(|part| part.id))))
        }
        (None, Some(id)) => {
            let whole = intake.store.records().survivor(id)?.filter(|record| record.type_name == target);
            Ok(whole.map(|whole| (whole.id, (whole.id != id).then_some(id))))
        }
        (None, None) => Ok(None),
    }
}

/// The record that the key of a member means. One that is excluded, by a `value` of null, may have lost its row.
fn member(intake: &Intake, system: &str, target: &str, key: &str, value: &Value) -> Result<Option<Parent>> {
    let found = parent(intake, system, target, key)?;
    if found.is_some() || !value.is_null() {
        return Ok(found);
    }
    match intake.store.links().last(system, target, &NativeId(key.to_owned()))? {
        Some(former) => parent(intake, system, target, &former.to_string()),
        None => Ok(None),
    }
}

/// The canonical slots of a member, with their values. It is included under the part that was meant, and excluded as
/// the whole too.
fn member_slots(set: &str, (whole, meant): Parent, value: &Value) -> Vec<(String, Value)> {
    let slot = |id: RecordId| slot::member(set, &id.to_string());
    if value.is_null() {
        meant.into_iter().chain([whole]).map(|id| (slot(id), Value::Null)).collect()
    } else {
        vec![(slot(meant.unwrap_or(whole)), whole.into())]
    }
}

/// Puts a program's members under their canonical slots, as far as their rows are known.
pub fn resolve_members(intake: &Intake, update: &mut RequestUpdate) -> Result<()> {
    let declared = intake.rules(&update.type_name).declared;
    let RequestUpdate { system, changes, snapshot, .. } = update;
    for values in changes.iter_mut().chain(snapshot) {
        for (name, value) in Vec::from_iter(values.extract_if(.., |name, _| slot::is_member(name))) {
            let mut slots = vec![(name.clone(), value.clone())];
            if let Some((set, key)) = slot::split_member(&name)
                && let Some(target) = declared.property(&name).and_then(|property| property.kind.target())
                && let Some(member) = member(intake, system, target, key, &value)?
            {
                slots = member_slots(set, member, &value);
            }
            for (name, value) in slots {
                let known = values.entry(name).or_default();
                if !value.is_null() {
                    *known = value;
                }
            }
        }
    }
    Ok(())
}

/// Makes the keys that are records canonical, or says which is none. A deleted record's ledger can still close.
pub fn resolve_keys(intake: &Intake, update: &mut RequestUpdate) -> Result<Option<String>> {
    let declared = intake.rules(&update.type_name).declared;
    let RequestUpdate { system, changes, snapshot, expect, open, .. } = update;
    for values in changes.iter_mut().chain(snapshot).chain([expect, open]) {
        for (name, value) in std::mem::take(values) {
            let by = declared.property(&name).and_then(|property| property.by.as_ref());
            let (Some(By::Record(target)), (property, Some(key))) = (by, slot::split(&name)) else {
                values.insert(name, value);
                continue;
            };
            let former =
                intake.store.links().last(system, target, &NativeId(key.to_owned()))?.map(|id| (id, None));
            match parent(intake, system, target, key)?.or(former) {
                Some((id, _)) if value.is_null() || intake.store.records().get(id)?.is_alive() => {
                    values.insert(slot::keyed(property, &id.to_string()), value)
                }
                _ => return Ok(Some(format!("`{property}`: there is no {target} {key}"))),
            };
        }
    }
    Ok(None)
}
