//! Publishes every version on the live topic and to each subscriber. Each reads the log with a cursor of its own,
//! so none waits for another, and no adapter waits for any. After a crash the last few may be published twice.

use super::Event;
use crate::failure::{Failure, Result};
use crate::project::{BATCH, Project};
use morhub_broker::{Fate, Message, Port, Route};
use morhub_master_adapter::query::publishing;
use morhub_master_adapter::query::publishing::Publication;
use morhub_master_adapter::{Cursor, Store};
use morhub_schemas::config::{Config, Subscriber};
use morhub_schemas::{MASTER, Offset};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// The most log entries that are passed over in one turn because nobody listens.
const MAX_PASSED: i64 = 10 * BATCH as i64;
/// How often to look at a queue that gets nothing.
const LOOK: Duration = Duration::from_secs(1);
/// A subscriber whose turn has failed waits this many times as long as that took, so that the others get most of the time.
const FAILURE_SHARE: u32 = 3;
/// How often refusals on the live topic are logged.
const WARNING_PAUSE: Duration = Duration::from_secs(60);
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
    let mut published = store.cursors().get(LIVE)?.unwrap_or_default().behind(head) == 0;
    for name in project.config.subscribers.keys() {
        let is_done =
            |cursor: Cursor| cursor.behind(head) == 0 || room(&cursor) == 0 || cursor.error.is_some();
        published &= store.cursors().get(name)?.is_some_and(is_done) || store.systems().is_paused(name)?;
    }
    Ok(published || !project.has_broker())
}

/// What is to become of the versions that follow those which were sent to see whether anyone listens.
#[derive(PartialEq)]
enum Rest {
    PassedOver,
    ToBeSent,
}

pub struct Worker {
    config: Arc<Config>,
    store: Store,
    port: Box<dyn Port>,
    /// When each subscriber's queue is next looked at, unless it has something to get before that.
    due: HashMap<String, Instant>,
    /// How many messages each subscriber is sent at once. It shrinks to what its queue has taken.
    windows: HashMap<String, usize>,
    /// How many versions a queue on the live topic has refused since that was last logged, and when that was.
    refused: usize,
    warned: Option<Instant>,
}

impl Worker {
    /// Makes the subscribers' queues.
    pub fn new(project: &Project, store: Store, port: Box<dyn Port>) -> Result<Self> {
        let config = project.config.clone();
        let head = store.log().head()?.number;
        let mut worker = Self {
            config,
            store,
            port,
            due: HashMap::new(),
            windows: HashMap::new(),
            refused: 0,
            warned: None,
        };
        worker.serve_subscribers(head).map(|_| worker)
    }

    /// Takes the bodies out of the publications.
    fn publish(&mut self, route: &Route, publications: &mut [Publication]) -> Result<Vec<Fate>> {
        let message = |publication: &mut Publication| Message {
            id: Some(publication.id.clone()),
            replay: publication.replay,
            ..Message::new(route.clone(), &publication.key, std::mem::take(&mut publication.body))
        };
        Ok(self.port.offer(publications.iter_mut().map(message).collect())?)
    }

    fn log_refusals(&mut self) {
        if self.refused == 0 || self.warned.is_some_and(|warned| warned.elapsed() < WARNING_PAUSE) {
            return;
        }
        tracing::warn!(
            "a queue that is bound to {}.udm has refused {} of the versions, and goes without them; give it room, \
             or make it a subscriber, whose versions wait in the log",
            self.config.hub.namespace,
            self.refused
        );
        self.refused = 0;
        self.warned = Some(Instant::now());
    }

    /// This, [`Self::serve_subscribers`] and [`Self::serve`] tell whether they have more to do at once.
    fn serve_live(&mut self, head: Offset) -> Result<bool> {
        let stored = self.store.cursors().get(LIVE)?;
        let mut cursor = stored.clone().unwrap_or_default();
        if cursor.behind(head) == 0 {
            return Ok(false);
        }
        let rest = self.pass_unheard(&mut cursor, head)?;
        if rest == Rest::ToBeSent {
            let mut publications =
                publishing::publications(&self.store, &Subscriber::default(), &mut cursor, BATCH)?;
            let fates = self.publish(&Route::Topic, &mut publications)?;
            self.note_fates(&fates, &publications)?;
        }
        self.log_refusals();
        self.store.cursors().replace(LIVE, stored.as_ref(), &cursor)?;
        Ok(rest == Rest::ToBeSent || cursor.behind(head) > 0)
    }

