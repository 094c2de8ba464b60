//! Who says what in a model request.

use std::collections::BTreeSet;

use super::pieces::{Collector, Speaker};
use super::{Piece, Role, piece_at, provider_tools};
use crate::body::{Edit, Json, Value};

#[derive(Debug, Default)]
pub struct ModelRequest {
    /// In the order of the body.
    pub pieces: Vec<Piece>,
    /// The tools that it asks the provider itself to run, which get round the allow list.
    pub provider_tools: BTreeSet<&'static str>,
}

impl ModelRequest {
    pub fn read(json: &Json) -> Self {
        let (mut collector, mut provider_tools) = (Collector::default(), BTreeSet::new());
        json.roots().for_each(|root| read_fields(root, &mut collector, &mut provider_tools));
        provider_tools.extend(collector.links_media.then_some(provider_tools::WEB_FETCH));
        Self { pieces: collector.pieces, provider_tools }
    }

    /// Its shape once placeholders are in. `None` if an edit lies outside the pieces, where it
    /// might change who speaks. `edits` are in order.
    pub fn redacted(&self, edits: &[Edit]) -> Option<Self> {
        let (mut pieces, mut edits) = (self.pieces.clone(), edits.iter().peekable());
        let (mut added, mut removed) = (0, 0);
        for Piece { range, .. } in &mut pieces {
            let start = range.start + added - removed;
            while let Some(edit) = edits.next_if(|edit| edit.range.start < range.end) {
                if edit.range.start < range.start || edit.range.end > range.end {
                    return None;
                }
                (added, removed) = (added + edit.text.len(), removed + edit.range.len());
            }
            *range = start..range.end + added - removed;
        }
        edits.next().is_none().then(|| Self { pieces, provider_tools: self.provider_tools.clone() })
    }

    /// The piece that holds this byte of the body.
    pub fn piece_at(&self, offset: usize) -> Option<&Piece> {
        piece_at(&self.pieces, offset)
    }
}

fn read_fields(request: Value, collector: &mut Collector, tools: &mut BTreeSet<&'static str>) {
    for (key, value) in request.fields() {
        tools.extend(provider_tools::switched_on_by(&key, value));
        match &*key {
            "system" | "instructions" | "systemInstruction" | "system_instruction" => {
                let turn = std::mem::take(&mut collector.turn);
                // Gemini clients label system text with the role `user`.
                collector.content(value.get("parts").unwrap_or(value), &Role::System.into());
                collector.turn = turn;
            }
            "messages" | "input" | "contents" | "content" | "prompt" | "suffix" | "item"
            | "turns" | "images" | "audio" | "realtimeInput" => {
                for message in one_or_many(value) {
                    collector.turn += 1;
                    match &*key {
                        "images" | "audio" => collector.media_or_text(message),
                        _ => collector.content(message, &Role::User.into()),
                    }
                }
            }
            "tools" | "functions" | "toolConfig" => {
                let turn = std::mem::take(&mut collector.turn);
                descriptions(value, &Role::ToolDescription.into(), collector);
                collector.turn = turn;
            }
            // Batches, and the events of a WebSocket, wrap a request.
            "request" | "requests" | "params" | "session" | "response" | "setup"
            | "clientContent" => {
                one_or_many(value).for_each(|inner| read_fields(inner, collector, tools));
            }
            _ => {}
        }
    }
}

fn descriptions(value: Value, around: &Speaker, collector: &mut Collector) {
    let tool = around.tool.clone().or_else(|| value.text_at("name").map(Into::into));
    let speaker = Speaker { tool, ..around.clone() };
    value.items().for_each(|item| descriptions(item, &speaker, collector));
    for (key, inner) in value.fields() {
        if key == "description" {
            collector.add(inner, &speaker);
        }
        descriptions(inner, &speaker, collector);
    }
}

fn one_or_many(value: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    value.items().chain((!value.is_array()).then_some(value))
}
