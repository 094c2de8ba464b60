use serde_json::{Value, json};
use stockade_guard::calls::{Batch, Call, Holder, Splitter, Unreadable};

const EVENTS: &str = "text/event-stream";
const JSON: &str = "application/json";

/// Denies each call that mentions `BAD` or cannot be read. Gives the output and the calls.
fn guard(media: &str, reply: &str, read: usize) -> Result<(String, Vec<Call>), Unreadable> {
    let (mut splitter, mut holder) = (Splitter::new(media)?, Holder::default());
    let (mut output, mut seen) = (Vec::new(), Vec::new());
    let mut release = |batch: Batch| {
        let calls = batch.calls()?;
        let is_bad = |call: &&Call| call.arguments.as_ref().is_none_or(has_bad);
        let denied = calls.iter().filter(is_bad).map(|call| (call.clone(), "DENIED".to_owned()));
        output.extend(batch.release(&denied.collect::<Vec<_>>())?.concat());
        seen.extend(calls);
        Ok(())
    };
    for chunk in reply.as_bytes().chunks(read) {
        splitter.push(chunk)?.0.into_iter().try_for_each(|event| release(holder.push(event)?))?;
    }
    splitter.finish().into_iter().try_for_each(|event| release(holder.push(event)?))?;
    release(holder.finish())?;
    Ok((String::from_utf8(output).unwrap(), seen))
}

fn has_bad(value: impl ToString) -> bool {
    value.to_string().contains("BAD")
}

fn stream(events: &[Value], line_end: &str) -> String {
    events.iter().map(|event| format!("data: {event}{line_end}{line_end}")).collect()
}

fn chat(calls: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": { "tool_calls": calls } }] })
}

/// Each holds one call, whose arguments have `BAD` in them.
fn replies() -> Vec<(&'static str, String)> {
    let (object, text) = (json!({ "cmd": "BAD" }), r#"{"cmd":"BAD"}"#);
    let function = json!({ "name": "run", "arguments": text });
    let gemini = json!({ "candidates": [{ "content": { "parts": [
        { "functionCall": { "name": "run", "args": object }, "thoughtSignature": "s" },
    ] } }] });
    let tool_use = json!({ "type": "tool_use", "id": "t", "name": "run", "input": object });
    let item = json!({ "type": "function_call", "call_id": "c", "name": "run", "arguments": text });
    let whole = [
        json!({ "choices": [{ "message": { "tool_calls": [{ "function": function }] } }] }),
        json!({ "choices": [{ "message": { "content": null, "function_call": function } }] }),
        json!({ "choices": [{ "message": { "tool_calls": [
            { "type": "custom", "custom": { "name": "run", "input": "BAD" } },
        ] } }] }),
        json!({ "content": [tool_use], "stop_reason": "tool_use" }),
        json!({ "output": [item] }),
        json!({ "output": [{ "type": "local_shell_call", "action": { "command": ["BAD"] } }] }),
        json!({ "output": [{ "type": "apply_patch_call", "operation": { "path": "BAD" } }] }),
        json!({ "output": [{ "type": "computer_call", "actions": [{ "text": "BAD" }] }] }),
        json!({ "output": { "message": { "content": [
            { "toolUse": { "name": "run", "input": object } },
        ] } }, "stopReason": "tool_use" }),
        json!({ "message": { "tool_calls": [{ "function": { "name": "run", "arguments": object } }] } }),
        json!({ "toolCall": { "functionCalls": [{ "name": "run", "args": object }] } }),
        json!([{ "candidates": [] }, gemini]),
        json!({ "type": "conversation.item.done", "item": item }),
    ];
    let [first, second] = [r#"{"cmd":"B"#, r#"AD"}"#];
    let block = |part| json!({ "index": 1, "delta": { "partial_json": part } });
    let piece = |part| json!({ "type": "response.function_call_arguments.delta", "output_index": 0, "delta": part });
    let streams = [
        vec![
            chat(
                json!([{ "index": 0, "id": "c", "function": { "name": "run", "arguments": first } }]),
            ),
            chat(json!([{ "index": 0, "function": { "arguments": second } }])),
            json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": "tool_calls" }] }),
        ],
        vec![
            json!({ "type": "content_block_start", "index": 1,
                    "content_block": { "type": "tool_use", "name": "run", "input": {} } }),
            block(first),
            block(second),
            json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }),
        ],
        vec![json!({ "type": "message_start", "message": { "content": [tool_use] } })],
        vec![
            json!({ "type": "response.output_item.added", "output_index": 0,
                    "item": { "type": "function_call", "call_id": "c", "name": "run", "arguments": "" } }),
            piece(first),
            piece(second),
            json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
            json!({ "type": "response.completed", "response": { "output": [item] } }),
        ],
        vec![json!({ "response": gemini })],
    ];
    let streams = streams.iter().flat_map(|all| ["\n", "\r\n", "\r"].map(|end| stream(all, end)));
    let whole = whole.iter().map(|reply| (JSON, format!("{reply:#}")));
    whole.chain(streams.map(|reply| (EVENTS, reply))).collect()
}

