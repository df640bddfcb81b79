//! What the connectors for database servers share: reading a URL, and waiting for a driver that is async.

pub mod tls;
pub mod url;
pub mod versions;

use crate::error::STATEMENT_TIMEOUT;
use crate::{Error, Result};
use std::time::Duration;
use tokio::runtime::Runtime;
use url::ServerUrl;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ADD_LOGIN: &str =
    "put `USER:${PASSWORD}@` before the host; morhub reads no PGUSER, PGPASSWORD, .pgpass or .my.cnf";

/// Words in a driver's or a server's reason for a failure to connect, and what to do then. The first that fits counts.
const REMEDIES: &[(&[&str], &str)] = &[
    (
        &["not valid for name"],
        "use the host name that the certificate has, or give `sslmode=verify-ca` with a private authority's `sslrootcert=FILE`",
    ),
    (
        &["CaUsedAsEndEntity"],
        "it signed its own certificate; give that as `sslrootcert=FILE`, which on MySQL must be made with `CA:FALSE`",
    ),
    (
        &["UnsupportedCertVersion"],
        "give the server an X.509 v3 certificate, such as one with a `subjectAltName`",
    ),
    (&["client certificate", "CertificateRequired"], "give `sslcert=FILE&sslkey=FILE` in the URL"),
    (
        &["no encryption", "SSL off", "insecure", "SSL required"],
        "if the server insists on TLS, give `sslmode=require`",
    ),
    (&["pg_hba.conf"], "have the server let this user in from this host"),
    (&["channel binding"], "`channel_binding=require` needs TLS and a SCRAM password; otherwise remove it"),
    (&["mysql_clear_password"], "give `enable_cleartext_plugin=true` in the URL"),
    (
        &["authentication plugin", "mysql_old_password"],
        "with ALTER USER, give the user `caching_sha2_password`, `mysql_native_password`, `ed25519` or `parsec`",
    ),
    (
        &["TLS", "SSL", "certificate"],
        "give `sslrootcert=FILE` in the URL for a private authority, or `sslmode=disable` on a network that you trust",
    ),
    (&["password missing", "using password: NO"], ADD_LOGIN),
    (&["(1698)"], "if the user logs in by its Unix account, give `socket=PATH` in the URL"),
    (
        &["using password: YES"],
        "check the user and password; one with REQUIRE SSL needs `sslmode=require`, and with X509 `sslcert` and `sslkey`",
    ),
];

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Also readies TLS, unless another part of the process has.
pub fn runtime() -> Result<Runtime> {
    crypto().install_default().ok();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::Unavailable(error.to_string()))
}

pub fn wait<T>(runtime: &Runtime, work: impl Future<Output = T>) -> Result<T> {
    let timed = runtime.block_on(async { tokio::time::timeout(STATEMENT_TIMEOUT, work).await });
    timed.map_err(|_| Error::Silent)
}

/// How long the URL gives one host to answer. To other clients 0 means for ever, but morhub must be able to stop.
pub fn take_timeout(url: &mut ServerUrl) -> Result<Duration> {
    match url.take(&["connect_timeout"]).map(|seconds| seconds.parse::<i64>()) {
        None => Ok(CONNECT_TIMEOUT),
        Some(Ok(..=0)) => Ok(STATEMENT_TIMEOUT),
        Some(Ok(seconds)) => Ok(Duration::from_secs(seconds.unsigned_abs()).min(STATEMENT_TIMEOUT)),
        Some(Err(_)) => Err(Error::Url("`connect_timeout` must be a number of seconds".into())),
    }
}

/// A host and its port, or a socket, for a message.
pub fn place(host: &str, port: u16) -> String {
    match host {
        _ if host.starts_with('/') => host.to_owned(),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
}

pub fn no_user() -> Error {
    Error::Url(format!("it names no user; {ADD_LOGIN}"))
}

/// A server that has answered, but will not do.
pub fn unfit(address: &str, cause: &str) -> Error {
    Error::Unavailable(format!("cannot use {address}: {cause}"))
}

/// Connects, or says why not and what to check. `address` has no password in it.
pub fn connect<T, E: std::error::Error>(
    runtime: &Runtime,
    address: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    connect_within(CONNECT_TIMEOUT, runtime, address, work)
}

pub fn connect_within<T, E: std::error::Error>(
    limit: Duration,
    runtime: &Runtime,
    address: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let failure = |cause: &str, remedy: &str| {
        Error::Unavailable(format!("cannot connect to {address} ({cause}); {remedy}"))
    };
    match runtime.block_on(async { tokio::time::timeout(limit, work).await }) {
        Ok(Ok(connection)) => Ok(connection),
        Ok(Err(error)) => {
            let cause = root_cause(&error);
            Err(failure(&cause, remedy_for(&cause)))
        }
        Err(_) => Err(failure(
            "no answer",
            "check that the server is running, and the URL; give `connect_timeout=30` if it is slow to wake",
        )),
    }
}

fn remedy_for(cause: &str) -> &'static str {
    let fitting = REMEDIES.iter().find(|(words, _)| words.iter().any(|word| cause.contains(word)));
    fitting.map_or("check that the server is running, and the URL", |(_, remedy)| remedy)
}

pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
