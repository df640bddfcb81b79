//! `run`: keeps the systems in step until stopped. While another process is the master, it stands by.

use crate::cli::output::print;
use crate::failure::{Policy, Result};
use crate::http::Server;
use crate::project::Project;
use crate::runtime::{Event, Hub, Parts, Reaction, Startup, signals};
use crate::service::running;
use morhub_schemas::{MASTER, json, to_json};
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
        runner.server.note_obstacle(MASTER, Some(&cause));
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
        let mut startup = Startup::new(&self.parts);
        self.server.restart(hub.hand_over());
        self.listen()?;
        while !startup.is_over() {
            if signals::stop_requested() {
                return Ok(());
            }
            self.follow(hub, &mut startup)?;
        }
        self.announce_ready(&startup)?;
        while !signals::stop_requested() {
            self.follow(hub, &mut startup)?;
        }
        Ok(())
    }

    fn announce_ready(&mut self, startup: &Startup) -> Result<()> {
        let mut systems = if self.parts.master {
            Vec::from_iter(self.project.config.systems.keys().cloned())
        } else {
            self.parts.systems.clone()
        };
        systems.retain(|system| !startup.has_failed(system));
        self.parts.patient = true;
        self.server.note_obstacle(Server::STARTING, None);
        tracing::info!("ready: keeping {} in step", systems.join(", "));
        (self.tell)("ready", &systems.join(", "))
    }

    /// Waits a moment for the hub's next event, and tells of it.
    fn follow(&mut self, hub: &Hub, startup: &mut Startup) -> Result<()> {
        match hub.event()? {
            Some(Event::Ready(system)) => {
                startup.note_ready(&system);
                self.server.note_obstacle(&system, None);
                Ok(())
            }
            Some(Event::Down(part, failure)) => {
                let cause = failure.message();
                let reaction = startup.note_failure(&self.parts, &part, &failure);
                let (event, next) = match reaction {
                    Reaction::GiveUp => return Err(failure),
                    Reaction::RunsElsewhere | Reaction::StandBy => ("standby", "standing by"),
                    Reaction::TryAgain => ("down", "trying again"),
                };
                if reaction != Reaction::RunsElsewhere {
                    self.server.note_obstacle(&part, Some(cause));
                }
                tracing::warn!("{cause}; {next}");
                (self.tell)(event, cause)
            }
            Some(Event::Up(part)) => {
                self.server.note_obstacle(&part, None);
                tracing::info!("{part} works again");
                (self.tell)("up", &part)
            }
            Some(Event::Settled) | None => (self.tick)(),
        }
    }
}
