//! A record's values as a function of its history: under other rules, or with some claims taken back. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::{Entry, Record};
use morhub_schemas::wire::Window;
use morhub_schemas::{DELETED, Offset, Origin, Timestamp};
use std::collections::BTreeSet;

/// A claim, with its entry and its property.
pub type Stated<'a> = (Offset, &'a String, &'a Claim);

/// Every claim that has been made, oldest first.
pub fn stated(entries: &[Entry]) -> impl Iterator<Item = Stated<'_>> {
    entries.iter().flat_map(|entry| {
        // What a restating entry has as won is older claims, which have been stated already.
        let won = if entry.restated { Default::default() } else { entry.won.iter() };
        won.chain(&entry.lost).map(|(name, claim)| (entry.offset, name, claim))
    })
}

/// The claims that still count, oldest first.
pub fn standing(entries: &[Entry]) -> Vec<Stated<'_>> {
    let withdrawn =
        BTreeSet::from_iter(entries.iter().flat_map(|entry| &entry.withdrawn).map(|(at, name)| (*at, name)));
    stated(entries).filter(|(at, name, _)| !withdrawn.contains(&(*at, *name))).collect()
}

pub fn winners(rules: Rules, claims: &[Stated]) -> Claims {
    let mut winners = Claims::new();
    for (_, property, claim) in claims {
        if let Some(claim) = rules.resolve(property, claim, winners.get(*property)) {
            winners.insert((*property).clone(), claim);
        }
    }
    winners
}

/// Takes `gone` out of a record, whose other claims are `kept`, as the log entry at `offset`.
pub fn withdraw(
    record: &mut Record,
    rules: Rules,
    gone: &[Stated],
    kept: &[Stated],
    offset: Offset,
    now: Timestamp,
) -> Entry {
    let edited = |(_, name, claim): &Stated| match name.as_str() {
        DELETED if !claim.restores(name) => Timestamp::NEVER,
        _ => claim.edited().min(claim.made_at()),
    };
    if gone.iter().any(|claim| edited(claim) == record.edited) {
        record.edited = kept.iter().map(edited).max().unwrap_or_default();
    }
    record.rivals.retain(|rival| {
        !gone.iter().any(|(_, name, claim)| **name == rival.property && claim.is_same_edit(&rival.claim))
    });
    let mut entry = Entry { won: winners(rules, kept), ..Entry::default() };
    let orphaned = record.values().filter(|(name, _)| !entry.won.contains_key(*name));
    entry.lost = orphaned.map(|(name, _)| (name.clone(), Claim::blank())).collect();
    entry.won.extend(entry.lost.clone());
    entry.withdrawn = gone.iter().map(|(at, name, _)| (*at, (*name).clone())).collect();
    record.restate(rules, entry, offset, now)
}

/// Whether an undo of this window takes a claim back.
pub fn covers(window: &Window, type_name: &str, (_, property, claim): &Stated) -> bool {
    claim.system == window.system
        && claim.origin == Origin::Edit
        && (window.since..=window.until).contains(&claim.made_at())
        && window.concerns(type_name, property)
}
