//! Runs the master, the adapters and the topic's publisher, each on a thread of its own.

mod adapter;
mod master;
pub mod topic;

use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::signals;
use crate::storage::Lock;
use morhub_broker::Inbox;
use morhub_master_adapter::Master;
use morhub_schemas::{Timestamp, World};
use morhub_system_adapters::Adapter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The most rows in a transaction, requests in a parcel and log entries in a feed.
pub const BATCH: usize = 1000;
const MAX_PAUSE: Duration = Duration::from_secs(4);

pub struct RealWorld;

impl World for RealWorld {
    fn now(&mut self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&mut self) -> u64 {
        getrandom::u64().expect("the operating system provides random numbers")
    }
}

pub enum Event {
    /// A system's triggers are in place, and the master has answered it.
    Ready(String),
    Settled,
    /// A part has failed, and will try again.
    Down(Failure),
    /// The named part works again.
    Up(String),
}

/// One part of the hub. `turn` does a little work, or waits a moment for some.
trait Worker: Send + 'static {
    fn turn(&mut self, events: &Sender<Event>) -> Result<()>;
}

/// The parts that one process runs.
pub struct Parts {
    pub systems: Vec<String>,
}

impl Parts {
    pub fn all(project: &Project) -> Self {
        Self { systems: project.config.adapters().cloned().collect() }
    }
}

pub struct Hub {
    stop: Arc<AtomicBool>,
    settle: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    events: Receiver<Event>,
    _lock: Lock,
}

/// Every system's adapter, checked against its database. Nothing has been written yet.
struct Adapters(Vec<(String, Adapter)>);

impl Adapters {
    /// Reports what is wrong with all systems at once.
    fn open(project: &Project, systems: &[String]) -> Result<Self> {
        project.check_apart(systems)?;
        let (mut adapters, mut failures) = (Vec::new(), Vec::new());
        for system in systems {
            match adapter::open(project, system) {
                Ok(adapter) => adapters.push((system.clone(), adapter)),
                Err(failure) => failures.push(failure),
            }
        }
        let message = Vec::from_iter(failures.iter().map(Failure::message)).join("\n");
        match failures.iter().map(|failure| matches!(failure, Failure::Usage(_))).max() {
            None => Ok(Self(adapters)),
            Some(true) => Err(Failure::Usage(message)),
            Some(false) => Err(Failure::Failed(message)),
        }
    }
}

impl Hub {
    /// Starts the hub, unless another process is running it.
    pub fn start(project: &Project, parts: &Parts) -> Result<Option<Self>> {
        signals::listen()?;
        if project.is_running()? {
            return Ok(None);
        }
        let broker = project.broker()?;
        let Adapters(adapters) = Adapters::open(project, &parts.systems)?;
        let Some(lock) = project.lock()? else { return Ok(None) };
        let mut port = broker.port(Inbox::Master);
        port.connect()?;
        let master =
            Master::new(project.create_store(&lock)?, project.config.clone(), BATCH, &mut RealWorld)?;
        let (sender, events) = mpsc::channel();
        let mut hub =
            Self { stop: Arc::default(), settle: Arc::default(), threads: Vec::new(), events, _lock: lock };
        hub.spawn("master", master::Worker::new(project, master, port, hub.settle.clone()), &sender)?;
        if project.has_broker() {
            hub.spawn(
                "the UDM topic",
                topic::Worker::new(project, project.store()?, broker.port(Inbox::None))?,
                &sender,
            )?;
        }
        for (system, adapter) in adapters {
            let port = broker.port(Inbox::System(system.clone()));
            hub.spawn(&system, adapter::Worker::new(project, &system, adapter, port), &sender)?;
        }
        Ok(Some(hub))
    }

    fn spawn(&mut self, name: &str, worker: impl Worker, events: &Sender<Event>) -> Result<()> {
        let (name, stop, events) = (name.to_owned(), self.stop.clone(), events.clone());
        let thread = std::thread::Builder::new().name(name.clone());
        self.threads.push(thread.spawn(move || keep_turning(&name, worker, &stop, &events))?);
        Ok(())
    }

    /// Asks for [`Event::Settled`] once everything agrees or is a problem.
    pub fn settle(&self) {
        self.settle.store(true, Ordering::Relaxed);
    }

    /// The next event, if one comes soon.
    pub fn event(&self) -> Result<Option<Event>> {
        if self.threads.iter().any(JoinHandle::is_finished) {
            return Err(Failure::Failed(
                "a part of the hub has crashed; nothing is lost, so start it again".into(),
            ));
        }
        Ok(self.events.recv_timeout(Duration::from_millis(50)).ok())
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

/// Tells of each failure once, and tries again with growing pauses.
fn keep_turning(name: &str, mut worker: impl Worker, stop: &AtomicBool, events: &Sender<Event>) {
    let mut trouble: Option<(Failure, Instant, Duration)> = None;
    while !stop.load(Ordering::Relaxed) {
        match worker.turn(events) {
            // Some faults show only when the master answers, so one good turn proves little.
            Ok(())
                if trouble
                    .take_if(|(_, at, pause)| at.elapsed() > *pause + Duration::from_secs(1))
                    .is_some() =>
            {
                events.send(Event::Up(name.to_owned())).ok();
            }
            Ok(()) => {}
            Err(failure) => {
                if trouble.as_ref().is_none_or(|(known, ..)| *known != failure) {
                    events.send(Event::Down(failure.clone())).ok();
                }
                let pause =
                    trouble.map_or(Duration::from_millis(250), |(.., pause)| MAX_PAUSE.min(pause * 2));
                trouble = Some((failure, Instant::now(), pause));
                std::thread::park_timeout(pause);
            }
        }
    }
}
