//! Edits whose order cannot be known. An edit that only a poll found was made somewhere between two looks, and may
//! be older than what it has beaten. The winner flows as ever, and the record keeps the loser for a person to judge.
//! Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::deletion;
use crate::rules::record::{Entry, Record};
use crate::rules::withdrawal::Stated;
use morhub_schemas::{DELETED, MASTER, Offset, Origin, Timestamp, Value, excerpt, is_default, slot};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A claim that has lost, and may in truth be the later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rival {
    pub property: String,
    pub claim: Claim,
    /// No edit from elsewhere ends it: it was made while its system was uninstalled, or has outlasted a restore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_lasting: bool,
}

impl Rival {
    /// Whether there is nothing left to ask once `winner` has taken the place of `before`.
    pub fn ends_with(&self, before: Option<&Claim>, winner: &Claim) -> bool {
        if self.is_lasting {
            // After a restore its own edit may come back before the one that has beaten it.
            self.claim.add.is_none() && self.claim.value == winner.value && !self.claim.is_same_edit(winner)
        } else {
            !before.is_some_and(|before| before.is_same_edit(winner))
        }
    }
}

/// One question for a person.
pub struct Conflict {
    /// The system that has lost.
    pub system: String,
    pub property: String,
    pub message: String,
}

impl Claim {
    fn earliest(&self) -> Timestamp {
        self.unseen_since.map_or(self.time, |look| look.plus(1).min(self.time))
    }

    /// Whether either of two systems' edits may be the later.
    fn is_unordered_with(&self, other: &Self) -> bool {
        self.system != other.system
            && self.origin == Origin::Edit
            && other.origin == Origin::Edit
            && (self.unseen_since.is_some() || other.unseen_since.is_some())
            && self.earliest() <= other.time
            && other.earliest() <= self.time
    }

    /// Where and when it was made.
    fn circumstances(&self) -> String {
        match self.unseen_since {
            None => format!("in {} at {}", self.system, self.time),
            Some(Timestamp::NEVER) => format!("in {} before {}", self.system, self.time),
            Some(look) => format!("in {} between {look} and {}", self.system, self.time),
        }
    }
}

/// Says what a slot holds. Where that excludes a member, the `other` value names it.
fn setting(name: &str, value: &Value, other: &Value) -> String {
    match slot::split_member(name) {
        None => format!("`{name}` = {}", excerpt(value)),
        Some((set, _)) if !value.is_null() => format!("`{set}` with {}", excerpt(value)),
        Some((set, _)) if !other.is_null() => format!("`{set}` without {}", excerpt(other)),
        Some((set, _)) => format!("`{set}` without one of its members"),
    }
}

/// Whether a claim is dated at its source, and counts as an edit there.
fn has_source_time(rules: Rules, name: &str) -> bool {
    rules.declared.property(name).is_some_and(|property| !property.sum && property.ledger.is_none())
}

/// Whether the order of its edits is all that decides a property.
fn goes_by_order(rules: Rules, name: &str) -> bool {
    has_source_time(rules, name)
        && rules.declared.property(name).is_some_and(|property| property.priority.is_empty())
}

/// Whether two properties win and lose together.
pub fn go_together(rules: Rules, one: &str, other: &str) -> bool {
    let group = |name| rules.declared.property(name).and_then(|property| property.group.as_ref());
    one == other || (group(one).is_some() && group(one) == group(other))
}

/// Those of the losers that may be the last edit of all, and have another value than the winner.
fn rivals_of<'a>(winner: &Claim, losers: &'a [Claim]) -> Vec<&'a Claim> {
    let mut rivals = Vec::new();
    for loser in losers {
        let is_outdated =
            losers.iter().any(|other| other.time > loser.time && !other.is_unordered_with(loser));
        if loser.value != winner.value && loser.is_unordered_with(winner) && !is_outdated {
            rivals.push(loser);
        }
    }
    rivals
}

