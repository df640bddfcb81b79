//! Reads a record's log entries as a list of claims, with the period of each. Pure.

use crate::rules::claim::{Claim, Rules};
use crate::rules::record::{Entry, Record};
use morhub_schemas::{Amount, DELETED, Origin, Timestamp, Value, slot};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct HistoryLine {
    pub property: String,
    pub value: Value,
    /// For a set: whether the claim puts `value` into it, or takes that out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub included: Option<bool>,
    /// What it added to a quantity, which `value` is the total of.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub add: Option<Amount>,
    pub system: String,
    pub origin: Origin,
    /// When it was claimed, at its source.
    pub time: Timestamp,
    /// When the claim that next outranks it was made.
    pub end_time: Option<Timestamp>,
    /// Whether it is the value now.
    pub won: bool,
    /// Why the value stands against this claim; or if this is the value, against the next strongest.
    pub why: Option<String>,
    /// An undo or an unmerge has taken it back.
    pub withdrawn: bool,
    /// The first and last millisecond, in the master's time, in which it was the value.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

type Period = (Option<Timestamp>, Option<Timestamp>);

/// Every claim, by property and weakest first. `entries` are oldest first.
pub fn lines(rules: Rules, record: &Record, entries: Vec<Entry>) -> Vec<HistoryLine> {
    let mut properties = BTreeMap::<String, Vec<(Claim, Period, bool)>>::new();
    let withdrawn = BTreeSet::from_iter(entries.iter().flat_map(|entry| entry.withdrawn.clone()));
    // Where each property's open period is in its list.
    let mut open = BTreeMap::<String, usize>::new();
    let mut deleted = false;
    for entry in entries {
        let ended = entry.published.as_ref().map_or(&[][..], |published| &published.version.changed);
        deleted = entry.published.as_ref().map_or(deleted, |published| published.version.deleted);
        let revived = (!deleted).then_some(DELETED);
        for property in entry.won.keys().chain(ended).map(String::as_str).chain(revived) {
            if let (Some(at), Some(claims)) = (open.remove(property), properties.get_mut(property)) {
                claims[at].1.1 = Some(entry.at.plus(-1));
            }
        }
        let is_withdrawn = |property: &String| withdrawn.contains(&(entry.offset, property.clone()));
        for (property, claim) in entry.won {
            let claims = properties.entry(property.clone()).or_default();
            // A delete that is older than an edit is the newest delete, but was never in force.
            let gone = is_withdrawn(&property);
            let in_force = property != DELETED || deleted;
            if in_force {
                open.insert(property, claims.len());
            }
            claims.push((claim, (in_force.then_some(entry.at), None), gone));
        }
        if entry.restated {
            continue;
        }
        for (property, claim) in entry.lost {
            let gone = is_withdrawn(&property);
            properties.entry(property).or_default().push((claim, (None, None), gone));
        }
    }
    let mut lines = Vec::new();
    for (property, mut claims) in properties {
        if !slot::is_reserved(&property) {
            claims.sort_by(|(a, ..), (b, ..)| {
                let counts = |claim: &Claim| !claim.void && !claim.is_unwatched;
                (counts(a), rules.rank(&property, a)).cmp(&(counts(b), rules.rank(&property, b)))
            });
        }
        let next_times =
            Vec::from_iter(claims.iter().skip(1).map(|(claim, ..)| Some(claim.made_at())).chain([None]));
        let winner = if property == DELETED { None } else { record.winner(&property) };
        let is_value = |(from, to): Period| from.is_some() && to.is_none();
        let rival =
            claims.iter().rfind(|(claim, period, gone)| !is_value(*period) && !gone && Some(claim) != winner);
        let rival = rival.map(|(claim, ..)| claim.clone());
        let values = claims.iter().map(|(claim, ..)| &claim.value);
        let member = values.rev().find(|value| !value.is_null()).cloned().unwrap_or_default();
        for ((claim, (from, to), withdrawn), next) in claims.into_iter().zip(next_times) {
            let won = is_value((from, to));
            let loser = if won {
                rival.as_ref()
            } else {
                Some(&claim).filter(|claim| !withdrawn && Some(*claim) != winner)
            };
            let why = winner.zip(loser).map(|(winner, loser)| rules.reason(&property, winner, loser));
            let revival = (property == DELETED && !won).then_some(record.edited);
            let time = claim.made_at();
            let end_time = next.or(revival).map(|next| next.max(time));
            let Claim { value, add, system, origin, .. } = claim;
            let included = slot::is_member(&property).then_some(!value.is_null());
            lines.push(HistoryLine {
                property: slot::field(&property).to_owned(),
                value: if included == Some(false) { member.clone() } else { value },
                included,
                add,
                system,
                origin,
                time,
                end_time,
                won,
                why,
                withdrawn,
                from,
                to,
            });
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::config;
    use crate::rules::record::tests::play;

    type Line = (i64, Option<i64>, bool, Option<i64>, Option<i64>);

    fn lines(property: &str, edits: &[(&str, i64, &str)]) -> Vec<Line> {
        let (record, entries) = play(edits);
        let millis = |time: Option<Timestamp>| time.map(|time| time.0);
        let lines = super::lines(Rules::of(&config(), "customer"), &record, entries).into_iter();
        let lines = lines.filter(|line| line.property == property);
        lines.map(|l| (l.time.0, millis(l.end_time), l.won, millis(l.from), millis(l.to))).collect()
    }

    #[test]
    fn periods_meet_one_millisecond_apart_and_a_loser_has_none() {
        assert_eq!(
            lines("phone", &[("phone", 10, "a"), ("city", 11, "x"), ("phone", 30, "c"), ("phone", 20, "b")]),
            [
                (10, Some(20), false, Some(1000), Some(1001)),
                (20, Some(30), false, None, None),
                (30, None, true, Some(1002), None)
            ]
        );
    }

    #[test]
    fn a_delete_ends_when_an_edit_brings_the_record_back() {
        assert_eq!(
            lines(DELETED, &[("phone", 10, "a"), (DELETED, 20, ""), ("city", 40, "x"), (DELETED, 30, "")]),
            [(20, Some(30), false, Some(1001), Some(1001)), (30, Some(40), false, None, None)]
        );
    }
}
