//! What the master knows of each adapter: whether it is there, how far it has read, and whether it may work.

use crate::Result;
use crate::store::{Stage, Store, SystemState};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Ask, Halt, Health};
use morhub_schemas::{Digest, Offset, Timestamp};
use std::collections::BTreeMap;

/// How often progress is stored for `status`, at most.
const STATUS_MILLIS: i64 = 250;
/// An adapter asks every 2 s.
const SILENCE_MILLIS: i64 = 15_000;

pub struct Member {
    pub contract: Digest,
    /// The properties that its feed carries, by type.
    pub wants: BTreeMap<String, Vec<String>>,
    pub stage: Stage,
    heard: Timestamp,
}

pub struct Roster {
    pub members: BTreeMap<String, Member>,
    states: BTreeMap<String, SystemState>,
    stored: (BTreeMap<String, SystemState>, Timestamp),
}

impl Roster {
    pub fn new(store: &Store, config: &Config) -> Result<Self> {
        let stored = store.system_states()?;
        let mut roster =
            Self { members: BTreeMap::new(), states: BTreeMap::new(), stored: (stored, Timestamp::NEVER) };
        for system in config.adapters() {
            if store.stage(system)? == Stage::Left {
                store.write(|| store.put_stage(system, Stage::Active))?;
            }
            let wants =
                config.systems[system].maps.iter().map(|(name, map)| (name.clone(), map.wants())).collect();
            let member = Member {
                contract: config.contract(system),
                wants,
                stage: Stage::Active,
                heard: Timestamp::NEVER,
            };
            roster.members.insert(system.clone(), member);
            // The rest is the last run's. An adapter says again what still holds.
            let last = roster.stored.0.get(system).cloned().unwrap_or_default();
            let health = Health { error: None, ..last.health };
            roster
                .states
                .insert(system.clone(), SystemState { since: last.since, health, ..SystemState::default() });
        }
        roster.read_stages(store).map(|()| roster)
    }

    pub fn read_stages(&mut self, store: &Store) -> Result<()> {
        self.members
            .iter_mut()
            .try_for_each(|(system, member)| store.stage(system).map(|stage| member.stage = stage))
    }

    fn state(&mut self, system: &str, now: Timestamp) -> &mut SystemState {
        self.members.get_mut(system).into_iter().for_each(|member| member.heard = now);
        self.states.entry(system.to_owned()).or_default()
    }

    pub fn hear(&mut self, ask: &Ask, is_ours: bool, now: Timestamp) {
        let at_odds = ask.contract != self.members[&ask.system].contract;
        let state = self.state(&ask.system, now);
        (state.at_odds, state.halted) = (at_odds, ask.halted);
        if is_ours {
            // An adapter stores no progress through entries that were not for it, so it may start a little behind.
            state.since = if ask.replaying || ask.ack == Default::default() {
                ask.since.number
            } else {
                state.since.max(ask.since.number)
            };
        }
    }

    pub fn note(&mut self, health: Health, now: Timestamp) {
        let state = self.state(&health.system, now);
        state.health = health;
    }

    /// Why an adapter with this contract must stand still.
    pub fn halt(&self, system: &str, contract: Digest) -> Option<Halt> {
        let member = &self.members[system];
        match member.stage {
            Stage::Paused => Some(Halt::Paused),
            Stage::Leaving => Some(Halt::Dismissed),
            Stage::Active | Stage::Left => (contract != member.contract).then_some(Halt::AtOdds),
        }
    }

    /// The systems that a `sync` waits for.
    pub fn active(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter(|(_, member)| member.stage == Stage::Active).map(|(system, _)| system)
    }

    /// How far all have read.
    pub fn slowest(&self) -> Option<Offset> {
        self.states.values().map(|state| state.since).min()
    }

    /// Stores what has changed: at once if `urgent`, or if an adapter has come or gone.
    pub fn save(&mut self, store: &Store, now: Timestamp, mut urgent: bool) -> Result<()> {
        let mut changed = false;
        for ((system, state), member) in self.states.iter_mut().zip(self.members.values()) {
            state.heard = !now.is_due(member.heard, SILENCE_MILLIS);
            let stored = self.stored.0.get(system);
            changed |= stored != Some(state);
            urgent |=
                stored.is_none_or(|stored| (stored.heard, stored.at_odds) != (state.heard, state.at_odds));
        }
        if changed && (urgent || now.is_due(self.stored.1, STATUS_MILLIS)) {
            store.write(|| store.put_system_states(&self.states))?;
            self.stored = (self.states.clone(), now);
        }
        Ok(())
    }
}
