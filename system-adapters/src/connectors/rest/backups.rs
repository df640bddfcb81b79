//! Noticing that the adapter's file has come back from a backup, or has been moved.

use super::doubts::newcomers;
use super::writes::Intents;
use crate::Result;
use crate::connectors::mirror::Local;
use crate::mapping::Table;
use std::path::Path;
use std::time::SystemTime;

/// The fact that holds when the file was made. A copy of the file was made at another time than this says.
const MADE: &str = "made";

/// Whether the adapter's `file` is a copy, or older than the last write. It says so once.
pub fn notice(file: &Path, intents: &mut Intents, tables: &[Table], local: &mut Local) -> Result<bool> {
    let is_copy = notice_copy(file, local)?;
    let is_older = intents.notice_older_file(local)?;
    if !is_copy && !is_older {
        return Ok(false);
    }
    for table in tables {
        newcomers::expect(table, local)?;
    }
    Ok(true)
}

fn notice_copy(file: &Path, local: &mut Local) -> Result<bool> {
    let noted = local.recall::<SystemTime>(MADE)?;
    let Ok(made) = std::fs::metadata(file).and_then(|file| file.created()) else { return Ok(false) };
    local.remember(MADE, &made)?;
    Ok(noted.is_some_and(|noted| noted != made))
}
