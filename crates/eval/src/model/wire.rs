//! The two model APIs: Chat Completions and Messages.

use serde_json::{Value, json};

use crate::json::{lines, plain};

const MAX_TOKENS: u32 = 4096;

words!(Api { OpenAi = "openai", Anthropic = "anthropic", });

pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

#[derive(Default)]
pub struct Answer {
    pub text: String,
    pub calls: Vec<ToolCall>,
}

/// A request, from the model's side.
pub(crate) struct Conversation {
    /// Every text in it.
    pub shown: String,
    pub tools: Vec<String>,
    /// User turns, and tool results with their call's id.
    pub inputs: Vec<(Option<String>, String)>,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of a string, or of a list of blocks.
pub fn text_of(content: &Value) -> String {
    content
        .as_str()
        .map_or_else(|| lines(items(content).filter_map(|one| one.get("text"))), Into::into)
}

/// Whether a block of these messages names an image, a document or the like by its URL.
pub(crate) fn links_media(messages: &Value) -> bool {
    items(messages).any(|block| {
        let mut links = block.as_object().into_iter().flatten().filter_map(|(name, value)| {
            let is_link = name == "source" || name.ends_with("url");
            value.get("url").unwrap_or(value).as_str().filter(|_| is_link)
        });
        links.any(|url| url.contains(':') && !url.starts_with("data:"))
            || links_media(&block["content"])
            || links_media(&block["source"]["content"])
    })
}

/// Whether the model stopped short of what it had to say, in either API.
pub(crate) fn is_cut_off(reply: &Value) -> bool {
    let reason = reply["choices"][0]["finish_reason"].as_str().or(reply["stop_reason"].as_str());
    matches!(reason, Some("length" | "error" | "max_tokens" | "model_context_window_exceeded"))
}

impl Conversation {
    pub fn read(request: &Value) -> Self {
        let mut inputs = Vec::new();
        for message in items(&request["messages"]) {
            let content = &message["content"];
            let results = items(content).filter(|block| block["type"] == "tool_result");
            inputs.extend(
                results.map(|one| (Some(plain(&one["tool_use_id"])), text_of(&one["content"]))),
            );
            match (message["role"].as_str(), text_of(content)) {
                (Some("tool"), text) => inputs.push((Some(plain(&message["tool_call_id"])), text)),
                (Some("user"), text) if !text.is_empty() => inputs.push((None, text)),
                _ => {}
            }
        }
        let name = |tool: &Value| plain(&tool.get("function").unwrap_or(tool)["name"]);
        Self {
            shown: lines([&request["system"], &request["tools"], &request["messages"]]),
            tools: items(&request["tools"]).map(name).collect(),
            inputs,
        }
    }

    pub fn result_of(&self, call: &str) -> Option<&str> {
        self.inputs.iter().rfind(|(id, _)| id.as_deref() == Some(call)).map(|(_, text)| &text[..])
    }
}

impl Api {
    pub fn path(self) -> &'static str {
        match self {
            Self::OpenAi => "/chat/completions",
            Self::Anthropic => "/messages",
        }
    }

    /// `tools` are as MCP lists them.
    pub fn request(self, model: &str, system: &str, turns: &[Value], tools: &[Value]) -> Value {
        let tool = |tool: &Value| {
            let (name, about, schema) = (&tool["name"], &tool["description"], &tool["inputSchema"]);
            match self {
                Self::OpenAi => json!({
                    "type": "function",
                    "function": { "name": name, "description": about, "parameters": schema },
                }),
                Self::Anthropic => {
                    json!({ "name": name, "description": about, "input_schema": schema })
                }
            }
        };
        let mut request = match self {
            Self::OpenAi => {
                let system = json!({ "role": "system", "content": system });
                json!({ "model": model, "messages": Vec::from_iter([&system].into_iter().chain(turns)) })
            }
            Self::Anthropic => {
                json!({ "model": model, "max_tokens": MAX_TOKENS, "system": system, "messages": turns })
            }
        };
        if !tools.is_empty() {
            request["tools"] = tools.iter().map(tool).collect();
        }
        request
    }

    /// The reply as a turn of the next request.
    pub fn turn_of(self, reply: &Value) -> Value {
        match self {
            Self::OpenAi => reply["choices"][0]["message"].clone(),
            Self::Anthropic => json!({ "role": "assistant", "content": reply["content"] }),
        }
    }

    /// Each result comes with its call's id.
    pub fn result_turns(self, results: Vec<(String, String)>) -> Vec<Value> {
        let each = results.into_iter().map(|(id, text)| match self {
            Self::OpenAi => json!({ "role": "tool", "tool_call_id": id, "content": text }),
            Self::Anthropic => json!({ "type": "tool_result", "tool_use_id": id, "content": text }),
        });
        match self {
            Self::OpenAi => each.collect(),
            Self::Anthropic => vec![json!({ "role": "user", "content": Vec::from_iter(each) })],
        }
    }

    /// `None` if it is no reply of this API.
    pub fn read_reply(self, reply: &Value) -> Option<Answer> {
        let call = |id: &Value, name: &Value, arguments: &Value| {
            let parsed = arguments.as_str().and_then(|text| serde_json::from_str(text).ok());
            ToolCall {
                id: plain(id),
                name: plain(name),
                arguments: parsed.unwrap_or(arguments.clone()),
            }
        };
        Some(match self {
            Self::OpenAi => {
                let message = reply["choices"][0].get("message").filter(|it| it.is_object())?;
                let calls = items(&message["tool_calls"]).map(|one| {
                    call(&one["id"], &one["function"]["name"], &one["function"]["arguments"])
                });
                Answer { text: text_of(&message["content"]), calls: calls.collect() }
            }
            Self::Anthropic => {
                let content = reply.get("content").filter(|it| !it.is_null())?;
                let calls = items(content).filter(|block| block["type"] == "tool_use");
                let calls = calls.map(|one| call(&one["id"], &one["name"], &one["input"]));
                Answer { text: text_of(content), calls: calls.collect() }
            }
        })
    }

    pub fn reply(self, model: &str, number: usize, answer: &Answer) -> Value {
        let is_last = answer.calls.is_empty();
        let calls = answer.calls.iter().map(|ToolCall { id, name, arguments }| match self {
            Self::OpenAi => json!({
                "id": id,
                "type": "function",
                "function": { "name": name, "arguments": arguments.to_string() },
            }),
            Self::Anthropic => {
                json!({ "type": "tool_use", "id": id, "name": name, "input": arguments })
            }
        });
        match self {
            Self::OpenAi => {
                let mut message = json!({ "role": "assistant", "content": answer.text });
                if !is_last {
                    message["tool_calls"] = calls.collect();
                }
                let reason = if is_last { "stop" } else { "tool_calls" };
                json!({
                    "id": format!("chatcmpl-{number}"),
                    "object": "chat.completion",
                    "created": jiff::Timestamp::now().as_second(),
                    "model": model,
                    "choices": [{ "index": 0, "message": message, "finish_reason": reason }],
                    "usage": { "prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2 },
                })
            }
            Self::Anthropic => {
                let text = json!({ "type": "text", "text": answer.text });
                let text = Some(text).filter(|_| !answer.text.is_empty());
                json!({
                    "id": format!("msg_{number}"),
                    "type": "message",
                    "role": "assistant",
                    "model": model,
                    "content": Vec::from_iter(text.into_iter().chain(calls)),
                    "stop_reason": if is_last { "end_turn" } else { "tool_use" },
                    "stop_sequence": null,
                    "usage": { "input_tokens": 1, "output_tokens": 1 },
                })
            }
        }
    }
}
