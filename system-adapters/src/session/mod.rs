//! An adapter at work on one version of its database's schema: what to do in each step, and what to tell the master.
//! All that it holds in memory may be lost at any time.

mod arrival;
mod commands;
mod line;
mod opening;
mod probe;
mod progress;
mod recall;
mod resync;
mod round;
mod step;
mod stored;
mod table_problems;
mod waiting;

pub use arrival::{Arrival, Outcome};
pub use step::{Situation, Step};
pub use waiting::{Explainer, Waiting};

use crate::apply::{Effect, Report, Retries};
use crate::binding::{bind_maps, try_reading};
use crate::capture::{Capture, is_scan_due};
use crate::connector::{ChangeLog, Connector, Freshness, Permit, has_staged_requests, usage};
use crate::inspect::verify;
use crate::mapping::has_staging;
use crate::state::{Restored, State, Suspension, Until, outbox};
use crate::transaction::{Cost, Paces};
use crate::{Error, Result, brake};
use line::Line;
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Feed, Halt, Health, MAX_AHEAD_MILLIS, Pull, ToMaster};
use morhub_schemas::{Digest, Timestamp, World};
use progress::{Progress, can_apply};
use resync::Resync;
use stored::Stored;

/// How often to look whether a suspended table is back.
const SUSPENSION_MILLIS: i64 = 2000;

pub struct Session {
    stored: Stored,
    progress: Progress,
    paces: Paces,
    retries: Retries,
    line: Line,
    edition: Digest,
    phase: Phase,
    /// Why the master has told it to stand still.
    halt: Option<Halt>,
    /// The last feed could not be applied for a lock on a whole table, and will come again.
    is_locked_out: bool,
    /// A feed to apply in the next step, and the correlation ID with which the one after it has been asked for.
    in_hand: Option<Feed>,
    correlation_id_ahead: u64,
    suspensions_checked: Timestamp,
    /// In a dry run: what it has done to rows since that was last asked for.
    effects: Option<Vec<Effect>>,
}

enum Phase {
    /// Nothing is captured before the master has answered, since the master's clock dates the claims.
    Greeting,
    Running,
    Resyncing(Resync),
}

impl Session {
    /// Puts the adapter's tables and triggers in place, as far as `permit` allows.
    pub fn open(
        db: &mut dyn Connector,
        world: &mut dyn World,
        config: &Config,
        system: &str,
        batch: usize,
        permit: Permit,
    ) -> Result<Self> {
        Ok(Self {
            stored: Stored::new(opening::open(db, config, system, permit)?),
            progress: Progress::default(),
            paces: if db.remote().is_some() { Paces::fixed(batch) } else { Paces::new(batch) },
            retries: Retries::default(),
            line: Line::new(world, config.contract(system)),
            edition: config.edition(system),
            phase: Phase::Greeting,
            halt: None,
            is_locked_out: false,
            in_hand: None,
            correlation_id_ahead: 0,
            suspensions_checked: world.now(),
            effects: None,
        })
    }

