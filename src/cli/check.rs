//! `check`: tests the configuration against the live systems, and changes none.

use crate::cli::output::print;
use crate::failure::Result;
use crate::project::Project;
use crate::service::checking;
use crate::wording::counted;

pub fn run(project: &Project, json: bool) -> Result<()> {
    let systems = Vec::from_iter(project.config.adapters().cloned());
    let cautions = checking::check(project, || crate::http::Server::new(project, true).map(drop))?;
    if !json {
        for (system, found) in &cautions {
            print(format!("Before the first start of {system}:\n- {}\n", found.join("\n- ")))?;
        }
    }
    print(match json {
        true => morhub_schemas::json!({ "ok": true, "systems": systems, "cautions": cautions }).to_string(),
        false => format!(
            "The configuration fits {}. `morhub plan` shows what a sync would do.",
            counted(systems.len() as i64, "system")
        ),
    })
}
