//! `sync` asks each adapter, with a numbered probe, to say when it has looked at everything and the master has all that
//! came of it. Pure.

use crate::brake::Urgency;
use crate::state::{MAX_SETTLING_MILLIS, State};
use morhub_schemas::wire::Feed;
use morhub_schemas::{Sequence, Timestamp};
use std::collections::BTreeMap;

/// What a scan finds may call for another, and on a busy table always does. This many settle all that the first found.
const SCANS_PER_PROBE: u64 = 4;

#[derive(Clone, Default)]
pub struct Probe {
    /// The numbers of the last probe that was heard, and of the last that is answered.
    heard: u64,
    done: u64,
    /// The retry entries have yet to be tried until that achieves nothing more.
    needs_retry_pass: bool,
    /// The last request that looking at everything gave rise to.
    covers: Option<Sequence>,
    /// By type, how many scans had begun when it was heard, or when writes were last unconfirmed.
    scans_begun: BTreeMap<String, u64>,
    /// When it first had to wait for new rows to settle.
    settling_since: Option<Timestamp>,
}

impl Probe {
    pub fn heard(&self) -> u64 {
        self.heard
    }

    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn is_open(&self) -> bool {
        self.heard != self.done
    }

    pub fn urgency(&self) -> Urgency {
        if self.is_open() { Urgency::Awaited } else { Urgency::Routine }
    }

    pub fn is_new_in(&self, feed: &Feed) -> bool {
        feed.probe != 0 && feed.probe != self.heard
    }

    /// Whether a feed brings the first probe of a `sync`, for which even what is seldom looked at must be.
    pub fn begins_sync(&self, feed: &Feed) -> bool {
        feed.thorough && feed.probe != self.heard
    }

    pub fn hear(&mut self, number: u64, state: &State) {
        *self = Self { heard: number, done: self.done, needs_retry_pass: true, ..Self::default() };
        self.count_scans_from_now(state);
    }

    pub fn needs_retry_pass(&self) -> bool {
        self.needs_retry_pass
    }

    pub fn require_retry_pass(&mut self) {
        self.needs_retry_pass |= self.is_open();
    }

    pub fn waive_retry_pass(&mut self) {
        self.needs_retry_pass = false;
    }

    pub fn count_scans_from_now(&mut self, state: &State) {
        self.scans_begun =
            state.soft.scans.iter().map(|(name, scans)| (name.clone(), scans.begun())).collect();
    }

    /// Whether a scan that it waits for has yet to end.
    pub fn awaits_scans(&self, state: &State) -> bool {
        state.soft.scans.iter().any(|(name, scans)| {
            scans.owes(self.scans_begun.get(name).map_or(u64::MAX, |begun| begun + SCANS_PER_PROBE))
        })
    }

    /// Whether to wait for new rows to settle. On a busy table some always are, so it waits only for the first of them.
    pub fn awaits_settling(&mut self, state: &State, now: Timestamp) -> bool {
        state.soft.is_settling
            && !now.is_due(*self.settling_since.get_or_insert(now), 2 * MAX_SETTLING_MILLIS)
    }

    /// Everything has been captured, and the feed has been read to its head.
    pub fn note_rest(&mut self, state: &State) {
        if !self.needs_retry_pass {
            self.covers.get_or_insert(state.last.number);
        }
    }

    pub fn note_ack(&mut self, ack: Sequence) {
        if self.covers.is_some_and(|last| last <= ack) {
            self.done = self.heard;
        }
    }
}
