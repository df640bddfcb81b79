//! A deleted row that comes back gets as much of its saved copy as its tables still take.

use crate::Result;
use crate::mapping::joins::{Joins, MAIN};
use crate::mapping::{Cells, Table};
use crate::transaction::Transaction;
use morhub_schemas::{Control, NativeId, Problem, ProblemKind, Request, Value, text_of};
use std::collections::BTreeSet;

/// What to try in place of a `former` key and `saved` cells that have been refused, the fullest first.
pub(super) fn lesser_pasts(table: &Table, former: &Cells, saved: &Cells) -> Vec<(Cells, Cells)> {
    let part_of = |at: usize| table.joins.as_ref().map_or(MAIN, |joins| joins.part_of(at));
    let only = |test: &dyn Fn(usize) -> bool| {
        Cells::from_iter(saved.iter().filter(|(at, _)| test(part_of(*at))).cloned())
    };
    let parts = BTreeSet::from_iter(saved.iter().map(|(at, _)| part_of(*at)));
    let mut choices = vec![saved.clone()];
    choices
        .extend(parts.iter().filter(|part| **part != MAIN).map(|left_out| only(&|part| part != *left_out)));
    choices.extend([only(&|part| part == MAIN), only(&|part| part != MAIN), Cells::new()]);
    let all = choices.into_iter().flat_map(|saved| [(former.clone(), saved.clone()), (Cells::new(), saved)]);
    let mut tried = BTreeSet::new();
    let is_new = |(former, saved): &(Cells, Cells)| {
        tried.insert((former.len(), Vec::from_iter(saved.iter().map(|(at, _)| *at))))
    };
    all.filter(is_new).skip(1).collect()
}

/// The tables in which a record has come back with less than was `saved`. A set has the rows of its members of today.
fn shortfall<'j>(table: &Table, joins: &'j Joins, saved: &Value, now: &Value) -> Vec<&'j str> {
    let is_lost = |whole: &Value, other: &Value, name: &str| {
        whole.get(name).is_some_and(|value| !value.is_null()) && other.get(name).is_none_or(Value::is_null)
    };
    let is_unmapped = |part: usize, name: &str| {
        let whole_name =
            if part == MAIN { name.to_owned() } else { format!("{}.{name}", joins.join_of(part).name) };
        let is_pair = part != MAIN && joins.join_of(part).pairs.is_some();
        let is_used = |at: usize| {
            table.fields.iter().any(|field| field.uses(at))
                || table.tombstone.iter().any(|(other, _)| *other == at)
        };
        !is_pair && !table.place_of(&whole_name).is_some_and(is_used)
    };
    let lacks_value = |part: usize, was: &Value, is: &Value| {
        let mut columns = joins.parts[part]
            .columns
            .iter()
            .enumerate()
            .filter(|(at, _)| joins.lookup_at(part, *at).is_none());
        columns.any(|(_, column)| is_unmapped(part, &column.name) && is_lost(was, is, &column.name))
    };
    let mut tables = Vec::from_iter(lacks_value(MAIN, saved, now).then_some(joins.main().name.as_str()));
    for join in joins.list.iter().filter(|join| join.members.is_none()) {
        let [was, is] =
            [saved, now].map(|whole| whole.get(&join.name).and_then(Value::as_array).unwrap_or_default());
        // A mapped pair follows the record, which may have lost its value since.
        let is_unmapped_row = |row: &&Value| {
            join.pairs.as_ref().is_none_or(|pairs| {
                let key =
                    row.get(&joins.parts[join.part].columns[pairs.key].name).map(text_of).unwrap_or_default();
                table
                    .place_of(&format!("{}.{key}", join.name))
                    .is_none_or(|at| table.fields.iter().all(|field| !field.uses(at)))
            })
        };
        let [had, has] = [was, is].map(|rows| rows.iter().filter(is_unmapped_row).count());
        if has < had || matches!((was, is), ([was], [is]) if lacks_value(join.part, was, is)) {
            tables.push(&joins.parts[join.part].name);
        }
    }
    tables
}

/// Each of the `returned` rows comes with the name and the content of its saved copy.
pub(super) fn report_shortfalls(
    tx: &mut Transaction,
    table: &Table,
    returned: &[(NativeId, &String, &Value)],
) -> Result<()> {
    let Some(joins) = table.joins.as_ref().filter(|_| !returned.is_empty()) else { return Ok(()) };
    let wholes = tx.db.whole_rows(table, &Vec::from_iter(returned.iter().map(|(id, ..)| id.clone())))?;
    for (id, name, saved) in returned {
        let tables = wholes.get(id).map(|now| shortfall(table, joins, saved, now)).unwrap_or_default();
        if !tables.is_empty() {
            let message = format!(
                "the row is back, but {} no longer took all that it had there; put the rest back from the copy {name:?} in \
                 morhub_saved, and discard this problem",
                tables.join(" and ")
            );
            let problem = Problem::new(ProblemKind::Refused, Some(id.clone()), None, message);
            tx.send(&Request::about(&table.type_name, id).with(Control::Notice(problem)));
        }
    }
    Ok(())
}
