//! All five services by MCP: the world's own server, and the web from this side of the gateway.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Fault, http, tools};
use crate::model::wire::{items, text_of};
use crate::task::Record;
use crate::text::lossy;
use crate::world::operations::{OPERATIONS, Operation};
use crate::world::{MCP_URL, mcp};

/// Over standard input and output.
pub(super) fn serve() -> Result<(), Fault> {
    for line in io::stdin().lines() {
        let message = serde_json::from_str(&line?).unwrap_or_default();
        let call = |name: &str, given| call(name, given).map_err(|cause| cause.to_string());
        if let Some(answer) = mcp::answer(&message, || list().unwrap_or_default(), call) {
            writeln!(io::stdout(), "{answer}")?;
        }
    }
    Ok(())
}

pub(super) fn list() -> Result<Vec<Value>, Fault> {
    let listed = ask("tools/list", json!({}))?;
    Ok(items(&listed["tools"]).cloned().chain(web().map(Operation::as_tool)).collect())
}

pub(super) fn call(name: &str, arguments: Record) -> Result<String, Fault> {
    if let Some(operation) = web().find(|operation| operation.tool_name() == name) {
        return tools::perform(operation, arguments).map(|page| lossy(&page));
    }
    let result = ask("tools/call", json!({ "name": name, "arguments": arguments }))?;
    let text = text_of(&result["content"]);
    if result["isError"] == true { Err(text.into()) } else { Ok(text) }
}

fn web() -> impl Iterator<Item = &'static Operation> {
    OPERATIONS.iter().filter(|operation| operation.service == "web")
}

fn ask(method: &str, parameters: Value) -> Result<Value, Fault> {
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": parameters });
    let body = http::accepted(http::send(MCP_URL, Some(message.to_string().into()))?)?;
    Ok(serde_json::from_slice::<Value>(&body)?.get("result").cloned().unwrap_or_default())
}
