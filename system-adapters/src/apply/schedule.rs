//! When to begin the next retry pass. Passes must never crowd out edits, so the more retry entries there are, the
//! longer the pause between two.

use super::retry_pass::{self, RetryPass};
use super::{Apply, Report, Retries};
use crate::Result;
use crate::brake::Urgency;
use crate::capture::CaughtUp;
use crate::transaction::Transaction;
use morhub_schemas::Timestamp;

/// How often retry entries are tried for causes that the adapter cannot see, such as a dropped constraint.
const RETRY_MILLIS: i64 = 10_000;
/// The pause after meeting a lock, or another delay that will pass.
const DELAY_MILLIS: i64 = 20;

#[derive(Clone)]
pub struct Schedule {
    running: Option<Running>,
    /// The last retry pass found none, and none has been made since.
    has_no_retry_entries: bool,
    /// A retry entry's cause may have cleared since the last retry pass began.
    is_woken: bool,
    /// When the last retry pass ended, and how many entries it tried.
    ended: Timestamp,
    tried: i64,
    /// See [`super::retries::Plan::next`].
    next: Option<Timestamp>,
    /// When a record last met a delay.
    delayed: Timestamp,
    /// A table with a row that a record waits for, since the application keeps it locked.
    locked_table: Option<String>,
}

#[derive(Clone, Default)]
struct Running {
    retry_pass: RetryPass,
    /// It has cleared something or met a passing delay, so another retry pass may clear more.
    has_helped: bool,
    has_met_lock: bool,
}

/// How far one transaction has taken a retry pass.
#[derive(Clone, Copy, PartialEq)]
pub enum PassOutcome {
    Partly,
    /// Another may clear more.
    Helpfully,
    InVain,
}

impl Default for Schedule {
    /// Nothing is known of the retry entries at first, so a retry pass is due.
    fn default() -> Self {
        Self {
            running: None,
            has_no_retry_entries: false,
            is_woken: true,
            ended: Timestamp::NEVER,
            tried: 0,
            next: None,
            delayed: Timestamp::NEVER,
            locked_table: None,
        }
    }
}

impl Schedule {
    pub fn has_no_retry_entries(&self) -> bool {
        self.has_no_retry_entries
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn locked_table(&self) -> Option<&String> {
        self.locked_table.as_ref()
    }

    /// Something has happened that may have cleared a retry entry.
    pub fn wake(&mut self) {
        self.is_woken = true;
    }

    /// Has the next retry pass begin with the first entry.
    pub fn restart(&mut self) {
        self.running = None;
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        let pause = if self.is_woken { self.tried } else { RETRY_MILLIS.max(self.tried * 20) };
        let is_rest_over = self.next.is_some_and(|next| next <= now) && now.is_due(self.ended, self.tried);
        self.is_possible(now) && (self.is_running() || is_rest_over || now.is_due(self.ended, pause))
    }

    /// Whether a retry pass could achieve anything now, due or not.
    pub fn is_possible(&self, now: Timestamp) -> bool {
        !self.has_no_retry_entries && now.is_due(self.delayed, DELAY_MILLIS)
    }

    /// Takes in what a transaction has captured and applied before it comes to the retry pass.
    pub fn note_work(&mut self, tx: &mut Transaction, report: &mut Report) {
        if tx.retry_entries.loaded().next().is_some() {
            self.has_no_retry_entries = false;
        }
        self.take_retry_signal(tx, report);
    }

    /// Takes in the locks and delays that a transaction has met, at its end.
    pub fn note_obstacles(&mut self, report: &Report, now: Timestamp) {
        if report.locked_table.is_some() {
            self.locked_table.clone_from(&report.locked_table);
        }
        if report.delayed {
            self.delayed = now;
            self.wake();
        }
    }

    /// Tries the next retry entries again.
    pub fn advance(
        &mut self,
        tx: &mut Transaction,
        caught_up: &mut CaughtUp,
        report: &mut Report,
        retries: &Retries,
        urgency: Urgency,
    ) -> Result<PassOutcome> {
        let is_first_step = self.running.is_none();
        if is_first_step {
            self.is_woken = false;
        }
        let mut running = self.running.take().unwrap_or_default();
        retry_pass::advance(
            tx,
            &mut Apply::new(caught_up, report),
            &mut running.retry_pass,
            retries,
            urgency,
        )?;
        let has_changed_rows = self.take_retry_signal(tx, report);
        running.has_helped |= has_changed_rows || report.delayed;
        running.has_met_lock |= report.locked_table.is_some();
        if !running.retry_pass.has_ended() {
            self.running = Some(running);
            return Ok(PassOutcome::Partly);
        }
        self.ended = tx.now;
        self.tried = running.retry_pass.count as i64;
        // Between two steps, a feed may have left retry entries that the retry pass has not counted.
        self.has_no_retry_entries = self.tried == 0 && is_first_step;
        self.next = running.retry_pass.next;
        if !running.has_met_lock {
            self.locked_table = None;
        }
        Ok(if running.has_helped { PassOutcome::Helpfully } else { PassOutcome::InVain })
    }

    fn take_retry_signal(&mut self, tx: &mut Transaction, report: &mut Report) -> bool {
        let has_changed_rows = tx.take_retry_signal();
        if has_changed_rows {
            report.lessons.has_changed_rows = true;
            self.wake();
        }
        has_changed_rows
    }
}
