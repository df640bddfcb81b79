//! Decides what to write to a row whose fields are stale, and what stands in the way of the rest. Pure.

use crate::apply::parents::Parents;
use crate::apply::sets::SetWrite;
use crate::apply::stale::Stale;
use crate::apply::{parent_of, unaccounted};
use crate::connector::Refusal;
use crate::mapping::{Cells, Field, Row, Table};
use crate::state::Shadow;
use morhub_schemas::wire::{FeedRecord, Winner};
use morhub_schemas::{NativeId, ProblemKind, RecordId};
use std::borrow::Cow;

/// The write of one field.
pub(super) struct Part<'a> {
    pub field: &'a Field,
    /// What a quantity is to show, where that is not the master's value.
    pub total: Option<Winner>,
    pub cells: Cells,
    pub points_at: Option<NativeId>,
    pub set: Option<Box<SetWrite<'a>>>,
    /// Set once the database has refused it.
    pub refusal: Option<Refusal>,
}

pub(super) enum Plan<'a> {
    Write(Part<'a>),
    /// The field refers to this record, which has no row here.
    Orphaned(RecordId),
    /// What it holds is [`crate::state::Unaccounted`], so a person is asked this first.
    Ask(ProblemKind, String),
    /// Why its columns cannot take the value.
    Unfit(String),
}

/// A question is noted in the shadow, so that its answer can be told from one to an earlier question.
pub(super) fn plan_field<'a>(
    table: &Table,
    row: &Row,
    shadow: &mut Shadow,
    record: &FeedRecord,
    Stale { field, total, .. }: Stale<'a>,
    parents: &Parents,
) -> Plan<'a> {
    let parent = match parent_of(record, field) {
        Some(parent) if parents.get(&parent).is_none() => return Plan::Orphaned(parent),
        Some(parent) => parents.get(&parent),
        None => None,
    };
    let mut record = Cow::Borrowed(record);
    if let Some(total) = &total {
        record.to_mut().properties.insert(field.property.clone(), total.clone());
    }
    let known = shadow.field(&field.property);
    if let Some((kind, question)) = unaccounted::question_before_write(table, row, field, known, &record) {
        return Plan::Ask(kind, question);
    }
    match table.write(field, &record, parent.map(|(_, key)| key)) {
        Ok(cells) => {
            let points_at = parent.map(|(id, _)| id.clone());
            Plan::Write(Part { field, total, cells, points_at, set: None, refusal: None })
        }
        Err(cause) => Plan::Unfit(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::{people, person};
    use crate::state::{Source, Unaccounted};
    use morhub_schemas::{Timestamp, json};

    #[test]
    fn a_stale_field_is_written_unless_its_value_may_be_a_newer_edit() {
        let table = people();
        let row = person(&table, "ann@x.no Ann Oslo");
        let city = table.fields.iter().find(|field| field.property == "city").unwrap();
        let found_at = |time| {
            Some(Box::new(Unaccounted {
                source: Source::ForgottenWrite,
                found: Timestamp(time),
                is_withheld: false,
                asked: None,
            }))
        };
        for (case, unaccounted, expected) in [
            ("a value that morhub knows of", None, "write"),
            ("one that turned up before the record's was set", found_at(150), "write"),
            ("one that turned up later", found_at(250), "ask"),
        ] {
            let mut shadow = Shadow::in_step_with(&table, &row, Timestamp(100));
            shadow.field("city").unaccounted = unaccounted;
            let record = json!({
                "type": "person",
                "id": "00000000-0000-7000-8000-000000000000",
                "as_of": 5,
                "properties": { "city": { "value": "Rome", "time": 200 } },
            });
            let record = serde_json::from_str(&record.to_string()).unwrap();
            let stale = Stale { field: city, total: None, revision: None };
            let outcome = match plan_field(&table, &row, &mut shadow, &record, stale, &Parents::default()) {
                Plan::Write(_) => "write",
                Plan::Ask(..) => "ask",
                Plan::Orphaned(_) | Plan::Unfit(_) => "refuse",
            };
            assert_eq!(outcome, expected, "{case}");
        }
    }
}
