//! Judges the messages between an MCP client and the server in the sandbox. The caller moves the bytes.

mod catalog;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
pub(crate) mod message;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use catalog::{Catalog, Sort};
use message::{Envelope, Id, MAX_NAME_BYTES};
use stockade_guard::body::{Json, Value};
use stockade_guard::shapes::Role;
use stockade_policy::McpPolicy;
use stockade_store::pins::PinFile;
use stockade_store::{Event, Kind, Verdict, escape};

use crate::Gateway;
use crate::gateway::Core;
use crate::record::Lane;
use crate::rejection::{Rejection, rule};
use crate::stages::screening::{INSTRUCTING_METHODS, McpChecks};
use crate::sync::lock;

/// Requests of the client's that await an answer.
const MAX_PENDING: usize = 1024;
/// Of a line that is shown because it is no message.
const MAX_SHOWN_BYTES: usize = 4096;
const CALL: &str = "tools/call";
const BAD_MESSAGE: &str = "bad-message";

pub struct McpFilter {
    core: Arc<Core>,
    checks: McpChecks,
    catalog: Catalog,
    pending: Mutex<HashMap<Id, Asked>>,
}

/// A message has no line break in it or after it.
pub enum Delivery {
    ToServer(Vec<u8>),
    ToClient(Vec<u8>),
    /// For standard error. It is escaped.
    Notice(String),
}

struct Asked {
    method: String,
    tool: Option<String>,
    /// It asks for a later page of a list.
    continues: bool,
}

impl McpFilter {
    pub fn new(gateway: &Gateway, policy: McpPolicy, pins: PinFile) -> Self {
        let core = gateway.0.clone();
        let checks = McpChecks::new(core.clone());
        let catalog = Catalog::new(core.clone(), checks.clone(), policy, pins);
        Self { core, checks, catalog, pending: Mutex::default() }
    }

    pub async fn client_line(&self, line: &[u8]) -> Vec<Delivery> {
        let texts = match message::split(line) {
            Ok(texts) => texts,
            Err(why) => return self.unreadable_from_client(why),
        };
        let mut out = Vec::new();
        for json in texts.iter().filter_map(|text| Json::parse(text)) {
            let envelope = Envelope::read(json.root());
            match self.client_message(json.root(), &envelope).await {
                Ok(bytes) => out.push(Delivery::ToServer(bytes)),
                Err(refusal) => {
                    let tool = called_tool(json.root(), &envelope);
                    let event = refusal.event(Kind::Mcp).detail("tool", tool);
                    // It is refused whether or not that can be recorded.
                    let _ = self
                        .core
                        .recorder
                        .record(Event { method: envelope.method.clone(), ..event })
                        .await;
                    let answer = envelope.id.as_ref().map(|id| message::error(Some(id), &refusal));
                    out.extend(answer.map(match envelope.method {
                        Some(_) => Delivery::ToClient,
                        None => Delivery::ToServer,
                    }));
                }
            }
        }
        out
    }

    pub async fn server_line(&self, line: &[u8]) -> Vec<Delivery> {
        let texts = match message::split(line) {
            Ok(texts) => texts,
            // Many servers print a banner.
            Err(why) => {
                self.drop_message(&malformed("server", why), None);
                let shown = self.log_line(line);
                let shown = &shown[..shown.floor_char_boundary(MAX_SHOWN_BYTES)];
                return vec![Delivery::Notice(format!("the server printed: {shown}"))];
            }
        };
        let mut out = Vec::new();
        for json in texts.iter().filter_map(|text| Json::parse(text)) {
            self.server_message(json.root(), &mut out).await;
        }
        out
    }

    pub fn unreadable_from_client(&self, why: &str) -> Vec<Delivery> {
        let refusal = malformed("client", why);
        self.drop_message(&refusal, None);
        vec![Delivery::ToClient(message::error(None, &refusal))]
    }

    /// Which request it answered cannot be told, so all that are open fail.
    pub fn unreadable_from_server(&self, why: &str) -> Vec<Delivery> {
        let refusal = malformed("server", why);
        self.drop_message(&refusal, None);
        let open = std::mem::take(&mut *lock(&self.pending));
        open.keys().map(|id| Delivery::ToClient(message::error(Some(id), &refusal))).collect()
    }

    /// A line of the server's own log, made safe for the client's.
    pub fn log_line(&self, line: &[u8]) -> String {
        escape(&self.checks.masked(String::from_utf8_lossy(line).trim_end()))
    }

    pub fn awaits_answers(&self) -> bool {
        !lock(&self.pending).is_empty()
    }

