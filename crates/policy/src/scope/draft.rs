//! Checks `[scope]`, once all its keys are read.

use std::time::Duration;

use ring::digest::{SHA256, digest};

use super::hours::{Hours, Window};
use super::url_rule::{Access, UrlKind, UrlRule};
use super::{INTERNAL_HOST, Login, Rate, Scope, Terms, Tier, protections};
use crate::entry::{Entry, Written};
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::host::Destination;
use crate::network::NetworkPolicy;
use crate::pattern::{Hosts, Pattern};

/// Under what most sites lock an account for.
const DEFAULT_LOGIN_RATE: Rate = Rate { count: 5, period: Duration::from_secs(60) };

#[derive(Clone, Debug, Default)]
pub(crate) struct ScopeDraft {
    pub place: Place,
    pub target: Vec<Entry>,
    pub visit: Vec<Entry>,
    pub blocked: Vec<Entry>,
    pub(super) raw: Vec<Entry>,
    pub(super) only: Option<Vec<Entry>>,
    pub(super) urls: Vec<UrlDraft>,
    pub(super) protect: Vec<&'static str>,
    pub(super) rate: Option<Rate>,
    pub(super) agent_rate: Option<Rate>,
    pub(super) hours: Vec<Window>,
    pub(super) timezone: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct UrlDraft {
    pub place: Place,
    pub text: Option<(String, Place)>,
    pub kind: Option<UrlKind>,
    pub is_auth_only: Option<bool>,
    pub methods: Vec<String>,
    pub accounts: Vec<String>,
    pub account_field: Option<String>,
    pub fields: Vec<String>,
    pub optional_fields: Vec<String>,
    pub rate: Option<Rate>,
}

impl ScopeDraft {
    /// `network` holds every grant, those of the tiers included.
    pub fn compile(
        &self,
        groups: &Groups,
        network: &NetworkPolicy,
        host_ports: &[u16],
        warnings: &mut Vec<String>,
    ) -> Result<Scope, PolicyError> {
        let terms = self.terms(groups)?;
        let hash = hex::encode(digest(&SHA256, terms.json().to_string().as_bytes()));
        let (only, agent_rate, model_hosts) = (None, self.agent_rate, Vec::new());
        let mut scope = Scope { terms, hash, only, agent_rate, model_hosts };
        scope.only = self.only.as_ref().map(|entries| scope.part(entries, groups)).transpose()?;
        scope.check_ways_round(network, host_ports).map_err(|cause| self.place.error(cause))?;
        scope.sort_other_grants(network, warnings);
        Ok(scope)
    }

    fn terms(&self, groups: &Groups) -> Result<Terms, PolicyError> {
        let has_no_methods = |pattern: &Pattern| match pattern.methods {
            Some(_) => Err("this list takes no methods; use `visit`, or [[scope.urls]]"),
            None => Ok(()),
        };
        let target = patterns(&self.target, groups, Written::granting, has_no_methods)?;
        let is_whole_host = |pattern: &Pattern| match pattern.is_whole_host() {
            true => Ok(()),
            false => Err("this list takes hosts with no path or method; use [[scope.urls]]"),
        };
        let visit = patterns(&self.visit, groups, Written::granting, |pattern| {
            is_whole_host(pattern)?;
            let is_both = target.contains(pattern);
            if is_both { Err("this host is also in `target`; keep it in one tier") } else { Ok(()) }
        })?;
        if target.is_empty() && visit.is_empty() {
            return Err(self.place.error("[scope] has no host; add `target = [\"shop.example\"]`"));
        }
        let raw = patterns(&self.raw, groups, Written::granting, |pattern| {
            is_whole_host(pattern)?;
            let is_target = target.iter().any(|wide| wide.includes(pattern));
            if is_target { Ok(()) } else { Err("list this host and port in `target` too") }
        })?;
        let in_tiers = [&target[..], &visit].concat();
        let urls = self.urls.iter().map(|rule| rule.compile(&in_tiers, &raw));
        let mut urls = urls.collect::<Result<Vec<_>, _>>()?;
        for name in &protections::CHOICES[2..] {
            if self.protect.contains(name) || self.protect.contains(&"all") {
                urls.extend(protections::rules(name).map_err(|cause| self.place.error(cause))?);
            }
        }
        if self.hours.is_empty() && self.timezone.is_some() {
            return Err(self.place.error("`timezone` needs `hours`; add them or remove the key"));
        }
        let timezone = self.timezone.clone().unwrap_or("UTC".into());
        let hours = Hours { windows: self.hours.clone(), timezone };
        let hours = (!self.hours.is_empty()).then_some(hours);
        let blocked = patterns(&self.blocked, groups, Written::denying, has_no_methods)?;
        Ok(Terms { target, visit, blocked, raw, urls, rate: self.rate, hours })
    }
}

impl Scope {
    /// An agent's allowlist, which must lie within the tiers.
    fn part(&self, entries: &[Entry], groups: &Groups) -> Result<Vec<Pattern>, PolicyError> {
        let in_tiers = [&self.terms.target[..], &self.terms.visit].concat();
        patterns(entries, groups, Written::granting, |pattern| {
            let is_in = |list: &[Pattern]| list.iter().any(|wide| wide.includes(pattern));
            match is_in(&in_tiers) && !is_in(&self.terms.blocked) {
                true => Ok(()),
                false => Err("an agent's allowlist can only be narrower than the scope; choose \
                              from scope.target and scope.visit, with their ports and paths"),
            }
        })
    }

