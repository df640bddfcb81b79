//! One transaction of an adapter. The application's rows, the state tables and the outbox commit together or not at all.
//!
//! It caches what it has read of the state tables, and writes what has changed at its end. It decides nothing: capture,
//! the brake and apply work on it.

pub mod departed;
pub mod holds;
mod late;
mod marks;
mod pace;
pub mod rows;
pub mod saved;
mod shadows;
mod unrestated;

pub use late::LateRows;
pub use pace::{Cost, FEWEST_READ, Pace, Paces};
pub use shadows::Derived;
pub use unrestated::Unrestated;

use crate::Result;
use crate::connector::{Connector, Freshness, Scrubbed, StagedResult};
use crate::mapping::Table;
use crate::state::{Cache, Deletion, Former, Grave, Held, Mark, Match, Outbox, RetryEntry, Shadow, State};
use foldhash::HashSet;
use morhub_schemas::{
    Control, NativeId, Problem, ProblemKind, RecordId, Request, Sequence, Timestamp, World,
};

pub struct Transaction<'a> {
    pub db: &'a mut dyn Connector,
    pub world: &'a mut dyn World,
    /// Parents come before their children.
    pub tables: &'a [Table],
    /// When it began, by the master's clock.
    pub now: Timestamp,

    pub state: State,
    pub shadows: Cache<Shadow>,
    pub marks: Cache<Mark>,
    pub retry_entries: Cache<RetryEntry>,
    pub held: Cache<Held>,
    pub formers: Cache<Former>,
    pub graves: Cache<Grave>,
    pub outbox: Outbox,
    matches: Cache<Match>,
    deletions: Cache<Deletion>,
    /// The records whose rows' shadows are all loaded.
    searched_records: HashSet<RecordId>,
    /// For the staging table.
    staged_results: Vec<StagedResult>,

    pub late: LateRows,
    /// Empty except in a resync.
    pub unrestated: Unrestated,
    /// When it began, by this host's clock.
    started: Timestamp,
    /// The most rows that a transaction ever takes on, and the most that this one is to read.
    batch: usize,
    row_limit: usize,
    /// See [`Self::note_contested`].
    contested: Vec<String>,
    /// See [`Self::note_write`].
    has_written: bool,
    /// See [`Self::signal_retry`].
    has_retry_signal: bool,
    /// See [`Self::require_scrub`].
    must_scrub: bool,
    schema_freshness: Freshness,
    afterwards: Afterwards,
}

/// What becomes of the session once a transaction has committed.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    GoOn,
    Reopen,
}

/// A transaction that has written out its caches. It remains to save the state and commit, or to roll back.
pub struct Flushed {
    pub state: State,
    /// Whether anything in the database has changed, the state aside.
    pub has_written: bool,
    /// See [`Transaction::require_current_schema`].
    pub schema_freshness: Freshness,
    pub afterwards: Afterwards,
}

impl<'a> Transaction<'a> {
    /// `db` has begun a transaction already, and `state` is what that holds.
    pub fn new(
        db: &'a mut dyn Connector,
        world: &'a mut dyn World,
        tables: &'a [Table],
        state: State,
        now: Timestamp,
        paces: Paces,
    ) -> Self {
        let has_losses = state.tables.values().any(|table| table.waiting_losses() > 0);
        Self {
            started: world.now(),
            db,
            world,
            tables,
            now,
            shadows: Cache::unread(),
            marks: if state.has_marks { Cache::unread() } else { Cache::of_empty_table() },
            retry_entries: Cache::unread(),
            held: if has_losses { Cache::unread() } else { Cache::of_empty_table() },
            formers: Cache::unread(),
            graves: Cache::unread(),
            outbox: Outbox::default(),
            matches: Cache::unread(),
            deletions: Cache::unread(),
            searched_records: HashSet::default(),
            staged_results: Vec::new(),
            state,
            late: LateRows::default(),
            unrestated: Unrestated::default(),
            batch: paces.batch,
            row_limit: paces.reading.rows(),
            contested: Vec::new(),
            has_written: false,
            has_retry_signal: false,
            must_scrub: false,
            schema_freshness: Freshness::Recent,
            afterwards: Afterwards::GoOn,
        }
    }