    /// Moves the cursor past the versions that no queue is bound to, and so spares making and sending them. The first
    /// version with each routing key is sent to find that out. The others were in the log before it came back, so a queue
    /// that is bound afterwards misses none that it is due.
    fn pass_unheard(&mut self, cursor: &mut Cursor, head: Offset) -> Result<Rest> {
        let last = cursor.end_of_run(head.min(Offset(cursor.since.0 + MAX_PASSED)));
        let mut unheard = HashSet::new();
        loop {
            let mut first = publishing::publications(&self.store, &Subscriber::default(), cursor, 1)?;
            let fates = self.publish(&Route::MandatoryTopic, &mut first)?;
            self.note_fates(&fates, &first)?;
            // A key comes up again where versions cannot be passed over. Those are sent quickest together.
            if let Some(first) = first.pop()
                && (fates != [Fate::Unrouted] || !unheard.insert(first.key))
            {
                return Ok(Rest::ToBeSent);
            }
            publishing::pass_over(&self.store, cursor, last, &unheard)?;
            if cursor.behind(last) == 0 {
                return Ok(Rest::PassedOver);
            }
        }
    }

    /// Every other queue has a version that one has refused, so sending it again would only repeat it for them.
    fn note_fates(&mut self, fates: &[Fate], publications: &[Publication]) -> Result<()> {
        for (fate, publication) in fates.iter().zip(publications) {
            match fate {
                Fate::Taken | Fate::Unrouted => {}
                Fate::TooLarge => publishing::note_too_large(&self.store, MASTER, publication)?,
                Fate::Refused => self.refused += 1,
            }
        }
        Ok(())
    }

    fn serve_subscribers(&mut self, head: Offset) -> Result<bool> {
        let mut moved = false;
        for (name, subscriber) in &self.config.clone().subscribers {
            let stored = self.store.cursors().get(name)?;
            let is_ready =
                |cursor: &Cursor| cursor.behind(head) > 0 && room(cursor) > 0 && cursor.error.is_none();
            let is_ready = stored.as_ref().is_some_and(is_ready) && !self.store.systems().is_paused(name)?;
            if !is_ready && self.due.get(name).is_some_and(|due| Instant::now() < *due) {
                continue;
            }
            let started = Instant::now();
            let mut pause = LOOK;
            match self.serve(name, subscriber, stored.clone(), head) {
                Ok(further) => moved |= further,
                Err(failure) => {
                    pause = pause.max(started.elapsed() * FAILURE_SHARE);
                    let mut cursor = Cursor::resume(stored.clone(), subscriber, head, false);
                    if cursor.error.replace(failure.message().to_owned()).is_none() {
                        tracing::warn!("subscriber {name}: {}; trying again", failure.message());
                    }
                    self.store.cursors().replace(name, stored.as_ref(), &cursor)?;
                }
            }
            self.due.insert(name.clone(), Instant::now() + pause);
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
        cursor.queued = depth.unwrap_or(0);
        cursor.error = None;
        if cursor.queued == 0 {
            cursor.heaviest = 0;
        }
        let can_publish = depth.is_some()
            && cursor.behind(head) > 0
            && room(&cursor) > 0
            && !self.store.systems().is_paused(name)?;
        if can_publish {
            cursor = self.fill_queue(name, subscriber, cursor)?;
        }
        // A lost queue is made again only once its refill is in the store.
        if self.store.cursors().replace(name, stored.as_ref(), &cursor)? && depth.is_none() {
            self.port.make_queue(name)?;
        }
        Ok(can_publish)
    }

    /// Publishes a subscriber's next versions, and returns its cursor past those that its queue took in a row.
    fn fill_queue(&mut self, name: &str, subscriber: &Subscriber, mut cursor: Cursor) -> Result<Cursor> {
        let window = self.windows.get(name).copied().unwrap_or(BATCH);
        let mut past_all = cursor.clone();
        let mut publications =
            publishing::publications(&self.store, subscriber, &mut past_all, room(&cursor).min(window))?;
        let heaviest = publications.iter().map(|one| one.body.len()).fold(cursor.heaviest, usize::max);
        let fates = self.publish(&Route::Subscriber(name.to_owned()), &mut publications)?;
        if fates.contains(&Fate::Unrouted) {
            // Somebody has deleted the queue, with whatever it held.
            cursor.distrust();
            return Ok(cursor);
        }
        let passed = fates.iter().take_while(|fate| **fate != Fate::Refused).count();
        for (fate, publication) in fates.iter().zip(&publications[..passed]) {
            if *fate == Fate::TooLarge {
                publishing::note_too_large(&self.store, name, publication)?;
            }
        }
        if passed == publications.len() {
            self.windows.insert(name.to_owned(), BATCH.min(window * 2));
            cursor = past_all;
        } else {
            self.windows.insert(name.to_owned(), passed.max(1));
            let Some(last) = publications[..passed].last() else {
                return Err(Failure::Failed(
                    "its queue, or another that is bound to its exchange, is full and refuses more".into(),
                ));
            };
            cursor.pass(last);
        }
        cursor.queued += passed as u32;
        cursor.heaviest = heaviest;
        Ok(cursor)
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, _: &Sender<Event>) -> Result<()> {
        let head = self.store.log().head()?.number;
        let live = self.serve_live(head);
        if self.serve_subscribers(head)? || live? {
            return Ok(());
        }
        self.log_refusals();
        std::thread::park_timeout(POLL);
        Ok(())
    }
}
