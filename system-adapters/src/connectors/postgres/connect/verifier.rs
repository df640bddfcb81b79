//! Which certificate of a PostgreSQL server is believed.

use crate::connectors::sql::server;
use crate::connectors::sql::server::tls::Trust;
use crate::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::sync::Arc;

/// Without `trust` it believes nobody.
pub fn client_config(trust: Option<Trust>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(server::crypto().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
    let Some(Trust { roots, checks_name, identity }) = trust else {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    };
    let builder =
        builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::new(roots, checks_name)?));
    let mut config = match identity {
        Some(own) => builder.with_client_auth_cert(own.chain, own.key).map_err(failed)?,
        None => builder.with_no_client_auth(),
    };
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn failed(error: impl std::error::Error) -> Error {
    Error::Unavailable(format!("cannot set up TLS ({error})"))
}

/// The usual verifier, which checks the dates first, then the chain, and last the name, with two allowances.
#[derive(Debug)]
struct Verifier {
    strict: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl Verifier {
    fn new(roots: Vec<CertificateDer<'static>>, checks_name: bool) -> Result<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let strict = WebPkiServerVerifier::builder_with_provider(store.into(), server::crypto().into());
        Ok(Self { strict: strict.build().map_err(failed)?, roots, checks_name })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::Error::InvalidCertificate;
        let checked = match self.strict.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority. This very one is trusted.
            Err(InvalidCertificate(CertificateError::Other(cause)))
                if cause.to_string() == "CaUsedAsEndEntity" && self.roots.contains(certificate) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
            }
            checked => checked.map(|_| ()),
        };
        match checked {
            Err(InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            checked => checked.map(|()| ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustls::pki_types::pem::PemObject;
    use std::time::Duration;

    #[test]
    #[ignore = "needs certificates: run scripts/test"]
    fn a_self_signed_certificate_is_believed_only_if_it_is_the_trusted_one_and_current() {
        let [own, other] = ["MORHUB_TEST_CA", "MORHUB_TEST_OTHER_CA"]
            .map(|name| CertificateDer::from_pem_file(std::env::var(name).unwrap()).unwrap());
        let now = UnixTime::now();
        let name = ServerName::try_from("localhost").unwrap();
        let later = UnixTime::since_unix_epoch(Duration::from_secs(now.as_secs() + 365 * 86_400));
        for (shown, checks_name, time, expected) in [
            (&own, false, now, true),
            (&own, true, now, false),
            (&own, false, later, false),
            (&other, false, now, false),
        ] {
            let verifier = Verifier::new(vec![own.clone()], checks_name).unwrap();
            assert_eq!(verifier.verify_server_cert(shown, &[], &name, &[], time).is_ok(), expected);
        }
    }
}
