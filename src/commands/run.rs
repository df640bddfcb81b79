//! `run`: keeps the systems in step until stopped.

use crate::failure::{Failure, Result};
use crate::http::Server;
use crate::hub::{Event, Hub, Parts};
use crate::output::print;
use crate::project::Project;
use crate::signals;
use morhub_schemas::to_json;
use serde_json::json;
use std::collections::BTreeSet;

pub fn run(project: &Project, json: bool) -> Result<()> {
    serve(
        project,
        |event, detail| {
            if json { print(to_json(&json!({ "event": event, "detail": detail }))) } else { Ok(()) }
        },
        || Ok(()),
    )
}

/// Logs each event and passes it to `tell`; calls `tick` several times a second. A failure before all systems
/// are ready ends it. After that the failed part keeps trying, and the others go on.
pub fn serve(
    project: &Project,
    tell: impl Fn(&str, &str) -> Result<()>,
    mut tick: impl FnMut() -> Result<()>,
) -> Result<()> {
    let running = || {
        Failure::Failed(
            "another morhub is running this hub; stop it first, or wait for its sync to end".into(),
        )
    };
    let (parts, server) = (Parts::all(project), Server::new(project)?);
    let hub = Hub::start(project, &parts)?.ok_or_else(running)?;
    let address = server.start()?;
    tracing::info!("listening on http://{address}");
    tell("listening", &format!("http://{address}"))?;
    let (mut starting, mut ready) = (BTreeSet::from_iter(&parts.systems), false);
    while !signals::stop_requested() {
        if starting.is_empty() && !std::mem::replace(&mut ready, true) {
            let systems = Vec::from_iter(project.config.systems.keys().map(String::as_str)).join(", ");
            tracing::info!("ready: keeping {systems} in step");
            tell("ready", &systems)?;
        }
        match hub.event()? {
            Some(Event::Ready(system)) => _ = starting.remove(&system),
            Some(Event::Down(failure)) if !starting.is_empty() => return Err(failure),
            Some(Event::Down(failure)) => {
                tracing::warn!("{}; trying again", failure.message());
                tell("down", failure.message())?;
            }
            Some(Event::Up(part)) => {
                tracing::info!("{part} works again");
                tell("up", &part)?;
            }
            _ => tick()?,
        }
    }
    drop(hub);
    tracing::info!("stopped");
    tell("stopped", "")
}