/// The application's edit that a claim repeats, if it is one of [`switching_claims`]. Those are the master's,
/// and are dated just after another edit. `history` is the record's claims, oldest first.
pub fn approved_edit<'a>(history: &[Stated<'a>], (offset, name, claim): &Stated) -> Option<Stated<'a>> {
    if claim.system != MASTER || claim.origin != Origin::Edit {
        return None;
    }
    let earlier = history.iter().filter(|(at, _, other)| at < offset && other.origin == Origin::Edit);
    if !earlier.clone().any(|(_, _, other)| other.time.plus(1) == claim.time) {
        return None;
    }
    let is_repeated =
        |(_, other, edit): &&Stated| other == name && edit.system != MASTER && edit.value == claim.value;
    earlier.rev().find(is_repeated).copied()
}

/// Like [`Record::revise`], for claims that have just been made: it also notes those that are in conflict.
pub fn take_edits(
    record: &mut Record,
    rules: Rules,
    claims: Claims,
    offset: Offset,
    now: Timestamp,
) -> Entry {
    let mut contests = BTreeMap::new();
    for (name, claim) in &claims {
        if let Some(contenders) = contenders(record, rules, name, claim) {
            contests.insert(name.clone(), contenders);
        }
        // A system's own next edit is surely the later, unless both add to a quantity.
        record.rivals.retain(|rival| {
            let is_own = rival.property == *name && rival.claim.system == claim.system;
            !(rival.is_lasting && is_own && rival.claim.add.is_none() && claim.edited() > rival.claim.time)
        });
        if claim.is_unwatched && !claim.void {
            record.rivals.push(Rival { property: name.clone(), claim: claim.clone(), is_lasting: true });
        }
    }
    let was_deleted = record.version.deleted;
    let entry = record.revise(rules, claims, offset, now);
    for (name, contenders) in contests {
        keep_rivals(record, &name, contenders);
    }
    if entry.won.contains_key(DELETED) && was_deleted == record.version.deleted {
        record.doubts_delete = false;
    }
    if let Some((name, _)) = edit_against_delete(record, rules) {
        let is_new_delete = entry.won.contains_key(DELETED) && !was_deleted;
        record.doubts_delete |= is_new_delete || entry.won.contains_key(name);
    }
    entry
}

/// The claims on a property among which a new one may cause a conflict, or end one.
fn contenders(record: &Record, rules: Rules, name: &str, claim: &Claim) -> Option<Vec<Claim>> {
    let holder = record.winner(name)?;
    if claim.unseen_since.is_none() && holder.unseen_since.is_none() && record.rivals.is_empty() {
        return None;
    }
    if claim.origin != Origin::Edit || !goes_by_order(rules, name) {
        return None;
    }
    let mut contenders = vec![holder.clone(), rules.resolve(name, claim, None)?];
    let rivals = record.rivals.iter().filter(|rival| rival.property == name && !rival.is_lasting);
    contenders.extend(rivals.map(|rival| rival.claim.clone()));
    Some(contenders)
}

fn keep_rivals(record: &mut Record, name: &str, mut contenders: Vec<Claim>) {
    record.rivals.retain(|rival| rival.property != name || rival.is_lasting);
    let Some(winner) = record.winner(name).cloned() else { return };
    contenders.retain(|claim| *claim != winner);
    for claim in rivals_of(&winner, &contenders) {
        record.rivals.push(Rival { property: name.to_owned(), claim: claim.clone(), is_lasting: false });
    }
}

/// An edit on whose order with the newest delete it depends whether the record is deleted.
pub fn edit_against_delete<'r>(record: &'r Record, rules: Rules) -> Option<(&'r String, &'r Claim)> {
    let delete = record.winner(DELETED)?;
    if record.merged_into.is_some() || record.restored >= delete.time {
        return None;
    }
    let mut found = None;
    for (name, edit) in record.values() {
        if has_source_time(rules, name) && edit.is_unordered_with(delete) {
            found = found.or(Some((name, edit)));
        } else if edit.edited() >= delete.time {
            return None;
        }
    }
    found
}

