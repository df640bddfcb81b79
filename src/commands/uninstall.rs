//! `uninstall` takes a system out of the hub, and morhub out of its database. `install` lets it in again.

use super::{Outcome, sync};
use crate::desk::{Desk, POLL};
use crate::failure::{Failure, Result};
use crate::output::print;
use crate::project::Project;
use crate::storage::private_file;
use morhub_broker::Inbox;
use morhub_master_adapter::{Command, Stage, SystemState};
use morhub_system_adapters::Error;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

/// Removes morhub from a system's database. Returns the file that its saved rows have gone to, if it had any.
pub fn remove(project: &Project, system: &str) -> Result<Option<PathBuf>> {
    let (path, mut file) = (project.folder.join(format!(".morhub/saved-{system}.jsonl")), None);
    let keep = |row: &str| {
        let file = match &mut file {
            Some(file) => file,
            None => file.insert(
                private_file(&path).map_err(|failure| Error::Unavailable(failure.message().to_owned()))?,
            ),
        };
        writeln!(file, "{row}")
            .map_err(|error| Error::Unavailable(format!("cannot write {}: {error}", path.display())))
    };
    let removed =
        project.connector(system)?.and_then(|mut db| morhub_system_adapters::uninstall(&mut *db, keep));
    removed.map_err(|error| project.blame(system, error))?;
    Ok(file.map(|file| file.sync_all().map(|()| path)).transpose()?)
}

pub fn run(project: &Project, system: &str, force: bool, json: bool) -> Result<()> {
    project.check_adapter(system)?;
    let dismiss = |is_done| Command::Dismiss { system: system.to_owned(), is_done };
    let store = project.find_store()?;
    if !force {
        let store = store
            .as_ref()
            .ok_or_else(|| Failure::Usage("there is no master store to deliver to; add --force".into()))?;
        if store.is_paused(system)? {
            return Err(Failure::Usage(format!(
                "{system} is paused, so nothing can be delivered; resume it, or add --force"
            )));
        }
        let store = sync::settle(project, Vec::new())?;
        if let Some(halt) = store.system_states()?.get(system).and_then(SystemState::dispute) {
            return Err(Failure::Usage(format!("{system}: {}, or add --force", halt.reason())));
        }
    }
    let (mut saved, running) = (None, project.is_running()?);
    // A running master's adapter, or one on another host, must be the one to do it, or it would install itself again.
    let is_elsewhere = !running
        && matches!(
            project.broker()?.port(Inbox::System(system.to_owned())).connect(),
            Err(morhub_broker::Error::InUse { .. })
        );
    if running || is_elsewhere {
        Desk::open(project)?.ask(dismiss(false))?;
        let (store, mut sound) = (project.store()?, Instant::now());
        let _master = crate::hub::Hub::start(project, &crate::hub::Parts::master())?;
        while store.stage(system)? == Stage::Leaving && !crate::signals::stop_requested() {
            sync::check_systems(project, &store, !running, &mut sound)?;
            std::thread::sleep(POLL * 10);
        }
    } else {
        saved = remove(project, system)?;
        store.map(|_| Desk::open(project)?.ask(dismiss(true))).transpose()?;
    }
    project.broker()?.port(Inbox::None).remove(&Inbox::System(system.to_owned()))?;
    let kept = saved
        .as_ref()
        .map(|file| format!(" The rows that it had saved are in {}.", file.display()))
        .unwrap_or_default();
    print(match json {
        true => serde_json::json!({ "system": system, "saved": saved }).to_string(),
        false => format!("morhub is gone from {system}.{kept} It stays out until `morhub install {system}`."),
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
        format!(
            "{system} is installed. Its rows are linked again, and what they held gives way to the edits that the hub \
             has; `morhub history` shows what they held. If it has none of its former rows, it gets them all again."
        )
    })
}
