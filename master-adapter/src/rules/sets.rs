//! How claims on the members of a set come about: see [`morhub_schemas::set`]. Pure.
//!
//! A reference keeps its slot when its record is merged into another, so that an unmerge can give it back. One member may
//! therefore be the value of several slots.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::Record;
use morhub_schemas::config::Type;
use morhub_schemas::document::Values;
use morhub_schemas::{Digest, Offset, Origin, Request, RequestUpdate, Value, set, slot, text_of};
use std::collections::{BTreeMap, BTreeSet};

/// Those of some slots that are members of a set.
pub fn slots_of<'m, T>(
    slots: &'m BTreeMap<String, T>,
    set: &str,
) -> impl Iterator<Item = (&'m String, &'m T)> + use<'m, T> {
    let start = slot::member(set, "");
    slots.range(start.clone()..).take_while(move |(name, _)| name.starts_with(&start))
}

/// The set that some claims make.
pub fn claimed(claims: &Claims, set: &str) -> Value {
    set::of(slots_of(claims, set).map(|(_, claim)| claim.value.clone()))
}

impl Record {
    /// The winners on a set's slots, with their holders. Those of null are of former members.
    pub fn member_winners(&self, set: &str) -> impl Iterator<Item = (&String, &(Claim, Offset))> + use<'_> {
        slots_of(&self.winners, set)
    }

    pub fn set(&self, set: &str) -> Value {
        set::of(self.member_winners(set).map(|(_, (claim, _))| claim.value.clone()))
    }

    /// The value of a slot, or of a whole set.
    pub fn whole(&self, declared: &Type, name: &str) -> Value {
        if declared.is_set(name) { self.set(name) } else { self.value(name).clone() }
    }

    /// The sets that have claims.
    pub fn set_names(&self) -> BTreeSet<&str> {
        self.winners.keys().filter_map(|name| Some(slot::split_member(name)?.0)).collect()
    }
}

/// Turns each set that a program gives whole into an exclusion of what it lacks. That is measured against `base` if there
/// is one, for a snapshot against the program's last word, and else against the record.
pub fn exclude_missing(
    rules: Rules,
    update: &mut RequestUpdate,
    record: Option<&Record>,
    base: Option<&Record>,
) {
    let is_snapshot = update.snapshot.is_some();
    let Some(values) = update.changes.as_mut().or(update.snapshot.as_mut()) else { return };
    let wholes = Vec::from_iter(values.extract_if(.., |name, _| rules.declared.is_set(name)));
    let Some(record) = record else { return };
    for (set, _) in wholes {
        let given = BTreeSet::from_iter(slots_of(values, &set).map(|(_, member)| text_of(member)));
        let is_missing = |claim: &Claim| !claim.value.is_null() && !given.contains(&text_of(&claim.value));
        let mut missing = Vec::new();
        if is_snapshot && base.is_none() {
            let said = record.said.get(&update.system).into_iter().flat_map(|said| slots_of(said, &set));
            let was_member = |(_, (word, _)): &(&String, &(Digest, _))| *word != Digest::of(&Value::Null);
            missing.extend(said.filter(was_member).map(|(name, _)| name));
        } else {
            let winners = base.unwrap_or(record).member_winners(&set);
            missing.extend(winners.filter(|(_, (claim, _))| is_missing(claim)).map(|(name, _)| name));
            let waiting = record.parked.iter().filter(|parked| {
                base.is_none() && parked.claim.system == update.system && slot::field(&parked.property) == set
            });
            missing.extend(waiting.map(|parked| &parked.property));
        }
        if let Some(base) = base.filter(|_| !is_snapshot) {
            drop_members(values, &set, &base.set(&set));
        }
        for name in missing {
            values.entry(name.clone()).or_default();
        }
    }
}

fn drop_members(values: &mut Values, set: &str, members: &Value) {
    let members = BTreeSet::from_iter(set::members(members).iter().map(text_of));
    values.retain(|name, value| slot::field(name) != set || !members.contains(&text_of(value)));
}

/// Makes each exclusion reach all the slots of its member, unless the same claims include that.
pub fn spread_exclusions(rules: Rules, record: &Record, claims: &mut Claims) {
    let excludes = |name: &String, claim: &mut Claim| slot::is_member(name) && claim.value.is_null();
    let exclusions = Vec::from_iter(claims.extract_if(.., excludes));
    for exclusions in exclusions.chunk_by(|(a, _), (b, _)| slot::field(a) == slot::field(b)) {
        let set = slot::field(&exclusions[0].0);
        let Some(property) = rules.declared.properties.get(set) else { continue };
        let home = |member: &Value| set::slot(set, &property.kind, member);
        let included = BTreeSet::from_iter(slots_of(claims, set).map(|(_, claim)| home(&claim.value)));
        let mut slots = BTreeMap::<String, Vec<&String>>::new();
        for (name, (claim, _)) in record.member_winners(set).filter(|(_, (claim, _))| !claim.value.is_null())
        {
            slots.entry(home(&claim.value)).or_default().push(name);
        }
        for (name, claim) in exclusions {
            let member =
                Some(record.value(name)).filter(|member| !member.is_null()).map_or(name.clone(), home);
            if !included.contains(&member) {
                for name in slots.get(&member).into_iter().flatten().copied().chain([name]) {
                    claims.entry(name.clone()).or_insert_with(|| claim.clone());
                }
            }
        }
    }
}

/// A member that still waits for its row is excluded under the name that it waits with.
pub fn cancel_parked(record: &mut Record, system: &str, request: &Request) {
    let is_excluded =
        |name: &str| slot::is_member(name) && request.changes.get(name).is_some_and(Value::is_null);
    record.parked.retain(|parked| parked.claim.system != system || !is_excluded(&parked.property));
}

/// The claims that make a slot refer to another record than `old` does. An unmerge may leave the former record a member
/// in its own right, so the slot that has that one's name is freed.
pub fn repointed(name: &str, old: &Claim, new: Claim) -> Vec<(String, Claim)> {
    match slot::split_member(name) {
        Some((set, key))
            if key == text_of(&old.value) && new.meant.is_none_or(|meant| meant.to_string() != key) =>
        {
            let freed = Claim { value: Value::Null, origin: Origin::Edit, meant: None, ..old.clone() };
            vec![(name.to_owned(), freed), (slot::member(set, &text_of(&new.value)), new)]
        }
        _ => vec![(name.to_owned(), new)],
    }
}
