//! Applications write a new record's main row first and its joined rows a moment later, without a transaction. So a new
//! row that lacks a joined value settles for a moment before it is read. Otherwise it could not be matched, or morhub would
//! add the rows that the application is about to.

use crate::mapping::joins::Ownership;
use crate::mapping::{Field, Native, Row, Table};
use crate::state::MAX_SETTLING_MILLIS;
use crate::transaction::Transaction;
use foldhash::HashMap;
use morhub_schemas::NativeId;

/// How long a row waits for a joined value that is not in a match key.
const BRIEF_MILLIS: i64 = 1000;

/// Makes those of the rows late that are to settle.
pub(super) fn wait_for_joined_rows(
    tx: &mut Transaction,
    table: &Table,
    ids: &[NativeId],
    rows: &HashMap<NativeId, Row>,
) {
    if table.joins.is_none() {
        return;
    }
    for (id, row) in ids.iter().filter_map(|id| Some((id, rows.get(id)?))) {
        let name = table.entry_name(id);
        let is_new = tx.shadows.get(&name).is_none() && table.includes(row) && !table.is_soft_deleted(row);
        let Some(patience) = patience(table, row).filter(|_| is_new && !tx.is_late(&name)) else { continue };
        let mark = tx.marks.get(&name);
        let born = match (mark.and_then(|mark| mark.inserted()), mark.and_then(|mark| mark.settling())) {
            (_, Some(settling)) => settling.since,
            (Some(inserted), _) => inserted.plus(-tx.state.soft.skew).min(tx.now),
            _ if table.is_triggered() || tx.state.of(table).is_first_scan() => continue,
            _ => tx.now,
        };
        if !tx.now.is_due(born, patience) {
            tx.change_mark(table, id, |mark| mark.settle(born, patience));
            tx.late.note_unsteady(name);
        }
    }
}

/// How many milliseconds to wait for what a row lacks, if it lacks anything.
fn patience(table: &Table, row: &Row) -> Option<i64> {
    let joins = table.joins.as_ref()?;
    let may_follow = |at: &usize| {
        let is_lookup = |ownership| matches!(ownership, Ownership::Lookup { .. });
        table.is_joined(*at)
            && row[*at] == Native::Null
            && !is_lookup(joins.join_of(joins.part_of(*at)).ownership)
    };
    let lacking = table.fields.iter().filter(|field| field.reads.iter().any(may_follow));
    lacking
        .map(|field: &Field| if table.is_in_match_key(field) { MAX_SETTLING_MILLIS } else { BRIEF_MILLIS })
        .max()
}
