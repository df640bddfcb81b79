//! `submit`: sends the Request Updates in a file, and prints each Result.

use super::Outcome;
use crate::cli::output::print;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::service::submitting;
use morhub_schemas::{Status, to_json};
use std::path::Path;
use std::{fs, io};

pub fn run(project: &Project, file: &Path) -> Result<Outcome> {
    let text =
        if file == Path::new("-") { io::read_to_string(io::stdin()) } else { fs::read_to_string(file) };
    let text = text.map_err(|error| {
        let remedy = if error.kind() == io::ErrorKind::InvalidData { "; save it as UTF-8" } else { "" };
        Failure::Usage(format!("{}: {error}{remedy}", file.display()))
    })?;
    let mut rejected = false;
    submitting::submit(project, &text, |result| {
        rejected |= result.status == Status::Rejected;
        print(to_json(&result))
    })?;
    Ok(Outcome::of(rejected))
}
