//! What the stages know about one request and its reply.

use std::sync::{Arc, OnceLock};

use http::{Method, StatusCode};
use stockade_guard::shapes::Api;
use stockade_policy::{
    Action, Bound, CanonicalPath, ConnectPermit, Direction, Policy, Quota, RequestPermit,
    SecretBinding, Treatment,
};
use stockade_store::{Event, Kind, Receipt, SecretValue, Verdict};
use tokio::sync::OwnedSemaphorePermit;

use super::attach::Edit;
use super::held::Content;
use super::redact::Reporter;
use crate::connection::Connection;
use crate::control::{Lease, Need};
use crate::gateway::Core;
use crate::record::At;
use crate::rejection::{Rejection, rule};
use crate::scope::Turn;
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
    pub(super) is_host_port: bool,
    /// Set for a model request.
    pub(super) model: Option<Api>,
    /// The request's body, if it is held whole. Change it with `replace_body`.
    pub(super) content: Option<Content>,
    /// The body is held but cannot be decoded, and policy lets it go all the same.
    pub(super) is_unreadable: bool,
    /// For what redaction found, which is stored while the later stages run.
    pub(super) findings: Option<Receipt>,
    /// Why a stage cut off the request's body as it streamed.
    pub(super) stopped: Arc<OnceLock<Rejection>>,
    pub(super) restores: OnceLock<bool>,
    /// A scanner of text reads the reply, if that turns out to be text.
    pub(super) screens_reply: bool,
    /// Set for a host in the scope's tiers, until the request has its turn.
    pub(super) quotas: Option<Vec<Quota>>,
    pub(super) turn: Option<Turn>,
    leases: Vec<Lease>,
    _slot: OwnedSemaphorePermit,
}

impl Exchange {
    pub fn begin(
        connection: &Arc<Connection>,
        connect: &ConnectPermit,
        method: &Method,
        action: &Action,
        path: &CanonicalPath,
    ) -> Result<Self, Rejection> {
        let Connection { core, destination, cut, .. } = &**connection;
        let policy = core.control.policy();
        let permit = policy.request(connect, action, path)?;
        let slot = core
            .requests
            .clone()
            .try_acquire_owned()
            .map_err(|_| Rejection::too_many_requests())?;
        let need = Need::of(connect, Need::Request(destination.clone(), Box::new(permit.clone())));
        let mut exchange = Self {
            leases: vec![core.control.lease(need, cut)],
            connection: connection.clone(),
            policy,
            permit,
            method: method.clone(),
            is_bound: false,
            edits: Vec::new(),
            secrets: Vec::new(),
            cookies_dropped: 0,
            is_host_port: connect.is_host_port(),
            model: None,
            content: None,
            is_unreadable: false,
            findings: None,
            stopped: Arc::default(),
            restores: OnceLock::new(),
            screens_reply: false,
            quotas: None,
            turn: None,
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
            || self.restores()
            || self.guards_calls()
            || self.transformations(Direction::Inbound).next().is_some()
    }

    /// Whether some stage reads a WebSocket's messages, in either direction.
    pub fn reads_messages(&self) -> bool {
        self.is_bound || self.inspects(self.model.is_some())
    }

    pub fn has_brokered_key(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub fn scrubs(&self) -> bool {
        self.is_bound
    }

    /// The true cause of a failure, for this request's client. A body that was cut off fails the sending.
    pub fn blame(&self, failure: Rejection) -> Rejection {
        Rejection { api: self.model, ..self.stopped.get().cloned().unwrap_or(failure) }
    }

    /// Whether some stage reads the content, supposing that it is or is not for a model.
    pub(super) fn inspects(&self, is_model: bool) -> bool {
        self.policy.inspects(Bound { is_model, ..self.bound() })
    }

    pub(super) fn bound(&self) -> Bound<'_> {
        let (destination, path) = (&self.connection.destination, Some(self.permit.path()));
        Bound { destination, path, is_model: self.model.is_some() }
    }

    pub(super) fn treatment(&self) -> Treatment {
        self.policy.redact.treatment(self.bound())
    }

    pub(super) fn reporter(&self) -> Reporter {
        let request = self.describe(Event::new(Kind::Http, Verdict::Allow, self.permit.rule()));
        Reporter { connection: self.connection.clone(), request }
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
