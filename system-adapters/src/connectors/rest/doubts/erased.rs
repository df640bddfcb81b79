//! A create in doubt whose record is erased. Its values must go, but its row may yet appear, so a [`Trace`] stays.

use super::trace::{Likeness, Trace};
use crate::Result;
use crate::connector::{Deed, News};
use crate::connectors::mirror::Local;
use crate::connectors::rest::history::columns;
use crate::connectors::rest::report::Report;
use crate::mapping::Table;
use morhub_schemas::{NativeId, RecordId, Timestamp, Value};

/// With the record's ID, the name of the fact that holds a [`Trace`].
const TRACE: &str = "trace ";

/// Replaces the record's doubt, if it has one, by a trace.
pub fn note_erasure(table: &Table, record: RecordId, local: &mut Local) -> Result<()> {
    let Some(doubt) = super::of_record(record, local)? else { return Ok(()) };
    super::forget(record, local)?;
    if doubt.like.is_none() {
        local.remember(&format!("{TRACE}{record}"), &Trace::of(table, record, &doubt))?;
        tracing::warn!(
            "a create of the erased record {record} in {} may yet happen, or have made a row that morhub has not \
             recognised; it looks out for that row, but look there too",
            table.name
        );
    }
    Ok(())
}

/// Tells the engine if a row that is new to the copy has come from the create of a record that is erased by now.
pub fn recognise(
    table: &Table,
    id: &NativeId,
    row: &Value,
    local: &mut Local,
    report: &mut Report,
) -> Result<()> {
    for (name, trace) in local.recall_all::<Trace>(TRACE)? {
        let Ok(record) = name.parse() else { continue };
        if trace.type_name != table.type_name {
            continue;
        }
        match trace.likeness(table, record, id, row, Timestamp::now()) {
            None => continue,
            Some(Likeness::Sure) => {
                report.add_write(table, id, Deed::Insert(record), columns(table, row).into_keys().collect());
            }
            Some(Likeness::Unsure) => report.add_news(table, id, News::LikeErased(record)),
        }
        return local.forget(&format!("{TRACE}{name}"));
    }
    Ok(())
}
