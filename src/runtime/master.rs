//! Carries the master's messages to and from the broker.

use super::announcer::Announcer;
use super::hand_over::HandedOver;
use super::{Event, Settling};
use crate::failure::{Failure, Result};
use crate::project::storage::copies;
use crate::project::{Project, RealWorld};
use morhub_broker::{Delivery, Error, Message, Port, Route};
use morhub_master_adapter::query::replies;
use morhub_master_adapter::{Master, Posted, sender_violation};
use morhub_schemas::document::{Heading, unpack};
use morhub_schemas::wire::{Health, ToMaster};
use morhub_schemas::{Timestamp, Value, to_json};
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

/// How often an idle master looks for commands.
const POLL: Duration = Duration::from_millis(50);
/// The most replies that are kept while the broker takes none.
const MAX_UNSENT: usize = 10_000;

fn lacks_an_id(message: &[u8]) -> bool {
    unpack(message).is_ok_and(|(documents, _)| documents.iter().any(|one| Heading::of(one).id.is_none()))
}

pub struct Worker {
    project: Project,
    master: Master,
    port: Box<dyn Port>,
    handed_over: HandedOver,
    announcer: Announcer,
    settle: Arc<Settling>,
    settling: bool,
    cut_off: bool,
    /// The replies in which a request still waits for its turn, with their queues and correlation IDs.
    early: Vec<(Value, (String, Option<String>))>,
    /// When they were last looked at.
    looked: Instant,
    /// Replies that the broker has not taken. Unlike a feed, nobody asks for one again.
    unsent: Vec<Message>,
}

impl Worker {
    pub fn new(
        project: &Project,
        master: Master,
        port: Box<dyn Port>,
        handed_over: HandedOver,
        settle: Arc<Settling>,
    ) -> Result<Self> {
        Ok(Self {
            project: project.clone(),
            master,
            port,
            handed_over,
            // `status` could not read of this wait, since it asks the same store.
            announcer: Announcer::start("the master".into(), "its store", |_| ())?,
            settle,
            settling: false,
            cut_off: false,
            early: Vec::new(),
            looked: Instant::now(),
            unsent: Vec::new(),
        })
    }

    /// Without the broker the adapters cannot say that they are down, so this says it for them.
    fn receive(&mut self) -> Result<Vec<Delivery>> {
        let wait = if !self.handed_over.is_empty() || self.master.is_busy(&mut RealWorld)? {
            Duration::ZERO
        } else if self.master.is_commanded(&mut RealWorld) {
            crate::runtime::command_client::POLL
        } else {
            POLL
        };
        let received = self.port.receive(wait);
        self.answer_handed_over();
        let was_cut_off = self.cut_off;
        self.cut_off = received.is_err();
        if was_cut_off || self.cut_off {
            let error = received.as_ref().err().map(ToString::to_string);
            let health = |system: &String| Health {
                system: system.clone(),
                error: error.clone(),
                ..Health::default()
            };
            self.master.step(
                &mut RealWorld,
                self.project.config.adapters().map(health).map(ToMaster::Health).collect(),
            )?;
        }
        Ok(received?)
    }

    /// Applies the HTTP server's messages. A failure goes to their senders, who alone can send them again.
    fn answer_handed_over(&mut self) {
        let handed = self.handed_over.take();
        if handed.is_empty() {
            return;
        }
        let messages = Vec::from_iter(handed.iter().map(|handed| &*handed.message));
        let replies = match self.announcer.during(|| self.master.receive_directly(&mut RealWorld, &messages))
        {
            Ok(replies) => Vec::from_iter(replies.into_iter().map(Ok)),
            Err(error) => vec![Err(Failure::from(error)); handed.len()],
        };
        for (handed, reply) in handed.into_iter().zip(replies) {
            // A client that has hung up wants no reply.
            handed.reply.send(reply).ok();
        }
    }

