//! `pause` and `resume`: stop and restart the flow of a system or a subscriber.

use crate::desk::{Desk, POLL};
use crate::failure::Result;
use crate::output::print;
use crate::project::Project;
use morhub_master_adapter::Command;

pub fn run(project: &Project, name: String, paused: bool, json: bool) -> Result<()> {
    project.check_reader(&name)?;
    let mut desk = Desk::open(project)?;
    let reply = desk.ask(Command::Pause(name.clone(), paused))?;
    // An adapter that is at work ends its transaction first.
    let is_working = || -> Result<bool> {
        let state = desk.store.system_states()?.remove(&name).unwrap_or_default();
        Ok(state.heard && state.health.error.is_none() && !state.halted && project.is_running()?)
    };
    while paused && is_working()? {
        std::thread::sleep(POLL * 10);
    }
    print(if json {
        reply.to_string()
    } else {
        format!("{name} is {}.", if paused { "paused" } else { "resumed" })
    })
}
