//! Carries one adapter's messages to and from the broker.

use super::announcer::Announcer;
use super::{Event, removal};
use crate::failure::{Failure, Policy, Result};
use crate::project::{Project, RealWorld};
use morhub_broker::{Broker, Inbox, Message, Port, Route};
use morhub_master_adapter::Stage;
use morhub_schemas::config::Access;
use morhub_schemas::wire::{Feed, Halt, Health, ToMaster};
use morhub_schemas::{Timestamp, to_json};
use morhub_system_adapters::{Adapter, Blocker, Error, Situation, remove_indexes};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

/// How often an adapter looks at its change log while edits are coming, and once none has come for a while.
const POLL: Duration = Duration::from_millis(1);
const IDLE_POLL: Duration = Duration::from_millis(40);
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// How often an uninstalled adapter looks whether it has been let in again.
const INSTALL_POLL: Duration = Duration::from_secs(1);
/// How long a database may stay locked before its system counts as down.
const PATIENCE: Duration = Duration::from_secs(30);

fn request(message: &ToMaster) -> Message {
    let is_repeated = matches!(message, ToMaster::ChangeBatch(_) | ToMaster::Pull(_));
    let route = if is_repeated { Route::Line } else { Route::Requests };
    Message::new(route, message.routing_key(), to_json(message))
}

/// An announcer that also tells the master of each wait, so that `status` shows it.
fn announcer(project: &Project, system: &str, broker: &Broker) -> Result<Announcer> {
    let peer = match project.config.systems[system].access {
        Access::Database => "its database",
        Access::Rest(_) => "its API",
        Access::Csv(_) => "its folder",
    };
    let mut port = broker.port(Inbox::Aside);
    let name = system.to_owned();
    let tell = move |wait: Option<&str>| {
        // The adapter's own thread reports a broker that is away.
        port.send(vec![request(&ToMaster::Waiting(name.clone(), wait.map(str::to_owned)))]).ok();
    };
    Ok(Announcer::start(format!("system {system}"), peer, tell)?)
}

/// Says what a resync cannot put right.
fn warn_of_resync(project: &Project, system: &str) {
    tracing::warn!(
        "system {system}: its database or the master store has been restored; resyncing. If it was the store, repeat \
         the undos and programs' requests since its backup. A new row that this system had sent and not yet heard back \
         about is matched again, and comes back or is doubled if another system has since deleted it or changed its key"
    );
    for (type_name, property) in project.quantities_of(system) {
        tracing::warn!(
            "system {system}: if its database was restored, a change to `{property}` of {type_name} that was on its way \
             when the backup was made may count twice; `morhub history` shows each change that has counted"
        );
    }
    let is_api = |name: &&String| matches!(project.config.systems[*name].access, Access::Rest(_));
    for api in project.config.systems.keys().filter(is_api).filter(|api| *api != system) {
        tracing::warn!(
            "system {api}: if its adapter's file has gone back together with the store, as with a disk snapshot, nothing \
             shows that, and morhub's writes since then count as its edits; `morhub undo --system {api}` withdraws them"
        );
    }
}

pub struct Worker {
    project: Project,
    system: String,
    /// `None` after a failure, so that the database is opened afresh.
    adapter: Option<Adapter>,
    port: Box<dyn Port>,
    announcer: Announcer,
    /// The feeds that wait while the application is busy.
    put_off: Vec<Feed>,
    busy: bool,
    last_feed: Instant,
    ready: bool,
    halted: bool,
    is_standing_by: bool,
    situation: Situation,
    locked_since: Option<Instant>,
    presence: Presence,
    /// The master runs in this process, so its store tells whether the system is installed.
    is_beside_master: bool,
}

enum Presence {
    Installed,
    /// It has removed itself from its database, and has yet to tell the master.
    Leaving,
    /// It has neither a queue nor a connection to its database.
    Uninstalled,
}

