//! Why something that the guest asked for was refused.

use serde::Serialize;

/// A denial, with the rule behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    /// A stable name in printable ASCII, fit for a header value.
    pub rule: String,
    pub reason: String,
    /// The flag that would allow it, where one would. Safe to paste into a shell.
    pub remedy: Option<String>,
}

impl Refusal {
    pub fn new(rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { rule: rule.into(), reason: reason.into(), remedy: None }
    }

    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}
