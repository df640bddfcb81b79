//! What morhub has lately written to each row, kept as facts in the adapter's file. Reads are judged by it.

pub mod lag;
pub mod rereads;
pub mod undoing;

use crate::Result;
use crate::connectors::mirror::{Local, document};
use crate::connectors::rest::report::Report;
use crate::mapping::Table;
use lag::{Columns, Moment, Precondition, Recent};
use morhub_schemas::{Digest, NativeId, Timestamp, Value};
use undoing::LastWrite;

/// For this long after a write, a listing that differs from the copy is checked by the row's own GET.
const LISTING_LAG_MILLIS: i64 = 600_000;

/// These begin the names of a row's facts: when it was last written, its [`Recent`], and its [`LastWrite`].
const WRITTEN: &str = "written";
const RECENT: &str = "recent";
const LAST_WRITE: &str = "replaced";

/// The name of a fact about a row. It does not show the key, since the fact may outlast an erased row.
pub fn row_fact(kind: &str, table: &Table, id: &NativeId) -> String {
    format!("{kind} {}", Digest::wide(&table.entry_name(id)))
}

/// The values in a row's mapped columns, without its key.
pub fn columns(table: &Table, row: &Value) -> Columns {
    let watched = &table.columns[table.key_len..table.watched_len];
    let value = |name: &str| document::pick(row, name).cloned().unwrap_or_default();
    watched.iter().map(|column| (column.name.clone(), value(&column.name))).collect()
}

pub fn is_lately_written(table: &Table, id: &NativeId, local: &mut Local) -> Result<bool> {
    Ok(local.recall::<Timestamp>(&row_fact(WRITTEN, table, id))?.is_some())
}

pub fn recent_of(table: &Table, id: &NativeId, local: &mut Local) -> Result<Recent> {
    Ok(local.recall(&row_fact(RECENT, table, id))?.unwrap_or_default())
}

pub fn store_recent(table: &Table, id: &NativeId, recent: &Recent, local: &mut Local) -> Result<()> {
    local.remember(&row_fact(RECENT, table, id), recent)
}

/// Notes a write to a row, which `note` is given the time of.
pub fn note_write(
    table: &Table,
    id: &NativeId,
    local: &mut Local,
    note: impl FnOnce(&mut Recent, Timestamp),
) -> Result<()> {
    let now = Timestamp::now();
    let mut recent = recent_of(table, id, local)?;
    note(&mut recent, now);
    store_recent(table, id, &recent, local)?;
    local.remember(&row_fact(WRITTEN, table, id), &now)
}

/// Puts a row that morhub has created into the copy.
pub fn note_created(table: &Table, id: &NativeId, row: &Value, local: &mut Local) -> Result<()> {
    note_write(table, id, local, |recent, now| recent.note_create(now))?;
    LastWrite::Create.note(table, id, local)?;
    rereads::end(table, id, local)?;
    local.put(table, id, Some(row))
}

/// An update that the API has accepted.
pub struct Update<'a> {
    /// The row as it is taken to be now.
    pub row: &'a Value,
    /// The columns that were sent.
    pub columns: &'a [String],
    pub precondition: Precondition,
}

/// Puts an updated row into the copy, and has it read until the update shows.
pub fn note_updated(
    table: &Table,
    id: &NativeId,
    update: Update,
    local: &mut Local,
    report: &mut Report,
) -> Result<()> {
    let before = columns_in_copy(table, id, local)?;
    let after = columns(table, update.row);
    note_write(table, id, local, |recent, now| {
        recent.note_update(&before, &after, update.columns, now);
        recent.note_precondition(update.precondition);
    })?;
    LastWrite::update(&before, &after).note(table, id, local)?;
    rereads::restart(table, id, local, report)?;
    local.put(table, id, Some(update.row))
}

/// Takes a row out of the copy, once a read has shown that morhub's delete has happened.
pub fn note_deleted(table: &Table, id: &NativeId, local: &mut Local) -> Result<()> {
    let last = columns_in_copy(table, id, local)?;
    note_write(table, id, local, |recent, now| recent.note_delete(&last, now))?;
    LastWrite::delete(&last).note(table, id, local)?;
    rereads::end(table, id, local)?;
    local.put(table, id, None)
}

fn columns_in_copy(table: &Table, id: &NativeId, local: &mut Local) -> Result<Columns> {
    Ok(local.document(table, id)?.map(|row| columns(table, &row)).unwrap_or_default())
}

/// Drops the facts that can no longer bear on any read.
pub fn forget_the_past(moment: Moment, local: &mut Local) -> Result<()> {
    for (name, time) in local.recall_all::<Timestamp>(&format!("{WRITTEN} "))? {
        if moment.asked.is_due(time, LISTING_LAG_MILLIS.max(moment.lag)) {
            local.forget(&format!("{WRITTEN} {name}"))?;
            local.forget(&format!("{LAST_WRITE} {name}"))?;
        }
    }
    for (name, recent) in local.recall_all::<Recent>(&format!("{RECENT} "))? {
        if recent.is_spent(moment) {
            local.forget(&format!("{RECENT} {name}"))?;
        }
    }
    Ok(())
}
