//! Undoes a reply's compression, so that later stages can read it. The guest gets it uncompressed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, RANGE, SEC_WEBSOCKET_EXTENSIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use hyper::body::{Body as HttpBody, Frame};
use stockade_guard::{Decoder, SUPPORTED_ENCODINGS};

use super::window::WindowCharge;
use super::{Exchange, Stage};
use crate::rejection::{Rejection, rule};
use crate::web::body::{Body, BoxError, NextFrame};
use crate::web::headers;

/// Asks the origin only for what [`Decode`] can undo.
pub struct LimitEncodings;

impl Stage<Request<Body>> for LimitEncodings {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.reads_reply() || exchange.reads_messages()
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        request.headers_mut().remove(SEC_WEBSOCKET_EXTENSIONS);
        if exchange.reads_reply() {
            limit_encodings(request.headers_mut());
        }
        Ok(())
    }
}

pub struct Decode;

impl Stage<Response<Body>> for Decode {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.reads_reply()
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        let unreadable = |reason: &dyn ToString| {
            Rejection::origin_fault(rule::REPLY_UNREADABLE, reason.to_string())
        };
        let headers = reply.headers_mut();
        if headers::items(headers, &GRPC_ENCODING).any(|name| name != b"identity") {
            return Err(unreadable(&"the gRPC reply is compressed")
                .remedy("turn off compression in the gRPC client"));
        }
        let encodings: Vec<_> =
            headers::items(headers, &CONTENT_ENCODING).map(String::from_utf8_lossy).collect();
        let Some(decoder) =
            Decoder::for_encoding(&encodings.join(",")).map_err(|error| unreadable(&error))?
        else {
            return Ok(());
        };
        forget_encoding(headers);
        if !reply.body().is_end_stream() {
            let body = std::mem::take(reply.body_mut());
            *reply.body_mut() = decoded(exchange, body, decoder);
        }
        Ok(())
    }
}

pub(super) fn decoded(exchange: &Exchange, body: Body, decoder: Decoder) -> Body {
    Body::wrap(Decoding { body, decoder, window: WindowCharge::new(&exchange.core().buffers) })
}

/// Drops the headers that describe a body's bytes as they were sent.
pub(super) fn forget_encoding(headers: &mut HeaderMap) {
    let stale: Vec<HeaderName> =
        headers.keys().filter(|name| describes_encoded_bytes(name)).cloned().collect();
    for name in stale {
        headers.remove(name);
    }
}

pub(super) fn limit_encodings(headers: &mut HeaderMap) {
    if let Some(value) = headers.get_mut(GRPC_ACCEPT_ENCODING) {
        *value = IDENTITY;
    }
    if !headers.contains_key(ACCEPT_ENCODING) {
        return;
    }
    let is_supported = |item: &&[u8]| {
        let name = item.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        SUPPORTED_ENCODINGS.iter().any(|supported| name.eq_ignore_ascii_case(supported.as_bytes()))
    };
    let kept: Vec<&[u8]> = headers::items(headers, &ACCEPT_ENCODING).filter(is_supported).collect();
    // A slice of a compressed body cannot be decoded.
    let value = if kept.is_empty() || headers.contains_key(RANGE) {
        IDENTITY
    } else {
        HeaderValue::from_bytes(&kept.join(&b", "[..])).unwrap_or(IDENTITY)
    };
    headers.insert(ACCEPT_ENCODING, value);
}

fn describes_encoded_bytes(name: &HeaderName) -> bool {
    name == CONTENT_ENCODING
        || name == CONTENT_LENGTH
        || matches!(
            name.as_str(),
            "content-md5"
                | "digest"
                | "content-digest"
                | "repr-digest"
                | "x-goog-hash"
                | "x-amz-content-sha256"
        )
        || name.as_str().starts_with("x-amz-checksum-")
}

struct Decoding {
    body: Body,
    decoder: Decoder,
    window: WindowCharge,
}

impl HttpBody for Decoding {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        // A small input can expand for a long time without ever waiting on a socket.
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        loop {
            let (chunk, held) = (self.decoder.next_chunk()?, self.decoder.held_bytes());
            self.window.raise_to(held).map_err(|rejection| rejection.reason)?;
            if let Some(chunk) = chunk {
                turn.made_progress();
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?.map(Frame::into_data)
            {
                Some(Ok(data)) => self.decoder.feed(data),
                end => {
                    self.decoder.finish()?;
                    return Poll::Ready(end.and_then(Result::err).map(Ok));
                }
            }
        }
    }
}

const IDENTITY: HeaderValue = HeaderValue::from_static("identity");
const GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_decoded_is_asked_for() {
        let cases: [(&[_], &[_]); 4] = [
            (
                &[("accept-encoding", "GZIP;q=0.5, dcb, br, *")],
                &[("accept-encoding", "GZIP;q=0.5, br")],
            ),
            (&[("accept-encoding", "compress")], &[("accept-encoding", "identity")]),
            (
                &[("accept-encoding", "gzip"), ("range", "x")],
                &[("accept-encoding", "identity"), ("range", "x")],
            ),
            (&[("grpc-accept-encoding", "gzip")], &[("grpc-accept-encoding", "identity")]),
        ];
        for (asked, sent) in cases {
            let mut headers = headers::map(asked);
            limit_encodings(&mut headers);
            assert_eq!(headers, headers::map(sent));
        }
    }
}
