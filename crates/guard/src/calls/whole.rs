//! Calls that come in one piece: in a reply that is not streamed, and in Gemini's and Ollama's events.

use std::ops::AddAssign;

use serde_json::{Value, json};

use super::{Call, Verdicts, end_turn_plainly, responses, text};

/// Under these a reply repeats its request, or streams a call in pieces.
const SKIPPED_KEYS: [&str; 7] =
    ["tools", "tool_choice", "instructions", "metadata", "prompt", "delta", "content_block"];

#[derive(Clone, Copy, Default)]
struct Count {
    denied: usize,
    kept: usize,
}

pub(super) fn sift(json: &mut Value, verdicts: &mut Verdicts) {
    walk(json, verdicts);
    live_calls(json, verdicts);
}

/// The parser has bounded the depth.
fn walk(value: &mut Value, verdicts: &mut Verdicts) -> Count {
    let mut count = Count::default();
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| count += block(item, verdicts)),
        Value::Object(members) => {
            let is_call = |key: &str| key == "tool_calls" || key == "function_call";
            for (key, inner) in members {
                if !SKIPPED_KEYS.contains(&key.as_str()) && !is_call(key) {
                    count += walk(inner, verdicts);
                }
            }
            count += chat_message(value, verdicts);
            if count.denied > 0 && count.kept == 0 {
                end_turn_plainly(value);
            }
        }
        _ => {}
    }
    count
}

/// An item of a list, which may be a call that a text block can stand in for.
fn block(item: &mut Value, verdicts: &mut Verdicts) -> Count {
    let is_part = |key: &&str| item[key].is_object() && item[key].get("arguments").is_none();
    let (call, key) = if item["type"] == "tool_use" {
        (Call::function(text(&item["name"]), &item["input"]), "type")
    } else if let Some(key) = ["functionCall", "function_call"].into_iter().find(is_part) {
        (gemini_call(&item[key]), key)
    } else if item["toolUse"].is_object() {
        (Call::function(text(&item["toolUse"]["name"]), &item["toolUse"]["input"]), "toolUse")
    } else if let Some(call) = responses::call_in(item) {
        (call, "")
    } else {
        return walk(item, verdicts);
    };
    let Some(notice) = verdicts(&call) else { return Count { denied: 0, kept: 1 } };
    match key {
        "type" => *item = json!({ "type": "text", "text": notice }),
        "" => *item = responses::message(item, &notice),
        // A part's signature stays with it.
        _ => {
            item.as_object_mut().map(|part| part.remove(key));
            item["text"] = notice.into();
        }
    }
    Count { denied: 1, kept: 0 }
}

/// Chat completions and Ollama list calls beside the message's text.
fn chat_message(message: &mut Value, verdicts: &mut Verdicts) -> Count {
    let (mut notices, mut kept) = (Vec::new(), 0);
    let mut keeps = |call: Call| {
        let notice = verdicts(&call);
        kept += usize::from(notice.is_none());
        notice.map(|notice| notices.push(notice)).is_none()
    };
    let Some(members) = message.as_object_mut() else { return Count::default() };
    members.retain(|key, value| match (key.as_str(), value) {
        ("tool_calls", Value::Array(calls)) if !calls.is_empty() => {
            calls.retain(|call| keeps(chat_call(call)));
            !calls.is_empty()
        }
        ("tool_calls" | "function_call", call @ Value::Object(_)) => keeps(chat_call(call)),
        _ => true,
    });
    for notice in &notices {
        match &mut message["content"] {
            Value::Array(blocks) => blocks.push(json!({ "type": "text", "text": notice })),
            Value::String(before) if !before.is_empty() => *before += &format!("\n{notice}"),
            content => *content = notice.as_str().into(),
        }
    }
    Count { denied: notices.len(), kept }
}

fn chat_call(call: &Value) -> Call {
    match &call["custom"] {
        custom @ Value::Object(_) if call["function"].is_null() => {
            Call::free_text(text(&custom["name"]), text(&custom["input"]))
        }
        _ => {
            let function = call.get("function").unwrap_or(call);
            let arguments = function.get("arguments").unwrap_or(&function["parameters"]);
            Call::function(text(&function["name"]), arguments)
        }
    }
}

fn gemini_call(call: &Value) -> Call {
    let mut whole = Call::function(text(&call["name"]), &call["args"]);
    if call.get("partialArgs").is_some() || call["willContinue"] == true {
        whole.arguments = None;
    }
    whole
}

/// Gemini's WebSocket has a message for calls alone, which has no place for text beside them.
fn live_calls(json: &mut Value, verdicts: &mut Verdicts) {
    let Some(Value::Array(calls)) = json.pointer_mut("/toolCall/functionCalls") else { return };
    let mut parts = Vec::new();
    calls.retain(|call| {
        verdicts(&gemini_call(call)).map(|notice| parts.push(json!({ "text": notice }))).is_none()
    });
    if calls.is_empty() && !parts.is_empty() {
        *json =
            json!({ "serverContent": { "modelTurn": { "parts": parts }, "turnComplete": true } });
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.denied += other.denied;
        self.kept += other.kept;
    }
}
