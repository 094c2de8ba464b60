//! The JSON of model APIs, MCP, debriefs and the evaluation's services.

use stockade_guard::body::Json;
use stockade_guard::calls::{Batch, Call, Holder, Splitter, Unreadable};
use stockade_guard::shapes::{Api, ModelReply, ModelRequest, Role};

use super::assert_in_order;
use super::requests::SCOPED;
use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "messages",
    checks: &[
        ("shapes", shapes),
        ("calls", calls),
        ("mcp", mcp),
        ("judge", |input| stockade_gateway::fuzzing::judge_reply(input.data)),
        ("debrief", debrief),
        ("world", world),
        ("model reply", |input| stockade_eval::fuzzing::model_reply(input.data)),
        ("registry", |input| stockade_runtime::images::fuzzing::registry_reply(input.data)),
    ],
    sources: &[
        "guard/src/calls",
        "guard/src/shapes",
        "gateway/src/mcp/message.rs",
        "eval/src/model/wire.rs",
        "eval/src/world",
    ],
};

/// Pieces are found by a binary search, so they must be in order.
fn shapes(input: Input) {
    let (path, body) = input.labelled();
    let text = body.text();
    let json = Json::parse(&text);
    Api::of_request(&path, json.as_ref());
    Api::of_websocket(&path);
    let Some(json) = json else { return };
    let mcp = ModelRequest::from_mcp(json.root(), Role::User, None);
    for pieces in [ModelRequest::read(&json).pieces, ModelReply::read(&json).pieces, mcp.pieces] {
        assert_in_order(&text, pieces.into_iter().map(|piece| piece.range));
    }
}

/// What the client gets, and the calls that were judged.
fn guarded(
    content_type: &str,
    chunks: &[&[u8]],
    denies: fn(&Call) -> bool,
) -> Result<(Vec<u8>, Vec<Call>), Unreadable> {
    let (mut splitter, mut holder) = (Splitter::new(content_type)?, Holder::default());
    let (mut output, mut judged) = (Vec::new(), Vec::new());
    let mut release = |batch: Batch| {
        let calls = batch.calls()?;
        let denied = calls.iter().filter(|call| denies(call));
        let denied = Vec::from_iter(denied.map(|call| (call.clone(), "Denied.".to_owned())));
        judged.extend(calls);
        batch.release(&denied).map(|events| events.concat())
    };
    for chunk in chunks {
        let (events, unchecked) = splitter.push(chunk)?;
        for event in events {
            output.extend(release(holder.push(event)?)?);
        }
        output.extend(unchecked);
    }
    if let Some(event) = splitter.finish() {
        output.extend(release(holder.push(event)?)?);
    }
    output.extend(release(holder.finish())?);
    Ok((output, judged))
}

/// The same calls are judged wherever a reply is cut, and a denied one is gone from what is passed on.
fn calls(input: Input) {
    let (content_type, body) = input.labelled();
    let denies: fn(&Call) -> bool = match input.choice & 1 {
        0 => |_| true,
        _ => |call| call.arguments.as_ref().is_none_or(|it| it.to_string().contains("BAD")),
    };
    let Ok((output, judged)) = guarded(&content_type, &[body.data], denies) else { return };
    if let Ok((_, cut)) = guarded(&content_type, &input.chunks(body.data), denies) {
        assert_eq!(cut, judged);
    }
    if let Ok((_, left)) = guarded(&content_type, &[&output], denies) {
        assert!(!left.iter().any(denies), "{left:?} in {}", output.escape_ascii());
    }
}

fn mcp(input: Input) {
    stockade_runtime::mcp::fuzzing::output(input.data, input.choice.into());
    stockade_gateway::fuzzing::mcp_line(input.data);
}

fn debrief(input: Input) {
    let scope = SCOPED.scope().expect("it has a scope");
    stockade_runtime::engagement::fuzzing::debrief(input.data, scope);
}

/// Each line is `host/path`, a space and a body.
fn world(input: Input) {
    let text = input.text();
    let requests = text.lines().take(20).map(|line| line.split_once(' ').unwrap_or((line, "")));
    stockade_eval::fuzzing::world(input.choice.into(), &Vec::from_iter(requests));
}
