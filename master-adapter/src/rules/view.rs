//! What one system's feed has of a record. Pure.

use crate::rules::quantity;
use crate::rules::record::Record;
use morhub_schemas::config::{Config, Map};
use morhub_schemas::wire::{FeedRecord, Winner};
use morhub_schemas::{Offset, Sequence, Timestamp, Value, set, size_of_value, slot, text_of};
use std::collections::{BTreeMap, BTreeSet};

/// The properties of one type that a system's feed carries.
pub struct Wants {
    all: Vec<String>,
    /// Those of them that its expressions use. Writing any field may need them.
    operands: BTreeSet<String>,
}

impl Wants {
    pub fn of(map: &Map) -> Self {
        Self { all: map.wants(), operands: map.operands() }
    }

    /// Whether a winner that the entry at `holder` has made is sent, provided that its property is wanted at all.
    fn takes(&self, extent: Extent, slot: &str, holder: Offset) -> bool {
        extent.covers(holder) || self.operands.contains(slot)
    }

    /// Whether [`view`] may need such a winner. A set is sent whole if any of its members is.
    pub fn needs(&self, extent: Extent, slot: &str, holder: Offset) -> bool {
        slot::is_member(slot) || self.takes(extent, slot, holder)
    }

    /// About how many bytes they take in a message.
    pub fn bytes_in(&self, record: &Record) -> usize {
        let wanted =
            record.values().filter(|(name, _)| self.all.iter().any(|other| other == slot::field(name)));
        wanted.map(|(_, claim)| size_of_value(&claim.value)).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Whole,
    /// The system has had the claims up to this offset of the log.
    ChangesAfter(Offset),
    /// No property of a deleted record is applied, and a record that comes back is sent whole.
    Deletion,
}

impl Extent {
    /// How much a system needs of a record. `caught_up_to` is the system's place in the log, if each of the record's entries
    /// after that [is of a plain edit](super::revision::Audience::is_of_plain_edit). The changes are then enough, provided
    /// that the system has exactly one row of the record.
    pub fn needed(record: &Record, system: &str, caught_up_to: Option<Offset>) -> Self {
        let is_in_step =
            record.is_alive() && record.links.rows_in(system).len() == 1 && record.parked.is_empty();
        match caught_up_to {
            _ if record.version.deleted && record.merged_into.is_none() => Self::Deletion,
            Some(since) if is_in_step => Self::ChangesAfter(since),
            _ => Self::Whole,
        }
    }

    /// Whether it takes in a claim that the entry at `holder` has made the winner.
    fn covers(self, holder: Offset) -> bool {
        match self {
            Self::Whole => true,
            Self::ChangesAfter(since) => holder > since,
            Self::Deletion => false,
        }
    }
}

/// A set as one winner, if any of its members is to be sent.
fn set_winner(record: &Record, name: &str, wants: &Wants, extent: Extent) -> Option<Winner> {
    let winners = || record.member_winners(name).map(|(_, winner)| winner);
    let newest = winners().map(|(claim, _)| claim).max_by_key(|claim| claim.edited())?;
    let is_taken = winners().any(|(_, holder)| wants.takes(extent, name, *holder));
    if !is_taken {
        return None;
    }
    let value = record.set(name);
    let mut member_times = Vec::new();
    if newest.edited() > Timestamp::NEVER {
        let mut times = BTreeMap::new();
        for (claim, _) in winners().filter(|(claim, _)| !claim.value.is_null()) {
            let time = times.entry(text_of(&claim.value)).or_default();
            *time = claim.edited().0.max(*time);
        }
        member_times.extend(set::members(&value).iter().map(|member| times[&text_of(member)]));
    }
    Some(Winner { value, time: newest.edited(), hops: newest.hops, counted: None, member_times })
}

pub fn view(config: &Config, record: Record, system: &str, wants: &Wants, extent: Extent) -> FeedRecord {
    let mut properties = BTreeMap::new();
    for name in &wants.all {
        let Some((claim, holder)) = record.winners.get(name) else {
            if config.types.get(&record.type_name).is_some_and(|declared| declared.is_set(name)) {
                properties.extend(set_winner(&record, name, wants, extent).map(|set| (name.clone(), set)));
            }
            continue;
        };
        if !wants.takes(extent, name, *holder) {
            continue;
        }
        // A column that points at one type shows nothing of a reference to another.
        let mapped =
            claim.target.as_ref().and_then(|_| config.mapped_target(system, &record.type_name, name));
        let value = if mapped.is_none_or(|mapped| Some(mapped) == claim.target.as_ref()) {
            claim.value.clone()
        } else {
            Value::Null
        };
        let counted = quantity::counted(&record, name, system).map(Box::new);
        properties.insert(
            name.clone(),
            Winner { time: claim.edited(), hops: claim.hops, value, counted, member_times: Vec::new() },
        );
    }
    let parked = record.parked.iter().filter(|parked| parked.claim.system == system && !parked.beaten);
    FeedRecord {
        id: record.id,
        ack: Sequence::default(),
        deleted: record.version.deleted && record.merged_into.is_none(),
        erased: record.erased.is_some(),
        erased_keys: record.erased.iter().flatten().cloned().collect(),
        withheld: record.merged_into.is_some()
            || record.absence_in(system).is_some()
            || record.spared.iter().chain(&record.left).any(|other| other == system),
        results: Vec::new(),
        restored: record.restored,
        gone: record.gone(),
        is_partial: matches!(extent, Extent::ChangesAfter(_)),
        properties,
        parked: parked.map(|parked| parked.property.clone()).collect(),
        links: record.links.rows_in(system).to_vec(),
        placement: record.placement,
        type_name: record.type_name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::config;
    use crate::rules::record::tests::play;
    use morhub_schemas::{DELETED, NativeId};

    #[test]
    fn a_system_gets_the_properties_that_it_may_have_to_write() {
        let edits = [("phone", 10, "a"), ("city", 20, "b"), (DELETED, 30, "")];
        for (case, edits, rows, since, operand, expected) in [
            ("one edit is new", &edits[..2], 1, 1, None, "city"),
            ("both are", &edits[..2], 1, 0, None, "city phone"),
            ("an expression uses the other", &edits[..2], 1, 1, Some("phone"), "city phone"),
            ("it has no row", &edits[..2], 0, 1, None, "city phone"),
            ("it has two", &edits[..2], 2, 1, None, "city phone"),
            ("the record is deleted", &edits[..], 1, 1, None, ""),
        ] {
            let (mut record, _) = play(edits);
            for row in 0..rows {
                record.links.open("billing", &NativeId(row.to_string()));
            }
            let operands = operand.into_iter().map(str::to_owned).collect();
            let wants = Wants { all: vec!["city".into(), "phone".into()], operands };
            let extent = Extent::needed(&record, "billing", Some(Offset(since)));
            let seen = view(&config(), record, "billing", &wants, extent);
            assert_eq!(Vec::from_iter(seen.properties.into_keys()).join(" "), expected, "{case}");
        }
    }
}
