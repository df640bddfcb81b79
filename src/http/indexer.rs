//! Keeps the search index up to date for as long as somebody searches, and gives way to the sync.

use super::App;
use crate::failure::Result;
use crate::project::BATCH;
use crate::project::search::Index;
use morhub_master_adapter::Store;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A search spends this long on the index itself, and leaves the rest to a thread.
const BUDGET: Duration = Duration::from_millis(30);
/// While the log grows by a batch in this time, that thread waits.
const BUSY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Indexer {
    is_at_work: AtomicBool,
}

impl App {
    /// The index, as current as it can be made at once.
    pub(super) fn index(self: &Arc<Self>, store: &Store) -> Result<Index> {
        let mut index = Index::open(&self.project)?;
        let started = Instant::now();
        while !self.indexer.is_at_work.load(Ordering::Relaxed) && index.advance(&self.project, store)? {
            if started.elapsed() > BUDGET && !self.indexer.is_at_work.swap(true, Ordering::Relaxed) {
                let app = self.clone();
                std::thread::spawn(move || {
                    if let Err(failure) = app.catch_up() {
                        tracing::warn!("{}", failure.message());
                    }
                    app.indexer.is_at_work.store(false, Ordering::Relaxed);
                });
            }
        }
        Ok(index)
    }

    fn catch_up(&self) -> Result<()> {
        let mut index = Index::open(&self.project)?;
        let store = self.project.store()?;
        let mut mark = (store.log().head()?.number.0, Instant::now());
        loop {
            let head = store.log().head()?.number.0;
            let is_busy = head - mark.0 >= BATCH as i64;
            if is_busy || mark.1.elapsed() > BUSY {
                mark = (head, Instant::now());
            }
            if is_busy {
                std::thread::sleep(BUSY);
            } else if !index.advance(&self.project, &store)? {
                return Ok(());
            }
        }
    }
}
