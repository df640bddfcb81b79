//! Three applications that keep editing the same few rows. One thread makes all edits, so their order is known.

use super::eventually;
use super::oracle::{Change, FIELDS, Oracle, Row};
use crate::harness::{App, Engine};
use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub const ENGINES: [Engine; 3] = [Engine::Sqlite, Engine::Postgres, Engine::MySql];
/// `people` are matched by their tag. `notes` have no match key and no unique index, so a repeat would show.
pub const TABLES: [&str; 2] = ["people", "notes"];
const PACE: Duration = Duration::from_millis(10);
/// Only the newest rows are edited. An edit that is lost is then not covered up by later ones for ever.
const HOT: usize = 12;

pub struct Editor {
    /// `None` while its database is down.
    pub apps: [Option<App>; 3],
    pub oracle: Oracle,
    random: fastrand::Rng,
    /// Each with whether it may be deleted.
    hot: VecDeque<(Row, bool)>,
    turns: usize,
}

fn begin(app: &App, system: usize) {
    let relaxed = "set transaction isolation level read committed; begin";
    app.execute(ENGINES[system].pick("begin immediate", "begin", relaxed));
}

impl Editor {
    fn turn(&mut self) {
        self.turns += 1;
        let (system, table) = (self.random.usize(..3), TABLES[self.random.usize(..2)]);
        let (dice, pick, field) = (self.random.u8(..100), self.random.usize(..HOT), self.random.usize(..3));
        match (dice, self.hot.get(pick).cloned()) {
            (0..3, _) => self.insert("people", &[system, (system + 1) % 3]),
            (3..18, _) | (_, None) => self.insert(table, &[system]),
            (18..21, Some((row, true))) => self.change(&row, system, Change::Delete),
            (_, Some((row, _))) => {
                self.change(&row, system, Change::Update(field, format!("u{}", self.turns)))
            }
        }
    }

    /// Where several systems make the same row, none commits before all have it. Such a row is never deleted,
    /// since a system could do that before the hub has seen its copy.
    fn insert(&mut self, table: &'static str, systems: &[usize]) {
        let row = (table, format!("r{}", self.turns));
        let apps = Vec::from_iter(systems.iter().filter_map(|&at| Some((at, self.apps[at].as_ref()?))));
        for &(system, app) in &apps {
            let value = format!("i{}-{system}", self.turns);
            begin(app, system);
            app.execute(&format!(
                "insert into {table} (tag, x, y, z) values ('{}', '{value}', '{value}', '{value}')",
                row.1
            ));
            self.oracle.note(&row, system, Change::Insert(value));
        }
        apps.iter().for_each(|(_, app)| app.execute("commit"));
        self.hot.push_front((row, systems.len() == 1));
        self.hot.truncate(HOT);
    }

    /// Does nothing if the row is not in that system, or is locked by a connection that may hang.
    fn change(&mut self, row @ (table, tag): &Row, system: usize, change: Change) {
        let Some(app) = &self.apps[system] else { return };
        let lock = if ENGINES[system] == Engine::Sqlite { "" } else { "for update skip locked" };
        begin(app, system);
        let seen = app.rows(&format!("select id from {table} where tag = '{tag}'")).pop();
        let locked = |id| app.rows(&format!("select id from {table} where id = {id} {lock}")).pop();
        if let Some(id) = seen.and_then(locked) {
            app.execute(&match &change {
                Change::Update(field, value) => {
                    format!("update {table} set {} = '{value}' where id = {id}", FIELDS[*field])
                }
                _ => format!("delete from {table} where id = {id}"),
            });
            self.oracle.note(row, system, change);
        }
        app.execute("commit");
    }

    /// Makes a row in each system, and returns their tags.
    pub fn mark(&mut self) -> [String; 3] {
        [0, 1, 2].map(|system| {
            self.turns += 1;
            self.insert("notes", &[system]);
            self.hot.pop_front().unwrap().0.1
        })
    }
}

pub struct Workload {
    editor: Arc<Mutex<Editor>>,
    /// The thread ends when the sender is dropped.
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Workload {
    pub fn start(apps: &[App; 3], random: fastrand::Rng) -> Self {
        let apps = apps.each_ref().map(|app| Some(app.connect()));
        let editor = Editor { apps, oracle: Oracle::default(), random, hot: VecDeque::new(), turns: 0 };
        let (editor, (stop, stopped)) = (Arc::new(Mutex::new(editor)), mpsc::channel());
        let shared = editor.clone();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout) {
                shared.lock().unwrap().turn();
            }
        });
        Self { editor, running: Some((stop, thread)) }
    }

    pub fn editor(&self) -> MutexGuard<'_, Editor> {
        self.editor.lock().expect("an application's edit failed")
    }

    /// Waits until the applications have had this many more turns.
    pub fn go_on(&self, turns: usize) {
        let goal = self.editor().turns + turns;
        assert!(eventually(|| self.editor().turns >= goal), "the applications are held up");
    }

    pub fn stop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}
