//! Scans and polls: comparing a table with its shadows, a batch per transaction.

use super::{Capture, review};
use crate::connector::{Fetched, Which};
use crate::mapping::{Table, native_id};
use crate::state::{Cursor, Owed, Start, State};
use crate::transaction::{FEWEST_READ, Transaction, holds, rows};
use crate::{Result, brake};
use morhub_schemas::{NativeId, Timestamp};

pub fn is_scan_due(state: &State, tables: &[Table], now: Timestamp) -> bool {
    tables.iter().any(|table| {
        let scans = &state.soft.scans[&table.type_name];
        scans.is_due(table, now) || scans.is_poll_due(table, now)
    })
}

/// Takes the next step of each scan and poll that is due.
pub fn scan(tx: &mut Transaction, capture: &mut Capture) -> Result<()> {
    let whole = tx.row_limit();
    let share = whole.div_ceil(scans_to_step(tx).max(1)).max(whole.min(FEWEST_READ));
    tx.with_row_limit(share, |tx| step_scans(tx, capture))
}

/// How many scans share the rows of this transaction.
fn scans_to_step(tx: &Transaction) -> usize {
    let mut count = 0;
    for table in tx.tables {
        count += usize::from(tx.state.soft.scans[&table.type_name].is_due(table, tx.now));
        if tx.state.tables[&table.type_name].owed == Some(Owed::Blocking) {
            break;
        }
    }
    count
}

fn step_scans(tx: &mut Transaction, capture: &mut Capture) -> Result<()> {
    for table in tx.tables {
        let before = tx.newest_request();
        poll(tx, capture, table)?;
        let blocking = tx.state.of(table).owed == Some(Owed::Blocking);
        if tx.state.scans_of(table).is_due(table, tx.now) {
            scan_batch(tx, capture, table)?;
        }
        let newest = tx.newest_request();
        if newest != before {
            tx.signal_retry();
        }
        if blocking {
            tx.state.scanned = newest;
            // Parents are scanned to the end before their children.
            break;
        }
    }
    Ok(())
}

/// Looks at the rows whose timestamp has moved on. What that misses, such as a delete or a late commit, the
/// next scan finds.
fn poll(tx: &mut Transaction, capture: &mut Capture, table: &Table) -> Result<()> {
    let scans = tx.state.scans_of(table).clone();
    if !scans.is_poll_due(table, tx.now) {
        return Ok(());
    }
    let limit = tx.row_limit();
    let mut rows = match tx.db.timestamps() {
        Some(timestamps) => timestamps.modified_after(table, scans.newest().map(Vec::as_slice), limit)?,
        None => Vec::new(),
    };
    let ids = rows
        .iter()
        .filter_map(|row| native_id(&row[1..]).filter(|id| rows::fits_state_tables(tx, table, id)));
    capture.examine(tx, table, &Vec::from_iter(ids))?;
    let finished = if rows.len() < limit { Some(tx.now) } else { None };
    tx.state.scans_of(table).note_poll(rows.pop(), finished);
    Ok(())
}

fn scan_batch(tx: &mut Transaction, capture: &mut Capture, table: &Table) -> Result<()> {
    let mut cursor = match tx.state.scans_of(table).take_cursor() {
        Some(cursor) => cursor,
        None => begin_scan(tx, table)?,
    };
    let next = loop {
        let (ids, next) = next_ids(tx, capture, table, &cursor)?;
        examine_found(tx, capture, table, &ids)?;
        match next {
            Some(Cursor::Shadows(_)) if !tx.state.scans_of(table).may_miss_rows() => break None,
            Some(first @ Cursor::Shadows(_)) if matches!(cursor, Cursor::Rows(_)) => cursor = first,
            Some(first @ Cursor::Rows(None)) => cursor = first,
            next => break next,
        }
    };
    // Waiting for a file to be whole, or for an API's turn, is no work to rest from.
    let took = if next == Some(Cursor::Fetch) { 0 } else { tx.elapsed_millis() };
    if tx.state.scans_of(table).advance(next, tx.now, took) {
        let overlong = tx.state.scans_of(table).overlong();
        // Reading them forgets those that have gone, which have no shadow for the scan to miss.
        let unfiltered = Vec::from_iter(tx.state.of(table).unfiltered.keys().cloned());
        rows::read(tx, table, &unfiltered)?;
        let keyless = tx.db.count_keyless(table)?;
        tx.state.of(table).end_scan(keyless, overlong);
    }
    Ok(())
}

