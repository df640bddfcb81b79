//! Runs the master, the adapters and the topic's publisher, each on a thread of its own.

mod adapter;
mod announcer;
pub mod command_client;
mod hand_over;
mod master;
pub mod removal;
pub mod signals;
mod startup;
pub mod topic;

pub use hand_over::HandOver;
pub use startup::{Reaction, Startup};

use crate::failure::{Failure, Policy, Result};
use crate::project::storage::Lock;
use crate::project::{BATCH, Project, RealWorld};
use morhub_broker::{Broker, Inbox};
use morhub_master_adapter::Master;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const MAX_PAUSE: Duration = Duration::from_secs(2);

pub enum Event {
    /// A system's triggers are in place, and the master has answered it.
    Ready(String),
    Settled,
    /// The named part has failed, and will try again.
    Down(String, Failure),
    /// The named part works again.
    Up(String),
}

/// One part of the hub. `turn` does a little work, or waits a moment for some.
trait Worker: Send + 'static {
    fn turn(&mut self, events: &Sender<Event>) -> Result<()>;
}

/// The parts that one process runs.
pub struct Parts {
    pub master: bool,
    pub systems: Vec<String>,
    /// A system that cannot be reached at the start is waited for.
    pub patient: bool,
    /// The systems that can be reached start without the others. A hub that has never run does not, since there an
    /// unreachable system is more likely a wrong URL.
    pub starts_with_some: bool,
}

impl Parts {
    pub fn all(project: &Project) -> Self {
        let starts_with_some = project.find_store().is_ok_and(|store| store.is_some());
        Self {
            master: true,
            systems: project.config.adapters().cloned().collect(),
            patient: false,
            starts_with_some,
        }
    }

    pub fn master() -> Self {
        Self { master: true, systems: Vec::new(), patient: false, starts_with_some: false }
    }
}

/// What the process asks of its master's thread.
#[derive(Default)]
struct Settling {
    is_wanted: AtomicBool,
    /// The systems that are down, and are not to be waited for.
    left_out: Mutex<Vec<String>>,
}

pub struct Hub {
    stop: Arc<AtomicBool>,
    settle: Arc<Settling>,
    threads: Vec<JoinHandle<()>>,
    events: Receiver<Event>,
    lock: Option<Lock>,
    /// `None` without a master.
    hand_over: Option<HandOver>,
}

/// Each system's adapter, checked against its database, which has not been written to yet. It reports what is wrong
/// with all systems at once.
fn open_adapters(
    project: &Project,
    parts: &Parts,
    broker: &Broker,
) -> Result<Vec<(String, adapter::Worker)>> {
    project.check_apart(&parts.systems)?;
    let mut workers = Vec::new();
    let mut failures = Vec::new();
    for system in &parts.systems {
        let mut worker = adapter::Worker::new(project, system, broker, parts.master)?;
        if let Err(failure) = worker.open() {
            match failure.policy() {
                Policy::StandBy => {}
                Policy::Retry if parts.patient => {}
                _ => failures.push(failure),
            }
        }
        workers.push((system.clone(), worker));
    }
    let are_all_outages = failures.iter().all(|failure| failure.policy() == Policy::Retry);
    if parts.starts_with_some && are_all_outages && failures.len() < workers.len() {
        return Ok(workers);
    }
    Failure::of_all(failures).map(|()| workers)
}

