//! One record's write, taken apart by table, and how far it has come. Pure.

use crate::connector::{Cause, Refusal, Write};
use crate::joins::Gathered;
use crate::joins::gather::value_in;
use crate::mapping::joins::{Joins, MAIN, Origin, Slot};
use crate::mapping::{Cell, Cells, Native, Row, Table};
use morhub_schemas::{NativeId, Value};

pub struct Draft {
    pub parts: Vec<Part>,
    pub refusal: Option<Refusal>,
    /// Something has been done for it that must be undone if it is refused.
    pub has_traces: bool,
    /// Each part that has rows for a new holder which may have been there before it, with their link.
    pub found: Vec<(usize, NativeId)>,
}

/// What a write means for one of its record's tables.
#[derive(Default)]
pub struct Part {
    /// The rows that are joined so far, in order.
    pub rows: Vec<Row>,
    /// What fields and links are to hold.
    pub values: Vec<(Slot, Cell)>,
    /// What `insert` gives a new row.
    pub fills: Vec<(Slot, Cell)>,
    /// The rows that it had when the record was deleted. For a lookup, the link to its row.
    pub saved: Vec<Value>,
    /// What the row has besides `values`, from a row that it is a copy of.
    pub base: Cells,
    pub sharing: Sharing,
    /// Its first row has been made by this write.
    pub is_new: bool,
    /// That row's key, once it has been written.
    pub key: Vec<Native>,
}

/// Whether other records have the part's row too.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sharing {
    #[default]
    None,
    /// They keep it, and this record gets a copy.
    Copied,
    /// They have all just got copies, which still share what the row points at.
    Left,
}

impl Draft {
    /// `found` is the record that is updated.
    pub fn new(joins: &Joins, write: &Write, found: Option<Gathered>) -> Self {
        let mut draft = Self {
            parts: joins.parts.iter().map(|_| Part::default()).collect(),
            refusal: None,
            has_traces: false,
            found: Vec::new(),
        };
        let cells = match write {
            Write::Insert(_, cells) => cells,
            Write::Update(key, cells) => {
                draft.parts[MAIN].key.clone_from(key);
                if found.is_none() {
                    draft.refuse(Cause::Later, "its row has gone".to_owned());
                }
                cells
            }
            Write::Delete(_) => unreachable!("a record with joins is deleted table by table"),
        };
        for (part, rows) in draft.parts.iter_mut().zip(found.into_iter().flat_map(|found| found.0)) {
            part.rows = rows;
        }
        for (at, cell) in cells {
            match &joins.origins[*at] {
                Origin::Value(part, slot) => draft.set(joins, *part, slot.clone(), cell.clone()),
                Origin::Fill(part, slot) => draft.parts[*part].fills.push((slot.clone(), cell.clone())),
                Origin::Saved(part) => draft.parts[*part].saved = saved_rows(cell),
            }
        }
        draft
    }

    /// Has a slot written, unless it holds the value already.
    pub fn set(&mut self, joins: &Joins, part: usize, slot: Slot, cell: Cell) {
        let Part { rows, values, .. } = &mut self.parts[part];
        values.retain(|(other, _)| *other != slot);
        if !matches!(&cell, Cell::Value(value) if value_in(joins, part, rows, &slot) == Some(value)) {
            values.push((slot, cell));
        }
    }

    /// Whether anything must be written to a part, or to one that is reached through it. Where there is no row, NULL is
    /// what is read already.
    pub fn has_changes(&self, joins: &Joins, part: usize) -> bool {
        let Part { rows, values, saved, .. } = &self.parts[part];
        let has_row = |slot: &Slot| match slot {
            Slot::Column(_) | Slot::Members(_) => !rows.is_empty(),
            Slot::Pair(_) => value_in(joins, part, rows, slot).is_some(),
        };
        values.iter().any(|(slot, cell)| !cell.is_null() || has_row(slot))
            || !saved.is_empty()
            || joins.starting_from(part).any(|join| self.has_changes(joins, join.part))
    }

    /// The first refusal counts.
    pub fn refuse(&mut self, cause: Cause, message: String) {
        self.refusal.get_or_insert(Refusal { cause, message });
    }
}

/// The table of saved rows is its user's to edit, so they may be anything.
fn saved_rows(cell: &Cell) -> Vec<Value> {
    let Cell::Value(Native::Text(json)) = cell else { return Vec::new() };
    serde_json::from_str(json).unwrap_or_default()
}

/// Those that are for columns, and not for pairs.
pub fn cells_of(values: &[(Slot, Cell)]) -> impl Iterator<Item = (usize, Cell)> {
    values
        .iter()
        .filter_map(|(slot, cell)| if let Slot::Column(at) = slot { Some((*at, cell.clone())) } else { None })
}

/// The first cell for each column.
pub fn first_of_each(cells: impl IntoIterator<Item = (usize, Cell)>) -> Cells {
    let mut first = Cells::new();
    for (at, cell) in cells {
        if first.iter().all(|(other, _)| *other != at) {
            first.push((at, cell));
        }
    }
    first.sort_by_key(|(at, _)| *at);
    first
}

impl Part {
    pub fn needs_new_row(&self) -> bool {
        self.rows.is_empty() || self.sharing == Sharing::Copied
    }

    /// Whether something gives a column of a new row a value.
    pub fn gives(&self, column: usize) -> bool {
        let mut cells = cells_of(&self.values).chain(self.base.iter().cloned()).chain(cells_of(&self.fills));
        cells.any(|(at, cell)| at == column && !cell.is_null())
    }

    /// The cells of its write. Where a column cannot be NULL, `insert` says what it gets when it is cleared.
    pub fn cells(&self, table: &Table) -> Cells {
        let is_impossible = |(at, cell): &(usize, Cell)| cell.is_null() && table.columns[*at].not_null;
        let value = |given: (usize, Cell)| match cells_of(&self.fills).find(|(at, _)| *at == given.0) {
            Some(fill) if is_impossible(&given) => Some(fill),
            // A new row gets the column's default.
            _ if self.rows.is_empty() && is_impossible(&given) => None,
            _ => Some(given),
        };
        let fills = cells_of(&self.fills).filter(|_| self.needs_new_row());
        first_of_each(cells_of(&self.values).filter_map(value).chain(self.base.iter().cloned()).chain(fills))
    }
}
