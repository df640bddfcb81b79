//! The transport through RabbitMQ. Every wait has a deadline, and any error ends the session:
//! building a new one is easier to trust than recovery in place.

mod inbox;
mod publish;
mod session;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::Connection;
use lapin::protocol::constants::REPLY_SUCCESS;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::node::{CONFIRM_WAIT, Node};
use crate::{Delivery, Error, Fate, Inbox, Message, Port, Waker};
use publish::Publish;
use session::{Session, is_blocked};

/// RabbitMQ 4 closes the channel on a message over 16 MiB.
pub(crate) const MAX_BODY: usize = 15 << 20;
/// How often refusals of messages that are sent again anyway are logged.
const WARNING_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct AmqpPort {
    nodes: Arc<[Node]>,
    /// The node that the session is with, or that is tried first.
    current: usize,
    inbox: Inbox,
    session: Option<Session>,
    /// The publishing connection of an earlier session, which an alarm has blocked. RabbitMQ does not read from it,
    /// and so cannot see it closed. While it is blocked nothing is published, since that would block one more.
    blocked: Option<Connection>,
    /// When a refusal was last logged.
    warned: Option<Instant>,
    woken: Arc<Notify>,
}

impl AmqpPort {
    pub(crate) fn new(nodes: Arc<[Node]>, inbox: Inbox) -> Self {
        Self { nodes, current: 0, inbox, session: None, blocked: None, warned: None, woken: Arc::default() }
    }

    /// The session, which is opened with the first node that answers if need be.
    fn session(&mut self) -> Result<Session, Error> {
        if let Some(session) = self.session.take() {
            return Ok(session);
        }
        let mut untried = self.nodes.len();
        loop {
            let node = &self.nodes[self.current];
            untried -= 1;
            match node.runtime.block_on(Session::open(node, &self.inbox)) {
                Err(Error::Unreachable { .. } | Error::Lost { .. }) if untried > 0 => {
                    self.current = (self.current + 1) % self.nodes.len();
                }
                opened => return opened,
            }
        }
    }

    /// Fails while an alarm lasts.
    fn check_alarm(&mut self) -> Result<(), Error> {
        let node = &self.nodes[self.current];
        if self.blocked.as_ref().is_some_and(is_blocked) {
            return Err(node.unconfirmed("it blocks all publishers"));
        }
        if let Some(connection) = self.blocked.take() {
            // What is still on its way through that connection must not arrive after newer messages.
            let close = async { timeout(CONFIRM_WAIT, connection.close(REPLY_SUCCESS, "OK".into())).await };
            node.runtime.block_on(close).ok();
        }
        Ok(())
    }

    /// Runs `work` in the session, and keeps that only if it succeeds.
    fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session, &Node) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut session = self.session()?;
        let node = &self.nodes[self.current];
        let result = node.runtime.block_on(work(&mut session, node));
        self.session = Some(session);
        result.inspect_err(|_| self.reset())
    }
}

impl Port for AmqpPort {
    fn connect(&mut self) -> Result<(), Error> {
        self.run(async |_, node| node.check_version())
    }

    fn offer(&mut self, messages: Vec<Message>) -> Result<Vec<Fate>, Error> {
        if !messages.is_empty() {
            self.check_alarm()?;
        }
        self.run(async |session, node| {
            // Checked before any is sent, so that retrying a refused batch does not repeat its first part.
            let batch = messages.into_iter().map(|message| Publish::new(node, message));
            session.offer(node, batch.collect::<Result<_, _>>()?).await
        })
    }

    fn send(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        // Even with nothing to send, or an adapter would seem to work again between its repeats.
        self.check_alarm()?;
        let sizes = Vec::from_iter(messages.iter().map(|message| (message.key.clone(), message.body.len())));
        for (fate, (key, bytes)) in self.offer(messages)?.into_iter().zip(sizes) {
            if fate == Fate::TooLarge {
                return Err(Error::TooLarge { key, bytes });
            }
            if fate != Fate::Taken && self.warned.is_none_or(|warned| warned.elapsed() > WARNING_PAUSE) {
                tracing::warn!(
                    "a queue refused a message for {key:?}; look in RabbitMQ for one that is full"
                );
                self.warned = Some(Instant::now());
            }
        }
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Vec<Delivery>, Error> {
        let woken = self.woken.clone();
        self.run(async |session, node| session.readers.receive(node, timeout(wait, woken.notified())).await)
    }

    fn waker(&self) -> Waker {
        let woken = self.woken.clone();
        Arc::new(move || woken.notify_one())
    }

    fn ack(&mut self) -> Result<(), Error> {
        if self.session.is_none() {
            return Ok(());
        }
        self.run(async |session, node| session.readers.ack(node).await)
    }

    fn reset(&mut self) {
        if let Some(mut session) = self.session.take() {
            if let Some(connection) = session.take_blocked() {
                self.blocked = Some(connection);
            }
            self.nodes[self.current].runtime.block_on(session.close());
        }
    }

    fn depth(&mut self, subscriber: &str) -> Result<Option<u32>, Error> {
        self.run(async |session, node| session.depth(node, subscriber).await)?
    }

    fn make_queue(&mut self, subscriber: &str) -> Result<(), Error> {
        self.run(async |session, node| session.make_queue(node, subscriber).await)
    }
}

impl Drop for AmqpPort {
    fn drop(&mut self) {
        self.reset();
    }
}
