//! Records what a target answered, and shows the start of it to the engagement. Nothing is held back.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method, Response};
use hyper::body::{Body as HttpBody, SizeHint};
use stockade_guard::Decoder;
use stockade_policy::{CanonicalPath, Destination};
use stockade_store::{Event, Kind, Verdict};

use crate::connection::Connection;
use crate::gateway::Core;
use crate::record::At;
use crate::upstream::UpstreamError;
use crate::web::body::{Body, BoxError, NextFrame};
use crate::web::headers;

/// Of the event that holds a reply's status.
pub const REPLY_RULE: &str = "reply";
/// Challenge and block pages are smaller than this.
pub(crate) const SAMPLE_BYTES: usize = 64 << 10;

/// One request to a target, and what came of it.
pub struct Observation {
    pub destination: Destination,
    pub method: Method,
    pub path: CanonicalPath,
    pub sent: Instant,
    pub had_brokered_key: bool,
    /// `None` if the target gave no reply.
    pub reply: Option<Seen>,
}

/// A reply as the guest got it.
#[derive(Clone, Default)]
pub struct Seen {
    /// The detail `reply` of its event.
    pub number: u64,
    pub status: u16,
    pub headers: HeaderMap,
    /// The start of the body, decoded.
    pub text: String,
}

/// A request on its way to a watched host.
pub struct Watch {
    core: Arc<Core>,
    observation: Observation,
}

impl Watch {
    pub fn begin(
        connection: &Connection,
        method: &Method,
        path: &CanonicalPath,
        had_brokered_key: bool,
    ) -> Option<Box<Self>> {
        let Connection { core, destination, .. } = connection;
        core.membership.get()?.overseer.watches(destination).then(|| {
            let observation = Observation {
                destination: destination.clone(),
                method: method.clone(),
                path: path.clone(),
                sent: Instant::now(),
                had_brokered_key,
                reply: None,
            };
            Box::new(Self { core: core.clone(), observation })
        })
    }

    pub fn failed(self, cause: &UpstreamError) {
        if !matches!(cause, UpstreamError::Refused(_)) {
            self.report();
        }
    }

    pub fn replied(mut self: Box<Self>, reply: &mut Response<Body>) {
        let Some(membership) = self.core.membership.get() else { return };
        let Observation { destination, method, path, .. } = &self.observation;
        let (number, status) =
            (membership.replies.fetch_add(1, Ordering::Relaxed) + 1, reply.status().as_u16());
        let event = Event::new(Kind::Http, Verdict::Allow, REPLY_RULE)
            .at(destination)
            .method(method)
            .path(path.path())
            .detail("status", status)
            .detail("reply", number)
            .detail("fingerprint", membership.fingerprint(path));
        // The request's own event is the one that counts towards the summary.
        self.core.recorder.note(event.detail("count", 0));
        let headers = reply.headers().clone();
        self.observation.reply = Some(Seen { number, status, headers, text: String::new() });
        if reply.body().is_end_stream() {
            return self.report();
        }
        let body = std::mem::take(reply.body_mut());
        *reply.body_mut() = Body::wrap(Sampling { body, sample: Vec::new(), watch: Some(self) });
    }

    fn report(self) {
        if let Some(membership) = self.core.membership.get() {
            membership.overseer.observe(self.observation);
        }
    }
}

/// Keeps a copy of the start of a body as it passes.
struct Sampling {
    body: Body,
    sample: Vec<u8>,
    watch: Option<Box<Watch>>,
}

impl Sampling {
    fn report(&mut self) {
        let Some(mut watch) = self.watch.take() else { return };
        if let Some(seen) = &mut watch.observation.reply {
            seen.text = sample_text(&seen.headers, std::mem::take(&mut self.sample));
        }
        watch.report();
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.report();
    }
}

impl HttpBody for Sampling {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if self.watch.is_some() {
            let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
            if let Some(data) = data {
                let room = SAMPLE_BYTES - self.sample.len();
                self.sample.extend_from_slice(&data[..data.len().min(room)]);
            }
            if data.is_none() || self.sample.len() == SAMPLE_BYTES || self.body.is_end_stream() {
                self.report();
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// As much of the start of a body as can be decoded.
pub(crate) fn sample_text(fields: &HeaderMap, sample: Vec<u8>) -> String {
    let mut bytes = Vec::new();
    match Decoder::for_encoding(headers::text(fields, &CONTENT_ENCODING)) {
        Ok(None) => bytes = sample,
        Ok(Some(mut decoder)) => {
            decoder.feed(sample.into());
            while let (true, Ok(Some(chunk))) = (bytes.len() < SAMPLE_BYTES, decoder.next_chunk()) {
                bytes.extend_from_slice(&chunk);
            }
        }
        Err(_) => {}
    }
    bytes.truncate(SAMPLE_BYTES);
    String::from_utf8_lossy(&bytes).into_owned()
}
