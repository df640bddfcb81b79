//! The queues that a port reads: declaring them, and taking their messages.

use std::time::{Duration, Instant};

use futures_util::future::select_all;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Acker, Channel, Connection, Consumer, ExchangeKind};
use tokio::time::sleep;

use super::publish::{LINE_HEADER, flag};
use crate::node::Node;
use crate::subscriber_queue::quorum_arguments;
use crate::{BATCH, Delivery, Error, Inbox};

/// The lock of a process that was just killed, or of our own last session, lingers for a moment.
const VACANCY_WAIT: Duration = Duration::from_secs(1);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The next batch arrives while the last is being worked on.
const PREFETCH: u16 = 2 * BATCH as u16;

/// One for each queue, with the older messages' first.
#[derive(Default)]
pub struct Readers(Vec<Reader>);

/// It has a channel of its own, so acknowledging the latest delivery covers all of its own before that, and no others.
struct Reader {
    consumer: Consumer,
    latest: Option<Acker>,
}

fn exclusive() -> QueueDeclareOptions {
    QueueDeclareOptions { exclusive: true, ..Default::default() }
}

fn durable() -> ExchangeDeclareOptions {
    ExchangeDeclareOptions { durable: true, ..Default::default() }
}

pub async fn declare_exchange(
    node: &Node,
    channel: &Channel,
    suffix: &str,
    kind: ExchangeKind,
) -> Result<(), Error> {
    node.request(channel.exchange_declare(node.name(suffix)?, kind, durable(), Default::default())).await
}

/// Gives a queue an exchange of the same name, which keeps the routing keys whole.
pub async fn bind_through_fanout(node: &Node, channel: &Channel, suffix: &str) -> Result<(), Error> {
    declare_exchange(node, channel, suffix, ExchangeKind::Fanout).await?;
    let name = node.name(suffix)?;
    node.request(channel.queue_bind(name.clone(), name, "#".into(), Default::default(), Default::default()))
        .await
}

