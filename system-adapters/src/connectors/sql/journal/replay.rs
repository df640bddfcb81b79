//! Rebuilds the index from the segments.

use super::head::{HEAD, Head, damaged, name_before, segment_name, segment_number};
use super::index::Index;
use super::segment::{Change, Item, Segment};
use crate::Result;
use crate::connector::{Entries, Entry, StateTable, Which};

/// How many segments are read at a time.
const PAGE: usize = 64;

pub fn rebuild(rows: &mut dyn Entries, table: StateTable, head: Head, index: &mut Index) -> Result<()> {
    index.clear()?;
    let mut segments = 0;
    let mut after = HEAD.to_owned();
    while after < name_before(head.next) {
        let page = rows.read_entries(table, Which::AfterName(&after, PAGE))?;
        let Some(last) = page.last() else { break };
        after.clone_from(&last.name);
        for row in page {
            let Some(number) = segment_number(&row.name).filter(|number| *number < head.next) else {
                continue;
            };
            let segment = unpack(table, &row)?;
            index.put_segment(number, &segment.outline(), row.body.len())?;
            for item in segment.items {
                replay(index, item)?;
            }
            segments += 1;
        }
    }
    let entries = index.count_entries()?;
    if (segments, entries) != (head.segments, head.entries) {
        let cause = format!(
            "it has {segments} segments with {entries} entries, and should have {} with {}",
            head.segments, head.entries
        );
        return Err(damaged(table, cause));
    }
    index.put_head(head)?;
    index.commit()
}

/// A segment that the index knows of.
pub fn read_segment(rows: &mut dyn Entries, table: StateTable, number: i64) -> Result<Segment> {
    let name = segment_name(number);
    match rows.read_entries(table, Which::Named(std::slice::from_ref(&name)))?.pop() {
        Some(row) => unpack(table, &row),
        None => Err(damaged(table, format!("its row {name} is missing"))),
    }
}

fn unpack(table: StateTable, row: &Entry) -> Result<Segment> {
    Segment::unpack(&row.body).map_err(|cause| damaged(table, format!("its row {}: {cause}", row.name)))
}

/// Compaction may have dropped the segment with the body that a patch was made for. A later snapshot or removal then
/// has the last word on that entry, so it does not matter what becomes of the patch.
fn replay(index: &mut Index, Item { name, change }: Item) -> Result<()> {
    match change {
        Change::Put { tag, body } => {
            let found = index.find(&name)?;
            index.put(found.as_ref(), &name, &tag, &body)
        }
        Change::Patch(patch) => {
            let Some(found) = index.find(&name)? else { return Ok(()) };
            let Some(body) = patch.apply(&found.body) else { return Ok(()) };
            index.put(Some(&found), &name, &found.tag, &body)
        }
        Change::Remove => index.delete(&name).map(drop),
    }
}
