//! A whole reply as server-sent events, for an agent that asked for a stream.

use serde_json::{Value, json};

use super::wire::{Api, items};

/// `reply` is one that [`Api::read_reply`] has accepted.
pub(crate) fn events(api: Api, reply: &Value) -> String {
    match api {
        Api::OpenAi => {
            let each = chunks(reply).map(|chunk| format!("data: {chunk}\n\n"));
            each.concat() + "data: [DONE]\n\n"
        }
        Api::Anthropic => {
            let event = |one: &Value| {
                format!("event: {}\ndata: {one}\n\n", crate::json::plain(&one["type"]))
            };
            message_events(reply).iter().map(event).collect()
        }
    }
}

fn chunks(reply: &Value) -> [Value; 2] {
    let choice = &reply["choices"][0];
    let mut delta = choice["message"].clone();
    let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for (index, call) in calls.filter_map(Value::as_object_mut).enumerate() {
        call.insert("index".into(), index.into());
    }
    let chunk = |delta: Value, reason: &Value, usage: &Value| {
        json!({
            "id": reply["id"],
            "object": "chat.completion.chunk",
            "created": reply["created"],
            "model": reply["model"],
            "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }],
            "usage": usage,
        })
    };
    [
        chunk(delta, &Value::Null, &Value::Null),
        chunk(json!({}), &choice["finish_reason"], &reply["usage"]),
    ]
}

fn message_events(reply: &Value) -> Vec<Value> {
    let mut message = reply.clone();
    (message["content"], message["stop_reason"]) = (json!([]), Value::Null);
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, block) in items(&reply["content"]).enumerate() {
        let mut start = block.clone();
        let mut delta = |field: &str| {
            start[field] = "".into();
            json!({ "type": format!("{field}_delta"), field: block[field] })
        };
        let deltas = match block["type"].as_str() {
            Some("text") => vec![delta("text")],
            Some("thinking") => vec![delta("thinking"), delta("signature")],
            Some("tool_use") => {
                start["input"] = json!({});
                vec![
                    json!({ "type": "input_json_delta", "partial_json": block["input"].to_string() }),
                ]
            }
            _ => Vec::new(),
        };
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        let wrap = |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
        events.extend(deltas.into_iter().map(wrap));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let end =
        json!({ "stop_reason": reply["stop_reason"], "stop_sequence": reply["stop_sequence"] });
    events.push(json!({ "type": "message_delta", "delta": end, "usage": reply["usage"] }));
    events.push(json!({ "type": "message_stop" }));
    events
}
