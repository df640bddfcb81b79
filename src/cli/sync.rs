//! `sync`: runs until everything agrees or is a problem. If the hub is running already, it waits for that one.

use super::Outcome;
use super::output::print;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::runtime::command_client::CommandClient;
use crate::service::status;
use crate::service::sync::settle;
use crate::wording::counted;
use morhub_master_adapter::{Command, Count, Store};
use morhub_schemas::{Value, json, to_json};

pub fn run(project: &Project, commands: Vec<Command>, json: bool) -> Result<Outcome> {
    let store = settle(project, commands)?;
    let systems = status::systems(project, Some(&store), true)?;
    let rows: i64 = systems.iter().map(|system| system.rows).sum();
    let problems: i64 = store.counts().all(Count::Problems)?.values().sum();
    let summary = format!(
        "{} in {}{}",
        counted(rows, "row"),
        counted(systems.len() as i64, "system"),
        status::paused(&systems)
    );
    print(match problems {
        _ if json => to_json(
            &json!({ "rows": rows, "problems": problems, "offset": store.log().head()?.number, "systems": systems }),
        ),
        0 => format!("In step: {summary}."),
        _ => format!("In step but for {}: {summary}. See `morhub problems`.", counted(problems, "problem")),
    })?;
    Ok(Outcome::of(problems > 0))
}

/// Has a command run, and settles all that follows from it. It tells of that, and of any problems.
pub fn carry_out(
    project: &Project,
    command: Command,
    json: bool,
    told: impl FnOnce(&Value) -> String,
) -> Result<Outcome> {
    let reply = CommandClient::open(project)?.ask(command)?;
    let store = settle(project, Vec::new()).map_err(|failure| {
        Failure::Failed(format!(
            "it is done in the master, and reaches the rest at the next sync: {}",
            failure.message()
        ))
    })?;
    conclude(&store, if json { reply.to_string() } else { told(&reply) })
}

pub fn conclude(store: &Store, text: String) -> Result<Outcome> {
    let problems: i64 = store.counts().all(Count::Problems)?.values().sum();
    if problems > 0 {
        tracing::warn!("`morhub problems` lists {}", counted(problems, "problem"));
    }
    print(text).map(|()| Outcome::of(problems > 0))
}
