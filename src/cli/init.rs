//! `init`: reads the databases and proposes a configuration.

use crate::cli::output::print;
use crate::failure::Result;
use crate::service::proposing::{self, Written};
use morhub_schemas::json;
use std::path::Path;

pub fn run(file: &Path, arguments: &[String], json: bool) -> Result<()> {
    let Written { types, unsure, variables } = proposing::write(file, arguments)?;
    if json {
        return print(json!({ "file": file, "types": types, "unsure": unsure, "variables": variables }));
    }
    let line = |start: &str, list: &[String]| {
        if list.is_empty() { String::new() } else { format!("{start} {}.\n", list.join(", ")) }
    };
    print(format!(
        "Wrote {}.\n{}{}{}Read it, then run `morhub check` and `morhub plan`.",
        file.display(),
        line("It syncs", &types),
        line("Unsure, and so commented out:", &unsure),
        line("Put each password, as it stands in the URL, into the environment:", &variables)
    ))
}
