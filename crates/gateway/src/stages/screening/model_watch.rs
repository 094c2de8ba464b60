//! Gathers a model's tool calls, code blocks and sentences from its events. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use stockade_guard::body::{Json, Value};
use stockade_guard::shapes::{Channel, ModelReply, Role};

/// Past it, all that is open is checked as it stands.
const MAX_OPEN_TEXTS: usize = 256;
/// Prose with no end of a sentence is checked after this much.
const MAX_UNCHECKED_PROSE_BYTES: usize = 400;
const ARGUMENT_KEYS: [&str; 4] = ["input", "arguments", "args", "action"];
const TEXT_KEYS: [&str; 4] = ["text", "content", "response", "completion"];
/// Under these a reply repeats its request.
const ECHO_KEYS: [&str; 4] = ["instructions", "tools", "prompt", "metadata"];

/// Something that is complete enough to check.
#[derive(Debug, PartialEq, Eq)]
pub enum Said {
    Call {
        tool: Option<Arc<str>>,
        arguments: String,
    },
    /// Text that may hold code blocks.
    Code(String),
    Prose(String),
}

#[derive(Default)]
pub struct ModelWatch {
    open: HashMap<Channel, Open>,
    /// A stream names a tool before its arguments: by the call's lane, or else by its block.
    tools: HashMap<String, Arc<str>>,
    /// Whole texts then only repeat what came in deltas.
    streams_text: bool,
}

#[derive(Default)]
struct Open {
    is_call: bool,
    text: String,
    line_start: usize,
    /// Where the open code block starts, and its fence.
    fence: Option<(usize, String)>,
    sentence_start: usize,
    prose_checked: usize,
}

impl ModelWatch {
    pub fn take(&mut self, event: &str) -> Vec<Said> {
        let Some(json) = Json::parse(event) else {
            return if event == "[DONE]" { self.finish() } else { Vec::new() };
        };
        let (reply, mut said) = (ModelReply::read(&json), Vec::new());
        self.learn_tools(json.root());
        for piece in &reply.pieces {
            let Some(channel) = reply.channel_of(piece) else { continue };
            if matches!(piece.role, Role::Assistant | Role::ToolCall) {
                let open = self.open.entry(channel.clone()).or_default();
                open.is_call |= piece.role == Role::ToolCall;
                self.streams_text |= !open.is_call;
                open.extend(&piece.text(event.as_bytes()), &mut said);
            }
        }
        self.whole(json.root(), &reply, &mut said);
        let is_full = self.open.len() > MAX_OPEN_TEXTS;
        said.extend(self.close(|channel| is_full || reply.ends.includes(channel)));
        said
    }

    pub fn finish(&mut self) -> Vec<Said> {
        self.close(|_| true)
    }

    pub fn is_in_code(&self) -> bool {
        self.open.values().any(|open| open.is_call || open.fence.is_some())
    }

    pub fn has_unchecked_prose(&self) -> bool {
        self.open.values().any(|open| !open.is_call && open.prose_checked < open.text.len())
    }

    pub fn open_bytes(&self) -> usize {
        self.open.values().map(|open| open.text.len()).sum()
    }

    fn close(&mut self, ends: impl Fn(&Channel) -> bool) -> Vec<Said> {
        let mut said = Vec::new();
        for (Channel { block, lane }, open) in self.open.extract_if(|channel, _| ends(channel)) {
            if open.is_call {
                let tool = self.tools.get(&lane).or(self.tools.get(&block.to_string())).cloned();
                said.push(Said::Call { tool, arguments: open.text });
                continue;
            }
            if open.prose_checked < open.text.len() {
                said.push(Said::Prose(open.text[open.sentence_start..].to_owned()));
            }
            said.push(Said::Code(open.text));
        }
        said
    }

    fn learn_tools(&mut self, event: Value) {
        let block = event.number_at("index").or(event.number_at("output_index"));
        let item = event.get("content_block").or(event.get("item"));
        let deltas = event.items_at("choices").filter_map(|choice| choice.get("delta"));
        let calls = deltas.flat_map(|delta| delta.items_at("tool_calls")).filter_map(|call| {
            let lane = format!("call {}", call.number_at("index").unwrap_or_default());
            Some((lane, call.get("function").or(call.get("custom"))?))
        });
        for (key, named) in block.map(|block| block.to_string()).zip(item).into_iter().chain(calls)
        {
            let name =
                named.text_at("name").filter(|name| (1..=MAX_OPEN_TEXTS).contains(&name.len()));
            if let Some(name) = name.filter(|_| self.tools.len() < MAX_OPEN_TEXTS) {
                self.tools.insert(key, name.into());
            }
        }
    }

    /// Finds the calls and texts that come in one piece.
    fn whole(&self, value: Value, reply: &ModelReply, said: &mut Vec<Said>) {
        value.items().for_each(|item| self.whole(item, reply, said));
        for (key, inner) in value.fields().filter(|(key, _)| !ECHO_KEYS.contains(&&**key)) {
            let range = inner.range();
            let first = reply.pieces.partition_point(|piece| piece.range.start < range.start);
            let Some(piece) = reply.pieces.get(first).filter(|piece| piece.range.end <= range.end)
            else {
                continue;
            };
            let text = || inner.text().map_or_else(|| inner.raw().to_owned(), Into::into);
            match (piece.role, reply.channel_of(piece)) {
                (Role::ToolCall, None) if ARGUMENT_KEYS.contains(&&*key) => {
                    said.push(Said::Call { tool: piece.tool.clone(), arguments: text() });
                }
                (Role::Assistant, None) if inner.is_string() && TEXT_KEYS.contains(&&*key) => {
                    said.push(Said::Code(text()));
                    said.extend((!self.streams_text).then(|| Said::Prose(text())));
                }
                _ => self.whole(inner, reply, said),
            }
        }
    }
}

impl Open {
    fn extend(&mut self, delta: &str, said: &mut Vec<Said>) {
        let before = self.text.len();
        self.text.push_str(delta);
        if self.is_call {
            return;
        }
        for (at, _) in delta.match_indices('\n') {
            self.end_line(before + at + 1, said);
        }
        let stop = delta.rfind(['.', '!', '?', '\n']).map(|at| before + at + 1);
        if stop.is_some() || self.text.len() - self.prose_checked >= MAX_UNCHECKED_PROSE_BYTES {
            said.push(Said::Prose(self.text[self.sentence_start..].to_owned()));
            self.sentence_start = stop.unwrap_or(self.prose_checked);
            self.prose_checked = self.text.len();
        }
    }

    fn end_line(&mut self, end: usize, said: &mut Vec<Said>) {
        let start = std::mem::replace(&mut self.line_start, end);
        let is_margin = |c: char| c.is_ascii_digit() || " \t>-*.".contains(c);
        let line = self.text[start..end].trim_start_matches(is_margin);
        match &self.fence {
            Some((opening, fence)) if line.starts_with(fence.as_str()) => {
                said.push(Said::Code(self.text[*opening..end].to_owned()));
                self.fence = None;
            }
            None if line.starts_with("```") || line.starts_with("~~~") => {
                let length = line.len() - line.trim_start_matches(['`', '~']).len();
                self.fence = Some((start, line[..length].to_owned()));
            }
            _ => {}
        }
    }
}
