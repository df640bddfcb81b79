//! `replay`: sends a subscriber or a system its feed again.

use super::sync;
use crate::desk::Desk;
use crate::failure::{Failure, Result};
use crate::output::print;
use crate::project::Project;
use morhub_master_adapter::{Command, Start};
use morhub_schemas::Offset;

pub fn command(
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

pub fn run(
    project: &Project,
    name: String,
    from: Option<Start>,
    only: Option<String>,
    json: bool,
) -> Result<()> {
    let command = command(project, name.clone(), from, only)?;
    let reply = Desk::open(project)?.ask(command)?;
    let store = if project.config.has_adapter(&name) {
        sync::settle(project, Vec::new())?
    } else {
        sync::publish(project)?
    };
    let cursor = store
        .cursor(&name)?
        .filter(|_| project.config.subscribers.contains_key(&name))
        .unwrap_or_else(Default::default);
    if let Some(error) = cursor.error {
        return Err(Failure::Failed(format!(
            "subscriber {name}: {error}; the replay goes on once that is mended"
        )));
    }
    let from = match reply["from_current_state"].as_bool() {
        _ if json => return print(reply),
        Some(true) => {
            "from the current state of every record, since the log no longer has every version from there"
                .to_owned()
        }
        _ if reply["since"] == 0 => "from the start".to_owned(),
        _ => format!("from after offset {}", reply["since"]),
    };
    let rest = if crate::hub::topic::room(&cursor) == 0 {
        " Its queue is full; a running hub sends the rest as it is read."
    } else {
        ""
    };
    print(format!("Replayed {name} {from}.{rest}"))
}
