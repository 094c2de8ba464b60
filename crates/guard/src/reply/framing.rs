//! Cuts the bytes of a reply into events.

use super::queue::Plain;
use super::{Editor, EventQueue};
use crate::body::media_type;

/// One line of an event stream, or one JSON object. The largest hold generated images.
const MAX_EVENT_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("one event of the reply is larger than {MAX_EVENT_BYTES} bytes")]
pub struct TooLong;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events.
    Events,
    /// One object, or several: in an array, as Gemini streams them, or one a line.
    Json,
    Text,
}

impl Framing {
    /// `None` for a reply that is not text.
    pub fn of(content_type: &str) -> Option<Self> {
        match &*media_type(content_type) {
            "text/event-stream" => Some(Self::Events),
            media if media.contains("json") => Some(Self::Json),
            media if media.is_empty() || media.starts_with("text/") => Some(Self::Text),
            _ => None,
        }
    }
}

pub struct ReplyStream {
    framing: Framing,
    queue: EventQueue,
    /// The event that is arriving.
    partial: Vec<u8>,
    ends: EventEnds,
}

/// Finds where the events of a reply end, as its bytes arrive.
#[derive(Default)]
pub struct EventEnds {
    braces: usize,
    in_string: bool,
    in_escape: bool,
}

impl EventEnds {
    /// How much of `chunk` completes the event of which `held` bytes came before it.
    pub fn find(&mut self, framing: Framing, held: usize, chunk: &[u8]) -> Option<usize> {
        match framing {
            Framing::Events => memchr::memchr2(b'\n', b'\r', chunk).map(|at| at + 1),
            Framing::Json => self.end_of_json(held, chunk),
            Framing::Text => Some(chunk.len()),
        }
    }

    /// An event ends after an outermost object, and what lies between two ends before the next.
    fn end_of_json(&mut self, held: usize, chunk: &[u8]) -> Option<usize> {
        for (at, byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.in_escape => self.in_escape = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.in_escape = *byte == b'\\',
                b'{' if self.braces == 0 && at + held > 0 => return Some(at),
                b'{' => self.braces += 1,
                b'}' if self.braces > 1 => self.braces -= 1,
                b'}' | b'\n' if *byte == b'}' || self.braces == 0 => {
                    self.braces = 0;
                    return Some(at + 1);
                }
                _ => {}
            }
        }
        None
    }
}

impl ReplyStream {
    pub fn new(framing: Framing, editor: Box<dyn Editor>) -> Self {
        let (queue, partial) = (EventQueue::new(editor), Vec::new());
        Self { framing, queue, partial, ends: EventEnds::default() }
    }

    /// Returns what is ready to pass on, which may be nothing.
    pub fn push(&mut self, mut chunk: &[u8]) -> Result<Vec<u8>, TooLong> {
        let mut output = Vec::with_capacity(chunk.len());
        while !chunk.is_empty() {
            let end = self.ends.find(self.framing, self.partial.len(), chunk);
            let (taken, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            self.partial.extend_from_slice(taken);
            chunk = rest;
            if self.partial.len() > MAX_EVENT_BYTES {
                return Err(TooLong);
            }
            if end.is_some() {
                self.take_event();
                self.drain(&mut output);
            }
        }
        Ok(output)
    }

    /// How much of an unfinished event is held.
    pub fn pending_bytes(&self) -> usize {
        self.partial.len()
    }

    /// Returns all that was held.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        self.take_event();
        self.queue.finish();
        self.drain(&mut output);
        output.append(&mut self.partial);
        output
    }

    fn take_event(&mut self) {
        let bytes = std::mem::take(&mut self.partial);
        match self.framing {
            Framing::Json => self.queue.push_message(bytes),
            Framing::Events => {
                let line = bytes.strip_suffix(b"\n").or(bytes.strip_suffix(b"\r"));
                let line = line.unwrap_or(&bytes);
                let data = line.strip_prefix(b"data: ").or(line.strip_prefix(b"data:"));
                let payload = line.len() - data.map_or(0, <[u8]>::len)..line.len();
                self.queue.push(bytes, payload, Plain::EventData);
            }
            Framing::Text => self.take_text(&bytes),
        }
    }

    /// A character that is cut in two waits for its end.
    fn take_text(&mut self, bytes: &[u8]) {
        let mut runs = bytes.utf8_chunks().peekable();
        while let Some(run) = runs.next() {
            let mut event = run.valid().as_bytes().to_vec();
            let payload = 0..event.len();
            let rest = if runs.peek().is_some() { &mut event } else { &mut self.partial };
            rest.extend_from_slice(run.invalid());
            self.queue.push(event, payload, Plain::Continues);
        }
    }

    fn drain(&mut self, output: &mut Vec<u8>) {
        while let Some(event) = self.queue.pop() {
            output.extend_from_slice(&event);
        }
    }
}
