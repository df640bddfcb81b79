//! `uninstall` takes a system out of the hub, and morhub out of its database. `install` lets it in again.

use super::{Outcome, problems, sync};
use crate::desk::{Desk, POLL};
use crate::failure::{Failure, Result};
use crate::output::{harmless, print};
use crate::project::Project;
use crate::storage::private_file;
use morhub_broker::Inbox;
use morhub_master_adapter::{Command, ListedProblem, Stage, Store, SystemState};
use morhub_schemas::inventory::Inventory;
use morhub_schemas::wire::Halt;
use morhub_schemas::{NativeId, ProblemKind};
use morhub_system_adapters::{Error, take_inventory};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

/// Removes morhub from a system's database. Returns the file that its saved rows have gone to, if it had any.
pub fn remove(project: &Project, system: &str) -> Result<Option<PathBuf>> {
    let (path, mut file) = (project.saved_file(system), None);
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
    project.ask_system(system, |db| morhub_system_adapters::uninstall(db, keep))?;
    Ok(file.map(|file| file.sync_all().map(|()| path)).transpose()?)
}

/// Tells the master what a system's rows show. A database that cannot tell is one of the reasons to uninstall it.
pub fn send_inventory(project: &Project, system: &str, mut send: impl FnMut(Inventory) -> Result<()>) {
    let deliver = |page| send(page).map_err(|failure| Error::Unavailable(failure.message().to_owned()));
    let taken = project.ask_system(system, |db| take_inventory(db, &project.config, system, deliver));
    if let Err(failure) = taken {
        tracing::warn!(
            "its rows cannot be noted, so an install may ask more about them: {}",
            failure.message()
        );
    }
}

/// The problems that go with a system. Those of a held load are answered instead, by linking its rows.
fn open_problems(store: &Store, system: &str) -> Result<Vec<ListedProblem>> {
    let mut open = Vec::new();
    store.each_problem(|problem| -> Result<()> {
        open.extend((problem.system == system && problem.kind != ProblemKind::Doubles).then_some(problem));
        Ok(())
    })?;
    Ok(open)
}

/// Syncs, and fails if anything is left that has not passed to or from the system.
fn deliver(project: &Project, store: Option<&Store>, system: &str) -> Result<()> {
    let store =
        store.ok_or_else(|| Failure::Usage("there is no master store to deliver to; add --force".into()))?;
    if store.is_paused(system)? {
        return Err(Failure::Usage(format!(
            "{system} is paused, so nothing can be delivered; resume it, or add --force"
        )));
    }
    let store = sync::settle(project, Vec::new())?;
    if let Some(halt) = store.system_states()?.get(system).and_then(SystemState::dispute) {
        return Err(Failure::Usage(format!("{system}: {}, or add --force", halt.reason())));
    }
    let open = open_problems(&store, system)?;
    if open.is_empty() {
        return Ok(());
    }
    let heading = format!(
        "what these problems hold back would never arrive; see to them, or add --force to drop them from {system}:"
    );
    Err(Failure::Usage(problems::named(&heading, &open).trim_start().to_owned()))
}

fn taken(system: &str) -> Failure {
    Failure::Usage(format!(
        "nothing was removed from {system}: {}, after a `morhub sync`. Uninstall it in that copy, or approve its problem first",
        Halt::Taken.reason()
    ))
}

/// A copy whose original is out of sight is known only by what the system has read.
fn check_not_taken(project: &Project, store: &Store, system: &str) -> Result<()> {
    // A state that cannot be read is one of the reasons to start over.
    match project.ask_system(system, |db| db.last_read()) {
        Ok(Some((hub, since))) if hub == store.hub() && store.is_taken(system, since)? => Err(taken(system)),
        _ => Ok(()),
    }
}

/// The rows whose changes a forced uninstall is about to drop, as far as this host can read them.
fn unsent_rows(project: &Project, system: &str) -> BTreeSet<(String, NativeId)> {
    project.ask_system(system, |db| db.unsent()).unwrap_or_else(|failure| {
        tracing::warn!("the changes that were not sent cannot be named: {}", failure.message());
        BTreeSet::new()
    })
}

fn undelivered(system: &str, rows: &BTreeSet<(String, NativeId)>) -> String {
    let mut text = "\nIt was not synced first, so its newest changes are only in its own rows".to_owned();
    text += if rows.is_empty() { "." } else { ". Among them are those of:" };
    for (type_name, row) in rows {
        text += &format!("\n  {type_name} {system}:{}", harmless(&row.0));
    }
    text
}

pub fn run(project: &Project, system: &str, force: bool, json: bool) -> Result<()> {
    project.check_adapter(system)?;
    let dismiss = |is_done| Command::Dismiss { system: system.to_owned(), is_done };
    let store = project.find_store()?;
    if !force {
        deliver(project, store.as_ref(), system)?;
    }
    let mut dropped = Vec::new();
    if let Some(store) = &store {
        if store.system_states()?.get(system).is_some_and(|state| state.is_taken) && project.is_running()? {
            return Err(taken(system));
        }
        dropped = open_problems(store, system)?;
    }
    let unsent = if force { unsent_rows(project, system) } else { BTreeSet::new() };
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
        // A copy of the hub must be refused before it has removed anything.
        let mut desk = store.map(|_| Desk::open(project)).transpose()?;
        desk.iter()
            .filter_map(Desk::own_store)
            .try_for_each(|store| check_not_taken(project, store, system))?;
        if let Some(desk) = &mut desk {
            send_inventory(project, system, |page| desk.ask(Command::Inventory(page)).map(drop));
        }
        saved = remove(project, system)?;
        desk.map(|mut desk| desk.ask(dismiss(true))).transpose()?;
    }
    project.broker()?.port(Inbox::None).remove(&Inbox::System(system.to_owned()))?;
    let kept = saved
        .as_ref()
        .map(|file| format!(" The rows that it had saved are in {}.", file.display()))
        .unwrap_or_default();
    print(match json {
        true => serde_json::json!({ "system": system, "saved": saved, "dropped_problems": dropped, "unsent": unsent }).to_string(),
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
        let states = project.store().and_then(|store| Ok(store.system_states()?)).unwrap_or_default();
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
