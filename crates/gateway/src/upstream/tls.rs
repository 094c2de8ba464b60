//! TLS to origins, always verified.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::UpstreamError;
use crate::gateway::GatewayError;
use crate::limits;
use crate::wire::Stream;

pub struct OriginTls {
    extra_roots: RootCertStore,
    /// Reading the host's roots takes milliseconds that a run without TLS should not pay.
    config: OnceCell<Arc<ClientConfig>>,
}

pub struct Secured {
    pub stream: Stream,
    pub is_http2: bool,
}

impl OriginTls {
    pub fn new(extra_roots_pem: &[u8]) -> Result<Self, GatewayError> {
        let mut extra_roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(extra_roots_pem) {
            let certificate =
                certificate.map_err(|error| GatewayError::ExtraRoots(error.to_string()))?;
            extra_roots
                .add(certificate)
                .map_err(|error| GatewayError::ExtraRoots(error.to_string()))?;
        }
        if extra_roots.is_empty() && !extra_roots_pem.trim_ascii().is_empty() {
            return Err(GatewayError::ExtraRoots("no certificate was found".into()));
        }
        Ok(Self { extra_roots, config: OnceCell::new() })
    }

    pub async fn connect(
        &self,
        stream: Stream,
        host: &str,
        alpn: &[&[u8]],
    ) -> Result<Secured, UpstreamError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| UpstreamError::Tls(error.to_string()))?;
        let connector =
            TlsConnector::from(self.config.get_or_try_init(|| self.load()).await?.clone());
        let handshake = connector
            .with_alpn(alpn.iter().map(|name| name.to_vec()).collect())
            .connect(name, stream);
        let stream = timeout(limits::TLS_HANDSHAKE, handshake)
            .await
            .map_err(|_| UpstreamError::Tls("the handshake timed out".into()))?
            .map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(cause)) => {
                    UpstreamError::Untrusted(cause.to_string())
                }
                _ => UpstreamError::Tls(error.to_string()),
            })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Secured { stream: Box::new(stream), is_http2 })
    }

    async fn load(&self) -> Result<Arc<ClientConfig>, UpstreamError> {
        let mut roots = self.extra_roots.clone();
        let roots = tokio::task::spawn_blocking(move || {
            // An unreadable root only makes the hosts that depend on it untrusted.
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        })
        .await
        .map_err(|error| UpstreamError::Tls(error.to_string()))?;
        let config = ClientConfig::builder_with_provider(crate::crypto::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| UpstreamError::Tls(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn extra_roots_must_hold_a_certificate() {
        let authority = Authority::generate("test").unwrap();
        assert_eq!(
            OriginTls::new(authority.certificate_pem().as_bytes()).unwrap().extra_roots.len(),
            1
        );
        assert!(matches!(OriginTls::new(b"not a certificate"), Err(GatewayError::ExtraRoots(_))));
    }
}
