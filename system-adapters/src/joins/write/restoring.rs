//! Gives a record that comes back the joined rows that it had, under their old keys where those are free.

use super::draft::first_of_each;
use super::{Writer, insert};
use crate::Result;
use crate::mapping::Cells;
use crate::mapping::joins::Join;
use foldhash::HashSet;
use morhub_schemas::{NativeId, Value};

impl Writer<'_> {
    /// The first saved row goes under what the fields write.
    pub(super) fn restore_first_rows(&mut self, join: &Join, chosen: &[usize]) -> Result<()> {
        let chosen = self.choose(chosen, |draft| !draft.parts[join.part].saved.is_empty());
        let saved =
            Vec::from_iter(chosen.iter().map(|at| self.drafts[*at].parts[join.part].saved[0].clone()));
        let key_len = self.joins.parts[join.part].key_len;
        for (at, mut cells) in chosen.into_iter().zip(self.cells_to_restore(join, &saved)?) {
            let part = &mut self.drafts[at].parts[join.part];
            // The application's trigger may have made a row already, which then keeps its key and its link.
            let is_kept = |column: &usize| {
                part.rows.is_empty() || (*column >= key_len && !join.columns.contains(column))
            };
            cells.retain(|(column, _)| !join.written.contains(column) && is_kept(column));
            part.base = cells;
        }
        Ok(())
    }

    /// Inserts the saved rows but for the first so many, as they were. Each draft comes with the cells of its link.
    pub(super) fn restore_other_rows(
        &mut self,
        join: &Join,
        linked: &[(usize, Cells)],
        skipped: usize,
    ) -> Result<()> {
        let mut links = Vec::new();
        let mut saved = Vec::new();
        for (at, link) in linked {
            for row in self.drafts[*at].parts[join.part].saved.iter().skip(skipped) {
                links.push((*at, link));
                saved.push(row.clone());
            }
        }
        let rows = links.into_iter().zip(self.cells_to_restore(join, &saved)?);
        let writes =
            rows.map(|((at, link), cells)| (at, insert(first_of_each(link.iter().cloned().chain(cells)))));
        self.run(join.part, writes.collect()).map(drop)
    }

    fn cells_to_restore(&mut self, join: &Join, saved: &[Value]) -> Result<Vec<Cells>> {
        let table = &self.joins.parts[join.part];
        let id_in = |cells: &Cells| -> Option<NativeId> {
            let part = |at: usize| cells.iter().find(|(column, _)| *column == at)?.1.clone().into_value();
            table.id_of(&(0..table.key_len).map(part).collect::<Option<Vec<_>>>()?)
        };
        let mut all = Vec::from_iter(saved.iter().map(|row| table.saved_cells(row)));
        let present =
            self.db.rows(table, &table.key_places(), &Vec::from_iter(all.iter().filter_map(id_in)))?;
        let mut taken = HashSet::from_iter(present.iter().filter_map(|row| table.id_of(row)));
        for cells in &mut all {
            if id_in(cells).is_some_and(|id| !taken.insert(id)) {
                // A key that the link is part of is another under a new holder. Any other is made anew, as in a copy.
                let is_linked =
                    join.columns.iter().any(|column| *column < table.key_len) && table.key_len > 1;
                cells.retain(|(column, _)| {
                    is_linked || (*column >= table.key_len && !join.unique.contains(column))
                });
            }
        }
        Ok(all)
    }
}
