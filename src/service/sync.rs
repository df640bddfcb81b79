//! Runs the hub until everything agrees or is a problem. If it is running already, this waits for that one.

use super::progress::Progress;
use super::status;
use crate::failure::{Failure, Policy, Result};
use crate::project::Project;
use crate::runtime::{Event, Hub, Parts, signals, topic};
use morhub_master_adapter::{Command, Store};
use morhub_schemas::{MASTER, Timestamp};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);
/// A running hub may need this long to find that a system which was down is back.
const RECOVERY: Duration = Duration::from_secs(6);

/// Has `commands` carried out, and returns once all that follows from them, and everything else, has settled.
pub fn settle(project: &Project, mut commands: Vec<Command>) -> Result<Store> {
    let mut progress = Progress::new();
    let mut sound = Instant::now();
    loop {
        let parts = Parts::all(project);
        let hub = Hub::start(project, &parts)?;
        let mut down = BTreeMap::new();
        let Some(store) = project.find_store()? else {
            // Another process is just making it.
            pause()?;
            continue;
        };
        if hub.is_none() && commands.last() != Some(&Command::Flush) {
            commands.push(Command::Settle);
        }
        let last = if commands.is_empty() {
            0
        } else {
            store.commands().submit(&std::mem::take(&mut commands), Timestamp::now())?
        };
        if let Some(hub) = &hub {
            hub.settle();
        }
        let mut settled_at = None;
        while hub.is_some() || project.is_running()? {
            let settled = match &hub {
                Some(hub) => has_settled(hub, &parts, &mut down)?,
                None => has_other_settled(project, &store, last)?,
            };
            if settled_at.is_none() && down.is_empty() {
                let silence = if hub.is_some() { Silence::Excused } else { Silence::Down };
                check_systems(project, &store, silence, &mut sound)?;
            }
            if settled && settled_at.is_none() {
                settled_at = Some(store.log().head()?.number);
            }
            if let Some(head) = settled_at
                && topic::is_published(project, &store, head)?
            {
                return Failure::of_all(down.into_values().collect()).map(|()| store);
            }
            progress.update(project, &store)?;
        }
    }
}

/// Returns once the subscribers have what they can take. It runs the master if nobody does.
pub fn publish(project: &Project) -> Result<Store> {
    let store = project.store()?;
    let mut hub = None;
    let head = store.log().head()?.number;
    while !topic::is_published(project, &store, head)? {
        match &hub {
            Some(hub) => _ = has_settled(hub, &Parts::master(), &mut BTreeMap::new())?,
            None => hub = pause().and_then(|()| Hub::start(project, &Parts::master()))?,
        }
    }
    Ok(store)
}

/// A system that fails is left out and noted in `down`, so that the others are synced all the same.
fn has_settled(hub: &Hub, parts: &Parts, down: &mut BTreeMap<String, Failure>) -> Result<bool> {
    check_signal()?;
    match hub.event()? {
        // That system's adapter runs elsewhere.
        Some(Event::Down(part, failure)) if failure.policy() == Policy::StandBy && part != MASTER => {
            Ok(false)
        }
        Some(Event::Down(part, failure))
            if failure.is_passing() && parts.starts_with_some && parts.systems.contains(&part) =>
        {
            hub.leave_out(&part);
            down.entry(part).or_insert(failure);
            if down.len() == parts.systems.len() {
                Failure::of_all(down.values().cloned().collect())?;
            }
            Ok(false)
        }
        Some(Event::Down(_, failure)) => Err(failure),
        event => Ok(matches!(event, Some(Event::Settled))),
    }
}

fn has_other_settled(project: &Project, store: &Store, command: i64) -> Result<bool> {
    pause()?;
    project.check_running_hub()?;
    Ok(!store.commands().is_pending(command)?)
}

/// What it means that the master has not heard from an adapter.
#[derive(Clone, Copy, PartialEq)]
pub enum Silence {
    /// As for an adapter in this process, which is never absent, only busy.
    Excused,
    Down,
}

/// Fails once a system has been down for a while. `sound` is when none was.
pub fn check_systems(project: &Project, store: &Store, silence: Silence, sound: &mut Instant) -> Result<()> {
    let mut systems = status::systems(project, Some(store), true)?
        .into_iter()
        .filter(|system| !system.paused && !system.has_moved);
    let trouble = systems.find_map(|system| {
        let is_excused = system.is_silent && silence == Silence::Excused;
        if is_excused { None } else { Some((system.error?, system.system)) }
    });
    match trouble {
        None => *sound = Instant::now(),
        Some(_) if sound.elapsed() < RECOVERY => {}
        Some((error, system)) => return Err(Failure::reported_by(&system, &error)),
    }
    Ok(())
}

fn pause() -> Result<()> {
    std::thread::sleep(POLL);
    check_signal()
}

fn check_signal() -> Result<()> {
    if signals::stop_requested() {
        return Err(Failure::Failed(
            "stopped before the end; nothing is lost, and the next sync goes on from here".into(),
        ));
    }
    Ok(())
}
