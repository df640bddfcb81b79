//! Three applications that run transactions between any two of morhub's calls, as they do on a server.
//!
//! Each seed has a schema of its own. A person answers problems, merges, undoes and erases, and the brake has its
//! default limits. The oracle knows what was committed to the applications' tables, and what that person did. It reads
//! nothing from the master.

mod application;
mod conformance;
mod connector;
mod database;
mod operator;
mod oracle;
mod random;
mod row;
mod schema;
mod site;
mod state_tables;
mod stories;

use super::cluster::{Cluster, MASTER, Settings};
use super::trace::Trace;
use schema::Schema;
use site::{SharedSite, Site};

type Hub = Cluster<SharedSite>;

/// Puts a hub beside a site's applications. All clocks are true, so that the oracle knows the order of any two edits.
fn start(site: Site, schema: &Schema, seed: u64, batch: usize, trace: &Trace) -> Hub {
    trace.say("setup", format!("batches of {batch}, {schema:?}"));
    let settings = Settings { seed, config: schema.config(), batch, host_skews: [0; MASTER] };
    Hub::start(settings, SharedSite::new(site), trace)
}
