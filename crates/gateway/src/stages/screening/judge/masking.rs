//! What the judge is shown, with no secret in it whatever `[redact]` says of the agent's own model.

use std::ops::Range;

use serde_json::{Value, json};
use stockade_guard::Scrubber;
use stockade_guard::body::{Document, apply};
use stockade_guard::detect::{DataType, Detector, MAX_MATCH_BYTES, Settings};
use stockade_guard::known::Matcher;
use stockade_guard::redact::{Inspection, Place};
use stockade_policy::{Destination, RedactAction, Treatment, TypeTreatment};

use super::failure;
use crate::gateway::Core;
use crate::rejection::Rejection;
use crate::stages::screening::examiner::Subject;
use crate::stages::screening::turns::{Session, excerpt};

const TASK_BYTES: usize = 4096;
const TURN_BYTES: usize = 1024;

pub struct Case {
    /// The suspect text. Each byte is where it was, so the judge's quotes lead back to the original.
    pub text: String,
    context: Value,
}

impl Case {
    /// Texts are masked before they are cut, since half of a secret would not be recognised.
    pub async fn new(core: &Core, subject: &Subject, session: &Session) -> Result<Self, Rejection> {
        let (known, vault) = (core.scanning.known().await?, core.secrets.scrubber());
        let (subject, session) = (subject.clone(), session.clone());
        let work = move || {
            let brief = |text: &str, bytes| {
                let wide = masked(&excerpt(text, bytes + 2 * MAX_MATCH_BYTES), &known, &vault);
                excerpt(&wide, bytes).into_owned()
            };
            let label = |Subject { source, tool, .. }: &Subject| json!({ "from": source.name(), "tool": tool.as_ref().map(|name| brief(name, TURN_BYTES)) });
            let recent = session.recent.iter().map(|turn| {
                let mut shown = label(turn);
                shown["text"] = brief(&turn.text, TURN_BYTES).into();
                shown
            });
            let context = json!({
                "task": session.task.as_ref().map(|task| brief(task, TASK_BYTES)),
                "recent_turns": recent.collect::<Vec<_>>(),
                "suspect": label(&subject),
            });
            Self { text: masked(&subject.text, &known, &vault), context }
        };
        core.scanning.run(usize::MAX, work).await
    }

    pub async fn question(
        &self,
        core: &Core,
        to: &Destination,
        segment: Range<usize>,
    ) -> Result<String, Rejection> {
        let mut question = self.context.clone();
        question["suspect"]["text"] = self.text[segment].into();
        with_placeholders(core, to, question).await
    }
}

/// `question` as JSON, with placeholders for every type that policy looks for on any host.
pub async fn with_placeholders(
    core: &Core,
    to: &Destination,
    question: Value,
) -> Result<String, Rejection> {
    let (known, pattern) = (RedactAction::Redact, RedactAction::Redact);
    let sought = core.control.policy().redact.sought().into_iter();
    let types = sought.map(|name| TypeTreatment { name, known, pattern }).collect();
    let (scanning, treatment) = (&core.scanning, Treatment { types, granted: Vec::new() });
    let mut inspection =
        Inspection::new(scanning.redactor.clone(), treatment, to, scanning.known().await?);
    let work = move || {
        let bytes = question.to_string().into_bytes();
        let edits = inspection.document(Place::Body, &Document::new(&bytes, ""), None);
        edits.map(|edits| String::from_utf8_lossy(&apply(&bytes, &edits)).into_owned())
    };
    scanning.run(usize::MAX, work).await?.map_err(failure)
}

/// With asterisks for every secret, byte for byte.
pub fn masked(text: &str, known: &Matcher, vault: &Scrubber) -> String {
    let detector =
        Detector::new(Settings { types: DataType::SECRETS.into(), ..Settings::default() });
    let mut bytes = text.as_bytes().to_vec();
    let by_value = known.find(&bytes).into_iter().map(|found| found.range);
    let by_pattern = detector.find(text, None).into_iter().map(|span| span.range());
    let scrubbed = vault.scrub(&bytes).unwrap_or_default();
    let in_vault = text.char_indices().map(|(at, c)| at..at + c.len_utf8());
    let in_vault = in_vault.filter(|at| {
        scrubbed.get(at.clone()).is_some_and(|now| now != text[at.clone()].as_bytes())
    });
    by_value.chain(by_pattern).chain(in_vault).for_each(|range| bytes[range].fill(b'*'));
    String::from_utf8_lossy(&bytes).into_owned()
}
