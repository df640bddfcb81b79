//! Compares a batch of rows of one table with their shadows, and sends what differs.

use super::identity::Present;
use super::{
    Access, Capture, deletes, identity, late, moved_rows, parents, returns, row, settling, strangers,
};
use crate::Result;
use crate::brake::Verdict;
use crate::mapping::{Row, RowValues, Table};
use crate::state::Loss;
use crate::transaction::Transaction;
use foldhash::HashMap;
use morhub_schemas::NativeId;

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
        let mut ids = ids.to_vec();
        let mut rows = identity::identify(tx, self, table, &ids, access)?;
        parents::add_ancestors(tx, self, table, &mut ids, &mut rows)?;
        settling::wait_for_joined_rows(tx, table, &ids, &rows);
        let mut changed = changed_rows(tx, table, &ids, &rows);
        // What differs may come from a view that has just replaced the one that was bound.
        if table.view.is_some() && (!changed.is_empty() || ids.iter().any(|id| !rows.contains_key(id))) {
            tx.require_current_schema();
        }
        parents::examine_parents(tx, self, table, &changed)?;
        let search = moved_rows::search(tx, self, table, &changed)?;
        parents::wait_for_late_parents(tx, table, &changed);
        changed.retain(|(id, ..)| !tx.is_late(&table.entry_name(id)));
        self.capture_changed(tx, table, changed, &search)?;
        self.capture_gone(tx, table, ids.iter().filter(|id| !rows.contains_key(id)))?;
        rows.retain(|id, _| !tx.is_late(&table.entry_name(id)));
        Ok(rows)
    }

    /// First settles which row is which, and then compares each with its shadow.
    fn capture_changed(
        &mut self,
        tx: &mut Transaction,
        table: &Table,
        mut present: Vec<Present>,
        search: &moved_rows::Search,
    ) -> Result<()> {
        let unclear = moved_rows::follow_moved_rows(tx, &self.occasion, table, &present, search)?;
        if self.occasion.may_claim(table) {
            strangers::question_strangers(tx, &mut self.emptied, table, &mut present, &unclear)?;
        }
        let early = parents::early_references(tx, table, &present);
        let graves = returns::look_for_returns(tx, &self.occasion, table, &present)?;
        for (id, row, values) in present {
            let name = table.entry_name(id);
            debug_assert!(!tx.is_late(&name), "steady read: {id} has changed since it was read");
            let mark = tx.marks.take(&name).unwrap_or_default();
            if let Some(grave) = graves.get(id) {
                returns::keep_waiting(tx, table, id, *grave);
            } else if let Some(inexact) =
                row::capture_row(tx, &self.occasion, table, (id, row, values), &mark)?
            {
                self.inexact.push(inexact);
            }
        }
        parents::name_parents(tx, table, early);
        Ok(())
    }

    /// Captures the deletes of those of these missing rows that are not late.
    fn capture_gone<'i>(
        &self,
        tx: &mut Transaction,
        table: &Table,
        ids: impl Iterator<Item = &'i NativeId>,
    ) -> Result<()> {
        let ids = Vec::from_iter(ids);
        // A delete that waits for the brake can still turn out to be a move.
        if tx.late.count() > 0 && self.occasion.verdict(table, &Loss::Row) != Verdict::Wait {
            late::wait_for_late_successors(tx, table, &ids)?;
        }
        let mut gone = Vec::new();
        let now = tx.now;
        for id in ids {
            let name = table.entry_name(id);
            if tx.is_late(&name) {
                continue;
            }
            match tx.marks.take(&name) {
                // It has a mark but no logged delete, so a REPLACE of another row has removed it. Marking it as ended has
                // it taken last, after the row that replaced it.
                Some(mark) if mark.ended().is_none() => tx.change_mark(table, id, |mark| mark.end(now)),
                mark => gone.push((id.clone(), mark.and_then(|mark| mark.logged_end()))),
            }
        }
        deletes::capture_deletes(tx, &self.occasion, table, &gone)
    }
}

/// The rows that may differ from their shadows, and are not late so far.
fn changed_rows<'r>(
    tx: &Transaction,
    table: &'r Table,
    ids: &'r [NativeId],
    rows: &'r HashMap<NativeId, Row>,
) -> Vec<Present<'r>> {
    let mut changed = Vec::new();
    for id in ids {
        if let Some(row) = rows.get(id)
            && !is_unchanged(tx, table, id, row)
            && !tx.is_late(&table.entry_name(id))
        {
            changed.push((id, row, RowValues::new(table, row)));
        }
    }
    // Marks come in the order of their names, in which 10 is before 9.
    changed.sort_by_key(|(id, ..)| (id.0.len(), *id));
    changed
}

/// Most rows that are scanned, or about to be written, are just as their shadows have them.
fn is_unchanged(tx: &Transaction, table: &Table, id: &NativeId, row: &Row) -> bool {
    let name = table.entry_name(id);
    tx.marks.get(&name).is_none()
        && !tx.state.tables[&table.type_name].is_first_scan()
        && tx.shadows.get(&name).is_some_and(|shadow| shadow.mirrors(table, row))
}
