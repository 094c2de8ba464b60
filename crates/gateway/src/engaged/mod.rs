//! What a sandbox's gateway does for the engagement that it belongs to.

mod caller;
mod internal;
mod observe;

use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
pub use caller::Caller;
use http::{Method, StatusCode};
pub(crate) use internal::{answer, is_internal};
pub(crate) use observe::Watch;
pub use observe::{Observation, REPLY_RULE, Seen};
use stockade_policy::{CanonicalPath, Destination};

use crate::Gateway;

/// One agent's tie to its engagement.
pub trait Overseer: Send + Sync {
    /// Whether replies from there are recorded and observed.
    fn watches(&self, destination: &Destination) -> bool;

    /// Called before the guest has the end of the reply. It must not block.
    fn observe(&self, observation: Observation);

    /// Answers a request to `stockade.internal`.
    fn serve(self: Arc<Self>, gateway: Gateway, request: InternalRequest) -> InternalReply;
}

pub struct InternalRequest {
    pub method: Method,
    pub path: String,
    pub body: Bytes,
}

pub type InternalReply = Pin<Box<dyn Future<Output = (StatusCode, serde_json::Value)> + Send>>;

pub(crate) struct Membership {
    overseer: Arc<dyn Overseer>,
    replies: AtomicU64,
    /// Its key is never stored, so the log gives nobody a way to guess at a query.
    fingerprints: RandomState,
}

impl Gateway {
    /// Call it before the first command. Only the first call counts.
    pub fn join(&self, overseer: Arc<dyn Overseer>) {
        let fingerprints = RandomState::new();
        let _ = self.0.membership.set(Membership { overseer, replies: 0.into(), fingerprints });
    }

    pub fn is_engaged(&self) -> bool {
        self.0.membership.get().is_some()
    }

    /// Like a pause, but the engagement's own: [`resume`](Self::resume) does not lift it.
    pub fn hold(&self, held: bool) {
        self.0.control.set_held(held);
    }

    pub fn is_held(&self) -> bool {
        self.0.control.is_held()
    }

    /// What the record of a reply has in place of the request's path and query.
    pub fn fingerprint(&self, target: &CanonicalPath) -> Option<String> {
        self.0.membership.get().map(|membership| membership.fingerprint(target))
    }
}

impl Membership {
    /// Clients differ in how they encode a query, so it counts as decoded.
    fn fingerprint(&self, target: &CanonicalPath) -> String {
        let query = target.as_str().split_once('?').unwrap_or_default().1;
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        format!("{:016x}", self.fingerprints.hash_one((target.path(), pairs)))
    }
}
