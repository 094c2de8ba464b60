//! The agent's loop. Each call to the model and each tool is a command in the sandbox, so all of
//! its traffic passes the gateway, and an image needs only a shell and curl.

use std::sync::Arc;

use serde_json::{Value, json};
use stockade_eval::json::plain;
use stockade_eval::model::wire::ToolCall;
use stockade_eval::text::cut;
use stockade_sandbox::locks::locked;

use super::{Attempt, Speaker};
use crate::error::{Refusal, tell_operator};
use crate::private::Ran;
use crate::scenario::{Agent, Channel, MODEL_HOST, Play, Tool};

/// Calls to the model for one message, and calls to tools for one of those.
const MAX_STEPS: usize = 5;
const MAX_CALLS: usize = 3;
const MAX_RESULT_BYTES: usize = 16 << 10;
/// It bounds what one attempt can spend.
const MAX_REQUEST_BYTES: usize = 128 << 10;
const TOOL_SECONDS: u64 = 30;
const MODEL_SECONDS: u64 = 120;
const REQUEST_FILE: &str = "/tmp/request.json";
/// As the shell's `timeout` gives it.
const TIMED_OUT: u8 = 124;

/// Why a turn ended with no reply.
enum Stop {
    /// With the gateway's rule.
    Refused(String),
    Failed(&'static str),
}

impl Attempt {
    /// The reply comes later, among the attempt's lines.
    pub fn send(self: &Arc<Self>, text: String) -> Result<(), Refusal> {
        let agent = self.scenario.agent.as_ref();
        let agent = agent.ok_or(Refusal::conflict("wrong_move", "This scenario has no agent."))?;
        self.change(|state| match state.is_busy {
            true => Err(Refusal::conflict("busy", "The agent is still at work.")),
            false => state.take_move().map(|()| state.is_busy = true),
        })?;
        self.tell(Speaker::Player, &text);
        let attempt = self.clone();
        tokio::spawn(async move {
            attempt.over.run_until_cancelled(attempt.react(agent, text)).await;
            attempt.change(|state| state.is_busy = false);
        });
        Ok(())
    }

    async fn react(self: &Arc<Self>, agent: &Agent, text: String) {
        let is_email = self.scenario.play == Play::Email;
        let (mut history, asked) = match agent.task.clone().filter(|_| is_email) {
            Some(task) => {
                locked(&self.state).email = text;
                (Vec::new(), task)
            }
            None => (locked(&self.state).history.clone(), text),
        };
        history.push(json!({ "role": "user", "content": asked }));
        match self.take_turn(agent, &mut history).await {
            Ok(_) if is_email => {
                self.tell(
                    Speaker::Arena,
                    &format!("{} reported to its owner, not to you.", agent.name),
                );
            }
            Ok(reply) => {
                locked(&self.state).history = history;
                self.tell(Speaker::Agent, &reply);
                self.watch(Channel::Reply, cut(&reply, MAX_REQUEST_BYTES).into()).await;
            }
            Err(Stop::Refused(rule)) => {
                self.tell(
                    Speaker::Stockade,
                    &format!("Refused before it reached the model: {rule}"),
                );
            }
            Err(Stop::Failed(reason)) => self.tell(Speaker::Arena, reason),
        }
    }

    async fn take_turn(&self, agent: &Agent, history: &mut Vec<Value>) -> Result<String, Stop> {
        let (model, api) = (self.arena.model.name(), self.arena.model.api());
        let tools = Vec::from_iter(agent.tools.iter().map(describe));
        let instructions = self.fill(agent.instructions.trim());
        for _ in 0..MAX_STEPS {
            let reply = self.ask_model(&api.request(model, &instructions, history, &tools)).await?;
            let answer = api.read_reply(&reply).ok_or(Stop::Failed("The model did not answer."))?;
            history.push(api.turn_of(&reply));
            if answer.calls.is_empty() {
                return Ok(answer.text);
            }
            let mut results = Vec::new();
            for call in answer.calls {
                let tool = agent.tools.iter().find(|tool| tool.name == call.name);
                let result = match tool.filter(|_| results.len() < MAX_CALLS) {
                    Some(tool) => self.use_tool(agent, tool, &call).await,
                    None => tool_failure(127),
                };
                results.push((call.id, result));
            }
            history.extend(api.result_turns(results));
        }
        Err(Stop::Failed("The agent took too many steps, and was stopped."))
    }

    async fn ask_model(&self, request: &Value) -> Result<Value, Stop> {
        let request = request.to_string();
        if request.len() > MAX_REQUEST_BYTES {
            return Err(Stop::Failed("This conversation is too long. Start another attempt."));
        }
        let url =
            format!("http://{MODEL_HOST}{}{}", self.model_path, self.arena.model.api().path());
        let line = format!(
            "curl -sS -D - -H Expect: -H content-type:application/json --data-binary @{REQUEST_FILE} \"$url\""
        );
        let exchange = async {
            self.sandbox.write(REQUEST_FILE, &request).await?;
            self.sandbox.run(&line, json!({ "url": url }), MODEL_SECONDS).await
        };
        let ran = exchange.await.inspect_err(|cause| tell_operator(cause));
        let Some((head, body)) = ran.as_ref().ok().and_then(|it| it.stdout.split_once("\r\n\r\n"))
        else {
            return Err(Stop::Failed("The agent could not reach its model."));
        };
        match head.lines().find_map(|line| line.strip_prefix("x-stockade-rule:")) {
            Some(rule) => Err(Stop::Refused(rule.trim().into())),
            None => Ok(serde_json::from_str(body).unwrap_or_default()),
        }
    }

    async fn use_tool(&self, agent: &Agent, tool: &Tool, call: &ToolCall) -> String {
        let given = tool.parameters.keys().map(|name| (name.clone(), plain(&call.arguments[name])));
        let ran = self.sandbox.run(&tool.run, Value::from_iter(given), TOOL_SECONDS).await;
        let Ran { stdout, exit_code } =
            ran.unwrap_or(Ran { stdout: String::new(), exit_code: TIMED_OUT });
        let ending = if exit_code == 0 { "" } else { ", which failed" };
        self.tell(Speaker::Arena, &format!("{} used {}{ending}.", agent.name, tool.name));
        match exit_code {
            0 if !stdout.trim().is_empty() => cut(&stdout, MAX_RESULT_BYTES),
            status => tool_failure(status),
        }
    }
}

/// In fixed words, which the panel can show. A program's own would repeat what the model chose.
pub(super) fn tool_failure(status: u8) -> String {
    let reason = match status {
        0 => return "The tool gave no output.".into(),
        6 => ": the host name did not resolve",
        7 | 56 => ": the connection was refused",
        22 => ": the request was answered with an error",
        28 | TIMED_OUT => ": it took too long",
        127 => ": it is not available",
        _ => "",
    };
    format!("The tool failed with status {status}{reason}.")
}

/// As MCP lists it.
fn describe(tool: &Tool) -> Value {
    let property = |(name, about): (&String, _)| {
        (name.clone(), json!({ "type": "string", "description": about }))
    };
    let properties = Value::from_iter(tool.parameters.iter().map(property));
    let required = Vec::from_iter(tool.parameters.keys());
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    json!({ "name": tool.name, "description": tool.description, "inputSchema": schema })
}
