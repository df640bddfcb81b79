//! Captures the rows that have a shadow and are gone.

use super::{Occasion, children, direct, returns};
use crate::Result;
use crate::brake::{self, Sign, Verdict};
use crate::mapping::Table;
use crate::state::{Death, Former, Grave, Loss, Shadow, Standing};
use crate::transaction::{Derived, Transaction, departed, holds};
use morhub_schemas::{Control, DELETED, NativeId, Request, Timestamp, claim_time};

/// Whether a row that is gone may be the one that a person is being asked about.
fn may_have_moved(tx: &mut Transaction, table: &Table, id: &NativeId) -> Result<bool> {
    let shadow = tx.shadows.get(&table.entry_name(id)).filter(|shadow| shadow.missing_since().is_none());
    let Some(possible_row) = shadow.and_then(|shadow| shadow.possible_row.as_ref()) else { return Ok(false) };
    let name = table.entry_name(possible_row);
    tx.shadows.load(tx.db, [name.clone()])?;
    Ok(tx.shadows.get(&name).is_some_and(Shadow::is_in_question))
}

/// Deals with each row that has a shadow and is gone, with the time of its delete if the log gave one.
pub(super) fn capture_deletes(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    gone: &[(NativeId, Option<Timestamp>)],
) -> Result<()> {
    let mut deleted = Vec::new();
    for (id, ended) in gone {
        if may_have_moved(tx, table, id)? {
            continue;
        }
        if capture_delete(tx, occasion, table, id, *ended) {
            deleted.push(id.clone());
        }
    }
    children::resend_orphans(tx, table, &deleted)
}

/// Tells whether a link to the row's ID has been closed.
fn capture_delete(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    id: &NativeId,
    logged: Option<Timestamp>,
) -> bool {
    let (Some(mut shadow), derived) = tx.take_shadow(table, id) else { return false };
    let source_time = logged.or(tx.state.of(table).as_of);
    let time = shadow.missing_since().unwrap_or(claim_time(source_time, shadow.newest_time(), tx.now));
    if shadow.missing_since().is_none() {
        holds::expect_cascades(tx, table);
        let last_seen = tx.state.scans_of(table).looked.max(shadow.newest_time());
        shadow.unseen_since = source_time.is_none().then_some(last_seen);
    }
    let verdict =
        if occasion.may_claim(table) { occasion.verdict(table, &Loss::Row) } else { Verdict::PutBack };
    let about = Request::about(&table.type_name, id);
    match fate(&shadow, verdict) {
        Fate::Keep => {
            tx.store_shadow(table, id, derived, Some(shadow));
            return false;
        }
        Fate::Wait => {
            hold(tx, table, id, derived, shadow, logged, time);
            return false;
        }
        Fate::Forget => {}
        Fate::Unlink => {
            tx.send(&about.with(Control::Unlink));
        }
        Fate::PutBack => {
            tx.send(&about.with(Control::Unlink));
            direct::notice_deleted(tx, table, id);
        }
        Fate::Delete => {
            let mut request = Request { deleted: true, time: Some(time), hops: occasion.hops(), ..about };
            request.unseen_since.extend(shadow.unseen_since.map(|since| (DELETED.to_owned(), since)));
            tx.send(&request);
            let grave = Grave { deleted: time, cause: Death::DeletedHere };
            returns::note_grave(tx, occasion, table, id, &shadow, grave);
            tx.state.floor = tx.state.floor.max(time);
            if let Some(record) = shadow.record {
                departed::note_deletion(tx, table, record, time);
                tx.outbox.insert_fences.push(record.to_string());
            }
        }
    }
    let had_link = shadow.standing().has_link() && !shadow.is_displaced();
    if had_link && let Some(record) = shadow.record {
        tx.formers.put(&record.to_string(), Former(id.clone(), None));
    }
    tx.store_shadow(table, id, derived, None);
    had_link
}

/// Has a delete wait for the brake, with what it says about a rollback.
fn hold(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    derived: Derived,
    mut shadow: Shadow,
    logged: Option<Timestamp>,
    time: Timestamp,
) {
    let is_new = shadow.missing_since().is_none();
    let is_unlogged = is_new && logged.is_none();
    let sign = if is_unlogged && tx.state.of(table).may_have_lost(&shadow) {
        Some(Sign::Old)
    } else if is_new && shadow.came_from_elsewhere() {
        Some(Sign::Foreign)
    } else {
        None
    };
    shadow.note_missing(time);
    shadow.drop_values();
    tx.store_shadow(table, id, derived, Some(shadow));
    if is_unlogged {
        holds::await_scan(tx, table, table, Some(&Loss::Row));
    }
    if let Some(sign) = sign {
        brake::note_evidence(tx, table, &Loss::Row, None, sign);
    }
}

/// What becomes of the shadow of a row that is gone.
#[derive(Debug, PartialEq)]
enum Fate {
    /// The row has lost its key, and is not deleted. Its match key may bring it back.
    Keep,
    /// The master has no link for it.
    Forget,
    /// The master has heard of its soft delete already.
    Unlink,
    Wait,
    Delete,
    /// Without its link, the record gets a row again.
    PutBack,
}

fn fate(shadow: &Shadow, verdict: Verdict) -> Fate {
    match verdict {
        _ if shadow.standing() == Standing::Left && shadow.is_displaced() => Fate::Keep,
        _ if !shadow.standing().has_link() => Fate::Forget,
        _ if shadow.soft_deleted => Fate::Unlink,
        Verdict::Wait => Fate::Wait,
        Verdict::Pass | Verdict::Approved => Fate::Delete,
        Verdict::PutBack => Fate::PutBack,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_linked_row_that_the_brake_lets_go_deletes_its_record() {
        let linked = Shadow::default();
        let outside = Shadow::new(None, Standing::Left);
        let mut keyless = outside.clone();
        keyless.displace();
        let mut soft_deleted = Shadow::default();
        soft_deleted.soft_deleted = true;
        for (case, shadow, verdict, expected) in [
            ("not yet judged", &linked, Verdict::Wait, Fate::Wait),
            ("one of a few", &linked, Verdict::Pass, Fate::Delete),
            ("approved", &linked, Verdict::Approved, Fate::Delete),
            ("discarded", &linked, Verdict::PutBack, Fate::PutBack),
            ("it had left `where`", &outside, Verdict::Pass, Fate::Forget),
            ("its key was set to NULL", &keyless, Verdict::Pass, Fate::Keep),
            ("it was soft-deleted before", &soft_deleted, Verdict::Wait, Fate::Unlink),
        ] {
            assert_eq!(fate(shadow, verdict), expected, "{case}");
        }
    }
}
