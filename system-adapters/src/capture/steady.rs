//! Reading rows while the application goes on writing. A row may be compared with its shadow only if the marks
//! hold exactly the log entries that led to what was read. Any other row is late, and left for the next transaction.

use super::{Access, Capture};
use crate::Result;
use crate::mapping::{Row, Table};
use crate::state::Shadow;
use crate::transaction::{Transaction, rows};
use foldhash::HashMap;
use morhub_schemas::NativeId;

/// How often to try for the lock of a row that is in use. morhub never waits for one, so that it causes no deadlock.
const LOCK_TRIES: usize = 8;

/// Reads rows. For a write, one that exists and cannot be locked is late.
pub(super) fn read_rows(
    tx: &mut Transaction,
    capture: &mut Capture,
    table: &Table,
    ids: &[NativeId],
    access: Access,
) -> Result<HashMap<NativeId, Row>> {
    if tx.db.is_exclusive() || ids.is_empty() {
        return rows::read(tx, table, ids);
    }
    let mut locked = if access == Access::Write { lock_rows(tx, table, ids, 1)? } else { HashMap::default() };
    let loose = Vec::from_iter(ids.iter().filter(|id| !locked.contains_key(id)).cloned());
    for id in &loose {
        tx.late.clear(&table.entry_name(id));
    }
    let mut rows = rows::read(tx, table, &loose)?;
    // Rows that are read back have been locked since before the log was last drained.
    let is_read_back = |id| tx.shadows.get(&table.entry_name(id)).is_some_and(Shadow::is_unread);
    if access == Access::Read && ids.iter().all(is_read_back) {
        return Ok(rows);
    }
    capture.drain(tx)?;
    // A row that is edited without pause would always be late, unless it is made to stand still.
    let unsteady = loose.into_iter().filter(|id| {
        rows.contains_key(id) && (access == Access::Write || tx.late.contains(&table.entry_name(id)))
    });
    let unsteady = Vec::from_iter(unsteady);
    if !unsteady.is_empty() && table.map.mode.subscribes() {
        for id in &unsteady {
            tx.late.note_unsteady(table.entry_name(id));
        }
        locked.extend(lock_rows(tx, table, &unsteady, LOCK_TRIES)?);
        capture.drain(tx)?;
    }
    let changed = Vec::from_iter(locked.keys().filter(|id| tx.late.contains(&table.entry_name(id))).cloned());
    for id in &changed {
        tx.late.clear(&table.entry_name(id));
    }
    rows.extend(locked);
    // No lock keeps a joined row from being added, or a lookup from changing. So the log must also be silent on these.
    if table.joins.is_some() && !changed.is_empty() {
        rows.extend(rows::read(tx, table, &changed)?);
        capture.drain(tx)?;
    }
    Ok(rows)
}

fn lock_rows(
    tx: &mut Transaction,
    table: &Table,
    ids: &[NativeId],
    tries: usize,
) -> Result<HashMap<NativeId, Row>> {
    let mut left = rows::readable(tx, table, ids);
    let mut locked = HashMap::default();
    for _ in 0..tries {
        if !left.is_empty() {
            locked.extend(rows::try_lock(tx, table, &left)?);
            left.retain(|id| !locked.contains_key(id));
        }
    }
    Ok(locked)
}
