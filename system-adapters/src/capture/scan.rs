//! Scans and polls: comparing a table with its shadows, a batch per transaction.

use super::{Capture, review};
use crate::connector::{Fetched, Which};
use crate::mapping::{Table, native_id};
use crate::state::{Cursor, Owed, State};
use crate::transaction::{FEWEST_READ, Transaction};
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
        Some(timestamps) => timestamps.modified_after(table, scans.newest.as_deref(), limit)?,
        None => Vec::new(),
    };
    let ids = rows.iter().filter_map(|row| native_id(&row[1..]).filter(|id| tx.fits_state_tables(table, id)));
    capture.examine(tx, table, &Vec::from_iter(ids))?;
    let polled = if rows.len() < limit { tx.now } else { scans.polled };
    let scans = tx.state.scans_of(table);
    scans.polled = polled;
    scans.newest = rows.pop().or(scans.newest.take());
    Ok(())
}

fn scan_batch(tx: &mut Transaction, capture: &mut Capture, table: &Table) -> Result<()> {
    let mut cursor = match tx.state.scans_of(table).cursor.take() {
        Some(cursor) => cursor,
        None => begin_scan(tx, table)?,
    };
    let number = tx.state.scans_of(table).begun;
    let next = loop {
        let (ids, next) = next_ids(tx, capture, table, &cursor)?;
        examine_found(tx, capture, table, &ids)?;
        match next {
            // Each shadow is then of a row that this scan has seen, and whose delete a trigger would log.
            Some(Cursor::Shadows(_)) if tx.state.scans_of(table).from_nothing => break None,
            Some(first @ Cursor::Shadows(_)) if matches!(cursor, Cursor::Rows(_)) => cursor = first,
            Some(first @ Cursor::Rows(None)) => cursor = first,
            next => break next,
        }
    };
    // Waiting for a file to be whole, or for an API's turn, is no work to rest from.
    let took = if next == Some(Cursor::Fetch) { 0 } else { tx.elapsed_millis() };
    let scans = tx.state.scans_of(table);
    // Something that came to light meanwhile may have called for a fresh start.
    if scans.began == Timestamp::NEVER {
        return Ok(());
    }
    scans.cursor = next;
    scans.took += took;
    if scans.cursor.is_none() {
        scans.done = number;
        scans.ended = tx.now.plus(took);
        scans.versions.1 = scans.versions.0;
        scans.looked = scans.began;
        scans.looked_after = scans.began_after;
        let overlong = scans.overlong;
        // Reading them forgets those that have gone, which have no shadow for the scan to miss.
        let unfiltered = Vec::from_iter(tx.state.of(table).unfiltered.keys().cloned());
        tx.read_rows(table, &unfiltered)?;
        let keyless = tx.db.count_keyless(table)?;
        let known = tx.state.of(table);
        // What the first file to be read holds is a baseline, however late that comes.
        known.is_first_scan &= known.refused.is_some();
        if !known.is_first_scan && known.forgotten.take().is_some() {
            known.as_of = None;
        }
        known.owed = None;
        known.keyless = keyless;
        known.overlong = overlong;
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
        && tx.state.of(table).is_first_scan
        && tx.state.of(table).rows == 0;
    brake::ripen_losses(tx, table);
    let newest_request = tx.newest_request();
    let scans = tx.state.scans_of(table);
    scans.began_after = newest_request;
    scans.from_nothing = from_nothing;
    scans.overlong = 0;
    scans.begun += 1;
    scans.began = tx.now;
    scans.took = 0;
    // The scan will see all that is older.
    scans.newest = newest;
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
    let scans = tx.state.scans_of(table);
    scans.versions.0 = Some(version);
    Ok((is_owed || scans.versions.1 != Some(version)).then_some(Cursor::Rows(None)))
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
            let (ids, overlong): (Vec<_>, Vec<_>) =
                keys.iter().filter_map(|key| native_id(key)).partition(|id| tx.fits_state_tables(table, id));
            tx.state.scans_of(table).overlong += overlong.len() as i64;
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
            let rows = tx.read_rows(table, &ids)?;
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
            if shadow.first <= lapse.noticed {
                lapse.newest_survivor = lapse.newest_survivor.max(shadow.first);
            }
        }
    }
    if tx.state.of(table).waiting_losses() > before {
        tx.await_scan(table, table, None);
    }
    Ok(())
}
