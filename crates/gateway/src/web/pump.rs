//! A body whose frames come from an async function.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame};

use super::body::{Body, BoxError, NextFrame};

pub trait Pump: Send + Sized + 'static {
    /// Is not called again after an error or the end.
    fn next(&mut self) -> impl Future<Output = Pumped> + Send;

    fn into_body(self) -> Body {
        Body::wrap(Pumping(Some(turn(self))))
    }
}

pub type Pumped = Result<Option<Frame<Bytes>>, BoxError>;
type Turn<P> = Pin<Box<dyn Future<Output = (Pumped, P)> + Send>>;

struct Pumping<P>(Option<Turn<P>>);

fn turn<P: Pump>(mut pump: P) -> Turn<P> {
    Box::pin(async move { (pump.next().await, pump) })
}

impl<P: Pump> HttpBody for Pumping<P> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let Some(running) = &mut self.0 else { return Poll::Ready(None) };
        let (frame, pump) = ready!(running.as_mut().poll(cx));
        self.0 = matches!(frame, Ok(Some(_))).then(|| turn(pump));
        Poll::Ready(frame.transpose())
    }
}
