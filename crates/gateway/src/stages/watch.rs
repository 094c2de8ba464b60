//! Notes the reasoning in a model's reply that is not restored. The reply passes as it came.

use std::sync::Arc;

use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use stockade_guard::redact::ReplyWatch;
use stockade_guard::reply::{Editor, Framing};

use super::content::decoder;
use super::window::WindowCharge;
use super::{Exchange, Stage};
use crate::gateway::Core;
use crate::rejection::Rejection;
use crate::web::body::Body;
use crate::web::headers;
use crate::web::pump::{Pump, Pumped};

pub struct WatchReasoning;

impl Stage<Response<Body>> for WatchReasoning {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.checks_reasoning() && !exchange.restores()
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        let framing = Framing::of(headers::text(reply.headers(), &CONTENT_TYPE));
        let framing = framing.filter(|_| !reply.body().is_end_stream());
        if let (Some(framing), Ok(decoder)) = (framing, decoder(reply.headers())) {
            let watch = Some(ReplyWatch::new(framing, decoder, exchange.listener()));
            let (body, core) = (std::mem::take(reply.body_mut()), exchange.core().clone());
            let window = WindowCharge::new(&core.buffers);
            *reply.body_mut() = Watching { body, watch, window, core }.into_body();
        }
        Ok(())
    }
}

impl Exchange {
    /// Whether signed thinking that holds a known secret must have come from the provider.
    pub(super) fn checks_reasoning(&self) -> bool {
        self.model.is_some() && self.treatment().seeks_secrets()
    }

    pub(super) fn listener(&self) -> Box<dyn Editor> {
        self.core().scanning.redactor.listener(&self.connection.destination)
    }
}

struct Watching {
    body: Body,
    /// `None` once the reply has ended, or cannot be read within the sandbox's budget.
    watch: Option<ReplyWatch>,
    window: WindowCharge,
    core: Arc<Core>,
}

impl Pump for Watching {
    async fn next(&mut self) -> Pumped {
        let frame = self.body.frame().await.transpose()?;
        let data = frame.as_ref().and_then(|frame| frame.data_ref()).cloned();
        match (self.watch.take(), data) {
            (Some(watch), Some(data)) => {
                let work = self.core.scanning.run(watch.effort(&data), move || watch.push(data));
                let watch = work.await.ok().flatten();
                self.watch =
                    watch.filter(|watch| self.window.raise_to(watch.window_bytes()).is_ok());
            }
            (Some(watch), None) => watch.finish(),
            (None, _) => {}
        }
        Ok(frame)
    }
}
