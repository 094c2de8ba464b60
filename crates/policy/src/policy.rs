//! A compiled policy.

use serde::Serialize;

use crate::compile::deny_rules;
use crate::entry::{Entry, Scheme, Written};
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::host::{Destination, Ports};
use crate::network::NetworkPolicy;
use crate::path::CanonicalPath;
use crate::permit::{AttachPermit, RequestPermit};
use crate::sandbox::SandboxSettings;
use crate::secret::{Refresh, SecretBinding};
use crate::text::trim_pasted;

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

/// One destination or URL, as an operator asks about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub destination: Destination,
    /// Absent when the question is about the connection alone.
    pub path: Option<CanonicalPath>,
    pub tls: bool,
}

impl Question {
    /// Reads `HOST[:PORT][/PATH]` or a URL. The port is 443 unless one is given or implied.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let text = trim_pasted(text);
        let place = Place::flag("explain", text);
        let fail = |cause: String| place.error(cause).without_line_if(text.contains('@'));
        // The path is judged as a guest's would be, so it must not be read as a rule's prefix.
        let start = text.find("://").map_or(0, |at| at + "://".len());
        let end = text[start..].find(['/', '?', '#']).map_or(text.len(), |at| start + at);
        let written = Written::parse(&text[..end]).map_err(fail)?;
        let port = match &written.ports {
            Some(Ports::Listed(ports)) => ports.first().copied(),
            Some(Ports::Any) => None,
            None => written.scheme.and_then(Scheme::port).or(Some(443)),
        };
        let (Some(host), Some(port)) = (written.hosts.single(), port) else {
            return Err(fail("ask about one host and port, with no `*`".into()));
        };
        let target = text[end..].split('#').next().unwrap_or_default();
        let path = match written.scheme {
            Some(Scheme::Other(_)) => None,
            None if target.is_empty() => None,
            _ => Some(format!("/{}", target.strip_prefix('/').unwrap_or(target))),
        };
        let path = path.map(|path| CanonicalPath::parse(&path)).transpose();
        Ok(Self {
            destination: Destination { host, port },
            path: path.map_err(|refusal| fail(refusal.reason))?,
            tls: written.scheme.map_or(port != 80, |scheme| scheme == Scheme::Https),
        })
    }
}
