//! Apply: from the master's records to the application's rows.
//!
//! It runs only in a transaction that has left nothing to capture, so every edit, new row and delete made
//! here is in the shadows and the outbox before anything is written over it.

mod altered;
mod comeback;
mod delete;
mod effect;
mod erasure;
mod insert;
mod match_candidates;
mod order;
mod parents;
mod report;
mod retries;
mod retry_entries;
mod retry_pass;
mod schedule;
mod sets;
mod soft_delete;
mod stale;
mod task;
mod ties;
mod unaccounted;
mod update;

pub use altered::retry_write;
pub use effect::{Action, Effect};
pub use report::Report;
pub use retries::Retries;
pub use retry_entries::{approve_delete, with_retry_entries};
pub use schedule::{PassOutcome, Schedule};

use crate::Result;
use crate::capture::{Capture, CaughtUp};
use crate::connector::{Cause, Savepoint, usage};
use crate::mapping::{Field, Row, Table};
use crate::transaction::{Cost, Transaction};
use foldhash::HashMap;
use morhub_schemas::config::OnDelete;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{NativeId, RecordId};
use parents::{Parents, UsedParents};
use std::time::Duration;
use task::Task;

/// How often a group of writes that must succeed together is tried again without those that failed.
const MAX_TRIALS: usize = 8;
/// Up to this many refused records are tried again in the same transaction, in case its other writes have helped.
const FEW_REFUSED: usize = 16;

/// Where in the feed some records are. One that must wait is a problem only at the head, where nothing more is on its way.
#[derive(Clone, Copy, PartialEq)]
pub enum FeedPlace {
    Head,
    Behind,
}

/// The rows here of some records.
#[derive(Default)]
struct Rows(HashMap<RecordId, Vec<NativeId>>);

impl Rows {
    fn of(&self, record: RecordId) -> impl Iterator<Item = NativeId> {
        self.0.get(&record).into_iter().flatten().cloned()
    }
}

fn parent_of(record: &FeedRecord, field: &Field) -> Option<RecordId> {
    field.target().and_then(|_| RecordId::in_value(record.value(&field.property)))
}

/// Applies as many of a feed's records as there is time for. The others become retry entries.
pub fn apply_feed(
    tx: &mut Transaction,
    caught_up: &mut CaughtUp,
    report: &mut Report,
    records: Vec<FeedRecord>,
    place: FeedPlace,
) -> Result<()> {
    Apply::new(caught_up, report).apply_in_time(tx, records, place)
}

struct Apply<'w> {
    /// Rows are examined once more before they are written, and read back afterwards.
    capture: &'w mut Capture,
    report: &'w mut Report,
    used_parents: UsedParents,
}

impl<'w> Apply<'w> {
    fn new(caught_up: &'w mut CaughtUp, report: &'w mut Report) -> Self {
        Self { capture: caught_up.capture(), report, used_parents: UsedParents::default() }
    }

    fn apply_in_time(
        &mut self,
        tx: &mut Transaction,
        records: Vec<FeedRecord>,
        place: FeedPlace,
    ) -> Result<()> {
        let rows = records.len();
        let started = tx.world.now();
        set_deadline(tx, self.report.pace.deadline(rows));
        let before = usage(tx.db);
        self.apply(tx, records, place)?;
        set_deadline(tx, None);
        let millis = tx.world.now().since(started);
        self.report.millis += millis;
        let after = usage(tx.db);
        // Waiting for the application's locks says nothing of what rows cost.
        let millis = millis - (after.waited - before.waited).as_millis() as i64;
        self.report.pace.learn(Cost { rows, millis, bytes: after.bytes_read - before.bytes_read });
        Ok(())
    }

