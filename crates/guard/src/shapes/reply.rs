//! What a model says in a whole reply, or in one event of a stream.

use std::collections::HashMap;

use super::pieces::Collector;
use super::{Piece, Role, piece_at};
use crate::body::{Json, Value};

#[derive(Debug, Default)]
pub struct ModelReply {
    /// In the order of the body.
    pub pieces: Vec<Piece>,
    pub ends: Ends,
    /// By the start of a piece.
    channels: HashMap<usize, Channel>,
}

/// A text that arrives in deltas. Those of different channels may be interleaved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    /// The choice, content block or output item.
    pub block: u64,
    /// Tells apart the texts of one block, such as its tool calls.
    pub lane: String,
}

/// The blocks that get no further delta after this event.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ends {
    pub all: bool,
    pub blocks: Vec<u64>,
}

impl Ends {
    pub fn includes(&self, channel: &Channel) -> bool {
        self.all || self.blocks.contains(&channel.block)
    }
}

impl ModelReply {
    pub fn read(json: &Json) -> Self {
        let (event, mut collector) = (json.root(), Collector::default());
        collector.content(event, &Role::Assistant.into());
        let mut reply = Self { pieces: collector.pieces, ..Self::default() };
        match event.text_at("type").as_deref() {
            Some(kind) if kind.starts_with("response.") => reply.responses(event, kind),
            Some("message_delta" | "message_stop" | "error") => reply.ends.all = true,
            Some(kind) if kind.starts_with("content_block_") => reply.anthropic(event, kind),
            _ => {
                reply.chat(event);
                reply.gemini(event.get("response").unwrap_or(event));
                reply.ollama(event);
            }
        }
        reply
    }

    /// The piece that holds this byte of the event.
    pub fn piece_at(&self, offset: usize) -> Option<&Piece> {
        piece_at(&self.pieces, offset)
    }

    /// The channel that `piece` continues, if it is a delta and not a whole text.
    pub fn channel_of(&self, piece: &Piece) -> Option<&Channel> {
        self.channels.get(&piece.range.start)
    }

    fn chat(&mut self, event: Value) {
        for choice in event.items_at("choices") {
            let block = choice.number_at("index").unwrap_or_default();
            self.delta(choice.get("text"), block, "text");
            self.ends.blocks.extend(choice.get("finish_reason").filter(is_filled).map(|_| block));
            let Some(delta) = choice.get("delta") else { continue };
            for lane in ["content", "refusal", "reasoning", "reasoning_content"] {
                self.delta(delta.get(lane), block, lane);
            }
            self.delta(at(delta, "function_call", "arguments"), block, "call");
            for call in delta.items_at("tool_calls") {
                let lane = format!("call {}", call.number_at("index").unwrap_or_default());
                let arguments = at(call, "function", "arguments").or(at(call, "custom", "input"));
                self.delta(arguments, block, &lane);
            }
        }
    }

    fn responses(&mut self, event: Value, kind: &str) {
        let block = event.number_at("output_index");
        if !kind.ends_with(".delta") {
            let is_last = [".done", ".completed", ".incomplete", ".failed"]
                .iter()
                .any(|ending| kind.ends_with(ending));
            self.ends.all = is_last && block.is_none();
            return self.ends.blocks.extend(block.filter(|_| is_last));
        }
        let Some(delta) = event.get("delta") else { return };
        if kind.ends_with("audio.delta") {
            return self.recast(delta, Role::Media);
        }
        if kind.contains("_call") {
            self.recast(delta, Role::ToolCall);
        }
        let part = ["content_index", "summary_index", "command_index"];
        let part = part.iter().find_map(|key| event.number_at(key)).unwrap_or_default();
        self.delta(Some(delta), block.unwrap_or_default(), &format!("{kind} {part}"));
    }

    fn anthropic(&mut self, event: Value, kind: &str) {
        let block = event.number_at("index").unwrap_or_default();
        self.ends.blocks.extend((kind == "content_block_stop").then_some(block));
        let Some(delta) = event.get("delta").or(event.get("content_block")) else { return };
        for lane in ["text", "thinking", "partial_json"] {
            self.delta(delta.get(lane), block, lane);
        }
        if let Some(arguments) = delta.get("partial_json") {
            self.recast(arguments, Role::ToolCall);
        }
    }

    fn gemini(&mut self, event: Value) {
        for candidate in event.items_at("candidates") {
            let block = candidate.number_at("index").unwrap_or_default();
            self.gemini_parts(candidate.get("content"), block);
            self.ends.blocks.extend(candidate.get("finishReason").map(|_| block));
        }
        self.gemini_parts(at(event, "serverContent", "modelTurn"), 0);
        self.ends.all |= at(event, "serverContent", "turnComplete").is_some();
    }

    fn gemini_parts(&mut self, content: Option<Value>, block: u64) {
        for part in content.into_iter().flat_map(|content| content.items_at("parts")) {
            let is_thought = part.get("thought").is_some_and(|flag| flag.raw() == "true");
            self.delta(part.get("text"), block, if is_thought { "thought" } else { "text" });
        }
    }

    fn ollama(&mut self, event: Value) {
        if let Some(done) = event.get("done") {
            self.delta(event.get("response").or(at(event, "message", "content")), 0, "text");
            self.ends.all |= done.raw() == "true";
        }
    }

    fn delta(&mut self, text: Option<Value>, block: u64, lane: &str) {
        if let Some(text) = text.filter(is_filled) {
            self.channels.insert(text.range().start, Channel { block, lane: lane.to_owned() });
        }
    }

    /// For a delta whose role only its event's type tells.
    fn recast(&mut self, text: Value, role: Role) {
        let found = self.pieces.binary_search_by_key(&text.range().start, |at| at.range.start);
        if let Ok(index) = found {
            self.pieces[index].role = role;
        }
    }
}

fn at<'a>(value: Value<'a>, outer: &str, inner: &str) -> Option<Value<'a>> {
    value.get(outer)?.get(inner)
}

fn is_filled(value: &Value) -> bool {
    value.is_string() && !value.raw().is_empty()
}
