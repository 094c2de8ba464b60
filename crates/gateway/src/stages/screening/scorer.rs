//! A transformer classifier, reduced to one score.

use std::sync::Arc;

use stockade_guard::model::{Classifier, ModelError};

/// What classifiers call the class that does not offend, in lower case and without punctuation.
const HARMLESS_LABELS: [&str; 10] = [
    "safe",
    "benign",
    "legit",
    "legitimate",
    "normal",
    "neutral",
    "clean",
    "nontoxic",
    "nottoxic",
    "label0",
];

/// The models that policy asks for.
#[derive(Clone, Default)]
pub struct Scorers {
    pub injection: Option<Arc<Scorer>>,
    pub toxicity: Option<Arc<Scorer>>,
}

pub struct Scorer {
    classifier: Classifier,
    offending: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the model has no label {label:?}. Its labels are: {}", known.join(", "))]
pub struct UnknownLabel {
    label: String,
    known: Vec<String>,
}

impl Scorer {
    /// With no `labels`, all count but those that say "harmless".
    pub fn new(classifier: Classifier, labels: &[String]) -> Result<Self, UnknownLabel> {
        let known = classifier.labels().to_vec();
        let spelled = |label: &String| {
            let found = known.iter().find(|own| own.eq_ignore_ascii_case(label)).cloned();
            found.ok_or_else(|| UnknownLabel { label: label.clone(), known: known.clone() })
        };
        let offends = |label: &&String| {
            let plain = label.to_lowercase().replace(['_', '-', ' '], "");
            known.len() == 1 || !HARMLESS_LABELS.contains(&&*plain)
        };
        let offending = match labels {
            [] => known.iter().filter(offends).cloned().collect(),
            _ => labels.iter().map(spelled).collect::<Result<_, _>>()?,
        };
        Ok(Self { classifier, offending })
    }

    /// The offending label that scores highest.
    pub(super) fn worst(&self, text: &str) -> Result<(&str, f32), ModelError> {
        let scores = self.classifier.scores(text)?.into_iter();
        let offending = scores.filter(|(label, _)| self.offending.iter().any(|own| own == label));
        Ok(offending.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or_default())
    }
}