/// The rivals that there is still something to ask about, each with the winner.
fn open_rivals<'r>(record: &'r Record, rules: Rules) -> Vec<(&'r Rival, &'r Claim)> {
    let mut open = Vec::new();
    for rival in &record.rivals {
        if let Some(winner) = record.winner(&rival.property)
            && record.is_alive()
            && (rival.is_lasting || goes_by_order(rules, &rival.property))
            && (winner.value != rival.claim.value || rival.claim.add.is_some())
        {
            open.push((rival, winner));
        }
    }
    open
}

pub fn conflicts(record: &Record, rules: Rules) -> Vec<Conflict> {
    let mut conflicts = Vec::from_iter(delete_conflict(record, rules));
    let mut open = open_rivals(record, rules);
    while let Some(&(first, winner)) = open.first() {
        let mut standing = Vec::new();
        let mut beaten = Vec::new();
        for (rival, winner) in open.extract_if(.., |(rival, _)| {
            rival.claim.system == first.claim.system && go_together(rules, &rival.property, &first.property)
        }) {
            standing.push(setting(&rival.property, &winner.value, &rival.claim.value));
            beaten.push(setting(&rival.property, &rival.claim.value, &winner.value));
        }
        let standing = standing.join(", ");
        let beaten = beaten.join(", ");
        let message = match &first.claim.add {
            // The total is not shown, or the problem would get a new ID with every sale.
            Some(change) => format!(
                "the row changed by {change} to {beaten} while the system was uninstalled, which has not been \
                 counted; approve this problem to add that change to the total, or discard it"
            ),
            None if first.claim.is_unwatched => format!(
                "the row changed to {beaten} while the system was uninstalled, and the record has {standing}; \
                 approve this problem to take what the row had, or discard it to keep what the record has"
            ),
            None => format!(
                "{standing} was set {}, and {beaten} {}, so either may be the later; discard this problem to keep \
                 the first, or approve it to take the second",
                winner.circumstances(),
                first.claim.circumstances(),
            ),
        };
        let system = first.claim.system.clone();
        conflicts.push(Conflict { system, property: first.property.clone(), message });
    }
    conflicts
}

fn delete_conflict(record: &Record, rules: Rules) -> Option<Conflict> {
    if !record.doubts_delete {
        return None;
    }
    let (name, edit) = edit_against_delete(record, rules)?;
    let delete = record.winner(DELETED)?;
    let (loser, answers) = if record.version.deleted {
        (edit, "discard this problem to leave the record deleted, or approve it to bring the record back")
    } else {
        (delete, "discard this problem to keep the record, or approve it to delete the record")
    };
    let message = format!(
        "the record was deleted {}, and {} was set {}, so either may be the later; {answers}",
        delete.circumstances(),
        setting(name, &edit.value, &Value::Null),
        edit.circumstances(),
    );
    Some(Conflict { system: loser.system.clone(), property: DELETED.to_owned(), message })
}

/// The claims that put the loser of a conflict in front. They are dated just after the winner, and not now, so
/// that an edit which has been made since and has yet to arrive still beats them.
pub fn switching_claims(record: &Record, rules: Rules, system: &str, property: &str) -> Claims {
    if property == DELETED {
        return if record.version.deleted {
            deletion::bring_back(record)
        } else {
            deletion::delete(deletion::just_after(record))
        };
    }
    let members = Vec::from_iter(record.values().filter(|(name, _)| go_together(rules, name, property)));
    let time = members.iter().map(|(_, winner)| winner.edited()).max().unwrap_or_default().plus(1);
    // What was changed unwatched has never counted, and now becomes its system's edit, which an undo can withdraw.
    let unwatched = record
        .rivals
        .iter()
        .find(|rival| rival.claim.is_unwatched && rival.claim.system == system && rival.property == property);
    let (author, time, via) =
        unwatched.map_or((MASTER, time, None), |rival| (system, time.max(rival.claim.time), rival.claim.via));
    let mut claims = Claims::new();
    for (name, winner) in members {
        let rival =
            record.rivals.iter().find(|rival| rival.property == *name && rival.claim.system == system);
        let Claim { value, meant, target, .. } = rival.map_or(winner, |rival| &rival.claim).clone();
        let add = rival.and_then(|rival| rival.claim.add.clone());
        claims.insert(
            name.clone(),
            Claim { meant, target, add, via, ..Claim::new(author, value, time, Origin::Edit) },
        );
    }
    claims
}

