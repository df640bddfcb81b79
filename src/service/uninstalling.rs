//! Takes a system out of the hub, and morhub out of its database.

use super::{problems, sync};
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::runtime::command_client::{CommandClient, POLL};
use crate::runtime::removal;
use morhub_broker::Inbox;
use morhub_master_adapter::{Command, ListedProblem, Stage, Store, SystemState, is_taken};
use morhub_schemas::wire::Halt;
use morhub_schemas::{NativeId, ProblemKind};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

pub struct Uninstalled {
    /// The file that the system's saved rows have gone to.
    pub saved: Option<PathBuf>,
    /// The problems that were not answered.
    pub dropped: Vec<ListedProblem>,
    /// The first rows, by type, whose changes the master never got.
    pub unsent: BTreeSet<(String, NativeId)>,
}

/// Unless it is to `force` that, it first delivers everything, and fails if a problem holds something back.
pub fn uninstall(project: &Project, system: &str, force: bool) -> Result<Uninstalled> {
    project.check_adapter(system)?;
    let dismiss = |is_done| Command::Dismiss { system: system.to_owned(), is_done };
    let store = project.find_store()?;
    if !force {
        deliver(project, store.as_ref(), system)?;
    }
    let mut dropped = Vec::new();
    if let Some(store) = &store {
        if store.systems().states()?.get(system).is_some_and(|state| state.is_taken)
            && project.is_running()?
        {
            return Err(taken(system));
        }
        dropped = open_problems(store, system)?;
    }
    let unsent = if force { unsent_rows(project, system) } else { BTreeSet::new() };
    let mut saved = None;
    let running = project.is_running()?;
    // A running master's adapter, or one on another host, must be the one to do it, or it would install itself again.
    let is_elsewhere = !running
        && matches!(
            project.broker()?.port(Inbox::System(system.to_owned())).connect(),
            Err(morhub_broker::Error::InUse { .. })
        );
    if running || is_elsewhere {
        CommandClient::open(project)?.ask(dismiss(false))?;
        let store = project.store()?;
        let mut sound = Instant::now();
        let _master = crate::runtime::Hub::start(project, &crate::runtime::Parts::master())?;
        while store.systems().stage(system)? == Stage::Leaving && !crate::runtime::signals::stop_requested() {
            let silence = if running { sync::Silence::Down } else { sync::Silence::Excused };
            sync::check_systems(project, &store, silence, &mut sound)?;
            std::thread::sleep(POLL * 10);
        }
    } else {
        // A copy of the hub must be refused before it has removed anything.
        let mut client = store.map(|_| CommandClient::open(project)).transpose()?;
        client
            .iter()
            .filter_map(CommandClient::own_store)
            .try_for_each(|store| check_not_taken(project, store, system))?;
        if let Some(client) = &mut client {
            removal::send_inventory(project, system, |page| client.ask(Command::Inventory(page)).map(drop));
        }
        saved = removal::remove(project, system)?;
        client.map(|mut client| client.ask(dismiss(true))).transpose()?;
    }
    Ok(Uninstalled { saved, dropped, unsent })
}

/// The problems that go with a system. Those of a held load are answered instead, by linking its rows.
fn open_problems(store: &Store, system: &str) -> Result<Vec<ListedProblem>> {
    let mut open = Vec::new();
    store.problems().each(|problem| -> Result<()> {
        if problem.system == system && problem.kind != ProblemKind::Doubles {
            open.push(problem);
        }
        Ok(())
    })?;
    Ok(open)
}

/// Syncs, and fails if anything is left that has not passed to or from the system.
fn deliver(project: &Project, store: Option<&Store>, system: &str) -> Result<()> {
    let store =
        store.ok_or_else(|| Failure::Usage("there is no master store to deliver to; add --force".into()))?;
    if store.systems().is_paused(system)? {
        return Err(Failure::Usage(format!(
            "{system} is paused, so nothing can be delivered; resume it, or add --force"
        )));
    }
    let store = sync::settle(project, Vec::new())?;
    if let Some(halt) = store.systems().states()?.get(system).and_then(SystemState::dispute) {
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
        Ok(Some((hub, since))) if hub == store.hub() && is_taken(store, system, since)? => Err(taken(system)),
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
