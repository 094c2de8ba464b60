//! The sandbox's own certificate authority. Its key leaves memory only for a sealed snapshot.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::limits;
use crate::sync::lock;

/// Signs the certificates that the guest sees for intercepted hosts.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    name: String,
    pem: String,
    der: Vec<u8>,
    leaves: Mutex<HashMap<String, Leaf>>,
}

#[derive(Clone)]
struct Leaf {
    config: Arc<ServerConfig>,
    issued: SystemTime,
}

/// It holds the private key: encrypt it. Its fields are a stored format.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct SavedAuthority {
    name: String,
    key_pem: String,
    pem: String,
    der: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error("could not make a certificate for the sandbox: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("could not set up TLS for the sandbox: {0}")]
    Tls(#[from] rustls::Error),
}

impl Authority {
    pub fn generate(sandbox_name: &str) -> Result<Self, AuthorityError> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let name: String =
            format!("Stockade CA for {sandbox_name}").chars().take(COMMON_NAME_CHARS).collect();
        let params = authority_params(&name);
        let certificate = params.self_signed(&key)?;
        Ok(Self {
            pem: certificate.pem(),
            der: certificate.der().to_vec(),
            issuer: Issuer::new(params, key),
            leaves: Mutex::default(),
            name,
        })
    }

    pub fn save(&self) -> SavedAuthority {
        let (name, pem, der) = (self.name.clone(), self.pem.clone(), self.der.clone());
        SavedAuthority { name, key_pem: self.issuer.key().serialize_pem(), pem, der }
    }

    /// Programs in a restored VM have its certificate loaded already.
    pub fn restore(
        SavedAuthority { name, key_pem, pem, der }: &SavedAuthority,
    ) -> Result<Self, AuthorityError> {
        let issuer = Issuer::new(authority_params(name), KeyPair::from_pem(key_pem)?);
        let (name, pem, der) = (name.clone(), pem.clone(), der.clone());
        Ok(Self { issuer, name, pem, der, leaves: Mutex::default() })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    pub fn certificate_der(&self) -> &[u8] {
        &self.der
    }

    /// TLS settings for answering as `host`, a name or an address.
    pub(crate) fn server_config(&self, host: &str) -> Result<Arc<ServerConfig>, AuthorityError> {
        let now = SystemTime::now();
        if let Some(leaf) = lock(&self.leaves).get(host).filter(|leaf| leaf.suits(now)) {
            return Ok(leaf.config.clone());
        }
        let config = Arc::new(self.issue(host, now)?);
        let mut leaves = lock(&self.leaves);
        if leaves.len() >= limits::LEAF_CERTIFICATES {
            // A leaf is cheap to make again, so recency is not worth tracking.
            leaves.clear();
        }
        leaves.insert(host.to_owned(), Leaf { config: config.clone(), issued: now });
        Ok(config)
    }

    fn issue(&self, host: &str, now: SystemTime) -> Result<ServerConfig, AuthorityError> {
        // rcgen derives the serial number from the key, so each leaf needs a key of its own.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut params = CertificateParams::new([host.to_owned()])?;
        describe(&mut params, (host.len() <= COMMON_NAME_CHARS).then_some(host));
        let since_epoch = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let now = rcgen::date_time_ymd(1970, 1, 1) + since_epoch;
        params.not_before = now - CLOCK_SKEW;
        params.not_after = now + LEAF_LIFE;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 verifies strictly and rejects a leaf without it.
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(&key, &self.issuer)?;

        let mut config = ServerConfig::builder_with_provider(crate::crypto::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        config.alpn_protocols = HTTP_PROTOCOLS.iter().map(|name| name.to_vec()).collect();
        // Resumption saves little over loopback, and a ticket that arrives at once hangs clients
        // that read and write on separate threads, such as Python's `websockets`.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

impl Leaf {
    /// The clock may have been set since it was issued, in either direction.
    fn suits(&self, now: SystemTime) -> bool {
        now.duration_since(self.issued).unwrap_or_else(|back| back.duration()) < LEAF_REUSE
    }
}

/// The ALPN names that the gateway answers to, best first.
pub(crate) const HTTP_PROTOCOLS: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    describe(&mut params, Some(name));
    // A guest cannot be given another, so it must hold wherever the clock goes. Only this sandbox
    // and its snapshots trust it.
    params.not_before = rcgen::date_time_ymd(1975, 1, 1);
    params.not_after = rcgen::date_time_ymd(4096, 1, 1);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn describe(params: &mut CertificateParams, common_name: Option<&str>) {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Stockade");
    if let Some(name) = common_name {
        params.distinguished_name.push(DnType::CommonName, name);
    }
}

/// X.509's bound on a common name.
const COMMON_NAME_CHARS: usize = 64;
const DAY: u64 = 24 * 60 * 60;
const CLOCK_SKEW: Duration = Duration::from_secs(2 * DAY);
const LEAF_REUSE: Duration = Duration::from_secs(DAY);
/// Browsers reject a leaf that lasts more than 398 days.
const LEAF_LIFE: Duration = Duration::from_secs(390 * DAY);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_are_reused_and_the_cache_is_bounded() {
        let authority = Authority::generate("test").unwrap();
        let first = authority.server_config("a.test").unwrap();
        assert!(Arc::ptr_eq(&first, &authority.server_config("a.test").unwrap()));

        let leaf = lock(&authority.leaves)["a.test"].clone();
        lock(&authority.leaves)
            .extend((0..limits::LEAF_CERTIFICATES).map(|n| (n.to_string(), leaf.clone())));
        authority.server_config("192.0.2.1").unwrap();
        assert_eq!(lock(&authority.leaves).len(), 1);
    }
}