impl Worker {
    pub fn new(project: &Project, system: &str, broker: &Broker, is_beside_master: bool) -> Result<Self> {
        Ok(Self {
            project: project.clone(),
            system: system.to_owned(),
            adapter: None,
            port: broker.port(Inbox::System(system.to_owned())),
            announcer: announcer(project, system, broker)?,
            put_off: Vec::new(),
            busy: true,
            last_feed: Instant::now(),
            ready: false,
            halted: false,
            is_standing_by: false,
            situation: Situation::Ordinary,
            locked_since: None,
            presence: Presence::Installed,
            is_beside_master,
        })
    }

    /// The queue comes first: while another copy of the adapter has that, this one needs no database.
    pub fn open(&mut self) -> Result<()> {
        if self.stage() == Some(Stage::Left) {
            self.presence = Presence::Uninstalled;
            return Ok(());
        }
        self.port.connect()?;
        self.open_adapter()
    }

    /// Leaves it without an adapter while the database is locked.
    fn open_adapter(&mut self) -> Result<()> {
        match self.announcer.during(|| self.project.try_adapter(&self.system))? {
            Ok(adapter) => self.adapter = Some(adapter),
            Err(Error::Busy) => {}
            Err(error) => return Err(self.project.blame(&self.system, error)),
        }
        Ok(())
    }

    /// Goes on trying, but counts as down once the application has kept its lock for long.
    fn bear_lock(&mut self, began: Instant) -> Result<()> {
        let wait = self
            .adapter
            .as_ref()
            .and_then(Adapter::waiting)
            .map_or_else(|| Blocker::default().to_string(), str::to_owned);
        self.announcer.set(Some(&wait), began);
        self.busy = false;
        if self.locked_since.get_or_insert(began).elapsed() < PATIENCE {
            return Ok(());
        }
        self.report(Failure::Locked(format!("system {}: it is still waiting for {wait}", self.system)))
    }

    /// What the master's store says of the system, where this process can read that.
    fn stage(&self) -> Option<Stage> {
        if !self.is_beside_master {
            return None;
        }
        self.project.find_store().ok()??.systems().stage(&self.system).ok()
    }

    fn send(&mut self, messages: &[ToMaster]) -> Result<()> {
        Ok(self.port.send(messages.iter().map(request).collect())?)
    }

    fn uninstall(&mut self) -> Result<()> {
        self.adapter = None;
        let project = self.project.clone();
        let system = self.system.clone();
        removal::send_inventory(&project, &system, |page| self.send(&[ToMaster::Inventory(page)]));
        if let Some(file) = removal::remove(&self.project, &self.system)? {
            tracing::info!("system {}: the rows that it had saved are in {}", self.system, file.display());
        }
        self.presence = Presence::Leaving;
        Ok(())
    }

    /// Tells the master, and lets go of its queue, which RabbitMQ then removes.
    fn take_leave(&mut self) -> Result<()> {
        let health = Health { system: self.system.clone(), uninstalled: true, ..Health::default() };
        self.send(&[ToMaster::Health(health)])?;
        self.port.reset();
        self.presence = Presence::Uninstalled;
        Ok(())
    }

    /// Waits a moment for `morhub install`. An adapter on a host of its own must be restarted for that.
    fn await_install(&mut self, events: &Sender<Event>) {
        if !std::mem::replace(&mut self.ready, true) {
            events.send(Event::Ready(self.system.clone())).ok();
        }
        std::thread::park_timeout(INSTALL_POLL);
        if self.stage() == Some(Stage::Active) {
            self.presence = Presence::Installed;
        }
    }

    fn fail(&mut self, failure: Failure) -> Result<()> {
        self.adapter = None;
        self.announcer.set(None, Instant::now());
        self.report(failure)
    }

