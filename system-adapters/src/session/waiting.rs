//! What an adapter waits for, in words for the log and for `status`.

use crate::connector::{Connector, blocker};
use crate::mapping::Table;
use morhub_schemas::Timestamp;

/// How often the database is asked who has a lock.
const LOOKUP_MILLIS: i64 = 500;

#[derive(Clone, Debug, PartialEq)]
pub enum Waiting {
    /// For a lock on one of these tables, on some of their rows, or on the whole database.
    Lock(Vec<String>),
    /// For something that these words name.
    For(String),
}

impl Waiting {
    pub fn lock_on_any(tables: &[Table]) -> Self {
        Self::Lock(tables.iter().map(|table| table.name.clone()).collect())
    }

    pub fn master() -> Self {
        Self::For("the master to answer".into())
    }
}

/// Puts a [`Waiting`] into words, without pestering a database that is in trouble already.
#[derive(Default)]
pub struct Explainer {
    last: Option<(Waiting, String, Timestamp)>,
}

impl Explainer {
    pub fn explain(&mut self, db: &mut dyn Connector, waiting: Option<Waiting>, now: Timestamp) {
        let Some(waiting) = waiting else {
            self.last = None;
            return;
        };
        if self.last.as_ref().is_some_and(|(last, _, at)| *last == waiting && !now.is_due(*at, LOOKUP_MILLIS))
        {
            return;
        }
        let words = match &waiting {
            // The wait is worth telling even if its cause cannot be looked into.
            Waiting::Lock(tables) => blocker(db, tables).unwrap_or_default().to_string(),
            Waiting::For(words) => words.clone(),
        };
        self.last = Some((waiting, words, now));
    }

    pub fn words(&self) -> Option<&str> {
        self.last.as_ref().map(|(_, words, _)| words.as_str())
    }
}
