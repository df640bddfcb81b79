//! What an update writes besides its fields: `insert` in the joined rows that it makes, and `on_write`. Pure.

use super::plan::Part;
use crate::mapping::joins::{Joins, MAIN, Origin};
use crate::mapping::{Cells, DefaultValue, Field, Native, Row, Table};
use morhub_schemas::wire::FeedRecord;

/// The parts of a map with joins in which writing some fields may make or change a row.
fn is_touched<'f>(joins: &Joins, part: usize, mut written: impl Iterator<Item = &'f Field>) -> bool {
    part == MAIN
        || written.any(|field| field.writes.iter().any(|(at, _)| joins.is_under(joins.part_of(*at), part)))
}

/// What `insert` gives any joined row that these writes may need. Where an expression fails, a row that does need it is
/// refused by its table or gets the default.
pub(super) fn fills(table: &Table, record: &FeedRecord, parts: &[Part]) -> Cells {
    let Some(joins) = &table.joins else { return Cells::new() };
    let is_needed = |at: &usize| {
        let Origin::Fill(part, _) = joins.origins[*at] else { return false };
        let first = joins.path_to(part).next().map_or(part, |join| join.part);
        is_touched(joins, first, parts.iter().map(|part| part.field))
    };
    let places = table.fills.iter().map(|(at, _)| *at).filter(is_needed);
    places.filter_map(|at| Some((at, table.fill(at, record)?.ok()?))).collect()
}

/// Whether writing other fields may have changed this one in a way that is no edit. `row` is as it was before.
pub(super) fn may_have_set(table: &Table, field: &Field, row: &Row, written: &[&Field]) -> bool {
    let is_set = |at: &usize| {
        let is_near = table
            .joins
            .as_ref()
            .is_none_or(|joins| is_touched(joins, joins.part_of(*at), written.iter().copied()));
        let is_stamped = table
            .home_of(*at)
            .is_some_and(|(home, at)| home.stamps.iter().any(|(stamped, _)| *stamped == at));
        let has_filler = table.is_filled(*at) || table.columns[*at].default != DefaultValue::None;
        is_near && (is_stamped || (table.is_joined(*at) && row[*at] == Native::Null && has_filler))
    };
    field.reads.iter().any(is_set)
}
