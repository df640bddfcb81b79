//! The order of work in an ordinary transaction: hear the master, capture, release losses, apply the feed, scan, and
//! try the retry entries again.

use super::progress::{Progress, can_apply};
use super::{commands, resync, table_problems};
use crate::apply::{self, FeedPlace, PassOutcome, Report, Retries};
use crate::capture::{self, Capture, CaughtUp};
use crate::mapping::has_staging;
use crate::transaction::Transaction;
use crate::{Result, brake};
use morhub_schemas::wire::Feed;

pub fn run(
    tx: &mut Transaction,
    progress: &mut Progress,
    report: &mut Report,
    retries: &Retries,
    feed: Option<Feed>,
) -> Result<()> {
    let could_apply = can_apply(&tx.state, tx.batch());
    let feed = match feed {
        Some(feed) => hear(tx, progress, feed)?,
        None => None,
    };
    for table in tx.tables {
        if tx.state.of(table).may_have_stale_links() {
            resync::close_links(tx, table);
        }
    }
    let urgency = progress.probe.urgency();

    let mut capture = Capture::default();
    capture::review(tx, &mut capture)?;
    let mut caught_up = capture.catch_up(tx)?;
    progress.has_uncaptured = match &mut caught_up {
        Some(caught_up) => {
            caught_up.release_losses(tx, urgency)?;
            has_staging(tx.tables)
                && can_apply(&tx.state, tx.batch())
                && caught_up.take_staged_requests(tx)?
        }
        None => true,
    };

    // Staged requests that are still unread count too: they were made over the values that applying would replace.
    let may_apply = !progress.has_uncaptured && can_apply(&tx.state, tx.batch());
    if let Some(feed) = feed {
        let writer = if may_apply { caught_up.as_mut() } else { None };
        take_records(tx, progress, report, writer, feed)?;
    }

    if let Some(caught_up) = &mut caught_up {
        caught_up.scan(tx)?;
        caught_up.release_losses(tx, urgency)?;
        brake::note_rest(tx);
        table_problems::report(tx, urgency);
    }

    progress.retry_passes.note_work(tx, report);
    if let Some(caught_up) = &mut caught_up
        && could_apply
        && may_apply
        && progress.is_retry_pass_due(tx.now)
        && progress.retry_passes.advance(tx, caught_up, report, retries, urgency)? == PassOutcome::InVain
    {
        progress.probe.waive_retry_pass();
    }
    progress.retry_passes.note_obstacles(report, tx.now);
    progress.has_unconfirmed_writes = capture.has_unconfirmed_writes();
    Ok(())
}

/// Returns the feed, unless one of its commands has set the adapter's place in the master's log back. Its records then
/// answer another pull than is now due.
fn hear(tx: &mut Transaction, progress: &mut Progress, feed: Feed) -> Result<Option<Feed>> {
    let place = |tx: &Transaction| (tx.state.soft.since, tx.state.soft.only.clone());
    let asked = place(tx);
    commands::hear(tx, progress, &feed)?;
    if tx.take_retry_signal() {
        progress.retry_passes.wake();
    }
    if place(tx) != asked {
        progress.at_head = false;
        return Ok(None);
    }
    Ok(Some(feed))
}

/// Applies a feed's records, and moves on in the master's log. They are asked for again if there is no `writer`, or if one
/// that must be whole is not.
fn take_records(
    tx: &mut Transaction,
    progress: &mut Progress,
    report: &mut Report,
    writer: Option<&mut CaughtUp>,
    feed: Feed,
) -> Result<()> {
    let Feed { mut records, reached: Some(reached), at_head, .. } = feed else { return Ok(()) };
    if !records.is_empty() {
        let Some(caught_up) = writer else {
            progress.at_head = false;
            return Ok(());
        };
        let waiting = apply::with_retry_entries(tx, &records)?;
        progress.needs_whole_records = !waiting.is_empty();
        if waiting.iter().any(|record| record.is_partial) {
            progress.at_head = false;
            return Ok(());
        }
        for record in &mut records {
            record.ack = tx.state.acked.number;
        }
        tx.state.soft.fed = tx.now;
        let place = if at_head { FeedPlace::Head } else { FeedPlace::Behind };
        apply::apply_feed(tx, caught_up, report, records, place)?;
    }
    progress.at_head = at_head;
    if at_head {
        tx.state.soft.note_head();
    }
    tx.state.soft.since = reached;
    Ok(())
}
