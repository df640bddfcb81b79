//! Folds entries of the change log into marks.

use super::Mark;
use crate::Result;
use crate::connector::Change;
use crate::mapping::Table;
use crate::native::native_id;
use crate::work::Work;
use morhub_schemas::{NativeId, Timestamp};
use std::collections::BTreeSet;

impl<'a> Work<'a> {
    pub(super) fn fold(&mut self, changes: Vec<Change>) -> Result<()> {
        let Some(newest) = changes.last().map(|change| change.time) else { return Ok(()) };
        (self.wrote, self.stirred) = (true, true);
        if self.hops == 0 {
            // The entry was made after the log was last empty and before now, which bounds the skew.
            let soft = &mut self.state.soft;
            soft.skew = soft.skew.min(newest.since(soft.drained)).max(newest.since(self.now));
        }
        let (mut entries, mut keyless) = (Vec::new(), BTreeSet::new());
        for change in changes {
            let Some(table) = self.table(&change.type_name) else { continue };
            let [old, new] = [&change.old, &change.new].map(|key| key.as_deref().map(native_id));
            if old == Some(None) || new == Some(None) {
                keyless.insert(table.rank);
            }
            entries.push((table, old.flatten(), new.flatten(), change));
        }
        let names = |only_moves: bool| {
            let entries =
                entries.iter().filter(move |(_, old, new, _)| !only_moves || (old.is_some() && old != new));
            entries.flat_map(|(table, old, new, _)| old.iter().chain(new).map(|id| table.note_name(id)))
        };
        self.marks.load(self.db, names(false))?;
        self.shadows.load(self.db, names(true))?;
        for (table, old, new, Change { columns, time, .. }) in entries {
            match (old, new) {
                (Some(old), Some(new)) => {
                    if old != new {
                        self.fold_rekey(table, &old, &new, time)?;
                    }
                    self.mark(table, &new, |mark| {
                        mark.columns.extend(columns.into_iter().map(|column| (column, time)))
                    });
                }
                (None, Some(new)) => self.mark(table, &new, |mark| {
                    mark.inserted = Some(time);
                    mark.columns.values_mut().for_each(|changed| *changed = time.max(*changed));
                }),
                (Some(old), None) => {
                    let shadowed = self.shadows.get(&table.note_name(&old)).is_some();
                    let ended = self.marks.take(&table.note_name(&old)).and_then(|mark| mark.ended);
                    if shadowed {
                        self.mark(table, &old, |mark| mark.ended = ended.or(Some(time)));
                    }
                }
                (None, None) => {}
            }
        }
        keyless.into_iter().try_for_each(|rank| self.report_keyless(&self.tables[rank]))
    }

    /// Changes a loaded mark, making it first if need be.
    pub fn mark(&mut self, table: &Table, id: &NativeId, change: impl FnOnce(&mut Mark)) {
        let name = table.note_name(id);
        let mut mark = self.marks.take(&name).unwrap_or_default();
        mark.rank = table.rank;
        change(&mut mark);
        self.marks.put(&name, mark);
    }

    fn fold_rekey(
        &mut self,
        table: &'a Table,
        old: &NativeId,
        new: &NativeId,
        time: Timestamp,
    ) -> Result<()> {
        let moved = self.marks.take(&table.note_name(old)).unwrap_or_default();
        // A shadow at the new ID is of a row that was deleted, or that this update replaced.
        let displaced = self.marks.get(&table.note_name(new)).and_then(|mark| mark.ended);
        self.retire(table, &[(new.clone(), displaced.unwrap_or(time))])?;
        match moved.ended {
            // The shadow belongs to an earlier row with the old ID, and stays.
            Some(ended) => self.mark(table, old, |mark| mark.ended = Some(ended)),
            None => self.rekey(table, old, new),
        }
        self.mark(table, new, |mark| {
            (mark.ended, mark.inserted) = (None, moved.inserted);
            // An application's trigger on this very update may have been logged first.
            mark.columns = moved.columns.into_iter().chain(std::mem::take(&mut mark.columns)).collect();
        });
        Ok(())
    }
}
