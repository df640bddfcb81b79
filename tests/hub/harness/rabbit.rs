//! RabbitMQ as another program sees it, and a network that can fail.

use super::{Site, wait_until};
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection};
use serde_json::Value;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};
use tokio::runtime::Runtime;

pub fn url() -> String {
    std::env::var("MORHUB_TEST_AMQP").expect("MORHUB_TEST_AMQP is not set: run scripts/test")
}

pub struct Rabbit {
    channel: Channel,
    connection: Connection,
    runtime: Runtime,
    pub namespace: String,
}

impl Rabbit {
    /// Gives the site a broker and a namespace of its own, and subscribes to its UDM topic.
    pub fn join(site: &Site) -> Self {
        let namespace = format!("test-{:016x}", fastrand::u64(..));
        site.set(&format!("broker = \"{}\"\nnamespace = \"{namespace}\"", url()));
        Self::connect(namespace)
    }

    pub fn connect(namespace: String) -> Self {
        let runtime = Runtime::new().unwrap();
        let subscribe = async {
            let connection = Connection::connect(&url(), Default::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            let (exchange, queue) = (format!("{namespace}.udm"), format!("{namespace}.reader"));
            let durable = lapin::options::ExchangeDeclareOptions { durable: true, ..Default::default() };
            let topic = lapin::ExchangeKind::Topic;
            channel.exchange_declare(exchange.as_str().into(), topic, durable, Default::default()).await?;
            let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
            channel.queue_declare(queue.as_str().into(), exclusive, Default::default()).await?;
            channel
                .queue_bind(queue.into(), exchange.into(), "#".into(), Default::default(), Default::default())
                .await?;
            lapin::Result::Ok((connection, channel))
        };
        let (connection, channel) = runtime.block_on(subscribe).unwrap();
        Self { channel, connection, runtime, namespace }
    }

    fn queue(&self, suffix: &str) -> lapin::types::ShortString {
        format!("{}.{suffix}", self.namespace).into()
    }

    /// The documents published on the live topic since the last call.
    pub fn published(&self) -> Vec<Value> {
        self.take("reader")
    }

    /// Empties one of the namespace's queues. Each document gets its routing key as `key`, and whether it has
    /// the header `replay`.
    pub fn take(&self, queue: &str) -> Vec<Value> {
        let next = || {
            let get = self.channel.basic_get(self.queue(queue), BasicGetOptions { no_ack: true });
            let delivery = self.runtime.block_on(get).unwrap()?.delivery;
            let mut document: Value = serde_json::from_slice(&delivery.data).unwrap();
            document["key"] = delivery.routing_key.as_str().into();
            document["replay"] =
                delivery.properties.headers().iter().any(|all| all.contains_key("replay")).into();
            Some(document)
        };
        std::iter::from_fn(next).collect()
    }

    pub fn depth(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let declare = self.channel.queue_declare(self.queue(queue), passive, Default::default());
        self.runtime.block_on(declare).unwrap().message_count()
    }

    /// Another connection's exclusive queue counts too.
    pub fn has_queue(&self, queue: &str) -> bool {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let declared = self.runtime.block_on(async {
            // A refusal closes the channel.
            let channel = self.connection.create_channel().await.unwrap();
            channel.queue_declare(self.queue(queue), passive, Default::default()).await
        });
        !declared.is_err_and(|error| error.to_string().contains("NOT_FOUND"))
    }

    /// Declares a durable queue, with arguments like `{ "x-max-length": 5 }`.
    pub fn declare(&self, queue: &str, arguments: Value) {
        let mut table = FieldTable::default();
        for (name, value) in arguments.as_object().unwrap() {
            let value = match value.as_i64() {
                Some(number) => AMQPValue::LongLongInt(number),
                None => AMQPValue::LongString(value.as_str().unwrap().into()),
            };
            table.insert(name.as_str().into(), value);
        }
        let declare = self.channel.queue_declare(self.queue(queue), QueueDeclareOptions::durable(), table);
        self.runtime.block_on(declare).unwrap();
    }

    pub fn bind(&self, queue: &str, exchange: &str) {
        self.bind_to(queue, exchange, "#");
    }

    pub fn bind_to(&self, queue: &str, exchange: &str, pattern: &str) {
        let (queue, exchange) = (self.queue(queue), self.queue(exchange));
        let bind =
            self.channel.queue_bind(queue, exchange, pattern.into(), Default::default(), Default::default());
        self.runtime.block_on(bind).unwrap();
    }

    /// Gets a queue's first message, and ends without acknowledging it.
    pub fn die_reading(&self, queue: &str) {
        wait_until("the queue has a message", || {
            let read = async {
                let channel = self.connection.create_channel().await?;
                let message = channel.basic_get(self.queue(queue), BasicGetOptions::default()).await?;
                channel.close(200, "OK".into()).await?;
                lapin::Result::Ok(message.is_some())
            };
            self.runtime.block_on(read).unwrap()
        });
    }

    pub fn purge(&self, queue: &str) {
        self.runtime.block_on(self.channel.queue_purge(self.queue(queue), Default::default())).unwrap();
    }

    pub fn delete(&self, queue: &str) {
        self.runtime.block_on(self.channel.queue_delete(self.queue(queue), Default::default())).unwrap();
    }

    pub fn request(&self, key: &str, body: &[u8]) {
        self.request_with(key, body, Default::default());
    }

    pub fn request_with(&self, key: &str, body: &[u8], properties: lapin::BasicProperties) {
        let publish = self.channel.basic_publish(
            self.queue("requests"),
            key.into(),
            Default::default(),
            body,
            properties,
        );
        assert!(self.runtime.block_on(async { publish.await?.await }).unwrap().is_ack());
    }
}

/// Stands between the hub and RabbitMQ.
pub struct Proxy {
    /// The open connections, or `None` while the network is down.
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    /// Call it after [`Rabbit::join`].
    pub fn insert(site: &Site) -> Self {
        let authority = url().parse::<AMQPUri>().unwrap().authority;
        let target = format!("{}:{}", authority.host, authority.port);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        site.reconfigure(&target, &listener.local_addr().unwrap().to_string());
        let streams = Arc::new(Mutex::new(Some(Vec::new())));
        let shared = streams.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let Some(open) = &mut *shared.lock().unwrap() {
                    let far = TcpStream::connect(&target).unwrap();
                    forward(&near, &far);
                    forward(&far, &near);
                    open.extend([near, far]);
                }
            }
        });
        Self { streams }
    }

    pub fn cut(&self) {
        let connected = || self.streams.lock().unwrap().as_ref().is_some_and(|open| !open.is_empty());
        wait_until("the hub uses the proxy", connected);
        for stream in self.streams.lock().unwrap().take().unwrap() {
            stream.shutdown(Shutdown::Both).ok();
        }
    }

    pub fn mend(&self) {
        *self.streams.lock().unwrap() = Some(Vec::new());
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both).ok();
    });
}
