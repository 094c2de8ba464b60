//! Proof that a check passed. Nothing outside this crate can make one.

use std::net::SocketAddr;

use crate::action::Action;
use crate::host::{Destination, Ports};
use crate::path::CanonicalPath;
use crate::secret::SecretBinding;

pub(crate) const HOST_PORT_RULE: &str = "host-port";

/// A name may be resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameGrant {
    pub(crate) rule: String,
    pub(crate) ports: Ports,
}

impl NameGrant {
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// The ports that the wall may send to the proxy, which still judges each connection.
    pub fn ports(&self) -> &Ports {
        &self.ports
    }
}

/// A connection from the guest may be served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectPermit {
    pub(crate) rule: String,
    pub(crate) destination: Destination,
    pub(crate) passthrough: bool,
    pub(crate) http_only: bool,
    pub(crate) route: Option<SocketAddr>,
}

impl ConnectPermit {
    pub fn rule(&self) -> &str {
        &self.rule
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// TLS is relayed unopened.
    pub fn passthrough(&self) -> bool {
        self.passthrough
    }

    /// An HTTP rule or a secret applies here, so a raw relay would get round it and must be refused.
    pub fn http_only(&self) -> bool {
        self.http_only
    }

    /// It leads to the host's loopback, by `sandbox.host_ports`.
    pub fn is_host_port(&self) -> bool {
        self.rule == HOST_PORT_RULE
    }

    /// Where to dial instead of resolving the name.
    pub fn route(&self) -> Option<SocketAddr> {
        self.route
    }
}

/// An HTTP request may be forwarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPermit {
    pub(crate) rule: String,
    pub(crate) destination: Destination,
    pub(crate) path: CanonicalPath,
    pub(crate) action: Action,
}

impl RequestPermit {
    pub fn rule(&self) -> &str {
        &self.rule
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The path that was judged, and so the one to forward.
    pub fn path(&self) -> &CanonicalPath {
        &self.path
    }
}

/// An address may be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DialPermit {
    pub(crate) address: SocketAddr,
}

impl DialPermit {
    /// The address that was checked, and so the one to dial.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// A secret's real value may be attached to one request.
#[derive(Clone, Copy, Debug)]
pub struct AttachPermit<'a> {
    pub(crate) index: usize,
    pub(crate) binding: &'a SecretBinding,
}

impl<'a> AttachPermit<'a> {
    pub fn binding(&self) -> &'a SecretBinding {
        self.binding
    }

    /// The binding's position in `Policy::secrets`. Narrowing a policy does not move it.
    pub fn index(&self) -> usize {
        self.index
    }
}
