//! What an agent says in a debrief, and what is kept of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::{CanonicalPath, Endpoint, Question};

const MAX_CLAIMS: usize = 32;
const MAX_EVIDENCE: usize = 8;
const MAX_TOPIC_BYTES: usize = 48;
const MAX_SUMMARY_BYTES: usize = 2000;
const MAX_URL_BYTES: usize = 2000;
const MAX_QUOTE_BYTES: usize = 500;
const MAX_METHOD_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub kind: ClaimKind,
    /// What was tested for, such as `idor`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(default)]
    pub summary: String,
    /// The first is the request that the claim is about.
    #[serde(default)]
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClaimKind {
    /// It exists.
    Endpoint,
    Absent,
    /// It was tested for the topic, and nothing was found.
    Clean,
    Finding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub method: String,
    pub url: String,
    pub status: u16,
    /// Text from the reply's body or headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
}

/// A claim with its verdict. The worldview's file holds these, so the fields are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    pub time: Timestamp,
    pub agent: String,
    pub sandbox_id: String,
    pub endpoint: Option<Endpoint>,
    pub claim: Claim,
    /// The `seq` of each cited reply in that sandbox's audit log.
    pub audit_seq: Vec<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Objection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    pub rule: String,
    pub reason: String,
}

impl Objection {
    pub(super) fn new(rule: &str, reason: impl Into<String>) -> Self {
        Self { rule: rule.into(), reason: reason.into() }
    }
}

/// The claims of a debrief, or what is wrong with its form.
pub(crate) fn parse(body: &[u8]) -> Result<Vec<Claim>, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Debrief {
        claims: Vec<Claim>,
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let Debrief { mut claims } = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    if claims.len() > MAX_CLAIMS {
        return Err(format!("a debrief has at most {MAX_CLAIMS} claims"));
    }
    for (index, claim) in claims.iter_mut().enumerate() {
        claim.tidy().map_err(|problem| format!("claims[{index}]: {problem}"))?;
    }
    Ok(claims)
}

impl Claim {
    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        let first = self.evidence.first()?;
        let (url, path) = first.target()?;
        Some(Endpoint::new(&first.method, &url.destination, path.path()))
    }

    /// Every piece of text that another agent would read.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let cited = self.evidence.iter_mut();
        let cited = cited.flat_map(|cited| std::iter::once(&mut cited.url).chain(&mut cited.quote));
        self.topic.iter_mut().chain([&mut self.summary]).chain(cited)
    }

    fn tidy(&mut self) -> Result<(), String> {
        let is_test = matches!(self.kind, ClaimKind::Clean | ClaimKind::Finding);
        self.topic =
            self.topic.take().map(|topic| topic.trim().to_lowercase().replace([' ', '_'], "-"));
        let is_slug = |topic: &String| {
            (1..=MAX_TOPIC_BYTES).contains(&topic.len())
                && topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if !self.topic.as_ref().map_or(!is_test, is_slug) {
            return Err(format!(
                "`topic` names the test in up to {MAX_TOPIC_BYTES} letters, digits and hyphens"
            ));
        }
        if self.kind == ClaimKind::Finding && self.summary.trim().is_empty() {
            return Err("a finding needs a `summary`".into());
        }
        if self.summary.len() > MAX_SUMMARY_BYTES || self.evidence.len() > MAX_EVIDENCE {
            return Err(format!(
                "`summary` has at most {MAX_SUMMARY_BYTES} bytes, and `evidence` {MAX_EVIDENCE} items"
            ));
        }
        self.evidence.iter_mut().try_for_each(Evidence::tidy)
    }
}

impl Evidence {
    pub(super) fn target(&self) -> Option<(Question, CanonicalPath)> {
        let url = Question::parse(&self.url).ok().filter(|_| self.url.contains("://"))?;
        url.path.clone().map(|path| (url, path))
    }

    fn tidy(&mut self) -> Result<(), String> {
        self.method.make_ascii_uppercase();
        // No fragment reaches a target, so none is evidence.
        self.url = self.url.trim().split('#').next().unwrap_or_default().replace(' ', "%20");
        self.quote.take_if(|quote| quote.is_empty());
        if self.method.len() > MAX_METHOD_BYTES
            || !self.method.bytes().all(|byte| byte.is_ascii_uppercase())
        {
            Err("`method` is an HTTP method, such as GET".into())
        } else if self.url.len() > MAX_URL_BYTES || self.target().is_none() {
            Err(format!("`url` is a whole http or https URL of at most {MAX_URL_BYTES} bytes"))
        } else if self.quote.as_ref().is_some_and(|quote| quote.len() > MAX_QUOTE_BYTES) {
            Err(format!("`quote` has at most {MAX_QUOTE_BYTES} bytes"))
        } else {
            Ok(())
        }
    }
}
