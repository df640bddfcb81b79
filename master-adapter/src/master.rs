//! The master's step: messages and commands in, feeds out. It keeps nothing in memory that a crash could miss.

use crate::Result;
use crate::command::Command;
use crate::feed::answer;
use crate::feed::membership::{LogPlace, Membership};
use crate::feed::pacing::Pacing;
use crate::feed::settling::{FLUSH_ROUNDS, MAX_ROUNDS, Round};
use crate::housekeeping::comparer::{Comparer, Connect, Patience};
use crate::housekeeping::retention::Trimmed;
use crate::housekeeping::{reevaluation, renaming, retention};
use crate::ingest::documents::{self, Posted, Way};
use crate::ingest::intake::Intake;
use crate::ingest::{absence, change_batch, erasure, following, inventory, load, reservation};
use crate::operations::installing;
use crate::operations::run::run_command;
use crate::store::{Stage, Store};
use morhub_schemas::config::Config;
use morhub_schemas::verify::{Report, VerifyRequest};
use morhub_schemas::wire::{ChangeBatch, Feed, Health, Pull, ToMaster};
use morhub_schemas::{Offset, RecordId, Timestamp, Value, World};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How often to look for what has been kept long enough.
const TIDY_MILLIS: i64 = 1000;

pub struct Master {
    store: Store,
    config: Arc<Config>,
    batch: usize,
    pulls: BTreeMap<String, Pull>,
    pacing: Pacing,
    membership: Membership,
    comparer: Comparer,
    round: Option<Round>,
    /// The `Settle` commands that the current rounds will answer.
    settling_for: Vec<i64>,
    /// The verify requests that adapters have yet to answer, by their commands' IDs.
    verify_requests: BTreeMap<i64, (String, VerifyRequest<RecordId>)>,
    /// The newest command that has been run or taken up.
    last_command: i64,
    /// When a command or a document last came.
    commanded_at: Timestamp,
    tidied: Timestamp,
    /// See [`Self::take_unpurged`].
    has_unpurged: bool,
}

impl Master {
    /// A feed covers at most `batch` log entries.
    pub fn new(store: Store, config: Arc<Config>, batch: usize, world: &mut dyn World) -> Result<Self> {
        renaming::refuse_renames(&store, &config)?;
        store.write(|| {
            store.name_lists().adopt(&config)?;
            let mut intake = Intake::new(&store, &config, world)?;
            following::index_references(&intake)?;
            reevaluation::reevaluate(&mut intake)?;
            erasure::announce_erasures(&mut intake)
        })?;
        let mut membership = Membership::new(&store, &config)?;
        membership.save_now(&store, world.now())?;
        let pulls = BTreeMap::new();
        Ok(Self {
            store,
            config,
            batch,
            pulls,
            pacing: Pacing::default(),
            membership,
            comparer: Comparer::default(),
            round: None,
            settling_for: Vec::new(),
            verify_requests: BTreeMap::new(),
            last_command: 0,
            commanded_at: Timestamp::NEVER,
            tidied: Timestamp::NEVER,
            has_unpurged: false,
        })
    }

