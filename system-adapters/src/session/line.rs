//! The adapter's end of its line to the master: correlation IDs, timers and the master's clock. The broker may lose
//! anything, so all of it is sent until it is answered.

use crate::Result;
use crate::connector::Connector;
use crate::state::{State, outbox};
use morhub_schemas::wire::{ChangeBatch, Feed, Health, Pull, ToMaster};
use morhub_schemas::{Digest, Position, Sequence, Timestamp, World};
use std::collections::VecDeque;

const REPEAT_MILLIS: i64 = 2000;
const MAX_PATIENCE_MILLIS: i64 = 16_000;
const HEALTH_MILLIS: i64 = 10_000;
const COUNT_MILLIS: i64 = 250;
/// The most change batches on their way at a time.
const WINDOW: usize = 4;

pub struct Line {
    pub correlation_id: u64,
    pub contract: Digest,
    correlation_id_made: Timestamp,
    /// The master's clock minus this host's.
    offset: i64,
    pulled: Option<(Pull, Timestamp)>,
    told: Option<(Health, Timestamp)>,
    /// When the number of unsent requests was last told as it was.
    counted: Timestamp,
    in_flight: VecDeque<Position<Sequence>>,
    /// When the ack last moved, or the change batches in flight were sent.
    moved: Timestamp,
    patience: i64,
    /// The last change batch sent may wait for other systems.
    is_bulk: bool,
}

impl Line {
    pub fn new(world: &mut dyn World, contract: Digest) -> Self {
        let now = world.now();
        Self {
            correlation_id: world.nonce(),
            contract,
            correlation_id_made: now,
            offset: 0,
            pulled: None,
            told: None,
            counted: now,
            in_flight: VecDeque::new(),
            moved: now,
            patience: REPEAT_MILLIS,
            is_bulk: false,
        }
    }

    pub fn master_clock(&self, world: &mut dyn World) -> Timestamp {
        world.now().plus(self.offset)
    }

    /// Picks the answer to the open pull. Any other feed may be older than what has been applied.
    pub fn receive(&mut self, world: &mut dyn World, inbox: Vec<Feed>) -> Option<Feed> {
        let feed = inbox.into_iter().rfind(|feed| feed.correlation_id == self.correlation_id)?;
        // The master read its clock between the correlation ID's making and now, so a slow feed misleads no one.
        self.offset =
            self.offset.min(feed.clock.since(self.correlation_id_made)).max(feed.clock.since(world.now()));
        Some(feed)
    }

    pub fn renew_correlation_id(&mut self, world: &mut dyn World) {
        self.correlation_id = world.nonce();
        self.correlation_id_made = world.now();
    }

    pub fn pull_again(&mut self) {
        self.pulled = None;
        self.told = None;
    }

    /// A pull for nothing but the master's state.
    pub fn idle_pull(&self, system: &str, state: &State) -> Pull {
        Pull {
            system: system.to_owned(),
            hub: state.hub,
            address: None,
            correlation_id: self.correlation_id,
            since: state.soft.since,
            ack: state.acked,
            contract: self.contract,
            wants_records: false,
            wants_whole_records: false,
            max_records: 0,
            halted: false,
            replaying: state.soft.is_replaying(),
            only: state.soft.only.clone(),
            at_once: false,
            probe_heard: 0,
            probe_done: 0,
            obeyed: state.obeyed,
            remnant: None,
        }
    }

    pub fn is_pull_due(&self, now: Timestamp) -> bool {
        self.pulled.as_ref().is_none_or(|(_, at)| now.is_due(*at, REPEAT_MILLIS))
    }

    /// Whether change batches have had to be sent again, and are still not acknowledged.
    pub fn is_unanswered(&self) -> bool {
        self.patience > REPEAT_MILLIS && !self.is_bulk
    }

    /// Whether a position ends a change batch that has been sent, and is still in the outbox.
    pub fn is_in_flight(&self, position: Position<Sequence>) -> bool {
        self.in_flight.contains(&position)
    }

    pub fn pull(&mut self, pull: Pull, now: Timestamp) -> Option<ToMaster> {
        repeat(&mut self.pulled, pull, now, REPEAT_MILLIS).map(ToMaster::Pull)
    }

    /// The number of unsent requests changes twice with each edit, and each message costs the broker a write. So a new
    /// number is told only now and then, unless it says that a backlog has gone.
    pub fn tell(&mut self, mut health: Health, now: Timestamp) -> Option<ToMaster> {
        if health.unsent == 0 || now.is_due(self.counted, COUNT_MILLIS) {
            self.counted = now;
        } else {
            health.unsent = self.told.as_ref().map_or(health.unsent, |(told, _)| told.unsent);
        }
        repeat(&mut self.told, health, now, HEALTH_MILLIS).map(ToMaster::Health)
    }

    /// The change batches to send now. If the ack stands still, it starts again from there.
    pub fn change_batches(
        &mut self,
        db: &mut dyn Connector,
        state: &State,
        now: Timestamp,
    ) -> Result<Vec<ToMaster>> {
        let flying = self.in_flight.len();
        self.in_flight.retain(|change_batch| change_batch.number > state.acked.number);
        if self.in_flight.len() < flying || flying == 0 {
            self.moved = now;
            self.patience = REPEAT_MILLIS;
        } else if now.is_due(self.moved, self.patience) {
            self.in_flight.clear();
            self.moved = now;
            self.patience = MAX_PATIENCE_MILLIS.min(self.patience * 2);
        }
        let mut after = self.in_flight.back().copied().unwrap_or(state.acked);
        let Some(hub) = state.hub else { return Ok(Vec::new()) };
        if after == state.last || self.in_flight.len() >= WINDOW {
            return Ok(Vec::new());
        }
        let change_batches = outbox::change_batches(db, after.number, WINDOW - self.in_flight.len())?;
        let change_batch = |outbox::Stored { sequence, bulk, requests }| {
            self.in_flight.push_back(sequence);
            self.is_bulk = bulk;
            let after = std::mem::replace(&mut after, sequence);
            ToMaster::ChangeBatch(ChangeBatch {
                system: state.system.clone(),
                hub,
                contract: self.contract,
                since: state.soft.since,
                after,
                sequence,
                bulk,
                requests,
            })
        };
        Ok(change_batches.into_iter().map(change_batch).collect())
    }
}

/// The message, if it is news or has not been sent for `interval`.
fn repeat<T: Clone + PartialEq>(
    last: &mut Option<(T, Timestamp)>,
    message: T,
    now: Timestamp,
    interval: i64,
) -> Option<T> {
    if last.as_ref().is_some_and(|(sent, at)| *sent == message && !now.is_due(*at, interval)) {
        return None;
    }
    *last = Some((message.clone(), now));
    Some(message)
}
