//! The transport through RabbitMQ. Every wait has a deadline, and any error ends the session:
//! building a new one is easier to trust than recovery in place.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join};
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection, Consumer, ExchangeKind};
use tokio::time::{sleep, timeout};

use crate::node::{Node, REPLY_WAIT, short};
use crate::{BATCH, Delivery, Error, Inbox, Message, Port, Route};

const CLOSE_WAIT: Duration = Duration::from_secs(1);
/// The lock of a process that was just killed, or of our own last session, lingers for a moment.
const VACANCY_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// RabbitMQ 4 closes the channel on a message over 16 MiB.
pub(crate) const MAX_BODY: usize = 15 << 20;
/// The next batch arrives while the last is being worked on.
const PREFETCH: u16 = 2 * BATCH as u16;
/// RabbitMQ 4 drops a message after 20 deliveries by default, and 3.10 takes its "no limit" (-1) to
/// mean none allowed. Existing queues cannot be redeclared with another value.
const DELIVERY_LIMIT: i32 = 1_000_000;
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
        if message.body.len() > MAX_BODY {
            return Err(Error::TooLarge { key: message.key, bytes: message.body.len() });
        }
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
        properties =
            match (&message.route, message.id.as_ref().map(|id| short("message ID", id)).transpose()?) {
                (Route::Reply, Some(id)) => properties.with_correlation_id(id),
                (_, Some(id)) => properties.with_message_id(id),
                (_, None) => properties,
            };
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
    /// The subscribers whose queues are known to be bound.
    bound: HashSet<String>,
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
            connections: vec![publishing],
        };
        // An adapter declares only its own queue, so that it needs no right to anything else.
        if !matches!(inbox, Inbox::System(_)) {
            session.declare_exchange(node, "udm", ExchangeKind::Topic).await?;
        }
        if let Some((connection, suffix)) = consuming {
            session.connections.push(connection);
            if let Err(error) = session.consume(node, &suffix, *inbox == Inbox::Master).await {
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
        let (queue, exchange) = (node.name(queue)?, node.name(exchange)?);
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
    async fn consume(&mut self, node: &Node, suffix: &str, is_master: bool) -> Result<(), Error> {
        let (queue, lock, started) =
            (node.name(suffix)?, node.name(&format!("{suffix}.lock"))?, Instant::now());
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
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(DELIVERY_LIMIT));
        node.request(channel.queue_declare(queue.clone(), QueueDeclareOptions::durable(), arguments)).await?;
        if is_master {
            self.bind(node, suffix, "requests", ExchangeKind::Topic).await?;
        }
        node.request(channel.basic_qos(PREFETCH, Default::default())).await?;
        let consume = channel.basic_consume(queue, "".into(), Default::default(), Default::default());
        self.consumer = Some(node.request(consume).await?);
        Ok(())
    }

    /// A queue that is there is used as it is, whoever made it. Its own exchange keeps the routing keys whole.
    async fn subscriber(&mut self, node: &Node, name: &str, make: bool) -> Result<Option<u32>, Error> {
        let (suffix, channel) =
            (format!("udm.{name}"), node.request(self.connections[0].create_channel()).await?);
        let options = QueueDeclareOptions { passive: !make, ..QueueDeclareOptions::durable() };
        let declare = channel.queue_declare(node.name(&suffix)?, options, Default::default());
        let Some(queue) = node.attempt("NOT_FOUND - no queue", declare).await? else {
            self.bound.remove(name);
            return Ok(None);
        };
        node.request(channel.close(REPLY_SUCCESS, "OK".into())).await?;
        if self.bound.insert(name.to_owned()) {
            self.bind(node, &suffix, &suffix, ExchangeKind::Fanout).await?;
        }
        Ok(Some(queue.message_count()))
    }

    async fn send(&self, node: &Node, batch: Vec<Publish>) -> Result<(), Error> {
        let mut confirms = Vec::with_capacity(batch.len());
        for Publish { exchange, key, properties, message } in batch {
            let options = BasicPublishOptions {
                mandatory: matches!(message.route, Route::Subscriber(_)),
                immediate: false,
            };
            let confirm = node
                .confirm(self.publisher.basic_publish(exchange, key, options, &message.body, properties))
                .await?;
            confirms.push((confirm, message.route));
        }
        for (confirm, route) in confirms {
            if !matches!(node.confirm(confirm).await?, Confirmation::Ack(None)) && route != Route::Reply {
                return Err(node.unconfirmed("it was rejected"));
            }
        }
        Ok(())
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

pub(crate) struct AmqpPort {
    nodes: Arc<[Node]>,
    /// The node that the session is with, or that is tried first.
    current: usize,
    inbox: Inbox,
    session: Option<Session>,
}

impl AmqpPort {
    pub(crate) fn new(nodes: Arc<[Node]>, inbox: Inbox) -> Self {
        Self { nodes, current: 0, inbox, session: None }
    }

    /// The session, which is opened with the first node that answers if need be.
    fn session(&mut self) -> Result<Session, Error> {
        let mut untried = self.nodes.len();
        loop {
            let node = &self.nodes[self.current];
            untried -= 1;
            match self
                .session
                .take()
                .map_or_else(|| node.runtime.block_on(Session::open(node, &self.inbox)), Ok)
            {
                Err(Error::Unreachable { .. } | Error::Lost { .. }) if untried > 0 => {
                    self.current = (self.current + 1) % self.nodes.len();
                }
                opened => return opened,
            }
        }
    }

    /// Runs `work` in the session, and keeps that only if it succeeds.
    fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session, &Node) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut session, node) = (self.session()?, &self.nodes[self.current]);
        let result = node.runtime.block_on(work(&mut session, node));
        self.session = Some(session);
        result.inspect_err(|_| self.reset())
    }
}

impl Port for AmqpPort {
    fn connect(&mut self) -> Result<(), Error> {
        self.run(async |_, _| Ok(()))
    }

    fn send(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        self.run(async |session, node| {
            // Checked before any is sent, so that retrying a refused batch does not repeat its first part.
            let batch = messages.into_iter().map(|message| Publish::new(node, message));
            session.send(node, batch.collect::<Result<_, _>>()?).await
        })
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
        if let Some(session) = self.session.take() {
            self.nodes[self.current].runtime.block_on(session.close());
        }
    }

    fn depth(&mut self, subscriber: &str) -> Result<Option<u32>, Error> {
        self.run(async |session, node| session.subscriber(node, subscriber, false).await)
    }

    fn make_queue(&mut self, subscriber: &str) -> Result<(), Error> {
        self.run(async |session, node| session.subscriber(node, subscriber, true).await.map(drop))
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
