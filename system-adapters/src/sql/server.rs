//! What the connectors for database servers share: TLS settings, and waiting for a driver that is async.

use crate::{Error, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::runtime::Runtime;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that hangs without closing is given up after this long.
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// The TLS settings in a URL. There is no encryption without verification.
#[derive(Debug, PartialEq)]
pub struct Tls {
    wanted: Option<bool>,
    roots: Option<PathBuf>,
}

impl Tls {
    /// Takes them out, in PostgreSQL's spelling or MySQL's. A relative path counts from `folder`.
    pub fn take(url: &str, folder: &Path) -> Result<(Self, String)> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut rest) = (Self { wanted: None, roots: None }, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            match (key, value.to_ascii_lowercase().replace('_', "-").as_str()) {
                ("sslmode" | "ssl-mode", "disable" | "disabled") => tls.wanted = Some(false),
                (
                    "sslmode" | "ssl-mode",
                    "require" | "required" | "verify-ca" | "verify-full" | "verify-identity",
                ) => tls.wanted = Some(true),
                ("sslmode" | "ssl-mode", _) => {
                    return Err(Error::Url(format!("`{key}` must be `verify-full` or `disable`")));
                }
                ("sslrootcert" | "ssl-ca", _) => {
                    tls.roots =
                        Some(folder.join(&*percent_encoding::percent_decode_str(value).decode_utf8_lossy()))
                }
                _ => rest.push(pair),
            }
        }
        Ok((tls, if rest.is_empty() { base.to_owned() } else { format!("{base}?{}", rest.join("&")) }))
    }

    /// The certificates to trust, if TLS is to be used. By default it is, unless the server is on this machine.
    pub fn roots<'h>(
        &self,
        mut hosts: impl Iterator<Item = &'h str>,
    ) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let local = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        if !self.wanted.unwrap_or_else(|| self.roots.is_some() || !hosts.all(local)) {
            return Ok(None);
        }
        let Some(path) = &self.roots else { return Ok(Some(rustls_native_certs::load_native_certs().certs)) };
        let roots = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let roots = roots
            .map_err(|cause| cause.to_string())
            .and_then(|roots| if roots.is_empty() { Err("it has none".into()) } else { Ok(roots) });
        roots.map(Some).map_err(|cause| {
            Error::Url(format!("cannot read the PEM certificates in {}: {cause}", path.display()))
        })
    }
}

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

/// Connects, or says why not and what to check. `address` has no password in it.
pub fn connect<T, E: std::error::Error>(
    runtime: &Runtime,
    address: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let cause = match runtime.block_on(async { tokio::time::timeout(CONNECT_TIMEOUT, work).await }) {
        Ok(Ok(connection)) => return Ok(connection),
        Ok(Err(error)) => root_cause(&error),
        Err(_) => "no answer".to_owned(),
    };
    let remedy = if ["TLS", "SSL", "certificate"].iter().any(|word| cause.contains(word)) {
        "give `sslrootcert=FILE` in the URL for a private authority, or `sslmode=disable` on a network that you trust"
    } else {
        "check that the server is running, and the URL"
    };
    Err(Error::Unavailable(format!("cannot connect to {address} ({cause}); {remedy}")))
}

pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uses_tls(url: &str, host: &str) -> Result<bool> {
        Ok(Tls::take(url, Path::new("."))?.0.roots([host].into_iter())?.is_some())
    }

    #[test]
    fn only_a_server_on_this_machine_goes_without_tls_by_default() {
        assert!(uses_tls("postgres://db", "db.example").unwrap());
        assert!(!uses_tls("postgres://db", "127.0.0.1").unwrap());
        assert!(!uses_tls("mysql://db?ssl-mode=DISABLED", "db.example").unwrap());
        assert!(uses_tls("mysql://db?ssl-mode=VERIFY_IDENTITY", "localhost").unwrap());
        assert!(uses_tls("postgres://db?sslmode=prefer", "localhost").is_err());
    }

    #[test]
    fn other_parameters_are_left_for_the_driver() {
        let (tls, url) =
            Tls::take("postgres://h/d?a=1&sslrootcert=my%20ca.pem&b=2", Path::new("/etc")).unwrap();
        assert_eq!(
            (tls.roots.unwrap().to_str(), url.as_str()),
            (Some("/etc/my ca.pem"), "postgres://h/d?a=1&b=2")
        );
    }
}
