//! One contract for both transports, then what only RabbitMQ can get wrong.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};
use std::{env, process, thread};

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ExchangeKind};

use crate::Route::{Feed, Line, Requests, Topic};
use crate::amqp::MAX_BODY;
use crate::node::parse_url;
use crate::{BATCH, Broker, Error, Fate, Inbox, Message, Port, Route};

const PATIENCE: Duration = Duration::from_secs(30);

fn amqp(url: &str, namespace: &str) -> Result<Broker, Error> {
    Broker::amqp(&[url.to_owned()], namespace, std::path::Path::new("."))
}

fn message(route: Route, key: &str, body: &str) -> Message {
    Message::new(route, key, body)
}

fn system(name: &str) -> Inbox {
    Inbox::System(name.to_owned())
}

/// The next `count` deliveries as "key body", acknowledged.
fn take(port: &mut dyn Port, count: usize) -> Vec<String> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let batch = port.receive(PATIENCE).unwrap();
        assert!((1..=2 * BATCH).contains(&batch.len()), "a batch of {} after {taken:?}", batch.len());
        taken.extend(batch.iter().map(|one| format!("{} {}", one.key, String::from_utf8_lossy(&one.body))));
        port.ack().unwrap();
    }
    taken
}

fn rabbit() -> AMQPUri {
    parse_url(&env::var("MORHUB_TEST_AMQP").expect("MORHUB_TEST_AMQP is not set: run scripts/test")).unwrap()
}

fn namespace() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    format!("test-{now}-{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

fn url(uri: &AMQPUri, path: &str) -> String {
    let at = &uri.authority;
    let login = &uri.authority.userinfo;
    format!("amqp://{}:{}@{}:{}{path}", login.username, login.password, at.host, at.port)
}

fn broker(uri: &AMQPUri, namespace: &str) -> Broker {
    amqp(&url(uri, ""), namespace).unwrap()
}

/// Acts on RabbitMQ as another application would.
fn outsider<T>(work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
    let run = async {
        let connection = Connection::connect_uri(rabbit(), Default::default()).await?;
        let result = work(&connection.create_channel().await?).await;
        connection.close(200, "OK".into()).await?;
        result
    };
    tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap()
}

/// Declares the queue `NAMESPACE.subscriber`, which gets everything on one exchange.
fn subscribe(namespace: &str, exchange: &str, arguments: FieldTable) -> String {
    let queue = format!("{namespace}.subscriber");
    let exchange = format!("{namespace}.{exchange}");
    outsider(async |channel| {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(queue.as_str().into(), durable, arguments).await?;
        let queue = queue.as_str().into();
        let exchange = exchange.into();
        channel.queue_bind(queue, exchange, "#".into(), Default::default(), Default::default()).await
    });
    queue
}

/// Stands between a port and RabbitMQ, to cut or silence their connections.
#[derive(Clone)]
struct Proxy {
    uri: AMQPUri,
    streams: Arc<Mutex<Vec<TcpStream>>>,
    silent: Arc<AtomicBool>,
}

impl Proxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut uri = rabbit();
        let target = (uri.authority.host, uri.authority.port);
        uri.authority.host = "127.0.0.1".to_owned();
        uri.authority.port = listener.local_addr().unwrap().port();
        let proxy = Self { uri, streams: Arc::default(), silent: Arc::default() };
        let shared = proxy.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(&target).unwrap();
                shared.forward(&near, &far);
                shared.forward(&far, &near);
            }
        });
        proxy
    }

    fn forward(&self, from: &TcpStream, to: &TcpStream) {
        self.streams.lock().unwrap().push(from.try_clone().unwrap());
        let mut from = from.try_clone().unwrap();
        let mut to = to.try_clone().unwrap();
        let silent = self.silent.clone();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                if !silent.load(Ordering::SeqCst) && to.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }

    fn cut(&self) {
        for stream in self.streams.lock().unwrap().drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn check_contract(broker: &Broker) {
    let mut crm = broker.port(system("crm"));
    let mut erp = broker.port(system("erp"));
    erp.connect().unwrap();

    // More than the prefetch, and sent while the master is away.
    broker.port(Inbox::Master).connect().unwrap();
    crm.send((0..200).map(|n| message(Requests, "crm.customer", &n.to_string())).collect()).unwrap();
    let mut master = broker.port(Inbox::Master);
    assert_eq!(take(&mut *master, 200), (0..200).map(|n| format!("crm.customer {n}")).collect::<Vec<_>>());

    master
        .send(vec![message(Topic, "crm", "u"), message(Feed, "erp", "e"), message(Feed, "crm", "c")])
        .unwrap();
    assert!(take(&mut *crm, 1)[0].ends_with("crm c"));
    assert!(take(&mut *erp, 1)[0].ends_with("erp e"));

    crm.send(vec![message(Line, "crm._ask", "1"), message(Line, "crm._ask", "2")]).unwrap();
    assert_eq!(take(&mut *master, 2), ["crm._ask 1", "crm._ask 2"]);

    let mut sender = broker.port(Inbox::None);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(take(&mut *master, 1), ["erp wake"]));
        sender.send(vec![message(Requests, "erp", "wake")]).unwrap();
    });

    // A waker ends the wait, whether it comes before that or during it.
    let wake = master.waker();
    let started = Instant::now();
    wake();
    assert!(master.receive(PATIENCE).unwrap().is_empty());
    thread::scope(|scope| {
        scope.spawn(|| assert!(master.receive(PATIENCE).unwrap().is_empty()));
        wake();
    });
    assert!(started.elapsed() < PATIENCE);

    for mut port in [master, crm, erp, sender] {
        port.send(Vec::new()).unwrap();
        assert_eq!(port.receive(Duration::from_millis(10)).unwrap(), []);
        port.ack().unwrap();
    }
}

