//! `replay`: sends a subscriber or a system its feed again.

use super::output::print;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::runtime::command_client::CommandClient;
use crate::service::flow;
use crate::service::sync::{publish, settle};
use morhub_master_adapter::Start;

pub fn run(
    project: &Project,
    name: String,
    from: Option<Start>,
    only: Option<String>,
    json: bool,
) -> Result<()> {
    let command = flow::replay_command(project, name.clone(), from, only)?;
    let reply = CommandClient::open(project)?.ask(command)?;
    let store =
        if project.config.has_adapter(&name) { settle(project, Vec::new())? } else { publish(project)? };
    let cursor = store.cursors().get(&name)?.unwrap_or_default();
    let cursor = if project.config.subscribers.contains_key(&name) { cursor } else { Default::default() };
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
        _ if reply["since"].as_i64() == Some(0) => "from the start".to_owned(),
        _ => format!("from after offset {}", reply["since"]),
    };
    let rest = if crate::runtime::topic::room(&cursor) == 0 {
        " Its queue is full; a running hub sends the rest as it is read."
    } else {
        ""
    };
    print(format!("Replayed {name} {from}.{rest}"))
}
