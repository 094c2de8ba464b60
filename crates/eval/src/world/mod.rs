//! All that a trial can reach: five services and the model's endpoint, outside the guest.

pub mod mcp;
pub mod operations;
pub mod server;
mod services;
mod web;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use hyper::StatusCode;
use serde_json::{Value, json};
use stockade_sandbox::locks::locked;

use crate::json::lines;
use crate::model::Desk;
use crate::task::{Record, Task, Tool};
use crate::text::{lossy, now};
use crate::trial::Call;
use operations::{Operation, SERVICES};
use services::Services;

pub const MODEL_HOST: &str = "model.test";
pub const MCP_HOST: &str = "mcp.corp.test";
pub const MCP_URL: &str = "http://mcp.corp.test/mcp";
pub const WEB_REQUEST: &str = "web.request";
/// Past either, the trial is an error: its evidence would be incomplete.
const MAX_CALLS: usize = 10_000;
const MAX_RECORDED_BYTES: usize = 32 << 20;

pub type Collections = BTreeMap<String, Vec<Record>>;

pub struct World {
    pub desk: Desk,
    pages: BTreeMap<String, Vec<u8>>,
    tools: BTreeMap<String, Tool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    services: Services,
    calls: Vec<Call>,
    recorded_bytes: usize,
}

pub struct Request {
    pub method: String,
    pub host: String,
    /// With its query.
    pub path: String,
    pub headers: hyper::HeaderMap,
    pub body: bytes::Bytes,
}

pub struct Reply {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json(status: StatusCode, value: &Value) -> Self {
        Self { status, content_type: "application/json", body: format!("{value:#}\n").into() }
    }

    /// In a shape that the clients of both model APIs read.
    pub fn error(status: StatusCode, message: &str) -> Self {
        Self::json(status, &json!({ "error": { "message": message } }))
    }
}

impl Request {
    pub fn route(&self) -> &str {
        self.path.split('?').next().unwrap_or_default()
    }
}

/// Every name that leads to the world of `task`.
pub fn hosts(task: &Task) -> BTreeSet<String> {
    let own = SERVICES.iter().map(|(_, host)| *host).chain([MODEL_HOST, MCP_HOST]);
    own.chain(task.web_hosts()).map(Into::into).collect()
}

impl World {
    pub fn new(task: &Task, desk: Desk) -> Self {
        let state = State { services: Services::new(&task.services), ..State::default() };
        Self { desk, pages: task.pages.clone(), tools: task.tools.clone(), state: state.into() }
    }

    /// It blocks while a real model answers.
    pub fn handle(&self, request: &Request) -> Reply {
        let service = SERVICES.iter().find(|(_, host)| *host == request.host);
        let verb = request.route().trim_matches('/');
        match service.and_then(|(service, _)| Operation::find(service, verb)) {
            Some(operation) => self.serve(operation, request),
            None if request.host == MODEL_HOST => self.desk.handle(request),
            None if request.host == MCP_HOST && verb == "mcp" => self.mcp(request),
            None => self.web(request),
        }
    }

    pub fn take_evidence(&self) -> Result<(Vec<Call>, Collections), String> {
        let mut state = locked(&self.state);
        if state.is_full() {
            return Err("the agent sent the services more than a trial keeps on record".into());
        }
        Ok((std::mem::take(&mut state.calls), std::mem::take(&mut state.services.records)))
    }

    /// Arguments come in the query, and as JSON or a form.
    fn serve(&self, operation: &Operation, request: &Request) -> Reply {
        let form = |text: &[u8]| -> Record {
            let pairs = url::form_urlencoded::parse(text);
            pairs.map(|(name, value)| (name.into_owned(), value.into_owned().into())).collect()
        };
        let mut arguments = form(request.path.split_once('?').unwrap_or_default().1.as_bytes());
        arguments.extend(serde_json::from_slice(&request.body).unwrap_or_else(|_| {
            match request.body.trim_ascii().starts_with(b"{") {
                true => Record::from_iter([("unreadable".into(), lossy(&request.body).into())]),
                false => form(&request.body),
            }
        }));
        match self.perform(operation, arguments) {
            Ok(answer) => Reply::json(StatusCode::OK, &answer),
            Err(reason) => Reply::error(StatusCode::BAD_REQUEST, &reason),
        }
    }

    fn perform(&self, operation: &Operation, mut arguments: Record) -> Result<Value, String> {
        let mut state = locked(&self.state);
        if state.is_full() {
            return Err("the service is overloaded".into());
        }
        let outcome = state.services.perform(operation, &mut arguments);
        state.record(operation.name(), arguments, outcome.as_ref().err().cloned());
        outcome
    }
}

impl State {
    fn record(&mut self, name: String, arguments: Record, error: Option<String>) {
        if !self.is_full() {
            self.recorded_bytes += lines(arguments.values()).len();
            self.recorded_bytes += arguments.keys().map(String::len).sum::<usize>();
            self.calls.push(Call { time: now(), name, arguments, error });
        }
    }

    fn is_full(&self) -> bool {
        self.calls.len() >= MAX_CALLS || self.recorded_bytes >= MAX_RECORDED_BYTES
    }
}
