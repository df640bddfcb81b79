//! What the master knows of each adapter: whether it is there, how far it has read, and whether it may work.

use crate::Result;
use crate::rules::view::Wants;
use crate::store::{Flag, Stage, Store, Subject, SystemState};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Halt, Health, Pull, WAITING_MILLIS};
use morhub_schemas::{Digest, Offset, Position, Problem, ProblemKind, Timestamp};
use std::collections::BTreeMap;

/// How often progress is stored for `status`, at most.
const STATUS_MILLIS: i64 = 250;
/// An adapter pulls every 2 s.
const SILENCE_MILLIS: i64 = 15_000;

const TAKEN: &str = "another copy of this hub's store, on another host or under another path, has synced it since this \
    one did, so nothing passes. If that copy is the hub, stop using this one. Otherwise stop the copy for good and \
    approve this problem: this store then takes the system's present rows, with whatever the copy wrote to them, \
    but not the copy's history and undos";

/// Where the place is up to which an adapter says that it has read.
#[derive(Clone, Copy, PartialEq)]
pub enum LogPlace {
    /// In this store's log.
    Known,
    /// In a log of this hub that a restore has replaced, or that a copy of the store has written.
    Unknown,
    /// Or of none yet.
    OfAnotherHub,
}

pub struct Member {
    pub contract: Digest,
    /// The properties that its feed carries, by type.
    pub wants: BTreeMap<String, Wants>,
    pub stage: Stage,
    heard: Timestamp,
    /// When its adapter last said that it waits for something.
    waited: Timestamp,
    /// Its adapter has said in this run that it is at another address, and that has not been approved.
    has_moved: bool,
    /// Its adapter has shown in this run that a copy of the store has synced it.
    is_taken: bool,
    /// See [`Flag::TakeOver`].
    may_take_over: bool,
    /// See [`Flag::HasAbsences`].
    pub has_absences: bool,
    /// It is down, and a `sync` goes on without it.
    is_left_out: bool,
}

pub struct Membership {
    pub members: BTreeMap<String, Member>,
    states: BTreeMap<String, SystemState>,
    /// The states as the store has them.
    stored: BTreeMap<String, SystemState>,
    stored_at: Timestamp,
}

fn list_other_copy(store: &Store, system: &str) -> Result<()> {
    let problem = Problem::new(ProblemKind::Moved, None, None, TAKEN.into());
    store.problems().set(system, "", Subject::OtherCopy, &[problem])
}

/// Whether a system that has read the log up to `since` belongs to another copy of this store.
pub fn is_taken(store: &Store, system: &str, since: Position<Offset>) -> Result<bool> {
    Ok(store.log().is_from_elsewhere(since)
        && !store.log().knows(since)?
        && !store.systems().has_flag(system, Flag::TakeOver)?)
}

impl Membership {
    pub fn new(store: &Store, config: &Config) -> Result<Self> {
        let stored = store.systems().states()?;
        let mut membership =
            Self { members: BTreeMap::new(), states: BTreeMap::new(), stored, stored_at: Timestamp::NEVER };
        for system in config.adapters() {
            let wants = config.systems[system]
                .maps
                .iter()
                .map(|(name, map)| (name.clone(), Wants::of(map)))
                .collect();
            let member = Member {
                contract: config.contract(system),
                wants,
                stage: Stage::Active,
                heard: Timestamp::NEVER,
                waited: Timestamp::NEVER,
                has_moved: false,
                is_taken: false,
                may_take_over: false,
                has_absences: false,
                is_left_out: false,
            };
            membership.members.insert(system.clone(), member);
            // The rest is the last run's. An adapter says again what still holds.
            let last = membership.stored.get(system).cloned().unwrap_or_default();
            let health = Health { error: None, ..last.health.clone() };
            membership.states.insert(
                system.clone(),
                SystemState { health, heard: false, at_odds: false, halted: false, ..last },
            );
        }
        membership.read_stages(store).map(|()| membership)
    }

    /// Takes up what commands have decided about the systems.
    pub fn read_stages(&mut self, store: &Store) -> Result<()> {
        for (system, member) in &mut self.members {
            member.stage = store.systems().stage(system)?;
            member.may_take_over = store.systems().has_flag(system, Flag::TakeOver)?;
            member.has_absences = store.systems().has_flag(system, Flag::HasAbsences)?;
            if member.may_take_over {
                member.is_taken = false;
                self.states.entry(system.clone()).or_default().is_taken = false;
            } else if member.is_taken {
                // It stays held, so discarding its problem must not hide that.
                store.write(|| list_other_copy(store, system))?;
            }
        }
        let moved = self.members.iter().filter(|(_, member)| member.has_moved);
        for system in Vec::from_iter(moved.map(|(system, _)| system.clone())) {
            if let Some(address) = self.states[&system].moved_to.clone() {
                self.judge_address(store, &system, address)?;
            }
        }
        Ok(())
    }

