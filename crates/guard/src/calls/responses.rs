//! Calls in the events of OpenAI's Responses and Realtime APIs, which repeat each call several times.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Call, Slot, Verdicts, items, items_mut, notice_for, text};

/// The provider runs these itself, so they have run by the time that a reply tells of them.
const HOSTED: [&str; 5] = [
    "web_search_call",
    "file_search_call",
    "image_generation_call",
    "code_interpreter_call",
    "mcp_call",
];
/// Where built-in tools that the client runs have their arguments.
const ACTION_KEYS: [&str; 3] = ["action", "actions", "operation"];

/// All that the events say of one call.
#[derive(Default)]
struct Tracked {
    /// As it was announced.
    item: Value,
    deltas: String,
    versions: Vec<Call>,
}

/// Finds a call by its place in the output, or else by one of its ids.
#[derive(Default)]
struct Calls {
    tracked: Vec<Tracked>,
    by_name: HashMap<String, usize>,
}

pub(super) fn is_event(json: &Value) -> bool {
    ["response.", "conversation."].iter().any(|family| text(&json["type"]).starts_with(family))
}

pub(super) fn begins_call(json: &Value) -> bool {
    text(&json["type"]).starts_with("response.") && (is_call(&json["item"]) || is_piece(json))
}

pub(super) fn call_in(item: &Value) -> Option<Call> {
    let kind = Some(text(&item["type"])).filter(|_| is_call(item))?;
    let tool = item["name"].as_str().unwrap_or(kind.trim_end_matches("_call"));
    Some(match ACTION_KEYS.iter().find(|key| !item[key].is_null()) {
        _ if kind == "custom_tool_call" => Call::free_text(tool, text(&item["input"])),
        Some(key) if item["arguments"].is_null() => match &item[key] {
            action @ Value::Object(_) => Call::function(tool, action),
            other => Call::function(tool, &json!({ *key: other })),
        },
        _ => Call::function(tool, &item["arguments"]),
    })
}

/// The output item that stands in for the call `item`.
pub(super) fn message(item: &Value, notice: &str) -> Value {
    let id = item["call_id"].as_str().unwrap_or(text(&item["id"]));
    json!({
        "type": "message",
        "id": format!("msg_{}", id.split_once('_').map_or(id, |(_, rest)| rest)),
        "role": "assistant",
        "status": "completed",
        "content": [{ "type": "output_text", "text": notice, "annotations": [] }],
    })
}

pub(super) fn sift(slots: &mut [Slot], verdicts: &mut Verdicts) {
    let mut calls = Calls::default();
    slots.iter().flatten().filter(|event| is_event(event)).for_each(|event| calls.take(event));
    let notices = calls.tracked.iter().map(|call| notice_for(&call.all_versions(), verdicts));
    let notices: Vec<_> = notices.collect();
    if notices.iter().all(Option::is_none) {
        return;
    }
    let stand_in = |at: usize| Some((at, message(&calls.tracked[at].item, notices[at].as_ref()?)));
    let first_number = slots.iter().flatten().find_map(|event| event["sequence_number"].as_u64());
    let mut is_told = vec![false; notices.len()];
    for slot in slots.iter_mut() {
        let Some(event) = slot.first_mut().filter(|event| is_event(event)) else { continue };
        for item in event.get_mut("response").map_or(&mut [][..], |all| items_mut(all, "output")) {
            let denied =
                calls.find(&Value::Null, item).filter(|_| is_call(item)).and_then(stand_in);
            denied.into_iter().for_each(|(_, message)| *item = message);
        }
        let Some((at, message)) = calls.find(event, &event["item"]).and_then(stand_in) else {
            continue;
        };
        if text(&event["type"]).starts_with("conversation.") {
            event["item"] = message;
        } else if std::mem::replace(&mut is_told[at], true) {
            slot.clear();
        } else {
            *slot = message_events(event, &message);
        }
    }
    let numbered = slots.iter_mut().flatten().filter(|event| is_event(event));
    for (event, number) in numbered.zip(first_number.into_iter().flat_map(|first| first..u64::MAX))
    {
        event["sequence_number"] = number.into();
    }
}

