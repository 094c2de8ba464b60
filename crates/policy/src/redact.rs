//! What becomes of secrets and personal data in a request, and which transformations apply to it.

use std::path::PathBuf;

use serde::Serialize;

use crate::host::Destination;
use crate::path::CanonicalPath;
use crate::pattern::Pattern;

pub const SECRET_TYPES: [&str; 3] = ["api_key", "credential", "private_key"];
pub const PII_TYPES: [&str; 8] =
    ["email", "phone", "credit_card", "ssn", "iban", "ip_address", "person_name", "address"];
/// What the user's own patterns find.
pub const CUSTOM_TYPE: &str = "custom";

/// The `[redact]` table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RedactPolicy {
    /// With `secrets` and `pii` expanded.
    pub types: Vec<&'static str>,
    pub action: RedactAction,
    pub rehydrate: bool,
    /// Treated like model endpoints, whatever the request.
    pub hosts: Vec<Pattern>,
    pub rules: Vec<RedactRule>,
    pub allow: Vec<SecretGrant>,
    pub patterns: Vec<CustomPattern>,
    /// Regular expressions for values that are left alone.
    pub exceptions: Vec<String>,
    /// Absent for the default one, if that is installed.
    pub names_model: Option<NamesModel>,
    pub provider_tools: ProviderTools,
}

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RedactAction {
    Allow,
    Log,
    Redact,
    Block,
}

/// An action for some types on some hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RedactRule {
    pub hosts: Vec<Pattern>,
    pub types: Vec<&'static str>,
    pub action: RedactAction,
}

/// Names where known secrets may go as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecretGrant {
    /// Variable or key names, or the files that hold them.
    pub secrets: Vec<String>,
    pub hosts: Vec<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CustomPattern {
    pub name: String,
    pub regex: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NamesModel {
    /// None, even if one is installed.
    None,
    /// One that `stockade setup models` has fetched.
    #[serde(untagged)]
    Installed(String),
    #[serde(untagged, serialize_with = "crate::serialize::path")]
    Folder(PathBuf),
}

/// What happens to a model request that switches on a tool which the provider runs itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderTools {
    Allow,
    #[default]
    Log,
    Refuse,
}

/// One `[[transform]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Transform {
    pub direction: Direction,
    pub regex: String,
    pub replace: String,
    /// Empty for every model request.
    pub hosts: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Outbound,
    Inbound,
}

/// Where something is going, as far as these rules care.
#[derive(Clone, Copy, Debug)]
pub struct Bound<'a> {
    pub destination: &'a Destination,
    /// Absent for a connection.
    pub path: Option<&'a CanonicalPath>,
    pub is_model: bool,
}

/// What applies to one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Treatment {
    /// Types that are not listed pass.
    pub types: Vec<TypeTreatment>,
    /// The known secrets that may go there, by name or file.
    pub granted: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct TypeTreatment {
    #[serde(rename = "type")]
    pub name: &'static str,
    /// For a value that the host has indexed.
    pub known: RedactAction,
    pub pattern: RedactAction,
}

impl Default for RedactPolicy {
    fn default() -> Self {
        Self {
            types: SECRET_TYPES.into(),
            action: RedactAction::Redact,
            rehydrate: true,
            hosts: Vec::new(),
            rules: Vec::new(),
            allow: Vec::new(),
            patterns: Vec::new(),
            exceptions: Vec::new(),
            names_model: None,
            provider_tools: ProviderTools::default(),
        }
    }
}

impl RedactPolicy {
    /// Every type that is looked for on some host.
    pub fn sought(&self) -> Vec<&'static str> {
        let acting = self.rules.iter().filter(|rule| rule.action != RedactAction::Allow);
        let mut types: Vec<_> =
            self.types.iter().chain(acting.flat_map(|rule| &rule.types)).copied().collect();
        types.sort_unstable();
        types.dedup();
        types
    }

    /// Whether the workspace's credentials must be indexed.
    pub fn seeks_secrets(&self) -> bool {
        self.sought().iter().any(|name| SECRET_TYPES.contains(name))
    }

    pub fn treatment(&self, bound: Bound) -> Treatment {
        let is_rewritten = bound.is_model || bound.may_be_in(&self.hosts);
        let treat = |name: &'static str| {
            let applies = |rule: &&RedactRule| {
                // A path that can be read in two ways never earns the milder treatment.
                rule.types.contains(&name)
                    && match rule.action {
                        RedactAction::Allow | RedactAction::Log => bound.is_surely_in(&rule.hosts),
                        _ => bound.may_be_in(&rule.hosts),
                    }
            };
            let (known, pattern) = match (self.rules.iter().find(applies), self.action) {
                (Some(rule), _) => (rule.action, rule.action),
                (None, _) if !self.types.contains(&name) => return None,
                (None, action) if is_rewritten || action == RedactAction::Log => (action, action),
                (None, _) => (RedactAction::Block, RedactAction::Log),
            };
            (known != RedactAction::Allow).then_some(TypeTreatment { name, known, pattern })
        };
        let grants = self.allow.iter().filter(|grant| bound.is_surely_in(&grant.hosts));
        Treatment {
            types: self.sought().into_iter().filter_map(treat).collect(),
            granted: grants.flat_map(|grant| grant.secrets.clone()).collect(),
        }
    }
}

impl Treatment {
    pub fn of_known(&self, type_name: &str) -> RedactAction {
        self.find(type_name).map_or(RedactAction::Allow, |treated| treated.known)
    }

    pub fn of_pattern(&self, type_name: &str) -> RedactAction {
        self.find(type_name).map_or(RedactAction::Allow, |treated| treated.pattern)
    }

    /// Whether a pattern match can change or stop the request, which must then be read whole.
    pub fn rewrites(&self) -> bool {
        self.types.iter().any(|treated| treated.pattern >= RedactAction::Redact)
    }

    /// Whether what cannot be read must be refused.
    pub fn enforces(&self) -> bool {
        let is_known = |treated: &&TypeTreatment| SECRET_TYPES.contains(&treated.name);
        self.rewrites()
            || self.types.iter().filter(is_known).any(|t| t.known >= RedactAction::Redact)
    }

    pub fn seeks_secrets(&self) -> bool {
        SECRET_TYPES.iter().any(|name| self.find(name).is_some())
    }

    fn find(&self, type_name: &str) -> Option<&TypeTreatment> {
        self.types.iter().find(|treated| treated.name == type_name)
    }
}

impl Transform {
    pub fn applies(&self, direction: Direction, bound: Bound) -> bool {
        self.direction == direction
            && if self.hosts.is_empty() { bound.is_model } else { bound.may_be_in(&self.hosts) }
    }
}

impl Bound<'_> {
    /// Whether some origin might take it to be covered by one of `hosts`.
    pub fn may_be_in(&self, hosts: &[Pattern]) -> bool {
        hosts.iter().any(|pattern| {
            pattern.matches(self.destination)
                && pattern.may_cover(self.path.and_then(|path| path.segments().ok()).as_ref())
        })
    }

    /// Whether every origin would.
    pub fn is_surely_in(&self, hosts: &[Pattern]) -> bool {
        hosts.iter().any(|pattern| {
            pattern.matches(self.destination)
                && pattern.surely_covers(self.path.and_then(|path| path.segments().ok()).as_ref())
        })
    }
}
