//! Decides which fields of a row must be written to bring it into line with its record, and notes in its shadow
//! those that show the record already. It does no I/O.

use super::sets::Revision;
use super::{Rows, parent_of};
use crate::mapping::{Field, Table};
use crate::state::{Loss, Shadow};
use morhub_schemas::wire::{FeedRecord, Winner};
use morhub_schemas::{DELETED, Digest, ProblemKind, Timestamp};

pub struct Stale<'a> {
    pub field: &'a Field,
    /// What a quantity is to show, where that is not the master's value.
    pub total: Option<Winner>,
    /// For a set.
    pub(super) revision: Option<Revision>,
}

/// The fields of a row that must be written. The others take their claim's time, so that an edit made
/// over one is dated after it.
pub fn stale_fields<'a>(
    table: &'a Table,
    shadow: &mut Shadow,
    record: &FeedRecord,
    rows: &Rows,
) -> Vec<Stale<'a>> {
    // A row whose soft delete waits for the brake gets its record again once that has been decided.
    if !shadow.is_open() || shadow.soft_deleted || shadow.time_of(&Loss::Row).is_some() {
        return Vec::new();
    }
    if record.restored > Timestamp::NEVER {
        shadow.field(DELETED).time = shadow.field(DELETED).time.max(record.restored);
    }
    let held_groups = held_groups(table, shadow);
    let mut stale = Vec::new();
    let mut agreeing = Vec::new();
    let nothing = Winner::default();
    for field in table.fields.iter().filter(|field| !record.parked.contains(&field.property)) {
        let known = shadow.field(&field.property);
        // Under staging, a value that nobody has claimed cannot stay.
        let unclaimed = (known.is_overruled() && field.claims && !record.is_partial).then_some(&nothing);
        let Some(winner) = record.properties.get(&field.property).or(unclaimed) else { continue };
        let mut total = None;
        if field.declared.sum
            && let Some(counter) = &mut known.counter
        {
            counter.hear(winner);
            total = counter.total(field, winner);
        }
        let winner = total.as_ref().unwrap_or(winner);
        if known.keeps_out(winner, record.ack) || held_groups.contains(&&field.declared.group) {
            continue;
        }
        if field.is_set() {
            let is_altered = matches!(known.trouble(), Some((ProblemKind::Altered, _)));
            let members = known.members.get_or_insert_default();
            let revision = Revision::new(field, &members.held, record, rows);
            revision.note_in(members, field, record);
            if revision.is_empty() && !is_altered {
                agreeing.push((field, winner.clone()));
            } else if !field.writes.is_empty() {
                stale.push(Stale { field, total, revision: Some(revision) });
            }
            continue;
        }
        let meaning = Digest::of(&winner.value);
        let agrees = match parent_of(record, field) {
            Some(parent) => rows.of(parent).any(|row| known.points_at.as_ref() == Some(&row)),
            None => known.trouble.is_none() && known.agreed == meaning,
        };
        if agrees {
            known.agreed = meaning;
            agreeing.push((field, winner.clone()));
        } else if !field.writes.is_empty() {
            stale.push(Stale { field, total, revision: None });
        }
    }
    for (field, winner) in agreeing {
        let known = shadow.field(&field.property);
        let time = known.time;
        known.confirm(field, &winner);
        // The row has yet to show the group's claim, so an edit that is made meanwhile is not made over that.
        let group = &field.declared.group;
        if group.is_some() && stale.iter().any(|stale| stale.field.declared.group == *group) {
            known.time = time;
        }
    }
    stale
}

/// The groups with a member whose change waits for the brake. That change is a claim on the whole group as the row has it.
fn held_groups<'a>(table: &'a Table, shadow: &Shadow) -> Vec<&'a Option<String>> {
    let is_held =
        |field: &&Field| shadow.fields.get(&field.property).is_some_and(|known| known.held().is_some());
    let members = table.fields.iter().filter(|field| field.declared.group.is_some());
    members.filter(is_held).map(|field| &field.declared.group).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::{people, person};
    use crate::state::FieldShadow;
    use morhub_schemas::{Sequence, json};

    /// Whether Oslo, edited at 100, is overwritten by a record with this city and time, from a feed whose ack is 5. Then
    /// the field's time.
    fn apply(prepare: fn(&mut FieldShadow), city: &str, time: i64) -> (bool, i64) {
        let table = people();
        let mut shadow = Shadow::in_step_with(&table, &person(&table, "ann@x.no Ann Oslo"), Timestamp(100));
        prepare(shadow.field("city"));
        let record = json!({
            "type": "person",
            "id": "00000000-0000-7000-8000-000000000000",
            "as_of": 5,
            "properties": { "city": { "value": city, "time": time } },
        });
        let record = serde_json::from_str(&record.to_string()).unwrap();
        let stale = stale_fields(&table, &mut shadow, &record, &Rows::default());
        (!stale.is_empty(), shadow.field("city").time.0)
    }

    #[test]
    fn an_overruled_field_is_emptied_only_by_a_whole_record_without_it() {
        let table = people();
        for is_partial in [false, true] {
            let mut shadow =
                Shadow::in_step_with(&table, &person(&table, "ann@x.no Ann Oslo"), Timestamp(100));
            shadow.field("city").overrule();
            let id = "00000000-0000-7000-8000-000000000000";
            let record = json!({ "type": "person", "id": id, "partial": is_partial, "properties": {} });
            let record = serde_json::from_str(&record.to_string()).unwrap();
            assert_eq!(stale_fields(&table, &mut shadow, &record, &Rows::default()).is_empty(), is_partial);
        }
    }

    #[test]
    fn a_field_is_written_unless_it_agrees_or_has_a_newer_edit() {
        type Prepare = fn(&mut FieldShadow);
        let in_step: Prepare = |_| {};
        let answered: Prepare = |known| known.claimed_in = Sequence(5);
        let on_its_way: Prepare = |known| known.claimed_in = Sequence(6);
        let held: Prepare = |known| {
            known.hold(crate::state::Waiting {
                loss: Loss::Unlogged,
                time: Timestamp(150),
                unseen_since: None,
            })
        };
        let unreadable: Prepare = |known| known.note_trouble(ProblemKind::Unreadable, String::new());
        for (case, prepare, city, time, expected) in [
            ("another value", in_step, "Rome", 200, (true, 100)),
            ("the same value, edited again", in_step, "Oslo", 200, (false, 200)),
            ("its own edit has lost", answered, "Rome", 200, (true, 100)),
            ("its own edit is on its way", on_its_way, "Rome", 200, (false, 100)),
            ("its own edit waits for the brake", held, "Rome", 200, (false, 100)),
            ("it holds a newer value that cannot be sent", unreadable, "Rome", 50, (false, 100)),
            ("it holds an older one", unreadable, "Rome", 200, (true, 100)),
        ] {
            assert_eq!(apply(prepare, city, time), expected, "{case}");
        }
    }
}
