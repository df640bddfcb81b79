//! Tests the configuration against the live systems, and changes none.

use crate::failure::{Failure, Result};
use crate::project::{Project, list_mistakes};
use morhub_broker::Inbox;
use morhub_system_adapters::Findings;
use std::collections::BTreeMap;

/// The cautions about a system that is fit to be synced.
fn check_system(project: &Project, system: &str) -> Result<Vec<String>> {
    let Findings { mistakes, cautions } =
        project.ask_system(system, |db| morhub_system_adapters::check(db, &project.config, system))?;
    if mistakes.is_empty() { Ok(cautions) } else { Err(list_mistakes(&project.file, &mistakes)) }
}

/// Fails with all that is wrong, or else returns the cautions by system. `check_server` tests the HTTP settings.
pub fn check(
    project: &Project,
    check_server: impl FnOnce() -> Result<()>,
) -> Result<BTreeMap<String, Vec<String>>> {
    let systems = Vec::from_iter(project.config.adapters().cloned());
    let hub = [
        project.check_apart(&systems),
        project.find_store().map(drop),
        project.broker().and_then(|broker| Ok(broker.port(Inbox::None).connect()?)),
        check_server(),
    ];
    let mut cautions = BTreeMap::new();
    let mut failures = Vec::new();
    for system in &systems {
        match check_system(project, system) {
            Ok(found) if found.is_empty() => {}
            Ok(found) => {
                cautions.insert(system.clone(), found);
            }
            Err(failure) => failures.push(failure),
        }
    }
    failures.extend(hub.into_iter().filter_map(Result::err));
    Failure::of_all(failures)?;
    Ok(cautions)
}
