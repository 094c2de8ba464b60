//! Cuts a reply into parts for its gate: a stream event by event, and anything else in windows.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;
use hyper::body::Frame;
use stockade_guard::body::opaque_content;
use stockade_guard::reply::{EventEnds, Framing};
use stockade_guard::shapes::Api;
use tokio::time::{Instant, timeout_at};

use super::examiner::Examiner;
use super::gate::Gate;
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::web::body::{Body, BoxError};
use crate::web::pump::{Pump, Pumped};

/// Text is checked in windows of about this size, so that hidden elements and JSON are seen whole.
const WINDOW_BYTES: usize = 4 * limits::SMALL_BODY_BYTES;
/// How long text of unknown length waits for its window to fill.
const WINDOW_WAIT: Duration = Duration::from_millis(250);
/// Clients give up on a silent stream, and a long tool call is held for minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const LONGEST_ESCAPE: usize = r"\ud83d\ude00".len();

pub struct Cutting {
    /// `None` after its end.
    body: Option<Body>,
    /// `None` once the body has turned out to be binary.
    gate: Option<Gate>,
    examiner: Examiner,
    api: Option<Api>,
    framing: Framing,
    ends: EventEnds,
    held: Vec<u8>,
    pub may_be_binary: bool,
    /// The body has a length, so nobody is waiting for its parts one by one.
    pub waits: bool,
    /// When the window began, or an event last went out.
    since: Instant,
    /// Follows the output: trailers, or the reason why the reply stops.
    last: Option<Result<Frame<Bytes>, Stop>>,
}

enum Stop {
    Refused(Rejection),
    Broken(BoxError),
}

impl From<Rejection> for Stop {
    fn from(rejection: Rejection) -> Self {
        Self::Refused(rejection)
    }
}

impl Pump for Cutting {
    async fn next(&mut self) -> Pumped {
        let mut output = Vec::new();
        while output.is_empty() && self.body.is_some() {
            match (self.step(&mut output).await, self.api) {
                (Ok(()), _) => continue,
                (Err(Stop::Refused(refusal)), Some(api)) if self.framing == Framing::Events => {
                    output.extend(error_event(api, &refusal).bytes());
                }
                (Err(stop), _) => self.last = Some(Err(stop)),
            }
            self.body = None;
        }
        if !output.is_empty() {
            return Ok(Some(Frame::data(output.into())));
        }
        self.last.take().transpose().map_err(|stop| match stop {
            Stop::Refused(rejection) => rejection.reason.into(),
            Stop::Broken(cause) => cause,
        })
    }
}

impl Cutting {
    pub fn new(
        body: Body,
        framing: Framing,
        gate: Gate,
        examiner: Examiner,
        api: Option<Api>,
    ) -> Self {
        let (body, gate, since) = (Some(body), Some(gate), Instant::now());
        let (ends, held, may_be_binary, waits, last) = Default::default();
        Self { body, gate, examiner, api, framing, ends, held, may_be_binary, waits, since, last }
    }

    /// Reads all of a reply that is expected to be small. One that is not goes on as a stream.
    pub async fn start(mut self, reply: &mut Response<Body>) -> Result<Body, Rejection> {
        let mut output = Vec::new();
        while self.body.is_some() {
            self.step(&mut output).await.map_err(|stop| match stop {
                Stop::Refused(rejection) => rejection,
                Stop::Broken(cause) => {
                    Rejection::origin_fault(rule::REPLY_UNREADABLE, cause.to_string())
                }
            })?;
            if output.len() > WINDOW_BYTES {
                return Ok(Started(Some(output), self).into_body());
            }
        }
        reply.headers_mut().insert(CONTENT_LENGTH, output.len().into());
        Ok(Body::whole(output))
    }

