//! Repeats the merges and unmerges that a restored store has lost, from what the adapters have noted of them.

use crate::Result;
use crate::ingest::following;
use crate::ingest::intake::Intake;
use crate::ingest::merging::{self, Joined};
use crate::ingest::mismatch::Mismatch;
use crate::rules::claim::Claims;
use crate::rules::record::Record;
use morhub_schemas::RecordId;
use morhub_schemas::wire::{Cause, Place, Placement};
use morhub_xref::{Split, part_of_row};

pub fn place_again(intake: &mut Intake, mut placements: Vec<Placement>) -> Result<()> {
    placements.sort_by_key(|placement| placement.time);
    let mut joins = Vec::new();
    for placement in placements {
        let known = intake.store.records().find(placement.record)?;
        if known.is_some_and(|record| record.erased.is_some() || record.placed_at() >= placement.time) {
            continue;
        }
        let is_done = match &placement.place {
            Place::Merged { whole, cause } => merge_again(intake, &placement, *whole, *cause, &mut joins)?,
            Place::Split { whole, matched_in } => {
                following::follow_joins(intake, std::mem::take(&mut joins))?;
                split_again(intake, &placement, *whole, matched_in.as_deref())?;
                true
            }
        };
        if is_done {
            let mut draft = intake.draft(placement.record)?;
            // A system that has missed the unmerge still names the whole, and this tells where its row belongs.
            if let Place::Split { whole, .. } = placement.place
                && !draft.record.split_from.contains(&whole)
                && intake.store.records().find(whole)?.is_some()
            {
                draft.record.split_from.push(whole);
            }
            draft.record.placement = Some(Box::new(placement));
            intake.put(draft)?;
        }
    }
    following::follow_joins(intake, joins)
}

/// Tells whether the record is now a part of `whole`.
fn merge_again(
    intake: &mut Intake,
    placement: &Placement,
    whole: RecordId,
    cause: Cause,
    joins: &mut Vec<Joined>,
) -> Result<bool> {
    let part = placement.record;
    let type_name = &placement.type_name;
    let of_part = intake.store.records().survivor(part)?;
    let of_whole = intake.store.records().survivor(whole)?;
    let mut known = of_part.iter().chain(&of_whole);
    if (of_part.is_none() && of_whole.is_none()) || known.any(|record| !record.is_alive()) {
        return Ok(false);
    }
    if let (Some(of_part), Some(of_whole)) = (&of_part, &of_whole)
        && of_part.id == of_whole.id
    {
        return Ok(of_part.id != part);
    }
    let is_blurred = of_part.is_none() || of_whole.is_none();
    if of_part.is_some_and(|record| record.id != part) {
        following::follow_joins(intake, std::mem::take(joins))?;
        set_apart(intake, part)?;
    }
    make_if_missing(intake, part, type_name)?;
    make_if_missing(intake, whole, type_name)?;
    let Ok(joined) = merging::join(intake, whole, part, cause)? else { return Ok(false) };
    let mut draft = intake.draft(joined.whole)?;
    if let Some(newest) = draft.record.parts.last_mut() {
        newest.is_blurred = is_blurred;
    }
    intake.put(draft)?;
    joins.push(joined);
    Ok(true)
}

fn split_again(
    intake: &mut Intake,
    placement: &Placement,
    whole: RecordId,
    matched_in: Option<&str>,
) -> Result<()> {
    let part = placement.record;
    if intake.store.records().find(part)?.is_some() {
        return set_apart(intake, part);
    }
    if let Some(system) = matched_in
        && let Some(record) = intake.store.records().survivor(whole)?
        && let Some(row) =
            record.links.rows_in(system).iter().find(|row| part_of_row(&record.parts, system, row).is_none())
    {
        Mismatch { whole, part, system: system.to_owned(), row: row.clone() }.repeat(intake)?;
    }
    // Without a record of its own, its row would be matched with the other again.
    make_if_missing(intake, part, &placement.type_name)
}

/// Splits a record out of all that it has been merged into, unless that is deleted.
pub fn set_apart(intake: &mut Intake, id: RecordId) -> Result<()> {
    while intake.store.records().get(id)?.merged_into.is_some() {
        if merging::unmerge(intake, id, Split::Record(id))?.is_err() {
            break;
        }
    }
    Ok(())
}

/// A record that is newer than the backup gets its values from the rows that are about to be restated.
fn make_if_missing(intake: &mut Intake, id: RecordId, type_name: &str) -> Result<()> {
    if intake.store.records().find(id)?.is_some() {
        return Ok(());
    }
    intake.amend(intake.draft_of(Record::new(id, type_name)), Claims::new())
}
