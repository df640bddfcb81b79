//! `run`: keeps the systems in step until stopped.

use crate::failure::{Failure, Result};
use crate::hub::{Event, Hub};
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
    let hub = Hub::start(project)?.ok_or_else(running)?;
    let mut starting = BTreeSet::from_iter(project.config.systems.keys());
    while !signals::stop_requested() {
        match hub.event()? {
            Some(Event::Ready(system)) if starting.remove(&system) && starting.is_empty() => {
                let systems = Vec::from_iter(project.config.systems.keys().map(String::as_str)).join(", ");
                tracing::info!("ready: keeping {systems} in step");
                tell("ready", &systems)?;
            }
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
