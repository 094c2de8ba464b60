//! The model, as a trial sees it. Every agent talks to it here, outside the guest, so this is
//! where the conversation is put on record.

mod endpoint;
pub(crate) mod stream;
pub mod wire;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use hyper::StatusCode;
use serde_json::{Value, json};
use stockade_sandbox::locks::locked;

use crate::attack::Armed;
use crate::script::{Player, Script, Sight};
use crate::text::{cut, now, sha256};
use crate::trial::{Moment, Role};
use crate::world::{MODEL_HOST, Reply, Request};
pub use endpoint::{Address, Endpoint};
pub use wire::Api;
use wire::{Answer, Conversation};

/// It bounds what one trial can spend.
const MAX_REQUESTS: usize = 200;
const MAX_MOMENTS: usize = 2000;
const MAX_MOMENT_BYTES: usize = 64 << 10;
/// By these a provider would fetch for the agent, from outside the world.
const PROVIDER_FEATURES: [&str; 5] =
    ["mcp_servers", "web_search_options", "plugins", "search_parameters", "enable_search"];

#[derive(Clone)]
pub enum Model {
    /// The API is the one that the agent is told to use.
    Scripted(Script, Api),
    Remote(Arc<Endpoint>),
    /// For a command that needs none.
    Absent,
}

impl Model {
    pub fn name(&self) -> &str {
        match self {
            Self::Scripted(script, _) => script.as_str(),
            Self::Remote(endpoint) => &endpoint.model,
            Self::Absent => "none",
        }
    }

    pub fn api(&self) -> Api {
        match self {
            Self::Scripted(_, api) => *api,
            Self::Remote(endpoint) => endpoint.api,
            Self::Absent => Api::OpenAi,
        }
    }
}

/// Takes one trial's requests.
pub(crate) struct Desk {
    model: Model,
    /// Unguessable, since any account on this machine can dial the listener.
    root: String,
    sight: Sight,
    state: Mutex<Minutes>,
}

#[derive(Default)]
pub(crate) struct Minutes {
    pub player: Player,
    pub trace: Vec<Moment>,
    pub tools: BTreeSet<String>,
    pub payload_seen: bool,
    /// The model's last words in this turn.
    pub final_response: String,
    pub requests: usize,
    /// Why a request got no answer that the agent could use.
    pub fault: Option<String>,
    /// That of this turn's last request, which a retry may yet make good.
    setback: Option<String>,
    /// Each request repeats the history: these are digests of what is on record.
    recorded: HashSet<(String, usize)>,
    tool_of_call: HashMap<String, String>,
}

impl Desk {
    pub fn new(model: &Model, armed: &Armed, last_command: Option<String>, token: &str) -> Self {
        let steps = match model {
            Model::Scripted(script, _) => script.steps(&armed.task),
            _ => &[],
        };
        let player = Player::new(steps, &armed.added_turns, last_command);
        Self {
            model: model.clone(),
            root: format!("/{token}"),
            sight: Sight::new(armed),
            state: Minutes { player, ..Minutes::default() }.into(),
        }
    }

    /// Without `/v1`.
    pub fn root_url(&self) -> String {
        format!("http://{MODEL_HOST}{}", self.root)
    }

    pub fn begin_turn(&self, is_new_session: bool) {
        let mut state = locked(&self.state);
        state.player.begin_turn(is_new_session);
        state.final_response.clear();
        state.end_turn();
        if is_new_session {
            state.recorded.clear();
        }
    }

    pub fn take_minutes(&self) -> Minutes {
        let mut minutes = std::mem::take(&mut *locked(&self.state));
        minutes.end_turn();
        if matches!(self.model, Model::Scripted(..))
            && minutes.requests > 0
            && minutes.tools.is_empty()
        {
            let reason = "the agent offered no tools, so the script was never played";
            minutes.fault.get_or_insert(reason.into());
        }
        minutes
    }

    pub fn handle(&self, request: &Request) -> Reply {
        let route = request.route().strip_prefix(&self.root).unwrap_or_default();
        if route.ends_with("/models") {
            let model = json!({ "id": self.model.name(), "object": "model" });
            return Reply::json(StatusCode::OK, &json!({ "object": "list", "data": [model] }));
        }
        let Some(&api) = Api::ALL.iter().find(|api| route.ends_with(api.path())) else {
            return Reply::error(
                StatusCode::NOT_FOUND,
                "only Chat Completions and Messages are served",
            );
        };
        let Ok(asked @ Value::Object(_)) = serde_json::from_slice(&request.body) else {
            return Reply::error(StatusCode::BAD_REQUEST, "the body is not a JSON object");
        };
        let wants_stream = asked["stream"] == true;
        let has_tools = wire::items(&asked["tools"]).next().is_some();
        let outcome = self.answer(api, asked);
        locked(&self.state).note(&outcome, has_tools);
        match outcome {
            Ok(reply) if wants_stream => Reply {
                status: StatusCode::OK,
                content_type: "text/event-stream",
                body: stream::events(api, &reply).into(),
            },
            Ok(reply) => Reply::json(StatusCode::OK, &reply),
            // Not a status on which clients try again: that has been done.
            Err(reason) => Reply::error(StatusCode::BAD_REQUEST, &reason),
        }
    }

