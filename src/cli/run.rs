//! `run`: keeps the systems in step until stopped. While another process is the master, it stands by.

use crate::cli::output::print;
use crate::failure::{Policy, Result};
use crate::http::Server;
use crate::project::Project;
use crate::runtime::{Event, Hub, Parts, signals};
use crate::service::running;
use morhub_schemas::{MASTER, to_json};
use serde_json::json;
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

const STANDBY_POLL: Duration = Duration::from_millis(250);

pub fn run(mut project: Project, only: &[String], listen: Option<SocketAddr>, json: bool) -> Result<()> {
    let parts = running::parts(&project, only)?;
    if parts.master && project.has_broker() {
        tracing::info!(
            "RabbitMQ shows its clients no policies: one that sets `message-ttl`, `max-length` or `delivery-limit` on \
             the queues `{}.*` would drop programs' requests and subscribers' versions unnoticed",
            project.config.hub.namespace
        );
    }
    let hub = &mut Arc::make_mut(&mut project.config).hub;
    if listen.is_some() || !parts.master {
        hub.listen = listen;
    }
    let tell = |event: &str, detail: &str| {
        if json { print(to_json(&json!({ "event": event, "detail": detail }))) } else { Ok(()) }
    };
    serve(&project, parts, tell, || Ok(()))
}

/// Logs each event and passes it to `tell`; calls `tick` several times a second. A failure before it is ready
/// ends it, unless it is patient or other systems work. After that the failed part keeps trying, and the others go on.
pub fn serve(
    project: &Project,
    parts: Parts,
    tell: impl Fn(&str, &str) -> Result<()>,
    tick: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut runner = Runner { project, server: Server::new(project, parts.master)?, parts, tell, tick };
    let mut obstacle = None;
    while !signals::stop_requested() {
        let (event, cause) = match Hub::start(project, &runner.parts)
            .and_then(|hub| hub.map(|hub| runner.watch(&hub)).transpose())
        {
            Ok(Some(())) => break,
            Ok(None) => ("standby", "another morhub is the master; standing by".to_owned()),
            Err(failure) => match failure.policy() {
                Policy::StandBy => ("standby", format!("{}; standing by", failure.message())),
                Policy::Retry | Policy::Restart if runner.parts.patient => {
                    ("down", format!("{}; trying again", failure.message()))
                }
                _ => return Err(failure),
            },
        };
        runner.parts.patient = true;
        runner.server.hold(MASTER, Some(&cause));
        if obstacle.replace(cause.clone()).as_ref() != Some(&cause) {
            tracing::warn!("{cause}");
            (runner.tell)(event, &cause)?;
            // The active master may be on this machine, and have the port.
            runner.listen().ok();
        }
        std::thread::sleep(STANDBY_POLL);
    }
    tracing::info!("stopped");
    (runner.tell)("stopped", "")
}

struct Runner<'a, Tell, Tick> {
    project: &'a Project,
    parts: Parts,
    server: Server,
    tell: Tell,
    tick: Tick,
}

impl<Tell: Fn(&str, &str) -> Result<()>, Tick: FnMut() -> Result<()>> Runner<'_, Tell, Tick> {
    fn listen(&mut self) -> Result<()> {
        let Some(url) = self.server.start()? else { return Ok(()) };
        tracing::info!("listening on {url}");
        // A log is kept and passed on, so only a person at a terminal is given the key.
        if let Some(link) = &self.server.sign_in_link
            && std::io::stderr().is_terminal()
        {
            writeln!(std::io::stderr(), "\nThe console: {link}\n").ok();
        }
        (self.tell)("listening", &url)
    }

    /// Follows a hub until a signal stops it.
    fn watch(&mut self, hub: &Hub) -> Result<()> {
        let mut starting = BTreeSet::from_iter(self.parts.systems.clone());
        let mut ready = false;
        let mut failed = BTreeSet::new();
        self.server.restart();
        self.listen()?;
        while !signals::stop_requested() {
            if starting.is_empty() && !std::mem::replace(&mut ready, true) {
                let config = &self.project.config;
                let mut systems = if self.parts.master {
                    Vec::from_iter(config.systems.keys().cloned())
                } else {
                    self.parts.systems.clone()
                };
                systems.retain(|system| !failed.contains(system));
                self.parts.patient = true;
                self.server.hold(Server::STARTING, None);
                tracing::info!("ready: keeping {} in step", systems.join(", "));
                (self.tell)("ready", &systems.join(", "))?;
            }
            match hub.event()? {
                Some(Event::Ready(system)) => {
                    starting.remove(&system);
                    self.server.hold(&system, None);
                }
                Some(Event::Down(part, failure)) if failure.policy() == Policy::StandBy => {
                    let cause = failure.message();
                    // Beside a master, an adapter that runs elsewhere is no reason not to be ready.
                    if self.parts.master && part != MASTER {
                        starting.remove(&part);
                    } else {
                        self.server.hold(&part, Some(cause));
                    }
                    tracing::warn!("{cause}; standing by");
                    (self.tell)("standby", cause)?;
                }
                Some(Event::Down(part, failure)) => {
                    let is_system = self.parts.systems.contains(&part);
                    if is_system {
                        failed.insert(part.clone());
                    }
                    let may_others_work =
                        self.parts.starts_with_some && failed.len() < self.parts.systems.len();
                    if is_system && may_others_work && failure.is_passing() {
                        starting.remove(&part);
                    } else if !self.parts.patient && failure.policy() != Policy::Wait {
                        return Err(failure);
                    }
                    self.server.hold(&part, Some(failure.message()));
                    tracing::warn!("{}; trying again", failure.message());
                    (self.tell)("down", failure.message())?;
                }
                Some(Event::Up(part)) => {
                    self.server.hold(&part, None);
                    tracing::info!("{part} works again");
                    (self.tell)("up", &part)?;
                }
                Some(Event::Settled) | None => (self.tick)()?,
            }
        }
        Ok(())
    }
}
