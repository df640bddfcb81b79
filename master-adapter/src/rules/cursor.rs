//! How far a subscriber or the topic has read the log.

use morhub_schemas::config::Subscriber;
use morhub_schemas::{Digest, Offset};
use serde::{Deserialize, Serialize};

/// Where a reader stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// How far it has read the log.
    pub since: Offset,
    /// What it gets before it reads on.
    pub(crate) fill: Option<Fill>,
    /// The offset up to which the log is being replayed to it, and the type if only one is.
    pub(crate) replay: (Offset, Option<String>),
    /// Stands for the subscriber's topics and properties.
    view: Digest,
    /// How many messages wait in its queue, and the bytes of the largest that may be among them.
    pub queued: u32,
    pub heaviest: usize,
    /// Why nothing can be published to it.
    pub error: Option<String>,
}

/// One version of each record: the one that it had at `as_of`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fill {
    pub(crate) as_of: Offset,
    /// The first entry of the last record sent.
    pub(crate) after: Offset,
    /// The reader may know records already, and so must hear of those that are deleted.
    pub(crate) again: bool,
}

impl Cursor {
    pub fn after(since: Offset) -> Self {
        Self { since, ..Self::default() }
    }

    /// The cursor of a subscriber's queue. One that is new, is `lost`, or has another view starts with all records.
    pub fn resume(stored: Option<Self>, subscriber: &Subscriber, head: Offset, lost: bool) -> Self {
        let view = Digest::of(subscriber);
        let again = stored.is_some();
        match stored {
            // A replay that has been asked for is all that a lost queue gets.
            Some(cursor) if cursor.view == view && (!lost || cursor.since < cursor.replay.0) => cursor,
            Some(cursor) if cursor.since == Offset::default() && cursor.replay.1.is_none() => {
                Self { view, ..cursor }
            }
            _ => Self {
                view,
                fill: Some(Fill { as_of: head, after: Offset::default(), again }),
                ..Self::after(head)
            },
        }
    }

    /// Makes the subscriber get every record again, once it is next served.
    pub fn distrust(&mut self) {
        self.view = Digest::default();
        self.since = Offset(self.since.0.max(1));
    }

    /// Goes back, for one type or all. What an earlier replay still owes is not dropped.
    pub(crate) fn rewind(&mut self, since: Offset, only: Option<String>) {
        let (until, before) = std::mem::take(&mut self.replay);
        let only = only.filter(|only| until <= self.since || before.as_ref() == Some(only));
        if since == Offset::default() && only.is_none() {
            self.fill = None;
        }
        // The queue may have been purged since it was last looked at.
        self.queued = 0;
        self.error = None;
        self.replay = (until.max(self.since), only);
        self.since = self.since.min(since);
    }

    /// How far, up to `last`, the next versions are all replayed or all not.
    pub fn end_of_run(&self, last: Offset) -> Offset {
        let (replayed_until, _) = self.replay;
        if self.since < replayed_until { last.min(replayed_until) } else { last }
    }

    /// About how many changes have yet to be published to it.
    pub fn behind(&self, head: Offset) -> u64 {
        let filling = self.fill.as_ref().map_or(0, |fill| (fill.as_of.0 - fill.after.0).max(1));
        ((head.0 - self.since.0).max(0) + filling).unsigned_abs()
    }
}
