//! The transport through RabbitMQ. Every wait has a deadline, and any error ends the session:
//! building a new one is easier to trust than recovery in place.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join};
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection, Consumer, ExchangeKind};
use tokio::time::{sleep, timeout};

use crate::node::{CONFIRM_WAIT, Node, REPLY_WAIT, short};
use crate::subscriber_queue::{DEFAULT_LIMIT, SubscriberQueue, Verdict, quorum_arguments};
use crate::{BATCH, Delivery, Error, Fate, Inbox, Message, Port, Route};

const CLOSE_WAIT: Duration = Duration::from_secs(1);
/// The lock of a process that was just killed, or of our own last session, lingers for a moment.
const VACANCY_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// RabbitMQ 4 closes the channel on a message over 16 MiB.
pub(crate) const MAX_BODY: usize = 15 << 20;
/// The next batch arrives while the last is being worked on.
const PREFETCH: u16 = 2 * BATCH as u16;
/// How often a queue that would drop messages is inspected again. RabbitMQ logs each inspection.
const INSPECTION_PAUSE: Duration = Duration::from_secs(5);
/// How often refusals of messages that are sent again anyway are logged.
const WARNING_PAUSE: Duration = Duration::from_secs(60);
/// Requests and feed pages are resent, so old copies would only pile up for an absent receiver.
const EXPIRATION_MILLISECONDS: &str = "60000";
const PERSISTENT: u8 = 2;

struct Publish {
    exchange: ShortString,
    key: ShortString,
    properties: BasicProperties,
    message: Message,
}

impl Publish {
    fn new(node: &Node, message: Message) -> Result<Self, Error> {
        let key = short("routing key", &message.key)?;
        let (exchange, key) = match &message.route {
            Route::Requests => (node.name("requests")?, key),
            Route::Feed => ("".into(), node.name(&format!("feed.{key}"))?),
            Route::Topic => (node.name("udm")?, key),
            Route::Subscriber(name) => (node.name(&format!("udm.{name}"))?, key),
            Route::Reply => ("".into(), key),
        };
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into())
            .with_user_id(node.user.clone());
        if matches!(message.route, Route::Requests | Route::Feed) {
            properties = properties.with_expiration(EXPIRATION_MILLISECONDS.into());
        }
        if let Some(id) = &message.id {
            let id = short("message ID", id)?;
            properties = match message.route {
                Route::Reply => properties.with_correlation_id(id),
                _ => properties.with_message_id(id),
            };
        }
        if message.replay {
            let mut headers = FieldTable::default();
            headers.insert("replay".into(), AMQPValue::Boolean(true));
            properties = properties.with_headers(headers);
        }
        Ok(Self { exchange, key, properties, message })
    }
}

struct Session {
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
    async fn open(node: &Node, inbox: &Inbox) -> Result<Self, Error> {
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
        let started = Instant::now();
        let channel = loop {
            let channel = node.request(self.connections[1].create_channel()).await?;
            let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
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
        node.request(channel.queue_declare(
            queue.clone(),
            QueueDeclareOptions::durable(),
            quorum_arguments(),
        ))
        .await?;
        if *inbox == Inbox::Master {
            self.bind(node, suffix, "requests", ExchangeKind::Topic).await?;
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
    async fn depth(&mut self, node: &Node, subscriber: &str) -> Result<Result<Option<u32>, Error>, Error> {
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

    async fn make_queue(&mut self, node: &Node, subscriber: &str) -> Result<(), Error> {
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

    async fn offer(&mut self, node: &Node, batch: Vec<Publish>) -> Result<Vec<Fate>, Error> {
        let mut confirms = Vec::with_capacity(batch.len());
        for Publish { exchange, key, properties, message } in batch {
            if message.body.len() > MAX_BODY {
                confirms.push(None);
                continue;
            }
            let options = BasicPublishOptions {
                mandatory: matches!(message.route, Route::Subscriber(_)),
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
                _ => Fate::Refused,
            });
        }
        Ok(fates)
    }

    async fn receive(&mut self, node: &Node, wait: Duration) -> Result<Vec<Delivery>, Error> {
        let mut deliveries = Vec::new();
        let Some(consumer) = &mut self.consumer else {
            sleep(wait).await;
            return Ok(deliveries);
        };
        let mut ready = timeout(wait, consumer.next()).await.ok();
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

    async fn ack(&mut self, node: &Node) -> Result<(), Error> {
        let Some(latest) = self.latest.take() else { return Ok(()) };
        let sent = node.request(latest.ack(BasicAckOptions { multiple: true })).await?;
        if sent { Ok(()) } else { Err(node.lost("the channel is closed")) }
    }

    async fn close(self) {
        let closing = self.connections.iter().map(|connection| connection.close(REPLY_SUCCESS, "OK".into()));
        // A connection that cannot be closed is broken already, and its heartbeat will end it.
        let _ = timeout(CLOSE_WAIT, join_all(closing)).await;
    }
}

fn is_blocked(connection: &Connection) -> bool {
    connection.status().connected() && connection.status().blocked()
}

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
}

impl AmqpPort {
    pub(crate) fn new(nodes: Arc<[Node]>, inbox: Inbox) -> Self {
        Self { nodes, current: 0, inbox, session: None, blocked: None, warned: None }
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
        self.run(async |session, node| session.receive(node, wait).await)
    }

    fn ack(&mut self) -> Result<(), Error> {
        if self.session.is_none() {
            return Ok(());
        }
        self.run(async |session, node| session.ack(node).await)
    }

    fn reset(&mut self) {
        if let Some(mut session) = self.session.take() {
            if is_blocked(&session.connections[0]) {
                self.blocked = Some(session.connections.remove(0));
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

    fn remove(&mut self, inbox: &Inbox) -> Result<(), Error> {
        let Some(suffix) = Node::suffix(inbox) else { return Ok(()) };
        self.run(async |session, node| {
            node.request(session.publisher.queue_delete(node.name(&suffix)?, Default::default()))
                .await
                .map(drop)
        })
    }
}

impl Drop for AmqpPort {
    fn drop(&mut self) {
        self.reset();
    }
}
