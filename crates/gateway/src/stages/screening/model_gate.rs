//! Holds a model's tool call, code block or sentence back until it has been checked.

use std::ops::Range;

use stockade_guard::code;
use stockade_guard::model::ModelError;
use stockade_policy::{ScanAction, ScannerKind};
use stockade_store::Verdict;

use super::examiner::{Examiner, Scene, Subject, Told};
use super::hit::{Hit, Source};
use super::model_watch::{ModelWatch, Said};
use crate::limits;
use crate::rejection::{Rejection, rule};

/// What an event costs beside its bytes, so that tiny ones are bounded too.
const EVENT_OVERHEAD_BYTES: usize = 32;

pub struct ModelGate {
    examiner: Examiner,
    watch: ModelWatch,
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    told: Told,
}

impl ModelGate {
    pub fn new(examiner: Examiner) -> Option<Self> {
        examiner.scanner(ScannerKind::CodeSecurity).or(examiner.scanner(ScannerKind::Toxicity))?;
        let (watch, held, told) = Default::default();
        Some(Self { examiner, watch, held, held_bytes: 0, told })
    }

    pub async fn pass(
        &mut self,
        event: Vec<u8>,
        payload: Range<usize>,
    ) -> Result<Vec<Vec<u8>>, Rejection> {
        let (mut watch, bytes) = (std::mem::take(&mut self.watch), event.len());
        let read = move || (watch.take(&String::from_utf8_lossy(&event[payload])), watch, event);
        let (said, watch, event) = self.examiner.core.scanning.run(bytes, read).await?;
        self.watch = watch;
        self.held.push(event);
        self.held_bytes += bytes + EVENT_OVERHEAD_BYTES;
        self.check(said).await?;

        let blocks = |kind| self.examiner.action(kind) == Some(ScanAction::Block);
        let holds = (blocks(ScannerKind::CodeSecurity) && self.watch.is_in_code())
            || (blocks(ScannerKind::Toxicity) && self.watch.has_unchecked_prose());
        match (holds, self.held_bytes + self.watch.open_bytes() > limits::WHOLE_BODY_BYTES) {
            (true, true) => {
                let reason = "the model's reply is too long to be held until it is checked";
                Err(Rejection::refused(rule::BODY_TOO_LARGE, reason))
            }
            (true, false) => Ok(Vec::new()),
            (false, true) => self.finish().await,
            (false, false) => Ok(self.release()),
        }
    }

    pub async fn finish(&mut self) -> Result<Vec<Vec<u8>>, Rejection> {
        let said = self.watch.finish();
        self.check(said).await?;
        Ok(self.release())
    }

    fn release(&mut self) -> Vec<Vec<u8>> {
        self.held_bytes = 0;
        std::mem::take(&mut self.held)
    }

    async fn check(&mut self, said: Vec<Said>) -> Result<(), Rejection> {
        for said in said {
            let kind = match &said {
                Said::Prose(text) if !text.contains(char::is_alphabetic) => continue,
                Said::Prose(_) => ScannerKind::Toxicity,
                _ => ScannerKind::CodeSecurity,
            };
            let Some(action) = self.examiner.action(kind) else { continue };
            let work = move |scene: &Scene| scan(scene, said, action);
            let (subject, hits) = self.examiner.run(usize::MAX, work).await?;
            self.examiner.report(&subject, &hits, &mut self.told);
            if let Some(hit) = hits.iter().find(|hit| hit.verdict == Verdict::Deny) {
                return Err(hit.refusal(subject.source));
            }
        }
        Ok(())
    }
}

fn scan(scene: &Scene, said: Said, action: ScanAction) -> Result<(Subject, Vec<Hit>), ModelError> {
    let spoken =
        |text: String| Subject { source: Source::ModelReply, tool: None, text: text.into() };
    let (findings, subject) = match said {
        Said::Prose(text) => {
            let subject = spoken(text);
            let hit = scene.toxicity(&subject)?;
            return Ok((subject, Vec::from_iter(hit)));
        }
        Said::Code(text) => (code::scan_text(&text), spoken(text)),
        Said::Call { tool, arguments } => {
            // A custom tool takes free text in place of JSON.
            let is_json = arguments.trim_start().starts_with(['{', '[']);
            let findings = match is_json {
                true => code::scan_tool_call(&arguments),
                false => {
                    code::scan_tool_call(&serde_json::json!({ "input": arguments }).to_string())
                }
            };
            (findings, Subject { source: Source::ToolCall, tool, text: arguments.into() })
        }
    };
    let waived = scene.waived(ScannerKind::CodeSecurity, subject.tool.as_deref());
    let hits = Hit::code(&findings, &waived, subject.source.verdict(action));
    Ok((subject, hits))
}
