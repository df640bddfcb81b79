//! Stories made from a seed.

use super::application::Statement;
use super::operator::RowName;
use super::schema::{Schema, Table};
use super::site::{Interruptions, Site};
use super::{Hub, operator, start};
use crate::simulation::cluster::{MASTER, Turn};
use crate::simulation::script::{self, Script, bag, pick, seeds};
use crate::simulation::trace::{Played, Trace};
use fastrand::Rng;

#[derive(Clone, Copy)]
enum Action {
    Edit(Statement),
    Run(Turn),
    Answer,
    Merge,
    Erase,
    Undo,
    Settle,
}

const ACTIONS: [(Action, usize); 24] = [
    (Action::Edit(Statement::Insert), 8),
    (Action::Edit(Statement::InsertKnown), 6),
    (Action::Edit(Statement::ReuseKey), 3),
    (Action::Edit(Statement::Update), 24),
    (Action::Edit(Statement::Blank), 6),
    (Action::Edit(Statement::Delete), 12),
    (Action::Edit(Statement::Undelete), 3),
    (Action::Edit(Statement::Rekey), 3),
    (Action::Edit(Statement::InsertMany), 1),
    (Action::Edit(Statement::UpdateMany), 1),
    (Action::Edit(Statement::BlankMany), 1),
    (Action::Edit(Statement::DeleteMany), 2),
    (Action::Run(Turn::Step), 20),
    (Action::Run(Turn::Exchange), 40),
    (Action::Run(Turn::Deliver), 36),
    (Action::Run(Turn::Repeat), 6),
    (Action::Run(Turn::Lose), 4),
    (Action::Run(Turn::Crash), 2),
    (Action::Run(Turn::Tear), 4),
    (Action::Answer, 3),
    (Action::Merge, 2),
    (Action::Erase, 2),
    (Action::Undo, 1),
    (Action::Settle, 2),
];

/// What applications run between two of morhub's calls.
const INTERRUPTIONS: [(Statement, usize); 11] = [
    (Statement::Insert, 16),
    (Statement::InsertKnown, 4),
    (Statement::ReuseKey, 4),
    (Statement::Refer, 24),
    (Statement::Update, 72),
    (Statement::Blank, 8),
    (Statement::Delete, 12),
    (Statement::Undelete, 4),
    (Statement::Rekey, 4),
    (Statement::BlankMany, 1),
    (Statement::DeleteMany, 1),
];

struct Setup {
    seed: u64,
    schema: Schema,
    batch: usize,
    /// How many rows of each table one application has before there is a hub.
    rows: [usize; 2],
    /// Whether the story begins after the first load.
    is_loaded: bool,
    interruptions: Vec<Statement>,
}

fn invent(seed: u64) -> (Setup, Script<Action>) {
    let random = &mut Rng::with_seed(seed);
    let setup = Setup {
        seed,
        schema: Schema::invent(random),
        batch: pick(random, &[1, 2, 5, 50]),
        rows: Table::ALL.map(|_| pick(random, &[0, 3, 3, 20])),
        is_loaded: random.u8(..4) > 0,
        interruptions: bag(random, &INTERRUPTIONS),
    };
    (setup, script::invent(random, &ACTIONS))
}

fn play(setup: &Setup, script: &Script<Action>) -> Played {
    let trace = Trace::default();
    trace.play(|| {
        let random = &mut Rng::with_seed(setup.seed);
        let mut site = Site::new(setup.schema, &trace);
        site.reseed(setup.seed);
        for (table, rows) in Table::ALL.into_iter().zip(setup.rows) {
            site.transact(random.usize(..MASTER), table, |application| application.insert_new(rows)).unwrap();
        }
        let mut hub = start(site, &setup.schema, setup.seed, setup.batch, &trace);
        if setup.is_loaded {
            operator::settle(&mut hub, random);
        }
        for (action, seed) in script {
            act(&mut hub, setup, *action, &mut Rng::with_seed(*seed));
        }
        operator::settle(&mut hub, random);
    })
}

fn act(hub: &mut Hub, setup: &Setup, action: Action, random: &mut Rng) {
    hub.wait(pick(random, &[0, 1, 20, 400, 2500]));
    hub.systems.lock().reseed(random.u64(..));
    match action {
        Action::Edit(statement) => hub.systems.lock().run(random.usize(..MASTER), statement),
        Action::Run(turn) => {
            let percent = pick(random, &[0, 0, 2, 5, 25]);
            hub.systems.lock().interruptions =
                Interruptions::Random { percent, statements: setup.interruptions.clone() };
            hub.act(turn, random);
        }
        Action::Answer => drop(operator::answer(hub, random)),
        Action::Merge => {
            let table = pick(random, &Table::ALL);
            if let Some(whole) = pick_row(hub, table, random)
                && let Some(part) = pick_row(hub, table, random)
            {
                operator::merge(hub, whole, part);
            }
        }
        Action::Erase => {
            if let Some(row) = pick_row(hub, pick(random, &Table::ALL), random) {
                operator::erase(hub, row);
            }
        }
        Action::Undo => operator::undo(hub, random.usize(..MASTER), random),
        Action::Settle => operator::settle(hub, random),
    }
}

/// A row that has been in step under its present key, so that a person can name its record by it.
fn pick_row(hub: &Hub, table: Table, random: &mut Rng) -> Option<RowName> {
    let site = hub.systems.lock();
    let system = random.usize(..MASTER);
    let mut rows = Vec::from_iter(site.databases[system].committed_rows());
    rows.retain(|row| row.place.table == table && site.oracle.was_in_step(system, row));
    rows.sort_by_key(|row| row.origin);
    rows.truncate(pick(random, &[4, usize::MAX]));
    Some(RowName { system, place: random.choice(rows)?.place })
}

#[test]
fn every_seed_keeps_the_promises() {
    for seed in seeds(100) {
        let (setup, script) = invent(seed);
        script::check(seed, script, |script| play(&setup, script));
    }
}

#[test]
fn a_seed_replays_identically() {
    for (setup, script) in (0..5).map(invent) {
        assert_eq!(play(&setup, &script), play(&setup, &script));
    }
}
