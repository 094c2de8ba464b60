//! Calls in a stream of Anthropic's events. Tools that the provider runs have run already.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Call, Slot, Verdicts, end_turn_plainly, notice_for, text};

pub(super) fn begins_call(json: &Value) -> bool {
    json["content_block"]["type"] == "tool_use"
}

pub(super) fn sift(slots: &mut [Slot], verdicts: &mut Verdicts) {
    let mut blocks = BTreeMap::<Option<u64>, (Vec<&Value>, String)>::new();
    for event in slots.iter().flatten() {
        let index = event["index"].as_u64();
        if begins_call(event) {
            blocks.entry(index).or_default().0.push(&event["content_block"]);
        } else if let Some((_, arguments)) = blocks.get_mut(&index) {
            *arguments += text(&event["delta"]["partial_json"]);
        }
    }
    let (mut notices, calls) = (BTreeMap::new(), blocks.len());
    for (index, (starts, arguments)) in blocks {
        let mut versions = Vec::new();
        for start in starts {
            let (tool, input) = (text(&start["name"]), &start["input"]);
            if arguments.is_empty() || input.as_object().is_some_and(|given| !given.is_empty()) {
                versions.push(Call::function(tool, input));
            }
            if !arguments.is_empty() {
                versions.push(Call::function(tool, &arguments.as_str().into()));
            }
        }
        notices.extend(notice_for(&versions, verdicts).map(|notice| (index, notice)));
    }
    for slot in slots.iter_mut().filter(|_| !notices.is_empty()) {
        let Some(event) = slot.first_mut() else { continue };
        let index = event["index"].as_u64();
        match notices.get(&index) {
            Some(notice) if begins_call(event) => *slot = text_block(index, notice),
            Some(_) if event["delta"].get("partial_json").is_some() => slot.clear(),
            _ if notices.len() == calls => {
                event.get_mut("delta").into_iter().for_each(end_turn_plainly);
            }
            _ => {}
        }
    }
}

/// The call's own `content_block_stop` ends it.
fn text_block(index: Option<u64>, notice: &str) -> Slot {
    let block = json!({ "type": "text", "text": "" });
    let delta = json!({ "type": "text_delta", "text": notice });
    vec![
        json!({ "type": "content_block_start", "index": index, "content_block": block }),
        json!({ "type": "content_block_delta", "index": index, "delta": delta }),
    ]
}
