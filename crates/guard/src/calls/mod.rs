//! Holds the tool calls in a model's reply until they are judged, and puts text in a denied one's place.
//!
//! Events pass until a call begins. From there all are held to the end of the turn, since calls
//! interleave, and since how a turn ends depends on whether any call is left.

mod anthropic;
mod chat;
mod event;
mod responses;
mod whole;

pub use event::{Event, Splitter};
use serde_json::{Value, json};

/// What an event costs beside its bytes, so that tiny ones are bounded too.
const EVENT_OVERHEAD_BYTES: usize = 64;
/// A stream spends some 300 bytes on each token of a call.
const MAX_HELD_BYTES: usize = 32 << 20;
const MAX_CALLS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub tool: String,
    /// `None` if it cannot be told what a client would run. Free text is under `input`.
    pub arguments: Option<Value>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the model's reply cannot be checked for tool calls: {0}")]
pub struct Unreadable(pub &'static str);

#[derive(Default)]
pub struct Holder {
    held: Vec<Event>,
    held_bytes: usize,
    has_released: bool,
}

/// Events that may go on once their calls are judged.
#[derive(Default)]
pub struct Batch(Vec<Event>);

/// Gives the text that takes a denied call's place.
type Verdicts<'a> = dyn FnMut(&Call) -> Option<String> + 'a;

impl Holder {
    pub fn push(&mut self, event: Event) -> Result<Batch, Unreadable> {
        let json = event.json()?;
        if has_foreign_call(&json) {
            return Err(Unreadable("it streams a call in an unknown form; ask for no stream"));
        }
        let begins_call = [chat::begins_call, anthropic::begins_call, responses::begins_call];
        let is_holding = !self.held.is_empty() || begins_call.iter().any(|begins| begins(&json));
        if !is_holding && self.has_released && json["delta"].get("partial_json").is_some() {
            return Err(Unreadable("a call goes on after the end of its turn"));
        }
        if !is_holding || event.is_keep_alive(&json) {
            return Ok(Batch(vec![event]));
        }
        let is_last = event.is_done() || LAST_EVENTS.contains(&text(&json["type"]));
        self.held_bytes += event.size() + EVENT_OVERHEAD_BYTES;
        self.held.push(event);
        if self.held_bytes > MAX_HELD_BYTES {
            return Err(Unreadable("its calls take more than 32 MiB"));
        }
        Ok(if is_last { self.finish() } else { Batch::default() })
    }

    /// At the end of the reply.
    pub fn finish(&mut self) -> Batch {
        (self.held_bytes, self.has_released) = (0, true);
        Batch(std::mem::take(&mut self.held))
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }
}

impl Batch {
    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// Each different call once, however often the events repeat it.
    pub fn calls(&self) -> Result<Vec<Call>, Unreadable> {
        let mut calls = Vec::new();
        self.sift(&mut |call| {
            if calls.len() <= MAX_CALLS && !calls.contains(call) {
                calls.push(call.clone());
            }
            None
        })?;
        if calls.len() > MAX_CALLS { Err(Unreadable("it has over 256 calls")) } else { Ok(calls) }
    }

    /// The bytes of each event. `denied` pairs calls with the text to put in their place.
    pub fn release(self, denied: &[(Call, String)]) -> Result<Vec<Vec<u8>>, Unreadable> {
        if denied.is_empty() {
            return Ok(self.0.into_iter().map(Event::into_bytes).collect());
        }
        let mut allowed = Vec::new();
        let slots = self.sift(&mut |call| {
            let notice = denied.iter().find(|(own, _)| own == call).map(|(_, notice)| notice);
            if notice.is_none() && !allowed.contains(call) {
                allowed.push(call.clone());
            }
            notice.cloned()
        })?;
        // Events with missing or crossed ids can leave a call standing, or make up another.
        let mut is_clean = true;
        sift(slots.iter().flatten().cloned(), &mut |call| {
            is_clean &= allowed.contains(call);
            None
        });
        if !is_clean {
            return Err(Unreadable("a denied call cannot be taken out of it"));
        }
        let events = self.0.iter().zip(slots);
        Ok(events.flat_map(|(event, slot)| slot.into_iter().map(|json| event.with(json))).collect())
    }

    fn sift(&self, verdicts: &mut Verdicts) -> Result<Vec<Slot>, Unreadable> {
        let events = self.0.iter().map(Event::json).collect::<Result<Vec<_>, _>>()?;
        Ok(sift(events.into_iter(), verdicts))
    }
}

/// What takes each event's place: itself, nothing, or other events.
fn sift(events: impl Iterator<Item = Value>, verdicts: &mut Verdicts) -> Vec<Slot> {
    let mut slots = Vec::from_iter(events.map(|json| vec![json]));
    for json in slots.iter_mut().flatten().filter(|json| !responses::is_event(json)) {
        whole::sift(json, verdicts);
    }
    chat::sift(&mut slots, verdicts);
    anthropic::sift(&mut slots, verdicts);
    responses::sift(&mut slots, verdicts);
    slots
}

type Slot = Vec<Value>;

const LAST_EVENTS: [&str; 6] = [
    "message_stop",
    "response.completed",
    "response.done",
    "response.incomplete",
    "response.failed",
    "error",
];

impl Call {
    /// `arguments` is JSON, or JSON in a string. Lenient clients mend broken JSON, each in its own way.
    fn function(tool: &str, arguments: &Value) -> Self {
        let arguments = match arguments {
            Value::Null => Some(json!({})),
            Value::String(text) if text.trim().is_empty() => Some(json!({})),
            Value::String(text) => serde_json::from_str(text).ok(),
            other => Some(other.clone()),
        };
        // Some providers wrap the arguments in a string once more.
        let arguments = arguments.and_then(|parsed| match parsed {
            Value::String(text) => serde_json::from_str(&text).ok(),
            other => Some(other),
        });
        let arguments = arguments.filter(|parsed: &Value| parsed.is_object() && !tool.is_empty());
        Self { tool: tool.to_owned(), arguments }
    }

    fn free_text(tool: &str, input: &str) -> Self {
        Self::function(tool, &json!({ "input": input }))
    }
}

/// As Cohere's chat and Gemini's interactions stream them. No notice has a place in such a stream.
fn has_foreign_call(json: &Value) -> bool {
    let listed = &json["delta"]["message"]["tool_calls"];
    listed.is_object()
        || !items(listed).is_empty()
        || ["delta", "step", "content"].iter().any(|key| json[key]["type"] == "function_call")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn items_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut [Value] {
    object.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Asks about every version, so that each is on record.
fn notice_for(versions: &[Call], verdicts: &mut Verdicts) -> Option<String> {
    versions.iter().filter_map(verdicts).reduce(|first, _| first)
}

/// A client that is told to wait for calls, and gets none, fails or loops.
fn end_turn_plainly(object: &mut Value) {
    for (key, plain) in
        [("finish_reason", "stop"), ("stop_reason", "end_turn"), ("stopReason", "end_turn")]
    {
        if ["tool_calls", "function_call", "tool_use"].contains(&text(&object[key])) {
            object[key] = plain.into();
        }
    }
}
