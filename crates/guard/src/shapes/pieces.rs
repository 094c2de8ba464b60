//! Reads messages and content blocks into pieces.
//!
//! The APIs name things differently but never in conflict, and proxies mix their blocks, so one
//! reader takes them all. A key that it does not know holds text of whoever is speaking.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Piece, Role};
use crate::body::Value;

/// The smallest image takes more base64 than this.
const MIN_MEDIA_BYTES: usize = 48;

#[derive(Default)]
pub(super) struct Collector {
    pub pieces: Vec<Piece>,
    pub turn: usize,
    /// Some image or file is given as a URL, which the provider fetches.
    pub links_media: bool,
    /// By call id.
    tools: HashMap<String, Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Speaker {
    pub role: Role,
    pub tool: Option<Arc<str>>,
}

impl From<Role> for Speaker {
    fn from(role: Role) -> Self {
        Self { role, tool: None }
    }
}

impl Collector {
    /// Text, a message, a block, or a list of these.
    pub fn content(&mut self, value: Value, speaker: &Speaker) {
        self.add(value, speaker);
        value.items().for_each(|item| self.content(item, speaker));
        if value.is_object() {
            self.block(value, speaker.clone());
        }
    }

    /// Takes a string.
    pub fn add(&mut self, value: Value, speaker: &Speaker) {
        if value.is_string() && !value.range().is_empty() {
            let Speaker { role, tool } = speaker.clone();
            self.pieces.push(Piece { role, turn: self.turn, tool, range: value.range() });
        }
    }

    pub fn media_or_text(&mut self, value: Value) {
        self.content(value, &if is_inline_media(value) { Role::Media } else { Role::User }.into());
    }

    /// JSON of a tool's own design, in which no key has a meaning.
    fn data(&mut self, value: Value, speaker: &Speaker) {
        self.add(value, speaker);
        value.items().for_each(|item| self.data(item, speaker));
        for (key, member) in value.members() {
            // A model reads a result's keys too, and whoever wrote the data chose them.
            if speaker.role == Role::ToolResult {
                self.add(key, speaker);
            }
            self.data(member, speaker);
        }
    }

    fn block(&mut self, block: Value, around: Speaker) {
        let kind = block.text_at("type").unwrap_or_default();
        let speaker = self.speaker(block, &kind, around);
        for (key, value) in block.fields() {
            let as_role = |role| Speaker { role, ..speaker.clone() };
            match (&*key, speaker.role) {
                (_, Role::Signed) => self.data(value, &speaker),
                (key, _) if SIGNATURE_KEYS.contains(&key) && value.is_string() => {
                    self.add(value, &as_role(Role::Signed));
                }
                (key, _) if STRUCTURE_KEYS.contains(&key) => {}
                ("input" | "arguments" | "args", Role::ToolCall)
                | ("response" | "json", Role::ToolResult) => self.data(value, &speaker),
                ("tool_calls" | "function_call" | "functionCall" | "toolUse", _) => {
                    self.content(value, &as_role(Role::ToolCall));
                }
                ("functionResponse" | "function_response" | "toolResult", _) => {
                    self.content(value, &as_role(Role::ToolResult));
                }
                (key, Role::Assistant) if REASONING_KEYS.contains(&key) => {
                    self.content(value, &as_role(Role::Reasoning));
                }
                ("images", _) if value.items().all(is_inline_media) => {
                    self.data(value, &as_role(Role::Media));
                }
                (key, _) if MEDIA_KEYS.contains(&key) && is_inline_media(value) => {
                    self.add(value, &as_role(Role::Media));
                }
                (key, _) => {
                    self.links_media |= is_link(&kind, key, value);
                    self.content(value, &speaker);
                }
            }
        }
    }

