//! Two masters and three adapters, each a process, which reach every server through a proxy.

use super::eventually;
use super::proxy::Proxy;
use super::workload::{ENGINES, TABLES, Workload};
use crate::harness::rabbit::{self, Rabbit};
use crate::harness::{App, Engine, Process, Site};

const SYSTEMS: [&str; 3] = ["a", "b", "c"];
const CONFIG: &str = "[hub]
[types.person]
match = [['tag']]
properties = { tag = 'string', x = 'string', y = 'string', z = 'string' }
[types.note]
properties = { tag = 'string', x = 'string', y = 'string', z = 'string' }
[systems.web]
";
const SCHEMA: &str = "
create table people (id {id}, tag varchar(20) unique, x varchar(20), y varchar(20), z varchar(20));
create table notes (id {id}, tag varchar(20), x varchar(20), y varchar(20), z varchar(20));
create index notes_by_tag on notes (tag);";
const MAPS: &str = "
person = { table = 'people', fields = { tag = 'tag', x = 'x', y = 'y', z = 'z' } }
note = { table = 'notes', fields = { tag = 'tag', x = 'x', y = 'y', z = 'z' } }";

pub struct Cluster {
    pub masters: [Process; 2],
    pub adapters: [Process; 3],
    pub workload: Workload,
    pub apps: [App; 3],
    pub broker: Proxy,
    pub databases: [Proxy; 2],
    pub namespace: String,
    site: Site,
}

fn spawn(site: &Site, part: &str) -> Process {
    Process::spawn_limitable(site.folder(), &format!("run --only {part}"))
}

/// Whether a master's last word is that it is at work.
pub fn is_active(master: &Process) -> bool {
    let log = master.log();
    log.rfind("ready:")
        > log.rfind("is the master; standing by").max(log.rfind("no longer the active master"))
}

impl Cluster {
    pub fn start(store: Engine, random: fastrand::Rng) -> Self {
        let site = Site::empty();
        site.configure(CONFIG);
        if store == Engine::Postgres {
            site.set(&format!("store = \"{}\"", site.postgres_store()));
        }
        let apps = [0, 1, 2].map(|at| site.add(ENGINES[at], SYSTEMS[at], SCHEMA, MAPS));
        let namespace = Rabbit::join(&site).namespace;
        let [broker, postgres, mariadb] = [&rabbit::url(), apps[1].url(), apps[2].url()].map(Proxy::before);
        site.configure(&broker.divert(&postgres.divert(&mariadb.divert(&site.config()))));
        let masters = ["master"; 2].map(|part| spawn(&site, part));
        let mut adapters = SYSTEMS.map(|system| spawn(&site, system));
        adapters.iter_mut().for_each(|adapter| adapter.wait_for_log("ready:"));
        // What a first scan finds is a baseline, which the oracle does not know.
        site.sync();
        let workload = Workload::start(&apps, random);
        Self { masters, adapters, workload, apps, broker, databases: [postgres, mariadb], namespace, site }
    }

    pub fn active_master(&self) -> usize {
        let active = || Vec::from_iter((0..2).filter(|at| is_active(&self.masters[*at])));
        let mut found = Vec::new();
        let is_one = eventually(|| {
            found = active();
            found.len() == 1
        });
        assert!(is_one, "the active masters are {found:?}");
        found[0]
    }

    /// Sends SIGKILL, and starts it again a little later, as a supervisor would.
    pub fn kill_master(&mut self) {
        let active = self.active_master();
        self.masters[active].signal("KILL");
        self.workload.go_on(30);
        self.masters[active] = spawn(&self.site, "master");
    }

    pub fn kill_adapter(&mut self, system: usize) {
        self.adapters[system].signal("KILL");
        self.workload.go_on(30);
        self.adapters[system] = spawn(&self.site, SYSTEMS[system]);
    }

    /// Waits until a new row from each system has reached the others.
    pub fn await_flow(&mut self) {
        let tags = self.workload.editor().mark().join("', '");
        let arrived = format!("select count(distinct tag) from notes where tag in ('{tags}')");
        let flows = eventually(|| {
            let mut processes = self.masters.iter_mut().chain(&mut self.adapters);
            assert!(processes.all(Process::is_running), "a process has ended by itself");
            self.apps.iter().all(|app| app.rows(&arrived) == ["3"])
        });
        assert!(flows, "edits do not flow again:\n{}", self.site.morhub("status").stdout);
    }

    fn objections(&self) -> Vec<String> {
        let (editor, mut objections) = (self.workload.editor(), Vec::new());
        for table in TABLES {
            let all = format!("select tag, x, y, z from {table}");
            let mut copies = self.apps.each_ref().map(|app| app.rows(&all));
            for (rows, system) in copies.iter_mut().zip(SYSTEMS) {
                rows.sort();
                let found = editor.oracle.objections(table, rows);
                objections.extend(found.iter().map(|objection| format!("in {system}: {objection}")));
            }
            if copies.iter().any(|rows| *rows != copies[0]) {
                objections.push(format!("the systems' {table} differ"));
            }
        }
        objections
    }

    /// Stops the edits and checks the outcome, which must come about before any command is run.
    pub fn finish(mut self) -> String {
        self.workload.stop();
        eventually(|| self.objections().is_empty());
        assert_eq!(self.objections(), [""; 0]);
        self.site.sync();
        self.site.assert_quiet(&self.apps.each_ref());
        assert_eq!(self.objections(), [""; 0]);
        self.workload.editor().oracle.account()
    }
}
