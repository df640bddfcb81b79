//! The transport through RabbitMQ. Every wait has a deadline, and any error ends the session:
//! building a new one is easier to trust than recovery in place.

use std::fmt::Display;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join};
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{
    Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ErrorKind,
    ExchangeKind,
};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::{BATCH, Delivery, Error, Exchange, Inbox, Message, Port};

/// For connecting, and for each request other than a publish.
const REPLY_WAIT: Duration = Duration::from_secs(5);
/// For each confirm rather than the whole batch, so that a slow link still makes progress.
const CONFIRM_WAIT: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_secs(1);
/// The consumer of a process that was just killed, or of our own last session, lingers for a moment.
const VACANCY_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const HEARTBEAT_SECONDS: u16 = 10;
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

/// Never shut down: lapin's I/O threads still use it for a moment after their connection is dropped,
/// and a shutdown would wait for any name lookup that hangs.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("broker").enable_all().build()
});

pub(crate) struct Server {
    runtime: &'static Runtime,
    uri: AMQPUri,
    address: String,
    namespace: String,
}

impl Server {
    pub(crate) fn new(url: &str, namespace: &str) -> Result<Self, Error> {
        let uri = parse_url(url)?;
        let address = match (&uri.authority.host, uri.authority.port) {
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        };
        let runtime = RUNTIME.as_ref().map_err(|error| Error::Runtime { reason: error.to_string() })?;
        // This fails only when a provider is installed already, which serves as well.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let server = Self { runtime, uri, address, namespace: namespace.to_owned() };
        server.exchange(Exchange::Requests)?;
        Ok(server)
    }

    fn exchange(&self, exchange: Exchange) -> Result<ShortString, Error> {
        let suffix = match exchange {
            Exchange::Requests => "requests",
            Exchange::Feed => "feed",
            Exchange::Udm => "udm",
        };
        short("exchange name", &format!("{}.{suffix}", self.namespace))
    }

    fn binding(&self, inbox: &Inbox) -> Result<Option<Binding>, Error> {
        let (suffix, exchange, key) = match inbox {
            Inbox::Master => ("master".to_owned(), Exchange::Requests, "#"),
            Inbox::System(system) => (format!("feed.{system}"), Exchange::Feed, system.as_str()),
            Inbox::None => return Ok(None),
        };
        Ok(Some(Binding {
            queue: short("queue name", &format!("{}.{suffix}", self.namespace))?,
            exchange: self.exchange(exchange)?,
            key: short("routing key", key)?,
        }))
    }

    fn prepare(&self, Message { exchange, key, id, body }: Message) -> Result<Publish, Error> {
        if body.len() > MAX_BODY {
            return Err(Error::TooLarge { key, bytes: body.len() });
        }
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into());
        if let Some(id) = id {
            properties = properties.with_message_id(short("message ID", &id)?);
        }
        if exchange != Exchange::Udm {
            properties = properties.with_expiration(EXPIRATION_MILLISECONDS.into());
        }
        Ok(Publish { exchange: self.exchange(exchange)?, key: short("routing key", &key)?, properties, body })
    }

    async fn dial(&self, name: String) -> Result<Connection, Error> {
        let unreachable = |reason| Error::Unreachable { address: self.address.clone(), reason };
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        match timeout(REPLY_WAIT, Connection::connect_uri(self.uri.clone(), properties)).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) => Err(self.refusal(&error).unwrap_or_else(|| unreachable(error.to_string()))),
            Err(_) => Err(unreachable(silence(REPLY_WAIT))),
        }
    }

    async fn request<T>(&self, reply: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        let reply = timeout(REPLY_WAIT, reply).await.map_err(|_| self.lost(silence(REPLY_WAIT)))?;
        reply.map_err(|error| self.failure(&error))
    }

    async fn confirm<T>(&self, step: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        let step = timeout(CONFIRM_WAIT, step).await.map_err(|_| self.unconfirmed(silence(CONFIRM_WAIT)))?;
        step.map_err(|error| self.failure(&error))
    }

    /// Declares and binds a queue, and returns how many consumers it has.
    async fn declare(&self, channel: &Channel, binding: &Binding) -> Result<u32, Error> {
        let Binding { queue, exchange, key } = binding.clone();
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(DELIVERY_LIMIT));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        let declared = self.request(channel.queue_declare(queue.clone(), durable, arguments)).await?;
        self.request(channel.queue_bind(queue, exchange, key, Default::default(), Default::default()))
            .await?;
        Ok(declared.consumer_count())
    }

    /// Two hubs on one queue would each get half of the other's messages.
    async fn consume_alone(&self, connection: &Connection, binding: Binding) -> Result<Consumer, Error> {
        let channel = self.request(connection.create_channel()).await?;
        let started = Instant::now();
        while self.declare(&channel, &binding).await? > 0 {
            if started.elapsed() > VACANCY_WAIT {
                return Err(Error::InUse { address: self.address.clone(), queue: binding.queue.to_string() });
            }
            sleep(RETRY_PAUSE).await;
        }
        self.request(channel.basic_qos(PREFETCH, Default::default())).await?;
        self.request(channel.basic_consume(binding.queue, "".into(), Default::default(), Default::default()))
            .await
    }

    /// The refusals that an operator can remedy. One reply code covers several, so the text decides.
    fn refusal(&self, error: &lapin::Error) -> Option<Error> {
        let ErrorKind::ProtocolError(reply) = error.kind() else { return None };
        let (address, reason) = (self.address.clone(), reply.get_message().to_string());
        Some(if reason.contains("Login was refused") {
            Error::Login { address, user: self.uri.authority.userinfo.username.clone() }
        } else if reason.starts_with("NOT_ALLOWED - vhost") && reason.ends_with("not found") {
            Error::UnknownVhost { address, vhost: self.uri.vhost.clone() }
        } else if reason.starts_with("ACCESS_REFUSED") || reason.starts_with("NOT_ALLOWED - access") {
            Error::Denied { address, reason }
        } else if reason.starts_with("PRECONDITION_FAILED - inequivalent arg") {
            Error::Mismatch { address, reason }
        } else {
            return None;
        })
    }

    fn failure(&self, error: &lapin::Error) -> Error {
        self.refusal(error).unwrap_or_else(|| self.lost(error))
    }

    fn lost(&self, reason: impl Display) -> Error {
        Error::Lost { address: self.address.clone(), reason: reason.to_string() }
    }

    fn unconfirmed(&self, reason: impl Display) -> Error {
        Error::Unconfirmed { address: self.address.clone(), reason: reason.to_string() }
    }
}

