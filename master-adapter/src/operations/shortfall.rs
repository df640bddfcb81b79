//! What an undo cannot do, or does besides withdrawing claims. A person must hear of it before trusting the outcome.

use crate::Result;
use crate::operations::undo;
use crate::rules::claim::Rules;
use crate::rules::record::{Entry, Record};
use crate::rules::withdrawal::{covers, standing};
use crate::store::{Stage, Store};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Halt, Window};
use morhub_schemas::{DELETED, NativeId, ProblemKind, RecordId, slot};
use serde::{Deserialize, Serialize};

/// A reply is one message, and must stay small.
const MAX_NAMED: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct Shortfall {
    /// See [`standstill`].
    pub standstill: Option<String>,
    /// The first of the values that are not put right, and how many there are.
    pub unmended: Vec<Unmended>,
    pub unmended_count: usize,
    /// The problems that keep some of the system's edits from being read.
    pub unread: Vec<i64>,
    /// The problems of the system's holds, which the undo puts back if they are from its window.
    pub held: Vec<i64>,
}

/// A value whose state from before the window has never reached the master.
#[derive(Serialize, Deserialize)]
pub struct Unmended {
    #[serde(rename = "type")]
    pub type_name: String,
    pub id: RecordId,
    pub native_id: Option<NativeId>,
    pub property: String,
    /// It is the first that the master has seen, and stays. Otherwise an older one than was replaced comes back.
    pub stays: bool,
}

/// `undone` is a record as the undo leaves it, and `entries` are its history before that.
fn unmended(rules: Rules, undone: &Record, entries: &[Entry], window: &Window) -> Vec<Unmended> {
    let mut found = Vec::<Unmended>::new();
    for stated @ (at, name, claim) in standing(entries) {
        if name == DELETED || !undone.is_alive() {
            continue;
        }
        let Some(winner) = undone.winner(name) else {
            continue;
        };
        let stays = at == undone.first && winner.is_same_edit(claim);
        let skips_an_edit = claim.overwritten.is_some_and(|time| time < window.since)
            && (winner.edited() < claim.time || rules.declared.is_sum(name));
        if covers(window, &undone.type_name, &stated)
            && (stays || skips_an_edit)
            && found.iter().all(|other| other.property != slot::field(name))
        {
            found.push(Unmended {
                type_name: undone.type_name.clone(),
                id: undone.id,
                native_id: undone.links.rows_in(&window.system).first().cloned(),
                property: slot::field(name).to_owned(),
                stays,
            });
        }
    }
    found
}

/// Why none of the edits that wait in a system can be read, as the rest of a sentence about it.
pub fn standstill(store: &Store, system: &str) -> Result<Option<String>> {
    let state = store.systems().states()?.remove(system).unwrap_or_default();
    let halt = state.dispute().or(state.at_odds.then_some(Halt::AtOdds));
    Ok(match (store.systems().stage(system)?, halt) {
        (Stage::Paused, _) => Some("is paused".to_owned()),
        (Stage::Active, Some(halt)) => Some(format!("stands still ({})", halt.reason())),
        _ => None,
    })
}

pub fn shortfall(store: &Store, config: &Config, window: &Window) -> Result<Shortfall> {
    let mut shortfall = Shortfall { standstill: standstill(store, &window.system)?, ..Shortfall::default() };
    undo::each_undone(store, config, window, |_, undone, entries| -> Result<()> {
        let found = unmended(Rules::of(config, &undone.type_name), undone, entries, window);
        shortfall.unmended_count += found.len();
        shortfall.unmended.extend(found);
        shortfall.unmended.truncate(MAX_NAMED);
        Ok(())
    })?;
    store.problems().each(|problem| -> Result<()> {
        let is_concerned = problem.system == window.system
            && window.type_name.as_ref().is_none_or(|only| *only == problem.type_name)
            && problem.property.as_ref().is_none_or(|name| window.concerns(&problem.type_name, name));
        match problem.kind {
            _ if !is_concerned => {}
            ProblemKind::Table | ProblemKind::Column | ProblemKind::File => shortfall.unread.push(problem.id),
            ProblemKind::Brake | ProblemKind::Rollback => shortfall.held.push(problem.id),
            _ => {}
        }
        Ok(())
    })?;
    Ok(shortfall)
}