/// Makes a request about an exclusive queue until no other connection has that, and returns its channel. `in_use` is the
/// queue to name if one still has.
async fn once_vacant<T>(
    node: &Node,
    connection: &Connection,
    in_use: &ShortString,
    request: impl AsyncFn(&Channel) -> lapin::Result<T>,
) -> Result<Channel, Error> {
    let started = Instant::now();
    loop {
        let channel = node.request(connection.create_channel()).await?;
        if node.attempt("RESOURCE_LOCKED", request(&channel)).await?.is_some() {
            return Ok(channel);
        }
        if started.elapsed() >= VACANCY_WAIT {
            return Err(Error::InUse { address: node.address.clone(), queue: in_use.to_string() });
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Two readers of one queue would each get half of its messages. An exclusive queue beside it is the lock, which ends
/// with its connection.
async fn lock(node: &Node, connection: &Connection, suffix: &str) -> Result<Channel, Error> {
    let lock = node.name(&format!("{suffix}.lock"))?;
    let declare =
        async |channel: &Channel| channel.queue_declare(lock.clone(), exclusive(), Default::default()).await;
    once_vacant(node, connection, &node.name(suffix)?, declare).await
}

/// Makes a queue that ends with its connection, and so needs no disk. Whatever has its name is removed first: that of the
/// lock's last holder, which may take a moment longer to go than the lock, or the durable one of version 0.1.0.
async fn declare_exclusive_queue(
    node: &Node,
    connection: &Connection,
    name: ShortString,
) -> Result<Channel, Error> {
    let delete = async |channel: &Channel| channel.queue_delete(name.clone(), Default::default()).await;
    let channel = once_vacant(node, connection, &name, delete).await?;
    node.request(channel.queue_declare(name, exclusive(), Default::default())).await?;
    Ok(channel)
}

/// Has the requests exchange fill the master's two queues. A sorting exchange gives `line` the messages with its header,
/// and the durable queue all that finds no other way. While no master is connected, that is everything.
async fn route_requests(
    node: &Node,
    channel: &Channel,
    suffix: &str,
    line: ShortString,
) -> Result<(), Error> {
    let queue = node.name(suffix)?;
    let requests = node.name("requests")?;
    let sorter = node.name(&format!("{suffix}.sort"))?;
    bind_through_fanout(node, channel, suffix).await?;
    let mut fallback = FieldTable::default();
    fallback.insert("alternate-exchange".into(), AMQPValue::LongString(queue.as_str().into()));
    node.request(channel.exchange_declare(sorter.clone(), ExchangeKind::Headers, durable(), fallback))
        .await?;
    node.request(channel.queue_bind(line, sorter.clone(), "".into(), Default::default(), flag(LINE_HEADER)))
        .await?;
    declare_exchange(node, channel, "requests", ExchangeKind::Topic).await?;
    let everything = || ShortString::from("#");
    node.request(channel.exchange_bind(
        sorter,
        requests.clone(),
        everything(),
        Default::default(),
        Default::default(),
    ))
    .await?;
    // Version 0.1.0 has bound the queue directly. A queue gets a message once, however many ways lead to it.
    node.request(channel.queue_unbind(queue, requests, everything(), Default::default())).await
}

impl Readers {
    /// `suffix` ends the name of the inbox's queue.
    pub async fn open(
        node: &Node,
        connection: &Connection,
        suffix: &str,
        inbox: &Inbox,
    ) -> Result<Self, Error> {
        let queue = node.name(suffix)?;
        let channel = lock(node, connection, suffix).await?;
        if *inbox != Inbox::Master {
            // A feed is of use only to the connection that has asked for it.
            let channel = declare_exclusive_queue(node, connection, queue.clone()).await?;
            return Ok(Self(vec![Reader::open(node, channel, queue).await?]));
        }
        node.request(channel.queue_declare(
            queue.clone(),
            QueueDeclareOptions::durable(),
            quorum_arguments(),
        ))
        .await?;
        let line = node.name(&format!("{suffix}.line"))?;
        let line_channel = declare_exclusive_queue(node, connection, line.clone()).await?;
        route_requests(node, &channel, suffix, line.clone()).await?;
        Ok(Self(vec![
            Reader::open(node, channel, queue).await?,
            Reader::open(node, line_channel, line).await?,
        ]))
    }

    /// Waits for the first delivery until `patience` ends.
    pub async fn receive(&mut self, node: &Node, patience: impl Future) -> Result<Vec<Delivery>, Error> {
        if self.0.is_empty() {
            patience.await;
            return Ok(Vec::new());
        }
        let waits = select_all(self.0.iter_mut().map(|reader| reader.consumer.next()));
        let (mut first, first_place) = tokio::select! {
            biased;
            (next, place, _) = waits => (Some(next), place),
            _ = patience => return Ok(Vec::new()),
        };
        let mut deliveries = Vec::new();
        for (place, reader) in self.0.iter_mut().enumerate() {
            for _ in 0..BATCH {
                let waited_for = if place == first_place { first.take() } else { None };
                let Some(next) = waited_for.or_else(|| reader.consumer.next().now_or_never()) else { break };
                let delivery = next.ok_or_else(|| node.lost("it ended the subscription"))?;
                deliveries.push(reader.accept(node, delivery.map_err(|error| node.failure(&error))?));
            }
        }
        Ok(deliveries)
    }

    pub async fn ack(&mut self, node: &Node) -> Result<(), Error> {
        for latest in self.0.iter_mut().filter_map(|reader| reader.latest.take()) {
            if !node.request(latest.ack(BasicAckOptions { multiple: true })).await? {
                return Err(node.lost("the channel is closed"));
            }
        }
        Ok(())
    }
}

impl Reader {
    async fn open(node: &Node, channel: Channel, queue: ShortString) -> Result<Self, Error> {
        node.request(channel.basic_qos(PREFETCH, Default::default())).await?;
        let consume = channel.basic_consume(queue, "".into(), Default::default(), Default::default());
        Ok(Self { consumer: node.request(consume).await?, latest: None })
    }

    fn accept(&mut self, node: &Node, delivery: lapin::message::Delivery) -> Delivery {
        let text = |text: &Option<ShortString>| {
            text.as_ref().map(ToString::to_string).filter(|text| !text.contains('\0'))
        };
        let properties = &delivery.properties;
        let reply_to = text(properties.reply_to()).filter(|queue| !queue.is_empty() && !node.owns(queue));
        self.latest = Some(delivery.acker);
        Delivery {
            key: delivery.routing_key.to_string(),
            user: text(properties.user_id()),
            reply_to: reply_to.map(|queue| (queue, text(properties.correlation_id()))),
            redelivered: delivery.redelivered,
            body: delivery.data,
        }
    }
}
