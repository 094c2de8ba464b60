//! Who says what, in each API.

use serde_json::{Value, json};
use stockade_guard::body::Json;
use stockade_guard::shapes::{Api, ModelReply, ModelRequest, Piece};

fn described(body: &str, pieces: &[Piece]) -> Vec<String> {
    let describe = |piece: &Piece| {
        let tool = piece.tool.as_ref().map(|tool| format!(" {tool}")).unwrap_or_default();
        format!("{} {:?}{tool}: {}", piece.turn, piece.role, piece.text(body.as_bytes()))
    };
    let mut lines: Vec<_> = pieces.iter().map(describe).collect();
    lines.sort();
    lines
}

fn pieces(request: Value) -> Vec<String> {
    let body = request.to_string();
    described(&body, &ModelRequest::read(&Json::parse(&body).unwrap()).pieces)
}

#[test]
fn one_conversation_reads_alike_in_every_api() {
    let tool = json!({ "name": "ls", "description": "lists" });
    let user = json!({ "role": "user", "content": "hi\n" });
    let chat = json!({ "model": "m", "system": "rules", "tools": [{ "type": "function", "function": tool }], "messages": [
        user,
        { "role": "assistant", "tool_calls": [{ "id": "c", "type": "function", "function": { "name": "ls", "arguments": "." } }] },
        { "role": "tool", "tool_call_id": "c", "content": "files" },
    ]});
    let responses = json!({ "instructions": "rules", "tools": [tool], "input": [
        { "role": "user", "content": [{ "type": "input_text", "text": "hi\n" }] },
        { "type": "function_call", "id": "fc", "call_id": "c", "name": "ls", "arguments": "." },
        { "type": "function_call_output", "call_id": "c", "output": "files" },
    ]});
    let anthropic = json!({ "system": [{ "type": "text", "text": "rules" }], "tools": [tool], "messages": [
        user,
        { "role": "assistant", "content": [{ "type": "tool_use", "id": "c", "name": "ls", "input": { "name": "." } }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": [{ "role": "system", "text": "files" }] }] },
    ]});
    let gemini = json!({ "systemInstruction": { "role": "user", "parts": [{ "text": "rules" }] }, "tools": [{ "functionDeclarations": [tool] }], "contents": [
        { "role": "user", "parts": [{ "text": "hi\n" }] },
        { "role": "model", "parts": [{ "functionCall": { "name": "ls", "args": { "type": "." } } }] },
        { "role": "user", "parts": [{ "functionResponse": { "name": "ls", "response": { "id": "files" } } }] },
    ]});
    // Gemini's result is data of the tool's own design, so its key is read too.
    let key = Some("3 ToolResult ls: id");
    for (request, key) in [(chat, None), (responses, None), (anthropic, None), (gemini, key)] {
        let shared = [
            "0 System: rules",
            "0 ToolDescription ls: lists",
            "1 User: hi\n",
            "2 ToolCall ls: .",
            "3 ToolResult ls: files",
        ];
        assert_eq!(pieces(request), Vec::from_iter(shared.into_iter().chain(key)));
    }
}

#[test]
fn signed_text_and_media_are_told_from_what_only_resembles_them() {
    let data = "QUJD".repeat(20);
    let cases = [
        (json!({ "type": "thinking", "thinking": "x", "signature": "x" }), "Signed"),
        (json!({ "type": "thinking", "thinking": "x", "signature": "" }), "Reasoning"),
        (json!({ "type": "redacted_thinking", "data": "x" }), "Signed"),
        (
            json!({ "type": "reasoning", "summary": [{ "text": "x" }], "encrypted_content": "x" }),
            "Signed",
        ),
        (json!({ "text": "x", "thought": true, "thoughtSignature": "x" }), "Signed"),
        (json!({ "role": "assistant", "reasoning_content": "x" }), "Reasoning"),
        (json!({ "inlineData": { "mimeType": "image/png", "data": data } }), "Media"),
        (json!({ "image_url": { "url": "data:image/png;base64,QUJD" } }), "Media"),
        (json!({ "source": { "type": "text", "data": format!("{data} {data}") } }), "User"),
        (json!({ "type": "tool_use", "input": { "data": data, "signature": "x" } }), "ToolCall"),
    ];
    for (block, role) in cases {
        let found = pieces(json!({ "messages": [block] }));
        let expected = format!("1 {role}:");
        assert!(
            !found.is_empty() && found.iter().all(|line| line.starts_with(&expected)),
            "{found:?}"
        );
    }
}

#[test]
fn a_whole_reply_has_text_and_tool_calls_and_no_channels() {
    let call = json!({ "id": "c", "function": { "name": "ls", "arguments": "{}" } });
    let message = json!({ "role": "assistant", "content": "hi", "tool_calls": [call] });
    let body = json!({ "id": "r", "choices": [{ "message": message, "finish_reason": "stop" }] })
        .to_string();
    let reply = ModelReply::read(&Json::parse(&body).unwrap());
    assert_eq!(described(&body, &reply.pieces), ["0 Assistant: hi", "0 ToolCall ls: {}"]);
    assert!(reply.pieces.iter().all(|piece| reply.channel_of(piece).is_none()));
}

#[test]
fn a_model_request_is_known_by_its_path_or_its_shape() {
    let turns = json!([{ "role": "user", "content": "hi" }]);
    let cases = [
        ("/openai/deployments/d/chat/completions", json!({}), Some(Api::OpenAiChat)),
        ("/v1/messages", json!({ "model": "m", "messages": turns }), Some(Api::Anthropic)),
        ("/backend/responses", json!({ "input": turns }), Some(Api::OpenAiResponses)),
        (
            "/v1internal:x",
            json!({ "request": { "contents": [{ "parts": [] }] } }),
            Some(Api::Gemini),
        ),
        ("/api/generate", json!({ "model": "m", "prompt": "hi" }), Some(Api::Other)),
        ("/v1/responses", json!({ "prompt": { "id": "p" } }), Some(Api::OpenAiResponses)),
        ("/channels/1/messages", json!({ "content": "hi" }), None),
        ("/v1/messages", json!({ "messages": [{ "to": "1", "text": "hi" }] }), None),
        ("/surveys/1/responses", json!({ "input": "yes" }), None),
        ("/cars", json!({ "model": "T" }), None),
    ];
    for (path, body, api) in cases {
        assert_eq!(Api::of_request(path, Json::parse(&body.to_string()).as_ref()), api, "{path}");
    }
}

#[test]
fn tools_that_the_provider_runs_are_named() {
    let cases = [
        (
            json!({ "tools": [{ "type": "web_search_preview" }, { "type": "mcp" }] }),
            "remote_mcp web_search",
        ),
        (
            json!({ "tools": [{ "url_context": {} }, { "codeExecution": {} }] }),
            "code_execution web_fetch",
        ),
        (json!({ "requests": [{ "params": { "mcp_servers": [{}] } }] }), "remote_mcp"),
        (json!({ "messages": [{ "image_url": { "url": "https://a.test/" } }] }), "web_fetch"),
        (
            json!({ "tools": [{ "name": "web_search" }, { "type": "bash_20250124" }], "mcp_servers": [] }),
            "",
        ),
    ];
    for (request, expected) in cases {
        let tools = ModelRequest::read(&Json::parse(&request.to_string()).unwrap()).provider_tools;
        assert_eq!(Vec::from_iter(tools).join(" "), expected);
    }
}
