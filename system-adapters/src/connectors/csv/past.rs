//! Tells an old export that has been given a new date, as by `cp` or a restore, from a new one.

use super::read::Sheet;
use crate::Result;
use crate::connectors::mirror::{Local, document};
use crate::mapping::Table;
use morhub_schemas::{Digest, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// How many of the files that have been read are recognised again.
const REMEMBERED: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Export {
    name: PathBuf,
    content: Digest,
}

/// What reading a file would do to the copy.
#[derive(Default)]
struct Effect {
    rows_in_copy: usize,
    /// How many rows it would change or delete.
    rows: usize,
    /// How many of them it would give an earlier `modified`.
    older_rows: usize,
    newest_in_copy: Option<Timestamp>,
}

fn modified(table: &Table, row: &Value) -> Option<Timestamp> {
    table.time_in(table.modified?, &document::row(table, row))
}

fn effect(table: &Table, sheet: &Sheet, local: &mut Local) -> Result<Effect> {
    let mut effect = Effect::default();
    local.each(&table.type_name, |id, old| {
        effect.rows_in_copy += 1;
        let old_time = modified(table, &old);
        effect.newest_in_copy = effect.newest_in_copy.max(old_time);
        if !sheet.rows.contains_key(&id) {
            effect.rows += 1;
            return Ok(());
        }
        let new = sheet.document(table, &id);
        if document::row(table, &new) != document::row(table, &old) {
            effect.rows += 1;
            if modified(table, &new).is_some_and(|time| Some(time) < old_time) {
                effect.older_rows += 1;
            }
        }
        Ok(())
    })?;
    Ok(effect)
}

/// Whether a file changes more rows than the brake lets through unasked.
fn is_far_reaching(table: &Table, effect: &Effect) -> bool {
    table.map.brake.is_some_and(|brake| brake.is_exceeded(effect.rows as i64, effect.rows_in_copy as i64))
}

/// Notes a file as read, or says why it is an old one.
pub fn admit(
    table: &Table,
    name: &Path,
    bytes: &[u8],
    sheet: &Sheet,
    local: &mut Local,
) -> Result<Result<(), String>> {
    let fact = format!("exports {}", table.type_name);
    let mut exports: Vec<Export> = local.recall(&fact)?.unwrap_or_default();
    let export = Export { name: name.to_owned(), content: Digest::of_bytes(bytes) };
    let last = exports.last();
    let is_last = last.is_some_and(|last| last.content == export.content);
    let same = exports.iter().rfind(|earlier| !is_last && earlier.content == export.content);
    if same.is_some() || table.modified.is_some() {
        let effect = effect(table, sheet, local)?;
        // Edits that are taken back give an earlier file again too, but not under a name that has been left behind.
        if let Some(same) = same {
            let had_name =
                exports.iter().any(|earlier| earlier.content == export.content && earlier.name == name);
            let has_old_name = had_name && last.is_some_and(|last| last.name != name);
            let has_new_name = exports.iter().all(|earlier| earlier.name != name);
            if (has_old_name && effect.rows > 0) || (!has_new_name && is_far_reaching(table, &effect)) {
                return Ok(Err(format!(
                    "it is the same as an earlier {}, and would take back what has changed since in {} of the rows; \
                     if that is meant, add an empty line at its end",
                    same.name.display(),
                    effect.rows
                )));
            }
            if effect.rows > 0 {
                tracing::warn!(
                    "{} is the same as an earlier {}, and takes back what has changed since in {} of the rows; if it is \
                     an old export, put a new one in its place",
                    name.display(),
                    same.name.display(),
                    effect.rows
                );
            }
        }
        let newest_in_file =
            || sheet.rows.keys().filter_map(|id| modified(table, &sheet.document(table, id))).max();
        if effect.older_rows > 0 && newest_in_file() < effect.newest_in_copy {
            return Ok(Err(format!(
                "by its `modified` column it is older than the file read before it, and would take back what has \
                 changed since in {} of the rows; if that is meant, give any row the present time",
                effect.rows
            )));
        }
    }
    exports.retain(|earlier| earlier.content != export.content || earlier.name != export.name);
    exports.push(export);
    let forgotten = exports.len().saturating_sub(REMEMBERED);
    local.remember(&fact, &&exports[forgotten..])?;
    Ok(Ok(()))
}
