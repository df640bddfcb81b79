//! Finding a table's file in the folder, and telling one version of a file from another.

use crate::mapping::{Medium, Table};
use morhub_schemas::config::Files;
use morhub_schemas::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub struct Directory {
    pub path: PathBuf,
    pub files: Files,
}

/// While this stays the same, a file need not be read or written again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub name: PathBuf,
    pub bytes: u64,
    pub modified: SystemTime,
    /// A hash of the settings by which the file is read.
    reading: Digest,
}

impl FileVersion {
    pub fn time(&self) -> Timestamp {
        Timestamp(self.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
    }
}

impl Directory {
    pub fn version(&self, table: &Table, name: PathBuf, facts: &Metadata) -> Option<FileVersion> {
        let Files { encoding, decimal } = &self.files;
        // A file that was written without the BOM is written again.
        let bom = if table.medium == Medium::Export && encoding.has_bom() { " with BOM" } else { "" };
        let reading =
            Digest::of(&(table.fingerprint, &table.map.modified, [encoding.name(), bom].concat(), decimal));
        Some(FileVersion { name, bytes: facts.len(), modified: facts.modified().ok()?, reading })
    }

    /// The newest of the files that match the map's pattern.
    pub fn newest(&self, table: &Table) -> Option<FileVersion> {
        let pattern = format!("{}/{}", glob::Pattern::escape(&self.path.to_string_lossy()), table.name);
        let options = glob::MatchOptions {
            case_sensitive: false,
            require_literal_leading_dot: true,
            ..Default::default()
        };
        let version = |file: PathBuf| {
            let facts = fs::metadata(&file).ok().filter(Metadata::is_file)?;
            self.version(table, file.strip_prefix(&self.path).ok()?.to_owned(), &facts)
        };
        // Excel keeps a lock file beside each that it has open.
        let files = glob::glob_with(&pattern, options)
            .ok()?
            .flatten()
            .filter_map(version)
            .filter(|one| !one.name.to_string_lossy().starts_with("~$"));
        files.max_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)))
    }
}

/// Whether a process that this one may look at has the file open for writing.
pub fn is_being_written(file: &Path) -> bool {
    let Ok(file) = file.canonicalize() else { return false };
    let Ok(descriptors) = glob::glob("/proc/[0-9]*/fd/*") else { return false };
    let is_writer =
        |link: &PathBuf| fs::symlink_metadata(link).is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    descriptors
        .flatten()
        .any(|link| fs::read_link(&link).is_ok_and(|target| target == file) && is_writer(&link))
}
