//! The scanners of text: `[injection]`, `[invisible_text]`, `[code_security]` and `[toxicity]`.

use std::path::PathBuf;

use serde::Serialize;

use crate::judge::JudgePolicy;
use crate::pattern::Pattern;
use crate::redact::Bound;

/// Each is off without its table.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Screening {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub injection: Option<InjectionPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invisible_text: Option<Scanner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_security: Option<Scanner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toxicity: Option<ToxicityPolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ScannerKind {
    #[default]
    Injection,
    InvisibleText,
    CodeSecurity,
    Toxicity,
}

/// What all four tables have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Scanner {
    pub action: ScanAction,
    /// Whose replies are checked, beside model traffic. Empty for every host.
    pub hosts: Vec<Pattern>,
    pub skip_hosts: Vec<Pattern>,
    /// If there are any, no other host's traffic is read, not even a model's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only_hosts: Vec<Pattern>,
    /// The body of a request that is not for a model is read too, as a user's words.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all_requests: bool,
    #[serde(rename = "waive")]
    pub waivers: Vec<Waiver>,
}

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ScanAction {
    Log,
    Strip,
    Block,
}

/// Lets one rule pass on one source. All that it names must match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Waiver {
    pub rule: &'static str,
    pub host: Vec<Pattern>,
    pub tool: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InjectionPolicy {
    #[serde(flatten)]
    pub scanner: Scanner,
    pub task: Option<String>,
    pub threshold: f64,
    pub uncertain: f64,
    /// A classifier beside the built-in one.
    pub classifier: Option<ClassifierChoice>,
    pub judge: Option<JudgePolicy>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToxicityPolicy {
    #[serde(flatten)]
    pub scanner: Scanner,
    pub threshold: f64,
    pub classifier: ClassifierChoice,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClassifierChoice {
    /// An installed model's name, or a folder.
    #[serde(serialize_with = "crate::serialize::path")]
    pub model: PathBuf,
    /// Those that count against a text. Empty for all that do not say "harmless".
    pub labels: Vec<String>,
}

impl ScannerKind {
    pub const ALL: [Self; 4] =
        [Self::Injection, Self::InvisibleText, Self::CodeSecurity, Self::Toxicity];

    /// Its table's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Injection => "injection",
            Self::InvisibleText => "invisible_text",
            Self::CodeSecurity => "code_security",
            Self::Toxicity => "toxicity",
        }
    }

    fn reads_only_models(self) -> bool {
        matches!(self, Self::CodeSecurity | Self::Toxicity)
    }
}

impl Screening {
    pub fn scanner(&self, kind: ScannerKind) -> Option<&Scanner> {
        match kind {
            ScannerKind::Injection => self.injection.as_ref().map(|table| &table.scanner),
            ScannerKind::InvisibleText => self.invisible_text.as_ref(),
            ScannerKind::CodeSecurity => self.code_security.as_ref(),
            ScannerKind::Toxicity => self.toxicity.as_ref().map(|table| &table.scanner),
        }
    }

    /// The scanner, if it reads such a request or its reply.
    pub fn at(&self, kind: ScannerKind, bound: Bound) -> Option<&Scanner> {
        self.scanner(kind).filter(|Scanner { hosts, skip_hosts, only_hosts, .. }| {
            let is_listed = hosts.is_empty() || bound.may_be_in(hosts);
            !bound.is_surely_in(skip_hosts)
                && (only_hosts.is_empty() || bound.may_be_in(only_hosts))
                && (bound.is_model || (is_listed && !kind.reads_only_models()))
        })
    }

    pub fn applies(&self, bound: Bound) -> bool {
        ScannerKind::ALL.into_iter().any(|kind| self.at(kind, bound).is_some())
    }

    /// Whether what cannot be read must be refused.
    pub fn enforces(&self, bound: Bound) -> bool {
        let mut scanners = ScannerKind::ALL.into_iter().filter_map(|kind| self.at(kind, bound));
        scanners.any(|scanner| scanner.action != ScanAction::Log)
    }

    /// The scanners that read the body of a request there which is not for a model.
    pub fn of_other_requests(&self, bound: Bound) -> impl Iterator<Item = &Scanner> {
        let scanners =
            ScannerKind::ALL.map(|kind| self.at(kind, Bound { is_model: true, ..bound }));
        scanners.into_iter().flatten().filter(|scanner| scanner.all_requests)
    }

    pub fn judge(&self) -> Option<&JudgePolicy> {
        self.injection.as_ref()?.judge.as_ref()
    }
}

impl Scanner {
    /// The rules that are waived for a text. A command has neither a host nor a tool.
    pub fn waived(&self, bound: Option<Bound>, tool: Option<&str>) -> Vec<&'static str> {
        let covers = |waiver: &&Waiver| {
            (waiver.host.is_empty() || bound.is_some_and(|at| at.is_surely_in(&waiver.host)))
                && (waiver.tool.is_none() || waiver.tool.as_deref() == tool)
        };
        self.waivers.iter().filter(covers).map(|waiver| waiver.rule).collect()
    }
}
