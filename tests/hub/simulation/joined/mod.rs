//! Three SQLite applications that each spread a person over tables in another way, with a set of values and a set of
//! references. Their clocks are true, so the oracle knows which edit is the last.

mod app;
mod oracle;

use super::cluster::{Cluster, Disk, MASTER, Settings, Stepped, Systems, Turn};
use super::require;
use super::script::{self, pick, seeds};
use super::trace::{Played, Trace};
use app::{App, Edit, SYSTEMS};
use fastrand::Rng;
use morhub_master_adapter::Command;
use morhub_schemas::{ProblemKind, Timestamp};
use morhub_system_adapters::{Connector, connect_sqlite};
use oracle::Oracle;

#[derive(Clone, Copy)]
enum Action {
    AddPerson,
    AddClub,
    Delete,
    Change,
    Toggle,
    RenumberClub,
    Run(Turn),
    Settle,
}

const WEIGHTS: [(Action, usize); 14] = [
    (Action::AddPerson, 3),
    (Action::AddClub, 2),
    (Action::Delete, 1),
    (Action::Change, 10),
    (Action::Toggle, 14),
    (Action::RenumberClub, 1),
    (Action::Run(Turn::Step), 12),
    (Action::Run(Turn::Exchange), 14),
    (Action::Run(Turn::Deliver), 22),
    (Action::Run(Turn::Repeat), 4),
    (Action::Run(Turn::Lose), 3),
    (Action::Run(Turn::Crash), 1),
    (Action::Run(Turn::Tear), 2),
    (Action::Settle, 1),
];

struct Applications {
    apps: [App; MASTER],
    oracle: Oracle,
    /// No name and no street is used twice.
    count: u64,
}

impl Systems for Applications {
    const NAMES: [&str; MASTER] = SYSTEMS;

    fn connect(&self, system: usize, disk: &Disk) -> morhub_system_adapters::Result<Box<dyn Connector>> {
        connect_sqlite(disk.attach(self.apps[system].connect()))
    }

    fn after_step(&mut self, _: usize, _: &Stepped) {}
}

type Hub = Cluster<Applications>;

fn invent_edit(action: Action, app: &App, count: u64, random: &mut Rng) -> Option<Edit> {
    let person = random.choice(app.people());
    let club = random.choice(app.clubs());
    Some(match action {
        Action::AddPerson => Edit::AddPerson(format!("p{count}")),
        Action::AddClub => Edit::AddClub(format!("c{count}")),
        Action::RenumberClub => Edit::RenumberClub(club?, count * 100),
        Action::Delete => Edit::Delete(person?.0),
        Action::Change => {
            let (name, values) = person?;
            let (property, value) =
                if random.bool() { ("street", format!("s{count}")) } else { ("city", format!("t{count}")) };
            let value = Some(value).filter(|_| random.u8(..5) > 0 || !values.contains_key(property));
            Edit::Change { name, property, value }
        }
        _ => {
            let (name, values) = person?;
            let (set, member) =
                if random.bool() { ("tags", random.char('a'..='d').to_string()) } else { ("clubs", club?) };
            let is_in = !values.contains_key(&format!("{set} {member}"));
            Edit::Toggle { name, set, member, is_in }
        }
    })
}

fn act(hub: &mut Hub, action: Action, random: &mut Rng) {
    hub.wait(pick(random, &[2, 20, 400, 2500]));
    match action {
        Action::Run(turn) => hub.act(turn, random),
        Action::Settle => settle(hub),
        _ => {
            let system = random.usize(..MASTER);
            hub.systems.count += 1;
            let Applications { apps, oracle, count } = &mut hub.systems;
            let Some(edit) = invent_edit(action, &apps[system], *count, random) else { return };
            apps[system].make(&edit);
            oracle.note(system, &edit);
            hub.say(system, format!("{edit:?}"));
        }
    }
}

fn settle(hub: &mut Hub) {
    hub.come_to_rest(|hub| {
        let conflicts = hub.problems().into_iter().filter(|problem| problem.kind == ProblemKind::Conflict);
        let commands = Vec::from_iter(conflicts.map(|problem| Command::Discard(problem.id)));
        hub.store.commands().submit(&commands, Timestamp(hub.now())).unwrap();
        !commands.is_empty()
    });
    let problems = Vec::from_iter(
        hub.problems().into_iter().map(|problem| format!("{}: {}", problem.system, problem.message)),
    );
    require!(problems.is_empty(), "problems are left: {problems:?}");
    let Applications { apps, oracle, .. } = &mut hub.systems;
    oracle.judge(apps);
}

fn play(seed: u64, polled: Option<usize>, script: &script::Script<Action>) -> Played {
    let trace = Trace::default();
    trace.play(|| {
        let apps = std::array::from_fn(|system| App::new(system, trace.clock.clone()));
        let batch = pick(&mut Rng::with_seed(seed), &[1, 2, 5, 50]);
        let settings = Settings { seed, config: app::config(polled), batch, host_skews: [0; MASTER] };
        let mut hub =
            Hub::start(settings, Applications { apps, oracle: Oracle::new(polled), count: 0 }, &trace);
        settle(&mut hub);
        for (action, seed) in script {
            act(&mut hub, *action, &mut Rng::with_seed(*seed));
        }
        settle(&mut hub);
    })
}

fn check_seeds(count: u64, polled: impl Fn(u64) -> Option<usize>) {
    for seed in seeds(count) {
        let script = script::invent(&mut Rng::with_seed(seed), &WEIGHTS);
        script::check(seed, script, |script| play(seed, polled(seed), script));
    }
}

#[test]
fn every_seed_keeps_each_last_edit() {
    check_seeds(80, |_| None);
}

#[test]
fn so_does_each_with_a_polled_system() {
    check_seeds(40, |seed| Some(seed as usize % MASTER));
}
