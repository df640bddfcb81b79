//! What the store keeps beside a record that follows from its state: lookup keys and problems. Pure.

use crate::rules::claim::Rules;
use crate::rules::record::{Parked, Record};
use crate::rules::{conflict, quantity};
use morhub_schemas::config::By;
use morhub_schemas::{NativeId, Problem, ProblemKind, RecordId, Timestamp, slot};
use std::collections::{BTreeMap, BTreeSet};

/// The lookup key of the records that wait for a row. No name holds a space, and no match key does.
pub fn awaited_key(system: &str, type_name: &str, row: &NativeId) -> String {
    format!("{system} {type_name} {row}")
}

/// The lookup key of the record that has this reservation of this system.
pub fn reservation_key(system: &str, id: &str) -> String {
    format!(" hold {system} {id}")
}

/// The lookup key of the records whose `owner` is this record.
pub fn owned_key(owner: RecordId) -> String {
    format!(" owned {owner}")
}

/// The lookup key of the records that refer to this one, by a value or by a key of a property.
pub fn referrers_key(target: RecordId) -> String {
    format!(" to {target}")
}

/// Those keys for all that a record refers to.
pub fn reference_keys(record: &Record, rules: Rules) -> BTreeSet<String> {
    let mut targets = Vec::new();
    for (name, claim) in record.values().filter(|(_, claim)| !claim.value.is_null()) {
        let (name, key) = slot::split(name);
        let Some(property) = rules.declared.properties.get(name) else { continue };
        if property.kind.target().is_some() {
            targets.extend(RecordId::in_value(&claim.value));
        }
        if matches!(property.by, Some(By::Record(_))) {
            targets.extend(key.and_then(|key| key.parse::<RecordId>().ok()));
        }
    }
    targets.into_iter().map(referrers_key).collect()
}

#[derive(Default)]
pub struct Derived {
    pub lookup_keys: BTreeSet<String>,
    /// By system.
    pub problems: BTreeMap<String, Vec<Problem>>,
    pub alarm: Option<Timestamp>,
}

impl Derived {
    pub fn of(record: &Record, rules: Rules) -> Self {
        Self {
            lookup_keys: lookup_keys(record, rules),
            problems: problems(record, rules),
            alarm: quantity::alarm(record, rules),
        }
    }
}

/// The keys under which the store must find a record.
fn lookup_keys(record: &Record, rules: Rules) -> BTreeSet<String> {
    let matches = record.match_keys(rules);
    let awaited =
        record.parked.iter().map(|parked| awaited_key(&parked.claim.system, &parked.target, &parked.row()));
    let reservations = record.reservations.iter().map(|held| reservation_key(&held.system, &held.id));
    let others = awaited.chain(reservations).chain(record.owner(rules).map(owned_key));
    matches
        .into_iter()
        .map(|key| key.0)
        .chain(others)
        .chain(if rules.has_references() { reference_keys(record, rules) } else { BTreeSet::new() })
        .chain(record.erased.iter().flatten().cloned())
        .collect()
}

/// The problems that follow from a record's state, by system.
fn problems(record: &Record, rules: Rules) -> BTreeMap<String, Vec<Problem>> {
    let mut problems = BTreeMap::<String, Vec<Problem>>::new();
    let mut raise = |system: &String, kind, property, message| {
        let native_id = record.links.rows_in(system).first().cloned();
        problems.entry(system.clone()).or_default().push(Problem::new(kind, native_id, property, message));
    };
    for parked @ Parked { property, target, claim, .. } in
        record.parked.iter().filter(|parked| !parked.beaten)
    {
        let property = slot::field(property);
        let message = format!(
            "`{property}` refers to {target} {}, and {} has no such row, or has it outside `where`; add that row or change the reference",
            parked.row(),
            claim.system
        );
        raise(&claim.system, ProblemKind::Parent, Some(property.to_owned()), message);
    }
    for conflict in conflict::conflicts(record, rules) {
        raise(&conflict.system, ProblemKind::Conflict, Some(conflict.property), conflict.message);
    }
    for system in &record.spared {
        let message = "the row matches a deleted record; edit the row to bring the record back, or approve this \
                       problem to delete the row";
        raise(system, ProblemKind::Deleted, None, message.to_owned());
    }
    for (name, property) in &rules.declared.properties {
        if !record.is_alive() {
            break;
        }
        if let Some(floor) = quantity::shortage(record, name, property)
            && let Some(claim) = record.winner(name)
        {
            let message = format!(
                "`{name}` is below {floor}; the change has been counted, so add to it or count it again"
            );
            raise(&claim.system, ProblemKind::Minimum, Some(name.clone()), message);
        } else if !record.reservations.is_empty()
            && let Some(claim) = record.winner(name)
            && quantity::is_oversold(record, rules, name)
        {
            let message = format!(
                "`{name}` no longer covers its reservations; the change has been counted, so add to it or cancel one"
            );
            raise(&claim.system, ProblemKind::Minimum, Some(name.clone()), message);
        }
        if property.required
            && record.value(name).is_null()
            && record.parked.iter().all(|parked| parked.property != *name)
            && let Some((system, _)) = record.links.all().first()
        {
            let message = format!("`{name}` is required, and no system has set it; set it in one of them");
            raise(system, ProblemKind::Required, Some(name.clone()), message);
        }
    }
    for system in record.absences.keys() {
        let Some(absence) = record.absence_in(system).filter(|absence| absence.is_missed) else { continue };
        // With the version in it, an answer to it covers no later edit.
        let message = format!(
            "its row has gone while the system was uninstalled; approve this problem to delete the record, which \
             is at version {}, everywhere, or discard it to put a row back",
            record.version.number
        );
        let native_id = absence.rows.first().cloned();
        let problem = Problem::new(ProblemKind::Deleted, native_id, None, message);
        problems.entry(system.clone()).or_default().push(problem);
    }
    problems
}