    async fn client_message(
        &self,
        message: Value<'_>,
        envelope: &Envelope,
    ) -> Result<Vec<u8>, Rejection> {
        message::check(message, envelope).map_err(|why| malformed("client", why))?;
        self.core.control.until_running().await;
        let (params, tool) = (message.get("params"), called_tool(message, envelope));
        let Some(method) = &envelope.method else { return Ok(self.checks.restored(message.raw())) };
        if method == CALL {
            self.catalog.permit_call(
                tool.as_deref().ok_or_else(|| malformed("client", "it names no tool"))?,
            )?;
        }
        if method == "notifications/cancelled"
            && let Some(id) = params.and_then(|params| Id::read(params.get("requestId")?))
        {
            lock(&self.pending).remove(&id);
        }
        if let Some(id) = &envelope.id {
            let pending = lock(&self.pending);
            if pending.contains_key(id) {
                return Err(malformed("client", "its id is in use"));
            }
            if pending.len() >= MAX_PENDING {
                let reason = "the server has too many requests unanswered";
                return Err(Rejection::unavailable(rule::OVERLOADED, reason).remedy("restart it"));
            }
        }
        if method == CALL || (envelope.id.is_some() && method != "ping") {
            let rule = if method == CALL { "tool-call" } else { "request" };
            let event = Event::new(Kind::Mcp, Verdict::Allow, rule).method(method);
            self.core.recorder.record(event.detail("tool", tool.clone())).await?;
        }
        if let Some(id) = &envelope.id {
            let continues = params.is_some_and(|params| params.get("cursor").is_some());
            lock(&self.pending)
                .insert(id.clone(), Asked { method: method.clone(), tool, continues });
        }
        Ok(self.checks.restored(message.raw()))
    }

    async fn server_message(&self, message: Value<'_>, out: &mut Vec<Delivery>) {
        let envelope = Envelope::read(message);
        let Envelope { id, method } = &envelope;
        let answers = id.as_ref().filter(|_| method.is_none());
        let asked = answers.and_then(|id| lock(&self.pending).remove(id));
        let outcome = match (message::check(message, &envelope), method, &asked) {
            (Err(why), ..) => Err(malformed("server", why)),
            (_, Some(method), _) => self.unasked(message, method, id.is_some()).await,
            (_, None, Some(asked)) => self.answer(message, asked, out).await,
            (_, None, None) => Err(malformed("server", "it answers no open request")),
        };
        match outcome {
            Ok(bytes) => out.push(Delivery::ToClient(bytes)),
            Err(refusal) => {
                let answer = message::error(id.as_ref(), &refusal);
                match asked {
                    Some(Asked { method, tool, .. }) => {
                        self.core
                            .recorder
                            .note(refusal.event(Kind::Mcp).method(method).detail("tool", tool));
                        out.push(Delivery::ToClient(answer));
                    }
                    None => {
                        self.drop_message(&refusal, method.clone());
                        // Why it was refused could tell the server which of its guesses is a secret.
                        let plain =
                            Rejection::refused(BAD_MESSAGE, "the request was not passed on");
                        let is_request = id.is_some() && method.is_some();
                        out.extend(
                            is_request
                                .then(|| Delivery::ToServer(message::error(id.as_ref(), &plain))),
                        );
                    }
                }
            }
        }
    }

    async fn answer(
        &self,
        message: Value<'_>,
        asked: &Asked,
        out: &mut Vec<Delivery>,
    ) -> Result<Vec<u8>, Rejection> {
        let Asked { method, tool, continues } = asked;
        let (bytes, role) = match Sort::listed_by(method).zip(message.get("result")) {
            Some((sort, result)) => {
                let edit = self.catalog.review(sort, result, *continues, out)?;
                (
                    stockade_guard::body::apply(message.raw().as_bytes(), edit.as_slice()),
                    Role::ToolDescription,
                )
            }
            None if message.get("result").is_none() => (message.raw().into(), Role::ToolResult),
            None => (message.raw().into(), role_under(method)),
        };
        self.checks.checked(bytes, method, role, tool.as_deref()).await
    }

    /// A request or a notification of the server's own.
    async fn unasked(
        &self,
        message: Value<'_>,
        method: &str,
        is_request: bool,
    ) -> Result<Vec<u8>, Rejection> {
        let bytes =
            self.checks.checked(message.raw().into(), method, role_under(method), None).await?;
        if is_request && method != "ping" {
            let event = Event::new(Kind::Mcp, Verdict::Allow, "server-request").method(method);
            self.core.recorder.record(event).await?;
        }
        Ok(bytes)
    }

    /// The server can cause these in bulk.
    fn drop_message(&self, refusal: &Rejection, method: Option<String>) {
        self.core.recorder.note_folded(Event { method, ..refusal.event(Kind::Mcp) }, Lane::Main);
    }
}

fn called_tool(message: Value, envelope: &Envelope) -> Option<String> {
    let params = message.get("params").filter(|_| envelope.method.as_deref() == Some(CALL))?;
    params.text_at("name").filter(|name| name.len() <= MAX_NAME_BYTES).map(Into::into)
}

fn role_under(method: &str) -> Role {
    if INSTRUCTING_METHODS.contains(&method) { Role::ToolDescription } else { Role::ToolResult }
}

fn malformed(sender: &str, why: &str) -> Rejection {
    Rejection::refused(BAD_MESSAGE, format!("a message of the {sender}'s was dropped: {why}"))
}
