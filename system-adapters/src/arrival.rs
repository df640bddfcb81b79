//! What comes before anything is installed in a database: the master's word that it is the right one, and a look at
//! whether someone is loading a dump into it, which would fail on a table or trigger that is there already.

use crate::adapter::Step;
use crate::connector::Connector;
use crate::line::Line;
use crate::mapping::resolve;
use crate::state::State;
use crate::suspension::Resolved;
use crate::{Result, outbox};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Ask, Feed, Halt, Health};
use morhub_schemas::{Digest, Timestamp, World};

/// What a server has lost of morhub's is put back once its schema has stood still for this long.
const QUIET_MILLIS: i64 = 2000;
/// A dump that has brought morhub's tables back has its triggers too, but on PostgreSQL only after all indexes.
const RESTORE_QUIET_MILLIS: i64 = 30_000;
/// The pause between two looks at the schema.
const LOOK_MILLIS: i64 = 200;

pub struct Arrival {
    line: Line,
    answer: Option<Feed>,
    /// The schema as last seen, and since when it has been so.
    schema: Option<(Digest, Timestamp)>,
    looked: Timestamp,
    /// The adapter's state as last seen.
    state: State,
}

impl Arrival {
    pub fn new(world: &mut dyn World, config: &Config, system: &str) -> Self {
        Self {
            line: Line::new(world, config.contract(system)),
            answer: None,
            schema: None,
            looked: Timestamp::NEVER,
            state: State::default(),
        }
    }

    pub fn halt(&self) -> Option<Halt> {
        self.answer.as_ref()?.halt
    }

    /// Starts the wait for a quiet schema again, since someone holds a lock in it.
    pub fn disturb(&mut self) {
        self.schema = None;
    }

    /// What to do while it waits, or `None` once a session may be opened.
    pub fn step(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        config: &Config,
        system: &str,
        inbox: Vec<Feed>,
    ) -> Result<Option<Step>> {
        let now = world.now();
        let feed = self.line.receive(world, inbox);
        let is_answered = feed.is_some();
        if is_answered {
            self.answer = feed;
            self.line.renew_ticket(world);
        }
        if self.halt().is_none() && (is_answered || now.is_due(self.looked, LOOK_MILLIS)) {
            self.looked = now;
            if self.may_open(db, config, system, now)? {
                return Ok(None);
            }
        }
        let health =
            Health { system: system.to_owned(), edition: Some(config.edition(system)), ..Health::default() };
        let ask = Ask {
            halted: self.halt().is_some(),
            at_once: self.answer.is_none(),
            probe_heard: self.answer.as_ref().map_or(0, |feed| feed.probe),
            ack: self.answer.as_ref().map_or(self.state.acked, |feed| feed.ack),
            ..self.line.idle_ask(system, &self.state)
        };
        // The master would answer at once, again and again, if it had orders or did not know the state.
        let ask = if self.answer.is_none() || ask.halted || self.line.is_ask_due(now) {
            self.line.ask(ask, now)
        } else {
            None
        };
        Ok(Some(Step {
            messages: self.line.tell(health, now).into_iter().chain(ask).collect(),
            awaits_load: self.schema.is_some(),
            ..Step::default()
        }))
    }

    fn may_open(
        &mut self,
        db: &mut dyn Connector,
        config: &Config,
        system: &str,
        now: Timestamp,
    ) -> Result<bool> {
        let state = State::find(db)?;
        let Resolved { tables, suspended } = resolve(db, config, system, state.as_ref())?;
        let installation = db.installation(&tables)?;
        let is_synced = state.is_some();
        self.state = state.unwrap_or_default();
        let was_suspended = |name| self.state.tables.get(name).is_some_and(|known| known.suspended.is_some());
        let is_newly_suspended = !suspended.keys().all(was_suspended);
        // The triggers of suspended tables stay.
        let makes_something = installation.iter().any(|sql| suspended.is_empty() || !sql.starts_with("DROP"));
        if is_synced && !makes_something && !is_newly_suspended {
            return Ok(true);
        }
        let Some(answer) = &self.answer else { return Ok(false) };
        let knows_ack =
            answer.ack == self.state.acked || (is_synced && outbox::holds(db, answer.ack).unwrap_or(false));
        self.state.check_master(db, answer, knows_ack)?;
        let is_remapped = tables.iter().any(|table| {
            let known = self.state.tables.get(&table.type_name);
            known.is_none_or(|known| {
                known.suspended.is_none() && known.map.is_some_and(|map| map != Digest::of(&table.map))
            })
        });
        let is_restored = !knows_ack && answer.ack.number > self.state.acked.number;
        let awaits_triggers =
            is_restored && tables.iter().any(|table| table.is_triggered() && !table.was_watched);
        // SQLite loads a dump in one transaction.
        if !is_synced || db.is_exclusive() || (is_remapped && !awaits_triggers) {
            return Ok(true);
        }
        let schema = Digest::of(&(db.schema_version(&tables, true)?, installation, suspended));
        let since = self.schema.filter(|(seen, _)| *seen == schema).map_or(now, |(_, since)| since);
        self.schema = Some((schema, since));
        Ok(now.is_due(since, if awaits_triggers { RESTORE_QUIET_MILLIS } else { QUIET_MILLIS }))
    }
}
