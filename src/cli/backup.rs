//! `backup` and `restore`.

use crate::cli::output::print;
use crate::failure::Result;
use crate::project::Project;
use crate::service::backups::{self, Restored};
use crate::service::problems;
use morhub_schemas::json;
use std::path::Path;

pub fn backup(project: &Project, file: &Path, json: bool) -> Result<()> {
    let offset = backups::backup(project, file)?;
    print(match json {
        true => json!({ "file": file, "offset": offset }).to_string(),
        false => format!("Saved the store up to offset {offset} in {}.", file.display()),
    })
}

pub fn restore(project: &Project, file: &Path, json: bool) -> Result<()> {
    let Restored { offset, kept, dropped } = backups::restore(project, file)?;
    let decisions = if kept.is_some() {
        "undos, approvals"
    } else {
        "pauses, uninstalls, uninstalled systems' changes to quantities, undos, approvals"
    };
    tracing::warn!(
        "the systems cannot bring back the history, {decisions} or programs' requests since the backup, so repeat those \
         that still matter. Subscribers may get lower version numbers than they have seen"
    );
    let note = kept
        .as_ref()
        .map(|kept| format!(" What it held before is in {}.", kept.display()))
        .unwrap_or_default();
    print(match json {
        true => json!({ "offset": offset, "replaced": kept, "dropped_problems": dropped }).to_string(),
        false => format!(
            "Restored the store up to offset {offset}.{note} The next sync brings back what the systems know.{}",
            problems::named("These problems were open, and will not be listed again:", &dropped)
        ),
    })
}
