//! Decides whether a reply is checked, and in what parts.

use http::Response;
use http::header::CONTENT_TYPE;
use hyper::body::Body as _;
use stockade_guard::body::media_type;
use stockade_guard::reply::Framing;

use super::cutting::Cutting;
use super::downloads;
use super::examiner::Examiner;
use super::gate::Gate;
use crate::limits;
use crate::rejection::Rejection;
use crate::stages::decode::{Decode, forget_encoding};
use crate::stages::{Exchange, Stage};
use crate::web::body::Body;
use crate::web::headers;
use crate::web::pump::Pump;

pub struct ScreenReply;

impl Stage<Response<Body>> for ScreenReply {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.screens_reply
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        let Some(gate) = Gate::new(exchange).filter(|_| !reply.body().is_end_stream()) else {
            return Ok(());
        };
        let examiner = Examiner::new(exchange);
        let media = media_type(headers::text(reply.headers(), &CONTENT_TYPE));
        let framing = match (Framing::of(&media), exchange.model) {
            (Some(Framing::Events), _) => Framing::Events,
            (Some(_), Some(_)) => Framing::Json,
            (None, Some(_)) => {
                examiner.not_inspected("a model's reply that is not JSON or events");
                return Ok(());
            }
            _ if !downloads::is_text_to_read(reply.headers()) => return Ok(()),
            _ if media.ends_with("ndjson") || media.ends_with("jsonl") => Framing::Json,
            _ => Framing::Text,
        };
        let length = reply.body().size_hint().exact();
        match Decode::apply(exchange, reply).await {
            Err(rejection) if examiner.enforces() => return Err(rejection),
            Err(_) => {
                examiner.not_inspected("a reply that cannot be decoded");
                return Ok(());
            }
            Ok(()) => forget_encoding(reply.headers_mut()),
        }
        let body = std::mem::take(reply.body_mut());
        let mut cutting = Cutting::new(body, framing, gate, examiner, exchange.model);
        // Servers put these two labels on any file. A page that holds a NUL is still a page.
        cutting.may_be_binary = framing == Framing::Text && matches!(&*media, "" | "text/plain");
        cutting.waits = length.is_some();
        // With the status still unsent, a refusal can be a proper error.
        let is_one_answer = exchange.model.is_some()
            && media == "application/json"
            && !exchange.permit.path().path().contains(":stream");
        let is_small = length.is_some_and(|length| length <= limits::SMALL_BODY_BYTES as u64);
        *reply.body_mut() = match framing != Framing::Events && (is_small || is_one_answer) {
            true => cutting.start(reply).await?,
            false => cutting.into_body(),
        };
        Ok(())
    }
}
