//! The things that go wrong.

use super::cluster::Cluster;
use super::oracle::Change;
use super::{eventually, servers};
use crate::harness::rabbit::Rabbit;
use crate::harness::{Engine, Process};
use serde_json::json;

/// How many turns the applications have while something is out of order.
const OUTAGE: usize = 100;
/// The store's files are past this, and the masters' logs are not.
const FULL: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillMaster,
    KillAdapter(usize),
    KillBroker,
    BlockBroker,
    WipeBroker,
    HangBroker,
    RestartPostgres,
    RestartMariaDb,
    HangDatabases,
    DiskFull,
}

impl Fault {
    pub fn all(store: Engine) -> Vec<Self> {
        use Fault::*;
        let mut all = vec![KillMaster, KillAdapter(0), KillAdapter(1), KillAdapter(2)];
        all.extend([KillBroker, BlockBroker, WipeBroker, HangBroker]);
        all.extend([RestartPostgres, RestartMariaDb, HangDatabases]);
        all.extend((store == Engine::Sqlite).then_some(DiskFull));
        all
    }

    /// Returns once the cause is gone. A connection that hangs stays so.
    pub fn strike(self, cluster: &mut Cluster) {
        match self {
            Self::KillMaster => cluster.kill_master(),
            Self::KillAdapter(system) => cluster.kill_adapter(system),
            Self::KillBroker => servers::order("restart", "rabbitmq"),
            Self::WipeBroker => servers::order("wipe", "rabbitmq"),
            Self::BlockBroker => {
                until_felt(&cluster.adapters, "confirm", || servers::memory_alarm(true));
                servers::memory_alarm(false);
            }
            Self::HangBroker => cluster.broker.hang(),
            Self::RestartPostgres => restart_database(cluster, 1, "postgres"),
            Self::RestartMariaDb => restart_database(cluster, 2, "mariadb"),
            Self::HangDatabases => cluster.databases.iter().for_each(|proxy| proxy.hang()),
            Self::DiskFull => fill_disk(cluster),
        }
    }
}

/// Does harm, and waits until one of the processes logs `complaint` because of it.
fn until_felt(processes: &[Process], complaint: &str, harm: impl FnOnce()) {
    let complaints = || processes.iter().map(|one| one.log().matches(complaint).count()).sum::<usize>();
    let before = complaints();
    harm();
    assert!(eventually(|| complaints() > before), "nobody logs {complaint:?}");
}

/// Its application rests meanwhile, so that it is known which of its edits were committed.
fn restart_database(cluster: &mut Cluster, system: usize, server: &str) {
    cluster.workload.editor().apps[system] = None;
    servers::order("kill", server);
    cluster.workload.go_on(OUTAGE);
    servers::order("restart", server);
    cluster.apps[system] = cluster.apps[system].connect();
    cluster.workload.editor().apps[system] = Some(cluster.apps[system].connect());
}

/// Meanwhile another program publishes a document, of which the broker has the only copy.
fn fill_disk(cluster: &Cluster) {
    let limit = |bytes| cluster.masters.iter().for_each(|master| master.limit_files(bytes));
    until_felt(&cluster.masters, "disk", || limit(Some(FULL)));
    let tag = format!("web{}", fastrand::u32(..));
    let changes = json!({ "tag": tag, "x": "web", "y": "web", "z": "web" });
    let document = json!({ "system": "web", "type": "note", "native_id": tag, "changes": changes });
    Rabbit::connect(cluster.namespace.clone()).request("web.note", document.to_string().as_bytes());
    cluster.workload.editor().oracle.note(&("notes", tag.clone()), 3, Change::Insert("web".into()));
    // Long enough for the master to be handed it, and to fail, more than once.
    cluster.workload.go_on(3 * OUTAGE);
    let has_arrived =
        || !cluster.apps[0].rows(&format!("select id from notes where tag = '{tag}'")).is_empty();
    assert!(!has_arrived(), "the disk is not full");
    limit(None);
    // The next fault may wipe the broker.
    assert!(eventually(has_arrived), "the document is lost");
}