    fn apply(&mut self, tx: &mut Transaction, records: Vec<FeedRecord>, place: FeedPlace) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        tx.retry_entries.load(tx.db, records.iter().map(|record| record.id.to_string()))?;
        let mut tasks = Vec::new();
        for record in records {
            let Some(table) = tx.table(&record.type_name) else { continue };
            tx.state.floor = tx.state.floor.max(record.gone);
            tasks.push(retry_entries::task(tx, table, record));
        }
        learn_links(tx, &tasks)?;
        erasure::forget_erased(tx, &tasks)?;
        // One write may make room for another, as a parent does for its child.
        while self.pass(tx, &mut tasks)? > 0 {}
        insert::name_cycles(&mut tasks);
        let rows =
            rows_of(tx, &Vec::from_iter(tasks.iter_mut().filter(|task| !task.record.results.is_empty())))?;
        // What there was no time for may be all that the others are waiting for.
        let is_cut_short =
            tx.db.remote().is_none() && tasks.iter().any(|task| task.delay() == Some(Cause::Later));
        let place = if is_cut_short { FeedPlace::Behind } else { place };
        for task in tasks {
            let row = rows.of(task.record.id).next();
            retry_entries::file(tx, self.report, task, row, place);
        }
        Ok(())
    }

    /// Tries every task that is not done, and returns how many rows that has written or linked.
    fn pass<'a>(&mut self, tx: &mut Transaction<'a>, tasks: &mut [Task<'a>]) -> Result<usize> {
        let are_few_refused = tasks.iter().filter(|task| task.is_refused()).count() <= FEW_REFUSED;
        let is_open = |task: &&mut Task| !task.is_done() && (are_few_refused || !task.is_refused());
        let mut open = Vec::from_iter(tasks.iter_mut().filter(is_open));
        for task in &mut open {
            task.begin_attempt();
        }
        let (mut doomed, mut live): (Vec<_>, Vec<_>) = open.into_iter().partition(|task| task.record.deleted);
        // The reaction of an application's triggers counts one hop more than its cause, so causes are not mixed.
        live.sort_by_key(|task| (task.table.rank, task.hops()));
        let mut written = 0;
        for group in live.chunk_by_mut(|a, b| (a.table.rank, a.hops()) == (b.table.rank, b.hops())) {
            let table = group[0].table;
            written += soft_delete::write_soft_deletes(tx, self, table, group)?;
            // Only the updates and inserts below can be altered, so what earlier read-backs have found is dropped.
            self.capture.take_inexact();
            written += update::update(tx, self, table, group)?;
            written += insert::insert(tx, self, table, group)?;
            altered::report_alterations(tx, self, table, group);
            parents::check_used(tx, self)?;
        }
        erasure::report_unerased(tx, &mut doomed)?;
        doomed.retain(|task| task.table.map.mode.subscribes());
        doomed.sort_by_key(|task| task.table.rank);
        for group in doomed.chunk_by_mut(|a, b| a.table.rank == b.table.rank) {
            written += soft_delete::write_soft_deletes(tx, self, group[0].table, group)?;
        }
        doomed.retain(|task| task.record.erased || matches!(task.table.map.on_delete, OnDelete::Delete));
        written += delete::delete(tx, self, &mut doomed)?;
        erasure::report_remnants(tx, &mut doomed)?;
        Ok(written)
    }

    /// Locks the tasks' rows, and captures what may have changed in them unseen. Returns those that can be written now.
    fn lock_for(
        &mut self,
        tx: &mut Transaction,
        table: &Table,
        tasks: &mut [&mut Task],
        links: Vec<(usize, NativeId)>,
    ) -> Result<Vec<(usize, NativeId, Row)>> {
        let mut rows = self.capture.lock_and_examine(
            tx,
            table,
            &Vec::from_iter(links.iter().map(|(_, id)| id.clone())),
        )?;
        for (at, id) in links.iter().filter(|(_, id)| tx.is_late(&table.entry_name(id))) {
            tasks[*at].locked(Some(id));
        }
        let mut locked = Vec::new();
        for (at, id) in links {
            // The application may have given the ID to another row since this transaction last looked.
            if tx.is_row_of(table, &id, tasks[at].record.id)
                && let Some(row) = rows.remove(&id)
            {
                locked.push((at, id, row));
            }
        }
        Ok(locked)
    }

    /// Reads back rows just written.
    fn read_back(&mut self, tx: &mut Transaction, table: &Table, ids: &[NativeId], hops: u8) -> Result<()> {
        for id in ids {
            tx.mark_for_reading(table, id);
        }
        if !ids.is_empty() {
            self.capture.capture_reactions(tx, hops)?;
        }
        Ok(())
    }
}

fn set_deadline(tx: &mut Transaction, time_left: Option<Duration>) {
    if let Some(meter) = tx.db.meter() {
        meter.set_deadline(time_left);
    }
}

fn learn_links(tx: &mut Transaction, tasks: &[Task]) -> Result<()> {
    let links = || {
        tasks
            .iter()
            .flat_map(|task| task.record.links.iter().map(|id| (task.table.entry_name(id), &task.record)))
    };
    tx.shadows.load(tx.db, links().map(|(name, _)| name))?;
    for (name, record) in links() {
        let Some(shadow) = tx.shadows.get(&name).filter(|shadow| shadow.born <= record.ack) else {
            continue;
        };
        if shadow.record != Some(record.id) {
            if let Some(shadow) = tx.shadows.get_mut(&name) {
                shadow.former_record = shadow.record.replace(record.id);
            }
            tx.signal_retry();
        }
        // Its row is known now, so the state table need not be searched for one.
        if record.links.len() == 1 {
            tx.assume_rows_loaded(record.id);
        }
    }
    Ok(())
}

/// Loads the shadows of the tasks' records and of their parents.
fn rows_of(tx: &mut Transaction, tasks: &[&mut Task]) -> Result<Rows> {
    let ids = tasks.iter().flat_map(|task| {
        let parents = task.table.fields.iter().filter_map(|field| parent_of(&task.record, field));
        let members = task.table.fields.iter().flat_map(|field| sets::member_records(&task.record, field));
        parents.chain(members).chain([task.record.id])
    });
    tx.rows_of_records(ids.collect()).map(Rows)
}

/// Finds a subset of `items` for which `trial` succeeds in full, and keeps only what that did. The trial
/// gives a result for each item that succeeded, and changes nothing but the database. It cannot be cut short, so
/// the transaction has no deadline from here on.
fn all_or_none<T, R>(
    tx: &mut Transaction,
    mut items: Vec<T>,
    trial: impl Fn(&mut Transaction, &[T]) -> Result<Vec<Option<R>>>,
) -> Result<Vec<(T, R)>> {
    for _ in 0..MAX_TRIALS {
        if items.len() < 2 {
            break;
        }
        let Some(savepoint) = Savepoint::open(tx.db)? else { break };
        set_deadline(tx, None);
        let results = trial(tx, &items)?;
        if results.iter().all(Option::is_some) {
            savepoint.release(tx.db)?;
            return Ok(items.into_iter().zip(results.into_iter().flatten()).collect());
        }
        savepoint.undo(tx.db)?;
        items = items.into_iter().zip(results).filter_map(|(item, result)| result.map(|_| item)).collect();
    }
    Ok(Vec::new())
}
