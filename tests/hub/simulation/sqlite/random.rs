//! Stories made from a seed.

use super::app::{A, B, FIELDS, ORG, PICKY, Row, TYPES, UNIQUE};
use super::hub::{Hub, Setup};
use super::{play, require};
use crate::simulation::cluster::{MASTER, Turn};
use crate::simulation::script::{self, pick, seeds};
use crate::simulation::trace::Played;
use fastrand::Rng;
use std::ops::Range;

#[derive(Clone, Copy)]
enum Action {
    Insert,
    Update,
    ThereAndBack,
    Delete,
    Rekey,
    Rewrite,
    Reuse,
    Run(Turn),
    Settle,
    BackUp(usize),
    Restore(usize),
}
use Action::*;

const WEIGHTS: [(Action, usize); 15] = [
    (Insert, 9),
    (Update, 12),
    (ThereAndBack, 2),
    (Delete, 5),
    (Rekey, 2),
    (Rewrite, 3),
    (Reuse, 3),
    (Run(Turn::Step), 12),
    (Run(Turn::Exchange), 14),
    (Run(Turn::Deliver), 22),
    (Run(Turn::Repeat), 4),
    (Run(Turn::Lose), 3),
    (Run(Turn::Crash), 1),
    (Run(Turn::Tear), 2),
    (Settle, 1),
];

type Script = script::Script<Action>;

fn invent(seed: u64) -> (Setup, Script) {
    let random = &mut Rng::with_seed(seed);
    let app_skews = [(); 3].map(|()| pick(random, &[0, 0, -3000, 3000, 4990, -60_000, 60_000, -600_000]));
    let host_skews = app_skews.map(|skew| pick(random, &[0, skew]));
    let mut before = Vec::new();
    for system in 0..MASTER {
        let value = 1_000_020 + system * 10;
        let rows = [
            format!("INSERT INTO org (name, a) VALUES ('o0', {value})"),
            "INSERT INTO org (name) VALUES ('o1')".to_owned(),
            format!("INSERT INTO person VALUES (NULL, 'p0', NULL, {value}, (SELECT max(id) FROM org), NULL)"),
        ];
        before.extend(rows.into_iter().filter(|_| random.u8(..10) < 3).map(|sql| (system, sql)));
    }
    let setup = Setup {
        seed,
        batch: pick(random, &[1, 2, 5, 50]),
        app_skews,
        host_skews,
        before,
        ..Setup::default()
    };
    (setup, script::invent(random, &WEIGHTS))
}

struct Story<'a> {
    hub: &'a mut Hub,
    /// How many names there are of each type.
    names: u64,
    values: i64,
    polled: Option<usize>,
}

impl Story<'_> {
    fn act(&mut self, action: Action, random: &mut Rng) {
        self.hub.wait(pick(random, &[0, 1, 20, 400, 2500]));
        match action {
            Insert | Update | ThereAndBack | Delete | Rekey | Rewrite | Reuse => {
                self.edit(action, random.usize(..MASTER), random)
            }
            Run(turn) => self.hub.act(turn, random),
            Settle => self.hub.settle(),
            BackUp(process) => self.hub.back_up(process),
            Restore(process) => self.hub.restore(process),
        }
    }

    /// A literal for a column. No number is used twice, even when rounded.
    fn value(&mut self, system: usize, field: usize, random: &mut Rng) -> String {
        self.values += 10;
        let value = match field {
            _ if random.u8(..5) == 0 => None,
            ORG.. => random.choice(self.hub.app(system).rows(TYPES[field - ORG])).map(|(id, _)| id),
            _ => Some(self.values + 3),
        };
        value.map_or("NULL".to_owned(), |value| value.to_string())
    }

    fn edit(&mut self, action: Action, system: usize, random: &mut Rng) {
        let table = pick(random, &TYPES);
        let fields = if table == "org" { A..B } else { A..FIELDS.len() };
        let rows = self.hub.app(system).rows(table);
        let next_id = rows.last().map_or(1, |(id, _)| id + 1);
        let free = (1..next_id + 3).filter(|id| rows.iter().all(|row| row.0 != *id));
        let Some(free_id) = random.choice(Vec::from_iter(free)) else { return };
        // A poll cannot always tell that an ID was used again.
        let is_polled = self.polled == Some(system);
        self.values += 10;
        let free_id = if is_polled { self.values * 100 } else { free_id };
        // Only a unique index stops a twin that is made between a scan and the hub's insert.
        let number = if is_polled && system != UNIQUE { free_id as u64 } else { random.u64(..self.names) };
        let new_name = format!("{}{number}", &table[..1]);
        let is_taken = rows.iter().any(|(_, row)| row.name() == new_name);
        let values = Vec::from_iter(fields.clone().map(|field| self.value(system, field, random))).join(", ");
        let insert = |id| format!("INSERT INTO {table} VALUES ({id}, '{new_name}', {values})");
        if matches!(action, Insert) {
            if !is_taken {
                self.hub.run(system, &insert(free_id));
            }
            return;
        }
        let Some((id, row)) = random.choice(rows) else { return };
        let (name, field) = (row.name(), random.usize(fields.clone()));
        let set = |value| format!("UPDATE {table} SET {} = {value} WHERE name = '{name}'", FIELDS[field]);
        let delete = format!("DELETE FROM {table} WHERE name = '{name}'");
        let sql = match action {
            Update => set(self.value(system, field, random)),
            ThereAndBack => {
                format!("{}; {}", set(self.value(system, field, random)), set(literal(&row, field)))
            }
            Delete => delete,
            Reuse if is_taken || is_polled => return,
            Reuse => format!("{delete}; {}", insert(id)),
            Rekey => format!("UPDATE {table} SET id = {free_id} WHERE name = '{name}'"),
            _ => {
                let mut value = |field| {
                    if random.u8(..3) == 0 { self.value(system, field, random) } else { literal(&row, field) }
                };
                let values = Vec::from_iter(fields.map(&mut value)).join(", ");
                let new_id = pick(random, &[id, free_id]);
                let into = format!("INTO {table} VALUES ({new_id}, '{name}', {values})");
                if random.bool() || (new_id != id && system != UNIQUE) {
                    format!("{delete}; INSERT {into}")
                } else {
                    format!("REPLACE {into}")
                }
            }
        };
        self.hub.run(system, &sql);
    }
}