    /// Returns the messages to send once the deliveries are acknowledged.
    fn step(&mut self, deliveries: Vec<Delivery>) -> Result<Vec<Message>> {
        let mut inbox = Vec::new();
        let mut posted = Vec::new();
        let mut addresses = Vec::new();
        for Delivery { key, body, user, reply_to, redelivered } in deliveries {
            let is_entitled = |message: &ToMaster| {
                !self.project.has_broker()
                    || sender_violation(&self.project.config, message.system(), &key, user.as_deref())
                        .is_none()
            };
            match ToMaster::is_key(&key).then(|| serde_json::from_slice(&body)) {
                Some(Ok(message)) if is_entitled(&message) => inbox.push(message),
                _ => {
                    if redelivered && !ToMaster::is_key(&key) && lacks_an_id(&body) {
                        tracing::warn!(
                            "the broker delivered a message for {key:?} again, and without an `id` it may count twice; \
                             give every Request Update an `id`"
                        );
                    }
                    posted.push(Posted { routing_key: key, login: user, body });
                    addresses.push(reply_to);
                }
            }
        }
        let feeds = self.announcer.during(|| self.master.step(&mut RealWorld, inbox))?.into_iter();
        // These come last: after a failure they are delivered again, and only an `id` would tell the repeat.
        let replies = self.master.receive(&mut RealWorld, &posted)?.into_iter().zip(addresses);
        let mut due = Vec::from_iter(replies.filter_map(|(reply, address)| Some((reply, address?))));
        if self.looked.elapsed() >= POLL {
            due.splice(0..0, std::mem::take(&mut self.early));
            self.looked = Instant::now();
        }
        let mut replies = Vec::new();
        for (mut reply, (queue, id)) in due {
            // The documents are in the store by now, so a failure here must not have them delivered again.
            if replies::complete(self.master.store(), &mut reply, Timestamp::now()).unwrap_or(false) {
                replies.push(Message { id, ..Message::new(Route::Reply, queue, to_json(&reply)) });
            } else {
                self.early.push((reply, (queue, id)));
            }
        }
        Ok(feeds
            .map(|(system, feed)| Message::new(Route::Feed, system, to_json(&feed)))
            .chain(replies)
            .collect())
    }

    /// Acknowledges the deliveries, and sends the feeds and replies.
    fn finish(&mut self, messages: Vec<Message>) -> Result<()> {
        let mut feeds = Vec::new();
        for message in messages {
            if message.route != Route::Reply {
                feeds.push(message);
            } else if self.unsent.len() < MAX_UNSENT {
                self.unsent.push(message);
            } else {
                tracing::warn!(
                    "a Result for {:?} was dropped, since the broker takes no messages",
                    message.key
                );
            }
        }
        self.port.ack()?;
        // A reply queue that is full or gone is its owner's affair.
        self.port.offer(self.unsent.clone())?;
        self.unsent.clear();
        if feeds.is_empty() {
            return Ok(());
        }
        match self.port.send(feeds) {
            // The other feeds have been sent, and must not wait for this one.
            Err(error @ Error::TooLarge { .. }) => tracing::warn!("{error}"),
            sent => sent?,
        }
        Ok(())
    }
}

impl super::Worker for Worker {
    fn turn(&mut self, events: &Sender<Event>) -> Result<()> {
        for system in self.settle.left_out.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            self.master.leave_out(system);
        }
        if self.settle.is_wanted.load(Ordering::Relaxed) {
            self.master.settle(&mut RealWorld)?;
            self.settling = self.settle.is_wanted.swap(false, Ordering::Relaxed);
        }
        // The broker has the only copy of another program's document until it is in the store.
        let messages =
            self.receive().and_then(|deliveries| self.step(deliveries)).inspect_err(|_| self.port.reset())?;
        if self.master.take_unpurged() {
            copies::clean_up(&self.project, self.master.store());
        }
        self.finish(messages)?;
        if self.settling && !self.master.is_settling() {
            self.settling = false;
            events.send(Event::Settled).ok();
        }
        Ok(())
    }
}
