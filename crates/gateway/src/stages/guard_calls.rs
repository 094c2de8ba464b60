//! Holds each tool call in a model's reply until the guardian has judged it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use stockade_guard::action;
use stockade_guard::body::media_type;
use stockade_guard::calls::{self, Batch, Call, Holder, Splitter, Unreadable};
use stockade_guard::shapes::Api;
use stockade_store::{Event, Kind, Verdict};
use tokio::time::Instant;

use super::decode::forget_encoding;
use super::screening::error_event;
use super::{Exchange, Stage};
use crate::gateway::Core;
use crate::guardian::{Guardian, proposal};
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::web::body::Body;
use crate::web::headers;
use crate::web::pump::{Pump, Pumped};

/// Clients give up on a silent stream, and a long tool call is held for minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const MAX_RECORDED_NAME_CHARS: usize = 128;

pub struct GuardCalls;

impl Stage<Response<Body>> for GuardCalls {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.guards_calls()
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        let is_answer = reply.status().is_success() && !reply.body().is_end_stream();
        let Some((gate, api)) =
            CallGate::new(exchange).zip(exchange.reply_api()).filter(|_| is_answer)
        else {
            return Ok(());
        };
        let media = media_type(headers::text(reply.headers(), &CONTENT_TYPE));
        let splitter = Splitter::new(&media).map_err(unreadable)?;
        let (body, since) = (Some(std::mem::take(reply.body_mut())), Instant::now());
        *reply.body_mut() = Guarding { body, splitter, gate, api, since }.into_body();
        forget_encoding(reply.headers_mut());
        // With the status still unsent, a failure can be a proper error.
        if media == "application/json" && !exchange.permit.path().path().contains(":stream") {
            let buffers = &exchange.core().buffers;
            let bytes = reply.body_mut().read_whole(limits::WHOLE_BODY_BYTES, buffers).await;
            let bytes = bytes.map_err(unreadable)?;
            reply.headers_mut().insert(CONTENT_LENGTH, bytes.len().into());
            *reply.body_mut() = Body::whole(bytes);
        }
        Ok(())
    }
}

impl Exchange {
    pub(super) fn guards_calls(&self) -> bool {
        self.guardian().is_some_and(|it| it.judges_actions()) && self.reply_api().is_some()
    }

    /// An origin may answer a request that the gateway could not tell for a model's.
    fn reply_api(&self) -> Option<Api> {
        self.model.or_else(|| {
            let path = action::canonical_path(self.permit.path().path()) + "/";
            let families = [
                ("/chat/completions/", Api::OpenAiChat),
                ("/v1/responses/", Api::OpenAiResponses),
                ("/openai/responses/", Api::OpenAiResponses),
                ("/v1/messages/batches/", Api::Anthropic),
            ];
            let family = families.into_iter().find(|(part, _)| path.contains(part));
            // Mail and chat services have this path too, and more below it.
            let is_messages = self.method == Method::POST && path.ends_with("/v1/messages/");
            family.map(|(_, api)| api).or(is_messages.then_some(Api::Anthropic))
        })
    }
}

/// What the events of one reply, or the messages of one WebSocket, pass through.
pub(super) struct CallGate {
    core: Arc<Core>,
    guardian: Arc<Guardian>,
    /// Says where the reply comes from.
    about: Event,
    holder: Holder,
}

impl CallGate {
    pub fn new(exchange: &Exchange) -> Option<Self> {
        let guardian = exchange.guardian().filter(|_| exchange.guards_calls())?.clone();
        let (core, about) = (exchange.core().clone(), exchange.describe(proposal("tool_call")));
        Some(Self { core, guardian, about, holder: Holder::default() })
    }