fn literal(row: &Row, field: usize) -> String {
    row.columns[field].to_string()
}

/// One application edits a field and adds rows without pause. The work of others must still reach it.
fn storm(hub: &mut Hub, hot: usize) {
    let other = (hot + 1) % MASTER;
    hub.run(other, "INSERT INTO person (name, b) VALUES ('hot', NULL)");
    hub.settle();
    hub.run(other, "UPDATE person SET b = 20 WHERE name = 'hot'");
    hub.run(other, "INSERT INTO person (name, b) VALUES ('news', NULL)");
    for round in 0..8 {
        for process in [other, hot, MASTER] {
            hub.run(hot, &format!("UPDATE person SET a = {} WHERE name = 'hot'", round * 100 + process * 10));
            hub.run(hot, &format!("INSERT INTO org (name) VALUES ('o-{round}-{process}')"));
            hub.turn(process);
        }
    }
    let rows = hub.app(hot).rows("person");
    let has_edit = rows.iter().any(|(_, row)| row.name() == "hot" && row.values[B] == 20.into());
    require!(has_edit && hub.app(hot).id_of("news").is_some(), "the busy system starves");
}

fn tell(setup: &Setup, script: &Script) -> Played {
    play(setup, |hub| {
        if setup.settled {
            hub.settle();
        }
        let mut story = Story { hub, names: 1 + setup.seed % 4, values: 100, polled: setup.polled };
        script.iter().for_each(|(action, seed)| story.act(*action, &mut Rng::with_seed(*seed)));
        // An adapter with smaller batches cannot even read the storm as fast as it is written.
        if setup.batch == 50 && setup.polled.is_none() && setup.seed.is_multiple_of(3) {
            storm(hub, Rng::with_seed(setup.seed).usize(PICKY..MASTER));
        }
    })
}

fn check_seeds(count: u64, vary: impl Fn(Setup) -> Setup) {
    for seed in seeds(count) {
        let (setup, script) = invent(seed);
        check(&vary(setup), script);
    }
}

fn check(setup: &Setup, script: Script) {
    script::check(setup.seed, script, |script| tell(setup, script));
}

/// Backs up and restores these processes at random. Two seeds in three have true clocks, by which the
/// oracle can tell which edits are owed.
fn check_restores(count: u64, processes: Range<usize>) {
    for seed in seeds(count) {
        let ((mut setup, mut script), random) = (invent(seed), &mut Rng::with_seed(!seed));
        if !seed.is_multiple_of(3) {
            (setup.app_skews, setup.host_skews) = Default::default();
        }
        for _ in 0..=script.len() / 60 {
            let (process, backup) = (random.usize(processes.clone()), random.usize(..script.len()));
            script.insert(random.usize(backup..=script.len()), (Restore(process), random.u64(..)));
            script.insert(backup, (BackUp(process), random.u64(..)));
        }
        check(&Setup { settled: true, ..setup }, script);
    }
}

#[test]
fn every_seed_mends_restored_applications() {
    check_restores(25, 0..MASTER);
}

#[test]
fn every_seed_mends_a_restored_master() {
    check_restores(25, MASTER..MASTER + 1);
}

#[test]
fn every_seed_keeps_the_promises() {
    check_seeds(300, |setup| setup);
}

#[test]
fn every_seed_converges_under_the_brake() {
    check_seeds(100, |setup| Setup { brake: true, ..setup });
}

#[test]
fn every_seed_converges_with_a_polled_system() {
    check_seeds(100, |setup| Setup {
        brake: setup.seed % 2 == 1,
        polled: Some(setup.seed as usize % MASTER),
        ..setup
    });
}

#[test]
fn every_seed_mends_restores_of_both() {
    check_restores(10, 0..MASTER + 1);
}

#[test]
fn a_seed_replays_identically() {
    for (setup, script) in (0..5).map(invent) {
        assert_eq!(tell(&setup, &script), tell(&setup, &script));
    }
}
