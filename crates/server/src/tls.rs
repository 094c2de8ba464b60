//! The server's certificate. A renewed one is taken up without a restart, which would end every sandbox.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use stockade_sandbox::locks::locked;
use tokio_rustls::TlsAcceptor;

use crate::{ServeError, TlsFiles};

pub struct Tls {
    files: TlsFiles,
    current: Mutex<(Stamps, TlsAcceptor)>,
}

/// Each file's inode and time of change.
type Stamps = [Option<(u64, i64, i64)>; 2];

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self, ServeError> {
        Ok(Self { current: Mutex::new((files.stamps(), files.read()?)), files })
    }

    /// While the files do not fit together, as halfway through a renewal, the last good pair serves.
    pub fn acceptor(&self) -> TlsAcceptor {
        let stamps = self.files.stamps();
        let (known, acceptor) = &mut *locked(&self.current);
        if std::mem::replace(known, stamps) != stamps {
            match self.files.read() {
                Ok(renewed) => *acceptor = renewed,
                Err(error) => tracing::warn!(%error, "the earlier certificate stays in use"),
            }
        }
        acceptor.clone()
    }
}

impl TlsFiles {
    fn stamps(&self) -> Stamps {
        [&self.certificate, &self.key].map(|path| {
            path.metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
        })
    }

    fn read(&self) -> Result<TlsAcceptor, ServeError> {
        let unusable = |flag: &str, cause: &dyn Display| {
            ServeError::Setting(format!(
                "{flag} cannot be used: {cause}. It takes a file in PEM form"
            ))
        };
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain: Vec<_> = chain.map_err(|cause| unusable("--tls-cert", &cause))?;
        let key = PrivateKeyDer::from_pem_file(&self.key);
        let key = key.map_err(|cause| unusable("--tls-key", &cause))?;
        let mut config =
            rustls::ServerConfig::builder_with_provider(stockade_gateway::tls_provider())
                .with_safe_default_protocol_versions()
                .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|cause| unusable("--tls-cert, with this key,", &cause))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}