    /// Returns the events that are ready. With `is_end`, that is all of them.
    pub async fn pass(
        &mut self,
        events: Vec<calls::Event>,
        is_end: bool,
    ) -> Result<Vec<Vec<u8>>, Rejection> {
        let mut holder = std::mem::take(&mut self.holder);
        let effort = holder.held_bytes() + events.iter().map(calls::Event::size).sum::<usize>();
        let work = move || -> Result<_, Unreadable> {
            let mut ready = Batch::default();
            for event in events {
                ready.append(holder.push(event)?);
            }
            if is_end {
                ready.append(holder.finish());
            }
            Ok((ready.calls()?, ready, holder))
        };
        let (calls, ready, holder) =
            self.core.scanning.run(effort, work).await?.map_err(unreadable)?;
        self.holder = holder;
        let mut denied = Vec::new();
        for call in calls {
            if let Err(Rejection { rule, reason, remedy, .. }) = self.judge(&call).await {
                let (tool, remedy) = (&call.tool, remedy.unwrap_or_default());
                let notice = format!(
                    "Stockade ({rule}): the call to the tool `{tool}` was denied, and did not \
                     run; {reason}. Remedy: {remedy}."
                );
                denied.push((call, notice));
            }
        }
        let effort = if denied.is_empty() { 0 } else { effort };
        self.core.scanning.run(effort, move || ready.release(&denied)).await?.map_err(unreadable)
    }

    async fn judge(&self, Call { tool, arguments }: &Call) -> Result<(), Rejection> {
        let name: String = tool.chars().take(MAX_RECORDED_NAME_CHARS).collect();
        let about = self.about.clone().detail("tool", name);
        let Some(arguments) = arguments.clone() else {
            let reason = "the guardian cannot read its name, or its arguments as one JSON object";
            let (verdict, rule) = (Verdict::Deny, rule::GUARDIAN_UNREADABLE.into());
            self.core.recorder.note(Event { verdict, rule, ..about }.detail("reason", reason));
            return Err(Rejection::refused(rule::GUARDIAN_UNREADABLE, reason)
                .remedy("make the call again, with valid arguments"));
        };
        let (guardian, tool) = (self.guardian.clone(), tool.clone());
        let work = move || guardian.case(|reader| action::tool_call(&tool, &arguments, reader));
        let case = self.core.scanning.run(usize::MAX, work).await?;
        self.guardian.judge(&self.core, case, &about).await?;
        Ok(self.core.recorder.record(about).await?)
    }
}

struct Guarding {
    /// `None` after its end.
    body: Option<Body>,
    splitter: Splitter,
    gate: CallGate,
    api: Api,
    /// When bytes last went out.
    since: Instant,
}

impl Pump for Guarding {
    async fn next(&mut self) -> Pumped {
        while let Some(body) = &mut self.body {
            // If the body breaks off, what is held is never released.
            let data = body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
            self.body.take_if(|_| data.is_none());
            let is_events = self.splitter.is_event_stream();
            let output = match self.take(data).await {
                Ok(output) if !output.is_empty() => output,
                Ok(_) if is_events && self.since.elapsed() > KEEP_ALIVE => b":\n".into(),
                Ok(_) => continue,
                Err(rejection) if self.splitter.is_event_stream() => {
                    self.body = None;
                    let Event { verdict, rule, detail, .. } = rejection.event(Kind::Guardian);
                    let event = Event { verdict, rule, detail, ..self.gate.about.clone() };
                    self.gate.core.recorder.note(event);
                    error_event(self.api, &rejection).into()
                }
                Err(rejection) => return Err(rejection.reason.into()),
            };
            self.since = Instant::now();
            return Ok(Some(Frame::data(output.into())));
        }
        Ok(None)
    }
}

impl Guarding {
    async fn take(&mut self, data: Option<Bytes>) -> Result<Vec<u8>, Rejection> {
        let (events, mut output) = match &data {
            Some(data) => self.splitter.push(data).map_err(unreadable)?,
            None => (Vec::from_iter(self.splitter.finish()), Vec::new()),
        };
        output.extend(self.gate.pass(events, data.is_none()).await?.concat());
        Ok(output)
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Rejection {
    Rejection::origin_fault(rule::GUARDIAN_UNREADABLE, cause.to_string())
}
