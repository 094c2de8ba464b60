//! The one body type of the proxy, and small adapters over it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type NextFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

#[derive(Default)]
pub enum Body {
    #[default]
    Empty,
    /// Held whole, so it can be sent again.
    Whole(Full<Bytes>),
    Incoming(hyper::body::Incoming),
    Wrapped(UnsyncBoxBody<Bytes, BoxError>),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is larger than {0} bytes")]
    TooLarge(usize),
    #[error("too many other bodies are being held")]
    Busy,
    #[error("{0}")]
    Broken(BoxError),
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::Whole(Full::new(bytes.into()))
    }

    pub fn wrap(body: impl HttpBody<Data = Bytes, Error = BoxError> + Send + 'static) -> Self {
        Self::Wrapped(body.boxed_unsync())
    }

    pub fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Whole(bytes) => Some(Self::Whole(bytes.clone())),
            _ => self.is_end_stream().then_some(Self::Empty),
        }
    }

    /// Reads all of the body, charging each byte to `budget` for as long as the result lives.
    pub async fn read_whole(
        &mut self,
        limit: usize,
        budget: &Arc<Semaphore>,
    ) -> Result<Bytes, ReadError> {
        if self.size_hint().lower() > limit as u64 {
            return Err(ReadError::TooLarge(limit));
        }
        let charge = |bytes: usize| {
            budget.clone().try_acquire_many_owned(bytes as u32).map_err(|_| ReadError::Busy)
        };
        // A stated length is only a claim, so it is believed up to a point.
        let expected = (self.size_hint().lower() as usize).min(limits::SMALL_BODY_BYTES);
        let mut held = Charged { bytes: Vec::with_capacity(expected), charge: charge(0)? };
        while let Some(frame) = self.frame().await {
            let Ok(data) = frame.map_err(ReadError::Broken)?.into_data() else { continue };
            if held.bytes.len() + data.len() > limit {
                return Err(ReadError::TooLarge(limit));
            }
            held.charge.merge(charge(data.len())?);
            held.bytes.extend_from_slice(&data);
        }
        Ok(Bytes::from_owner(held))
    }

    /// Tells `on_failure` if the body breaks off. What that owns lives as long as the body.
    pub fn watched(self, on_failure: impl Fn(&BoxError) + Send + Unpin + 'static) -> Self {
        Self::wrap(Watched { body: self, failure: None, on_failure })
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        match self.get_mut() {
            Self::Empty => Poll::Ready(None),
            Self::Whole(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Incoming(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Wrapped(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Whole(body) => body.is_end_stream(),
            Self::Incoming(body) => body.is_end_stream(),
            Self::Wrapped(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Whole(body) => body.size_hint(),
            Self::Incoming(body) => body.size_hint(),
            Self::Wrapped(body) => body.size_hint(),
        }
    }
}

struct Charged {
    bytes: Vec<u8>,
    charge: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Watched<F> {
    body: Body,
    failure: Option<BoxError>,
    on_failure: F,
}

impl<F: Fn(&BoxError) + Unpin> HttpBody for Watched<F> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Err(failure)) => {
                (self.on_failure)(&failure);
                // hyper drops what it has buffered when a body fails, so give it a turn to write that first.
                // Only the text is kept: hyper would copy an HTTP/2 reset code, and NO_ERROR can pass for success.
                self.failure = Some(failure.to_string().into());
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reading_whole_is_bounded_for_one_body_and_for_all() {
        let budget = Arc::new(Semaphore::new(6));
        assert!(matches!(
            Body::whole("12345").read_whole(4, &budget).await,
            Err(ReadError::TooLarge(4))
        ));
        let first = Body::whole("1234").read_whole(4, &budget).await.unwrap();
        assert!(matches!(Body::whole("1234").read_whole(4, &budget).await, Err(ReadError::Busy)));
        drop(first);
        assert_eq!(Body::whole("1234").read_whole(4, &budget).await.unwrap(), "1234");
    }
}
