//! Cuts a model's reply into whole events, and writes changed ones back in the same form.

use serde_json::Value;

use super::{Unreadable, text};
use crate::reply::{EventEnds, Framing};

/// The largest hold generated images.
const MAX_EVENT_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Event {
    bytes: Vec<u8>,
    is_server_sent: bool,
}

/// A client reads a reply as it asked for it, whatever its label, so the first bytes decide.
pub struct Splitter {
    is_labelled_text: bool,
    /// `Framing::Text` stands for what no client finds calls in, such as sound.
    framing: Option<Framing>,
    ends: EventEnds,
    partial: Vec<u8>,
}

impl Event {
    /// A WebSocket message, or a JSON object.
    pub fn message(bytes: Vec<u8>) -> Self {
        Self { bytes, is_server_sent: false }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Null if it holds no object. JSON that a laxer parser might still read is an error.
    pub(super) fn json(&self) -> Result<Value, Unreadable> {
        let data = if self.is_server_sent { self.field("data").into() } else { self.text() };
        if !data.contains('{') || !(self.is_server_sent || data.trim().starts_with(['{', '['])) {
            return Ok(Value::Null);
        }
        let mut json: Value =
            serde_json::from_str(&data).or(Err(Unreadable("an event is not valid JSON")))?;
        // Anthropic's clients take a missing type from the event's name.
        if self.is_server_sent && json.is_object() && json.get("type").is_none() {
            let name = self.field("event");
            if name.starts_with("content_block_") || name.starts_with("message_") {
                json["type"] = name.into();
            }
        }
        Ok(json)
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_server_sent && self.field("data").starts_with("[DONE]")
    }

    pub(super) fn is_keep_alive(&self, json: &Value) -> bool {
        let is_comment =
            || self.text().split(['\r', '\n']).all(|l| l.is_empty() || l.starts_with(':'));
        let is_ping = json["type"] == "ping" && json.as_object().is_some_and(|all| all.len() == 1);
        self.is_server_sent && (is_ping || (json.is_null() && is_comment()))
    }

    /// `json` in this event's form. If that is what it holds, its very bytes.
    pub(super) fn with(&self, json: Value) -> Vec<u8> {
        match text(&json["type"]) {
            _ if self.json().is_ok_and(|own| own == json) => self.bytes.clone(),
            _ if !self.is_server_sent => json.to_string().into(),
            name if name.is_empty() || name.contains(['\r', '\n']) => {
                format!("data: {json}\n\n").into()
            }
            name => format!("event: {name}\ndata: {json}\n\n").into(),
        }
    }

    fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.bytes))
    }

    fn field(&self, name: &str) -> String {
        let whole = self.text();
        let lines = whole.split(['\r', '\n']);
        let values =
            lines.filter_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(':'));
        values.map(str::trim_start).collect::<Vec<_>>().join("\n")
    }
}

impl Splitter {
    pub fn new(content_type: &str) -> Result<Self, Unreadable> {
        let content_type = content_type.to_ascii_lowercase();
        if ["amazon.eventstream", "proto", "grpc"].iter().any(|kind| content_type.contains(kind)) {
            return Err(Unreadable("it is in a binary form; ask for JSON, or for no stream"));
        }
        let is_labelled_text = Framing::of(&content_type).is_some();
        Ok(Self {
            is_labelled_text,
            framing: None,
            ends: EventEnds::default(),
            partial: Vec::new(),
        })
    }

    /// Whether the reply is server-sent events, as far as is known yet.
    pub fn is_event_stream(&self) -> bool {
        self.framing == Some(Framing::Events)
    }

    /// The events that `chunk` completes, and the bytes that need no check.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(Vec<Event>, Vec<u8>), Unreadable> {
        if self.partial.len() + chunk.len() > MAX_EVENT_BYTES {
            return Err(Unreadable("an event is larger than 64 MiB"));
        }
        let Some(framing) = self.framing else {
            self.partial.extend_from_slice(chunk);
            self.framing = self.sniff()?;
            let start =
                if self.framing.is_some() { std::mem::take(&mut self.partial) } else { vec![] };
            return if start.is_empty() { Ok(Default::default()) } else { self.push(&start) };
        };
        let (mut events, mut rest) = (Vec::new(), chunk);
        if framing == Framing::Text {
            return Ok((events, chunk.to_vec()));
        }
        while let Some(end) = self.ends.find(framing, self.partial.len(), rest) {
            self.partial.extend_from_slice(&rest[..end]);
            rest = &rest[end..];
            // An event ends at an empty line, and a line at `\n`, `\r` or both.
            let ends_in = |ending: &[u8]| self.partial.ends_with(ending);
            let is_whole = [&b"\n\n"[..], b"\r\r", b"\n\r\n"].into_iter().any(ends_in)
                || (ends_in(b"\n\r") && rest.first().is_some_and(|next| *next != b'\n'));
            if framing == Framing::Json || is_whole {
                events.extend(self.finish());
            }
        }
        self.partial.extend_from_slice(rest);
        Ok((events, Vec::new()))
    }

    /// What is left at the end of the reply.
    pub fn finish(&mut self) -> Option<Event> {
        let (bytes, is_server_sent) = (std::mem::take(&mut self.partial), self.is_event_stream());
        (!bytes.is_empty()).then_some(Event { bytes, is_server_sent })
    }

    fn sniff(&self) -> Result<Option<Framing>, Unreadable> {
        let start = self.partial.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.partial);
        let Some(start) = start.trim_ascii_start().get(.."event:".len()) else { return Ok(None) };
        if self.is_labelled_text && start.contains(&0) {
            return Err(Unreadable("it is not UTF-8"));
        }
        let openings: [&[u8]; 5] = [b"data:", b"event:", b"id:", b"retry:", b":"];
        let is_events = openings.iter().any(|opening| start.starts_with(opening));
        Ok(Some(match start[0] {
            b'{' | b'[' => Framing::Json,
            _ if is_events || self.is_labelled_text => Framing::Events,
            _ => Framing::Text,
        }))
    }
}
