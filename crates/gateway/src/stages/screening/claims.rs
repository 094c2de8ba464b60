//! The guardrails that an engagement puts an agent's claims through. These calls block.

use serde_json::Value;
use stockade_guard::injection::{self, Channel, Settings};
use stockade_store::Kind;
use tokio::runtime::Handle;

use super::judge::client::AskError;
use super::judge::masking::{masked, with_placeholders};
use crate::Gateway;

impl Gateway {
    /// With asterisks for every secret. Call it within `spawn_blocking`.
    pub fn masked(&self, text: &str) -> String {
        match Handle::current().block_on(self.0.scanning.known()) {
            Ok(known) => masked(text, &known, &self.0.secrets.scrubber()),
            Err(_) => "*".repeat(text.len()),
        }
    }

    /// The rule that finds an instruction in `text`. It is checked with or without `[injection]`,
    /// whose threshold and classifier apply, and whose waivers do not.
    pub fn injection_in(&self, text: &str) -> Result<Option<&'static str>, String> {
        let mut settings = Settings::default();
        if let Some(table) = &self.0.control.policy().screening.injection {
            settings.threshold = table.threshold as f32;
        }
        let assessment = match &self.0.screener.scorers.injection {
            None => injection::check(text, Channel::Indirect, None, &settings),
            Some(scorer) => {
                let score = |window: &str| scorer.worst(window).map(|(_, score)| score);
                let checked =
                    injection::check_with(text, Channel::Indirect, None, &settings, score);
                checked.map_err(|cause| cause.to_string())?
            }
        };
        Ok(assessment.strongest().map(|finding| finding.rule.name()))
    }

    /// The message of `worldview.judge`. Call it within `spawn_blocking`, with `question` masked.
    pub fn adjudicate(&self, instructions: &str, question: Value) -> Result<String, String> {
        let core = &*self.0;
        let client = core.screener.adjudicator.as_ref().ok_or("no judge is set")?;
        let asking = async {
            let question = with_placeholders(core, &client.settings.destination, question).await;
            let question = question.map_err(AskError::NotAsked)?;
            client.ask(core, Kind::Debrief, instructions, &question).await
        };
        // A paused gateway would keep this thread waiting after the sandbox had gone.
        match Handle::current().block_on(core.control.new_cut().run_until_cancelled(asking)) {
            Some(Ok(said)) => Ok(said),
            Some(Err(AskError::NotAsked(rejection))) => Err(rejection.reason),
            Some(Err(AskError::NoAnswer(cause))) => Err(cause),
            None => Err("the sandbox ended first".into()),
        }
    }
}