    /// Lets it go on with edits while another thread compares a first load.
    pub fn with_second_connection(self, connect: Connect) -> Self {
        Self { comparer: Comparer::with(connect), ..self }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Whether it has erased a record since the last call, other than for an `Erase` command, whose sender cleans up.
    /// The caller must then remove what is left of that in files.
    pub fn take_unpurged(&mut self) -> bool {
        std::mem::take(&mut self.has_unpurged)
    }

    /// Starts probing the adapters. [`Self::is_settling`] holds until everything agrees or is a problem.
    pub fn settle(&mut self, world: &mut dyn World) -> Result<()> {
        self.probe(world, MAX_ROUNDS)
    }

    fn probe(&mut self, world: &mut dyn World, rounds: u32) -> Result<()> {
        let rounds = self.round.as_ref().map_or(rounds, |round| round.last.max(rounds));
        self.round = Some(Round::first(world.nonce(), self.store.log().head()?.number, rounds));
        Ok(())
    }

    /// From now on, settling does not wait for this system.
    pub fn leave_out(&mut self, system: String) {
        self.membership.leave_out(&system);
    }

    pub fn is_settling(&self) -> bool {
        self.round.is_some()
    }

    /// Takes what has arrived, and returns the feeds that are due, by system.
    pub fn step(&mut self, world: &mut dyn World, inbox: Vec<ToMaster>) -> Result<Vec<(String, Feed)>> {
        for message in inbox {
            match message {
                _ if !self.config.has_adapter(message.system()) => {}
                ToMaster::ChangeBatch(change_batch)
                    if self.membership.halt(&change_batch.system, change_batch.contract).is_some() => {}
                ToMaster::ChangeBatch(change_batch) => self.pacing.add(change_batch),
                ToMaster::Pull(pull) => self.hear(world, pull)?,
                ToMaster::Health(health) => self.note(world, health)?,
                ToMaster::Waiting(system, waiting) => {
                    self.membership.note_waiting(&system, waiting, world.now())
                }
                ToMaster::Report(system, id, report) => self.report(&system, id, &report)?,
                ToMaster::Inventory(page)
                    if self.membership.members[&page.system].stage != Stage::Leaving => {}
                ToMaster::Inventory(page) => {
                    self.ingest(world, |intake| inventory::take_inventory(intake, page))?
                }
            }
        }
        let live = self.pacing.take_live();
        self.take_change_batches(world, &live)?;
        self.run_commands(world)?;
        self.judge_loads(world, Patience::GoOn)?;
        self.judge_absences(world)?;
        self.advance_round(world)?;
        self.tidy(world.now())?;
        self.membership.save(&self.store, world.now())?;
        let feeds = self.answer(world)?;
        // Bulk is taken while the systems are at work on their feeds, and never ahead of one.
        if !feeds.is_empty() {
            return Ok(feeds);
        }
        if self.is_busy(world)? {
            let change_batches = self.pacing.take_next();
            self.take_change_batches(world, &change_batches)?;
            self.roll_out_next(world)?;
        } else {
            let change_batches = self.pacing.take_live();
            if change_batches.is_empty() {
                return Ok(feeds);
            }
            self.take_change_batches(world, &change_batches)?;
        }
        self.answer(world)
    }

    /// Whether the next step has work even if nothing arrives.
    pub fn is_busy(&self, world: &mut dyn World) -> Result<bool> {
        let has_bulk = !self.pacing.is_empty() || self.is_rolling_out()?;
        Ok(has_bulk && self.pacing.has_room(self.store.log().head()?.number, self.batch, world.now()))
    }

    /// Whether the records that a first load has withheld are still being put into the feeds.
    fn is_rolling_out(&self) -> Result<bool> {
        Ok(!self.store.rollouts().all()?.is_empty())
    }

    fn roll_out_next(&mut self, world: &mut dyn World) -> Result<()> {
        if !self.is_rolling_out()? {
            return Ok(());
        }
        self.ingest(world, |intake| load::roll_out_next(intake, self.batch))?;
        // A system that was done with this round has more to read now.
        if self.is_settling() && !self.is_rolling_out()? {
            self.probe(world, 0)?;
        }
        Ok(())
    }

    /// Applies change batches in one transaction.
    fn take_change_batches(&mut self, world: &mut dyn World, change_batches: &[ChangeBatch]) -> Result<()> {
        if change_batches.is_empty() {
            return Ok(());
        }
        let erasures = self.store.write(|| {
            let mut intake = Intake::new(&self.store, &self.config, world)?;
            for change_batch in change_batches {
                change_batch::take(&mut intake, change_batch)?;
            }
            Ok(intake.erasures())
        })?;
        self.has_unpurged |= erasures > 0;
        Ok(())
    }

    /// Does `work` in a transaction of its own.
    fn ingest(&self, world: &mut dyn World, work: impl FnOnce(&mut Intake) -> Result<()>) -> Result<()> {
        self.store.write(|| work(&mut Intake::new(&self.store, &self.config, world)?))
    }

    /// Holds the first loads that have ended, or lets them through.
    fn judge_loads(&mut self, world: &mut dyn World, patience: Patience) -> Result<()> {
        loop {
            let due = load::due_load(&self.store, &self.config, &Vec::from_iter(self.membership.active()))?;
            let verdict = self.comparer.verdict(&self.store, &self.config, due.as_ref(), patience)?;
            let Some((load, verdict)) = due.zip(verdict) else { return Ok(()) };
            self.ingest(world, |intake| load::conclude(intake, load, verdict))?;
            // A system that was done with this round has more to read now.
            if self.is_settling() {
                self.probe(world, 0)?;
            }
        }
    }

    /// Looks for the former rows of each system that is installed again, once all that it has found has a record.
    fn judge_absences(&mut self, world: &mut dyn World) -> Result<()> {
        for (system, pull) in &self.pulls {
            if self.membership.members[system].has_absences
                && self.membership.halt(system, pull.contract).is_none()
                && pull.wants_records
                && pull.hub == Some(self.store.hub())
                && self.store.log().knows(pull.since)?
                && self.store.loads().of(system)?.is_none()
            {
                self.ingest(world, |intake| absence::judge_absences(intake, system))?;
                self.membership.read_stages(&self.store)?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, world: &mut dyn World) -> Result<Vec<(String, Feed)>> {
        let mut feeds = Vec::new();
        for (system, pull) in &self.pulls {
            let verify_request =
                self.verify_requests.iter().find(|(_, (asked, _))| asked == system && !pull.halted);
            let pull = &Pull { at_once: pull.at_once || verify_request.is_some(), ..pull.clone() };
            let mut feed = answer::answer_pull(
                &self.store,
                &self.config,
                pull,
                &self.membership,
                self.round.as_ref(),
                world.now(),
                self.batch,
            )?;
            if let Some((feed, (id, (_, verify_request)))) = feed.as_mut().zip(verify_request) {
                feed.verify_request = Some((
                    *id,
                    answer::fill_verify_request(&self.store, &self.config, system, verify_request.clone())?,
                ));
            }
            feeds.extend(feed.map(|feed| (system.clone(), feed)));
        }
        self.pulls.retain(|system, _| feeds.iter().all(|(answered, _)| answered != system));
        Ok(feeds)
    }

    /// Applies other programs' messages from the broker in one transaction, and returns the reply to each.
    pub fn receive(&mut self, world: &mut dyn World, messages: &[Posted]) -> Result<Vec<Value>> {
        let messages = Vec::from_iter(messages.iter().map(|posted| (&*posted.body, Way::Broker(posted))));
        self.take_messages(world, &messages)
    }

    /// The same for messages from this process. The commands that wait in the store get their turn first.
    pub fn receive_directly(&mut self, world: &mut dyn World, messages: &[&str]) -> Result<Vec<Value>> {
        self.run_commands(world)?;
        let messages = Vec::from_iter(messages.iter().map(|message| (message.as_bytes(), Way::Direct)));
        self.take_messages(world, &messages)
    }

    fn take_messages(&mut self, world: &mut dyn World, messages: &[(&[u8], Way)]) -> Result<Vec<Value>> {
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        self.commanded_at = world.now();
        self.store
            .write(|| documents::receive_all(&mut Intake::new(&self.store, &self.config, world)?, messages))
    }

    /// Whether commands or documents have come lately, so that the next step should be soon.
    pub fn is_commanded(&self, world: &mut dyn World) -> bool {
        !world.now().is_due(self.commanded_at, TIDY_MILLIS)
    }

    fn hear(&mut self, world: &mut dyn World, pull: Pull) -> Result<()> {
        if self.membership.has_lost_its_tables(&self.store, &pull)? {
            self.ingest(world, |intake| installing::reinstall(intake, &pull.system))?;
            self.membership.read_stages(&self.store)?;
        }
        let now = world.now();
        self.pacing.hear(&pull, now);
        let place = if pull.hub != Some(self.store.hub()) {
            LogPlace::OfAnotherHub
        } else if self.store.log().knows(pull.since)? {
            LogPlace::Known
        } else {
            LogPlace::Unknown
        };
        self.membership.hear(&pull, place, now);
        self.membership.locate(&self.store, &pull)?;
        self.membership.look_for_other_copy(&self.store, &pull, place)?;
        // The commands that another log's adapter has obeyed, and the scans that it has ended, are not this store's.
        if place == LogPlace::Known {
            self.store.commands().forget_adapter_commands(&pull.system, pull.obeyed)?;
            // An adapter wants no records until the master has all that its first scans have found.
            if pull.wants_records {
                load::end_scans(&self.store, &pull.system, pull.since.number)?;
            }
        }
        if let Some(round) = &mut self.round {
            round.hear(&pull);
        }
        self.pulls.insert(pull.system.clone(), pull);
        Ok(())
    }

    fn note(&mut self, world: &mut dyn World, health: Health) -> Result<()> {
        if health.uninstalled && self.membership.members[&health.system].stage == Stage::Leaving {
            self.ingest(world, |intake| installing::forget_system(intake, &health.system))?;
            self.membership.read_stages(&self.store)?;
            self.pulls.remove(&health.system);
        }
        self.membership.note(health, world.now());
        Ok(())
    }

    fn report(&mut self, system: &str, id: i64, report: &Report) -> Result<()> {
        if self.verify_requests.get(&id).is_some_and(|(asked, _)| asked == system) {
            self.store
                .write(|| self.store.commands().finish(id, Some(&Ok(morhub_schemas::json!(report)))))?;
            self.verify_requests.remove(&id);
        }
        Ok(())
    }

    /// Frees the reservations that have expired, and serves the requests whose turn has come.
    fn heed_alarms(&mut self, world: &mut dyn World) -> Result<()> {
        let has_sums = self
            .config
            .types
            .values()
            .any(|declared| declared.properties.values().any(|property| property.sum));
        let due = if has_sums { self.store.alarms().due(world.now())? } else { Vec::new() };
        if due.is_empty() {
            return Ok(());
        }
        self.store.write(|| {
            let mut intake = Intake::new(&self.store, &self.config, world)?;
            due.into_iter().try_for_each(|id| reservation::serve(&mut intake, id).map(drop))
        })
    }

    /// Runs the next few commands that wait in the store, in one transaction.
    pub fn run_commands(&mut self, world: &mut dyn World) -> Result<()> {
        self.heed_alarms(world)?;
        let commands = self.store.commands().pending_after(self.last_command)?;
        let Some((newest, _)) = commands.last() else { return Ok(()) };
        let newest = *newest;
        let mut settles = Vec::new();
        let mut others = Vec::new();
        for (id, command) in commands {
            match command {
                Command::Settle => settles.push((id, MAX_ROUNDS)),
                Command::Flush => settles.push((id, FLUSH_ROUNDS)),
                Command::Verify(system, verify_request) => {
                    self.verify_requests.insert(id, (system, verify_request));
                }
                _ => others.push((id, command)),
            }
        }
        if !others.is_empty() {
            // A merge or an erasure must find the load held, if it is to be, and no snapshot of the store open.
            self.judge_loads(world, Patience::Wait)?;
            self.has_unpurged |= self.store.write(|| {
                let mut intake = Intake::new(&self.store, &self.config, world)?;
                let mut has_unpurged = false;
                for (id, command) in others {
                    let is_erase = matches!(command, Command::Erase(_));
                    let erased_before = intake.erasures();
                    self.store.commands().finish(id, run_command(&mut intake, command)?.as_ref())?;
                    if intake.erasures() > erased_before && !is_erase {
                        has_unpurged = true;
                    }
                }
                Ok(has_unpurged)
            })?;
            self.membership.read_stages(&self.store)?;
        }
        for (id, rounds) in settles {
            self.probe(world, rounds)?;
            self.settling_for.push(id);
        }
        self.last_command = newest;
        self.commanded_at = world.now();
        Ok(())
    }

    /// Forgets old Results, and thins out the part of the log that is past `retain` and has been read.
    fn tidy(&mut self, now: Timestamp) -> Result<()> {
        if !now.is_due(self.tidied, TIDY_MILLIS) {
            return Ok(());
        }
        self.store.results().forget_old(now)?;
        if let Some(retain) = self.config.hub.retain {
            let mut topic = self.store.cursors().get("")?.map(|cursor| cursor.since);
            if self.config.hub.broker.is_empty() {
                topic = None;
            }
            let limit = self.membership.slowest().into_iter().chain(topic).min().unwrap_or(Offset(i64::MAX));
            if retention::trim(&self.store, now.plus(-retain), limit)? == Trimmed::Some {
                // There may be more, so the next step looks again.
                return Ok(());
            }
        }
        self.tidied = now;
        Ok(())
    }

    fn advance_round(&mut self, world: &mut dyn World) -> Result<()> {
        let Some(round) = self.round.as_ref().filter(|round| round.is_over(self.membership.active())) else {
            return Ok(());
        };
        if self.comparer.is_running() || self.is_rolling_out()? {
            return Ok(());
        }
        // A command that came before the wait began may be yet to run.
        if !self.store.commands().pending_after(self.last_command)?.is_empty() {
            return Ok(());
        }
        if let Some(next) = round.next(world.nonce(), self.store.log().head()?.number) {
            self.round = Some(next);
            return Ok(());
        }
        self.membership.note_settled();
        self.membership.save_now(&self.store, world.now())?;
        if !self.settling_for.is_empty() {
            self.store.write(|| {
                self.settling_for.iter().try_for_each(|id| self.store.commands().finish(*id, None))
            })?;
        }
        self.settling_for.clear();
        self.round = None;
        Ok(())
    }
}