fn begin_scan(tx: &mut Transaction, table: &Table) -> Result<Cursor> {
    let newest = match tx.db.timestamps() {
        Some(timestamps) if !table.is_triggered() => timestamps.last_modified(table)?,
        _ => None,
    };
    let from_nothing = table.is_triggered()
        && !table.blind
        && tx.state.of(table).is_first_scan()
        && tx.state.of(table).rows == 0;
    brake::ripen_losses(tx, table);
    let newest_request = tx.newest_request();
    let start = if from_nothing { Start::FromNothing } else { Start::Otherwise };
    tx.state.scans_of(table).begin(start, tx.now, newest_request, newest);
    Ok(Cursor::Fetch)
}

/// A copy that is as the last scan found it needs no other.
fn fetch(tx: &mut Transaction, capture: &mut Capture, table: &Table) -> Result<Option<Cursor>> {
    let Some(remote) = tx.db.remote() else { return Ok(Some(Cursor::Rows(None))) };
    let fetched = remote.fetch(table)?;
    review::review(tx, capture)?;
    let Some(Fetched { version, as_of, trouble }) = fetched else { return Ok(Some(Cursor::Fetch)) };
    let known = tx.state.of(table);
    known.as_of = as_of.or(known.forgotten.map(|lost| lost.since));
    known.refused = trouble;
    let is_owed = known.owed.is_some();
    let is_new = tx.state.scans_of(table).note_version(version);
    Ok((is_owed || is_new).then_some(Cursor::Rows(None)))
}

fn next_ids(
    tx: &mut Transaction,
    capture: &mut Capture,
    table: &Table,
    cursor: &Cursor,
) -> Result<(Vec<NativeId>, Option<Cursor>)> {
    match cursor {
        Cursor::Fetch => Ok((Vec::new(), fetch(tx, capture, table)?)),
        Cursor::Rows(after) => {
            let mut keys = tx.db.keys(table, after.as_deref(), tx.row_limit())?;
            let (ids, overlong): (Vec<_>, Vec<_>) = keys
                .iter()
                .filter_map(|key| native_id(key))
                .partition(|id| rows::fits_state_tables(tx, table, id));
            tx.state.scans_of(table).count_overlong(overlong.len());
            let shadows = || Cursor::Shadows(table.entry_name(&NativeId::default()));
            Ok((ids, Some(if keys.len() == tx.row_limit() { Cursor::Rows(keys.pop()) } else { shadows() })))
        }
        Cursor::Shadows(after) => {
            tx.shadows.flush(tx.db)?;
            let limit = tx.row_limit();
            let names = tx.shadows.read(tx.db, Which::AfterName(after, limit))?;
            let mut ids = Vec::from_iter(names.iter().map_while(|(_, name)| table.id_in(name)));
            let next = match ids.last() {
                Some(last) if ids.len() == limit => Some(Cursor::Shadows(table.entry_name(last))),
                _ => None,
            };
            let rows = rows::read(tx, table, &ids)?;
            ids.retain(|id| !rows.contains_key(id));
            Ok((ids, next))
        }
    }
}

/// What a scan finds may have happened behind its cursor too, so the brake waits for the next to see it whole.
fn examine_found(tx: &mut Transaction, capture: &mut Capture, table: &Table, ids: &[NativeId]) -> Result<()> {
    let before = tx.state.of(table).waiting_losses();
    let present = capture.examine(tx, table, ids)?;
    brake::note_kept(tx, table, present.keys());
    if let Some(lapse) = &mut tx.state.of(table).lapse {
        for shadow in present.keys().filter_map(|id| tx.shadows.get(&table.entry_name(id))) {
            lapse.note_survivor(shadow);
        }
    }
    if tx.state.of(table).waiting_losses() > before {
        holds::await_scan(tx, table, table, None);
    }
    Ok(())
}
