//! What the stages know about one request and its reply.

use std::sync::Arc;

use http::{Method, StatusCode};
use stockade_policy::{CanonicalPath, ConnectPermit, Policy, RequestPermit, SecretBinding};
use stockade_store::{Event, SecretValue};
use tokio::sync::OwnedSemaphorePermit;

use super::attach::Edit;
use crate::connection::Connection;
use crate::control::{Lease, Need};
use crate::gateway::Core;
use crate::record::At;
use crate::rejection::{Rejection, rule};
use crate::secrets::decoy::Decoy;
use crate::web::body::ReadError;

/// Lives until the reply has been passed on to its last byte.
pub struct Exchange {
    pub connection: Arc<Connection>,
    /// As it was when the request was judged.
    pub(super) policy: Arc<Policy>,
    pub(super) permit: RequestPermit,
    pub(super) method: Method,
    /// A secret is bound to this host, whatever the path.
    pub(super) is_bound: bool,
    /// Where the real values will go once the request is on record.
    pub(super) edits: Vec<Edit>,
    /// The names of the secrets in those edits.
    pub(super) secrets: Vec<String>,
    pub(super) cookies_dropped: usize,
    leases: Vec<Lease>,
    _slot: OwnedSemaphorePermit,
}

impl Exchange {
    pub fn begin(
        connection: &Arc<Connection>,
        connect: &ConnectPermit,
        method: &Method,
        path: &CanonicalPath,
    ) -> Result<Self, Rejection> {
        let Connection { core, destination, cut, .. } = &**connection;
        let policy = core.control.policy();
        let permit = policy.network.request(connect, path)?;
        let slot = core.requests.clone().try_acquire_owned().map_err(|_| {
            Rejection::unavailable(rule::OVERLOADED, "the sandbox has too many requests open")
                .remedy("retry later")
        })?;
        let mut exchange = Self {
            leases: vec![core.control.lease(Need::Request(destination.clone(), path.clone()), cut)],
            connection: connection.clone(),
            policy,
            permit,
            method: method.clone(),
            is_bound: false,
            edits: Vec::new(),
            secrets: Vec::new(),
            cookies_dropped: 0,
            _slot: slot,
        };
        let is_bound = exchange.bindings().next().is_some();
        exchange.is_bound = is_bound;
        Ok(exchange)
    }

    pub fn core(&self) -> &Arc<Core> {
        &self.connection.core
    }

    /// Whether some stage needs the reply decoded.
    pub fn reads_reply(&self) -> bool {
        self.is_bound
    }

    pub fn note(&self, event: Event) {
        self.core().recorder.note(self.describe(event));
    }

    /// Adds the request to an event. The query is left out, as it often holds credentials.
    pub(super) fn describe(&self, event: Event) -> Event {
        event.at(&self.connection.destination).method(&self.method).path(self.permit.path().path())
    }

    /// The secrets that are bound to this host, or get their tokens from it.
    pub(super) fn bindings(&self) -> impl Iterator<Item = &SecretBinding> {
        let destination = &self.connection.destination;
        self.policy.secrets.iter().filter(move |binding| {
            binding.covers(destination)
                || binding.refresh.as_ref().is_some_and(|at| at.url.matches(destination))
        })
    }

    /// The current value behind `decoy`. Removing the secret `name` from now on cuts the connection.
    pub(super) fn draw(&mut self, name: &str, decoy: Decoy) -> Result<SecretValue, Rejection> {
        let value = self.core().secrets.value(name, decoy)?;
        if !self.secrets.iter().any(|drawn| drawn == name) {
            self.secrets.push(name.to_owned());
            let need = Need::Secret(name.to_owned(), self.connection.destination.clone());
            let lease = self.core().control.lease(need, &self.connection.cut);
            self.leases.push(lease);
        }
        Ok(value)
    }
}

/// For a request body that had to be held whole and could not be.
pub(super) fn unheld(error: ReadError, purpose: &str) -> Rejection {
    let reason = format!("the body must be read whole {purpose}, and {error}");
    match error {
        ReadError::TooLarge(_) => {
            Rejection::refused(rule::BODY_TOO_LARGE, reason).remedy("send a smaller body")
        }
        ReadError::Busy => Rejection::unavailable(rule::OVERLOADED, reason).remedy("retry later"),
        ReadError::Broken(_) => Rejection {
            status: StatusCode::BAD_REQUEST,
            ..Rejection::refused(rule::BAD_REQUEST, reason)
        },
    }
}
