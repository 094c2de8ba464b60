//! The content stages, in the same order, for the messages of a WebSocket.

use bytes::Bytes;
use stockade_guard::calls::Event;
use stockade_guard::redact::{Inspection, Place};
use stockade_guard::reply::EventQueue;

use super::guard_calls::CallGate;
use super::held::Content;
use super::screening::{Gate, screened};
use super::{Exchange, provider_tools, redact, transform};
use crate::rejection::Rejection;

pub struct OutboundMessages<'a> {
    exchange: &'a Exchange,
    /// Kept from one message to the next, so that each value is reported once.
    inspection: Option<Inspection>,
    has_sent_opaque: bool,
}

impl<'a> OutboundMessages<'a> {
    /// `None` if no stage reads them.
    pub fn new(exchange: &'a Exchange) -> Option<Self> {
        let messages = Self { exchange, inspection: None, has_sent_opaque: false };
        exchange.inspects(exchange.model.is_some()).then_some(messages)
    }

    /// Returns what to send in its place. A control frame's payload cannot grow, so it is not edited.
    pub async fn pass(&mut self, payload: Bytes, is_control: bool) -> Result<Bytes, Rejection> {
        let exchange = self.exchange;
        let (scanning, model) = (&exchange.core().scanning, exchange.model);
        let mut inspection = match self.inspection.take() {
            Some(inspection) => inspection,
            None => exchange.inspection().await?,
        };
        inspection.update(scanning.known().await?);
        let content = if is_control {
            inspection.fixed(Place::WebSocket, &payload);
            None
        } else {
            let (payload, effort) = (payload.clone(), payload.len());
            let read = move || Content::new(payload, String::new(), |_| model);
            let (mut content, _) = scanning.run(effort, read).await?;
            provider_tools::screen(exchange, &content)?;
            content = transform::transformed(exchange, content.clone()).await?.unwrap_or(content);
            let edited;
            (inspection, edited) =
                redact::rewrite(exchange, inspection, Place::WebSocket, content.clone()).await?;
            Some(edited.unwrap_or(content))
        };
        let mut report = inspection.report();
        if self.has_sent_opaque {
            report.not_inspected.clear();
        }
        self.has_sent_opaque |= !report.not_inspected.is_empty();
        self.inspection = Some(inspection);
        exchange.reporter().tell(report).await?;
        let Some(content) = content else { return Ok(payload) };
        let unscreened = content.bytes().clone();
        Ok(screened(exchange, content, false).await?.unwrap_or(unscreened))
    }
}

pub struct InboundMessages {
    transformations: Vec<EventQueue>,
    gate: Option<Gate>,
    restorer: Option<EventQueue>,
    calls: Option<CallGate>,
}

impl InboundMessages {
    /// `None` if no stage reads them.
    pub fn new(exchange: &Exchange) -> Option<Self> {
        let transformations: Vec<_> =
            transform::editors(exchange).into_iter().map(EventQueue::new).collect();
        // Nothing has been redacted yet, so this cannot wait to be needed.
        let restores = exchange.policy.redact.rehydrate && exchange.treatment().rewrites();
        let editor = restores.then(|| exchange.restorer());
        let editor = editor.or_else(|| exchange.checks_reasoning().then(|| exchange.listener()));
        let (gate, restorer) = (Gate::new(exchange), editor.map(EventQueue::new));
        let calls = CallGate::new(exchange);
        (!transformations.is_empty() || gate.is_some() || restorer.is_some() || calls.is_some())
            .then_some(Self { transformations, gate, restorer, calls })
    }

    /// Takes a text message, or `None` to release all that are held. Returns those that are ready.
    pub async fn pass(&mut self, message: Option<Vec<u8>>) -> Result<Vec<Vec<u8>>, Rejection> {
        let is_end = message.is_none();
        let through = |messages: Vec<Vec<u8>>, queue: &mut EventQueue| {
            messages.into_iter().for_each(|message| queue.push_message(message));
            if is_end {
                queue.finish();
            }
            std::iter::from_fn(|| queue.pop()).collect()
        };
        let mut messages = self.transformations.iter_mut().fold(Vec::from_iter(message), through);
        if let Some(gate) = &mut self.gate {
            for message in std::mem::take(&mut messages) {
                let payload = 0..message.len();
                messages.extend(gate.pass(message, payload).await?);
            }
            if is_end {
                messages.extend(gate.finish().await?);
            }
        }
        let messages = self.restorer.iter_mut().fold(messages, through);
        self.guarded(messages, is_end).await
    }

    /// For the guardian alone. Gemini sends its calls in binary messages, which no other stage reads.
    pub async fn guarded(
        &mut self,
        messages: Vec<Vec<u8>>,
        is_end: bool,
    ) -> Result<Vec<Vec<u8>>, Rejection> {
        match &mut self.calls {
            Some(gate) => {
                gate.pass(messages.into_iter().map(Event::message).collect(), is_end).await
            }
            None => Ok(messages),
        }
    }
}
