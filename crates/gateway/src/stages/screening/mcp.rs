//! Treats an MCP server's messages as parts of a model request, which its client will make of them.

use std::sync::Arc;

use bytes::Bytes;
use stockade_guard::body::{Document, Edit, Json, Text, Visitor, apply};
use stockade_guard::redact::{Inspection, Place};
use stockade_guard::reply::Editor;
use stockade_guard::shapes::{ModelRequest, Role};
use stockade_policy::{Bound, Destination, McpPolicy, Policy, ScannerKind};
use stockade_store::{Event, Kind, Verdict};

use super::examiner::{Examiner, Told};
use super::hit::{self, Source};
use super::turns::Turn;
use crate::gateway::Core;
use crate::rejection::{Rejection, rule};
use crate::scanning;
use crate::stages::scrubbed;
use crate::sync::lock;

/// What comes under these is a request to the model by design, so only signatures tell anything.
pub const INSTRUCTING_METHODS: [&str; 2] = ["prompts/get", "sampling/createMessage"];

#[derive(Clone)]
pub struct McpChecks {
    core: Arc<Core>,
    policy: Arc<Policy>,
    client: Destination,
}

struct Reading<'a> {
    method: &'a str,
    role: Role,
    tool: Option<&'a str>,
}

impl McpChecks {
    pub fn new(core: Arc<Core>) -> Self {
        let policy = Arc::new(core.control.policy().for_mcp_client());
        Self { core, policy, client: McpPolicy::client() }
    }

    /// What the client may have of a server's message. It works on the caller's thread.
    pub async fn checked(
        &self,
        message: Vec<u8>,
        method: &str,
        role: Role,
        tool: Option<&str>,
    ) -> Result<Vec<u8>, Rejection> {
        let reading = Reading { method, role, tool };
        let masked = self.core.secrets.scrubber().scrub(&message);
        if masked.is_some() {
            self.core.recorder.note(scrubbed("mcp").method(method));
        }
        let redacted = self.redacted(masked.unwrap_or(message), &reading).await?;
        self.screened(redacted, &reading).await
    }

    /// A client's message, with the server's own values back in place of their placeholders.
    pub fn restored(&self, message: &str) -> Vec<u8> {
        struct Restoring(Box<dyn Editor>);
        impl Visitor for Restoring {
            fn visit(&mut self, text: Text) -> Vec<Edit> {
                self.0.edit(text.text, true).edits
            }
        }
        let (redactor, secrets) = (&self.core.scanning.redactor, self.core.secrets.clone());
        if !redactor.restores_from(&self.client) {
            return message.into();
        }
        let restorer =
            redactor.restorer(&self.client, move |value| secrets.is_in(value.as_bytes()));
        let bytes = message.as_bytes();
        apply(bytes, &Document::new(bytes, "").walk(&mut Restoring(restorer)))
    }

    /// For text of the server's that is stored or logged.
    pub fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.core.secrets.known().scrub_text(&mut text);
        self.core.scanning.mask_known(&mut text);
        self.core.scanning.redactor.mask_patterns(&text, |kind| kind.is_secret()).unwrap_or(text)
    }

    async fn redacted(
        &self,
        message: Vec<u8>,
        reading: &Reading<'_>,
    ) -> Result<Vec<u8>, Rejection> {
        let bound = Bound { destination: &self.client, path: None, is_model: true };
        let treatment = self.policy.redact.treatment(bound);
        if treatment.types.is_empty() {
            return Ok(message);
        }
        let (redactor, known) =
            (self.core.scanning.redactor.clone(), self.core.scanning.known().await?);
        let mut inspection = Inspection::new(redactor, treatment, &self.client, known);
        let document = Document::new(&message, "");
        let edits =
            inspection.document(Place::Body, &document, Some(&reading.shape(document.json())?));
        let edits = edits.map_err(|error| {
            Rejection::refused(
                rule::BODY_TOO_LARGE,
                format!("the message cannot be rewritten: {error}"),
            )
        })?;
        let report = inspection.report();
        for event in scanning::events(&report) {
            self.core.recorder.note(event.method(reading.method).detail("tool", reading.tool));
        }
        match report.blocker() {
            Some(finding) => Err(scanning::refusal(finding, &self.client)),
            None => Ok(apply(&message, &edits)),
        }
    }

    async fn screened(
        &self,
        message: Vec<u8>,
        reading: &Reading<'_>,
    ) -> Result<Vec<u8>, Rejection> {
        let event = Event::new(Kind::Injection, Verdict::Allow, "").method(reading.method);
        let examiner =
            Examiner::for_model(self.core.clone(), self.policy.clone(), self.client.clone(), event);
        let message = Bytes::from(message);
        let json = str::from_utf8(&message).ok().and_then(Json::parse);
        let mut turns = Turn::all(&reading.shape(json.as_ref())?, &message);
        if reading.role == Role::ToolDescription && !INSTRUCTING_METHODS.contains(&reading.method) {
            turns.iter_mut().for_each(|turn| turn.source = Source::ServerDescription);
        }
        let session = lock(&self.core.screener.session).clone();
        let invisible = examiner.action(ScannerKind::InvisibleText);
        let (mut edits, mut told, mut tool) = (Vec::new(), Told::new(), None);
        for turn in &turns {
            let subject = &turn.subject();
            if std::mem::replace(&mut tool, subject.tool.clone()) != subject.tool {
                told.clear();
            }
            let hits = examiner.examine(subject, &session).await?.hits;
            examiner.report(subject, &hits, &mut told);
            edits.extend(turn.lift(hit::edits(&subject.text, &hits, invisible)));
        }
        Ok(apply(&message, &edits))
    }
}

impl Reading<'_> {
    fn shape(&self, json: Option<&Json>) -> Result<ModelRequest, Rejection> {
        let unreadable =
            || Rejection::refused(rule::BODY_UNREADABLE, "the message cannot be checked");
        Ok(ModelRequest::from_mcp(json.ok_or_else(unreadable)?.root(), self.role, self.tool))
    }
}
