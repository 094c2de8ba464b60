//! HTTP towards the guest.

pub mod admit;
pub mod body;
pub mod expect;
mod forward;
mod gather;
pub mod headers;
pub(crate) mod messages;
pub mod pump;
mod refusal;
mod upgrade;
pub(crate) mod websocket;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use body::Body;
use http::{Request, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use stockade_policy::ConnectPermit;
use stockade_store::Kind;

use crate::connection::Connection;
use crate::limits;
use crate::record::{At, Lane};
use crate::rejection::{Rejection, rule};
use crate::wire::Stream;

/// Answers requests until the guest closes. On a refused connection each one gets that refusal.
pub async fn serve(
    connection: Connection,
    stream: Stream,
    is_http2: bool,
    verdict: Result<ConnectPermit, Rejection>,
) {
    let connection = Arc::new(connection);
    let verdict = verdict.map(Arc::new);
    let speaks_http10 = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        speaks_http10.store(request.version() == Version::HTTP_10, Ordering::Relaxed);
        let (connection, verdict, request) =
            (connection.clone(), verdict.clone(), request.map(Body::Incoming));
        async move {
            Ok::<_, Infallible>(match verdict {
                Ok(permit) => forward::forward(connection, &permit, request).await,
                Err(rejection) => refusal::reply(&connection, rejection, request),
            })
        }
    });

    if is_http2 {
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2
            .max_concurrent_streams(limits::GUEST_STREAMS)
            .initial_stream_window_size(limits::GUEST_STREAM_WINDOW)
            .initial_connection_window_size(limits::GUEST_CONNECTION_WINDOW)
            .max_frame_size(limits::HTTP2_FRAME_BYTES)
            .max_header_list_size(limits::HEADER_BYTES as u32)
            .auto_date_header(false);
        // A broken connection fails each of its streams, which is all there is to do about it.
        let _ = gather::gathering(stream, |stream| {
            http2.serve_connection(TokioIo::new(stream), service)
        })
        .await;
        return;
    }

    let mut serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::REQUEST_HEAD)
        .preserve_header_case(true)
        .max_header_size(limits::HEADER_BYTES)
        .max_headers(limits::HEADER_COUNT)
        .max_buf_size(limits::HTTP1_BUFFER_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    match (&mut serving).await {
        Err(error) if error.is_parse() => {
            let event = Rejection::refused(rule::BAD_REQUEST, error.to_string()).event(Kind::Http);
            connection.core.recorder.note_folded(event.at(&connection.destination), Lane::Main);
        }
        // An HTTP/1.0 body may end by closing, so only a reset can say that it broke off.
        Err(_) if speaks_http10.load(Ordering::Relaxed) => connection.cut.cancel(),
        _ => {}
    }
}