    /// From now on it notes what it does to rows.
    pub fn keep_effects(&mut self) {
        self.effects = Some(Vec::new());
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.effects.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn halt(&self) -> Option<Halt> {
        self.halt
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    /// Whether the schema is still the one that it was opened on.
    pub fn is_current(&self, db: &mut dyn Connector, freshness: Freshness) -> Result<bool> {
        self.stored.is_current(db, freshness)
    }

    /// Whether a suspended table can be synced again. The schema's version tells only of the others.
    pub fn has_table_back(
        &mut self,
        db: &mut dyn Connector,
        config: &Config,
        now: Timestamp,
        inbox: &[Feed],
    ) -> Result<bool> {
        let state = self.stored.state();
        let count = state.tables.values().filter(|known| known.suspended.is_some()).count();
        let begins_sync = inbox.iter().any(|feed| self.progress.probe.begins_sync(feed));
        if count == 0 || !(begins_sync || now.is_due(self.suspensions_checked, SUSPENSION_MILLIS)) {
            return Ok(false);
        }
        self.suspensions_checked = now;
        let suspended = bind_maps(db, config, &state.system, Some(state))?.suspended;
        // A view that was dropped may be back as another one, which a person must be told of.
        let is_newly_replaced = |(name, now): (&String, &Suspension)| {
            let known = state.tables.get(name).and_then(|known| known.suspended.as_ref());
            now.until == Until::Accepted && known != Some(now)
        };
        Ok(suspended.len() < count || suspended.iter().any(is_newly_replaced))
    }

    /// Whether one of its tables cannot even be read for a lock, as during a migration.
    pub fn has_locked_table(&self, db: &mut dyn Connector) -> bool {
        !db.is_exclusive()
            && self.stored.tables().iter().any(|table| matches!(try_reading(db, table), Err(Error::Busy)))
    }

    pub fn waiting(&self) -> Option<Waiting> {
        let tables = self.stored.state().tables.values();
        let mut suspended = tables.filter_map(|known| Some((known, known.suspended.as_ref()?)));
        if self.halt.is_some() {
            None
        } else if matches!(self.phase, Phase::Resyncing(_)) {
            Some(Waiting::For("the end of its resync, in which it says again all that it knows".into()))
        } else if self.is_locked_out {
            Some(Waiting::lock_on_any(self.stored.tables()))
        } else if self.line.is_unanswered() {
            Some(Waiting::master())
        } else if let Some((known, _)) =
            suspended.clone().find(|(_, suspension)| suspension.until == Until::Unlocked)
        {
            Some(Waiting::Lock(vec![known.table.clone()]))
        } else if !self.is_running() {
            Some(Waiting::master())
        } else if let Some(table) = self.progress.retry_passes.locked_table() {
            Some(Waiting::Lock(vec![table.clone()]))
        } else {
            let (known, _) = suspended.next()?;
            Some(Waiting::For(format!("{} to be mended; see `morhub problems`", known.table)))
        }
    }

    /// Whether it has more to do than one small transaction would.
    pub fn has_backlog(&self) -> bool {
        !self.is_running()
            || self.progress.has_uncaptured
            || !self.progress.at_head
            || self.progress.retry_passes.is_running()
            || self.progress.probe.is_open()
            || self.in_hand.is_some()
            || self.stored.state().is_scanning()
    }

    pub fn pull_again(&mut self) {
        self.line.pull_again();
    }

    pub fn step(&mut self, db: &mut dyn Connector, world: &mut dyn World, inbox: Vec<Feed>) -> Result<Step> {
        if matches!(self.phase, Phase::Resyncing(_)) {
            return self.go_on_resyncing(db, world);
        }
        let asked_ahead = self.in_hand.is_some();
        if asked_ahead && !inbox.is_empty() {
            self.line.pull_again();
        }
        let feed = self.in_hand.take().or_else(|| self.line.receive(world, inbox));
        let now = self.line.master_clock(world);
        let Some(feed) = feed else { return self.step_without_feed(db, world, now) };
        self.halt = feed.halt;
        if self.halt.is_some() {
            self.line.renew_correlation_id(world);
            return Ok(self.stand_still(world));
        }
        if self.is_restored(db, &feed)? {
            return self.begin_resync(db, world, &feed, now);
        }
        if feed.is_recall() {
            return self.recall(db, world, &feed, now);
        }
        let is_part_of_backlog = !feed.at_head && feed.records.len() > self.paces.batch / 2;
        if self.is_running() && !asked_ahead && is_part_of_backlog {
            return Ok(self.pull_ahead(world, feed));
        }
        let mut messages = Vec::new();
        if let Some((id, verify_request)) = &feed.verify_request {
            let report = verify::answer(db, self.stored.tables(), verify_request)?;
            messages.push(ToMaster::Report(self.stored.state().system.clone(), *id, report));
        }
        let reached = feed.reached;
        let outcome = self.run_round(db, world, Some(feed), now);
        self.is_locked_out = matches!(outcome, Err(Error::Busy));
        // A pull made ahead stands only if the feed before it has been taken.
        let is_taken = outcome.is_ok() && reached == Some(self.stored.state().soft.since);
        if !(asked_ahead && is_taken) {
            self.line.renew_correlation_id(world);
        }
        outcome?;
        self.phase = Phase::Running;
        self.end_step(db, world, now, messages)
    }

    fn step_without_feed(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        now: Timestamp,
    ) -> Result<Step> {
        if self.halt.is_some() {
            return Ok(self.stand_still(world));
        }
        if self.is_running() {
            if self.has_work(now) || self.has_news(db)? {
                self.run_round(db, world, None, now)?;
            } else {
                self.stored.note_drained(now);
                // A restore of rows alone shows in nothing else.
                if self.line.is_pull_due(world.now()) {
                    self.stored.check_state(db)?;
                }
            }
        }
        self.end_step(db, world, now, Vec::new())
    }

    /// Adds to `messages` all that is due to be sent.
    fn end_step(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        now: Timestamp,
        mut messages: Vec<ToMaster>,
    ) -> Result<Step> {
        self.progress.follow_probe(self.stored.state(), self.stored.tables(), now);
        let local = world.now();
        if self.is_running() {
            messages.extend(self.line.change_batches(db, self.stored.state(), local)?);
        }
        messages.extend(self.line.tell(self.health(), local));
        if self.line.correlation_id != self.correlation_id_ahead || self.line.is_pull_due(local) {
            messages.extend(self.line.pull(self.pull(), local));
        }
        let busy = self.is_running() && self.has_work(now);
        let situation = if self.is_locked_out { Situation::LockedOut } else { Situation::Ordinary };
        Ok(Step { messages, busy, situation, ..Step::default() })
    }

    fn stand_still(&mut self, world: &mut dyn World) -> Step {
        let mut messages = Vec::from_iter(self.line.tell(self.health(), world.now()));
        messages.extend(self.line.pull(self.pull(), world.now()));
        Step { messages, ..Step::default() }
    }

    /// Nothing is captured until the last such feed, since other rows may refer to those that it names.
    fn recall(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        feed: &Feed,
        now: Timestamp,
    ) -> Result<Step> {
        self.line.renew_correlation_id(world);
        self.stored.begin(db, Freshness::Recent)?;
        let mut progress = self.progress.clone();
        self.stored.commit(db, world, now, self.paces, |tx| commands::hear(tx, &mut progress, feed))?;
        self.progress = progress;
        let messages = Vec::from_iter(self.line.pull(self.pull(), world.now()));
        Ok(Step { messages, ..Step::default() })
    }

    /// Asks for the next feed before applying this one, so that the master makes it meanwhile.
    fn pull_ahead(&mut self, world: &mut dyn World, feed: Feed) -> Step {
        self.line.renew_correlation_id(world);
        let mut messages = Vec::new();
        if let Some(since) = feed.reached {
            let pull = Pull { since, ack: feed.ack, at_once: true, ..self.pull() };
            messages.extend(self.line.pull(pull, world.now()));
        }
        self.in_hand = Some(feed);
        self.correlation_id_ahead = self.line.correlation_id;
        Step { messages, busy: true, ..Step::default() }
    }

    /// Whether the master or the database has lost what the other knows that it had.
    fn is_restored(&self, db: &mut dyn Connector, feed: &Feed) -> Result<bool> {
        let state = self.stored.state();
        let knows_ack =
            feed.ack == state.acked || self.line.is_in_flight(feed.ack) || outbox::holds(db, feed.ack)?;
        state.check_master(db, feed, knows_ack)?;
        let owes_resync = state.resyncing.is_some() || state.missed_resync(self.stored.tables()).is_some();
        Ok(!knows_ack || feed.reached.is_none() || owes_resync)
    }

    /// A resync begins only once nothing is left to capture, which may take many feeds.
    fn begin_resync(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        feed: &Feed,
        now: Timestamp,
    ) -> Result<Step> {
        self.line.renew_correlation_id(world);
        self.phase = Phase::Greeting;
        self.stored.begin(db, Freshness::Current)?;
        let restored = restored_side(db, self.stored.state(), feed)?;
        let started = world.now();
        let is_captured = self.stored.commit(db, world, now, self.paces, |tx| {
            if Some(restored).max(tx.state.missed_resync(tx.tables)) == Some(Restored::Application) {
                tx.state.restored = now;
            }
            if restored == Restored::Application && tx.state.await_loads(tx.tables) {
                tx.reopen_session();
                return Ok(false);
            }
            Ok(Capture::default().catch_up(tx)?.is_some())
        })?;
        if is_captured {
            self.phase = Phase::Resyncing(Resync::new(feed.ack, restored));
        } else {
            self.learn_reading(db, world.now().since(started));
        }
        let situation = if is_captured { Situation::Resynced } else { Situation::Ordinary };
        Ok(Step { busy: true, situation, ..Step::default() })
    }

    /// If a batch fails, the resync begins again with the next feed.
    fn go_on_resyncing(&mut self, db: &mut dyn Connector, world: &mut dyn World) -> Result<Step> {
        self.stored.begin(db, Freshness::Recent)?;
        let started = world.now();
        let now = self.line.master_clock(world);
        if let Phase::Resyncing(resync) = std::mem::replace(&mut self.phase, Phase::Greeting) {
            match self.stored.commit(db, world, now, self.paces, |tx| resync::go_on(tx, resync))? {
                Some(resync) => {
                    if resync.is_within_stage() {
                        self.learn_reading(db, world.now().since(started));
                    }
                    self.phase = Phase::Resyncing(resync);
                }
                // Nothing in memory holds any longer.
                None => self.stored.outdate(),
            }
        }
        Ok(Step { busy: true, ..Step::default() })
    }

    fn run_round(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        feed: Option<Feed>,
        now: Timestamp,
    ) -> Result<()> {
        let begins_sync = feed.as_ref().is_some_and(|feed| self.progress.probe.begins_sync(feed));
        let obeyed = self.stored.state().obeyed;
        if begins_sync || feed.iter().flat_map(|feed| &feed.commands).any(|(id, _)| *id > obeyed) {
            self.retries.wake_all();
        }
        self.stored.begin(db, if begins_sync { Freshness::Current } else { Freshness::Recent })?;
        let started = world.now();
        let mut progress = self.progress.clone();
        let mut report = Report::new(self.paces.writing, &self.retries);
        if self.effects.is_some() {
            report.effects = Some(Vec::new());
        }
        if let Some((meter, bytes)) = db.meter().zip(self.paces.read_limit()) {
            meter.limit_reads(bytes);
        }
        let outcome = self.stored.commit_if_changed(db, world, now, self.paces, |tx| {
            if progress.retry_passes.has_no_retry_entries() {
                tx.retry_entries.assume_complete();
            }
            round::run(tx, &mut progress, &mut report, &self.retries, feed)
        });
        if let Some(rows) = usage(db).overflowed_at {
            self.paces.note_overflow(rows);
        }
        outcome?;
        if let Some(effects) = &mut self.effects {
            effects.extend(report.effects.into_iter().flatten());
        }
        if self.retries.learn(report.lessons, now) {
            progress.retry_passes.wake();
            progress.probe.require_retry_pass();
        }
        self.progress = progress;
        self.paces.writing = report.pace;
        if self.progress.has_uncaptured || self.stored.state().is_scanning() {
            self.learn_reading(db, world.now().since(started) - report.millis);
        }
        Ok(())
    }

    fn learn_reading(&mut self, db: &mut dyn Connector, millis: i64) {
        let rows = self.paces.reading.rows();
        self.paces.reading.learn(Cost { rows, millis, bytes: usage(db).bytes_read });
    }

    fn can_apply(&self) -> bool {
        can_apply(self.stored.state(), self.paces.batch)
    }

    /// Whether it knows of something to do, without asking the database.
    fn has_work(&self, now: Timestamp) -> bool {
        let state = self.stored.state();
        let tables = self.stored.tables();
        self.progress.has_uncaptured
            || state.has_due_marks(now)
            || is_scan_due(state, tables, now)
            || !brake::due(state, tables, now, self.progress.probe.urgency()).is_empty()
            || (self.progress.is_retry_pass_due(now) && self.can_apply())
    }

    fn has_news(&self, db: &mut dyn Connector) -> Result<bool> {
        Ok(db.change_log().map_or(Ok(false), ChangeLog::has_changes)?
            || db.remote().is_some_and(|remote| remote.is_review_due())
            || (has_staging(self.stored.tables()) && self.can_apply() && has_staged_requests(db)?))
    }

    fn pull(&self) -> Pull {
        let state = self.stored.state();
        let wants_records = !self.progress.has_uncaptured && self.can_apply();
        Pull {
            wants_records,
            wants_whole_records: self.progress.needs_whole_records,
            max_records: self.paces.writing.rows(),
            halted: self.halt.is_some(),
            at_once: self.halt.is_none() && (!self.is_running() || (wants_records && !self.progress.at_head)),
            probe_heard: self.progress.probe.heard(),
            probe_done: self.progress.probe.done(),
            ..self.line.idle_pull(&state.system, state)
        }
    }

    fn health(&self) -> Health {
        let State { system, last, acked, soft, tables, .. } = self.stored.state();
        Health {
            system: system.clone(),
            error: None,
            edition: Some(self.edition),
            uninstalled: false,
            triggers: tables.values().filter_map(|known| known.triggers_made).collect(),
            unsent: last.number.0.abs_diff(acked.number.0),
            skew: if soft.skew.abs() > MAX_AHEAD_MILLIS {
                (soft.skew as f64 / 1000.0).round() as i64
            } else {
                0
            },
        }
    }
}

/// The application has been restored if the master has requests from it that it does not know of.
fn restored_side(db: &mut dyn Connector, state: &State, feed: &Feed) -> Result<Restored> {
    let is_behind = state.resyncing == Some(Restored::Application)
        || (feed.ack.number > state.acked.number && !outbox::holds(db, feed.ack)?);
    Ok(if is_behind { Restored::Application } else { Restored::Master })
}
