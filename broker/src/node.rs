//! One RabbitMQ node: how to reach it, what things are called there, and what its refusals mean.

use std::fmt::Display;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io};

use lapin::protocol::connection::AMQPMethod;
use lapin::protocol::{AMQPClass, parse_class};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::{Error, Inbox};

/// For connecting, and for each request other than a publish.
pub const REPLY_WAIT: Duration = Duration::from_secs(5);
/// For each confirm rather than the whole batch, so that a slow link still makes progress.
pub const CONFIRM_WAIT: Duration = Duration::from_secs(10);
/// The broker frees a silent process's queue after about three of these, and only then can a standby have it.
const HEARTBEAT_SECONDS: u16 = 4;
/// lapin gives each connection two buffers of 32 frames, which at RabbitMQ's own size would take 8 MiB.
const FRAME_BYTES: u32 = 16 << 10;
const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

/// Never shut down: lapin's I/O threads still use it for a moment after their connection is dropped,
/// and a shutdown would wait for any name lookup that hangs.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("broker").enable_all().build()
});

/// Before it, a message in a quorum queue does not expire.
pub const LEAST_VERSION: [u32; 2] = [3, 10];

/// Other brokers count their versions otherwise.
pub fn version_of(product: &str, version: &str) -> Option<[u32; 2]> {
    if !product.contains("RabbitMQ") {
        return None;
    }
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

pub struct Node {
    pub runtime: &'static Runtime,
    pub address: String,
    pub namespace: String,
    pub user: ShortString,
    uri: AMQPUri,
    /// Authorities to trust besides the system's, in PEM.
    authorities: Option<String>,
    /// It has been found new enough.
    is_checked: AtomicBool,
}

impl Node {
    pub fn new(url: &str, namespace: &str, folder: &Path) -> Result<Self, Error> {
        let uri = parse_url(url)?;
        let address = match (&uri.authority.host, uri.authority.port) {
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        };
        let authorities = read_authorities(url, &uri, folder).map_err(|reason| Error::Url { reason })?;
        let runtime = RUNTIME.as_ref().map_err(|error| Error::Runtime { reason: error.to_string() })?;
        // This fails only when a provider is installed already, which serves as well.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let user = short("user", &uri.authority.userinfo.username)?;
        let node = Self {
            runtime,
            uri,
            address,
            namespace: namespace.to_owned(),
            user,
            authorities,
            is_checked: false.into(),
        };
        // This refuses a namespace that AMQP cannot hold.
        node.name("requests")?;
        Ok(node)
    }

    /// The name of one of the hub's queues or exchanges.
    pub fn name(&self, suffix: &str) -> Result<ShortString, Error> {
        short("name", &format!("{}.{suffix}", self.namespace))
    }

    /// The end of the name of an inbox's queue.
    pub fn suffix(inbox: &Inbox) -> Option<String> {
        match inbox {
            Inbox::Master => Some("master".to_owned()),
            Inbox::System(system) => Some(format!("feed.{system}")),
            Inbox::None | Inbox::Aside => None,
        }
    }

    /// Whether a queue is one that only the hub may fill.
    pub fn owns(&self, queue: &str) -> bool {
        let suffix = queue.strip_prefix(&self.namespace).and_then(|rest| rest.strip_prefix('.'));
        suffix
            .and_then(|suffix| suffix.split('.').next())
            .is_some_and(|word| ["master", "feed", "udm"].contains(&word))
    }

    fn tls(&self) -> OwnedTLSConfig {
        OwnedTLSConfig { cert_chain: self.authorities.clone(), ..Default::default() }
    }

    /// RabbitMQ names its version in its greeting, which lapin does not pass on. So this connects and reads only that.
    pub fn version(&self) -> Option<[u32; 2]> {
        let mut uri = self.uri.clone();
        uri.query.connection_timeout = Some(REPLY_WAIT.as_secs() * 1000);
        let mut stream = uri.connect_with_config(self.tls().as_ref()).ok()?;
        stream.set_nonblocking(false).ok()?;
        stream.set_read_timeout(Some(REPLY_WAIT)).ok()?;
        stream.write_all(PROTOCOL_HEADER).ok()?;
        // A frame starts with its type, its channel and its size. That of a greeting fits the last two bytes.
        let mut head = [0; 7];
        stream.read_exact(&mut head).ok()?;
        let mut payload = vec![0; u16::from_be_bytes([head[5], head[6]]).into()];
        stream.read_exact(&mut payload).ok()?;
        let (_, AMQPClass::Connection(AMQPMethod::Start(greeting))) = parse_class(&payload[..]).ok()? else {
            return None;
        };
        let property =
            |name| Some(greeting.server_properties.inner().get(name)?.as_long_string()?.to_string());
        version_of(&property("product")?, &property("version")?)
    }

    /// Refuses a RabbitMQ that is too old. A broker that does not tell is given its chance.
    pub fn check_version(&self) -> Result<(), Error> {
        if !self.is_checked.load(Ordering::Relaxed)
            && let Some([major, minor]) = self.version().filter(|version| *version < LEAST_VERSION)
        {
            return Err(Error::TooOld { address: self.address.clone(), version: format!("{major}.{minor}") });
        }
        self.is_checked.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub async fn dial(&self, name: String) -> Result<Connection, Error> {
        let unreachable = |reason| Error::Unreachable { address: self.address.clone(), reason };
        let connect = async {
            DefaultConnectionBuilder::new()?
                .with_uri(self.uri.clone())
                .with_properties(ConnectionProperties::default().with_connection_name(name.into()))
                .with_tls_config(self.tls())
                .connect()
                .await
        };
        match timeout(REPLY_WAIT, connect).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) => Err(self.refusal(&error).unwrap_or_else(|| unreachable(error.to_string()))),
            Err(_) => Err(unreachable(silence(REPLY_WAIT))),
        }
    }

    pub async fn request<T>(&self, reply: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        let reply = timeout(REPLY_WAIT, reply).await.map_err(|_| self.lost(silence(REPLY_WAIT)))?;
        reply.map_err(|error| self.failure(&error))
    }

    /// A request that gives `None` if the broker's refusal starts with `expected`. That closes its channel.
    pub async fn attempt<T>(
        &self,
        expected: &str,
        reply: impl Future<Output = lapin::Result<T>>,
    ) -> Result<Option<T>, Error> {
        let is_expected =
            |error: &lapin::Error| reason(error).is_some_and(|reason| reason.starts_with(expected));
        self.request(async {
            reply.await.map(Some).or_else(|error| if is_expected(&error) { Ok(None) } else { Err(error) })
        })
        .await
    }

    pub async fn confirm<T>(&self, step: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        let step = timeout(CONFIRM_WAIT, step).await.map_err(|_| self.unconfirmed(silence(CONFIRM_WAIT)))?;
        step.map_err(|error| self.failure(&error))
    }

    /// The refusals that an operator can remedy. One reply code covers several, so the text decides.
    fn refusal(&self, error: &lapin::Error) -> Option<Error> {
        let address = self.address.clone();
        let reason = reason(error)?;
        Some(if reason.contains("Login was refused") {
            Error::Login { address, user: self.user.to_string() }
        } else if reason.starts_with("NOT_ALLOWED - vhost") && reason.ends_with("not found") {
            Error::UnknownVhost { address, vhost: self.uri.vhost.clone() }
        } else if reason.starts_with("ACCESS_REFUSED") || reason.starts_with("NOT_ALLOWED - access") {
            Error::Denied { address, reason }
        } else if reason.starts_with("PRECONDITION_FAILED - inequivalent arg") {
            Error::Mismatch { address, reason }
        } else if reason.starts_with(&format!("NOT_FOUND - no exchange '{}.requests'", self.namespace)) {
            Error::NoMaster { address }
        } else {
            return None;
        })
    }

    pub fn failure(&self, error: &lapin::Error) -> Error {
        self.refusal(error).unwrap_or_else(|| self.lost(error))
    }

    pub fn lost(&self, reason: impl Display) -> Error {
        Error::Lost { address: self.address.clone(), reason: reason.to_string() }
    }

    pub fn unconfirmed(&self, reason: impl Display) -> Error {
        Error::Unconfirmed { address: self.address.clone(), reason: reason.to_string() }
    }
}

