//! Takes what removed entries once held out of the segments, as an erasure needs. It reads only the segments that may
//! name such an entry, and rewrites only those that do.

use super::segment::Change;
use super::writer::Writer;
use crate::Result;
use std::collections::BTreeMap;

/// How many removed entries are looked for at a time.
const MAX_NAMES: usize = 50_000;

/// An item's segment, and its place in that.
type Place = (i64, usize);

pub fn scrub(writer: &mut Writer) -> Result<()> {
    loop {
        let removals = first_removals(writer)?;
        let Some(&(last_segment, _)) = removals.values().max() else { return writer.index.scrub() };
        for (number, first, last) in writer.index.ranges_up_to(last_segment)? {
            if removals.range(first..=last).next().is_some() {
                take_out(writer, number, &removals)?;
            }
        }
    }
}

/// The entries that the oldest segments remove, each with the last place where they do.
fn first_removals(writer: &mut Writer) -> Result<BTreeMap<String, Place>> {
    let mut removals = BTreeMap::new();
    for number in writer.index.segments_with_removals()? {
        if removals.len() >= MAX_NAMES {
            break;
        }
        for (at, item) in writer.read_segment(number)?.items.into_iter().enumerate() {
            if item.change == Change::Remove {
                removals.insert(item.name, (number, at));
            }
        }
    }
    Ok(removals)
}

/// Leaves out of a segment each removal, and all that came before it about its entry.
fn take_out(writer: &mut Writer, number: i64, removals: &BTreeMap<String, Place>) -> Result<()> {
    let mut segment = writer.read_segment(number)?;
    let count = segment.items.len();
    let mut kept = Vec::with_capacity(count);
    for (at, item) in segment.items.into_iter().enumerate() {
        if removals.get(&item.name).is_none_or(|removal| (number, at) > *removal) {
            kept.push(item);
        }
    }
    segment.items = kept;
    if segment.items.is_empty() {
        writer.drop_segments(vec![number])
    } else if segment.items.len() < count {
        writer.store(number, &segment)
    } else {
        Ok(())
    }
}