    /// Waits for more of the body, and adds to `output` what is then ready.
    async fn step(&mut self, output: &mut Vec<u8>) -> Result<(), Stop> {
        let Some(body) = &mut self.body else { return Ok(()) };
        let is_timed = self.framing == Framing::Text && !self.waits && window_end(&self.held) > 0;
        let frame = match is_timed {
            true => timeout_at(self.since + WINDOW_WAIT, body.frame()).await.ok(),
            false => Some(body.frame().await),
        };
        let Some(frame) = frame else { return self.pass(window_end(&self.held), output).await };
        let data = match frame.transpose().map_err(Stop::Broken)?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            end => {
                (self.body, self.last) = (None, end.and_then(Result::err).map(Ok));
                self.pass(self.held.len(), output).await?;
                if let Some(gate) = &mut self.gate {
                    output.extend(gate.finish().await?.concat());
                }
                return Ok(());
            }
        };
        if std::mem::take(&mut self.may_be_binary)
            && let Some(what) = opaque_content("", &data)
        {
            self.examiner.not_inspected(what);
            self.gate = None;
        }
        match self.framing {
            _ if self.gate.is_none() => output.extend_from_slice(&data),
            Framing::Text => self.take_text(&data, output).await?,
            _ => self.take_events(&data, output).await?,
        }
        Ok(())
    }

    async fn take_text(&mut self, data: &[u8], output: &mut Vec<u8>) -> Result<(), Stop> {
        if self.held.is_empty() {
            self.since = Instant::now();
        }
        self.held.extend_from_slice(data);
        match self.held.len() >= WINDOW_BYTES {
            true => self.pass(window_end(&self.held), output).await,
            false => Ok(()),
        }
    }

    async fn take_events(&mut self, mut data: &[u8], output: &mut Vec<u8>) -> Result<(), Stop> {
        while let Some(end) = self.ends.find(self.framing, self.held.len(), data) {
            self.held.extend_from_slice(&data[..end]);
            self.pass(self.held.len(), output).await?;
            data = &data[end..];
        }
        self.held.extend_from_slice(data);
        if self.held.len() > limits::WHOLE_BODY_BYTES {
            let reason = "one event of the reply is too large to be checked";
            return Err(Rejection::refused(rule::BODY_TOO_LARGE, reason).into());
        }
        if output.is_empty() && self.framing == Framing::Events && self.since.elapsed() > KEEP_ALIVE
        {
            output.extend_from_slice(b":\n");
        }
        if !output.is_empty() {
            self.since = Instant::now();
        }
        Ok(())
    }

    /// Hands the first `length` bytes that are held to the gate.
    async fn pass(&mut self, length: usize, output: &mut Vec<u8>) -> Result<(), Stop> {
        let Some(gate) = self.gate.as_mut().filter(|_| length > 0) else { return Ok(()) };
        let rest = self.held.split_off(length);
        let part = std::mem::replace(&mut self.held, rest);
        if let Gate::Content(gate) = gate
            && self.framing == Framing::Events
            && !part.starts_with(b"data:")
        {
            output.extend(gate.pass_aside(part).await?);
            return Ok(());
        }
        let payload = match self.framing {
            Framing::Events => {
                let line = part.strip_suffix(b"\n").or(part.strip_suffix(b"\r")).unwrap_or(&part);
                let data = line.strip_prefix(b"data: ").or(line.strip_prefix(b"data:"));
                line.len() - data.map_or(0, <[u8]>::len)..line.len()
            }
            Framing::Json if part.trim_ascii().is_empty() => 0..0,
            _ => 0..part.len(),
        };
        gate.pass(part, payload).await?.iter().for_each(|ready| output.extend_from_slice(ready));
        Ok(())
    }
}

/// A reply of which some has been checked already.
struct Started(Option<Vec<u8>>, Cutting);

impl Pump for Started {
    async fn next(&mut self) -> Pumped {
        match self.0.take() {
            Some(output) => Ok(Some(Frame::data(output.into()))),
            None => self.1.next().await,
        }
    }
}

/// Leaves out a character or a JSON escape that may be unfinished.
fn window_end(held: &[u8]) -> usize {
    let near_end = held.len().saturating_sub(LONGEST_ESCAPE);
    let tail = &held[near_end..];
    if tail.ends_with(b"\n") {
        return held.len();
    }
    let unfinished = tail.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let Some(slash) = tail.iter().position(|byte| *byte == b'\\') else {
        return held.len() - unfinished;
    };
    // Pairs of backslashes are whole escapes, so an odd number before this one takes one more.
    let run = held[..near_end + slash].iter().rev().take_while(|byte| **byte == b'\\').count();
    near_end + slash - run % 2
}

/// Official clients raise it as an API error.
pub fn error_event(api: Api, Rejection { status, rule, reason, remedy, .. }: &Rejection) -> String {
    let advice = remedy.as_ref().map_or(String::new(), |text| format!(". Remedy: {text}"));
    let message = format!("Stockade ({rule}): {reason}{advice}");
    let name = if api == Api::Gemini { "" } else { "event: error\n" };
    format!("{name}data: {}\n\n", api.error_body(status.as_u16(), rule, &message))
}
