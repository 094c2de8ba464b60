//! Sends one request to an origin, in whichever HTTP version the origin speaks.

use std::error::Error;
use std::sync::Arc;

use http::header::{CONTENT_LENGTH, COOKIE, EXPECT, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use stockade_policy::ConnectPermit;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::pool::{Exclusive, InUse, Key, Link, Multiplexed, Pool, Wish};
use super::{Traffic, Upstream, UpstreamError};
use crate::control::{Cut, spawn_until};
use crate::limits;
use crate::sniff::HTTP2_PREFACE;
use crate::sync::lock;
use crate::web::body::Body;
use crate::web::{expect, headers};

impl Upstream {
    /// `request` has a `Host` header and a target in origin form. Its version is the guest's.
    /// It is left in place if no connection could be made.
    pub async fn send(
        &self,
        permit: &ConnectPermit,
        is_tls: bool,
        request: &mut Request<Body>,
        budget: &Arc<Semaphore>,
    ) -> Result<(Response<Incoming>, InUse), UpstreamError> {
        let wish = match request.version() {
            _ if headers::is_websocket_upgrade(request.headers()) => Wish::OnlyHttp1,
            Version::HTTP_2 => Wish::Http2,
            _ => Wish::Http1,
        };
        let key = Key { destination: permit.destination().clone(), is_tls, wish };
        let is_idempotent = request.method().is_idempotent();

        let repeatable = is_idempotent && request.body().try_clone().is_some();
        if let Some(mut link) = self.pool.take(&key, repeatable).await {
            let is_http2 = matches!(link, Link::Http2(_));
            if is_http2 {
                hold_small_body(request, budget).await?;
            }
            let copy = if repeatable || is_http2 { try_clone(request) } else { None };
            *request = match attempt(&self.pool, &mut link, is_tls, std::mem::take(request)).await {
                Ok(reply) => return Ok((reply, self.pool.in_use(key, link))),
                Err(Failed { unsent: Some(request), .. }) => request,
                Err(Failed { error, .. }) => match copy {
                    Some(copy)
                        if was_unprocessed(&error) || (is_idempotent && !error.is_parse()) =>
                    {
                        copy
                    }
                    _ => return Err(UpstreamError::exchange(&error)),
                },
            };
        }

        let mut link = self.link(permit, &key).await?;
        match attempt(&self.pool, &mut link, is_tls, std::mem::take(request)).await {
            Ok(reply) => Ok((reply, self.pool.in_use(key, link))),
            Err(failed) => Err(UpstreamError::exchange(&failed.error)),
        }
    }

    async fn link(&self, permit: &ConnectPermit, key: &Key) -> Result<Link, UpstreamError> {
        let cut = self.control.new_cut();
        let (stream, is_http2) = if key.is_tls {
            let alpn: &[&[u8]] = match key.wish {
                Wish::OnlyHttp1 => &[b"http/1.1"],
                Wish::Http1 => &[b"http/1.1", b"h2"],
                Wish::Http2 => &[b"h2", b"http/1.1"],
            };
            let stream = self.open(permit, Traffic::Https, &cut).await?;
            let secured = self.tls.connect(stream, &key.destination.host.to_string(), alpn).await?;
            (secured.stream, secured.is_http2)
        } else {
            let is_http2 = key.wish == Wish::Http2 && self.probe_h2c(permit).await?;
            (self.open(permit, Traffic::Http, &cut).await?, is_http2)
        };
        let fault = |error: hyper::Error| UpstreamError::exchange(&error);

        if !is_http2 {
            let (sender, connection) = http1::Builder::new()
                .preserve_header_case(true)
                .title_case_headers(true)
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .max_header_size(limits::HEADER_BYTES)
                .max_headers(limits::HEADER_COUNT)
                .max_buf_size(limits::HTTP1_BUFFER_BYTES)
                .handshake(TokioIo::new(stream))
                .await
                .map_err(fault)?;
            spawn_until(&cut, connection.with_upgrades());
            return Ok(Link::Http1(Exclusive { sender, replies: 0 }));
        }
        let (sender, connection) = http2::Builder::new(UntilCut(cut.clone()))
            .initial_stream_window_size(limits::ORIGIN_STREAM_WINDOW)
            .initial_connection_window_size(
                limits::ORIGIN_STREAM_WINDOW * limits::ORIGIN_STREAMS as u32,
            )
            .max_frame_size(limits::HTTP2_FRAME_BYTES)
            .max_header_list_size(limits::HEADER_BYTES as u32)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(fault)?;
        spawn_until(&cut, connection);
        let link = Multiplexed { sender, streams: Arc::new(()) };
        self.pool.put(key.clone(), Link::Http2(link.clone()));
        Ok(Link::Http2(link))
    }

    /// Cleartext has no ALPN, so an empty HTTP/2 connection finds out, once for each origin.
    async fn probe_h2c(&self, permit: &ConnectPermit) -> Result<bool, UpstreamError> {
        if let Some(known) = lock(&self.speaks_h2c).get(permit.destination()) {
            return Ok(*known);
        }
        let mut stream = self.open(permit, Traffic::Http, &self.control.new_cut()).await?;
        let mut frame = EMPTY_SETTINGS;
        let outcome = timeout(limits::H2C_PROBE, async {
            stream.write_all(&[HTTP2_PREFACE, &EMPTY_SETTINGS].concat()).await?;
            stream.flush().await?;
            stream.read_exact(&mut frame).await
        });
        // Silence or a hang-up may be a passing fault, so only an answer is remembered.
        let Ok(Ok(_)) = outcome.await else { return Ok(false) };
        let speaks = frame[FRAME_TYPE] == EMPTY_SETTINGS[FRAME_TYPE];
        let mut known = lock(&self.speaks_h2c);
        if known.len() >= limits::POOLED_CONNECTIONS {
            known.clear();
        }
        known.insert(permit.destination().clone(), speaks);
        Ok(speaks)
    }
}

struct Failed {
    error: hyper::Error,
    /// The request, if none of it was written.
    unsent: Option<Request<Body>>,
}

async fn attempt(
    pool: &Pool,
    link: &mut Link,
    is_tls: bool,
    mut request: Request<Body>,
) -> Result<Response<Incoming>, Failed> {
    let awaiting = pool.awaiting(link);
    let outcome = match link {
        Link::Http1(link) => {
            to_http1(&mut request);
            link.replies = link.replies.saturating_add(1);
            link.sender.try_send_request(request).await
        }
        Link::Http2(link) => {
            to_http2(&mut request, is_tls);
            link.sender.try_send_request(request).await
        }
    };
    awaiting.answered();
    outcome.map_err(|mut failure| Failed {
        unsent: failure.take_message(),
        error: failure.into_error(),
    })
}

// Each of these two undoes the other, since a request that went unsent may be tried on either kind of link.

fn to_http1(request: &mut Request<Body>) {
    *request.version_mut() = Version::HTTP_11;
    if let Some(authority) = request.uri().authority()
        && let Ok(host) = HeaderValue::from_str(authority.as_str())
    {
        request.headers_mut().insert(HOST, host);
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    let has_unknown_length =
        request.body().size_hint().exact().is_none() && !request.body().is_end_stream();
    let headers = request.headers_mut();
    // hyper would drop such a body from a GET.
    if has_unknown_length && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 may split cookies over several headers; HTTP/1 takes one.
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<&[u8]> =
            headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
    expect::hold_body_for_continue(request);
}

fn to_http2(request: &mut Request<Body>, is_tls: bool) {
    *request.version_mut() = Version::HTTP_2;
    // hyper does not report an HTTP/2 origin's `100 Continue`, so the gateway gives its own.
    request.headers_mut().remove(EXPECT);
    if let Some(host) = request.headers_mut().remove(HOST) {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        parts.scheme = Some(if is_tls { Scheme::HTTPS } else { Scheme::HTTP });
        parts.authority = Authority::try_from(host.as_bytes()).ok();
        // Admission has parsed the host. Were it invalid, hyper would refuse the bare target.
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
    }
}

/// Origins retire HTTP/2 connections under load, and a request that they turn away can be repeated only if it is held.
async fn hold_small_body(
    request: &mut Request<Body>,
    budget: &Arc<Semaphore>,
) -> Result<(), UpstreamError> {
    let size = request.body().size_hint().exact().unwrap_or(u64::MAX);
    if size <= limits::REPEATABLE_BODY_BYTES as u64 && request.body().try_clone().is_none() {
        let bytes = request.body_mut().read_whole(limits::REPEATABLE_BODY_BYTES, budget).await;
        *request.body_mut() = Body::whole(bytes.map_err(|error| UpstreamError::exchange(&error))?);
    }
    Ok(())
}

fn try_clone(request: &Request<Body>) -> Option<Request<Body>> {
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    *copy.extensions_mut() = request.extensions().clone();
    Some(copy)
}

/// Whether an HTTP/2 origin promised that it did nothing with the request (RFC 9113, 8.7).
fn was_unprocessed(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|cause| {
        let is_orderly_goaway = cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR);
        cause.is_remote()
            && (is_orderly_goaway || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// hyper runs an HTTP/2 connection's socket on a task of its own, which must end with the cut too.
#[derive(Clone)]
struct UntilCut(Cut);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for UntilCut {
    fn execute(&self, task: F) {
        spawn_until(&self.0, task);
    }
}

const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
const FRAME_TYPE: usize = 3;
