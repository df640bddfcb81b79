//! Carries out the merges and unmerges that `xref` has planned. Every row stays linked.

use crate::Result;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::{following, tree};
use crate::rules::claim::Claims;
use crate::rules::record::Record;
use crate::rules::regrouping::{Division, How};
use crate::rules::withdrawal::withdraw;
use crate::rules::{absence, quantity, regrouping};
use crate::store::Subject;
use morhub_schemas::RecordId;
use morhub_schemas::wire::Place;
use morhub_xref::{Cause, Leaving, Links, Part, Split, plan_merge, plan_unmerge};

/// The ID of the record that has come of it, or why it was refused.
pub type Outcome = Result<Result<RecordId, String>>;

/// A merge that the references have yet to follow.
pub struct Joined {
    pub type_name: String,
    pub whole: RecordId,
    pub part: RecordId,
}

pub fn merge(intake: &mut Intake, whole: RecordId, part: RecordId) -> Outcome {
    let joined = match join(intake, whole, part, Cause::Person)? {
        Ok(joined) => joined,
        Err(reason) => return Ok(Err(reason)),
    };
    let id = joined.whole;
    following::follow_joins(intake, vec![joined])?;
    Ok(Ok(id))
}

/// Makes one record part of another, or says why not. It leaves the references to [`super::following::follow_joins`].
pub fn join(
    intake: &mut Intake,
    whole: RecordId,
    part: RecordId,
    cause: Cause,
) -> Result<Result<Joined, String>> {
    let (Some(whole), Some(part)) =
        (intake.store.records().survivor(whole)?, intake.store.records().survivor(part)?)
    else {
        return Ok(Err("there is no such record".into()));
    };
    let mut joining = match plan_merge(whole.identity(), part.identity(), cause) {
        Ok(joining) => joining,
        Err(reason) => return Ok(Err(reason)),
    };
    if !whole.reservations.is_empty() || !part.reservations.is_empty() {
        return Ok(Err("one of them has reservations; merge once they are used or freed".into()));
    } else if tree::is_under(intake, whole.id, part.id)? || tree::is_under(intake, part.id, whole.id)? {
        return Ok(Err("one of them is under the other in a tree; move it out first".into()));
    }
    let mut whole = intake.draft_of(whole);
    let mut part = intake.draft_of(part);
    let id = whole.record.id;
    let type_name = whole.record.type_name.clone();

    absence::adopt_absences(&mut whole.record, &part.record, &mut joining);
    let own_parts = part.record.parts.clone();
    let was_doubted = end_doubt(intake, &whole.record)?;
    end_doubt(intake, &part.record)?;
    if cause == Cause::Person {
        whole.record.regroup(if was_doubted { How::Answer } else { How::Merge });
    }
    move_rows(intake, &joining.rows, &mut part, &mut whole)?;
    let claims =
        regrouping::brought(&whole.record, part.record.id, part.record.values(), intake.rules(&type_name));
    quantity::inherit_tallies(&mut whole.record, &part.record.tallies);
    whole.record.parts.push(joining.clone());
    whole.record.parked.append(&mut part.record.parked);
    // Its rows have changed, which subscribers must hear of even if its values have not.
    whole.record.version.is_due = true;
    part.record.merged_into = Some(id);
    part.record.parts = own_parts;
    part.record.place(Place::Merged { whole: id, cause }, intake.world.now());
    intake.amend(whole, claims)?;
    intake.amend(part, Claims::new())?;
    Ok(Ok(Joined { type_name, whole: id, part: joining.id }))
}

/// Takes the `duplicate` problems of a record off the list, and tells whether it had any.
fn end_doubt(intake: &Intake, record: &Record) -> Result<bool> {
    let mut had_any = false;
    for system in record.links.by_system().keys() {
        for (id, _) in intake.store.problems().of(system, &record.type_name, Subject::Matching(record.id))? {
            intake.store.problems().discard(id)?;
            had_any = true;
        }
    }
    Ok(had_any)
}

pub fn unmerge(intake: &mut Intake, whole: RecordId, split: Split) -> Outcome {
    let Some(whole) = intake.store.records().survivor(whole)?.filter(Record::is_alive) else {
        return Ok(Err("the record is deleted".into()));
    };
    match plan_unmerge(whole.identity(), &split, RecordId::new(intake.world)) {
        Ok(leaving) => Ok(Ok(split_off(intake, whole, leaving)?)),
        Err(reason) => Ok(Err(reason)),
    }
}

/// Makes a record of one of `whole`'s parts. If no record has its ID yet, it is one row that was only matched.
pub fn split_off(intake: &mut Intake, whole: Record, leaving: Part) -> Result<RecordId> {
    let whole_id = whole.id;
    let part_id = leaving.id;
    let type_name = whole.type_name.clone();
    let entries = intake.store.log().entries(&whole)?;
    let (part, leaving) = match intake.store.records().find(part_id)? {
        Some(former) => (former, Leaving::merged(leaving)),
        None => (Record::new(part_id, &type_name), Leaving::matched(leaving)),
    };
    let Division { gone, kept, for_part } =
        regrouping::divide(&whole, &part, &leaving, intake.rules(&type_name), &entries);

    let mut part = intake.draft_of(part);
    let mut whole = intake.draft_of(whole);
    move_rows(intake, &leaving.part.rows, &mut whole, &mut part)?;
    for (system, row) in leaving.part.awaited.all() {
        if absence::pass_absence(&mut whole.record, &system, &row, &mut part.record) {
            intake.store.links().put_closed(&system, &row, &part.record)?;
        }
    }
    regrouping::note_split(&mut whole.record, &mut part.record, &leaving, intake.world.now());
    // The part goes first, so that no adapter takes its rows for the whole's any longer.
    intake.amend(part, for_part)?;
    intake
        .save(None, whole, |record, rules, offset, now| withdraw(record, rules, &gone, &kept, offset, now))?;
    following::mend_references(intake, whole_id)?;
    following::mend_references(intake, part_id)?;
    following::follow_split(intake, &type_name, whole_id, &leaving)?;
    Ok(part_id)
}

fn move_rows(intake: &Intake, rows: &Links, from: &mut Draft, to: &mut Draft) -> Result<()> {
    for (system, row) in rows.all() {
        intake.store.links().close(&system, &row, &mut from.record)?;
        intake.store.links().open(&system, &row, &mut to.record)?;
    }
    Ok(())
}
