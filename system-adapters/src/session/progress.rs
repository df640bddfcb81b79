//! How far an adapter has come, as far as that is not stored. Pure.

use super::probe::Probe;
use crate::apply::Schedule;
use crate::brake::{self, Urgency};
use crate::mapping::Table;
use crate::state::State;
use morhub_schemas::Timestamp;

/// Nothing is applied while more batches than this await the ack, which bounds the insert fences held in memory.
const MAX_UNSENT_BATCHES: i64 = 64;

/// A transaction works on a copy, which takes effect only if it commits.
#[derive(Clone, Default)]
pub struct Progress {
    /// The last transaction left changes or staged requests for the next.
    pub has_uncaptured: bool,
    /// The last feed reached the end of the master's log, and was applied.
    pub at_head: bool,
    /// The last feed had a record with a retry entry, which only a whole record can replace.
    pub needs_whole_records: bool,
    /// A remote system has yet to show what came of some writes.
    pub has_unconfirmed_writes: bool,
    pub retry_passes: Schedule,
    pub probe: Probe,
}

/// Whether the master knows enough of what has happened here for its records to be applied.
pub fn can_apply(state: &State, batch: usize) -> bool {
    state.is_introduced() && state.last.number.0 - state.acked.number.0 <= MAX_UNSENT_BATCHES * batch as i64
}

impl Progress {
    /// A retry entry's copy of its record is current only at the head of the feed, so only there is it tried again.
    pub fn is_retry_pass_due(&self, now: Timestamp) -> bool {
        let is_required = self.probe.needs_retry_pass() && self.retry_passes.is_possible(now);
        self.at_head && (is_required || self.retry_passes.is_due(now))
    }

    /// Answers the probe if everything has been looked at, and the master has what came of it.
    pub fn follow_probe(&mut self, state: &State, tables: &[Table], now: Timestamp) {
        if self.at_head && self.retry_passes.has_no_retry_entries() {
            self.probe.waive_retry_pass();
        }
        // What a remote system shows in the end may be a mass loss, which the brake needs more scans to judge.
        if self.has_unconfirmed_writes {
            self.probe.count_scans_from_now(state);
        }
        let is_captured = !self.has_uncaptured
            && !self.has_unconfirmed_writes
            && !self.probe.awaits_scans(state)
            && !self.probe.awaits_settling(state, now)
            && brake::due(state, tables, now, Urgency::Awaited).is_empty();
        if is_captured && self.at_head {
            self.probe.note_rest(state);
        }
        self.probe.note_ack(state.acked.number);
    }
}