    /// Tells the master of a failure, so that `status` shows it, and returns that.
    fn report(&mut self, failure: Failure) -> Result<()> {
        let error = Some(failure.message().to_owned());
        self.send(&[ToMaster::Health(Health { system: self.system.clone(), error, ..Health::default() })])?;
        Err(failure)
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, events: &Sender<Event>) -> Result<()> {
        match self.presence {
            Presence::Installed => {}
            Presence::Leaving => return self.take_leave(),
            Presence::Uninstalled => {
                self.await_install(events);
                return Ok(());
            }
        }
        let poll = if self.last_feed.elapsed() < IDLE_AFTER { POLL } else { IDLE_POLL };
        let received =
            self.port.receive(if self.busy { Duration::ZERO } else { poll }).map_err(Failure::from);
        if received.as_ref().is_err_and(|failure| failure.policy() == Policy::StandBy) {
            self.adapter = None;
            // They would be out of date at a takeover, and no erasure would reach them until then.
            if !std::mem::replace(&mut self.is_standing_by, true) {
                remove_indexes(&self.project.state_file(&self.system));
            }
        } else if received.is_ok() {
            self.is_standing_by = false;
        }
        let deliveries = received?;
        if !deliveries.is_empty() {
            self.last_feed = Instant::now();
        }
        let mut feeds = std::mem::take(&mut self.put_off);
        for delivery in &deliveries {
            match serde_json::from_slice(&delivery.body) {
                Ok(feed) => feeds.push(feed),
                // The parser's own message may quote a value.
                Err(error) => {
                    self.port.ack()?;
                    return self.fail(Failure::Failed(format!(
                        "system {}: a feed from the master cannot be read at column {}; run one version of morhub \
                         on all hosts",
                        self.system,
                        error.column()
                    )));
                }
            }
        }
        if self.adapter.as_mut().is_some_and(|adapter| adapter.must_give_way(&feeds, Timestamp::now())) {
            self.put_off = feeds;
            self.busy = false;
            return Ok(self.port.ack()?);
        }
        let began = Instant::now();
        if self.adapter.is_none()
            && let Err(failure) = self.open_adapter()
        {
            return self.fail(failure);
        }
        let Some(adapter) = &mut self.adapter else {
            self.port.ack()?;
            return self.bear_lock(began);
        };
        let step = self.announcer.during(|| adapter.step(&mut RealWorld, feeds));
        self.announcer.set(adapter.waiting(), began);
        if !self.ready && adapter.is_ready() {
            self.ready = true;
            events.send(Event::Ready(self.system.clone())).ok();
        }
        match (std::mem::replace(&mut self.halted, adapter.halt().is_some()), adapter.halt()) {
            (false, Some(halt)) => tracing::warn!("system {} stands still: {}", self.system, halt.reason()),
            (true, None) => tracing::info!("system {} goes on", self.system),
            _ => {}
        }
        if step.as_ref().is_ok_and(|step| step.situation == Situation::Resynced) {
            warn_of_resync(&self.project, &self.system);
        }
        if let Ok(step) = &step
            && std::mem::replace(&mut self.situation, step.situation) != Situation::AwaitsLoad
            && step.situation == Situation::AwaitsLoad
        {
            tracing::info!(
                "system {}: tables are locked or missing, or triggers are, perhaps while a dump is loaded; waiting for the schema to \
                 stand still",
                self.system
            );
        }
        let is_dismissed = adapter.halt() == Some(Halt::Dismissed);
        self.port.ack()?;
        match step {
            Ok(_) if is_dismissed => self.uninstall().or_else(|failure| self.fail(failure)),
            Ok(step) if step.situation == Situation::LockedOut => {
                self.send(&step.messages)?;
                self.bear_lock(began)
            }
            Ok(step) => {
                self.busy = step.busy;
                self.locked_since = None;
                self.send(&step.messages)
            }
            Err(Error::Busy) => self.bear_lock(began),
            Err(error) => self.fail(self.project.blame(&self.system, error)),
        }
    }
}
