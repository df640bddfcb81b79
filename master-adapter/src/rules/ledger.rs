//! The rules of ledgers. An entry is a claim with the master's time, and a claim of null closes. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::Record;
use morhub_schemas::config::Ledger;
use morhub_schemas::{Origin, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Open,
    Add,
    Close,
}

/// `last` is the ledger's newest claim.
fn is_open(ledger: Ledger, last: Option<&Claim>) -> bool {
    match last.filter(|last| last.origin == Origin::Edit || !last.value.is_null()) {
        Some(last) => !last.value.is_null() || !ledger.can_close(),
        None => ledger != Ledger::Transient,
    }
}

/// Whether a claim is meant to open its ledger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    Asked,
    NotAsked,
    /// Its sender cannot ask, so a value in a closed ledger opens it.
    Implied,
}

/// Why a claim on a ledger is refused.
pub fn violation(
    record: &Record,
    rules: Rules,
    name: &str,
    claim: &Claim,
    opening: Opening,
) -> Option<String> {
    let ledger = rules.declared.property(name)?.ledger?;
    let is_open = is_open(ledger, record.winner(name));
    let step = match opening {
        _ if claim.value.is_null() => Step::Close,
        Opening::Asked => Step::Open,
        Opening::Implied if !is_open => Step::Open,
        Opening::Implied | Opening::NotAsked => Step::Add,
    };
    let cause = match (step, is_open) {
        (Step::Close, true) if !ledger.can_close() => "never closes",
        (Step::Close, false) if opening != Opening::Implied => "is not open",
        (Step::Open, true) => "is open already",
        (Step::Open | Step::Add, false) if !ledger.can_reopen() => "has closed for good",
        (Step::Add, false) => "is not open; give the entry under `open`",
        _ => return None,
    };
    Some(format!("the ledger `{name}` {cause}"))
}

/// Gives the entries among `claims` the time of the log entry that is about to be made.
pub fn date_entries(record: &Record, rules: Rules, claims: &mut Claims, now: Timestamp) {
    for (name, claim) in claims.iter_mut().filter(|(_, claim)| claim.origin == Origin::Edit) {
        if rules.declared.property(name).is_some_and(|property| property.ledger.is_some()) {
            claim.time = now
                .max(record.last_at.max(record.winner(name).map_or(Timestamp::NEVER, Claim::edited)).plus(1));
        }
    }
}