pub(crate) fn parse_url(url: &str) -> Result<AMQPUri, Error> {
    // A bare / ? or # in a password would make its two halves the port and the virtual host,
    // both of which errors show.
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    if after_scheme.split_once(['/', '?', '#']).is_some_and(|(_, path)| path.contains('@')) {
        let reason = "percent-encode any / ? # or @ in the user, password and virtual host".to_owned();
        return Err(Error::Url { reason });
    }
    let mut uri: AMQPUri = url.parse().map_err(|reason| Error::Url { reason })?;
    // By the URI specification a trailing slash names the virtual host "", which nobody means.
    if uri.vhost.is_empty() {
        uri.vhost = "/".to_owned();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(uri)
}

fn short(what: &'static str, name: &str) -> Result<ShortString, Error> {
    let valid = ShortString::try_new(name).ok().filter(|_| !name.contains('\0'));
    valid.ok_or_else(|| Error::Name { what, name: name.to_owned() })
}

fn silence(wait: Duration) -> String {
    format!("no answer in {} s", wait.as_secs())
}

#[derive(Clone)]
struct Binding {
    queue: ShortString,
    exchange: ShortString,
    key: ShortString,
}

struct Publish {
    exchange: ShortString,
    key: ShortString,
    properties: BasicProperties,
    body: Vec<u8>,
}

struct Session {
    publisher: Channel,
    consumer: Option<Consumer>,
    /// Acknowledging the latest delivery covers all before it.
    latest: Option<Acker>,
    connections: Vec<Connection>,
}

impl Session {
    /// RabbitMQ 3.10 reports a quorum queue as declared while another port is still creating it, and
    /// then closes a connection that consumes from it. A hub's first start does just that.
    async fn open(server: &Server, inbox: &Inbox) -> Result<Self, Error> {
        let started = Instant::now();
        loop {
            match Self::open_once(server, inbox).await {
                Err(Error::Lost { .. }) if started.elapsed() < REPLY_WAIT => sleep(RETRY_PAUSE).await,
                opened => return opened,
            }
        }
    }

    async fn open_once(server: &Server, inbox: &Inbox) -> Result<Self, Error> {
        // A memory or disk alarm blocks all that a publishing connection writes, acks included.
        let dial_consumer = async {
            let Some(binding) = server.binding(inbox)? else { return Ok(None) };
            Ok(Some((server.dial(format!("morhub: consumes {}", binding.queue)).await?, binding)))
        };
        let dial_publisher = server.dial(format!("morhub: publishes to {}", server.namespace));
        let (consuming, publishing) = try_join(dial_consumer, dial_publisher).await?;

        let publisher = server.request(publishing.create_channel()).await?;
        server.request(publisher.confirm_select(Default::default())).await?;
        for exchange in [Exchange::Requests, Exchange::Feed, Exchange::Udm] {
            let name = server.exchange(exchange)?;
            let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
            server
                .request(publisher.exchange_declare(name, ExchangeKind::Topic, durable, Default::default()))
                .await?;
        }
        // So that requests wait for a master that has never run.
        if let (Inbox::System(_), Some(master)) = (inbox, server.binding(&Inbox::Master)?) {
            server.declare(&publisher, &master).await?;
        }

        let mut session = Self { publisher, consumer: None, latest: None, connections: vec![publishing] };
        if let Some((connection, binding)) = consuming {
            session.consumer = Some(server.consume_alone(&connection, binding).await?);
            session.connections.push(connection);
        }
        Ok(session)
    }

    async fn send(&self, server: &Server, batch: Vec<Publish>) -> Result<(), Error> {
        let mut confirms = Vec::with_capacity(batch.len());
        for Publish { exchange, key, properties, body } in batch {
            let written = self.publisher.basic_publish(exchange, key, Default::default(), &body, properties);
            confirms.push(server.confirm(written).await?);
        }
        for confirm in confirms {
            if !matches!(server.confirm(confirm).await?, Confirmation::Ack(None)) {
                return Err(server.unconfirmed("it was rejected"));
            }
        }
        Ok(())
    }

    async fn receive(&mut self, server: &Server, wait: Duration) -> Result<Vec<Delivery>, Error> {
        let mut deliveries = Vec::new();
        let Some(consumer) = &mut self.consumer else {
            sleep(wait).await;
            return Ok(deliveries);
        };
        let mut ready = timeout(wait, consumer.next()).await.ok();
        while let Some(next) = ready {
            let delivery = next
                .ok_or_else(|| server.lost("it ended the subscription"))?
                .map_err(|error| server.failure(&error))?;
            deliveries.push(Delivery { key: delivery.routing_key.to_string(), body: delivery.data });
            self.latest = Some(delivery.acker);
            ready = if deliveries.len() < BATCH { consumer.next().now_or_never() } else { None };
        }
        Ok(deliveries)
    }

    async fn ack(&mut self, server: &Server) -> Result<(), Error> {
        let Some(latest) = self.latest.take() else { return Ok(()) };
        let sent = server.request(latest.ack(BasicAckOptions { multiple: true })).await?;
        if sent { Ok(()) } else { Err(server.lost("the channel is closed")) }
    }

    async fn close(self) {
        let closing = self.connections.iter().map(|connection| connection.close(REPLY_SUCCESS, "OK".into()));
        // A connection that cannot be closed is broken already, and its heartbeat will end it.
        let _ = timeout(CLOSE_WAIT, join_all(closing)).await;
    }
}

pub(crate) struct AmqpPort {
    server: Arc<Server>,
    inbox: Inbox,
    session: Option<Session>,
}

impl AmqpPort {
    pub(crate) fn new(server: Arc<Server>, inbox: Inbox) -> Self {
        Self { server, inbox, session: None }
    }

    /// Runs `work` in the session, opened if need be, and keeps the session only if it succeeds.
    fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session, &Server) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.server.runtime.block_on(async {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => Session::open(&self.server, &self.inbox).await?,
            };
            let result = work(&mut session, &self.server).await;
            match result {
                Ok(_) => self.session = Some(session),
                Err(_) => session.close().await,
            }
            result
        })
    }
}

impl Port for AmqpPort {
    fn connect(&mut self) -> Result<(), Error> {
        self.run(async |_, _| Ok(()))
    }

    fn send(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        // Checked before any is sent, so that retrying a refused batch does not repeat its first part.
        let batch =
            messages.into_iter().map(|message| self.server.prepare(message)).collect::<Result<_, _>>()?;
        self.run(async |session, server| session.send(server, batch).await)
    }

    fn receive(&mut self, wait: Duration) -> Result<Vec<Delivery>, Error> {
        self.run(async |session, server| session.receive(server, wait).await)
    }

    fn ack(&mut self) -> Result<(), Error> {
        if self.session.is_none() {
            return Ok(());
        }
        self.run(async |session, server| session.ack(server).await)
    }
}

impl Drop for AmqpPort {
    fn drop(&mut self) {
        if let Some(session) = self.session.take() {
            self.server.runtime.block_on(session.close());
        }
    }
}
