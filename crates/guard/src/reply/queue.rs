//! Events in order, each held until its texts are settled.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use super::Editor;
use super::lane::{Lane, Slot};
use crate::body::{Edit, Escaping, Json, apply};
use crate::shapes::{Channel, Ends, ModelReply, Role};

/// Past either limit everything is settled as it stands. Text is then late to be edited, never lost.
const MAX_HELD_BYTES: usize = 8 << 20;
const MAX_CHANNELS: usize = 256;
/// What an event costs beside its bytes, so that tiny ones are bounded too.
const EVENT_OVERHEAD_BYTES: usize = 128;
/// Of one text of reasoning. A longer one is shown to the editor cut short.
const MAX_REASONING_BYTES: usize = 1 << 20;

pub struct EventQueue {
    editor: Box<dyn Editor>,
    events: VecDeque<Event>,
    /// The number of the first of `events`.
    first: u64,
    held_bytes: usize,
    lanes: HashMap<Channel, Lane>,
    reasoning: HashMap<Channel, String>,
}

/// How a payload that is not JSON is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Plain {
    /// It is a text of its own.
    Whole,
    /// It continues the last such payload.
    Continues,
    /// The same, in a `data:` line.
    EventData,
}

struct Event {
    bytes: Vec<u8>,
    /// `None` for JSON.
    plain: Option<Plain>,
    edits: BTreeMap<Slot, Vec<Edit>>,
}

impl EventQueue {
    pub fn new(editor: Box<dyn Editor>) -> Self {
        let (events, lanes, reasoning) = Default::default();
        Self { editor, events, first: 0, held_bytes: 0, lanes, reasoning }
    }

    /// Takes a text message of a WebSocket.
    pub fn push_message(&mut self, message: Vec<u8>) {
        let payload = 0..message.len();
        self.push(message, payload, Plain::Whole);
    }

    /// The next event that is ready, edited.
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        if self.lanes.values().any(|lane| lane.first_held() == Some(self.first)) {
            return None;
        }
        let event = self.events.pop_front()?;
        self.first += 1;
        self.held_bytes -= event.bytes.len() + EVENT_OVERHEAD_BYTES;
        Some(event.edited())
    }

    /// Settles every text, so that all events are ready.
    pub fn finish(&mut self) {
        self.end(&Ends { all: true, ..Ends::default() });
    }

    pub(super) fn push(&mut self, bytes: Vec<u8>, payload: Range<usize>, plain: Plain) {
        let event = self.first + self.events.len() as u64;
        self.held_bytes += bytes.len() + EVENT_OVERHEAD_BYTES;
        self.events.push_back(Event { bytes: Vec::new(), plain: None, edits: BTreeMap::new() });

        let text = str::from_utf8(&bytes[payload.clone()]).unwrap_or_default();
        let slot = |range: Range<usize>| Slot {
            event,
            start: payload.start + range.start,
            end: payload.start + range.end,
        };
        let json = (plain != Plain::Continues).then(|| Json::parse(text)).flatten();
        let plain = json.is_none().then_some(plain);
        match (json, plain) {
            (Some(json), _) => self.read_json(&json, slot),
            (_, Some(Plain::EventData)) if text == "[DONE]" => self.finish(),
            (_, Some(Plain::Whole)) => self.take(None, slot(0..text.len()), text),
            _ => {
                let channel = Channel { block: u64::MAX, lane: String::new() };
                self.take(Some(&channel), slot(0..text.len()), text);
            }
        }
        if let Some(last) = self.events.back_mut() {
            (last.bytes, last.plain) = (bytes, plain);
        }
        let is_holding = self.lanes.values().any(|lane| lane.first_held().is_some());
        if is_holding && self.held_bytes > MAX_HELD_BYTES {
            self.finish();
        }
    }

    fn read_json(&mut self, json: &Json, slot: impl Fn(Range<usize>) -> Slot) {
        let reply = ModelReply::read(json);
        for string in json.strings() {
            let piece = reply.piece_at(string.range().start);
            let channel = piece.and_then(|piece| reply.channel_of(piece));
            let text = || string.text().unwrap_or_default();
            match (piece.map(|piece| piece.role), channel) {
                (Some(Role::Media), _) => {}
                (None, _) if !self.editor.edits_structure() => {}
                (Some(Role::Reasoning | Role::Signed), None) => self.editor.saw_reasoning(&text()),
                (Some(Role::Reasoning | Role::Signed), Some(channel)) => {
                    self.make_room(channel);
                    let so_far = self.reasoning.entry(channel.clone()).or_default();
                    if so_far.len() < MAX_REASONING_BYTES {
                        so_far.push_str(&text());
                    }
                }
                _ => self.take(channel, slot(string.range()), &text()),
            }
        }
        self.end(&reply.ends);
    }

    fn take(&mut self, channel: Option<&Channel>, slot: Slot, text: &str) {
        let mut whole = Lane::default();
        let lane = match channel {
            Some(channel) => {
                self.make_room(channel);
                self.lanes.entry(channel.clone()).or_default()
            }
            None => &mut whole,
        };
        lane.push(slot, text);
        lane.settle(&mut *self.editor, channel.is_none(), &mut sink(&mut self.events, self.first));
    }

    fn make_room(&mut self, channel: &Channel) {
        let is_new = !self.lanes.contains_key(channel) && !self.reasoning.contains_key(channel);
        if is_new && self.lanes.len() + self.reasoning.len() >= MAX_CHANNELS {
            self.finish();
        }
    }

    fn end(&mut self, ends: &Ends) {
        for (_, mut lane) in self.lanes.extract_if(|channel, _| ends.includes(channel)) {
            lane.settle(&mut *self.editor, true, &mut sink(&mut self.events, self.first));
        }
        for (_, text) in self.reasoning.extract_if(|channel, _| ends.includes(channel)) {
            self.editor.saw_reasoning(&text);
        }
    }
}

fn sink(events: &mut VecDeque<Event>, first: u64) -> impl FnMut(Slot, Edit) {
    move |slot, edit| {
        events[(slot.event - first) as usize].edits.entry(slot).or_default().push(edit)
    }
}

impl Event {
    fn edited(self) -> Vec<u8> {
        let mut edits = Vec::new();
        for (Slot { start, end, .. }, mut inside) in self.edits {
            match self.plain {
                None => inside = Escaping::Json.lift(&self.bytes[start..end], inside),
                Some(Plain::EventData) => inside
                    .iter_mut()
                    .for_each(|edit| edit.text = edit.text.replace('\n', "\ndata: ")),
                Some(_) => {}
            }
            edits.extend(inside.into_iter().map(|edit| edit.shifted(start)));
        }
        if edits.is_empty() { self.bytes } else { apply(&self.bytes, &edits) }
    }
}
