//! `uninstall` takes a system out of the hub, and morhub out of its database. `install` lets it in again.

use super::output::print;
use super::{Outcome, sync};
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::service::problems;
use crate::service::uninstalling::{self, Uninstalled};
use crate::wording::harmless;
use morhub_master_adapter::{Command, SystemState};
use morhub_schemas::NativeId;
use std::collections::BTreeSet;

fn undelivered(system: &str, rows: &BTreeSet<(String, NativeId)>) -> String {
    let mut text = "\nIt was not synced first, so its newest changes are only in its own rows".to_owned();
    text += if rows.is_empty() { "." } else { ". Among them are those of:" };
    for (type_name, row) in rows {
        text += &format!("\n  {type_name} {system}:{}", harmless(&row.0));
    }
    text
}

pub fn run(project: &Project, system: &str, force: bool, json: bool) -> Result<()> {
    let Uninstalled { saved, dropped, unsent } = uninstalling::uninstall(project, system, force)?;
    let kept = saved
        .as_ref()
        .map(|file| format!(" The rows that it had saved are in {}.", file.display()))
        .unwrap_or_default();
    print(match json {
        true => morhub_schemas::json!({ "system": system, "saved": saved, "dropped_problems": dropped, "unsent": unsent }).to_string(),
        false => format!(
            "morhub is gone from {system}.{kept} It stays out until `morhub install {system}`.{}{}",
            problems::named("These problems were dropped unanswered:", &dropped),
            if force { undelivered(system, &unsent) } else { String::new() }
        ),
    })
}

pub fn install(project: &Project, system: &str, json: bool) -> Result<Outcome> {
    project.check_adapter(system)?;
    for (type_name, map) in &project.config.systems[system].maps {
        if !map.mode.publishes() {
            tracing::warn!(
                "{system} only subscribes to {type_name}, so its rows are linked by their match keys alone: one whose \
                 key has changed meanwhile stays as it is, and its record gets a second row"
            );
        }
    }
    sync::carry_out(project, Command::Install(system.to_owned()), json, |_| {
        let states = project.store().and_then(|store| Ok(store.systems().states()?)).unwrap_or_default();
        match states.get(system).and_then(SystemState::dispute) {
            Some(halt) => format!("{system} is not installed yet: {}.", halt.reason()),
            None => format!(
                "{system} is installed. Its rows are linked again and get the hub's values, and each value that was \
                 changed in them meanwhile is a `conflict` problem. If it has none of its former rows, it gets them all \
                 again."
            ),
        }
    })
    .map_err(|failure| match failure {
        Failure::Failed(cause) => {
            Failure::Failed(format!("{cause}\nan adapter on a host of its own must be restarted after an install"))
        }
        other => other,
    })
}
