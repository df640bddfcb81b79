//! Compares a batch of rows of one table with their shadows, and sends what differs.

use super::{Access, Capture, deletes, identity, moved_rows, parents, returns, row, strangers};
use crate::Result;
use crate::mapping::{Row, Table};
use crate::state::Mark;
use crate::transaction::Transaction;
use morhub_schemas::NativeId;
use std::collections::HashMap;

impl Capture {
    /// Compares rows with their shadows and sends what differs. Returns those that exist and are not late.
    pub fn examine(
        &mut self,
        tx: &mut Transaction,
        table: &Table,
        ids: &[NativeId],
    ) -> Result<HashMap<NativeId, Row>> {
        self.examine_rows(tx, table, ids, Access::Read)
    }

    /// The same for rows that are about to be written, which stay locked.
    pub fn lock_and_examine(
        &mut self,
        tx: &mut Transaction,
        table: &Table,
        ids: &[NativeId],
    ) -> Result<HashMap<NativeId, Row>> {
        self.examine_rows(tx, table, ids, Access::Write)
    }

    fn examine_rows(
        &mut self,
        tx: &mut Transaction,
        table: &Table,
        ids: &[NativeId],
        access: Access,
    ) -> Result<HashMap<NativeId, Row>> {
        let (mut ids, mut rows) = (ids.to_vec(), identity::identify(tx, self, table, ids, access)?);
        parents::add_ancestors(tx, self, table, &mut ids, &mut rows)?;
        let mut present = Vec::from_iter(ids.iter().filter_map(|id| rows.get(id).map(|row| (id, row))));
        present.retain(|(id, row)| !is_unchanged(tx, table, id, row));
        let mut present = Vec::from_iter(present.into_iter().map(|(id, row)| (id, row, table.read(row))));
        // Marks come in the order of their names, in which 10 is before 9.
        present.sort_by_key(|(id, ..)| (id.0.len(), *id));
        present.retain(|(id, ..)| !tx.is_late(&table.entry_name(id)));
        parents::examine_parents(tx, self, table, &present)?;
        present.retain(|(id, ..)| !tx.is_late(&table.entry_name(id)));
        let unclear = moved_rows::follow_moved_rows(tx, &self.occasion, table, &present)?;
        if self.occasion.may_claim(table) {
            strangers::question_strangers(tx, &mut self.emptied, table, &mut present, &unclear)?;
        }
        let early = parents::early_references(tx, table, &present);
        let graves = returns::look_for_returns(tx, &self.occasion, table, &present)?;
        for (id, row, values) in present {
            debug_assert!(
                !tx.is_late(&table.entry_name(id)),
                "steady read: {id} has changed since it was read"
            );
            let mark = tx.marks.take(&table.entry_name(id)).unwrap_or_default();
            match graves.get(id) {
                Some(grave) => returns::keep_waiting(tx, table, id, *grave),
                None => self.inexact.extend(row::capture_row(
                    tx,
                    &self.occasion,
                    table,
                    (id, row, values),
                    &mark,
                )?),
            }
        }
        parents::name_parents(tx, table, early);
        let mut gone = Vec::new();
        let now = tx.now;
        for id in ids.iter().filter(|id| !rows.contains_key(id)) {
            if tx.is_late(&table.entry_name(id)) {
                continue;
            }
            match tx.marks.take(&table.entry_name(id)) {
                // REPLACE removed it. It goes last, with the logged deletes, since its successor may be unread.
                Some(Mark { ended: None, .. }) => tx.change_mark(table, id, |mark| mark.ended = Some(now)),
                Some(Mark { ended, ended_unlogged: false, .. }) => gone.push((id.clone(), ended)),
                _ => gone.push((id.clone(), None)),
            }
        }
        deletes::capture_deletes(tx, &self.occasion, table, &gone)?;
        rows.retain(|id, _| !tx.is_late(&table.entry_name(id)));
        Ok(rows)
    }
}

/// Most rows that are scanned, or about to be written, are just as their shadows have them.
fn is_unchanged(tx: &Transaction, table: &Table, id: &NativeId, row: &Row) -> bool {
    let name = table.entry_name(id);
    tx.marks.get(&name).is_none()
        && !tx.state.tables[&table.type_name].is_first_scan
        && tx.shadows.get(&name).is_some_and(|shadow| shadow.mirrors(table, row))
}