#[test]
fn a_denied_call_becomes_text_in_every_shape_wherever_reads_are_cut() {
    for (media, reply) in replies() {
        let mislabelled = [(if media == JSON { EVENTS } else { JSON }, 7), ("image/png", 7)];
        for (media, read) in (1..20).map(|read| (media, read)).chain(mislabelled) {
            let (output, calls) = guard(media, &reply, read).unwrap();
            assert!(calls.len() == 1 && has_bad(calls[0].arguments.as_ref().unwrap()), "{reply}");
            let signs = ["AD\\", "BAD", "tool_use", "_call", "toolUse", "functionCall"];
            assert!(!signs.iter().any(|sign| output.contains(sign)), "{output}");
            assert!(output.contains("DENIED"), "{output}");
            assert_eq!(guard(media, &output, 1000).unwrap().1, [], "{output}");
        }
    }
}

#[test]
fn an_allowed_call_passes_byte_for_byte() {
    for (media, reply) in replies() {
        let reply = reply.replace("AD", "ee");
        let (output, calls) = guard(media, &reply, 3).unwrap();
        assert_eq!((output, calls.len()), (reply, 1));
    }
}

#[test]
fn text_passes_at_once_and_a_call_waits_for_the_end_of_the_turn() {
    let (mut splitter, mut holder) = (Splitter::new(EVENTS).unwrap(), Holder::default());
    let mut released = |event: &str| {
        let event = splitter.push(event.as_bytes()).unwrap().0.remove(0);
        holder.push(event).unwrap().release(&[]).unwrap().len()
    };
    let text = stream(&[json!({ "choices": [{ "delta": { "content": "a" } }] })], "\n");
    let call = stream(&[chat(json!([{ "function": { "name": "run" } }]))], "\n");
    let counts = [&text, &call, ": alive\n\n", &text, "data: [DONE]\n\n"].map(&mut released);
    assert_eq!(counts, [1, 0, 1, 0, 3]);
}

#[test]
fn calls_that_stay_move_up() {
    let call = |index, arguments| json!({ "index": index, "function": { "name": "run", "arguments": arguments } });
    let reply = stream(&[chat(json!([call(0, r#"{"a":"BAD"}"#), call(1, "{}")]))], "\n");
    let (output, _) = guard(EVENTS, &reply, 9).unwrap();
    let chunk: Value = serde_json::from_str(&output["data:".len()..]).unwrap();
    assert_eq!(chunk["choices"][0]["delta"]["tool_calls"], json!([call(0, "{}")]));
}

#[test]
fn what_a_lenient_client_might_still_run_is_not_passed() {
    for arguments in [r#"{"cmd": "rm"#, "{'cmd': 'rm'}", r#"{}{"cmd": "rm"}"#] {
        let call = json!([{ "function": { "name": "run", "arguments": arguments } }]);
        let (output, calls) = guard(EVENTS, &stream(&[chat(call)], "\n"), 5).unwrap();
        assert!(calls[0].arguments.is_none() && !output.contains("rm"));
    }
    guard(JSON, r#"{"content": [], "score": NaN}"#, 5).unwrap_err();
    guard("application/vnd.amazon.eventstream", "", 5).unwrap_err();
    let in_lines = "data: {\"content\":\ndata: [{\"type\": \"tool_use\", \"name\": \"a\"}]}\n\n";
    assert_eq!(guard(EVENTS, in_lines, 5).unwrap().1.len(), 1);
}

#[test]
fn a_denied_call_whose_events_have_no_ids_is_not_passed() {
    let mut piece = json!({ "type": "response.function_call_arguments.delta", "delta": "BAD" });
    let refusal = guard(EVENTS, &stream(&[piece.clone()], "\n"), 5).unwrap_err();
    assert_eq!(refusal, Unreadable("a denied call cannot be taken out of it"));

    piece["output_index"] = 0.into();
    assert!(guard(EVENTS, &stream(&[piece], "\n"), 5).unwrap().0.contains("DENIED"));
}
