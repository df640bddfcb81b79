//! A row that points at its holder is deleted when its last value is cleared, if nothing else would be lost.

use super::Writer;
use super::draft::{Draft, cells_of};
use crate::Result;
use crate::connector::Write;
use crate::mapping::joins::{Join, Joins, Ownership};
use crate::mapping::{Native, Row, Table};
use morhub_schemas::Value;
use morhub_schemas::config::{Computed, Fill};

/// A row in which some columns are to be NULL, and nothing else is written.
pub struct Cleared {
    pub draft: usize,
    pub row: Row,
    pub columns: Vec<usize>,
}

impl Writer<'_> {
    /// Returns those of the drafts whose rows are left to be written. One of several rows stays, or the next would show.
    pub(super) fn delete_cleared_rows(&mut self, join: &Join, mut chosen: Vec<usize>) -> Result<Vec<usize>> {
        let joins = self.joins;
        let is_cleared = |draft: &Draft| {
            let part = &draft.parts[join.part];
            part.rows.len() == 1
                && part.saved.is_empty()
                && !draft.parts[join.holder].is_new
                && part.values.iter().all(|(_, cell)| cell.is_null())
                && joins.starting_from(join.part).all(|below| is_let_go(joins, draft, below))
        };
        let places = self.choose(&chosen, is_cleared);
        let cleared = |at: &usize| {
            let part = &self.drafts[*at].parts[join.part];
            let links = joins.starting_from(join.part).flat_map(|below| below.holder_columns.iter().copied());
            Cleared {
                draft: *at,
                row: part.rows[0].clone(),
                columns: cells_of(&part.values).map(|(column, _)| column).chain(links).collect(),
            }
        };
        let kept = self.delete_if_bare(join, places.iter().map(cleared).collect())?;
        chosen.retain(|at| !places.contains(at) || kept.iter().any(|kept| kept.draft == *at));
        Ok(chosen)
    }

    /// Returns the rows that stay. All do where a delete could take other rows along.
    pub(super) fn delete_if_bare(&mut self, join: &Join, cleared: Vec<Cleared>) -> Result<Vec<Cleared>> {
        let table = &self.joins.parts[join.part];
        if !table.referrers.is_empty() || table.aftermath.has_triggers {
            return Ok(cleared);
        }
        let wholes = self
            .db
            .whole_rows(table, &Vec::from_iter(cleared.iter().filter_map(|it| table.id_of(&it.row))))?;
        let (bare, kept): (Vec<_>, Vec<_>) = cleared.into_iter().partition(|it| {
            let whole = table.id_of(&it.row).and_then(|id| wholes.get(&id));
            whole.is_some_and(|whole| is_bare(table, join, whole, &it.columns))
        });
        let delete =
            |it: &Cleared| Some((it.draft, Write::Delete(self.key_to_change(it.draft, join.part, &it.row)?)));
        let deletes = bare.iter().filter_map(delete).collect();
        self.run(join.part, deletes)?;
        Ok(kept)
    }
}

/// Whether a join leads to a lookup of which a draft clears every value, so that its holder need point at no row.
fn is_let_go(joins: &Joins, draft: &Draft, join: &Join) -> bool {
    let part = &draft.parts[join.part];
    let is_cleared = |column: &usize| match cells_of(&part.values).find(|(at, _)| at == column) {
        Some((_, cell)) => cell.is_null(),
        None => part.rows.first().is_none_or(|row| row[*column] == Native::Null),
    };
    matches!(join.ownership, Ownership::Lookup { .. })
        && join.written.iter().all(is_cleared)
        && joins.starting_from(join.part).all(|below| is_let_go(joins, draft, below))
}

/// Whether a row has nothing but the `cleared` columns, and what morhub would give any new one.
fn is_bare(table: &Table, join: &Join, whole: &Value, cleared: &[usize]) -> bool {
    let is_empty = |at: usize| {
        let column = &table.columns[at];
        let value = Native::from_value(whole.get(&column.name).unwrap_or(&Value::Null));
        let is_filler = match table.fills.iter().find(|(filled, _)| *filled == at) {
            // A field's value counts, even if it is what a new row would have.
            _ if join.read.contains(&at) => false,
            Some((_, Fill::Constant(constant))) => value.is(constant),
            Some((_, fill)) => matches!(fill, Fill::Computed(Computed::Now)),
            None => column.default.constant().is_some_and(|default| value.is(&default.to_value())),
        };
        value == Native::Null || is_filler || column.generated
    };
    let is_frame = |at: usize| {
        at < table.key_len
            || join.columns.contains(&at)
            || join.pairs.as_ref().is_some_and(|pairs| pairs.key == at)
            || table.stamps.iter().any(|(stamped, _)| *stamped == at)
    };
    (0..table.columns.len()).all(|at| cleared.contains(&at) || is_frame(at) || is_empty(at))
}