pub fn close_conflict(record: &mut Record, rules: Rules, system: &str, property: &str) {
    if property == DELETED {
        record.doubts_delete = false;
    }
    record
        .rivals
        .retain(|rival| rival.claim.system != system || !go_together(rules, &rival.property, property));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::{claim, config};

    /// A system, a property, its value, the last look if nothing dated it, and its time.
    type Edit = (&'static str, &'static str, i64, Option<i64>, i64);

    /// The conflicts that are left, each as its loser and property.
    fn conflicts_after(edits: &[Edit]) -> Vec<String> {
        let config = config();
        let rules = Rules::of(&config, "customer");
        let (mut record, _) = crate::rules::record::tests::play(&[("phone", 1, "first")]);
        for (&(system, property, value, look, time), offset) in edits.iter().zip(2..) {
            let edit =
                Claim { unseen_since: look.map(Timestamp), ..claim(system, Origin::Edit, time, value) };
            take_edits(
                &mut record,
                rules,
                [(property.to_owned(), edit)].into(),
                Offset(offset),
                Timestamp(1000),
            );
        }
        conflicts(&record, rules).iter().map(|one| format!("{} {}", one.system, one.property)).collect()
    }

    #[test]
    fn only_an_unknown_order_of_different_values_is_a_conflict() {
        let polled = |property| ("crm", property, 1, Some(10), 20);
        let cases: &[(Edit, Edit, &[&str])] = &[
            (polled("city"), ("billing", "city", 2, None, 15), &["billing city"]),
            (polled("city"), ("billing", "city", 2, Some(15), 25), &["crm city"]),
            (polled("city"), ("billing", "city", 1, None, 15), &[]),
            (polled("city"), ("billing", "city", 2, None, 10), &[]),
            (polled("city"), ("billing", "city", 2, None, 21), &[]),
            (polled("city"), ("billing", "city", 2, Some(20), 25), &[]),
            (polled("city"), ("billing", "phone", 2, None, 15), &[]),
            (polled("stock"), ("billing", "stock", 2, None, 15), &[]),
            (polled("credit"), ("billing", "credit", 2, None, 15), &[]),
            (polled(DELETED), ("billing", "city", 2, None, 15), &["billing deleted"]),
            (polled(DELETED), ("billing", "city", 2, None, 5), &[]),
            (polled(DELETED), ("billing", "city", 2, None, 25), &[]),
            (polled("city"), ("billing", DELETED, 1, None, 15), &["billing deleted"]),
            (polled("city"), ("billing", DELETED, 1, None, 25), &[]),
        ];
        for &(one, other, expected) in cases {
            assert_eq!(conflicts_after(&[one, other]), expected, "{one:?} {other:?}");
            assert_eq!(conflicts_after(&[other, one]), expected, "{other:?} {one:?}");
        }
    }

    #[test]
    fn a_later_edit_ends_a_conflict() {
        let polled = ("crm", "city", 1, Some(10), 20);
        let logged = ("billing", "city", 2, None, 15);
        for later in [
            ("crm", "city", 3, Some(20), 30),
            ("billing", "city", 3, None, 30),
            ("billing", "city", 1, None, 16),
        ] {
            assert_eq!(conflicts_after(&[polled, logged, later]), [""; 0], "{later:?}");
        }
        let delete = ("billing", DELETED, 1, None, 15);
        assert_eq!(conflicts_after(&[polled, delete, ("billing", "phone", 3, None, 30)]), [""; 0]);
    }
}
