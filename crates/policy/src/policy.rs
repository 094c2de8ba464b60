//! A compiled policy.

use serde::Serialize;

use crate::compile::deny_rules;
use crate::entry::Entry;
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::network::NetworkPolicy;
use crate::permit::{AttachPermit, RequestPermit};
use crate::sandbox::SandboxSettings;
use crate::secret::{Refresh, SecretBinding};

/// Everything that one sandbox is granted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Policy {
    pub sandbox: SandboxSettings,
    pub network: NetworkPolicy,
    pub secrets: Vec<SecretBinding>,
    /// For the operator, once, at launch.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Policy {
    /// The secrets whose real values may go into this request. There are none without TLS.
    pub fn credentials_for(&self, request: &RequestPermit, tls: bool) -> Vec<AttachPermit<'_>> {
        let applies = |binding: &SecretBinding| {
            binding.hosts.iter().any(|pattern| {
                pattern.matches(&request.destination)
                    && (pattern.prefix.is_none()
                        || pattern.surely_covers(request.path.segments().ok().as_ref()))
            })
        };
        let bindings = self.secrets.iter().enumerate();
        bindings
            .filter(|(_, binding)| tls && applies(binding))
            .map(|(index, binding)| AttachPermit { index, binding })
            .collect()
    }

    /// The refresh endpoints that this request might reach.
    pub fn refreshes_for(&self, request: &RequestPermit) -> Vec<(&SecretBinding, &Refresh)> {
        let endpoints = self.secrets.iter().filter_map(|b| Some((b, b.refresh.as_ref()?)));
        endpoints.filter(|(_, refresh)| refresh.matches(request)).collect()
    }

    /// A narrower policy, which also denies `pattern`: anything that `deny` accepts.
    pub fn withdraw(&self, pattern: &str, groups: &Groups) -> Result<Policy, PolicyError> {
        let entries = Entry::parse_list(pattern, &Place::flag("withdraw", pattern))?;
        let mut narrowed = self.clone();
        let passthrough = &self.network.passthrough;
        for rule in deny_rules("withdrawn", &entries, passthrough, groups, &mut narrowed.warnings)?
        {
            if !narrowed.network.deny.contains(&rule) {
                narrowed.network.deny.push(rule);
            }
        }
        Ok(narrowed)
    }

    /// The form that is hashed and logged: defaults filled in, groups expanded and keys sorted.
    /// The values of `env` settings are left out, since people put credentials there.
    pub fn canonical_json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json["version"] = crate::keys::VERSION.into();
        json.sort_all_objects();
        json
    }
}