/// The file that the URL names as `cacertfile`, if any.
fn read_authorities(url: &str, uri: &AMQPUri, folder: &Path) -> Result<Option<String>, String> {
    let Some(file) = url.split(['?', '&']).skip(1).find_map(|pair| pair.strip_prefix("cacertfile=")) else {
        return Ok(None);
    };
    if matches!(uri.scheme, AMQPScheme::AMQP) {
        return Err("`cacertfile` needs amqps://".to_owned());
    }
    let path = folder.join(&*percent_encoding::percent_decode_str(file).decode_utf8_lossy());
    let text =
        fs::read_to_string(&path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(Some(text))
}

pub fn reason(error: &lapin::Error) -> Option<String> {
    if let ErrorKind::ProtocolError(reply) = error.kind() {
        Some(reply.get_message().to_string())
    } else {
        None
    }
}

pub fn parse_url(url: &str) -> Result<AMQPUri, Error> {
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
    uri.query.frame_max.get_or_insert(FRAME_BYTES);
    Ok(uri)
}

pub fn short(what: &'static str, name: &str) -> Result<ShortString, Error> {
    match ShortString::try_new(name) {
        Ok(short) if !name.contains('\0') => Ok(short),
        _ => Err(Error::Name { what, name: name.to_owned() }),
    }
}

fn silence(wait: Duration) -> String {
    format!("no answer in {} s", wait.as_secs())
}
