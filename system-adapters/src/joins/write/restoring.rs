//! Gives a record that comes back the joined rows that it had, under their old keys where those are free.

use super::draft::first_of_each;
use super::{Writer, insert};
use crate::Result;
use crate::connector::{Refusal, Write};
use crate::mapping::Cells;
use crate::mapping::joins::{Direction, Join};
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
            for (column, link) in &cells {
                if let Some(lookup) = self.joins.lookup_at(join.part, *column) {
                    let link = link.clone().into_value().map(|link| link.to_value());
                    self.drafts[at].parts[lookup.part].saved = Vec::from_iter(link);
                }
            }
            let part = &mut self.drafts[at].parts[join.part];
            // The application's trigger may have made a row already, which then keeps its key and its link.
            let is_kept = |column: &usize| {
                part.rows.is_empty() || (*column >= key_len && !join.columns.contains(column))
            };
            cells.retain(|(column, _)| {
                !join.written.contains(column)
                    && self.joins.lookup_at(join.part, *column).is_none()
                    && is_kept(column)
            });
            part.base = cells;
        }
        Ok(())
    }

    /// Inserts the saved rows but for the first so many, as they were. Each draft comes with the cells of its link. A row
    /// that the table no longer takes is left out, and stays saved.
    pub(super) fn restore_other_rows(
        &mut self,
        join: &Join,
        linked: &[(usize, Cells)],
        skipped: usize,
    ) -> Result<()> {
        let table = &self.joins.parts[join.part];
        let mut links = Vec::new();
        let mut saved = Vec::new();
        for (at, link) in linked {
            for row in self.drafts[*at].parts[join.part].saved.iter().skip(skipped) {
                links.push((*at, link));
                saved.push(row.clone());
            }
        }
        let mut writes = Vec::new();
        for ((at, link), mut cells) in links.into_iter().zip(self.cells_to_restore(join, &saved)?) {
            if skipped > 0 && self.has_renumbered_first_row(at, join) {
                cells.retain(|(column, _)| *column >= table.key_len);
            }
            let write = self.over_seeded_pair(at, join, &cells);
            writes.push((
                at,
                write.unwrap_or_else(|| insert(first_of_each(link.iter().cloned().chain(cells)))),
            ));
        }
        // A row that has lost its key might otherwise be given that of the next.
        let has_key = |write: &Write| matches!(write, Write::Insert(_, cells) if cells.iter().any(|(at, _)| *at < table.key_len));
        writes.sort_by_key(|(_, write)| !has_key(write));
        let mut again = Vec::new();
        for (at, write) in self.try_each(join.part, writes)? {
            if let Write::Insert(_, mut cells) = write {
                cells.retain(|(column, _)| *column >= table.key_len || join.columns.contains(column));
                again.push((at, insert(cells)));
            }
        }
        self.try_each(join.part, again).map(drop)
    }

    /// A first row that has got a new number stays the first only if the others get new ones after it.
    fn has_renumbered_first_row(&self, at: usize, join: &Join) -> bool {
        let table = &self.joins.parts[join.part];
        let part = &self.drafts[at].parts[join.part];
        let is_numbered = table.key_len == 1 && !join.columns.contains(&0);
        is_numbered && part.is_new && part.base.iter().all(|(column, _)| *column != 0)
    }

    /// The application's trigger may have given a new holder a pair with the key of a saved one, which then gets its value.
    fn over_seeded_pair(&mut self, at: usize, join: &Join, saved: &Cells) -> Option<Write> {
        let pairs = join.pairs.as_ref()?;
        let cell = |column: usize| saved.iter().find(|(other, _)| *other == column).cloned();
        let key = cell(pairs.key)?.1.into_value()?.id_part()?;
        let seeded = &mut self.drafts[at].parts[join.part].rows;
        let row = seeded.remove(seeded.iter().position(|row| pairs.has_key(row, &key))?);
        Some(Write::Update(row[..self.joins.parts[join.part].key_len].to_vec(), vec![cell(pairs.value)?]))
    }

    /// Makes writes that a draft can do without, and returns those that are refused.
    fn try_each(&mut self, part: usize, writes: Vec<(usize, Write)>) -> Result<Vec<(usize, Write)>> {
        let table = &self.joins.parts[part];
        let outcomes =
            self.db.write(table, &Vec::from_iter(writes.iter().map(|(_, write)| write.clone())))?;
        let mut refused = Vec::new();
        for ((at, write), written) in writes.into_iter().zip(outcomes) {
            match written {
                Ok(key) => self.locked.add(table, &key),
                Err(Refusal { cause, message }) if cause.is_circumstance() => {
                    self.drafts[at].refuse(cause, message)
                }
                Err(_) => refused.push((at, write)),
            }
        }
        Ok(refused)
    }

    pub(super) fn cells_to_restore(&mut self, join: &Join, saved: &[Value]) -> Result<Vec<Cells>> {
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
                    let is_copied = join.direction == Direction::Via && join.unique.contains(column);
                    is_linked || (*column >= table.key_len && !is_copied)
                });
            }
        }
        Ok(all)
    }
}
