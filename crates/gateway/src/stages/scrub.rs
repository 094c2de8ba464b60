//! Masks vault values in a reply from a host that has been given one.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use hyper::ext::ReasonPhrase;
use stockade_guard::ScrubStream;
use stockade_store::{Event, Kind, Verdict};

use super::{Exchange, Stage};
use crate::gateway::Core;
use crate::rejection::{Rejection, rule};
use crate::secrets::Known;
use crate::web::body::{Body, BoxError, NextFrame};

pub struct Scrub;

impl Stage<Response<Body>> for Scrub {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.is_bound
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        let known = exchange.core().secrets.known();
        let reason = reply.extensions().get::<ReasonPhrase>();
        let in_reason =
            reason.is_some_and(|reason| known.scrubber.scrub(reason.as_bytes()).is_some());
        if in_reason {
            reply.extensions_mut().remove::<ReasonPhrase>();
        }
        if scrub_fields(&known, reply.headers_mut()) || in_reason {
            exchange.note(scrubbed("head"));
        }
        if !reply.body().is_end_stream() {
            *reply.body_mut() = Body::wrap(Scrubbing {
                body: std::mem::take(reply.body_mut()),
                stream: ScrubStream::new(known.scrubber.clone()),
                known,
                core: exchange.core().clone(),
                report: Some(exchange.describe(scrubbed("body"))),
                ending: None,
            });
        }
        Ok(())
    }
}

pub fn scrubbed(place: &str) -> Event {
    Event::new(Kind::Secret, Verdict::Redact, rule::SECRET_SCRUBBED).detail("place", place)
}

/// Masks values and drops fields whose name holds one. Tells whether it found any.
fn scrub_fields(known: &Known, fields: &mut HeaderMap) -> bool {
    let named: Vec<HeaderName> =
        fields.keys().filter(|name| known.is_in_name(name.as_str())).cloned().collect();
    let mut found = !named.is_empty();
    for name in named {
        fields.remove(name);
    }
    for (_, value) in fields.iter_mut().filter(|(name, _)| **name != CONTENT_LENGTH) {
        if let Some(masked) = known.scrubber.scrub(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
            found = true;
        }
    }
    found
}

/// Masking keeps lengths, so `Content-Length` stays true.
struct Scrubbing {
    body: Body,
    stream: ScrubStream,
    known: Arc<Known>,
    core: Arc<Core>,
    /// Noted at the first hit.
    report: Option<Event>,
    /// Set once the data has ended: the trailers that are still to be passed on, if any.
    ending: Option<Option<HeaderMap>>,
}

impl Scrubbing {
    fn push(&mut self, mut data: Bytes) -> Bytes {
        // A stream may outlive a rotation, or the issue of a token.
        let latest = self.core.secrets.known();
        if !Arc::ptr_eq(&latest, &self.known) {
            data = [self.finish(), data].concat().into();
            self.stream = ScrubStream::new(latest.scrubber.clone());
            self.known = latest;
        }
        let output = self.stream.push(data);
        self.report_if(self.stream.hits() > 0);
        output
    }

    fn finish(&mut self) -> Bytes {
        let tail = self.stream.finish();
        self.report_if(self.stream.hits() > 0);
        tail
    }

    fn report_if(&mut self, found: bool) {
        if let Some(event) = self.report.take_if(|_| found) {
            self.core.recorder.note(event);
        }
    }
}

impl HttpBody for Scrubbing {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        loop {
            if let Some(trailers) = &mut self.ending {
                return Poll::Ready(trailers.take().map(Frame::trailers).map(Ok));
            }
            // On a failure the held tail is dropped, since it may be the start of a value.
            let output = match ready!(Pin::new(&mut self.body).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => self.push(data),
                end => {
                    let mut trailers =
                        end.and_then(Result::err).and_then(|frame| frame.into_trailers().ok());
                    let found = trailers
                        .as_mut()
                        .is_some_and(|fields| scrub_fields(&self.core.secrets.known(), fields));
                    self.report_if(found);
                    self.ending = Some(trailers);
                    self.finish()
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.ending {
            Some(trailers) => trailers.is_none(),
            None => self.stream.held() == 0 && self.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::default, |left| {
            SizeHint::with_exact(left + self.stream.held() as u64)
        })
    }
}