#[test]
fn in_process_keeps_the_contract() {
    check_contract(&Broker::in_process());
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn rabbitmq_keeps_the_contract() {
    check_contract(&broker(&rabbit(), &namespace()));
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for url in ["", "secret", "http://u:secret@h", "amqp://u:secret@h:port", "amqp://u:12/secret@h"] {
        let error = amqp(url, "hub").err().unwrap();
        assert!(matches!(error, Error::Url { .. }) && !error.to_string().contains("secret"), "{error}");
    }
}

/// A URL at which connections are refused for as long as the socket, which never listens, is kept.
fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("amqp://user:secret@{}", socket.local_addr().unwrap());
    (socket, url)
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn what_amqp_cannot_carry_is_refused() {
    let broker = broker(&rabbit(), &namespace());
    let long = "x".repeat(256);
    assert!(matches!(amqp("amqp://localhost", &long), Err(Error::Name { .. })));
    assert!(matches!(broker.port(system(&long)).connect(), Err(Error::Name { .. })));

    let send = |message| broker.port(Inbox::None).send(vec![message]);
    let plain = message(Topic, "key", "");
    assert!(matches!(send(message(Topic, &long, "")), Err(Error::Name { .. })));
    assert!(matches!(send(message(Topic, "a\0b", "")), Err(Error::Name { .. })));
    assert!(matches!(send(Message { id: Some(long), ..plain.clone() }), Err(Error::Name { .. })));
    assert!(matches!(send(Message { body: vec![0; MAX_BODY + 1], ..plain }), Err(Error::TooLarge { .. })));
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_node_that_is_down_is_passed_over() {
    let (_socket, closed) = closed_port();
    let broker = Broker::amqp(&[closed, url(&rabbit(), "")], &namespace(), std::path::Path::new("."));
    check_contract(&broker.unwrap());
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn an_adapter_is_told_that_there_is_no_master_yet() {
    let sent = broker(&rabbit(), &namespace()).port(system("crm")).send(vec![message(Requests, "crm", "")]);
    assert!(matches!(sent, Err(Error::NoMaster { .. })), "{sent:?}");
}

#[test]
fn a_closed_port_is_named_without_the_password() {
    let (socket, url) = closed_port();
    let error = amqp(&url, "hub").unwrap().port(Inbox::Master).connect().unwrap_err();
    let text = error.to_string();
    assert!(matches!(error, Error::Unreachable { .. }), "{text}");
    assert!(text.contains(&socket.local_addr().unwrap().to_string()) && !text.contains("secret"), "{text}");
}

#[test]
fn a_server_that_never_answers_is_unreachable() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = amqp(&format!("amqp://{}", listener.local_addr().unwrap()), "hub").unwrap();
    let error = broker.port(Inbox::Master).connect().unwrap_err();
    assert!(matches!(&error, Error::Unreachable { reason, .. } if reason == "no answer in 5 s"), "{error}");
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn the_virtual_host_is_the_default_unless_named() {
    let connect = |path| amqp(&url(&rabbit(), path), &namespace())?.port(Inbox::None).connect();
    for path in ["", "/", "/%2f"] {
        connect(path).unwrap();
    }
    let error = connect("/absent").unwrap_err();
    assert!(matches!(&error, Error::UnknownVhost { vhost, .. } if vhost == "absent"), "{error}");
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_refused_login_is_named_without_the_password() {
    let mut uri = rabbit();
    uri.authority.userinfo.password = "secret".to_owned();
    let error = broker(&uri, &namespace()).port(Inbox::Master).connect().unwrap_err();
    assert!(matches!(error, Error::Login { .. }) && !error.to_string().contains("secret"), "{error}");
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_queue_or_exchange_with_other_arguments_is_named() {
    let queue = format!("{}.master", namespace());
    let exchange = format!("{}.udm", namespace());
    outsider(async |channel| {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(queue.as_str().into(), durable, Default::default()).await?;
        let name = exchange.as_str().into();
        channel.exchange_declare(name, ExchangeKind::Fanout, Default::default(), Default::default()).await
    });
    for name in [queue, exchange] {
        let (namespace, _) = name.split_once('.').unwrap();
        let error = broker(&rabbit(), namespace).port(Inbox::Master).connect().unwrap_err();
        assert!(matches!(error, Error::Mismatch { .. }) && error.to_string().contains(&name), "{error}");
    }
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_second_consumer_is_refused_until_the_first_is_gone() {
    let broker = broker(&rabbit(), &namespace());
    let mut first = broker.port(Inbox::Master);
    let mut second = broker.port(Inbox::Master);
    first.connect().unwrap();
    let error = second.connect().unwrap_err();
    assert!(matches!(error, Error::InUse { .. }), "{error}");
    drop(first);
    second.connect().unwrap();
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_feed_queue_replaces_a_durable_one_and_passes_to_the_next_port() {
    let namespace = namespace();
    let broker = broker(&rabbit(), &namespace);
    let mut master = broker.port(Inbox::Master);
    let queue = format!("{namespace}.feed.crm");
    outsider(async |channel| {
        let arguments = crate::subscriber_queue::quorum_arguments();
        channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await
    });
    for round in 0..20 {
        master.send(vec![message(Feed, "crm", "old")]).unwrap();
        let mut crm = broker.port(system("crm"));
        crm.connect().unwrap();
        master.send(vec![message(Feed, "crm", "new")]).unwrap();
        assert!(take(&mut *crm, 1)[0].ends_with("crm new"), "round {round}");
    }
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_line_overtakes_the_documents_and_ends_with_the_master_where_a_queue_was_bound_directly() {
    let namespace = namespace();
    let [queue, exchange] = ["master", "requests"].map(|suffix| format!("{namespace}.{suffix}"));
    outsider(async |channel| {
        let arguments = crate::subscriber_queue::quorum_arguments();
        channel.queue_declare(queue.as_str().into(), QueueDeclareOptions::durable(), arguments).await?;
        let durable = lapin::options::ExchangeDeclareOptions { durable: true, ..Default::default() };
        channel
            .exchange_declare(exchange.as_str().into(), ExchangeKind::Topic, durable, Default::default())
            .await?;
        channel
            .queue_bind(queue.into(), exchange.into(), "#".into(), Default::default(), Default::default())
            .await
    });
    let broker = broker(&rabbit(), &namespace);
    let mut master = broker.port(Inbox::Master);
    let mut sender = broker.port(Inbox::None);
    master.connect().unwrap();
    sender.send((0..100).map(|n| message(Requests, "web", &n.to_string())).collect()).unwrap();
    sender.send(vec![message(Line, "crm", "ask")]).unwrap();
    // Nothing is acknowledged, so most documents stay in their queue.
    while master.receive(PATIENCE).unwrap().iter().all(|delivery| delivery.key != "crm") {}

    master.reset();
    master.connect().unwrap();
    sender.send(vec![message(Requests, "web", "100")]).unwrap();
    let mut taken = take(&mut *master, 101);
    taken.sort_by_key(|text| (text.len(), text.clone()));
    assert_eq!(taken, Vec::from_iter((0..=100).map(|n| format!("web {n}"))));
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn ports_that_start_together_all_connect() {
    for _ in 0..10 {
        let broker = broker(&rabbit(), &namespace());
        broker.port(Inbox::Master).connect().unwrap();
        thread::scope(|scope| {
            for name in ["crm", "erp", "shop"] {
                let mut port = broker.port(system(name));
                scope.spawn(move || port.send(vec![message(Requests, name, "hello")]).unwrap());
            }
            assert_eq!(take(&mut *broker.port(Inbox::Master), 3).len(), 3);
        });
    }
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn messages_are_persistent_and_only_udms_never_expire() {
    for (route, name, expiration) in [(Requests, "requests", Some("60000")), (Topic, "udm", None)] {
        let namespace = namespace();
        let mut port = broker(&rabbit(), &namespace).port(Inbox::Master);
        port.connect().unwrap();
        let queue = subscribe(&namespace, name, FieldTable::default());
        port.send(vec![Message { id: Some("7".to_owned()), ..message(route, "key", "{}") }]).unwrap();

        let got =
            outsider(async |channel| channel.basic_get(queue.into(), Default::default()).await).unwrap();
        let properties = &got.delivery.properties;
        assert_eq!(*properties.delivery_mode(), Some(2));
        assert_eq!(*properties.content_type(), Some("application/json".into()));
        assert_eq!(*properties.message_id(), Some("7".into()));
        assert_eq!(*properties.expiration(), expiration.map(Into::into));
    }
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn the_largest_body_gets_through() {
    let mut port = broker(&rabbit(), &namespace()).port(Inbox::Master);
    port.send(vec![Message { body: vec![b' '; MAX_BODY], ..message(Requests, "crm", "") }]).unwrap();
    assert_eq!(port.receive(PATIENCE).unwrap()[0].body.len(), MAX_BODY);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_refused_message_is_reported() {
    let namespace = namespace();
    let mut port = broker(&rabbit(), &namespace).port(Inbox::None);
    port.connect().unwrap();
    let mut full = FieldTable::default();
    full.insert("x-max-length".into(), AMQPValue::LongInt(0));
    full.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    subscribe(&namespace, "udm", full);
    let large = Message { body: vec![0; MAX_BODY + 1], ..message(Topic, "key", "") };
    let fates = port.offer(vec![large, message(Topic, "key", "{}"), message(Route::Reply, "nobody", "{}")]);
    assert_eq!(fates.unwrap(), [Fate::TooLarge, Fate::Refused, Fate::Taken]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn after_a_cut_the_port_reconnects_and_gets_what_it_had_not_acknowledged() {
    let proxy = Proxy::start();
    let mut port = broker(&proxy.uri, &namespace()).port(Inbox::Master);
    port.send(vec![message(Requests, "crm", "done")]).unwrap();
    assert_eq!(take(&mut *port, 1), ["crm done"]);
    port.send(vec![message(Requests, "crm", "pending")]).unwrap();
    assert_eq!(port.receive(PATIENCE).unwrap().len(), 1);

    proxy.cut();
    let error = port.receive(PATIENCE).unwrap_err();
    assert!(matches!(error, Error::Lost { .. }), "{error}");
    port.ack().unwrap();
    assert_eq!(take(&mut *port, 1), ["crm pending"]);

    proxy.cut();
    let error = port.send(vec![message(Topic, "key", "{}")]).unwrap_err();
    assert!(matches!(error, Error::Lost { .. }), "{error}");
    port.send(vec![message(Topic, "key", "{}")]).unwrap();
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_silent_network_holds_neither_send_nor_drop_for_long() {
    let proxy = Proxy::start();
    let broker = broker(&proxy.uri, &namespace());
    let mut sender = broker.port(Inbox::None);
    let mut idle = broker.port(Inbox::Master);
    sender.connect().unwrap();
    idle.connect().unwrap();
    proxy.silent.store(true, Ordering::SeqCst);

    let started = Instant::now();
    drop(idle);
    assert!(started.elapsed() < Duration::from_secs(5));
    sender.send(vec![message(Topic, "key", "{}")]).unwrap_err();
    assert!(started.elapsed() < Duration::from_secs(18));

    proxy.silent.store(false, Ordering::SeqCst);
    sender.send(vec![message(Topic, "key", "{}")]).unwrap();
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_deleted_queue_is_declared_again() {
    let namespace = namespace();
    let mut port = broker(&rabbit(), &namespace).port(Inbox::Master);
    port.connect().unwrap();
    let queue = format!("{namespace}.master");
    outsider(async |channel| channel.queue_delete(queue.into(), Default::default()).await);
    port.receive(PATIENCE).unwrap_err();
    port.send(vec![message(Requests, "crm", "again")]).unwrap();
    assert_eq!(take(&mut *port, 1), ["crm again"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn a_request_outlasts_many_failures_of_the_master() {
    let mut port = broker(&rabbit(), &namespace()).port(Inbox::Master);
    port.send(vec![message(Requests, "web", "only copy")]).unwrap();
    for round in 0..25 {
        assert_eq!(port.receive(PATIENCE).unwrap()[0].redelivered, round > 0);
        port.reset();
    }
    assert_eq!(take(&mut *port, 1), ["web only copy"]);
}

#[test]
#[ignore = "needs RabbitMQ: run scripts/test"]
fn an_alarm_blocks_one_connection_however_long_it_lasts() {
    // The frames `connection.blocked`, with an empty reason, and `connection.unblocked`.
    const BLOCKED: [u8; 13] = [1, 0, 0, 0, 0, 0, 5, 0, 10, 0, 60, 0, 0xce];
    const UNBLOCKED: [u8; 12] = [1, 0, 0, 0, 0, 0, 4, 0, 10, 0, 61, 0xce];
    let proxy = Proxy::start();
    let mut port = amqp(&url(&proxy.uri, "/?heartbeat=60"), &namespace()).unwrap().port(Inbox::None);
    let mut send = || port.send(vec![message(Topic, "key", "{}")]);
    send().unwrap();
    let mut client = proxy.streams.lock().unwrap()[0].try_clone().unwrap();
    proxy.silent.store(true, Ordering::SeqCst);
    client.write_all(&BLOCKED).unwrap();
    for _ in 0..5 {
        let error = send().unwrap_err();
        assert!(matches!(error, Error::Unconfirmed { .. }), "{error}");
    }
    assert_eq!(proxy.streams.lock().unwrap().len(), 2, "each connection has two streams");

    proxy.silent.store(false, Ordering::SeqCst);
    client.write_all(&UNBLOCKED).unwrap();
    let started = Instant::now();
    while let Err(error) = send() {
        assert!(started.elapsed() < PATIENCE, "{error}");
        thread::yield_now();
    }
}

#[test]
fn only_a_rabbitmq_that_is_known_to_be_old_is_refused() {
    use crate::node::{LEAST_VERSION, version_of};
    for (product, version, is_refused) in [
        ("RabbitMQ", "3.9.29", true),
        ("RabbitMQ", "3.10.0", false),
        ("RabbitMQ", "4.0.0-rc.1", false),
        ("RabbitMQ", "", false),
        ("LavinMQ", "2.1.0", false),
    ] {
        assert_eq!(
            version_of(product, version).is_some_and(|found| found < LEAST_VERSION),
            is_refused,
            "{version}"
        );
    }
}
