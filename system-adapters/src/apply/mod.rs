//! Apply: from the master's records to the application's rows.
//!
//! It runs only in a transaction that has left nothing to capture, so every edit, new row and delete made
//! here is in the shadows and the outbox before anything is written over it.

mod delete;
mod insert;
mod update;
mod waits;

pub use waits::{Sweep, Wait};

use crate::Result;
use crate::connector::{Cause, Refusal, Row, Transact};
use crate::mapping::{Field, Table};
use crate::native::Native;
use crate::work::Work;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{NativeId, Problem, ProblemKind, RecordId};
use std::collections::{BTreeSet, HashMap};

/// How often a group of writes that must succeed together is tried again without those that failed.
const MAX_TRIALS: usize = 8;

/// One record to be applied, and what stood in its way the last time.
struct Task<'a> {
    table: &'a Table,
    record: FeedRecord,
    /// Its delete may go ahead although other rows refer to its row.
    approved: bool,
    problems: Vec<Problem>,
    /// It must be looked at again, though nothing is wrong.
    waiting: bool,
    /// The record whose row must be there before its own can be inserted.
    needs: Option<RecordId>,
}

impl Task<'_> {
    fn is_done(&self) -> bool {
        !self.waiting && self.problems.is_empty()
    }

    fn hops(&self) -> u8 {
        self.record.properties.values().map(|winner| winner.hops).max().unwrap_or(0)
    }

    fn fail(&mut self, kind: ProblemKind, row: Option<&NativeId>, field: Option<&Field>, message: String) {
        let property = field.map(|field| field.property.clone());
        self.problems.push(Problem { kind, native_id: row.cloned(), property, message });
    }

    fn refused(&mut self, refusal: &Refusal, row: Option<&NativeId>, field: Option<&Field>) {
        let (kind, remedy) = match refusal.cause {
            Cause::Unique => (ProblemKind::Unique, "; change the value here or in the other row"),
            Cause::Missing => {
                (ProblemKind::Refused, "; give the record a value, or the column one under `insert`")
            }
            Cause::Other => (ProblemKind::Refused, ""),
        };
        self.fail(kind, row, field, format!("{} refused it: {}{remedy}", self.table.name, refusal.message));
    }

    fn orphaned(&mut self, row: Option<&NativeId>, field: &Field, parent: RecordId) {
        let message = format!(
            "`{}` refers to {} {parent}, which has no row here: it was deleted, or has a problem of its own",
            field.property,
            field.kind.target().unwrap_or_default()
        );
        self.fail(ProblemKind::Parent, row, Some(field), message);
    }
}

/// The rows here of some records.
struct Rows(HashMap<String, Vec<String>>);

impl Rows {
    fn of(&self, record: RecordId) -> impl Iterator<Item = NativeId> {
        let names = self.0.get(&record.to_string()).into_iter().flatten();
        names.filter_map(|name| Some(NativeId(name.split_once('/')?.1.to_owned())))
    }
}

/// The ID and key of each parent's row, read to be sure that it is still there.
type Parents = HashMap<RecordId, (NativeId, Native)>;

fn parent_of(record: &FeedRecord, field: &Field) -> Option<RecordId> {
    field.kind.target().and_then(|_| RecordId::in_value(record.value(&field.property)))
}