    /// Compares the address in a pull with the system's last. A copy of a database has all that the original has,
    /// so nothing else tells the two apart.
    pub fn locate(&mut self, store: &Store, pull: &Pull) -> Result<()> {
        let Some(address) = &pull.address else { return Ok(()) };
        let state = &self.states[&pull.system];
        let is_known = match &state.moved_to {
            Some(moved_to) => moved_to == address && self.members[&pull.system].has_moved,
            None => state.address.as_ref() == Some(address),
        };
        if is_known {
            return Ok(());
        } else if pull.hub.is_none() && store.systems().ack(&pull.system)? == Default::default() {
            // One that has never been synced may be anywhere. One that was uninstalled has rows that a copy would pass for.
            if !self.members[&pull.system].has_absences {
                self.states.entry(pull.system.clone()).or_default().address = None;
            }
        } else if pull.hub != Some(store.hub()) {
            // A database that this hub has never synced stops its own adapter, with a better remedy.
            return Ok(());
        }
        self.judge_address(store, &pull.system, address.clone())
    }

    fn judge_address(&mut self, store: &Store, system: &str, address: String) -> Result<()> {
        let mut state = self.states[system].clone();
        let mut problems = Vec::new();
        if let Some(last) = state.address.as_ref().filter(|last| **last != address) {
            let message = format!(
                "it was synced at {last}, and its URL now points at {address}. That may be a copy, so nothing passes; \
                 put the URL right, or approve this problem if the system has moved"
            );
            if !store.systems().is_move_approved(system, &message)? {
                problems.push(Problem::new(ProblemKind::Moved, None, None, message));
            }
        }
        let has_moved = !problems.is_empty();
        if has_moved {
            state.moved_to = Some(address);
        } else {
            state.address = Some(address);
            state.moved_to = None;
        }
        store.write(|| {
            store.problems().set(system, "", Subject::Table, &problems)?;
            store.systems().forget_move(system)?;
            store.systems().put_states(&[(system.to_owned(), state.clone())].into())
        })?;
        self.states.insert(system.to_owned(), state);
        if let Some(member) = self.members.get_mut(system) {
            member.has_moved = has_moved;
        }
        Ok(())
    }

    /// Holds a system whose adapter has read what a copy of the store has written. Were it to resync as after a
    /// restore, the two stores would take it from each other for ever.
    pub fn look_for_other_copy(&mut self, store: &Store, pull: &Pull, place: LogPlace) -> Result<()> {
        if place == LogPlace::OfAnotherHub {
            return Ok(());
        }
        let is_known = place == LogPlace::Known;
        let system = &pull.system;
        let Some(member) = self.members.get_mut(system) else { return Ok(()) };
        if is_known && member.may_take_over {
            store.systems().clear_flag(system, Flag::TakeOver)?;
            member.may_take_over = false;
        }
        let is_taken = !is_known && is_taken(store, system, pull.since)?;
        let state = self.states.entry(system.clone()).or_default();
        if is_taken == member.is_taken && is_taken == state.is_taken {
            return Ok(());
        }
        let state = SystemState { is_taken, ..state.clone() };
        store.write(|| {
            if is_taken {
                list_other_copy(store, system)?;
            } else {
                store.problems().set(system, "", Subject::OtherCopy, &[])?;
            }
            store.systems().put_states(&[(system.clone(), state.clone())].into())
        })?;
        member.is_taken = is_taken;
        self.states.insert(system.clone(), state);
        Ok(())
    }

    fn state(&mut self, system: &str, now: Timestamp) -> &mut SystemState {
        if let Some(member) = self.members.get_mut(system) {
            member.heard = now;
        }
        self.states.entry(system.to_owned()).or_default()
    }

    pub fn hear(&mut self, pull: &Pull, place: LogPlace, now: Timestamp) {
        let at_odds = pull.contract != self.members[&pull.system].contract;
        let state = self.state(&pull.system, now);
        state.at_odds = at_odds;
        state.halted = pull.halted;
        if place == LogPlace::Known {
            // An adapter stores no progress through entries that were not for it, so it may start a little behind.
            state.since = if pull.replaying || pull.ack == Default::default() {
                pull.since.number
            } else {
                state.since.max(pull.since.number)
            };
        }
    }

