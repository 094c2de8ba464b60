//! Calls in a stream of chat completion chunks.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Call, Slot, Verdicts, end_turn_plainly, items, items_mut, notice_for, text};

/// The choice, and the call's index in it. `None` is the older, single `function_call`.
type Key = (u64, Option<u64>);

#[derive(Default)]
struct Gathered {
    id: String,
    name: String,
    arguments: String,
    is_custom: bool,
}

pub(super) fn begins_call(json: &Value) -> bool {
    items(&json["choices"]).iter().any(|choice| !pieces(choice).is_empty())
}

pub(super) fn sift(slots: &mut [Slot], verdicts: &mut Verdicts) {
    // Some providers give every call the same index, and tell them apart by id.
    let mut gathered = BTreeMap::<Key, Vec<Gathered>>::new();
    let choices = slots.iter().flatten().flat_map(|chunk| items(&chunk["choices"]));
    for (key, piece) in choices.flat_map(pieces) {
        let (calls, id) = (gathered.entry(key).or_default(), text(&piece["id"]));
        let is_named = !text(&piece["function"]["name"]).is_empty();
        if calls.last().is_none_or(|last| is_named && !id.is_empty() && id != last.id) {
            calls.push(Gathered { id: id.to_owned(), ..Gathered::default() });
        }
        calls.last_mut().into_iter().for_each(|call| call.extend(piece));
    }
    let (mut notices, mut kept) = (BTreeMap::new(), BTreeSet::new());
    for (key, calls) in gathered {
        match notice_for(&calls.iter().map(Gathered::call).collect::<Vec<_>>(), verdicts) {
            Some(notice) => drop(notices.insert(key, notice)),
            None => drop(kept.insert(key.0)),
        }
    }
    let denied: BTreeSet<Key> = notices.keys().copied().collect();
    for slot in slots.iter_mut().filter(|_| !denied.is_empty()) {
        for choice in slot.iter_mut().flat_map(|chunk| items_mut(chunk, "choices")) {
            let own = pieces(choice).into_iter().filter_map(|(key, _)| notices.remove(&key));
            let own: Vec<String> = own.collect();
            remove_denied(choice, &denied);
            for notice in own {
                let content = &mut choice["delta"]["content"];
                *content = format!("{}\n{notice}", text(content)).into();
            }
            if !kept.contains(&index(choice)) {
                end_turn_plainly(choice);
            }
        }
    }
}

fn pieces(choice: &Value) -> Vec<(Key, &Value)> {
    let (delta, at) = (&choice["delta"], index(choice));
    let listed = items(&delta["tool_calls"]).iter().map(|call| ((at, Some(index(call))), call));
    let single = Some(&delta["function_call"]).filter(|call| call.is_object());
    listed.chain(single.map(|call| ((at, None), call))).collect()
}

/// Clients keep calls in a list by index, so those that stay move up.
fn remove_denied(choice: &mut Value, denied: &BTreeSet<Key>) {
    let at = index(choice);
    let Some(delta) = choice.get_mut("delta").and_then(Value::as_object_mut) else { return };
    delta.retain(|key, value| match (key.as_str(), value) {
        ("function_call", _) => !denied.contains(&(at, None)),
        ("tool_calls", Value::Array(calls)) => {
            calls.retain(|call| !denied.contains(&(at, Some(index(call)))));
            for call in calls.iter_mut().filter(|call| call["index"].is_u64()) {
                let gone = denied.range((at, Some(0))..(at, Some(index(call)))).count();
                call["index"] = (index(call) - gone as u64).into();
            }
            !calls.is_empty()
        }
        _ => true,
    });
}

fn index(value: &Value) -> u64 {
    value["index"].as_u64().unwrap_or_default()
}

impl Gathered {
    fn extend(&mut self, piece: &Value) {
        let part = |key| Some(&piece[key]).filter(|part: &&Value| part.is_object());
        self.is_custom |= part("function").is_none() && part("custom").is_some();
        let inner = part("function").or(part("custom")).unwrap_or(piece);
        // Some providers repeat the name in every piece.
        if text(&inner["name"]) != self.name {
            self.name += text(&inner["name"]);
        }
        match &inner[if self.is_custom { "input" } else { "arguments" }] {
            Value::Null => {}
            Value::String(more) => self.arguments += more,
            whole => self.arguments += &whole.to_string(),
        }
    }

    fn call(&self) -> Call {
        match self.is_custom {
            true => Call::free_text(&self.name, &self.arguments),
            false => Call::function(&self.name, &self.arguments.as_str().into()),
        }
    }
}
