//! Writes a table of keys and values, in which each value has a row.

use super::clearing::Cleared;
use super::draft::{Part, cells_of, first_of_each};
use super::{Writer, insert};
use crate::Result;
use crate::mapping::joins::{Join, Pairs, Slot};
use crate::mapping::{Cell, Cells, Native};

impl Writer<'_> {
    /// Each draft comes with the cells of its link.
    pub(super) fn write_pairs(
        &mut self,
        join: &Join,
        pairs: &Pairs,
        linked: &[(usize, Cells)],
    ) -> Result<()> {
        let mut writes = Vec::new();
        let mut cleared = Vec::new();
        for (at, link) in linked {
            let is_holder_new = self.drafts[*at].parts[join.holder].is_new;
            let part = std::mem::take(&mut self.drafts[*at].parts[join.part]);
            for (key, cell) in values_of(&part, pairs, is_holder_new) {
                let rows = Vec::from_iter(part.rows.iter().filter(|row| pairs.has_key(row, key)));
                let value = (pairs.value, cell.clone());
                match rows[..] {
                    [] if cell.is_null() => {}
                    [] => {
                        let pair = [(pairs.key, Cell::Value(Native::Text(key.clone()))), value];
                        let cells = link.iter().cloned().chain(pair).chain(cells_of(&part.fills));
                        writes.push((*at, insert(first_of_each(cells))));
                    }
                    [only] if cell.is_null() && self.joins.starting_from(join.part).next().is_none() => {
                        cleared.push(Cleared { draft: *at, row: only.clone(), columns: vec![pairs.value] })
                    }
                    [first, ..] => writes.extend(self.update(*at, join.part, first, vec![value])),
                }
            }
        }
        for Cleared { draft, row, .. } in self.delete_if_bare(join, cleared)? {
            writes.extend(self.update(
                draft,
                join.part,
                &row,
                vec![(pairs.value, Cell::Value(Native::Null))],
            ));
        }
        self.run(join.part, writes).map(drop)
    }
}

/// What to write, by key. A new holder also gets the keys under `insert` that it has no value for.
fn values_of<'p>(part: &'p Part, pairs: &Pairs, is_holder_new: bool) -> Vec<(&'p String, &'p Cell)> {
    let pair =
        |(slot, cell): &'p (Slot, Cell)| if let Slot::Pair(key) = slot { Some((key, cell)) } else { None };
    let mut values = Vec::from_iter(part.values.iter().filter_map(pair));
    for (key, fill) in part.fills.iter().filter(|_| is_holder_new).filter_map(pair) {
        if values.iter().all(|(other, _)| *other != key)
            && !part.rows.iter().any(|row| pairs.has_key(row, key))
        {
            values.push((key, fill));
        }
    }
    values
}
