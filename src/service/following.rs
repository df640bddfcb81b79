//! Follows the UDM topic straight from the store.

use crate::failure::{Failure, Result};
use crate::project::Project;
use morhub_master_adapter::query::publishing;
use morhub_master_adapter::query::publishing::Publication;
use morhub_master_adapter::{Cursor, Store};
use morhub_schemas::Offset;
use morhub_schemas::config::{Subscriber, check_topic};
use std::time::Duration;

pub const POLL: Duration = Duration::from_millis(50);
pub const PAGE: usize = 1000;

/// A reader of the topic that keeps its own place.
#[derive(Clone)]
pub struct Follower {
    subscriber: Subscriber,
    pub cursor: Cursor,
    /// It starts before the log that is kept whole.
    pub trimmed: bool,
}

impl Follower {
    /// Starts after `since`, or else at the end of the log.
    pub fn new(project: &Project, store: &Store, subscriber: Subscriber, since: Option<i64>) -> Result<Self> {
        subscriber
            .topics
            .iter()
            .try_for_each(|topic| check_topic(topic, &project.config.types))
            .map_err(Failure::Usage)?;
        let head = store.log().head()?.number;
        let since = since.map_or(head, Offset);
        if !(0..=head.0).contains(&since.0) {
            return Err(Failure::Usage(format!("the log has no offset {since}: it ends at {head}")));
        }
        Ok(Self { subscriber, cursor: Cursor::after(since), trimmed: since < store.log().horizon()? })
    }

    /// The next versions; none only at the end of the log.
    pub fn next(&mut self, store: &Store, at_most: usize) -> Result<Vec<Publication>> {
        let head = store.log().head()?.number;
        let mut publications = Vec::new();
        while publications.is_empty() && self.cursor.behind(head) > 0 {
            publications = publishing::publications(store, &self.subscriber, &mut self.cursor, at_most)?;
        }
        Ok(publications)
    }
}
