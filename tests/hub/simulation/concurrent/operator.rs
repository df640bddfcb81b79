//! The person who runs the hub. They read the list of problems and name records by their rows, as the commands do, and
//! tell the oracle what they have done.

use super::Hub;
use super::oracle::Deed;
use super::row::{Origin, Place};
use super::schema::{SYSTEMS, Table};
use crate::simulation::cluster::MASTER;
use crate::simulation::require;
use fastrand::Rng;
use morhub_master_adapter::{Answer, Command, IfGone, ListedProblem, Named, Reply};
use morhub_schemas::wire::Window;
use morhub_schemas::{ProblemKind, Timestamp};
use morhub_system_adapters::mapping::{Native, native_id};

/// Lets the hub come to rest, and has the oracle judge it.
pub fn settle(hub: &mut Hub, random: &mut Rng) {
    hub.systems.lock().pause();
    hub.come_to_rest(|hub| answer(hub, random));
    for ListedProblem { kind, system, type_name, native_id, message, .. } in hub.problems() {
        hub.say(MASTER, format!("lists {kind} in {system}, {type_name} {native_id:?}: {message}"));
        let is_lasting = matches!(kind, ProblemKind::Children | ProblemKind::Parent);
        require!(is_lasting, "a `{kind}` problem has no cause");
    }
    hub.systems.lock().judge();
}

/// The master runs it at once, so that the oracle knows when it took effect.
fn command(hub: &mut Hub, command: Command) -> Reply {
    let id = hub.store.commands().submit(&[command], Timestamp(hub.now())).unwrap();
    for _ in 0..10 {
        hub.wait(100);
        hub.step(MASTER, &[]);
        if let Some(reply) = hub.store.commands().take_reply(id).unwrap() {
            return reply;
        }
    }
    Err("the master does not run the command".to_owned())
}

/// Answers the questions that are listed, and tells whether there were any.
pub fn answer(hub: &mut Hub, random: &mut Rng) -> bool {
    let mut has_answered = false;
    for problem in hub.problems() {
        let system = SYSTEMS.iter().position(|name| *name == problem.system);
        let (answer, deed) = match (problem.kind, system) {
            (ProblemKind::Brake, Some(system)) if random.bool() => {
                (Answer::Approve, Some(Deed::ApproveLosses(system)))
            }
            (ProblemKind::Brake, Some(system)) => (Answer::Discard, Some(Deed::DiscardLosses(system))),
            (ProblemKind::Children, Some(system)) if random.u8(..8) == 0 => {
                let Some(deed) = cascade_approval(hub, system, &problem) else { continue };
                (Answer::Approve, Some(deed))
            }
            // A key that is used again is always a stranger's.
            (ProblemKind::Replaced, _) => (Answer::Discard, None),
            // Two applications have entered one person at the same moment, or each with a quantity.
            (ProblemKind::Duplicate | ProblemKind::Rule, _) if hub.systems.lock().oracle.has_twins() => {
                (Answer::Discard, None)
            }
            _ => continue,
        };
        hub.say(MASTER, format!("{answer:?} in {}: {}", problem.system, problem.message));
        let reply =
            command(hub, Command::Answer { answer, problems: vec![problem.id], if_gone: IfGone::Refuse });
        if let (Ok(_), Some(deed)) = (reply, deed) {
            hub.systems.lock().oracle.note_deed(deed);
        }
        has_answered = true;
    }
    has_answered
}

/// `None` where the foreign key would refuse the delete anyway.
fn cascade_approval(hub: &Hub, system: usize, problem: &ListedProblem) -> Option<Deed> {
    let layout = hub.systems.lock().databases[system].layout;
    let id = Native::Text(problem.native_id.clone()?.0);
    let key = layout.key(Table::Customer).number_in(&[id])?;
    layout.cascades.then_some(Deed::ApproveCascade { system, key })
}

#[derive(Clone, Copy)]
pub struct RowName {
    pub system: usize,
    pub place: Place,
}

/// What the oracle knows a row by, and what the master does.
fn look_up(hub: &Hub, RowName { system, place }: RowName) -> (Origin, Named) {
    let site = hub.systems.lock();
    let db = &site.databases[system];
    let origin = db.committed_rows().find(|row| row.place == place).unwrap().origin;
    let id = native_id(&db.layout.key(place.table).spell(place.key)).unwrap();
    let record = hub.store.links().last(SYSTEMS[system], place.table.name(), &id).unwrap();
    (origin, Named { record: record.expect("a row that was in step has a link"), row: None, version: None })
}

fn carry_out(hub: &mut Hub, what: Command, deed: Deed) {
    match command(hub, what) {
        Ok(_) => {
            hub.say(MASTER, format!("{deed:?}"));
            hub.systems.lock().oracle.note_deed(deed);
        }
        Err(reason) => hub.say(MASTER, format!("refuses {deed:?}: {reason}")),
    }
}

pub fn merge(hub: &mut Hub, whole: RowName, part: RowName) {
    let (one, whole) = look_up(hub, whole);
    let (other, part) = look_up(hub, part);
    carry_out(hub, Command::MergeAsSeen { whole, part, problem: None }, Deed::Merge(one, other));
}

pub fn erase(hub: &mut Hub, row: RowName) {
    let (origin, named) = look_up(hub, row);
    carry_out(hub, Command::Erase(named.record), Deed::Erase(origin));
}

/// Withdraws what one application has done since the hub was last at rest. Like the command, it syncs first.
pub fn undo(hub: &mut Hub, system: usize, random: &mut Rng) {
    let Some(since) = hub.systems.lock().oracle.last_rest() else { return };
    settle(hub, random);
    let until = hub.now();
    let window = Window {
        system: SYSTEMS[system].to_owned(),
        since: Timestamp(since),
        until: Timestamp(until),
        type_name: None,
        property: None,
    };
    carry_out(hub, Command::Undo(window), Deed::Undo { system, since, until });
}
