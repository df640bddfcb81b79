//! One session with a node: its connections, and the queues and exchanges that it has declared.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join};
use lapin::options::BasicPublishOptions;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{Channel, Confirmation, Connection, ExchangeKind};
use tokio::time::{sleep, timeout};

use super::MAX_BODY;
use super::inbox::{RETRY_PAUSE, Readers, bind_through_fanout, declare_exchange};
use super::publish::Publish;
use crate::node::{Node, REPLY_WAIT};
use crate::subscriber_queue::{DEFAULT_LIMIT, SubscriberQueue, Verdict};
use crate::{Error, Fate, Inbox, Route};

const CLOSE_WAIT: Duration = Duration::from_secs(1);
/// How often a queue that would drop messages is inspected again. RabbitMQ logs each inspection.
const INSPECTION_PAUSE: Duration = Duration::from_secs(5);

pub struct Session {
    publisher: Channel,
    pub readers: Readers,
    /// The subscribers whose queues are known to be bound, and to keep their messages.
    bound: HashSet<String>,
    /// The others whose queues have been inspected, and when that was.
    lossy: HashMap<String, (Verdict, Instant)>,
    /// The publishing one comes first.
    connections: Vec<Connection>,
}

impl Session {
    /// RabbitMQ 3.10 reports a quorum queue as declared while it is still being made, and then closes a
    /// connection that consumes from it.
    pub async fn open(node: &Node, inbox: &Inbox) -> Result<Self, Error> {
        let started = Instant::now();
        loop {
            match Self::open_once(node, inbox).await {
                Err(Error::Lost { .. }) if started.elapsed() < REPLY_WAIT => sleep(RETRY_PAUSE).await,
                opened => return opened,
            }
        }
    }

    async fn open_once(node: &Node, inbox: &Inbox) -> Result<Self, Error> {
        // A memory or disk alarm blocks all that a publishing connection writes, acks included.
        let dial_consumer = async {
            let Some(suffix) = Node::suffix(inbox) else { return Ok(None) };
            Ok(Some((node.dial(format!("morhub: consumes {}", node.name(&suffix)?)).await?, suffix)))
        };
        let dial_publisher = node.dial(format!("morhub: publishes to {}", node.namespace));
        let (consuming, publishing) = try_join(dial_consumer, dial_publisher).await?;
        let publisher = node.request(publishing.create_channel()).await?;
        node.request(publisher.confirm_select(Default::default())).await?;
        let mut session = Self {
            publisher,
            readers: Readers::default(),
            bound: HashSet::new(),
            lossy: HashMap::new(),
            connections: vec![publishing],
        };
        // An adapter declares only its own queue, so that it needs no right to anything else.
        if !matches!(inbox, Inbox::System(_) | Inbox::Aside) {
            declare_exchange(node, &session.publisher, "udm", ExchangeKind::Topic).await?;
        }
        if let Some((connection, suffix)) = consuming {
            session.connections.push(connection);
            match Readers::open(node, &session.connections[1], &suffix, inbox).await {
                Ok(readers) => session.readers = readers,
                Err(error) => {
                    session.close().await;
                    return Err(error);
                }
            }
        }
        Ok(session)
    }

    fn queue_of<'a>(&'a self, node: &'a Node, subscriber: &str) -> Result<SubscriberQueue<'a>, Error> {
        let name = node.name(&format!("udm.{subscriber}"))?;
        Ok(SubscriberQueue { node, connection: &self.connections[0], name })
    }

    async fn bind_subscriber(&mut self, node: &Node, subscriber: &str) -> Result<(), Error> {
        let suffix = format!("udm.{subscriber}");
        bind_through_fanout(node, &self.publisher, &suffix).await?;
        self.bound.insert(subscriber.to_owned());
        self.lossy.remove(subscriber);
        Ok(())
    }

