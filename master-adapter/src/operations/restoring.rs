//! Puts a backup in the store's place, and keeps what people have decided since: a backup must not bring back an
//! erased person, nor regroup records, nor start what was paused or uninstalled, nor forget where a system is.

use crate::Result;
use crate::ingest::following;
use crate::ingest::intake::Intake;
use crate::ingest::mismatch::Mismatch;
use crate::ingest::{erasure, load, merging};
use crate::operations::questions::Questions;
use crate::operations::{departures, installing};
use crate::store::{ListedProblem, Stage, Store, Subject, SystemState};
use morhub_schemas::config::Config;
use morhub_schemas::wire::Erasure;
use morhub_schemas::{RecordId, World};
use morhub_xref::Split;
use std::collections::BTreeMap;

/// The merges and unmerges that a store has and its backup has not.
#[derive(Default)]
struct Regroupings {
    /// Each part, with the record that it was merged into.
    merged: Vec<(RecordId, RecordId)>,
    split: Vec<RecordId>,
    mismatches: Vec<Mismatch>,
}

impl Regroupings {
    fn since(backup: &Store, store: &Store) -> Result<Self> {
        let mut found = Self::default();
        // The backup is the newer of the two.
        if backup.log().knows(store.log().head()?)? {
            return Ok(found);
        }
        for (part, whole) in backup.records().merges()? {
            if store
                .records()
                .find(part)?
                .is_some_and(|now| now.erased.is_none() && now.merged_into != Some(whole))
            {
                found.split.push(part);
            }
        }
        found.mismatches = Mismatch::since(backup, store)?;
        for (part, whole) in store.records().merges()? {
            if backup.records().find(part)?.is_none_or(|then| then.merged_into != Some(whole)) {
                found.merged.push((part, whole));
            }
        }
        Ok(found)
    }

    /// Makes the merges and unmerges again, but for those that the restored records do not allow.
    fn repeat(self, intake: &mut Intake) -> Result<()> {
        for part in self.split {
            if intake.store.records().get(part)?.merged_into.is_some() {
                merging::unmerge(intake, part, Split::Record(part))?.ok();
            }
        }
        for mismatch in self.mismatches {
            mismatch.repeat(intake)?;
        }
        for (part, whole) in self.merged {
            merging::merge(intake, whole, part)?.ok();
        }
        Ok(())
    }
}

/// What is paused or uninstalled, and where each system is.
struct Standings {
    stages: BTreeMap<String, Stage>,
    /// The states that have an address.
    located: BTreeMap<String, SystemState>,
}

impl Standings {
    fn since(backup: &Store, store: &Store, config: &Config) -> Result<Self> {
        // A pause is safe even if the store knows no better than the backup.
        let is_behind = is_behind(store, backup)?;
        let mut states = store.systems().states()?;
        let mut stages = BTreeMap::new();
        for name in config.systems.keys().chain(config.subscribers.keys()).chain(states.keys()) {
            let stage = store.systems().stage(name)?;
            if !is_behind || (stage == Stage::Paused && backup.systems().stage(name)? == Stage::Active) {
                stages.insert(name.clone(), stage);
            }
        }
        states.retain(|_, state| !is_behind && state.address.is_some());
        Ok(Self { stages, located: states })
    }

    fn repeat(self, intake: &mut Intake) -> Result<()> {
        let store = intake.store;
        for (name, stage) in self.stages {
            if stage == store.systems().stage(&name)? {
                continue;
            }
            if stage == Stage::Left {
                load::link_doubles(intake, &name)?;
                installing::forget_system(intake, &name)?;
            } else {
                store.systems().put_stage(&name, stage)?;
            }
        }
        let mut states = store.systems().states()?;
        for (system, now) in self.located {
            // A `moved` problem that still holds is raised again when its adapter next asks.
            store.problems().set(&system, "", Subject::Table, &[])?;
            store.systems().forget_move(&system)?;
            let state = states.entry(system).or_default();
            state.address = now.address;
            state.moved_to = now.moved_to;
        }
        store.systems().put_states(&states)
    }
}

/// Whether `store` is empty, or older than `backup`.
fn is_behind(store: &Store, backup: &Store) -> Result<bool> {
    let head = store.log().head()?;
    Ok(head.number.0 == 0 || (head != backup.log().head()? && backup.log().knows(head)?))
}

/// Replaces all that `store` holds with `backup`, in one transaction. `erasures` are those that the adapters know of.
/// Returns the problems that were open, and will not be listed again.
pub fn restore_keeping_decisions(
    store: &Store,
    backup: &Store,
    mut erasures: Vec<Erasure>,
    config: &Config,
    world: &mut dyn World,
) -> Result<Vec<ListedProblem>> {
    store.write(|| {
        let own = store.erasures().all()?;
        let erased_links = store.links().closed_of(&own.iter().map(|erasure| erasure.record).collect())?;
        erasures.splice(..0, own);
        let regroupings = Regroupings::since(backup, store)?;
        let last_problem = store.problems().last_id()?;
        let standings = Standings::since(backup, store, config)?;
        let questions = if is_behind(store, backup)? { Questions::default() } else { Questions::of(store)? };
        let departures = departures::departures_since(&Intake::new(store, config, world)?, backup)?;

        store.restore(backup)?;
        store.problems().skip_ids(last_problem)?;
        store.links().put_all_closed(&erased_links)?;
        config.adapters().try_for_each(|system| store.systems().take_over(system))?;
        let mut intake = Intake::new(store, config, world)?;
        following::index_references(&intake)?;
        regroupings.repeat(&mut intake)?;
        departures.iter().try_for_each(|departure| departures::count_departure(&mut intake, departure))?;
        standings.repeat(&mut intake)?;
        departures.into_iter().try_for_each(|departure| departures::note_departure(&intake, departure))?;
        erasures.iter().try_for_each(|erasure| erasure::erase_again(&mut intake, erasure))?;
        questions.ask_again(&mut intake)
    })
}
