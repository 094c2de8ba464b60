//! Runs an editor over the text of a reply, whole or streamed.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use stockade_guard::reply::{Editor, Framing, ReplyStream};

use super::Exchange;
use super::decode::forget_encoding;
use crate::gateway::Core;
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::web::body::Body;
use crate::web::headers;
use crate::web::pump::{Pump, Pumped};

/// The reply has been decoded. One that is not text, or is a slice of something, is left alone.
pub(super) async fn edit_reply(
    exchange: &Exchange,
    reply: &mut Response<Body>,
    editor: Box<dyn Editor>,
) -> Result<(), Rejection> {
    let framing = Framing::of(headers::text(reply.headers(), &CONTENT_TYPE));
    let is_whole = !reply.body().is_end_stream() && reply.status() != StatusCode::PARTIAL_CONTENT;
    let Some(framing) = framing.filter(|_| is_whole) else { return Ok(()) };
    let length = reply.body().size_hint().exact();
    let editing = Editing {
        body: std::mem::take(reply.body_mut()),
        stream: Some(ReplyStream::new(framing, editor)),
        trailers: None,
        core: exchange.core().clone(),
    };
    *reply.body_mut() = editing.into_body();
    forget_encoding(reply.headers_mut());

    // A small reply that came with its length keeps one.
    if framing != Framing::Events && length.is_some_and(|n| n <= limits::SMALL_BODY_BYTES as u64) {
        let bytes = reply.body_mut().read_whole(limits::WHOLE_BODY_BYTES, &exchange.core().buffers);
        let bytes = bytes.await.map_err(|error| {
            Rejection::origin_fault(
                rule::REPLY_UNREADABLE,
                format!("the reply cannot be read: {error}"),
            )
        })?;
        reply.headers_mut().insert(CONTENT_LENGTH, bytes.len().into());
        *reply.body_mut() = Body::whole(bytes);
    }
    Ok(())
}

struct Editing {
    body: Body,
    /// `None` after the end.
    stream: Option<ReplyStream>,
    trailers: Option<Frame<Bytes>>,
    core: Arc<Core>,
}

impl Pump for Editing {
    async fn next(&mut self) -> Pumped {
        while let Some(mut stream) = self.stream.take() {
            let output = match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let effort = stream.pending_bytes() + data.len();
                    let work = self.core.scanning.run(effort, move || (stream.push(&data), stream));
                    let (output, stream) = work.await.map_err(|rejection| rejection.reason)?;
                    self.stream = Some(stream);
                    output?
                }
                end => {
                    self.trailers = end.and_then(Result::err);
                    stream.finish()
                }
            };
            if !output.is_empty() {
                return Ok(Some(Frame::data(output.into())));
            }
        }
        Ok(self.trailers.take())
    }
}
