//! Carries messages between the master and the adapters, in one process or through RabbitMQ.
//! It knows bytes, not records, and may lose, repeat or reorder them: senders resend on timers.

mod amqp;
mod local;
mod node;
mod subscriber_queue;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// The most deliveries that one call to [`Port::receive`] returns.
const BATCH: usize = 32;

/// See [`Port::waker`].
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Where a message goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// To the master, whatever the key.
    Requests,
    /// The same for a message that is sent again until it is answered. While the master is connected, it is kept off the
    /// broker's disk and overtakes other programs' documents.
    Line,
    /// To the system that the key names.
    Feed,
    /// To whatever is bound to the live topic. In process, this and the next three lead nowhere.
    Topic,
    /// The same, but its fate is [`Fate::Unrouted`] if nothing is bound to its key. It must be offered alone, since the
    /// broker does not say which of several it has returned.
    MandatoryTopic,
    /// To this subscriber's queue.
    Subscriber(String),
    /// To the queue that the key names, if it is there and has room.
    Reply,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub route: Route,
    pub key: String,
    /// The AMQP `message_id`, by which a subscriber can tell a repeat; for a reply, the `correlation_id`.
    pub id: Option<String>,
    /// It gets the header `replay`.
    pub replay: bool,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(route: Route, key: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        Self { route, key: key.into(), id: None, replay: false, body: body.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub key: String,
    pub body: Vec<u8>,
    /// The sender's login, which the broker has checked.
    pub user: Option<String>,
    /// The queue to reply to, and the `correlation_id`.
    pub reply_to: Option<(String, Option<String>)>,
    /// The broker has delivered it before, and had no acknowledgement.
    pub redelivered: bool,
}

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Taken,
    /// A queue that it was for refused it, as a full one with `reject-publish` does. All others have it.
    Refused,
    /// No queue was bound to its key. For a subscriber, that means that its queue has been deleted or replaced.
    Unrouted,
    /// It is over the broker's limit, and was not sent.
    TooLarge,
}

/// What a port receives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inbox {
    /// Everything on [`Route::Requests`] and [`Route::Line`], through the queues `NAMESPACE.master` and
    /// `NAMESPACE.master.line`.
    Master,
    /// One system's part of [`Route::Feed`], through the queue `NAMESPACE.feed.SYSTEM`. What is sent while the port
    /// is not connected may be lost.
    System(String),
    /// Nothing: the port only sends.
    None,
    /// Nothing, and it only sends requests, for which an adapter's rights are enough.
    Aside,
}

/// One thread's access to the broker. Its methods block, so they must not be called from async code.
///
/// After an error from the broker the port is disconnected and the next call reconnects;
/// the caller paces the retries.
pub trait Port: Send {
    /// Connects and declares if not connected. `send` and `receive` do so too; this is for failing early,
    /// also on a broker that is too old.
    fn connect(&mut self) -> Result<(), Error>;
    /// Returns once the broker has answered for all (pipelined, in order), with the fate of each.
    fn offer(&mut self, messages: Vec<Message>) -> Result<Vec<Fate>, Error>;
    /// The same for messages that are repeated until they are answered, so that a refusal is only logged.
    fn send(&mut self, messages: Vec<Message>) -> Result<(), Error>;
    /// Waits up to `wait` for the first delivery, then returns it with whatever else is already there
    /// (at most 32 from each queue).
    fn receive(&mut self, wait: Duration) -> Result<Vec<Delivery>, Error>;
    /// Lets another thread end the wait in [`Self::receive`], or the next one if there is none now.
    fn waker(&self) -> Waker;
    /// Acknowledges all deliveries received so far. Those from before an error come again instead.
    fn ack(&mut self) -> Result<(), Error>;
    /// Disconnects, so that what has not been acknowledged comes again.
    fn reset(&mut self);
    /// How many messages wait in a subscriber's queue; `None` if it is to be made, or made anew. A queue that would
    /// drop messages is an error.
    fn depth(&mut self, subscriber: &str) -> Result<Option<u32>, Error>;
    fn make_queue(&mut self, subscriber: &str) -> Result<(), Error>;
}

