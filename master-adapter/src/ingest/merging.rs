//! Joins two records, and splits one out again. Every row stays linked.

use crate::Result;
use crate::command::Split;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::{following, tree};
use crate::rules::claim::{Claim, Claims};
use crate::rules::ledger::Opening;
use crate::rules::record::Record;
use crate::rules::regrouping::How;
use crate::rules::withdrawal::{Stated, standing, winners, withdraw};
use crate::rules::{absence, ledger, quantity};
use crate::store::Subject;
use morhub_schemas::wire::Place;
use morhub_schemas::{DELETED, MASTER, RecordId, slot};
use morhub_xref::{Cause, Links, Part, part_of_row};

/// The ID of the record that has come of it, or why it was refused.
pub type Outcome = Result<Result<RecordId, String>>;

/// A merge that the references have yet to follow.
pub struct Joined {
    pub type_name: String,
    pub whole: RecordId,
    pub part: RecordId,
}

/// The part that a split means. A row that was never merged, only matched, becomes a `fresh` one.
pub fn choose_part(whole: &Record, split: &Split, fresh: RecordId) -> Result<Part, String> {
    let named = match split {
        Split::Record(id) => whole.parts.iter().find(|part| part.includes(Some(*id))),
        Split::Row(system, row) => part_of_row(&whole.parts, system, row),
    };
    match (named, &whole.parts[..], split) {
        (Some(part), ..) | (None, [part], _) => Ok(part.clone()),
        (None, [_, _, ..], _) => {
            let ids = Vec::from_iter(whole.parts.iter().map(|part| part.id.to_string())).join(", ");
            Err(format!("several records were merged into it; name one of them ({ids}), or one of its rows"))
        }
        (None, [], Split::Row(system, row))
            if whole.links.rows_in(system).contains(row) && whole.links.all().len() > 1 =>
        {
            let mut rows = Links::default();
            rows.open(system, row);
            Ok(Part::new(fresh, &[], rows))
        }
        (None, [], _) => {
            Err("nothing was merged into it; to split out a row that was matched with others, name that row"
                .into())
        }
    }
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
    if whole.id == part.id {
        return Ok(Err("both are the same record already".into()));
    } else if !whole.is_alive() || !part.is_alive() || whole.type_name != part.type_name {
        return Ok(Err("only records of one type that are not deleted can be merged".into()));
    } else if !whole.reservations.is_empty() || !part.reservations.is_empty() {
        return Ok(Err("one of them has reservations; merge once they are used or freed".into()));
    } else if tree::is_under(intake, whole.id, part.id)? || tree::is_under(intake, part.id, whole.id)? {
        return Ok(Err("one of them is under the other in a tree; move it out first".into()));
    }
    let mut whole = intake.draft_of(whole);
    let mut part = intake.draft_of(part);
    let id = whole.record.id;
    let type_name = whole.record.type_name.clone();
    let mut joining =
        Part { cause, ..Part::new(part.record.id, &part.record.parts, part.record.links.clone()) };
    absence::adopt_absences(&mut whole.record, &part.record, &mut joining);
    let own_parts = part.record.parts.clone();
    let was_doubted = end_doubt(intake, &whole.record)?;
    end_doubt(intake, &part.record)?;
    if cause == Cause::Person {
        whole.record.regroup(if was_doubted { How::Answer } else { How::Merge });
    }
    move_rows(intake, &joining.rows, &mut part, &mut whole)?;
    let rules = intake.rules(&type_name);
    let brought = |(name, claim): (&String, &Claim)| {
        // A total is no one system's edit, and must not go with an undo of that.
        let system = if rules.declared.is_sum(name) { MASTER } else { &claim.system }.to_owned();
        (name.clone(), Claim { via: Some(joining.id), add: None, system, ..claim.clone() })
    };
    let counts = |(name, claim): &(&String, &Claim)| {
        **claim != Claim::blank()
            && !slot::is_reserved(name)
            && ledger::violation(&whole.record, rules, name, claim, Opening::Implied).is_none()
    };
    let claims = part.record.values().filter(counts).map(brought).collect();
    quantity::inherit_tallies(&mut whole.record, &part.record.tallies);
    whole.record.parts.push(joining.clone());
    whole.record.parked.append(&mut part.record.parked);
    // Its rows have changed, which subscribers must hear of even if its values have not.
    whole.record.version.hash.clear();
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
    match choose_part(&whole, &split, RecordId::new(intake.world)) {
        Ok(leaving) => Ok(Ok(split_off(intake, whole, leaving)?)),
        Err(reason) => Ok(Err(reason)),
    }
}

