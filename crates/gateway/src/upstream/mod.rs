//! The way out: resolving, dialling, TLS, and HTTP connections to origins.

mod dial;
mod off_limits;
mod pool;
mod proxy;
mod send;
mod tls;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use dial::{Traffic, alternate_families, race};
pub use off_limits::keep_sandboxes_from;
pub use proxy::{UpstreamProxy, UpstreamProxyError};
use stockade_policy::{Destination, Refusal};
pub use tls::OriginTls;
use tokio::sync::Semaphore;

use crate::control::Control;
use crate::gateway::GatewayError;
use crate::limits;

pub struct Upstream {
    control: Arc<Control>,
    proxy: UpstreamProxy,
    pub tls: tls::OriginTls,
    pub pool: pool::Pool,
    resolver_threads: Arc<Semaphore>,
    /// Whether a cleartext origin speaks HTTP/2.
    speaks_h2c: Mutex<HashMap<Destination, bool>>,
}

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("{}", .0.reason)]
    Refused(Refusal),
    #[error("the host machine cannot resolve the name: {0}")]
    Unresolved(String),
    #[error("the connection to the origin failed: {0}")]
    Unreachable(std::io::Error),
    #[error("the origin's certificate is not trusted: {0}")]
    Untrusted(String),
    #[error("TLS with the origin failed: {0}")]
    Tls(String),
    #[error("the host machine's proxy gave no tunnel: {0}")]
    Proxy(String),
    #[error("the origin gave no usable reply: {0}")]
    Exchange(String),
}

impl Upstream {
    pub fn new(
        control: Arc<Control>,
        proxy: UpstreamProxy,
        extra_roots_pem: &[u8],
    ) -> Result<Self, GatewayError> {
        Ok(Self {
            control,
            proxy,
            tls: tls::OriginTls::new(extra_roots_pem)?,
            pool: pool::Pool::default(),
            resolver_threads: Arc::new(Semaphore::new(limits::RESOLVER_THREADS)),
            speaks_h2c: Mutex::default(),
        })
    }
}

impl UpstreamError {
    /// hyper's own message is only the outermost layer, such as "connection error".
    pub fn exchange(error: &(dyn std::error::Error + 'static)) -> Self {
        let layers: Vec<String> = std::iter::successors(Some(error), |error| error.source())
            .map(ToString::to_string)
            .collect();
        Self::Exchange(layers.join(": "))
    }
}
