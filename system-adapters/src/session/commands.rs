//! Takes all of a feed but its records: the ack, the master's commands and its probe.

use super::progress::Progress;
use super::recall::recall;
use crate::state::{Choice, Owed, outbox};
use crate::transaction::Transaction;
use crate::{Result, apply, brake, capture};
use morhub_schemas::ProblemKind;
use morhub_schemas::wire::{AdapterCommand, Decision, Feed};

pub fn hear(tx: &mut Transaction, progress: &mut Progress, feed: &Feed) -> Result<()> {
    tx.state.hub = Some(feed.hub);
    if feed.ack != tx.state.acked {
        outbox::acknowledge(tx.db, feed.ack.number)?;
        tx.state.acked = feed.ack;
        tx.signal_retry();
    }
    let obeyed = tx.state.obeyed;
    for (id, command) in feed.commands.iter().filter(|(id, _)| *id > obeyed) {
        obey(tx, command)?;
        tx.state.obeyed = *id;
    }
    if progress.probe.is_new_in(feed) {
        progress.probe.hear(feed.probe, &tx.state);
        progress.retry_passes.restart();
        for table in tx.tables {
            if !table.is_triggered() || (table.blind && feed.thorough) {
                tx.state.scans_of(table).want();
            }
        }
    }
    Ok(())
}

fn obey(tx: &mut Transaction, command: &AdapterCommand) -> Result<()> {
    match command {
        AdapterCommand::Rescan => {
            for table in tx.tables {
                tx.state.owe(table, Owed::Background);
            }
            let has_new_views = tx.state.accept_new_views();
            if tx.state.stop_awaiting_loads() || has_new_views {
                tx.reopen_session();
            }
        }
        AdapterCommand::Look => {
            for table in tx.tables.iter().filter(|table| !table.is_triggered()) {
                tx.state.scans_of(table).want();
            }
        }
        AdapterCommand::Replay(since, only) => tx.state.soft.rewind(*since, only.clone()),
        AdapterCommand::PutBack(window) => brake::put_back_losses(tx, window),
        AdapterCommand::Recall(type_name, kept_shadows) => {
            if let Some(table) = tx.table(type_name) {
                recall(tx, table, kept_shadows)?;
            }
        }
        AdapterCommand::Decide(decision) => take_answer(tx, decision)?,
    }
    Ok(())
}

/// Hands a person's answer to a problem to whichever part has asked.
fn take_answer(tx: &mut Transaction, decision: &Decision) -> Result<()> {
    let Decision { approved, type_name, record, problem } = decision;
    let table = tx.table(type_name);
    match (problem.kind, record, table, &problem.native_id) {
        (ProblemKind::Children, Some(record), ..) => apply::approve_delete(tx, *record, problem)?,
        (ProblemKind::Unconfirmed, Some(record), ..) => {
            if let Some(remote) = tx.db.remote() {
                remote.forget_doubt(*record)?;
            }
            tx.signal_retry();
        }
        (ProblemKind::Rollback, _, Some(table), Some(id)) => {
            capture::decide_unaccounted(tx, table, id, problem, *approved)?;
        }
        (ProblemKind::Brake | ProblemKind::Rollback, _, Some(table), _) => {
            let choice = if *approved { Choice::Approve } else { Choice::PutBack };
            brake::decide_losses(tx, table, problem, choice);
        }
        (ProblemKind::Altered, _, Some(table), Some(id)) => {
            apply::retry_write(tx, table, id, problem.property.as_deref().unwrap_or_default())?;
        }
        (ProblemKind::Replaced, _, Some(table), Some(id)) => {
            // Each takes only the answer to its own question.
            capture::decide_unaccounted(tx, table, id, problem, *approved)?;
            capture::decide_identity(tx, table, id, problem, *approved)?;
        }
        _ => {}
    }
    Ok(())
}