impl<'a> Work<'a> {
    /// Applies a feed's records. What must wait is a problem only `at_head`, where nothing more is on its way.
    pub fn apply(&mut self, records: Vec<FeedRecord>, at_head: bool) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.waits.load(self.db, records.iter().map(|record| record.id.to_string()))?;
        let mut tasks = Vec::new();
        for record in records {
            let Some(table) = self.table(&record.type_name) else { continue };
            self.state.floor = self.state.floor.max(record.gone);
            let approved =
                record.deleted && self.waits.get(&record.id.to_string()).is_some_and(Wait::is_approved);
            tasks.push(Task { table, record, approved, problems: Vec::new(), waiting: true, needs: None });
        }
        self.learn_links(&tasks)?;
        while self.pass(&mut tasks)? {}
        insert::name_cycles(&mut tasks);
        tasks.into_iter().for_each(|task| self.file(task, at_head));
        Ok(())
    }

    fn learn_links(&mut self, tasks: &[Task]) -> Result<()> {
        let links = || {
            tasks.iter().flat_map(|task| {
                task.record.links.iter().map(|id| (task.table.note_name(id), task.record.id))
            })
        };
        self.shadows.load(self.db, links().map(|(name, _)| name))?;
        let ack = self.ack();
        for (name, record) in links() {
            if let Some(shadow) = self.shadows.get_mut(&name).filter(|shadow| shadow.born <= ack) {
                self.stirred |= shadow.record.replace(record) != Some(record);
            }
        }
        Ok(())
    }

    /// Tries every task that is not done, and tells whether that wrote anything.
    fn pass(&mut self, tasks: &mut [Task<'a>]) -> Result<bool> {
        let mut open = Vec::from_iter(tasks.iter_mut().filter(|task| !task.is_done()));
        for task in &mut open {
            (task.problems, task.waiting, task.needs) = (Vec::new(), false, None);
        }
        let (mut doomed, mut live): (Vec<_>, Vec<_>) = open.into_iter().partition(|task| task.record.deleted);
        // What an application's triggers do in answer counts one hop more than its cause, so causes are not mixed.
        live.sort_by_key(|task| (task.table.rank, task.hops()));
        let mut wrote = false;
        for group in live.chunk_by_mut(|a, b| (a.table.rank, a.hops()) == (b.table.rank, b.hops())) {
            let table = group[0].table;
            wrote |= self.update(table, group)?;
            wrote |= self.insert(table, group)?;
        }
        Ok(self.delete(&mut doomed)? || wrote)
    }

    /// Loads the shadows of the tasks' records and of their parents.
    fn rows_of(&mut self, tasks: &[&mut Task]) -> Result<Rows> {
        let ids = tasks.iter().flat_map(|task| {
            let parents = task.table.fields.iter().filter_map(|field| parent_of(&task.record, field));
            parents.chain([task.record.id])
        });
        self.shadows.find(self.db, ids.map(|id| id.to_string()).collect()).map(Rows)
    }

    fn parents<'r>(
        &mut self,
        rows: &Rows,
        wanted: impl Iterator<Item = (&'r FeedRecord, &'r Field)>,
    ) -> Result<Parents> {
        let wanted =
            wanted.filter_map(|(record, field)| Some((field.kind.target()?, parent_of(record, field)?)));
        let wanted = BTreeSet::from_iter(wanted);
        let mut parents = Parents::new();
        for table in self.tables {
            let records = wanted.iter().filter(|(target, _)| *target == table.type_name);
            let links =
                Vec::from_iter(records.flat_map(|(_, record)| rows.of(*record).map(|id| (*record, id))));
            let ids = Vec::from_iter(links.iter().map(|(_, id)| id.clone()));
            let found: HashMap<NativeId, Row> = self.read_rows(table, &ids)?;
            for (record, id) in links {
                if let Some(row) = found.get(&id) {
                    parents.entry(record).or_insert((id, row[0].clone()));
                }
            }
        }
        Ok(parents)
    }

    /// Reads back rows just written, and captures whatever the application's triggers did in answer.
    fn read_back(&mut self, table: &Table, ids: &[NativeId], hops: u8) -> Result<()> {
        ids.iter().for_each(|id| self.mark(table, id, |_| ()));
        (self.wrote, self.stirred, self.hops) = (true, true, hops.saturating_add(1));
        self.capture_all()?;
        self.hops = 0;
        Ok(())
    }

    /// Finds a subset of `items` for which `trial` succeeds in full, and keeps only what that did. The trial
    /// tells for each item whether it succeeded, and changes nothing but the database.
    fn all_or_none<T>(
        &mut self,
        mut items: Vec<T>,
        trial: impl Fn(&mut Self, &[T]) -> Result<Vec<bool>>,
    ) -> Result<Vec<T>> {
        for _ in 0..MAX_TRIALS {
            if items.len() < 2 {
                break;
            }
            self.db.transact(Transact::Try)?;
            let succeeded = trial(self, &items)?;
            if succeeded.iter().all(|ok| *ok) {
                self.db.transact(Transact::Keep)?;
                return Ok(items);
            }
            self.db.transact(Transact::Undo)?;
            items = items.into_iter().zip(succeeded).filter_map(|(item, ok)| ok.then_some(item)).collect();
        }
        Ok(Vec::new())
    }
}