impl Hub {
    /// Starts the parts, unless the master is among them and another process is running it.
    pub fn start(project: &Project, parts: &Parts) -> Result<Option<Self>> {
        signals::listen()?;
        if parts.master && project.is_running()? {
            return Ok(None);
        }
        let broker = project.broker()?;
        let (sender, events) = mpsc::channel();
        let mut hub = Self {
            stop: Arc::default(),
            settle: Arc::default(),
            threads: Vec::new(),
            events,
            lock: None,
            hand_over: None,
        };
        let adapters = open_adapters(project, parts, &broker)?;
        if parts.master {
            let Some(lock) = project.lock()? else { return Ok(None) };
            hub.lock = Some(lock);
        }
        if let Some(lock) = &hub.lock {
            let mut port = broker.port(Inbox::Master);
            port.connect()?;
            let master =
                Master::new(project.create_store(lock)?, project.config.clone(), BATCH, &mut RealWorld)?
                    .with_second_connection(project.store_reader()?);
            if project.has_broker() {
                let store = project.store_beside(master.store(), lock)?;
                hub.spawn(
                    "the UDM topic",
                    topic::Worker::new(project, store, broker.port(Inbox::None))?,
                    &sender,
                )?;
            }
            let (hand_over, handed_over) = hand_over::connect(port.waker());
            hub.hand_over = Some(hand_over);
            hub.spawn(
                "master",
                master::Worker::new(project, master, port, handed_over, hub.settle.clone())?,
                &sender,
            )?;
        }
        for (system, worker) in adapters {
            hub.spawn(&system, worker, &sender)?;
        }
        Ok(Some(hub))
    }

    fn spawn(&mut self, name: &str, worker: impl Worker, events: &Sender<Event>) -> Result<()> {
        let name = name.to_owned();
        let stop = self.stop.clone();
        let events = events.clone();
        let thread = std::thread::Builder::new().name(name.clone());
        self.threads.push(thread.spawn(move || keep_turning(&name, worker, &stop, &events))?);
        Ok(())
    }

    pub fn hand_over(&self) -> Option<HandOver> {
        self.hand_over.clone()
    }

    /// Asks for [`Event::Settled`] once everything agrees or is a problem.
    pub fn settle(&self) {
        self.settle.is_wanted.store(true, Ordering::Relaxed);
    }

    /// Lets the others settle without a system.
    pub fn leave_out(&self, system: &str) {
        self.settle.left_out.lock().unwrap_or_else(PoisonError::into_inner).push(system.to_owned());
    }

    /// The next event, if one comes soon.
    pub fn event(&self) -> Result<Option<Event>> {
        if self.threads.iter().any(JoinHandle::is_finished) {
            return Err(Failure::Failed(
                "a part of the hub has crashed; nothing is lost, so start it again".into(),
            ));
        }
        match self.events.recv_timeout(Duration::from_millis(50)).ok() {
            _ if self.lock.as_ref().is_some_and(|lock| !lock.is_valid()) => Err(Failure::Deposed),
            Some(Event::Down(_, failure)) if failure.policy() == Policy::Restart => Err(failure),
            event => Ok(event),
        }
    }
}

impl Drop for Hub {
    /// Lets each thread end its transaction.
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        // A thread that panicked has printed why.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// A part's last failure.
struct Trouble {
    failure: Failure,
    at: Instant,
    pause: Duration,
}

/// Tells of each failure once, and tries again with growing pauses.
fn keep_turning(name: &str, mut worker: impl Worker, stop: &AtomicBool, events: &Sender<Event>) {
    let mut trouble: Option<Trouble> = None;
    while !stop.load(Ordering::Relaxed) {
        let Err(failure) = worker.turn(events) else {
            // Some faults show only when the master answers, so one good turn proves little.
            if trouble.as_ref().is_some_and(|last| last.at.elapsed() > last.pause + Duration::from_secs(1)) {
                trouble = None;
                events.send(Event::Up(name.to_owned())).ok();
            }
            continue;
        };
        if trouble.as_ref().is_none_or(|last| last.failure != failure) {
            events.send(Event::Down(name.to_owned(), failure.clone())).ok();
        }
        let pause = trouble.map_or(Duration::from_millis(250), |last| MAX_PAUSE.min(last.pause * 2));
        trouble = Some(Trouble { failure, at: Instant::now(), pause });
        std::thread::park_timeout(pause);
    }
}
