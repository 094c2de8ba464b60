//! `Expect: 100-continue`, carried through so that an origin can turn an upload down before it is sent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, ready};

use bytes::Bytes;
use http::header::EXPECT;
use http::{HeaderMap, Request, StatusCode};
use hyper::body::{Body as HttpBody, SizeHint};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::body::{Body, BoxError, NextFrame};
use super::headers;
use crate::limits;

pub fn expects_continue(headers: &HeaderMap) -> bool {
    headers::lists(headers, &EXPECT, "100-continue")
}

/// hyper tells the guest to continue when its body is first read, so that read waits for the origin's word.
pub fn hold_body_for_continue(request: &mut Request<Body>) {
    if !expects_continue(request.headers()) || request.body().try_clone().is_some() {
        return;
    }
    let go_ahead = Arc::new(Notify::new());
    let signal = go_ahead.clone();
    hyper::ext::on_informational(request, move |reply| {
        if reply.status() == StatusCode::CONTINUE {
            signal.notify_one();
        }
    });
    let wait = async move {
        let _ = timeout(limits::CONTINUE, go_ahead.notified()).await;
    };
    let body = std::mem::take(request.body_mut());
    *request.body_mut() = Body::wrap(Waiting { wait: Some(Box::pin(wait)), body });
}

struct Waiting {
    wait: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    body: Body,
}

impl HttpBody for Waiting {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if let Some(wait) = &mut self.wait {
            ready!(wait.as_mut().poll(cx));
            self.wait = None;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