    pub fn flush(mut self) -> Result<Flushed> {
        for name in std::mem::take(&mut self.contested) {
            let committed = self.now.plus(self.elapsed_millis());
            if let Some(shadow) = self.shadows.get_mut(&name) {
                shadow.committed = committed;
            }
        }
        debug_assert!(
            self.shadows.loaded().all(|(name, shadow)| !shadow.is_unread() || self.marks.get(name).is_some()),
            "no echo: a row that has been written is read back"
        );
        let mut has_written = self.has_written;
        has_written |= self.shadows.finish(self.db)?;
        has_written |= self.matches.finish(self.db)?;
        has_written |= self.marks.finish(self.db)?;
        has_written |= self.retry_entries.finish(self.db)?;
        has_written |= self.held.finish(self.db)?;
        has_written |= self.formers.finish(self.db)?;
        has_written |= self.graves.finish(self.db)?;
        has_written |= self.deletions.finish(self.db)?;
        if self.must_scrub {
            has_written |= self.db.scrub_entries()? == Scrubbed::Something;
        }
        has_written |= self.db.remote().is_some_and(|remote| remote.is_dirty());
        has_written |= !self.staged_results.is_empty();
        if let Some(staging) = self.db.staging() {
            staging.finish_staged_requests(&self.staged_results)?;
        }
        self.note_marks_left();
        let requests_per_change_batch = self.small_item_limit();
        self.outbox.flush(self.db, self.world, requests_per_change_batch, &mut self.state.last)?;
        Ok(Flushed {
            state: self.state,
            has_written,
            schema_freshness: self.schema_freshness,
            afterwards: self.afterwards,
        })
    }

    pub fn elapsed_millis(&mut self) -> i64 {
        self.world.now().since(self.started)
    }

    /// The most rows that a transaction ever takes on.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The most rows that this one is to read.
    pub fn row_limit(&self) -> usize {
        self.row_limit
    }

    /// The same for log entries and requests, which may be small although their rows are large.
    pub fn small_item_limit(&self) -> usize {
        self.row_limit.max(self.batch / 8)
    }

    /// Does some work that may read only this many rows at a time.
    pub fn with_row_limit<T>(&mut self, row_limit: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let whole = std::mem::replace(&mut self.row_limit, row_limit);
        let outcome = work(self);
        self.row_limit = whole;
        outcome
    }

    /// Notes a change to the database that has not gone through a cache. A transaction without any change is rolled back.
    pub fn note_write(&mut self) {
        self.has_written = true;
    }

    /// Lets it commit only if the schema is still as the session knows it. Otherwise a change may go unseen for a second.
    pub fn require_current_schema(&mut self) {
        self.schema_freshness = Freshness::Current;
    }

    /// Has it leave nothing of the shadows and other entries that have been removed, by this transaction or an earlier one.
    pub fn require_scrub(&mut self) {
        self.must_scrub = true;
    }

    /// Has the session opened afresh once this has committed, since other tables are to be suspended.
    pub fn reopen_session(&mut self) {
        self.afterwards = Afterwards::Reopen;
    }

    /// Notes that something has happened which may let a waiting record be written.
    pub fn signal_retry(&mut self) {
        self.has_retry_signal = true;
    }

    /// Whether a retry has been signalled since the last call.
    pub fn take_retry_signal(&mut self) -> bool {
        std::mem::take(&mut self.has_retry_signal)
    }

    /// Notes a row that has been inserted while the application may be inserting one with the same match key unseen.
    /// Its shadow gets the time of the commit, by which such a pair is known later.
    pub fn note_contested(&mut self, table: &Table, id: &NativeId) {
        self.contested.push(table.entry_name(id));
    }

    pub fn finish_staged_requests(&mut self, staged_results: impl IntoIterator<Item = StagedResult>) {
        self.staged_results.extend(staged_results);
    }

    /// The number of the last request so far.
    pub fn newest_request(&self) -> Sequence {
        self.outbox.newest(self.state.last)
    }

    pub fn table(&self, type_name: &str) -> Option<&'a Table> {
        self.tables.iter().find(|table| table.type_name == type_name)
    }

    /// Puts a request into the outbox, and returns its number.
    pub fn send(&mut self, request: &Request) -> Sequence {
        if self.unrestated.absorbs(request) {
            return self.newest_request();
        }
        let number = self.outbox.push(request, self.state.last);
        tracing::debug!(
            r#type = request.type_name,
            row = request.native_id.as_ref().map(|id| id.0.as_str()),
            request = number.0,
            properties = ?Vec::from_iter(request.changes.keys().chain(request.tallies.keys())),
            deleted = request.deleted,
            "captured"
        );
        number
    }

    /// Replaces the problems of a row.
    pub fn report(&mut self, table: &Table, id: &NativeId, problems: Vec<Problem>) {
        self.send(&Request::about(&table.type_name, id).with(Control::Problems(problems)));
    }

    /// Lists a problem that stays until it is discarded.
    pub fn notice(&mut self, table: &Table, problem: Problem) {
        self.send(
            &Request { type_name: table.type_name.clone(), ..Request::default() }
                .with(Control::Notice(problem)),
        );
    }

    pub fn notice_altered(&mut self, table: &Table, id: &NativeId, message: String) {
        let problem = Problem::new(ProblemKind::Altered, Some(id.clone()), None, message);
        self.notice(table, problem);
    }
}