fn is_call(item: &Value) -> bool {
    let kind = text(&item["type"]);
    (kind.ends_with("_call") && !HOSTED.contains(&kind)) || kind == "mcp_approval_request"
}

fn is_piece(event: &Value) -> bool {
    let families = ["response.function_call_arguments.", "response.custom_tool_call_input."];
    families.iter().any(|family| text(&event["type"]).starts_with(family))
}

/// All that a client expects to hear of a message, in the place of the event `first`.
fn message_events(first: &Value, message: &Value) -> Slot {
    let part = &message["content"][0];
    let (mut begun, mut empty) = (message.clone(), part.clone());
    (begun["status"], begun["content"]) = ("in_progress".into(), json!([]));
    empty["text"] = "".into();
    let events = [
        ("output_item.added", "item", &begun),
        ("content_part.added", "part", &empty),
        ("output_text.delta", "delta", &part["text"]),
        ("output_text.done", "text", &part["text"]),
        ("content_part.done", "part", part),
        ("output_item.done", "item", message),
    ];
    let events = events.into_iter().map(|(kind, key, value)| {
        let mut event = json!({ "type": format!("response.{kind}"), key: value });
        for shared in ["output_index", "response_id", "event_id"] {
            first.get(shared).into_iter().for_each(|value| event[shared] = value.clone());
        }
        if key != "item" {
            (event["item_id"], event["content_index"]) = (message["id"].clone(), 0.into());
        }
        if kind.starts_with("output_text") {
            event["logprobs"] = json!([]);
        }
        event
    });
    events.collect()
}

impl Calls {
    fn take(&mut self, event: &Value) {
        let (kind, item) = (text(&event["type"]), &event["item"]);
        if is_call(item) {
            let is_announcement = kind.ends_with(".added") || kind.ends_with(".created");
            let call = self.track(event, item);
            call.versions.extend(call_in(item).filter(|_| !is_announcement));
        } else if is_piece(event) {
            let call = self.track(event, item);
            call.deltas += text(&event["delta"]);
            if kind.ends_with(".done") {
                let whole = event.get("arguments").unwrap_or(&event["input"]);
                call.versions.push(call.with(event["name"].as_str(), text(whole)));
            }
        }
        for item in items(&event["response"]["output"]).iter().filter(|item| is_call(item)) {
            self.track(&Value::Null, item).versions.extend(call_in(item));
        }
    }

    fn track(&mut self, event: &Value, item: &Value) -> &mut Tracked {
        let at = self.find(event, item).unwrap_or(self.tracked.len());
        if at == self.tracked.len() {
            self.tracked.push(Tracked { item: item.clone(), ..Tracked::default() });
        }
        self.by_name.extend(names(event, item).map(|name| (name, at)));
        &mut self.tracked[at]
    }

    fn find(&self, event: &Value, item: &Value) -> Option<usize> {
        // A tool's output has its call's id too.
        let is_other = item.is_object() && !is_call(item);
        names(event, item).filter(|_| !is_other).find_map(|name| self.by_name.get(&name).copied())
    }
}

fn names(event: &Value, item: &Value) -> impl Iterator<Item = String> + use<> {
    let all = [&event["output_index"], &event["item_id"], &item["id"], &item["call_id"]];
    all.map(|name| (!name.is_null()).then(|| name.to_string())).into_iter().flatten()
}

impl Tracked {
    fn with(&self, tool: Option<&str>, arguments: &str) -> Call {
        let tool = tool.filter(|name| !name.is_empty()).unwrap_or(text(&self.item["name"]));
        match self.item["type"] == "custom_tool_call" {
            true => Call::free_text(tool, arguments),
            false => Call::function(tool, &arguments.into()),
        }
    }

    /// A client may act on any of them.
    fn all_versions(&self) -> Vec<Call> {
        let announced = text(self.item.get("arguments").unwrap_or(&self.item["input"]));
        let mut versions = self.versions.clone();
        if !self.deltas.is_empty() {
            versions.push(self.with(None, &format!("{announced}{}", self.deltas)));
        } else if versions.is_empty() || !announced.is_empty() {
            versions.extend(call_in(&self.item));
        }
        versions
    }
}
