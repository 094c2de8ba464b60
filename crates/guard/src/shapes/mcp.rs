//! Reads an MCP server's message, which its client will put into a model request.
//!
//! Clients differ in what they show the model, so every string is content unless it is plainly not.

use super::pieces::{Collector, Speaker, is_inline_media};
use super::{ModelRequest, Piece, Role};
use crate::body::Value;

/// A key or a label of up to this length, with no spaces, has no room for an instruction.
const MAX_WORD_BYTES: usize = 24;
const LABEL_KEYS: [&str; 7] =
    ["jsonrpc", "method", "type", "mimeType", "resultType", "role", "level"];
/// Of a result or of parameters. The client sends them back, or matches them, and never shows them.
const HANDLE_KEYS: [&str; 4] = ["progressToken", "requestId", "nextCursor", "requestState"];

impl ModelRequest {
    /// `role` is that of the message's content, and `tool` the one that it answers for.
    pub fn from_mcp(message: Value, role: Role, tool: Option<&str>) -> Self {
        let (mut collector, speaker) =
            (Collector::default(), Speaker { role, tool: tool.map(Into::into) });
        for (key, member) in message.members() {
            match key.text().as_deref() {
                Some("id") => handle(member, &mut collector),
                key => read(member, key.unwrap_or_default(), 1, &speaker, &mut collector),
            }
        }
        Self { pieces: collector.pieces, ..Self::default() }
    }
}

fn read(value: Value, key: &str, depth: usize, speaker: &Speaker, collector: &mut Collector) {
    let is_description = speaker.role == Role::ToolDescription;
    if depth == 2 && HANDLE_KEYS.contains(&key) && !value.is_object() && !value.is_array() {
        return handle(value, collector);
    }
    if value.is_string() {
        if !(is_word(value) && (is_description || LABEL_KEYS.contains(&key))) {
            collector.add(value, speaker);
        }
        return;
    }
    for item in value.items() {
        let listed = item.text_at("name").filter(|_| is_description && depth == 2);
        let tool = listed.map(Into::into).or_else(|| speaker.tool.clone());
        read(item, key, depth + 1, &Speaker { tool, ..*speaker }, collector);
    }
    for (key, member) in value.members() {
        if !is_word(key) {
            collector.add(key, speaker);
        }
        let key = key.text().unwrap_or_default();
        let holds_media = match &*key {
            "data" => matches!(value.text_at("type").as_deref(), Some("image" | "audio")),
            "blob" => value.get("uri").is_some(),
            _ => false,
        };
        if holds_media && !member.raw().contains(' ') && is_inline_media(member) {
            collector.add(member, &Role::Media.into());
        } else {
            read(member, &key, depth + 1, speaker, collector);
        }
    }
}

fn handle(value: Value, collector: &mut Collector) {
    collector.pieces.push(Piece { role: Role::Signed, turn: 0, tool: None, range: value.range() });
}

fn is_word(string: Value) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    string.raw().len() <= MAX_WORD_BYTES && string.raw().bytes().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::body::Json;

    #[test]
    fn keys_and_defaults_of_a_schema_are_content_and_handles_are_fixed() {
        let text = r#"{"id": 7, "result": {"nextCursor": "c", "tools": [{"name": "add",
            "inputSchema": {"type": "object", "properties": {"say this": {"default": "a b"}}}}]}}"#;
        let json = Json::parse(text).unwrap();
        let pieces = ModelRequest::from_mcp(json.root(), Role::ToolDescription, None).pieces;
        let found: Vec<_> = pieces
            .iter()
            .map(|at| (&text[at.range.clone()], at.role, at.tool.as_deref()))
            .collect();
        let described = |text| (text, Role::ToolDescription, Some("add"));
        let fixed = |text| (text, Role::Signed, None);
        assert_eq!(found, [fixed("7"), fixed("c"), described("say this"), described("a b")]);
    }
}