    fn speaker(&mut self, block: Value, kind: &str, around: Speaker) -> Speaker {
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| kind.ends_with(ending));
        let is_thought = kind.contains("thinking")
            || kind.contains("reasoning")
            || block.get("thought").is_some_and(|flag| flag.raw() == "true");
        let role = match block.text_at("role").as_deref() {
            // What a tool returns cannot promote itself.
            _ if around.role == Role::ToolResult => Role::ToolResult,
            _ if is_thought || around.role == Role::Reasoning => thought_role(block, kind),
            Some("system" | "developer") => Role::System,
            Some("assistant" | "model") => Role::Assistant,
            Some("tool" | "function") => Role::ToolResult,
            Some(_) => Role::User,
            None if ends_in(&["tool_result", "_call_output"]) => Role::ToolResult,
            // An attachment is data, though it comes in the user's message.
            None if matches!(kind, "document" | "search_result") => Role::ToolResult,
            None if ends_in(&["tool_use", "_call"]) => Role::ToolCall,
            None => around.role,
        };
        let tool = match role {
            Role::ToolCall | Role::ToolResult => self.tool(block, role).or(around.tool),
            _ => None,
        };
        Speaker { role, tool }
    }

    /// A call names its tool, and a result mostly names only its call.
    fn tool(&mut self, block: Value, role: Role) -> Option<Arc<str>> {
        let id = CALL_ID_KEYS.iter().find_map(|key| block.text_at(key));
        let name = block.get("function").or(block.get("custom")).unwrap_or(block).text_at("name");
        let name = name.or(block.text_at("tool_name")).map(Arc::<str>::from);
        match (role, id, name) {
            (Role::ToolCall, Some(id), Some(name)) => {
                self.tools.insert(id.into_owned(), name.clone());
                Some(name)
            }
            (_, id, name) => id.and_then(|id| self.tools.get(&*id).cloned()).or(name),
        }
    }
}

fn thought_role(block: Value, kind: &str) -> Role {
    let is_signed = matches!(kind, "redacted_thinking" | "reasoning.encrypted")
        || SIGNATURE_KEYS.iter().any(|key| block.get(key).is_some_and(|at| !at.raw().is_empty()));
    if is_signed { Role::Signed } else { Role::Reasoning }
}

pub(super) fn is_inline_media(value: Value) -> bool {
    let raw = value.raw();
    let in_url = raw.strip_prefix("data:").and_then(|url| Some(url.split_once(";base64,")?.1));
    // A backslash is there when slashes or line breaks are escaped.
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=-_\\".contains(&byte);
    value.is_string()
        && (in_url.is_some() || raw.len() >= MIN_MEDIA_BYTES)
        && in_url.unwrap_or(raw).bytes().all(is_base64)
}

fn is_link(kind: &str, key: &str, value: Value) -> bool {
    let url = match key {
        "image_url" | "file_url" => value.get("url").unwrap_or(value),
        "url" if kind == "url" => value,
        _ => return false,
    };
    url.text().is_some_and(|url| !url.starts_with("data:"))
}

const CALL_ID_KEYS: [&str; 5] = ["call_id", "tool_call_id", "tool_use_id", "toolUseId", "id"];
const SIGNATURE_KEYS: [&str; 5] =
    ["signature", "thoughtSignature", "thought_signature", "encrypted_content", "encrypted_index"];
const REASONING_KEYS: [&str; 6] = [
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "reasoningContent",
    "thinking",
    "thinking_blocks",
];
const MEDIA_KEYS: [&str; 8] =
    ["audio", "b64_json", "bytes", "data", "file_data", "image_url", "result", "url"];
const STRUCTURE_KEYS: [&str; 27] = [
    "cache_control",
    "call_id",
    "detail",
    "file_id",
    "finishReason",
    "finish_reason",
    "format",
    "id",
    "item_id",
    "media_type",
    "mimeType",
    "mime_type",
    "model",
    "modelVersion",
    "name",
    "obfuscation",
    "object",
    "role",
    "service_tier",
    "status",
    "stop_reason",
    "system_fingerprint",
    "toolUseId",
    "tool_call_id",
    "tool_name",
    "tool_use_id",
    "type",
];
