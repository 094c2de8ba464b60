//! `[scope]`: which hosts may be tested, which may only be read, and what is off limits in a target.

mod draft;
mod hours;
pub(crate) mod keys;
mod login;
mod probes;
mod protections;
mod rate;
mod request;
mod url_rule;

use std::cmp::Reverse;

pub(crate) use draft::ScopeDraft;
pub use hours::Hours;
pub use login::Login;
pub use rate::{Quota, Rate};
pub use request::{Admission, ScopeRequest};
use serde::Serialize;
pub use url_rule::{Access, UrlRule};

use crate::engagement::INTERNAL_HOST;
use crate::host::{Destination, Host, HostName};
use crate::path::CanonicalPath;
use crate::pattern::{Hosts, Pattern};
use crate::policy::Policy;
use crate::refusal::Refusal;

/// Fixed at launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Scope {
    #[serde(flatten)]
    terms: Terms,
    hash: String,
    /// One agent's part of the scope. `None` is all of it.
    only: Option<Vec<Pattern>>,
    agent_rate: Option<Rate>,
    /// Names outside the tiers that the policy spells out, at which the agent may call its model.
    #[serde(skip)]
    model_hosts: Vec<Pattern>,
}

/// What all of an engagement's agents have in common, and so what is hashed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Terms {
    target: Vec<Pattern>,
    visit: Vec<Pattern>,
    blocked: Vec<Pattern>,
    raw: Vec<Pattern>,
    urls: Vec<UrlRule>,
    rate: Option<Rate>,
    hours: Option<Hours>,
}

/// A host in neither tier is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Visit,
    Target,
}

impl Scope {
    /// SHA-256, in hex. It leaves out `only` and `agent_rate`.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// What is hashed.
    pub fn terms(&self) -> serde_json::Value {
        self.terms.json()
    }

    pub fn targets(&self) -> &[Pattern] {
        &self.terms.target
    }

    pub fn raw(&self) -> &[Pattern] {
        &self.terms.raw
    }

    pub fn urls(&self) -> &[UrlRule] {
        &self.terms.urls
    }

    pub fn rate(&self) -> Option<Rate> {
        self.terms.rate
    }

    pub fn hours(&self) -> Option<&Hours> {
        self.terms.hours.as_ref()
    }

    pub fn only(&self) -> Option<&[Pattern]> {
        self.only.as_deref()
    }

    pub fn agent_rate(&self) -> Option<Rate> {
        self.agent_rate
    }

    /// Whatever `only` says.
    pub fn tier(&self, destination: &Destination) -> Option<Tier> {
        self.entry_for(destination).map(|(tier, _)| tier)
    }

    /// Whether a target is this very host, and not a wildcard or a range that has it.
    pub fn names_target(&self, host: &Host) -> bool {
        self.terms.target.iter().any(|pattern| pattern.hosts.single().as_ref() == Some(host))
    }

    /// Whether only calls to a model's API may go here.
    pub fn is_model_host(&self, destination: &Destination) -> bool {
        self.model_hosts.iter().any(|pattern| pattern.matches(destination))
    }

    /// Whether the engagement covers this URL, whatever `only` says. A login endpoint counts.
    pub fn covers(
        &self,
        method: &str,
        destination: &Destination,
        target: &CanonicalPath,
    ) -> Result<Tier, Refusal> {
        let request = ScopeRequest { destination, method, target, headers: &[], body: Some(&[]) };
        self.login_rules(&request).map(|(tier, _)| tier)
    }

    pub fn is_auth_only(&self, method: &str, to: &Destination, target: &CanonicalPath) -> bool {
        let request =
            ScopeRequest { destination: to, method, target, headers: &[], body: Some(&[]) };
        self.login_rules(&request).is_ok_and(|(_, logins)| !logins.is_empty())
    }

    /// The rates that a request or a raw connection to here counts against.
    pub fn quotas(&self, destination: &Destination) -> Vec<Quota> {
        let Some((_, entry)) = self.entry_for(destination) else { return Vec::new() };
        // By the entry, so that neither another subdomain nor another port has a rate of its own.
        let name = entry.hosts.to_string();
        let shared = self.terms.rate.map(|rate| Quota { name, rate, is_shared: true });
        let own = |rate| Quota { name: "this agent".into(), rate, is_shared: false };
        shared.into_iter().chain(self.agent_rate.map(own)).collect()
    }

    pub(crate) fn check_name(&self, name: &HostName) -> Result<(), Refusal> {
        let lists = |patterns: &[Pattern]| patterns.iter().any(|p| p.hosts.matches_name(name));
        if name.as_str() == INTERNAL_HOST || lists(&self.model_hosts) {
            return Ok(());
        }
        if !lists(&self.terms.target) && !lists(&self.terms.visit) {
            return Err(outside(name));
        }
        if self.only().is_none_or(lists) { Ok(()) } else { Err(not_this_agents(name)) }
    }

    /// Tells whether only HTTP may go there.
    pub(crate) fn check_connection(&self, destination: &Destination) -> Result<bool, Refusal> {
        let lists = |patterns: &[Pattern]| patterns.iter().any(|p| p.matches(destination));
        let Some(tier) = self.tier(destination) else {
            let is_internal =
                matches!(&destination.host, Host::Name(name) if name.as_str() == INTERNAL_HOST);
            let is_open = is_internal || self.is_model_host(destination);
            return if is_open { Ok(true) } else { Err(outside(destination)) };
        };
        if !self.only().is_none_or(lists) {
            return Err(not_this_agents(destination));
        }
        let is_whole = |patterns: &[Pattern]| {
            patterns.iter().any(|pattern| pattern.matches(destination) && pattern.is_whole_host())
        };
        let is_raw = tier == Tier::Target
            && lists(&self.terms.raw)
            && is_whole(&self.terms.target)
            && self.only().is_none_or(is_whole);
        Ok(!is_raw)
    }

    /// The most specific entry decides, and of two that are alike, the stricter tier.
    fn entry_for(&self, destination: &Destination) -> Option<(Tier, &Pattern)> {
        let Terms { target, visit, blocked, .. } = &self.terms;
        if blocked.iter().any(|pattern| pattern.prefix.is_none() && pattern.matches(destination)) {
            return None;
        }
        let targets = target.iter().map(|pattern| (Tier::Target, pattern));
        let entries = targets.chain(visit.iter().map(|pattern| (Tier::Visit, pattern)));
        entries
            .filter(|(_, pattern)| pattern.matches(destination))
            .min_by_key(|(tier, pattern)| (Reverse(specificity(&pattern.hosts)), *tier))
    }
}

impl Terms {
    fn json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json.sort_all_objects();
        json
    }
}

impl Policy {
    pub fn scope(&self) -> Option<&Scope> {
        self.network.scope.as_deref()
    }
}

fn specificity(hosts: &Hosts) -> usize {
    match hosts {
        Hosts::Name(_) => usize::MAX,
        Hosts::Below(suffix) => suffix.as_str().len(),
        Hosts::Network(range) => usize::from(range.prefix_len()),
        _ => 0,
    }
}

fn outside(what: impl std::fmt::Display) -> Refusal {
    Refusal::new("scope-outside", format!("{what} is outside the scope"))
        .with_remedy("work on what is in scope; nothing widens it after launch")
}

fn not_this_agents(what: impl std::fmt::Display) -> Refusal {
    Refusal::new("scope-outside", format!("{what} is outside this agent's part of the scope"))
        .with_remedy("work on this agent's part; nothing widens it after launch")
}