/// Makes ports. They may outlive it.
pub struct Broker(Transport);

enum Transport {
    Local(Arc<local::Queues>),
    Amqp(Arc<[node::Node]>),
}

impl Broker {
    pub fn in_process() -> Self {
        Self(Transport::Local(Arc::default()))
    }

    /// Checks the namespace and the URLs, which are of one cluster's nodes, but does not connect. A relative path
    /// in a URL counts from `folder`.
    pub fn amqp(urls: &[String], namespace: &str, folder: &Path) -> Result<Self, Error> {
        let nodes = urls.iter().map(|url| node::Node::new(url, namespace, folder));
        Ok(Self(Transport::Amqp(nodes.collect::<Result<_, _>>()?)))
    }

    pub fn port(&self, inbox: Inbox) -> Box<dyn Port> {
        match &self.0 {
            Transport::Local(queues) => Box::new(local::LocalPort::new(queues.clone(), inbox)),
            Transport::Amqp(nodes) => Box::new(amqp::AmqpPort::new(nodes.clone(), inbox)),
        }
    }
}

/// `address` is always `host:port`, never the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the broker URL is not valid ({reason}); write it as amqp://USER:PASSWORD@HOST:PORT/VHOST")]
    Url { reason: String },
    #[error("the {what} {name:?} is not valid in AMQP; use at most 255 bytes and no NUL")]
    Name { what: &'static str, name: String },
    #[error(
        "the message for {key:?} has {bytes} bytes, over the broker's limit of 15 MiB; \
         shorten the largest values or leave them unmapped"
    )]
    TooLarge { key: String, bytes: usize },
    #[error("cannot start the broker's thread ({reason}); check the limits on threads and open files")]
    Runtime { reason: String },
    #[error(
        "cannot reach RabbitMQ at {address} ({reason}); \
         check that it is running, and the scheme, host and port in the broker URL"
    )]
    Unreachable { address: String, reason: String },
    #[error(
        "RabbitMQ at {address} is version {version}, and morhub needs {}.{} or later",
        node::LEAST_VERSION[0],
        node::LEAST_VERSION[1]
    )]
    TooOld { address: String, version: String },
    #[error(
        "RabbitMQ at {address} refused the login of user {user:?}; \
         check the user and password in the broker URL"
    )]
    Login { address: String, user: String },
    #[error(
        "RabbitMQ at {address} has no virtual host {vhost:?}; \
         create it with `rabbitmqctl add_vhost`, or correct the broker URL"
    )]
    UnknownVhost { address: String, vhost: String },
    #[error(
        "RabbitMQ at {address} denied access ({reason}); \
         `morhub grants` prints the rights that it needs"
    )]
    Denied { address: String, reason: String },
    #[error(
        "RabbitMQ at {address} already has a queue or exchange of the same name with other arguments \
         ({reason}); delete it, or set [hub] namespace to another name"
    )]
    Mismatch { address: String, reason: String },
    #[error(
        "another morhub is reading the queue {queue} at {address}; \
         if that is of another hub, set [hub] namespace to another name"
    )]
    InUse { address: String, queue: String },
    #[error(
        "the master has not yet declared its exchange in RabbitMQ at {address}; start it, with the same namespace"
    )]
    NoMaster { address: String },
    #[error(
        "RabbitMQ at {address} did not confirm a message ({reason}); check it for a memory or disk alarm"
    )]
    Unconfirmed { address: String, reason: String },
    #[error("the queue {queue} can lose versions ({cause}), so they wait in the log; {remedy}")]
    Lossy { queue: String, cause: &'static str, remedy: &'static str },
    #[error("lost the connection to RabbitMQ at {address} ({reason}); if this lasts, check its log")]
    Lost { address: String, reason: String },
}
