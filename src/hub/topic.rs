//! Publishes every version on the live topic and to each subscriber. Each reads the log with a cursor of its own,
//! so none waits for another, and no adapter waits for any. After a crash the last few may be published twice.

use super::{BATCH, Event};
use crate::failure::Result;
use crate::project::Project;
use morhub_broker::{Message, Port, Route};
use morhub_master_adapter::{Cursor, Publication, Store};
use morhub_schemas::Offset;
use morhub_schemas::config::{Config, Subscriber};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// While the log grows by a batch within this time, the adapters get the machine.
const BUSY: Duration = Duration::from_millis(500);
/// But subscribers wait no longer than this for it.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often to look at a queue that gets nothing.
const LOOK: Duration = Duration::from_secs(1);
/// What a subscriber's queue may hold. The rest waits in the log.
const MAX_QUEUED: u32 = 50_000;
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// The name of the live topic's cursor.
const LIVE: &str = "";

/// How many more messages a subscriber's queue may get.
pub fn room(cursor: &Cursor) -> usize {
    let most = (MAX_QUEUED as usize).min(MAX_QUEUED_BYTES / cursor.heaviest.max(1));
    most.saturating_sub(cursor.queued as usize)
}

/// Whether the log up to `head` has been published, as far as it can be now.
pub fn is_published(project: &Project, store: &Store, head: Offset) -> Result<bool> {
    let mut published = store.cursor(LIVE)?.unwrap_or_default().behind(head) == 0;
    for name in project.config.subscribers.keys() {
        let is_done =
            |cursor: Cursor| cursor.behind(head) == 0 || room(&cursor) == 0 || cursor.error.is_some();
        published &= store.cursor(name)?.is_some_and(is_done) || store.is_paused(name)?;
    }
    Ok(published || !project.has_broker())
}

pub struct Worker {
    config: Arc<Config>,
    store: Store,
    port: Box<dyn Port>,
    /// Where the log ended when it had last grown by a batch, and when that was.
    burst: (Offset, Instant),
    /// When there was last nothing to publish.
    caught_up: Instant,
    /// When each subscriber's queue was last looked at.
    looked: HashMap<String, Instant>,
}

impl Worker {
    /// Makes the subscribers' queues.
    pub fn new(project: &Project, store: Store, port: Box<dyn Port>) -> Result<Self> {
        let (config, now, head) = (project.config.clone(), Instant::now(), store.head()?.number);
        let mut worker =
            Self { config, store, port, burst: (head, now - BUSY), caught_up: now, looked: HashMap::new() };
        worker.serve_subscribers(head).map(|_| worker)
    }

    fn publish(&mut self, route: &Route, publications: Vec<Publication>) -> Result<()> {
        let message = |Publication { key, id, body, replay }| Message {
            id: Some(id),
            replay,
            ..Message::new(route.clone(), key, body)
        };
        Ok(self.port.send(publications.into_iter().map(message).collect())?)
    }

    /// This and the next two tell whether they got any further.
    fn serve_live(&mut self, head: Offset) -> Result<bool> {
        let stored = self.store.cursor(LIVE)?;
        let mut cursor = stored.clone().unwrap_or_default();
        if cursor.behind(head) == 0 {
            return Ok(false);
        }
        let publications = self.store.publications(&Subscriber::default(), &mut cursor, BATCH)?;
        self.publish(&Route::Topic, publications)?;
        Ok(self.store.move_cursor(LIVE, stored.as_ref(), &cursor).map(|_| true)?)
    }

    fn serve_subscribers(&mut self, head: Offset) -> Result<bool> {
        let mut moved = false;
        for (name, subscriber) in &self.config.clone().subscribers {
            let stored = self.store.cursor(name)?;
            let is_ready =
                |cursor: &Cursor| cursor.behind(head) > 0 && room(cursor) > 0 && cursor.error.is_none();
            let is_ready = stored.as_ref().is_some_and(is_ready) && !self.store.is_paused(name)?;
            if !is_ready && self.looked.get(name).is_some_and(|at| at.elapsed() < LOOK) {
                continue;
            }
            match self.serve(name, subscriber, stored.clone(), head) {
                Ok(further) => moved |= further,
                Err(failure) => {
                    let mut cursor = Cursor::resume(stored.clone(), subscriber, head, false);
                    if cursor.error.replace(failure.message().to_owned()).is_none() {
                        tracing::warn!("subscriber {name}: {}; trying again", failure.message());
                    }
                    self.store.move_cursor(name, stored.as_ref(), &cursor)?;
                }
            }
            self.looked.insert(name.clone(), Instant::now());
        }
        Ok(moved)
    }

    fn serve(
        &mut self,
        name: &str,
        subscriber: &Subscriber,
        stored: Option<Cursor>,
        head: Offset,
    ) -> Result<bool> {
        let depth = self.port.depth(name)?;
        let mut cursor = Cursor::resume(stored.clone(), subscriber, head, depth.is_none());
        (cursor.queued, cursor.error) = (depth.unwrap_or(0), None);
        if cursor.queued == 0 {
            cursor.heaviest = 0;
        }
        let can_publish =
            depth.is_some() && cursor.behind(head) > 0 && room(&cursor) > 0 && !self.store.is_paused(name)?;
        if can_publish {
            let at_most = room(&cursor).min(BATCH);
            let publications = self.store.publications(subscriber, &mut cursor, at_most)?;
            cursor.queued += publications.len() as u32;
            cursor.heaviest = publications.iter().map(|one| one.body.len()).fold(cursor.heaviest, usize::max);
            self.publish(&Route::Subscriber(name.to_owned()), publications)?;
        }
        // A lost queue is made again only once its refill is in the store.
        if self.store.move_cursor(name, stored.as_ref(), &cursor)? && depth.is_none() {
            self.port.make_queue(name)?;
        }
        Ok(can_publish)
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, _: &Sender<Event>) -> Result<()> {
        let head = self.store.head()?.number;
        if head.0 - self.burst.0.0 >= BATCH as i64 {
            self.burst = (head, Instant::now());
        }
        if self.burst.1.elapsed() >= BUSY || self.caught_up.elapsed() >= PATIENCE {
            let live = self.serve_live(head);
            if self.serve_subscribers(head)? || live? {
                return Ok(());
            }
            (self.burst.0, self.caught_up) = (head, Instant::now());
        }
        std::thread::park_timeout(POLL);
        Ok(())
    }
}
