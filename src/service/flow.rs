//! Pauses, resumes and replays the feed of a system or a subscriber.

use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::runtime::command_client::{CommandClient, POLL};
use morhub_master_adapter::{Command, Start};
use morhub_schemas::{Offset, Value};

pub fn replay_command(
    project: &Project,
    name: String,
    from: Option<Start>,
    only: Option<String>,
) -> Result<Command> {
    project.check_reader(&name)?;
    if !project.has_broker() && !project.config.has_adapter(&name) {
        let cause = "a subscriber's queue needs `broker` in [hub]; without one, use `morhub tail --since 0`";
        return Err(Failure::Usage(cause.into()));
    }
    only.iter().try_for_each(|type_name| project.check_type(type_name))?;
    Ok(Command::Replay { name, from: from.unwrap_or(Start::Offset(Offset(0))), only })
}

/// Returns once the system's adapter, if it is at work, has ended its transaction.
pub fn pause(project: &Project, name: &str) -> Result<Value> {
    project.check_reader(name)?;
    let mut client = CommandClient::open(project)?;
    let reply = client.ask(Command::Pause(name.to_owned(), true))?;
    let is_working = || -> Result<bool> {
        let state = client.store.systems().states()?.remove(name).unwrap_or_default();
        Ok(state.heard && state.health.error.is_none() && !state.halted && project.is_running()?)
    };
    while is_working()? {
        std::thread::sleep(POLL * 10);
    }
    Ok(reply)
}

pub fn resume(project: &Project, name: &str) -> Result<Value> {
    project.check_reader(name)?;
    CommandClient::open(project)?.ask(Command::Pause(name.to_owned(), false))
}
