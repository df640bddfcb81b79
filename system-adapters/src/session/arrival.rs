//! What comes before anything is installed in a database: the master's word that it is the right one, and a look at
//! whether someone is loading a dump into it, which would fail on a table or trigger that is there already.

use super::Situation;
use super::line::Line;
use super::{Step, Waiting};
use crate::binding::{Bound, bind_maps};
use crate::connector::{Attempts, Connector, Freshness, Locks, Permit, StateTable};
use crate::mapping::Table;
use crate::state::{STARTING_OVER, State, Until, outbox};
use crate::{Error, Result};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{Feed, Halt, Health, Pull};
use morhub_schemas::{Digest, Position, Sequence, Timestamp, World};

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
    /// When an index was last seen being built.
    index_seen: Timestamp,
    /// The adapter's state as last seen.
    state: State,
    attempts: Attempts,
    /// When it last failed to get a lock for its triggers, and for how many milliseconds it then leaves the tables alone.
    pause: Option<(Timestamp, i64)>,
    restart: Option<Restart>,
    has_cautioned: bool,
    /// A mapped table that could not be read for a lock at the last look.
    locked_table: Option<String>,
}

pub enum Outcome {
    /// A session may be opened.
    Open(Permit),
    /// What to do meanwhile.
    Wait(Step),
}

/// The request to start over, since some of the adapter's tables have been dropped.
struct Restart {
    /// The master's ack at the time. It is gone once the master has agreed.
    ack: Position<Sequence>,
    /// See [`Pull::remnant`].
    remnant: Vec<Digest>,
    is_answered: bool,
}

impl Arrival {
    pub fn new(world: &mut dyn World, config: &Config, system: &str) -> Self {
        Self {
            line: Line::new(world, config.contract(system)),
            answer: None,
            schema: None,
            looked: Timestamp::NEVER,
            index_seen: Timestamp::NEVER,
            state: State::default(),
            attempts: Attempts::default(),
            pause: None,
            restart: None,
            has_cautioned: false,
            locked_table: None,
        }
    }

    pub fn halt(&self) -> Option<Halt> {
        self.answer.as_ref()?.halt
    }

    /// Starts the wait for a quiet schema again, since someone holds a lock in it.
    pub fn disturb(&mut self) {
        self.schema = None;
    }

    /// Leaves the application alone for a while, after a session could not be opened for its locks.
    pub fn back_off(&mut self, now: Timestamp) {
        self.pause = Some((now, self.attempts.fail().as_millis() as i64));
    }

    pub fn waiting(&self) -> Option<Waiting> {
        if self.halt().is_some() {
            None
        } else if self.pause.is_some() {
            Some(Waiting::Lock(Vec::new()))
        } else if let Some(table) = &self.locked_table {
            Some(Waiting::Lock(vec![table.clone()]))
        } else if self.answer.is_none() {
            Some(Waiting::master())
        } else {
            Some(Waiting::For(
                "its schema to stand still, since a dump or a migration may be under way".into(),
            ))
        }
    }

    pub fn step(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        config: &Config,
        system: &str,
        inbox: Vec<Feed>,
    ) -> Result<Outcome> {
        let now = world.now();
        let feed = self.line.receive(world, inbox);
        let is_answered = feed.is_some();
        if is_answered {
            self.answer = feed;
            self.line.renew_correlation_id(world);
            if let Some(restart) = &mut self.restart {
                restart.is_answered = true;
            }
        }
        let is_pausing = self.pause.is_some_and(|(since, millis)| !now.is_due(since, millis));
        if self.halt().is_none() && !is_pausing && (is_answered || now.is_due(self.looked, LOOK_MILLIS)) {
            self.looked = now;
            if let Some(permit) = self.permit(db, world, config, system)? {
                return Ok(Outcome::Open(permit));
            }
        }
        let restart = self.restart.as_ref().filter(|restart| !restart.is_answered);
        let needs_answer = self.answer.is_none() || restart.is_some();
        let health =
            Health { system: system.to_owned(), edition: Some(config.edition(system)), ..Health::default() };
        let pull = Pull {
            halted: self.halt().is_some(),
            at_once: needs_answer,
            remnant: restart.map(|restart| restart.remnant.clone()),
            probe_heard: self.answer.as_ref().map_or(0, |feed| feed.probe),
            ack: self.answer.as_ref().map_or(self.state.acked, |feed| feed.ack),
            ..self.line.idle_pull(system, &self.state)
        };
        // The master would answer at once, again and again, if it had commands or did not know the state.
        let pull = if needs_answer || pull.halted || self.line.is_pull_due(now) {
            self.line.pull(pull, now)
        } else {
            None
        };
        let situation = match (&self.pause, &self.schema) {
            (Some(_), _) if self.halt().is_none() => Situation::LockedOut,
            (None, Some(_)) => Situation::AwaitsLoad,
            _ => Situation::Ordinary,
        };
        Ok(Outcome::Wait(Step {
            messages: self.line.tell(health, now).into_iter().chain(pull).collect(),
            situation,
            ..Step::default()
        }))
    }