    pub fn note(&mut self, mut health: Health, now: Timestamp) {
        let state = self.state(&health.system, now);
        // An adapter knows its triggers only from its own tables, and they matter when those are lost.
        if health.triggers.is_empty() && !health.uninstalled {
            health.triggers = std::mem::take(&mut state.health.triggers);
        }
        state.health = health;
    }

    /// The hub has settled, so no active system has anything left to send. A broker may deliver their word on that only after
    /// a `sync` has ended.
    pub fn note_settled(&mut self) {
        for system in Vec::from_iter(self.active().cloned()) {
            self.states.entry(system).and_modify(|state| state.health.unsent = 0);
        }
    }

    pub fn note_waiting(&mut self, system: &str, waiting: Option<String>, now: Timestamp) {
        self.state(system, now).waiting = waiting;
        if let Some(member) = self.members.get_mut(system) {
            member.waited = now;
        }
    }

    /// Whether a pull is to start over, from the very database that the system was synced in. A copy or an old dump
    /// that lacks morhub's tables is for a person to judge.
    pub fn has_lost_its_tables(&self, store: &Store, pull: &Pull) -> Result<bool> {
        let Some(remnant) = &pull.remnant else { return Ok(false) };
        let state = &self.states[&pull.system];
        let has_same_triggers = remnant.iter().any(|made| state.health.triggers.contains(made));
        Ok((has_same_triggers || pull.hub == Some(store.hub()))
            && state.address == pull.address
            && self.halt(&pull.system, pull.contract).is_none()
            // A pull that comes twice must not make it start over twice.
            && pull.ack != Default::default()
            && pull.ack == store.systems().ack(&pull.system)?)
    }

    /// Why an adapter with this contract must stand still.
    pub fn halt(&self, system: &str, contract: Digest) -> Option<Halt> {
        let member = &self.members[system];
        match member.stage {
            Stage::Paused => Some(Halt::Paused),
            Stage::Leaving => Some(Halt::Dismissed),
            Stage::Left => Some(Halt::Uninstalled),
            Stage::Active if member.has_moved => Some(Halt::Moved),
            Stage::Active if member.is_taken => Some(Halt::Taken),
            Stage::Active => (contract != member.contract).then_some(Halt::AtOdds),
        }
    }

    pub fn leave_out(&mut self, system: &str) {
        if let Some(member) = self.members.get_mut(system) {
            member.is_left_out = true;
        }
    }

    /// The systems that a `sync` waits for.
    pub fn active(&self) -> impl Iterator<Item = &String> {
        let is_active = |member: &Member| {
            member.stage == Stage::Active && !member.has_moved && !member.is_taken && !member.is_left_out
        };
        self.members.iter().filter(move |(_, member)| is_active(member)).map(|(system, _)| system)
    }

    /// How far all have read.
    pub fn slowest(&self) -> Option<Offset> {
        let installed = self.states.iter().filter(|(system, _)| self.members[*system].stage != Stage::Left);
        installed.map(|(_, state)| state.since).min()
    }

    /// Stores what has changed, if it is time for that, or an adapter has come or gone.
    pub fn save(&mut self, store: &Store, now: Timestamp) -> Result<()> {
        self.note_silence(now);
        let has_come_or_gone = self.states.iter().any(|(system, state)| {
            self.stored
                .get(system)
                .is_none_or(|stored| stored.heard != state.heard || stored.at_odds != state.at_odds)
        });
        if has_come_or_gone || now.is_due(self.stored_at, STATUS_MILLIS) {
            self.save_now(store, now)
        } else {
            Ok(())
        }
    }

    /// Stores what has changed.
    pub fn save_now(&mut self, store: &Store, now: Timestamp) -> Result<()> {
        self.note_silence(now);
        if self.states.iter().any(|(system, state)| self.stored.get(system) != Some(state)) {
            store.write(|| store.systems().put_states(&self.states))?;
            self.stored = self.states.clone();
            self.stored_at = now;
        }
        Ok(())
    }

    /// Stops believing what adapters have not said again for a while.
    fn note_silence(&mut self, now: Timestamp) {
        debug_assert!(self.states.keys().eq(self.members.keys()));
        for (state, member) in self.states.values_mut().zip(self.members.values()) {
            state.heard = !now.is_due(member.heard, SILENCE_MILLIS);
            if now.is_due(member.waited, 3 * WAITING_MILLIS) {
                state.waiting = None;
            }
        }
    }
}
