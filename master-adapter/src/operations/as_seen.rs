//! Refuses a merge or an unmerge that was decided on a view of the records which no longer holds.

use crate::Result;
use crate::command::Named;
use crate::ingest::intake::Intake;
use crate::ingest::merging::{self, Outcome};
use crate::ingest::splittable;
use crate::operations::answers::no_such_problem;
use crate::rules::record::Record;
use crate::rules::regrouping::How;
use morhub_schemas::NativeId;
use morhub_xref::{Cause, Split, part_of_row};

impl Named {
    fn text(&self) -> String {
        match &self.row {
            Some((system, row)) => format!("{system}:{row}"),
            None => self.record.to_string(),
        }
    }

    fn is_older_than(&self, record: &Record) -> bool {
        self.version.zip(record.regrouped).is_some_and(|(seen, last)| seen < last.version)
    }

    /// Why merging `whole`, which is what the name stands for now, may do more than was meant.
    fn doubt_about_merging(&self, whole: &Record) -> Option<&'static str> {
        let came_by_merge = |(system, row): &(String, NativeId)| match part_of_row(&whole.parts, system, row)
        {
            Some(part) => part.cause == Cause::Person,
            // Nothing tells which part a deleted row was of.
            None => !whole.parts.is_empty() && !whole.links.rows_in(system).contains(row),
        };
        if whole.id != self.record || (self.version.is_none() && self.row.as_ref().is_some_and(came_by_merge))
        {
            Some("has been merged into another record")
        } else if self.is_older_than(whole) {
            Some("has been merged or split since it was shown")
        } else if self.version.is_none() && whole.was_last(How::Answer) {
            Some("has been merged with another record, in answer to its `duplicate` problem")
        } else {
            None
        }
    }

    /// Why splitting `whole` may take out something else than was meant.
    fn doubt_about_splitting(&self, whole: &Record) -> Option<&'static str> {
        let names_a_part = match &self.row {
            Some((system, row)) => part_of_row(&whole.parts, system, row).is_some(),
            None => whole.id != self.record,
        };
        if whole.id == self.record && self.is_older_than(whole) {
            Some("has been merged or split since it was shown")
        } else if self.version.is_none() && !names_a_part && whole.was_last(How::Split) {
            Some("has been split already")
        } else {
            None
        }
    }
}

/// The record that a name stands for now.
fn meant_by(intake: &Intake, named: &Named) -> Result<Result<Record, String>> {
    let Some(whole) = intake.store.records().survivor(named.record)? else {
        return Ok(Err("there is no such record".into()));
    };
    if let Some((system, row)) = &named.row
        && intake.store.links().last(system, &whole.type_name, row)? != Some(named.record)
    {
        return Ok(Err(format!("{} has just been merged or split; look at it again", named.text())));
    }
    Ok(Ok(whole))
}

/// `problem` is the one that the merge answers.
pub fn merge_as_seen(intake: &mut Intake, whole: &Named, part: &Named, problem: Option<i64>) -> Outcome {
    if let Some(id) = problem
        && intake.store.problems().find(id)?.is_none()
    {
        return Ok(Err(no_such_problem(id)));
    }
    let (one, other) = match (meant_by(intake, whole)?, meant_by(intake, part)?) {
        (Ok(one), Ok(other)) => (one, other),
        (Err(reason), _) | (_, Err(reason)) => return Ok(Err(reason)),
    };
    for (named, record) in [(whole, &one), (part, &other)] {
        if one.id != other.id
            && let Some(doubt) = named.doubt_about_merging(record)
        {
            return Ok(Err(format!(
                "{} {doubt}, so nothing was merged; look at it again, and to merge all of it, name it as {}@v{}",
                named.text(),
                record.id,
                record.version.number
            )));
        }
    }
    merging::merge(intake, one.id, other.id)
}

pub fn unmerge_as_seen(intake: &mut Intake, named: &Named) -> Outcome {
    let whole = match meant_by(intake, named)? {
        Ok(whole) => whole,
        Err(reason) => return Ok(Err(reason)),
    };
    if let Some(doubt) = named.doubt_about_splitting(&whole) {
        let name = named.text();
        let version = whole.version.number;
        return Ok(Err(format!(
            "{name} {doubt}, so nothing was done; look at it again, and to split it further, name it as \
             {name}@v{version}"
        )));
    }
    let split = match named.row.clone() {
        Some((system, row)) => Split::Row(system, row),
        None => Split::Record(named.record),
    };
    if let Some(reason) = splittable::why_not_split(intake, &whole, &split)? {
        return Ok(Err(reason));
    }
    merging::unmerge(intake, whole.id, split)
}
