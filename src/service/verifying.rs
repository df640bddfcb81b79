//! Compares every system with the master.

use super::{status, sync};
use crate::failure::{Failure, Result};
use crate::project::{BATCH, Project};
use crate::runtime::command_client::CommandClient;
use morhub_master_adapter::{Command, Stage, Store, fill_verify_request};
use morhub_schemas::verify::{Difference, DifferenceKind, Report, VerifyRequest};
use morhub_schemas::wire::{AdapterCommand, MESSAGE_BYTES};
use morhub_schemas::{Position, RecordId, size_of_value, to_json};
use morhub_system_adapters::Adapter;
use serde::Serialize;
use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

#[derive(Serialize)]
pub struct Finding {
    pub system: String,
    #[serde(flatten)]
    pub difference: Difference,
}

/// The way to one system's rows: through the running hub, or else straight to its database.
enum Witness<'a> {
    Hub(Box<CommandClient<'a>>),
    Own(Box<Adapter>),
}

struct Comparison<'a> {
    project: &'a Project,
    store: &'a Store,
    system: &'a str,
    witness: Witness<'a>,
    found: Vec<Finding>,
}

impl Comparison<'_> {
    fn ask(&mut self, verify_request: VerifyRequest<RecordId>) -> Result<Option<String>> {
        let Self { project, store, system, .. } = *self;
        let report: Report = match &mut self.witness {
            Witness::Own(adapter) => adapter
                .verify(&fill_verify_request(store, &project.config, system, verify_request)?)
                .map_err(|error| project.blame(system, error))?,
            Witness::Hub(client) => {
                let mut sound = Instant::now();
                let check =
                    |store: &Store| sync::check_systems(project, store, sync::Silence::Down, &mut sound);
                let reply = client.ask_while(Command::Verify(system.to_owned(), verify_request), check)?;
                serde_json::from_str(&reply.to_string())
                    .map_err(|error| Failure::Failed(error.to_string()))?
            }
        };
        self.found.extend(
            report
                .differences
                .into_iter()
                .filter(|difference| difference.kind != DifferenceKind::Near)
                .map(|difference| Finding { system: system.to_owned(), difference }),
        );
        Ok(report.next)
    }

    /// Compares a type's records, or just `only` those, and then looks for rows that have none.
    fn compare(&mut self, type_name: &str, only: Option<&BTreeSet<Option<RecordId>>>) -> Result<()> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        self.store.records().each_udm(type_name, |udm| -> Result<()> {
            if only.is_none_or(|only| only.contains(&Some(udm.id))) {
                bytes += udm.properties.values().map(size_of_value).sum::<usize>();
                batch.push(udm.id);
            }
            if batch.len() == BATCH || bytes >= MESSAGE_BYTES {
                bytes = 0;
                self.ask(VerifyRequest::Records(std::mem::take(&mut batch)))?;
            }
            Ok(())
        })?;
        self.ask(VerifyRequest::Records(batch))?;
        if only.is_some_and(|only| !only.contains(&None)) {
            return Ok(());
        }
        let mut after = None;
        loop {
            after = self.ask(VerifyRequest::Rows(type_name.to_owned(), after))?;
            if after.is_none() {
                return Ok(());
            }
        }
    }
}

fn look(project: &Project, running: bool, suspects: Option<&[Finding]>) -> Result<Vec<Finding>> {
    let store = project.store()?;
    let mut found = Vec::new();
    for system in project.config.adapters() {
        let only = suspects.map(|all| {
            BTreeSet::from_iter(
                all.iter().filter(|one| one.system == *system).map(|one| one.difference.record),
            )
        });
        if store.systems().stage(system)? == Stage::Left {
            tracing::warn!("system {system} is uninstalled, and is left out");
        } else if running && store.systems().stage(system)? != Stage::Active {
            tracing::warn!("system {system} is paused, and is left out");
        } else if only.as_ref().is_none_or(|only| !only.is_empty()) {
            let witness = if running {
                Witness::Hub(CommandClient::open(project)?.into())
            } else {
                let mut adapter = project.adapter(system)?;
                let troubles = adapter.look().map_err(|error| project.blame(system, error))?;
                if !troubles.is_empty() {
                    return Err(Failure::Failed(format!("system {system}: {}", troubles.join("; "))));
                }
                Witness::Own(adapter.into())
            };
            let mut comparison = Comparison { project, store: &store, system, witness, found };
            project.config.systems[system]
                .maps
                .keys()
                .try_for_each(|type_name| comparison.compare(type_name, only.as_ref()))?;
            found = comparison.found;
        }
    }
    Ok(found)
}

/// Under a running hub, a difference counts only if it is just the same once all that was in flight has arrived.
pub fn differences(project: &Project) -> Result<Vec<Finding>> {
    let running = project.is_running()?;
    let suspects = look(project, running, None)?;
    if !running || suspects.is_empty() {
        return Ok(suspects);
    }
    sync::settle(project, vec![Command::Flush])?;
    let mut found = look(project, project.is_running()?, Some(&suspects))?;
    let before = HashSet::<String>::from_iter(suspects.iter().map(to_json));
    found.retain(|finding| before.contains(&to_json(finding)));
    Ok(found)
}

/// The end of a sentence that names the systems which a running hub does not reach.
pub fn left_out(project: &Project) -> Result<String> {
    let systems = status::systems(project, Some(&project.store()?), true)?;
    Ok(if project.is_running()? { status::paused(&systems) } else { String::new() })
}

/// Has the systems that differ read and written again. Returns the differences that are left.
pub fn mend(project: &Project, found: &[Finding]) -> Result<Vec<Finding>> {
    let systems = BTreeSet::from_iter(found.iter().map(|finding| &finding.system));
    let commands = |system: &String| {
        [AdapterCommand::Rescan, AdapterCommand::Replay(Position::default(), None)]
            .map(|order| Command::Tell(system.clone(), order))
    };
    sync::settle(project, systems.into_iter().flat_map(commands).collect())?;
    differences(project)
}
