//! Keeps what a command writes from taking the place of a file that the hub uses.

use super::Place;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::project::address::real;
use morhub_schemas::config::Access;
use morhub_schemas::config::Scheme;
use std::path::Path;

/// What SQLite and morhub add to a database's name for the files beside it.
const COMPANIONS: [&str; 6] = ["", "-wal", "-shm", "-journal", ".lock", ".home"];

fn is_part_of(file: &Path, database: &Path) -> bool {
    COMPANIONS.iter().any(|ending| {
        let mut name = real(database).into_os_string();
        name.push(ending);
        name == file.as_os_str()
    })
}

/// Whether a CSV system with this folder and `path` takes the file for its table.
fn is_table(file: &Path, folder: &Path, pattern: &str) -> bool {
    let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
    let name = file.strip_prefix(real(folder)).ok();
    let pattern = glob::Pattern::new(pattern).ok();
    name.zip(pattern).is_some_and(|(name, pattern)| pattern.matches_path_with(name, options))
}

impl Project {
    pub fn check_output(&self, file: &Path) -> Result<()> {
        match self.use_of(&real(file))? {
            Some(what) => Err(Failure::Usage(format!(
                "{} is {what}, and not a backup or an export; name another file",
                file.display()
            ))),
            None => Ok(()),
        }
    }

    fn use_of(&self, file: &Path) -> Result<Option<String>> {
        if file == real(&self.file) {
            return Ok(Some("the configuration".into()));
        } else if matches!(self.place()?, Place::File(store) if is_part_of(file, &store)) {
            return Ok(Some("a file of the master store".into()));
        }
        for name in ["token", crate::project::search::FILE] {
            if is_part_of(file, &self.own_file(name)?) {
                return Ok(Some("one of morhub's own files".into()));
            }
        }
        for (name, system) in &self.config.systems {
            // Its secrets may be on another host, and then so are its files.
            let url = self.system_url(name).unwrap_or_default();
            let path = self.folder.join(url.split_once("://").map_or("", |(_, path)| path));
            let is_its = match system.access {
                Access::Database => Scheme::sqlite_path(&url).is_some() && is_part_of(file, &path),
                Access::Csv(_) => system.maps.values().any(|map| is_table(file, &path, &map.table)),
                Access::Rest(_) => false,
            };
            let state = self.state_file(name);
            let is_adapters = is_part_of(file, &state) || is_part_of(file, &state.with_extension("intents"));
            if is_its || is_adapters || file == real(&self.saved_file(name)) {
                return Ok(Some(format!("a file of system {name}")));
            }
        }
        Ok(None)
    }
}
