//! Drops the segments that later changes have made useless.
//!
//! A **pass** goes through all entries in the order of their names, and appends them again as snapshots. Once it has
//! ended, no segment from before it is needed. It moves on a little with each change, so no transaction has much of it
//! to do, an idle adapter does none, and edits to scattered rows cost no more than those to neighbours.

use super::segment::{Item, Kind};
use super::writer::Writer;
use crate::Result;
use crate::connector::{StateTable, Which};

/// How many entries are put into a snapshot at a time.
const PAGE: usize = 500;
/// An entry, in the unit of [`super::head::Head::debt`].
const ENTRY: i64 = 16;
/// A segment's row takes as much room as the changes to this many entries.
const ROW_COST: i64 = 3;

/// How far the pass must move on for one batch of changes, which have replaced or removed so many entries. A faster pace
/// keeps the journal smaller, and takes more time.
pub fn debt_for(table: StateTable, outdated: usize) -> i64 {
    // Marks are soon all removed, and all segments go with the last.
    let pace = if table == StateTable::Marks { ENTRY / 8 } else { ENTRY };
    (outdated as i64 + ROW_COST) * pace
}

pub fn catch_up(writer: &mut Writer) -> Result<()> {
    while writer.head.debt >= PAGE as i64 * ENTRY && writer.head.entries > 0 {
        writer.head.debt -= PAGE as i64 * ENTRY;
        advance(writer)?;
    }
    Ok(())
}

fn advance(writer: &mut Writer) -> Result<()> {
    let start = *writer.head.pass_start.get_or_insert(writer.head.next);
    let after = writer.index.last_in_snapshots(start)?.unwrap_or_default();
    let entries = writer.index.read(Which::AfterName(&after, PAGE))?;
    let last_of_full_page = entries.get(PAGE - 1).map(|entry| entry.name.clone());
    writer.append(Kind::Snapshot, entries.into_iter().map(Item::put).collect())?;
    let useless = match last_of_full_page {
        // A removal stays until the pass has ended, or the entry would come back from an older segment.
        Some(last) => writer.index.segments_within(start, &last)?,
        None => {
            writer.head.pass_start = None;
            writer.index.segments_before(start)?
        }
    };
    writer.drop_segments(useless)
}
