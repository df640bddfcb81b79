//! What a merge or an unmerge does to the claims of its two records, and what they remember of it. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::ledger::Opening;
use crate::rules::record::{Entry, Record};
use crate::rules::withdrawal::{Stated, standing, winners};
use crate::rules::{ledger, quantity};
use morhub_schemas::wire::Place;
use morhub_schemas::{DELETED, MASTER, RecordId, Timestamp, slot};
use morhub_xref::Leaving;
use serde::{Deserialize, Serialize};

/// A record's last merge or unmerge, with the version that it made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Regrouping {
    pub version: u64,
    pub how: How,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Merge,
    /// A merge into the record that a `duplicate` problem was about.
    Answer,
    Split,
}

/// The claims that a part with these `values` brings into `whole`, where they win or lose like any other.
pub fn brought<'a>(
    whole: &Record,
    part: RecordId,
    values: impl Iterator<Item = (&'a String, &'a Claim)>,
    rules: Rules,
) -> Claims {
    let mut claims = Claims::new();
    for (name, claim) in values {
        // The part's rows may have yet to be emptied of a value that was withdrawn, so a blank counts if nothing else does.
        let is_needless_blank = *claim == Claim::blank() && whole.winner(name).is_some();
        if is_needless_blank
            || slot::is_reserved(name)
            || ledger::violation(whole, rules, name, claim, Opening::Implied).is_some()
        {
            continue;
        }
        // A total is no one system's edit, and must not go with an undo of that.
        let system = if rules.declared.is_sum(name) { MASTER } else { &claim.system }.to_owned();
        claims.insert(name.clone(), Claim { via: Some(part), add: None, system, ..claim.clone() });
    }
    claims
}

/// How an unmerge shares out the whole's claims.
pub struct Division<'a> {
    /// Those that the whole loses, and those that it keeps.
    pub gone: Vec<Stated<'a>>,
    pub kept: Vec<Stated<'a>>,
    /// What the part gets on top of the claims that it had before it was merged.
    pub for_part: Claims,
}

/// `entries` are the history of `whole`.
pub fn divide<'a>(
    whole: &Record,
    part: &Record,
    leaving: &Leaving,
    rules: Rules,
    entries: &'a [Entry],
) -> Division<'a> {
    // A row that was only matched has no total of its own to go back to.
    let is_shared = |name: &str| leaving.matched_in.is_some() && rules.declared.is_sum(name);
    let (gone, kept): (Vec<Stated>, Vec<Stated>) =
        standing(entries).into_iter().partition(|(_, name, claim)| {
            leaving.takes(&claim.system, claim.via) && !slot::is_reserved(name) && !is_shared(name)
        });
    let mut for_part = winners(rules, &gone);
    for (name, total) in whole.values().filter(|(name, _)| is_shared(name)) {
        for_part.insert(name.clone(), Claim { system: MASTER.to_owned(), ..total.clone() });
    }
    for claim in for_part.values_mut() {
        claim.via = None;
        claim.add = None;
    }
    for_part
        .retain(|name, claim| name != DELETED && part.winner(name).is_none_or(|own| own.time != claim.time));
    // The part's rows have been given the whole's values, and must lose those that it has no claim on.
    for (name, _) in whole.values() {
        if part.winner(name).is_none() && !slot::is_reserved(name) {
            for_part.entry(name.clone()).or_insert_with(Claim::blank);
        }
    }
    Division { gone, kept, for_part }
}

/// Notes in both records that `part` is no longer one of `whole`'s.
pub fn note_split(whole: &mut Record, part: &mut Record, leaving: &Leaving, now: Timestamp) {
    quantity::inherit_tallies(part, &whole.tallies);
    whole.rivals.retain(|rival| !leaving.takes(&rival.claim.system, rival.claim.via));
    whole.parts.retain(|other| other.id != part.id);
    // Its rows have changed, which subscribers must hear of even if its values have not.
    whole.version.is_due = true;
    part.merged_into = None;
    part.split_from.push(whole.id);
    if leaving.matched_in.is_some() {
        part.matched_in.clone_from(&leaving.matched_in);
    }
    part.place(Place::Split { whole: whole.id, matched_in: leaving.matched_in.clone() }, now);
    part.regroup(How::Split);
    whole.regroup(How::Split);
}
