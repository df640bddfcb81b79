//! Where the scans and polls of one table stand, and when the next is due. Pure.

use crate::mapping::{Row, Table};
use morhub_schemas::config::Capture;
use morhub_schemas::{Sequence, Timestamp};
use serde::{Deserialize, Serialize};

/// A table rests this many times as long as its last scan took, so that a large one is not scanned without pause.
const REST: i64 = 2;
/// The same for a polled table whose `modified` column finds most changes sooner. It tells nothing of joined rows.
const LONG_REST: i64 = 20;

/// Where the scans of one table stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scans {
    cursor: Option<Cursor>,
    /// Scans are numbered as they begin. `wanted` is the lowest that would see what someone has asked about.
    begun: u64,
    done: u64,
    wanted: u64,
    began: Timestamp,
    ended: Timestamp,
    /// When the last scan to end had begun. What a later look finds has happened since.
    #[serde(default)]
    pub looked: Timestamp,
    /// The last request before the newest scan began, and the last before the last scan to end did.
    #[serde(default)]
    began_after: Sequence,
    #[serde(default)]
    pub looked_after: Sequence,
    /// The milliseconds spent on the newest scan, without the time that the adapter was stopped in the middle of it.
    took: i64,
    /// The rows that the newest scan has passed over, as their IDs are too long.
    #[serde(default)]
    overlong: i64,
    /// Until this scan has ended, the table counts as being renumbered.
    #[serde(default)]
    renumbered: u64,
    /// See [`Start::FromNothing`].
    from_nothing: bool,
    /// The version of a remote table's copy that the newest scan began with, and that the last to end did.
    versions: (Option<i64>, Option<i64>),
    polled: Timestamp,
    newest: Option<Row>,
}

/// A scan looks at every row, and then for the row of every shadow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cursor {
    /// Before that, a remote table is brought up to date.
    Fetch,
    Rows(Option<Row>),
    Shadows(String),
}

/// What a table is like as a scan begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// It has triggers and no shadows. So each shadow that it gets is of a row that the scan has seen, and whose delete a
    /// trigger would log.
    FromNothing,
    Otherwise,
}

/// The course of one scan, and of the polls between scans.
impl Scans {
    /// `after` is the last request so far. `newest` is the table's greatest `modified` and key: the scan will see all
    /// that is older.
    pub fn begin(&mut self, start: Start, now: Timestamp, after: Sequence, newest: Option<Row>) {
        self.from_nothing = start == Start::FromNothing;
        self.begun += 1;
        self.began = now;
        self.began_after = after;
        self.took = 0;
        self.overlong = 0;
        self.newest = newest;
    }

    /// Where the scan that is under way is to go on. [`Self::advance`] follows.
    pub fn take_cursor(&mut self) -> Option<Cursor> {
        self.cursor.take()
    }

    /// Notes the version of a remote table's copy, and tells whether the last scan had another.
    pub fn note_version(&mut self, version: i64) -> bool {
        self.versions.0 = Some(version);
        self.versions.1 != Some(version)
    }

    pub fn count_overlong(&mut self, rows: usize) {
        self.overlong += rows as i64;
    }

    pub fn overlong(&self) -> i64 {
        self.overlong
    }

    /// Whether the scan must look for the row of every shadow.
    pub fn may_miss_rows(&self) -> bool {
        !self.from_nothing
    }

    /// A transaction that began at `now` has worked on the scan for `took` milliseconds. Tells whether that has ended it.
    pub fn advance(&mut self, next: Option<Cursor>, now: Timestamp, took: i64) -> bool {
        // Something that came to light meanwhile may have called for a fresh start.
        if self.began == Timestamp::NEVER {
            return false;
        }
        self.cursor = next;
        self.took += took;
        if self.cursor.is_some() {
            return false;
        }
        self.done = self.begun;
        self.ended = now.plus(took);
        self.versions.1 = self.versions.0;
        self.looked = self.began;
        self.looked_after = self.began_after;
        true
    }

    /// The greatest `modified` and key that a poll has seen.
    pub fn newest(&self) -> Option<&Row> {
        self.newest.as_ref()
    }

    /// A poll has come as far as `last`. `finished` is its time, unless there are more rows.
    pub fn note_poll(&mut self, last: Option<Row>, finished: Option<Timestamp>) {
        self.polled = finished.unwrap_or(self.polled);
        self.newest = last.or(self.newest.take());
    }
}

/// When a scan is due.
impl Scans {
    /// Asks for a scan that begins after now.
    pub fn want(&mut self) {
        self.wanted = self.begun + 1;
    }

    /// Whether a scan has ended that began after the first call with this `number`.
    pub fn await_scan(&mut self, number: &mut Option<u64>) -> bool {
        let number = *number.get_or_insert(self.begun + 1);
        self.wanted = self.wanted.max(number);
        self.has_done(number)
    }

    /// Notes that many rows have moved. The next scan sees the rest.
    pub fn note_renumbering(&mut self) {
        self.want();
        self.renumbered = self.wanted;
    }

    pub fn is_under_way(&self) -> bool {
        self.cursor.is_some()
    }

    pub fn is_renumbering(&self) -> bool {
        !self.has_done(self.renumbered)
    }

    pub fn begun(&self) -> u64 {
        self.begun
    }

    /// When the scan began that has yet to end.
    pub fn running_since(&self) -> Option<Timestamp> {
        (self.done < self.begun && self.began != Timestamp::NEVER).then_some(self.began)
    }

    pub fn restart(&mut self) {
        self.want();
        self.cursor = None;
        self.began = Timestamp::NEVER;
        self.ended = Timestamp::NEVER;
    }

    fn has_done(&self, number: u64) -> bool {
        self.done >= number
    }

    pub fn is_wanted(&self) -> bool {
        !self.has_done(self.wanted)
    }

    /// Whether a scan that was asked for has yet to end. The numbers start again if a type is mapped anew.
    pub fn owes(&self, number: u64) -> bool {
        !self.has_done(number.min(self.wanted))
    }

    pub fn is_due(&self, table: &Table, now: Timestamp) -> bool {
        let rested = |factor: i64| now.is_due(self.ended, self.took.saturating_mul(factor));
        let polled = match table.map.capture {
            Capture::Poll(every) => {
                now.is_due(self.began, every)
                    && rested(if table.modified.is_some() && table.joins.is_none() {
                        LONG_REST
                    } else {
                        REST
                    })
            }
            _ => false,
        };
        let scheduled = table.map.rescan.is_some_and(|every| now.is_due(self.ended, every));
        self.cursor.is_some() || polled || ((scheduled || self.is_wanted()) && rested(REST))
    }

    /// Whether it is time to look for the rows whose own timestamp has moved on.
    pub fn is_poll_due(&self, table: &Table, now: Timestamp) -> bool {
        let Capture::Poll(every) = table.map.capture else { return false };
        table.modified.is_some() && self.done > 0 && now.is_due(self.polled, every)
    }
}
