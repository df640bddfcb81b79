//! Carries messages between the master and the adapters, in one process or through RabbitMQ.
//! It knows bytes, not records, and may lose, repeat or reorder them: senders resend on timers.

mod amqp;
mod local;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

/// The most deliveries that one call to [`Port::receive`] returns.
const BATCH: usize = 32;

/// On RabbitMQ, the durable topic exchanges `NAMESPACE.requests`, `NAMESPACE.feed` and `NAMESPACE.udm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// To the master, whatever the key.
    Requests,
    /// To the system that the key names.
    Feed,
    /// To outside subscribers, of which there are none in process.
    Udm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub exchange: Exchange,
    pub key: String,
    /// The AMQP `message_id`, by which a subscriber can tell a repeat.
    pub id: Option<String>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub key: String,
    pub body: Vec<u8>,
}

/// What a port receives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inbox {
    /// Everything on [`Exchange::Requests`], through the queue `NAMESPACE.master`.
    Master,
    /// One system's part of [`Exchange::Feed`], through the queue `NAMESPACE.feed.SYSTEM`.
    System(String),
    /// Nothing: the port only sends.
    None,
}

/// One thread's access to the broker. Its methods block, so they must not be called from async code.
///
/// After an error from the broker the port is disconnected and the next call reconnects;
/// the caller paces the retries.
pub trait Port: Send {
    /// Connects and declares if not connected. `send` and `receive` do so too; this is for failing early.
    fn connect(&mut self) -> Result<(), Error>;
    /// Returns once the broker has confirmed all (pipelined, in order).
    fn send(&mut self, messages: Vec<Message>) -> Result<(), Error>;
    /// Waits up to `wait` for the first delivery, then returns it with whatever else is already there
    /// (at most 32).
    fn receive(&mut self, wait: Duration) -> Result<Vec<Delivery>, Error>;
    /// Acknowledges all deliveries received so far. Those from before an error come again instead.
    fn ack(&mut self) -> Result<(), Error>;
}

/// Makes ports. They may outlive it.
pub struct Broker(Transport);

enum Transport {
    Local(Arc<local::Queues>),
    Amqp(Arc<amqp::Server>),
}

impl Broker {
    pub fn in_process() -> Self {
        Self(Transport::Local(Arc::default()))
    }

    /// Checks the URL and the namespace, but does not connect.
    pub fn amqp(url: &str, namespace: &str) -> Result<Self, Error> {
        Ok(Self(Transport::Amqp(Arc::new(amqp::Server::new(url, namespace)?))))
    }

    pub fn port(&self, inbox: Inbox) -> Box<dyn Port> {
        match &self.0 {
            Transport::Local(queues) => Box::new(local::LocalPort::new(queues.clone(), inbox)),
            Transport::Amqp(server) => Box::new(amqp::AmqpPort::new(server.clone(), inbox)),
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
         grant the user configure, write and read rights with `rabbitmqctl set_permissions`"
    )]
    Denied { address: String, reason: String },
    #[error(
        "RabbitMQ at {address} already has a queue or exchange of the same name with other arguments \
         ({reason}); delete it, or set [hub] namespace to another name"
    )]
    Mismatch { address: String, reason: String },
    #[error(
        "another morhub uses this namespace: the queue {queue} at {address} already has a consumer; \
         stop that morhub, or set [hub] namespace to another name"
    )]
    InUse { address: String, queue: String },
    #[error(
        "RabbitMQ at {address} did not confirm a message ({reason}); \
         check it for a memory or disk alarm, or a full queue"
    )]
    Unconfirmed { address: String, reason: String },
    #[error("lost the connection to RabbitMQ at {address} ({reason}); if this lasts, check its log")]
    Lost { address: String, reason: String },
}
