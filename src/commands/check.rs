//! `check`: tests the configuration against the live systems, and changes none.

use super::sync::counted;
use crate::failure::{Failure, Result};
use crate::output::print;
use crate::project::{Project, list_mistakes};
use morhub_broker::Inbox;

fn check_system(project: &Project, system: &str) -> Result<()> {
    let checked = project
        .connector(system)?
        .and_then(|mut db| morhub_system_adapters::check(&mut *db, &project.config, system));
    let mistakes = checked.map_err(|error| project.blame(system, error))?;
    if mistakes.is_empty() { Ok(()) } else { Err(list_mistakes(&project.file, &mistakes)) }
}

pub fn run(project: &Project, json: bool) -> Result<()> {
    let systems = Vec::from_iter(project.config.adapters().cloned());
    let hub = [
        project.check_apart(&systems),
        project.find_store().map(drop),
        project.broker().and_then(|broker| Ok(broker.port(Inbox::None).connect()?)),
        crate::http::Server::new(project, true).map(drop),
    ];
    let outcomes = systems.iter().map(|system| check_system(project, system)).chain(hub);
    Failure::of_all(outcomes.filter_map(Result::err).collect())?;
    print(match json {
        true => serde_json::json!({ "ok": true, "systems": systems }).to_string(),
        false => format!(
            "The configuration fits {}. `morhub plan` shows what a sync would do.",
            counted(systems.len() as i64, "system")
        ),
    })
}
