//! One session with a node: its connections, and the queues and exchanges that it has declared.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join};
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::ShortString;
use lapin::{Acker, Channel, Confirmation, Connection, Consumer, ExchangeKind};
use tokio::time::{sleep, timeout};

use super::MAX_BODY;
use super::publish::Publish;
use crate::node::{Node, REPLY_WAIT};
use crate::subscriber_queue::{DEFAULT_LIMIT, SubscriberQueue, Verdict, quorum_arguments};
use crate::{BATCH, Delivery, Error, Fate, Inbox, Route};

const CLOSE_WAIT: Duration = Duration::from_secs(1);
/// The lock of a process that was just killed, or of our own last session, lingers for a moment.
const VACANCY_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The next batch arrives while the last is being worked on.
const PREFETCH: u16 = 2 * BATCH as u16;
/// How often a queue that would drop messages is inspected again. RabbitMQ logs each inspection.
const INSPECTION_PAUSE: Duration = Duration::from_secs(5);

pub struct Session {
    publisher: Channel,
    consumer: Option<Consumer>,
    /// Acknowledging the latest delivery covers all before it.
    latest: Option<Acker>,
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
            consumer: None,
            latest: None,
            bound: HashSet::new(),
            lossy: HashMap::new(),
            connections: vec![publishing],
        };
        // An adapter declares only its own queue, so that it needs no right to anything else.
        if !matches!(inbox, Inbox::System(_) | Inbox::Aside) {
            session.declare_exchange(node, "udm", ExchangeKind::Topic).await?;
        }
        if let Some((connection, suffix)) = consuming {
            session.connections.push(connection);
            if let Err(error) = session.consume(node, &suffix, inbox).await {
                session.close().await;
                return Err(error);
            }
        }
        Ok(session)
    }

    async fn declare_exchange(&self, node: &Node, suffix: &str, kind: ExchangeKind) -> Result<(), Error> {
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        node.request(self.publisher.exchange_declare(node.name(suffix)?, kind, durable, Default::default()))
            .await
    }

    async fn bind(&self, node: &Node, queue: &str, exchange: &str, kind: ExchangeKind) -> Result<(), Error> {
        self.declare_exchange(node, exchange, kind).await?;
        let queue = node.name(queue)?;
        let exchange = node.name(exchange)?;
        node.request(self.publisher.queue_bind(
            queue,
            exchange,
            "#".into(),
            Default::default(),
            Default::default(),
        ))
        .await
    }

    /// Two readers of one queue would each get half of its messages. An exclusive queue beside it is the lock,
    /// which ends with its connection.
    async fn consume(&mut self, node: &Node, suffix: &str, inbox: &Inbox) -> Result<(), Error> {
        let queue = node.name(suffix)?;
        let lock = node.name(&format!("{suffix}.lock"))?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let started = Instant::now();
        let channel = loop {
            let channel = node.request(self.connections[1].create_channel()).await?;
            match node
                .attempt(
                    "RESOURCE_LOCKED",
                    channel.queue_declare(lock.clone(), exclusive, Default::default()),
                )
                .await?
            {
                Some(_) => break channel,
                None if started.elapsed() < VACANCY_WAIT => sleep(RETRY_PAUSE).await,
                None => return Err(Error::InUse { address: node.address.clone(), queue: queue.to_string() }),
            }
        };
        if *inbox == Inbox::Master {
            let durable = QueueDeclareOptions::durable();
            node.request(channel.queue_declare(queue.clone(), durable, quorum_arguments())).await?;
            self.bind(node, suffix, "requests", ExchangeKind::Topic).await?;
        } else {
            // A feed is of use only to the connection that has asked for it, so its queue ends with that and needs no
            // disk. Version 0.1.0 has left a durable one under the same name.
            node.request(channel.queue_delete(queue.clone(), Default::default())).await?;
            node.request(channel.queue_declare(queue.clone(), exclusive, Default::default())).await?;
        }
        node.request(channel.basic_qos(PREFETCH, Default::default())).await?;
        let consume = channel.basic_consume(queue, "".into(), Default::default(), Default::default());
        self.consumer = Some(node.request(consume).await?);
        Ok(())
    }

    fn queue_of<'a>(&'a self, node: &'a Node, subscriber: &str) -> Result<SubscriberQueue<'a>, Error> {
        let name = node.name(&format!("udm.{subscriber}"))?;
        Ok(SubscriberQueue { node, connection: &self.connections[0], name })
    }

    /// The queue's own exchange keeps the routing keys whole.
    async fn bind_subscriber(&mut self, node: &Node, subscriber: &str) -> Result<(), Error> {
        let suffix = format!("udm.{subscriber}");
        self.bind(node, &suffix, &suffix, ExchangeKind::Fanout).await?;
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

    /// Waits for the first delivery until `patience` ends.
    pub async fn receive(&mut self, node: &Node, patience: impl Future) -> Result<Vec<Delivery>, Error> {
        let mut deliveries = Vec::new();
        let Some(consumer) = &mut self.consumer else {
            patience.await;
            return Ok(deliveries);
        };
        let mut ready = tokio::select! {
            biased;
            next = consumer.next() => Some(next),
            _ = patience => None,
        };
        while let Some(next) = ready {
            let delivery = next
                .ok_or_else(|| node.lost("it ended the subscription"))?
                .map_err(|error| node.failure(&error))?;
            let text = |text: &Option<ShortString>| {
                text.as_ref().map(ToString::to_string).filter(|text| !text.contains('\0'))
            };
            let properties = &delivery.properties;
            let reply_to = text(properties.reply_to()).filter(|queue| !queue.is_empty() && !node.owns(queue));
            deliveries.push(Delivery {
                key: delivery.routing_key.to_string(),
                user: text(properties.user_id()),
                reply_to: reply_to.map(|queue| (queue, text(properties.correlation_id()))),
                redelivered: delivery.redelivered,
                body: delivery.data,
            });
            self.latest = Some(delivery.acker);
            ready = if deliveries.len() < BATCH { consumer.next().now_or_never() } else { None };
        }
        Ok(deliveries)
    }

    pub async fn ack(&mut self, node: &Node) -> Result<(), Error> {
        let Some(latest) = self.latest.take() else { return Ok(()) };
        let sent = node.request(latest.ack(BasicAckOptions { multiple: true })).await?;
        if sent { Ok(()) } else { Err(node.lost("the channel is closed")) }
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