    /// Other settings through which a host could be reached unjudged.
    fn check_ways_round(&self, network: &NetworkPolicy, host_ports: &[u16]) -> Result<(), String> {
        let is_raw = |pattern: &Pattern| self.terms.raw.iter().any(|raw| raw.includes(pattern));
        if let Some(unopened) = network.passthrough.iter().find(|pattern| !is_raw(pattern)) {
            return Err(format!(
                "the scope cannot be checked at {unopened}, whose TLS is not opened; remove it \
                 from network.passthrough, or list it in scope.target and scope.raw"
            ));
        }
        let mut routes = network.routes.iter().filter(|route| self.tier(&route.from).is_some());
        match routes.find(|r| r.to.ip().is_loopback() && host_ports.contains(&r.to.port())) {
            Some(route) => Err(format!(
                "the host port {} leads to {} past the scope's rules; remove it",
                route.to.port(),
                route.from
            )),
            None => Ok(()),
        }
    }

    /// What `network.allow` and secrets grant beside the tiers.
    fn sort_other_grants(&mut self, network: &NetworkPolicy, warnings: &mut Vec<String>) {
        let in_tiers = [&self.terms.target[..], &self.terms.visit].concat();
        for pattern in network.allow.iter().map(|rule| &rule.pattern) {
            let is_in_tier = |host| in_tiers.iter().any(|entry| entry.hosts.matches_name(host));
            match &pattern.hosts {
                Hosts::Name(name) if name.as_str() == INTERNAL_HOST => {}
                Hosts::Name(name) if !is_in_tier(name) => self.model_hosts.push(pattern.clone()),
                // It may be there to let a target's name lead to a private address.
                Hosts::Network(_) => {}
                _ if in_tiers.iter().any(|wide| wide.includes(pattern)) => {}
                _ => warnings.push(format!("{pattern} is allowed only as far as it is in scope")),
            }
        }
        for pattern in &network.brokered {
            let Some(host) = pattern.hosts.single() else { continue };
            if self.tier(&Destination { host, port: 443 }) == Some(Tier::Visit) {
                warnings.push(format!("{pattern} is a visit host, so no secret is attached there"));
            }
        }
    }
}

impl UrlDraft {
    fn compile(&self, in_tiers: &[Pattern], raw: &[Pattern]) -> Result<UrlRule, PolicyError> {
        let missing = |key| self.place.error(format!("a URL rule needs the key `{key}`"));
        let (text, place) = self.text.as_ref().ok_or_else(|| missing("match"))?;
        let mut rule = UrlRule::parse(text, self.kind).map_err(|cause| place.error(cause))?;
        if !in_tiers.iter().any(|entry| entry.shares_destination(&rule.place)) {
            return Err(place.error(
                "this host is not in scope.target, so the rule would never apply; start it with a \
                 target, or with `/` for every host",
            ));
        }
        // An address may be that of the rule's host.
        let gets_round = |entry: &&Pattern| {
            entry.shares_destination(&rule.place)
                || (entry.hosts.network().is_some() && entry.ports.overlaps(&rule.place.ports))
        };
        if let Some(raw) = raw.iter().find(gets_round) {
            return Err(place.error(format!(
                "a raw stream to {raw} would get round this rule; give the rule a host and port \
                 of its own, or remove that entry from scope.raw"
            )));
        }
        if self.is_auth_only.ok_or_else(|| missing("access"))? {
            rule.access = Access::AuthOnly { login: self.login()? };
            return Ok(rule);
        }
        let lists = [&self.accounts, &self.fields, &self.optional_fields];
        if self.rate.is_some()
            || self.account_field.is_some()
            || lists.iter().any(|list| !list.is_empty())
        {
            return Err(self.place.error(
                "accounts, fields and a rate belong to access = \"auth-only\"; remove them",
            ));
        }
        rule.methods = self.methods.clone();
        Ok(rule)
    }

    fn login(&self) -> Result<Login, PolicyError> {
        if self.accounts.is_empty() {
            return Err(self.place.error("auth-only needs `accounts`: those that may log in"));
        }
        let account_field = self.account_field.clone().or(self.fields.first().cloned());
        let account_field = account_field.unwrap_or("username".into());
        let or = |list: &[String], usual: &[&str]| match list {
            [] => usual.iter().map(|word| (*word).to_owned()).collect(),
            _ => list.to_vec(),
        };
        let fields = or(&self.fields, &[&account_field, "password"]);
        if !fields.contains(&account_field) {
            return Err(self.place.error("`account_field` must be one of `fields`"));
        }
        Ok(Login {
            methods: or(&self.methods, &["POST"]),
            accounts: self.accounts.clone(),
            optional_fields: self.optional_fields.clone(),
            rate: self.rate.unwrap_or(DEFAULT_LOGIN_RATE),
            account_field,
            fields,
        })
    }
}

/// Sorted, so that the order of a list does not change the hash.
fn patterns(
    entries: &[Entry],
    groups: &Groups,
    meaning: fn(&Written) -> Pattern,
    check: impl Fn(&Pattern) -> Result<(), &'static str>,
) -> Result<Vec<Pattern>, PolicyError> {
    let mut patterns = Vec::new();
    for entry in entries {
        for written in groups.expand(entry)? {
            let pattern = meaning(&written);
            check(&pattern).map_err(|cause| entry.place.error(cause))?;
            patterns.push(pattern);
        }
    }
    patterns.sort_by_cached_key(Pattern::to_string);
    patterns.dedup();
    Ok(patterns)
}