/// Makes a record of `leaving`. If no record has its ID yet, it is one row that was only matched.
pub fn split_off(intake: &mut Intake, whole: Record, leaving: Part) -> Result<RecordId> {
    let id = whole.id;
    let type_name = whole.type_name.clone();
    let entries = intake.store.log().entries(&whole)?;
    let former = intake.store.records().find(leaving.id)?;
    let matched_in = leaving.rows.all().pop().map(|(system, _)| system).filter(|_| former.is_none());
    let is_its = |claim: &Claim| {
        matched_in.as_ref().map_or(leaving.includes(claim.via), |system| claim.system == *system)
    };
    // A row that was only matched has no total of its own to go back to.
    let is_shared = |name: &str| matched_in.is_some() && intake.rules(&type_name).declared.is_sum(name);
    let (gone, kept): (Vec<Stated>, Vec<Stated>) = standing(&entries)
        .into_iter()
        .partition(|(_, name, claim)| is_its(claim) && !slot::is_reserved(name) && !is_shared(name));

    let mut part = intake.draft_of(former.unwrap_or_else(|| Record::new(leaving.id, &type_name)));
    let mut claims = winners(intake.rules(&type_name), &gone);
    let totals = whole.values().filter(|(name, _)| is_shared(name));
    claims.extend(
        totals.map(|(name, claim)| (name.clone(), Claim { system: MASTER.to_owned(), ..claim.clone() })),
    );
    claims.values_mut().for_each(|claim| (claim.via, claim.add) = (None, None));
    quantity::inherit_tallies(&mut part.record, &whole.tallies);
    claims.retain(|name, claim| {
        name != DELETED && part.record.winner(name).is_none_or(|own| own.time != claim.time)
    });
    // Its rows have been given the whole's values.
    for (name, _) in
        whole.values().filter(|(name, _)| part.record.winner(name).is_none() && !slot::is_reserved(name))
    {
        claims.entry(name.clone()).or_insert_with(Claim::blank);
    }
    let mut whole = intake.draft_of(whole);
    move_rows(intake, &leaving.rows, &mut whole, &mut part)?;
    for (system, row) in leaving.awaited.all() {
        if absence::pass_absence(&mut whole.record, &system, &row, &mut part.record) {
            intake.store.links().put_closed(&system, &row, &part.record)?;
        }
    }
    whole.record.rivals.retain(|rival| !is_its(&rival.claim));
    whole.record.parts.retain(|other| other.id != leaving.id);
    whole.record.version.hash.clear();
    part.record.merged_into = None;
    part.record.split_from.push(id);
    if matched_in.is_some() {
        part.record.matched_in.clone_from(&matched_in);
    }
    part.record.place(Place::Split { whole: id, matched_in: matched_in.clone() }, intake.world.now());
    part.record.regroup(How::Split);
    whole.record.regroup(How::Split);
    // The part goes first, so that no adapter takes its rows for the whole's any longer.
    intake.amend(part, claims)?;
    intake.save(None, whole, |record, rules, offset, now| {
        withdraw(record, rules, (&gone, &kept), offset, now)
    })?;
    following::mend_references(intake, id)?;
    following::mend_references(intake, leaving.id)?;
    let is_meant = |claim: &Claim| match &matched_in {
        Some(system) => claim.system == *system,
        None => leaving.includes(claim.meant),
    };
    following::follow_split(intake, &type_name, id, leaving.id, &is_meant)?;
    Ok(leaving.id)
}

fn move_rows(intake: &Intake, rows: &Links, from: &mut Draft, to: &mut Draft) -> Result<()> {
    for (system, row) in rows.all() {
        intake.store.links().close(&system, &row, &mut from.record)?;
        intake.store.links().open(&system, &row, &mut to.record)?;
    }
    Ok(())
}
