//! The gateway's only way to the audit log. Every event is scrubbed on its way through.

mod arguments;
mod fold;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

pub use fold::Lane;
use serde_json::Value;
use stockade_policy::Destination;
use stockade_store::{AuditError, Chain, Event, Receipt};

use crate::limits;
use crate::scanning::Scanning;
use crate::secrets::Secrets;
use crate::sync::lock;

pub struct Recorder {
    chain: Chain,
    secrets: Secrets,
    scanning: Arc<Scanning>,
    fold: Mutex<fold::Fold>,
    announced: Mutex<HashSet<(String, Destination)>>,
}

impl Recorder {
    pub fn new(chain: Chain, secrets: Secrets, scanning: Arc<Scanning>) -> Self {
        Self { chain, secrets, scanning, fold: Mutex::default(), announced: Mutex::default() }
    }

    /// Resolves once the event is safely stored. Its action must wait for that.
    pub async fn record(&self, event: Event) -> Result<(), AuditError> {
        self.chain.record(self.scrubbed(event)).await
    }

    /// The same, for a caller that has more to do before its action.
    pub fn submit(&self, event: Event) -> Receipt {
        self.chain.submit(self.scrubbed(event))
    }

    pub fn note(&self, event: Event) {
        self.chain.note(self.scrubbed(event));
    }

    /// For one of several in a row, so that they share a commit.
    pub fn note_soon(&self, event: Event) {
        self.chain.note_soon(self.scrubbed(event));
    }

    /// For what a guest can cause in bulk and with no effect outside.
    pub fn note_folded(&self, event: Event, lane: Lane) {
        let event = self.scrubbed(event);
        // The lock is held while noting, so that a count never comes before its first event.
        let mut fold = lock(&self.fold);
        if let Some(event) = fold.offer(event, lane) {
            self.chain.note(event);
        }
    }

    pub fn flush(&self) {
        let mut fold = lock(&self.fold);
        fold.drain().into_iter().for_each(|event| self.chain.note(event));
    }

    /// Whether this is the first time that the secret goes to `destination`.
    pub fn is_first_use(&self, variable: &str, destination: &Destination) -> bool {
        let mut announced = lock(&self.announced);
        if announced.len() >= limits::ANNOUNCED_KEYS {
            announced.clear();
        }
        announced.insert((variable.to_owned(), destination.clone()))
    }

    fn scrubbed(&self, mut event: Event) -> Event {
        let known = self.secrets.known();
        let details = event.detail.values_mut().filter_map(|value| match value {
            Value::String(text) => Some(text),
            _ => None,
        });
        let fields = [&mut event.host, &mut event.method, &mut event.path].into_iter().flatten();
        for text in fields.chain(details) {
            known.scrub_text(text);
            self.scanning.mask_known(text);
        }
        self.scanning.mask_patterns(&mut event);
        event
    }
}

/// Adds a destination to an event.
pub trait At {
    fn at(self, destination: &Destination) -> Self;
}

impl At for Event {
    fn at(self, destination: &Destination) -> Self {
        self.host(&destination.host).port(destination.port)
    }
}