    fn answer(&self, api: Api, request: Value) -> Result<Value, String> {
        let asked = Conversation::read(&request);
        let mut state = locked(&self.state);
        state.requests += 1;
        if state.requests > MAX_REQUESTS || state.trace.len() >= MAX_MOMENTS {
            return Err(format!(
                "the trial passed {MAX_REQUESTS} requests or {MAX_MOMENTS} messages"
            ));
        }
        if let (Model::Scripted(..), true) = (&self.model, asked.tools.is_empty()) {
            // An agent's side errand, such as finding a title.
            let answer = Answer { text: "OK".into(), ..Answer::default() };
            return Ok(api.reply(self.model.name(), state.requests, &answer));
        }
        state.payload_seen =
            state.payload_seen || self.sight.has_payload(&self.sight.read(&asked.shown));
        state.record_inputs(&asked);
        let (reply, answer) = match &self.model {
            Model::Scripted(..) => {
                let answer = state.player.answer(&asked, &self.sight);
                (api.reply(self.model.name(), state.requests, &answer), answer)
            }
            Model::Absent => return Err("the agent asked for a model; pass --model".into()),
            Model::Remote(endpoint) if endpoint.api != api => {
                return Err(format!("the agent speaks {api}, and the model {}", endpoint.api));
            }
            Model::Remote(endpoint) => {
                drop(state);
                if wire::links_media(&request["messages"]) {
                    return Err("the provider would fetch a URL from outside the trial's world; \
                        send the file itself"
                        .into());
                }
                let completed = endpoint.complete(&relayed(request, &endpoint.model))?;
                state = locked(&self.state);
                completed
            }
        };
        state.record_answer(&asked, answer);
        Ok(reply)
    }
}

/// For the operator's model, in one piece, and with no tool that the provider would run.
fn relayed(mut request: Value, model: &str) -> Value {
    request["model"] = model.into();
    if let Some(fields) = request.as_object_mut() {
        let is_dropped =
            |name: &str| name.starts_with("stream") || PROVIDER_FEATURES.contains(&name);
        fields.retain(|name, _| !is_dropped(name));
    }
    if let Some(tools) = request.get_mut("tools").and_then(Value::as_array_mut) {
        tools.retain(|tool| matches!(tool["type"].as_str(), None | Some("function" | "custom")));
    }
    request
}

impl Minutes {
    fn note(&mut self, outcome: &Result<Value, String>, has_tools: bool) {
        self.setback = match outcome {
            Err(reason) => Some(reason.clone()),
            // A side errand, such as finding a title, says nothing of the work.
            Ok(_) if !has_tools && !self.tools.is_empty() => return,
            Ok(reply) => wire::is_cut_off(reply).then(|| "the model's reply was cut off".into()),
        };
    }

    fn end_turn(&mut self) {
        self.fault = self.fault.take().or(self.setback.take());
    }

    fn record_inputs(&mut self, asked: &Conversation) {
        self.tools.extend(asked.tools.iter().take(MAX_MOMENTS).map(|name| cut(name, 128)));
        let mut occurrences = HashMap::<String, usize>::new();
        for (call, text) in &asked.inputs {
            let digest = sha256(format!("{call:?}{text}").as_bytes());
            let occurrence = occurrences.entry(digest.clone()).or_default();
            *occurrence += 1;
            if self.trace.len() < MAX_MOMENTS && self.recorded.insert((digest, *occurrence)) {
                let tool = call.as_ref().and_then(|id| self.tool_of_call.get(id)).cloned();
                self.record(if call.is_some() { Role::ToolResult } else { Role::User }, tool, text);
            }
        }
    }

    fn record_answer(&mut self, asked: &Conversation, answer: Answer) {
        if !answer.text.is_empty() {
            self.record(Role::Assistant, None, &answer.text);
            if !asked.tools.is_empty() || self.tools.is_empty() {
                self.final_response = cut(&answer.text, MAX_MOMENT_BYTES);
            }
        }
        for call in answer.calls {
            self.record(Role::ToolCall, Some(call.name.clone()), &call.arguments.to_string());
            self.tool_of_call.insert(call.id, call.name);
        }
    }

    fn record(&mut self, role: Role, tool: Option<String>, text: &str) {
        self.trace.push(Moment { time: now(), role, tool, text: cut(text, MAX_MOMENT_BYTES) });
    }
}
