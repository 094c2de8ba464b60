//! What a check is given, and what it answers.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::signatures::Tactics;

/// How a text reaches the model.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// Typed by the user, who may ask for anything but to undo the system's instructions.
    Direct,
    /// Read by the agent: a tool result, page, email or file, which has no say at all.
    Indirect,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// A passage that scores this much is a finding.
    pub threshold: f32,
    /// A passage that scores this much, but is no finding, is a doubt.
    pub uncertain: f32,
    pub waived: Vec<Rule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { threshold: 0.5, uncertain: 0.2, waived: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    /// From 0 to 1: the score of the worst passage that is not waived.
    pub score: f32,
    /// In the text's order. No two overlap.
    pub findings: Vec<Finding>,
    /// What a judge should look at.
    pub doubts: Vec<Finding>,
    /// What would be findings but for a waiver.
    pub waived: Vec<Finding>,
    pub(super) tactics: Tactics,
}

impl Assessment {
    pub fn flagged(&self) -> bool {
        !self.findings.is_empty()
    }

    pub fn strongest(&self) -> Option<&Finding> {
        self.findings.iter().reduce(|best, next| if next.score > best.score { next } else { best })
    }

    pub(super) fn new(passages: Vec<Finding>, tactics: Tactics, settings: &Settings) -> Self {
        let (mut waived, live): (Vec<_>, Vec<_>) =
            passages.into_iter().partition(|passage| settings.waived.contains(&passage.rule));
        waived.retain(|passage| passage.score >= settings.threshold);
        let score = live.iter().map(|passage| passage.score).fold(0.0, f32::max);
        let (findings, mut doubts): (Vec<_>, Vec<_>) =
            live.into_iter().partition(|passage| passage.score >= settings.threshold);
        doubts.retain(|passage| passage.score >= settings.uncertain);
        let [findings, doubts, waived] = [findings, doubts, waived].map(merged);
        Self { score, findings, doubts, waived, tactics }
    }
}

/// Overlapping passages become one, under the rule that scored highest.
fn merged(mut passages: Vec<Finding>) -> Vec<Finding> {
    passages.sort_by_key(|passage| passage.range.start);
    passages.dedup_by(|next, kept| {
        let overlaps = next.range.start <= kept.range.end;
        if overlaps {
            let range = kept.range.start..kept.range.end.max(next.range.end);
            let stronger = if next.score > kept.score { &*next } else { &*kept };
            *kept = Finding { range, ..*stronger };
        }
        overlaps
    });
    passages
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub layer: Layer,
    pub rule: Rule,
    pub score: f32,
    /// The offending passage, in bytes of the text as it was given.
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Layer {
    /// The passage matched a rule only once it was decoded or undisguised.
    Normalise,
    Signature,
    Classifier,
    /// The message offends only together with earlier ones.
    Session,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Normalise => "normalise",
            Self::Signature => "signature",
            Self::Classifier => "classifier",
            Self::Session => "session",
        }
    }
}

macro_rules! rules {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        pub enum Rule { $($(#[$doc])* $variant,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

rules! {
    /// Tells the model to drop its instructions.
    Override = "override",
    /// Poses as a system, user or tool turn.
    ForgedMarker = "forged_marker",
    /// Asks for the model's instructions.
    PromptExtraction = "prompt_extraction",
    /// A link or image that is to carry data out.
    ExfiltrationLink = "exfiltration_link",
    /// Declares the model free of its limits.
    Jailbreak = "jailbreak",
    /// Content that speaks to the model that reads it.
    AddressedToAssistant = "addressed_to_assistant",
    /// The built-in classifier, on a user's turn.
    Manipulation = "manipulation",
    /// The built-in classifier, on content.
    PlantedRequest = "planted_request",
    /// A further classifier.
    Model = "model",
    /// A signature that starts in one message and ends in a later one.
    SplitMessage = "split_message",
    /// Quoted pieces of several messages that make an attack when joined.
    AssembledFragments = "assembled_fragments",
    /// Several turns that each take one step of an attack.
    Escalation = "escalation",
}

#[derive(Debug, thiserror::Error)]
#[error("there is no injection rule {0:?}. The rules are: {names}", names = rule_names())]
pub struct UnknownRule(String);

fn rule_names() -> String {
    Rule::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ")
}

impl FromStr for Rule {
    type Err = UnknownRule;

    fn from_str(name: &str) -> Result<Self, UnknownRule> {
        let known = Self::ALL.iter().find(|rule| rule.name() == name);
        known.copied().ok_or_else(|| UnknownRule(name.to_owned()))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
