//! A compiled policy.

use serde::Serialize;

use crate::action::Action;
use crate::audit::AuditSettings;
use crate::compile::deny_rules;
use crate::entry::Entry;
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::guardian::GuardianPolicy;
use crate::host::Destination;
use crate::network::NetworkPolicy;
use crate::path::CanonicalPath;
use crate::permit::{AttachPermit, ConnectPermit, HOST_PORT_RULE, RequestPermit};
use crate::redact::{Bound, Direction, ProviderTools, RedactPolicy, Transform};
use crate::refusal::Refusal;
use crate::sandbox::SandboxSettings;
use crate::scope::Tier;
use crate::screening::Screening;
use crate::secret::{Refresh, SecretBinding};

/// Everything that one sandbox is granted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Policy {
    pub sandbox: SandboxSettings,
    pub audit: AuditSettings,
    pub network: NetworkPolicy,
    pub secrets: Vec<SecretBinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<crate::McpPolicy>,
    pub redact: RedactPolicy,
    #[serde(rename = "transform")]
    pub transforms: Vec<Transform>,
    #[serde(flatten)]
    pub screening: Screening,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guardian: Option<GuardianPolicy>,
    /// `worldview.judge`, for an engagement's agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adjudicator: Option<crate::JudgePolicy>,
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
                    && (pattern.is_whole_host() || {
                        let segments = request.path.segments_for(&request.action).ok();
                        pattern.surely_admits(&request.action, segments.as_ref())
                    })
            })
        };
        let tier = self.scope().and_then(|scope| scope.tier(&request.destination));
        let bindings = self.secrets.iter().enumerate();
        bindings
            .filter(|(_, binding)| tls && tier != Some(Tier::Visit) && applies(binding))
            .map(|(index, binding)| AttachPermit { index, binding })
            .collect()
    }

    /// The refresh endpoints that this request might reach.
    pub fn refreshes_for(&self, request: &RequestPermit) -> Vec<(&SecretBinding, &Refresh)> {
        let endpoints = self.secrets.iter().filter_map(|b| Some((b, b.refresh.as_ref()?)));
        endpoints.filter(|(_, refresh)| refresh.matches(request)).collect()
    }

    /// May the guest reach this port of the host's loopback?
    pub fn host_port(&self, port: u16) -> Result<ConnectPermit, Refusal> {
        if !self.sandbox.host_ports.contains(&port) {
            let refusal =
                Refusal::new(HOST_PORT_RULE, "policy does not open this port of the host");
            return Err(refusal.with_remedy(format!("--host-port {port}")));
        }
        let destination = Destination::host_port(port);
        let http_only = self.network.host_port_rules(&destination).is_some();
        Ok(ConnectPermit {
            rule: HOST_PORT_RULE.into(),
            destination,
            passthrough: !http_only,
            http_only,
            route: None,
        })
    }

    /// May this be requested, on a connection that has `permit`?
    pub fn request(
        &self,
        permit: &ConnectPermit,
        action: &Action,
        path: &CanonicalPath,
    ) -> Result<RequestPermit, Refusal> {
        if !permit.is_host_port() {
            return self.network.request(permit, action, path);
        }
        let ConnectPermit { rule, destination, .. } = self.host_port(permit.destination.port)?;
        if let Some(rules) = self.network.host_port_rules(&destination) {
            rules.judge(action, path)?;
        }
        Ok(RequestPermit { rule, destination, path: path.clone(), action: action.clone() })
    }

    /// Whether anything here depends on what such a request, or its reply, holds.
    pub fn inspects(&self, bound: Bound) -> bool {
        let transforms =
            |direction| self.transforms.iter().any(|rule| rule.applies(direction, bound));
        !self.redact.treatment(bound).types.is_empty()
            || (bound.is_model && self.redact.provider_tools != ProviderTools::Allow)
            || [Direction::Outbound, Direction::Inbound].into_iter().any(transforms)
            || self.screening.applies(bound)
            || self.is_guarded(bound)
    }

    /// Whether the guardian judges what goes there and comes back.
    pub fn is_guarded(&self, bound: Bound) -> bool {
        self.guardian.as_ref().is_some_and(|guardian| !bound.is_surely_in(&guardian.skip_hosts))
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
        if let Some(scope) = self.scope() {
            json["scope"] = serde_json::json!(scope);
        }
        json.sort_all_objects();
        json
    }
}