    /// The permit with which a session may be opened, once it may.
    fn permit(
        &mut self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        config: &Config,
        system: &str,
    ) -> Result<Option<Permit>> {
        let now = world.now();
        let state = State::find(db)?;
        let bound = bind_maps(db, config, system, state.as_ref())?;
        let installation = bound.pending_statements(db)?;
        let Bound { tables, suspended } = bound;
        let install = Permit::Install { patience: self.attempts.patience() };
        let is_synced = state.is_some();
        self.state = state.unwrap_or_default();
        let locked = suspended.iter().find(|(_, suspension)| suspension.until == Until::Unlocked);
        self.locked_table = locked.map(|(type_name, _)| config.systems[system].maps[type_name].table.clone());
        let was_suspended = |name| self.state.tables.get(name).is_some_and(|known| known.suspended.is_some());
        let is_newly_suspended = !suspended.keys().all(was_suspended);
        if is_synced && installation.is_empty() && !is_newly_suspended {
            // SQLite loads a dump in one transaction, so a session never opens in the middle of one.
            return Ok(Some(if db.is_exclusive() { install } else { Permit::RunOnly }));
        }
        let Some(answer) = &self.answer else { return Ok(None) };
        let schema = |db: &mut dyn Connector| -> Result<Digest> {
            Ok(Digest::of(&(db.schema_version(&tables, Freshness::Current)?, &installation, &suspended)))
        };
        let has_lost_tables = if is_synced {
            db.remote().is_none()
                && db.missing_state_tables()?.iter().any(|table| *table != StateTable::Saved)
        } else {
            answer.ack != Position::default() && tables.iter().any(|table| table.was_watched)
        };
        if has_lost_tables {
            if self.has_stood_still(schema(db)?, now, QUIET_MILLIS) {
                self.start_over(db, world, &tables)?;
            }
            return Ok(None);
        }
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
        let is_from_dump = |table: &Table| {
            let known = self.state.tables.get(&table.type_name);
            is_restored || known.is_some_and(|known| known.has_new_state_tables(table))
        };
        let awaits_triggers =
            tables.iter().any(|table| table.is_triggered() && !table.was_watched && is_from_dump(table));
        // One index can take any time to build, and a dump has all of them before its triggers.
        if awaits_triggers && db.locks().map_or(Ok(false), Locks::is_building_index)? {
            self.index_seen = now;
        }
        if !is_synced {
            self.announce_install(db, system, &tables)?;
        }
        if !is_synced || db.is_exclusive() || (is_remapped && !awaits_triggers) {
            return Ok(Some(install));
        }
        let quiet_millis = if awaits_triggers { RESTORE_QUIET_MILLIS } else { QUIET_MILLIS };
        let is_quiet =
            self.has_stood_still(schema(db)?, now, quiet_millis) && now.is_due(self.index_seen, QUIET_MILLIS);
        Ok(is_quiet.then_some(install))
    }

    /// Logs what the database's administrator should know, once, unless the install is about to be refused.
    fn announce_install(&mut self, db: &mut dyn Connector, system: &str, tables: &[Table]) -> Result<()> {
        if std::mem::replace(&mut self.has_cautioned, true) {
            return Ok(());
        }
        let mut cautions = Vec::new();
        if let Some(installer) = db.installer() {
            if installer.objection(tables)?.is_some() {
                return Ok(());
            }
            cautions = installer.cautions(tables)?;
        }
        if self.restart.is_some() {
            tracing::warn!(
                "system {system}: some of the morhub_ tables were dropped, so its rows are linked again as after an \
                 install. Values that were changed meanwhile become problems"
            );
        }
        for caution in cautions {
            tracing::warn!(target: "cautions", "system {system}: {caution}");
        }
        Ok(())
    }

    fn has_stood_still(&mut self, schema: Digest, now: Timestamp, millis: i64) -> bool {
        let since = self.schema.filter(|(seen, _)| *seen == schema).map_or(now, |(_, since)| since);
        self.schema = Some((schema, since));
        now.is_due(since, millis)
    }

    /// Takes the next step in having the master forget the system, and in forgetting what is left of its own state.
    fn start_over(&mut self, db: &mut dyn Connector, world: &mut dyn World, tables: &[Table]) -> Result<()> {
        let Some(answer) = &self.answer else { return Ok(()) };
        if self.state.hub.is_some() {
            self.state.check_master(db, answer, true)?;
        }
        let is_old_dump = self.state.hub.is_some() && answer.ack.number > self.state.last.number;
        match &self.restart {
            _ if answer.ack == Position::default() => {
                db.begin()?;
                State::forget(db)?;
                db.commit()?;
            }
            Some(restart) if !restart.is_answered => {}
            restart if is_old_dump || restart.as_ref().is_some_and(|restart| restart.ack == answer.ack) => {
                self.state.check_master(db, answer, false)?;
                return Err(Error::Stop(format!(
                    "it has come back from a backup that lacks some of the morhub_ tables; restore a whole one, or \
                     {STARTING_OVER}"
                )));
            }
            _ => {
                let watched = tables.iter().filter(|table| table.was_watched);
                let remnant = watched.map(|table| table.triggers_made).collect();
                self.restart = Some(Restart { ack: answer.ack, remnant, is_answered: false });
                self.line.renew_correlation_id(world);
            }
        }
        Ok(())
    }
}
