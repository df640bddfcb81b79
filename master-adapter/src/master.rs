//! The master's step: messages and commands in, feeds out. It keeps nothing in memory that a crash could miss.

use crate::intake::Intake;
use crate::pacing::Pacing;
use crate::settling::Round;
use crate::store::{ListedProblem, Store, Subject, SystemState};
use crate::{Result, feed, rerank};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Ask, Decision, Feed, Health, Order, Parcel, ToMaster};
use morhub_schemas::{Digest, Problem, ProblemKind, Request, Timestamp, World};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How often the systems' progress is stored for `status`, at most.
const STATUS_MILLIS: i64 = 250;

/// A command that waits in the store for whoever runs the master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Leaves the store once everything agrees or is a problem.
    Settle,
    Approve(i64),
    Discard(i64),
    /// Rides in the system's feed until its adapter has carried it out.
    Tell(String, Order),
}

pub struct Master {
    store: Store,
    config: Arc<Config>,
    batch: usize,
    asks: BTreeMap<String, Ask>,
    pacing: Pacing,
    states: BTreeMap<String, SystemState>,
    states_saved: Timestamp,
    round: Option<Round>,
    /// The newest `Settle` command that the current rounds will answer.
    settling_for: i64,
}

impl Master {
    /// A feed covers at most `batch` log entries.
    pub fn new(store: Store, config: Arc<Config>, batch: usize, world: &mut dyn World) -> Result<Self> {
        let mut states = store.system_states()?;
        // An error is the last run's. An adapter that still has one says so again.
        states.values_mut().for_each(|state| state.health.error = None);
        store.write(|| {
            store.put_system_states(&states)?;
            rerank::rerank(&mut Intake::new(&store, &config, world)?)
        })?;
        let asks = BTreeMap::new();
        Ok(Self {
            store,
            config,
            batch,
            asks,
            pacing: Pacing::default(),
            states,
            states_saved: Timestamp::NEVER,
            round: None,
            settling_for: 0,
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Starts probing the adapters. [`Self::is_settling`] holds until everything agrees or is a problem.
    pub fn settle(&mut self, world: &mut dyn World) -> Result<()> {
        self.round = Some(Round::first(world.stamp(), self.store.head()?.number));
        Ok(())
    }

    pub fn is_settling(&self) -> bool {
        self.round.is_some()
    }

    /// Takes what has arrived, and returns the feeds that are due, by system.
    pub fn step(&mut self, world: &mut dyn World, inbox: Vec<ToMaster>) -> Result<Vec<(String, Feed)>> {
        for message in inbox {
            match message {
                _ if !self.config.systems.contains_key(message.system()) => {}
                ToMaster::Parcel(parcel) => self.pacing.add(parcel),
                ToMaster::Ask(ask) => self.hear(ask, world.now())?,
                ToMaster::Health(health) => self.note(health),
            }
        }
        self.take_parcels(world, false)?;
        self.run_commands(world)?;
        self.advance_round(world)?;
        if world.now().is_due(self.states_saved, STATUS_MILLIS) {
            self.save_states(world)?;
        }
        let feeds = self.answer(world)?;
        // Bulk is taken while the systems are at work on their feeds, and never ahead of one.
        if feeds.is_empty() && self.take_parcels(world, true)? {
            return self.answer(world);
        }
        Ok(feeds)
    }

    /// Whether the next step has work even if nothing arrives.
    pub fn is_busy(&self, world: &mut dyn World) -> Result<bool> {
        Ok(!self.pacing.is_empty()
            && self.pacing.has_room(self.store.head()?.number, self.batch, world.now()))
    }

    /// Applies the parcels that are due, in one transaction, and tells whether there were any.
    fn take_parcels(&mut self, world: &mut dyn World, bulk: bool) -> Result<bool> {
        let bulk = bulk && self.is_busy(world)?;
        let parcels = self.pacing.due(bulk);
        if !parcels.is_empty() {
            self.store.write(|| {
                let mut intake = Intake::new(&self.store, &self.config, world)?;
                parcels.iter().try_for_each(|parcel| take(&mut intake, parcel))
            })?;
        }
        Ok(!parcels.is_empty())
    }

    fn answer(&mut self, world: &mut dyn World) -> Result<Vec<(String, Feed)>> {
        let mut feeds = Vec::new();
        for (system, ask) in &self.asks {
            let feed = feed::answer(&self.store, ask, self.round.as_ref(), world.now(), self.batch)?;
            feeds.extend(feed.map(|feed| (system.clone(), feed)));
        }
        self.asks.retain(|system, _| feeds.iter().all(|(answered, _)| answered != system));
        Ok(feeds)
    }

    /// Keeps a message that cannot be read as a problem, so that it is neither lost nor in the way.
    pub fn refuse(&self, routing_key: &str, body: &[u8], cause: &str) -> Result<()> {
        self.store.write(|| keep_unreadable(&self.store, routing_key, &String::from_utf8_lossy(body), cause))
    }

    fn hear(&mut self, ask: Ask, now: Timestamp) -> Result<()> {
        self.pacing.hear(&ask, now);
        if ask.hub == Some(self.store.hub()) {
            self.states.entry(ask.system.clone()).or_default().advance(ask.since.number);
            self.store.forget_orders(&ask.system, ask.obeyed)?;
        }
        if let Some(round) = &mut self.round {
            round.hear(&ask);
        }
        self.asks.insert(ask.system.clone(), ask);
        Ok(())
    }

    fn note(&mut self, health: Health) {
        let state = self.states.entry(health.system.clone()).or_default();
        state.health = health;
    }

    fn run_commands(&mut self, world: &mut dyn World) -> Result<()> {
        for (id, command) in self.store.commands()? {
            match command {
                Command::Settle if id > self.settling_for => {
                    self.settle(world)?;
                    self.settling_for = id;
                }
                Command::Settle | Command::Tell(..) => {}
                Command::Approve(problem) | Command::Discard(problem) => self.store.write(|| {
                    decide(
                        &mut Intake::new(&self.store, &self.config, world)?,
                        problem,
                        command == Command::Approve(problem),
                    )?;
                    self.store.finish_command(id)
                })?,
            }
        }
        Ok(())
    }

    fn advance_round(&mut self, world: &mut dyn World) -> Result<()> {
        let Some(round) = self.round.as_ref().filter(|round| round.is_over(self.config.systems.keys()))
        else {
            return Ok(());
        };
        if let Some(next) = round.next(world.stamp(), self.store.head()?.number) {
            self.round = Some(next);
            return Ok(());
        }
        self.save_states(world)?;
        for (id, command) in self.store.commands()? {
            if command == Command::Settle && id <= self.settling_for {
                self.store.finish_command(id)?;
            }
        }
        self.round = None;
        Ok(())
    }

    fn save_states(&mut self, world: &mut dyn World) -> Result<()> {
        if self.states != self.store.system_states()? {
            self.store.write(|| self.store.put_system_states(&self.states))?;
            self.states_saved = world.now();
        }
        Ok(())
    }
}

/// Applies a parcel if it is the next one of a system that reads this very log. Any other is sent again.
fn take(intake: &mut Intake, parcel: &Parcel) -> Result<()> {
    let (store, system) = (intake.store, &parcel.system);
    if parcel.hub != store.hub() || parcel.after != store.ack(system)? || !store.knows(parcel.since)? {
        return Ok(());
    }
    // A parcel from another version of morhub stays unacknowledged in its outbox, where nothing is lost.
    let requests: Vec<Request> = match serde_json::from_str(parcel.requests.get()) {
        Ok(requests) => requests,
        Err(cause) => return keep_unreadable(store, system, parcel.requests.get(), &cause.to_string()),
    };
    requests.into_iter().try_for_each(|request| intake.apply(system, request))?;
    store.put_ack(system, parcel.sequence)
}

fn keep_unreadable(store: &Store, routing_key: &str, body: &str, cause: &str) -> Result<()> {
    let (system, type_name) = routing_key.split_once('.').unwrap_or((routing_key, ""));
    let message = format!("a message is not from one of this hub's adapters ({cause}): {body}");
    let problem = Problem { kind: ProblemKind::Document, native_id: None, property: None, message };
    store.set_problems(system, type_name, Subject::Event(Digest::of(&body)), &[problem])
}

/// A hold that an adapter keeps is its to lift, and it clears the problem itself.
fn decide(intake: &mut Intake, id: i64, approved: bool) -> Result<()> {
    let Some(ListedProblem { kind, system, type_name, native_id, record, property, message, .. }) =
        intake.store.problem(id)?
    else {
        return Ok(());
    };
    match (kind, approved, record) {
        (ProblemKind::Deleted, true, Some(record)) => intake.approve_delete(&system, record),
        (ProblemKind::Children, true, _) | (ProblemKind::Brake | ProblemKind::Replaced, ..) => {
            let problem = Problem { kind, native_id, property, message };
            intake
                .store
                .enqueue(&Command::Tell(
                    system,
                    Order::Decide(Decision { approved, type_name, record, problem }),
                ))
                .map(drop)
        }
        (_, true, _) => Ok(()),
        (_, false, _) => intake.store.discard_problem(id),
    }
}
