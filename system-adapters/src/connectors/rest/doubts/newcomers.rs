//! When the adapter's file has come back from a backup, morhub may have created rows and forgotten that. So the rows
//! that the next listing brings are **newcomers**, and a create that is like one of them is not sent.

use super::comparison::{Comparison, Identity};
use crate::Result;
use crate::connectors::mirror::Local;
use crate::connectors::rest::history::row_fact;
use crate::mapping::Table;
use morhub_schemas::wire::MAX_AHEAD_MILLIS;
use morhub_schemas::{NativeId, RecordId, Timestamp, Value};
use serde::{Deserialize, Serialize};

/// Begins the name of the fact that holds a [`Newcomer`].
const NEWCOMER: &str = "unclaimed";
/// A newcomer is remembered for this long, since its record comes back only when the system that made it next runs.
const NEWCOMER_MILLIS: i64 = 86_400_000;

/// A row's type, its ID, and when it was found.
#[derive(Serialize, Deserialize)]
struct Newcomer(String, NativeId, Timestamp);

/// The new rows of the table's next listing are to be newcomers.
pub fn expect(table: &Table, local: &mut Local) -> Result<()> {
    local.remember(&listing_fact(table), &true)
}

/// Whether a row may have come from an earlier create of the same values. One with a match key is linked by that.
fn is_like(row: &Comparison) -> bool {
    row.marker == Identity::Same
        || (!row.is_stranger() && row.match_key != Identity::Same && row.same > row.different)
}

/// Notes a row that the copy does not have, if morhub may have created it and forgotten that.
pub fn note(table: &Table, id: &NativeId, local: &mut Local) -> Result<()> {
    if local.recall::<bool>(&listing_fact(table))?.is_none() {
        return Ok(());
    }
    local.remember(
        &row_fact(NEWCOMER, table, id),
        &Newcomer(table.type_name.clone(), id.clone(), Timestamp::now()),
    )
}

/// After a whole listing, no more rows become newcomers, and the old ones are forgotten.
pub fn end_listing(table: &Table, local: &mut Local) -> Result<()> {
    if local.recall::<bool>(&listing_fact(table))?.is_some() {
        local.forget(&listing_fact(table))?;
    }
    for (name, Newcomer(_, _, found)) in local.recall_all::<Newcomer>(NEWCOMER)? {
        if Timestamp::now().is_due(found, NEWCOMER_MILLIS) {
            local.forget(&format!("{NEWCOMER}{name}"))?;
        }
    }
    Ok(())
}

/// The newcomer that is most like the values of a create, and not older than its record. Each is given once.
pub fn take_like_row(
    table: &Table,
    record: RecordId,
    values: &[(String, Value)],
    local: &mut Local,
) -> Result<Option<NativeId>> {
    let mut nearest: Option<(usize, NativeId)> = None;
    for (_, Newcomer(type_name, id, found)) in local.recall_all::<Newcomer>(NEWCOMER)? {
        if type_name == table.type_name
            && record.time().is_none_or(|made| made.since(found) <= MAX_AHEAD_MILLIS)
            && let Some(row) = local.document(table, &id)?
        {
            let row = Comparison::of(table, values, &row);
            if is_like(&row) && nearest.as_ref().is_none_or(|(least, _)| row.distance() < *least) {
                nearest = Some((row.distance(), id));
            }
        }
    }
    let Some((_, id)) = nearest else { return Ok(None) };
    local.forget(&row_fact(NEWCOMER, table, &id))?;
    Ok(Some(id))
}

/// The name of the fact that says that a table has not been listed since the file came back.
fn listing_fact(table: &Table) -> String {
    format!("put back {}", table.type_name)
}
