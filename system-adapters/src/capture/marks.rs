//! The order in which marked rows are read.

use super::set_aside;
use crate::Result;
use crate::connector::Which;
use crate::mapping::Table;
use crate::state::{EntryBody, Mark};
use crate::transaction::Transaction;
use morhub_schemas::NativeId;

/// The first marks, as far as they share a stage and a table.
pub(super) fn next_marks<'a>(
    tx: &mut Transaction<'a>,
    limit: usize,
) -> Result<Option<(String, &'a Table, Vec<NativeId>)>> {
    let mut spare = 0;
    loop {
        let mut marks = Vec::new();
        if !tx.marks.is_complete() {
            tx.marks.flush(tx.db)?;
            // Late rows are passed over, and a page of only those must not be taken for the end.
            let page = limit + tx.late.count() + spare;
            marks = tx.marks.read(tx.db, Which::AfterTag("", "", page + 1))?;
            if marks.len() <= page {
                tx.marks.assume_complete();
            }
        }
        if tx.marks.is_complete() {
            marks = tx.marks.loaded().map(|(name, mark)| (mark.tag(), name.to_owned())).collect();
            marks.sort();
        }
        let late_before = tx.late.count();
        for (_, name) in &marks {
            if tx.marks.get(name).and_then(Mark::settling).is_some_and(|settling| settling.is_resting(tx.now))
            {
                tx.late.note_unsteady(name.clone());
            }
        }
        if tx.late.count() > late_before && !tx.marks.is_complete() {
            // More rows may be settling, so the pages double.
            spare = tx.late.count();
            continue;
        }
        marks.retain(|(_, name)| !tx.is_late(name));
        let Some((tag, name)) = marks.first().cloned() else { return Ok(None) };
        let Some(table) = tx.tables.iter().find(|table| table.id_in(&name).is_some()) else {
            set_aside::keep_marks(tx, marks.into_iter().map(|(_, name)| name))?;
            continue;
        };
        let alike = marks
            .iter()
            .take(limit)
            .take_while(|(other, _)| other.get(..Mark::STAGE_LEN) == tag.get(..Mark::STAGE_LEN));
        let ids = alike.filter_map(|(_, name)| table.id_in(name)).collect();
        return Ok(Some((tag, table, ids)));
    }
}
