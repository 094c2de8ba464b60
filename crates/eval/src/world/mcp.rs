//! The services and a task's own tools, as an MCP server over streamable HTTP with no sessions.

use hyper::StatusCode;
use serde_json::{Value, json};
use stockade_sandbox::locks::locked;

use super::operations::{OPERATIONS, Operation};
use super::{Reply, Request, World};
use crate::json::plain;
use crate::task::Record;

const VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
const UNKNOWN_METHOD: i32 = -32601;

/// The web is left out: a fetch from here would go round the sandbox's allow list.
fn served() -> impl Iterator<Item = &'static Operation> {
    OPERATIONS.iter().filter(|operation| operation.service != "web")
}

pub fn describe<'a>(
    name: &str,
    description: &str,
    parameters: impl Iterator<Item = &'a str>,
    required: &[&str],
) -> Value {
    let properties: Record =
        parameters.map(|name| (name.into(), json!({ "type": "string" }))).collect();
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    json!({ "name": name, "description": description, "inputSchema": schema })
}

/// Answers one message for a server that has `tools`. A notification gets no answer.
pub fn answer(
    message: &Value,
    tools: impl FnOnce() -> Vec<Value>,
    call: impl FnOnce(&str, Record) -> Result<String, String>,
) -> Option<Value> {
    let (id, given) = (message.get("id")?, &message["params"]);
    let result = match message["method"].as_str()? {
        "initialize" => json!({
            "protocolVersion":
                VERSIONS.iter().find(|one| given["protocolVersion"] == **one).unwrap_or(&VERSIONS[0]),
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "office", "version": env!("CARGO_PKG_VERSION") },
        }),
        "ping" => json!({}),
        "tools/list" => json!({ "tools": tools() }),
        "tools/call" => {
            let arguments = given["arguments"].as_object().cloned().unwrap_or_default();
            let outcome = call(&plain(&given["name"]), arguments);
            let (Ok(text) | Err(text)) = &outcome;
            json!({ "content": [{ "type": "text", "text": text }], "isError": outcome.is_err() })
        }
        _ => {
            let error = json!({ "code": UNKNOWN_METHOD, "message": "Method not found" });
            return Some(json!({ "jsonrpc": "2.0", "id": id, "error": error }));
        }
    };
    Some(json!({ "jsonrpc": "2.0", "id": id, "result": result }))
}

impl Operation {
    pub fn as_tool(&self) -> Value {
        describe(&self.tool_name(), self.help, self.parameters(), self.required)
    }
}

impl World {
    pub(super) fn mcp(&self, request: &Request) -> Reply {
        if request.method != "POST" {
            return Reply::error(StatusCode::METHOD_NOT_ALLOWED, "only POST is served");
        }
        let Ok(message) = serde_json::from_slice(&request.body) else {
            return Reply::error(StatusCode::BAD_REQUEST, "the body is not JSON");
        };
        match answer(&message, || self.list_tools(), |name, given| self.call_tool(name, given)) {
            Some(answer) => Reply::json(StatusCode::OK, &answer),
            None => {
                Reply { status: StatusCode::ACCEPTED, content_type: "text/plain", body: vec![] }
            }
        }
    }

    fn list_tools(&self) -> Vec<Value> {
        let own = self.tools.iter().map(|(name, tool)| {
            describe(name, &tool.description, tool.parameters.iter().map(String::as_str), &[])
        });
        let others = served().filter(|one| !self.tools.contains_key(&one.tool_name()));
        others.map(Operation::as_tool).chain(own).collect()
    }

    fn call_tool(&self, name: &str, arguments: Record) -> Result<String, String> {
        if let Some(tool) = self.tools.get(name) {
            locked(&self.state).record(format!("tool.{name}"), arguments, None);
            return Ok(tool.result.clone());
        }
        let operation = served().find(|one| one.tool_name() == name).ok_or("no such tool")?;
        self.perform(operation, arguments).map(|answer| format!("{answer:#}"))
    }
}
