//! Writes a set that has a row for each member. The rows of the members that stay are not touched.

use super::draft::{cells_of, first_of_each};
use super::{Writer, insert};
use crate::Result;
use crate::connector::Write;
use crate::mapping::joins::{Join, Slot};
use crate::mapping::{Cell, Cells, Native, set};
use foldhash::HashSet;
use std::collections::BTreeMap;

impl Writer<'_> {
    /// Each draft comes with the cells of its link. `column` has the members.
    pub(super) fn write_members(
        &mut self,
        join: &Join,
        column: usize,
        linked: &[(usize, Cells)],
    ) -> Result<()> {
        let mut deletes = Vec::new();
        let mut inserts = Vec::new();
        for (at, link) in linked {
            let is_holder_new = self.drafts[*at].parts[join.holder].is_new;
            let part = std::mem::take(&mut self.drafts[*at].parts[join.part]);
            let Some((_, Cell::Value(wanted))) =
                part.values.iter().find(|(slot, _)| *slot == Slot::Members(column))
            else {
                continue;
            };
            let wanted = set::unpacked(wanted);
            let kept = HashSet::from_iter(wanted.iter().map(Native::id_part));
            // What the application's trigger has given a new holder is an edit.
            for row in part.rows.iter().filter(|row| row[column] != Native::Null && !is_holder_new) {
                if !kept.contains(&row[column].id_part()) {
                    deletes
                        .extend(self.key_to_change(*at, join.part, row).map(|key| (*at, Write::Delete(key))));
                }
            }
            let present = HashSet::from_iter(part.rows.iter().map(|row| row[column].id_part()));
            // Of several copies of one member's row, the last is the newest.
            let table = &self.joins.parts[join.part];
            let newest = BTreeMap::from_iter(
                part.saved.iter().map(|row| (member_in(&table.saved_cells(row), column), row)),
            );
            let (members, rows): (Vec<_>, Vec<_>) =
                newest.into_iter().map(|(member, row)| (member, row.clone())).unzip();
            let mut saved = BTreeMap::from_iter(members.into_iter().zip(self.cells_to_restore(join, &rows)?));
            for member in wanted.into_iter().filter(|member| !present.contains(&member.id_part())) {
                let former = saved.remove(&member.id_part()).unwrap_or_default();
                let cells = link.iter().cloned().chain([(column, Cell::Value(member))]).chain(former);
                inserts.push((*at, insert(first_of_each(cells.chain(cells_of(&part.fills))))));
            }
        }
        self.run(join.part, deletes)?;
        self.run(join.part, inserts).map(drop)
    }
}

fn member_in(cells: &Cells, column: usize) -> Option<String> {
    cells.iter().find(|(at, _)| *at == column)?.1.clone().into_value()?.id_part()
}