    /// A queue that is there is used as it is, whoever made it, unless it would drop messages. That is the inner
    /// error, after which the session can go on.
    pub async fn depth(
        &mut self,
        node: &Node,
        subscriber: &str,
    ) -> Result<Result<Option<u32>, Error>, Error> {
        let Some(counts) = self.queue_of(node, subscriber)?.look().await? else {
            self.bound.remove(subscriber);
            self.lossy.remove(subscriber);
            return Ok(Ok(None));
        };
        if self.bound.contains(subscriber) {
            return Ok(Ok(Some(counts.message_count())));
        }
        let verdict = match self.lossy.get(subscriber) {
            Some((verdict, inspected)) if inspected.elapsed() < INSPECTION_PAUSE => verdict.clone(),
            _ => {
                let verdict = self.queue_of(node, subscriber)?.inspect().await?;
                self.lossy.insert(subscriber.to_owned(), (verdict.clone(), Instant::now()));
                verdict
            }
        };
        let lossy = |cause, remedy| Err(Error::Lossy { queue: counts.name().to_string(), cause, remedy });
        Ok(match verdict {
            Verdict::Keeps => {
                self.bind_subscriber(node, subscriber).await?;
                Ok(Some(counts.message_count()))
            }
            Verdict::PlainQuorum if counts.message_count() == 0 && counts.consumer_count() == 0 => Ok(None),
            Verdict::PlainQuorum => {
                lossy(DEFAULT_LIMIT, "read it to its end and stop its readers, and the hub makes it anew")
            }
            Verdict::Drops(cause) => lossy(
                cause,
                "delete it and let the hub make it, or declare it anew with a dead-letter exchange",
            ),
        })
    }

    pub async fn make_queue(&mut self, node: &Node, subscriber: &str) -> Result<(), Error> {
        let queue = self.queue_of(node, subscriber)?;
        match queue.inspect().await? {
            Verdict::Keeps => {}
            Verdict::PlainQuorum => {
                queue.replace().await?;
                tracing::info!(
                    "the queue {} was made anew with a high limit, since {DEFAULT_LIMIT}",
                    queue.name
                );
            }
            // Somebody has made it meanwhile, and the next look reports it.
            Verdict::Drops(_) => return Ok(()),
        }
        self.bind_subscriber(node, subscriber).await
    }

    pub async fn offer(&mut self, node: &Node, batch: Vec<Publish>) -> Result<Vec<Fate>, Error> {
        let mut confirms = Vec::with_capacity(batch.len());
        for Publish { exchange, key, properties, message } in batch {
            if message.body.len() > MAX_BODY {
                confirms.push(None);
                continue;
            }
            let options = BasicPublishOptions {
                mandatory: matches!(message.route, Route::Subscriber(_) | Route::MandatoryTopic),
                immediate: false,
            };
            let confirm = node
                .confirm(self.publisher.basic_publish(exchange, key, options, &message.body, properties))
                .await?;
            confirms.push(Some((confirm, message.route)));
        }
        let mut fates = Vec::with_capacity(confirms.len());
        for sent in confirms {
            let Some((confirm, route)) = sent else {
                fates.push(Fate::TooLarge);
                continue;
            };
            fates.push(match (node.confirm(confirm).await?, route) {
                (Confirmation::Ack(None), _) => Fate::Taken,
                (Confirmation::Ack(Some(_)), Route::Subscriber(subscriber)) => {
                    self.bound.remove(&subscriber);
                    Fate::Unrouted
                }
                (Confirmation::Ack(Some(_)), _) => Fate::Unrouted,
                _ => Fate::Refused,
            });
        }
        Ok(fates)
    }

    /// Takes out the publishing connection if an alarm has blocked it, so that [`Self::close`] leaves it open.
    pub fn take_blocked(&mut self) -> Option<Connection> {
        is_blocked(&self.connections[0]).then(|| self.connections.remove(0))
    }

    pub async fn close(self) {
        let closing = self.connections.iter().map(|connection| connection.close(REPLY_SUCCESS, "OK".into()));
        // A connection that cannot be closed is broken already, and its heartbeat will end it.
        let _ = timeout(CLOSE_WAIT, join_all(closing)).await;
    }
}

pub fn is_blocked(connection: &Connection) -> bool {
    connection.status().connected() && connection.status().blocked()
}
