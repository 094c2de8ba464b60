//! Turns a draft into a policy: expands groups and checks the parts against each other.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};

use crate::address::{self, AddressClass, classify};
use crate::draft::{Draft, SHORTEST_SYNTHETIC_PREFIX, metadata_error};
use crate::entry::{Entry, Grant, Scheme, Target, Written};
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::host::{Host, Ports};
use crate::network::{NetworkPolicy, Rule};
use crate::pattern::{Hosts, Pattern};
use crate::policy::Policy;
use crate::sandbox::{SandboxSettings, without_dots};
use crate::scope::ScopeDraft;
use crate::secret::SecretBinding;

impl Draft {
    pub fn compile(&self, groups: &Groups) -> Result<Policy, PolicyError> {
        let mut sandbox = self.sandbox_settings()?;
        let synthetic_range = self.synthetic_range.unwrap_or(DEFAULT_SYNTHETIC_RANGE);
        let mut grants = Grants { synthetic_range, ..Grants::default() };
        grants.add_passthrough(&self.passthrough, groups)?;
        if let Some(scope) = &self.scope {
            grants.add_list("scope.target", &scope.target, groups)?;
            grants.add_list("scope.visit", &scope.visit, groups)?;
        }
        grants.add_list("allow", &self.allow, groups)?;
        let mut secrets = Vec::new();
        for draft in &self.secrets {
            let binding = draft.bind(groups, &mut grants.warnings)?;
            if !secrets.contains(&binding) {
                check_binding(&binding, &secrets, &sandbox).map_err(|e| draft.place.error(e))?;
                grants.add_secret(&binding, &draft.place)?;
                secrets.push(binding);
            }
        }
        let mut only = grants.only_rules(&self.only, groups)?;
        only.extend(grants.open_local_registries(&mut sandbox)?);
        if self.learn {
            grants.add_learning();
        }
        let Grants { mut rules, passthrough, brokered, mirrors, mut warnings, .. } = grants;
        let mut deny = deny_rules("deny", &self.deny, &passthrough, groups, &mut warnings)?;
        if let Some(ScopeDraft { blocked, .. }) = &self.scope {
            deny.extend(deny_rules("scope.blocked", blocked, &passthrough, groups, &mut warnings)?);
        }
        for list in [&mut rules, &mut deny] {
            let mut seen = HashSet::new();
            list.retain(|rule| seen.insert((rule.name.clone(), rule.pattern.to_string())));
        }
        let (redact, transforms) = self.redact.compile(groups, &passthrough)?;
        let screening = self.screening.compile(self.judge_of("injection"), groups, &passthrough)?;
        let guardian = self.guardian.as_ref();
        let guardian = guardian.map(|g| g.compile(self.judge_of("guardian"), groups, &passthrough));
        let guardian = guardian.transpose()?;
        let (routes, trust) = (self.routes.clone(), self.trust.clone());
        let mut network = NetworkPolicy {
            allow: rules,
            deny,
            only,
            mirrors,
            allows_packages: self.allow.iter().any(|entry| groups.leads_to_packages(entry)),
            learn: self.learn,
            passthrough,
            brokered,
            routes,
            trust,
            synthetic_range,
            scope: None,
        };
        if let Some(scope) = &self.scope {
            let scope = scope.compile(groups, &network, &sandbox.host_ports, &mut warnings)?;
            network.scope = Some(Arc::new(scope));
        }
        warnings.extend(network_warnings(&network));
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        let policy = Policy {
            sandbox,
            audit: self.audit,
            network,
            secrets,
            mcp: self.mcp.clone(),
            redact,
            transforms,
            screening,
            guardian,
            adjudicator: self.judge_of("worldview").map(|judge| judge.compile()).transpose()?,
            warnings,
        };
        self.judges.iter().try_for_each(|judge| judge.check(&policy))?;
        Ok(policy)
    }

    fn sandbox_settings(&self) -> Result<SandboxSettings, PolicyError> {
        let targets = self.sandbox.mounts.iter().map(|mount| mount.target.clone());
        let mut paths = self.granted_paths().into_iter().chain(self.named_files()).chain(targets);
        if let Some(path) = paths.find(|path| path.starts_with("~")) {
            return Err(PolicyError::new(format!(
                "{}: the home folder is not known; set HOME or write the full path",
                path.display()
            )));
        }
        if self.sandbox.home.is_none() && !self.sandbox.home_files.is_empty() {
            return Err(PolicyError::new(
                "sandbox.home_files are put in a named home; set sandbox.home or pass --home NAME",
            ));
        }
        let mut sandbox = self.sandbox.clone();
        sandbox.mounts.clear();
        for mut mount in self.sandbox.mounts.iter().cloned() {
            mount.target = without_dots(&mount.target);
            if mount.target == Path::new("/") {
                return Err(PolicyError::new(format!(
                    "{} cannot be mounted over the sandbox's root; give another target, as in \
                     SRC:/mnt/host",
                    mount.source.display()
                )));
            }
            // The later one would cover the earlier anyway. This way a flag overrides the file.
            sandbox.mounts.retain(|earlier| earlier.target != mount.target);
            sandbox.mounts.push(mount);
        }
        Ok(sandbox)
    }
}

/// Collects everything that allows traffic.
#[derive(Default)]
struct Grants {
    synthetic_range: Ipv4Net,
    rules: Vec<Rule>,
    passthrough: Vec<Pattern>,
    brokered: Vec<Pattern>,
    mirrors: Vec<Pattern>,
    /// Registries on the host's loopback, which are reached as host ports.
    local_registries: Vec<Rule>,
    warnings: Vec<String>,
}

impl Grants {
    /// Must come first, so that later grants are checked against these hosts.
    fn add_passthrough(&mut self, entries: &[Entry], groups: &Groups) -> Result<(), PolicyError> {
        for entry in entries {
            if groups.expand(entry)?.iter().any(|written| !written.granting().is_whole_host()) {
                return Err(entry.place.error(
                    "a passthrough host cannot have a path or methods, since its TLS is not \
                     opened; keep only the host",
                ));
            }
        }
        self.add_list("passthrough", entries, groups)?;
        self.passthrough = self.rules.iter().map(|rule| rule.pattern.clone()).collect();
        Ok(())
    }

    fn add_list(
        &mut self,
        list: &str,
        entries: &[Entry],
        groups: &Groups,
    ) -> Result<(), PolicyError> {
        for entry in entries {
            for written in groups.expand(entry)? {
                let pattern = written.granting();
                self.warnings.extend(written.warning(&pattern));
                let rule = Rule { name: rule_name(list, entry, &pattern), pattern };
                match written.grant {
                    Grant::Listed => self.add(rule, &entry.place)?,
                    _ => self.add_registry(rule, &written, &entry.place)?,
                }
            }
        }
        Ok(())
    }

    fn add_registry(
        &mut self,
        rule: Rule,
        written: &Written,
        place: &Place,
    ) -> Result<(), PolicyError> {
        let Pattern { hosts, ports, .. } = rule.pattern.clone();
        if hosts.is_loopback() {
            match (written.grant, written.scheme) {
                (Grant::Mirror, Some(Scheme::Http)) => self.local_registries.push(rule),
                _ => self.warnings.push(format!(
                    "@packages leaves out {hosts}:{ports}, where it cannot allow reads alone; open \
                     the port with --host-port {ports}"
                )),
            }
            return Ok(());
        }
        let mirror = Pattern::whole(hosts, ports);
        if written.grant == Grant::Mirror && !self.mirrors.contains(&mirror) {
            self.mirrors.push(mirror);
        }
        self.add(rule, place)
    }

    /// Gives the rules that keep those ports to reads. One that policy opens itself stays wide.
    fn open_local_registries(
        &mut self,
        sandbox: &mut SandboxSettings,
    ) -> Result<Vec<Rule>, PolicyError> {
        let mut rules = std::mem::take(&mut self.local_registries);
        rules.retain(|rule| {
            !sandbox.host_ports.iter().any(|port| rule.pattern.ports.contains(*port))
        });
        for rule in &rules {
            if let Ports::Listed(ports) = &rule.pattern.ports {
                crate::keys::add(&mut sandbox.host_ports, ports.iter().copied())?;
            }
        }
        sandbox.check_ports().map_err(PolicyError::new)?;
        Ok(rules)
    }

    /// Must come after every grant.
    fn only_rules(&mut self, entries: &[Entry], groups: &Groups) -> Result<Vec<Rule>, PolicyError> {
        let mut rules = Vec::new();
        for entry in entries {
            for written in groups.expand(entry)? {
                let pattern = written.narrowing();
                let named = pattern.as_denied();
                if pattern.is_whole_host() {
                    return Err(entry.place.error(format!(
                        "{named} narrows nothing; give methods or a path, as in \"read {named}\""
                    )));
                }
                check_path_is_visible(&pattern, &self.passthrough, &entry.place)?;
                let is_allowed = pattern.hosts.is_loopback()
                    || self.rules.iter().any(|rule| rule.pattern.shares_destination(&pattern));
                if !is_allowed && matches!(entry.target, Target::Hosts(_)) {
                    self.warnings.push(format!(
                        "`only` narrows {}, which no entry allows; add it to `allow` too",
                        pattern.hosts
                    ));
                }
                rules.push(Rule { name: rule_name("only", entry, &named), pattern });
            }
        }
        Ok(rules)
    }

    /// Must come last, so that the log names another rule where one allows the request.
    fn add_learning(&mut self) {
        let pattern = Pattern::whole(Hosts::Any, Ports::Any);
        self.rules.push(Rule { name: LEARN_RULE.into(), pattern });
        self.warnings
            .push("learning: every public host is open, so run only what you trust".into());
    }

    fn add_secret(&mut self, binding: &SecretBinding, place: &Place) -> Result<(), PolicyError> {
        let env = &binding.env;
        for pattern in binding.hosts.iter().chain(binding.refresh.iter().map(|r| &r.url)) {
            if let Some(unopened) = self.passthrough.iter().find(|p| p.shares_destination(pattern))
            {
                return Err(place.error(format!(
                    "{env} cannot be attached at {pattern}, because the passthrough entry \
                     {unopened} leaves its TLS unopened; remove one of the two"
                )));
            }
            self.add(Rule { name: format!("secret:{env}"), pattern: pattern.clone() }, place)?;
            self.brokered.push(pattern.clone());
        }
        Ok(())
    }

    fn add(&mut self, rule: Rule, place: &Place) -> Result<(), PolicyError> {
        let pattern = &rule.pattern;
        check_path_is_visible(pattern, &self.passthrough, place)?;
        match &pattern.hosts {
            Hosts::Name(name) if name.as_str() == "localhost" => {
                return Err(place.error(own_loopback(pattern)));
            }
            Hosts::Name(_) => {}
            Hosts::Any => self.warnings.push(format!(
                "the wildcard {pattern} allows every public host, and any name or its subdomain \
                 labels can carry data out"
            )),
            Hosts::Below(_) => self.warnings.push(format!(
                "the wildcard {pattern} lets the agent choose subdomain labels, which can carry \
                 data out; list exact hosts where you can"
            )),
            Hosts::Network(range) => self.check_range(*range, pattern, place)?,
        }
        self.rules.push(rule);
        Ok(())
    }

    fn check_range(
        &mut self,
        range: IpNet,
        pattern: &Pattern,
        place: &Place,
    ) -> Result<(), PolicyError> {
        let class = classify(range.addr());
        if class == AddressClass::Metadata && pattern.hosts.single().is_some() {
            return Err(metadata_error(place));
        }
        // Wider entries, such as 0.0.0.0/0, are not about the addresses in any one range.
        let is_explicit = range.prefix_len() >= SHORTEST_SYNTHETIC_PREFIX;
        if is_explicit && address::overlap(range, self.synthetic_range.into()) {
            return Err(place.error(format!(
                "{pattern} overlaps {}, where the sandbox's names live; set \
                 network.synthetic_range to another public range",
                self.synthetic_range
            )));
        }
        if class == AddressClass::Loopback {
            self.warnings.push(format!(
                "{}; this entry only lets allowed names resolve to the host's loopback",
                own_loopback(pattern)
            ));
        }
        Ok(())
    }
}

pub(crate) fn deny_rules(
    list: &str,
    entries: &[Entry],
    passthrough: &[Pattern],
    groups: &Groups,
    warnings: &mut Vec<String>,
) -> Result<Vec<Rule>, PolicyError> {
    let mut rules = Vec::new();
    for entry in entries {
        for written in groups.expand(entry)? {
            let pattern = written.denying();
            check_path_is_visible(&pattern, passthrough, &entry.place)?;
            warnings.extend(written.warning(&pattern));
            // All ports is the default here, so the name leaves out `:*`.
            rules.push(Rule { name: rule_name(list, entry, &pattern.as_denied()), pattern });
        }
    }
    Ok(rules)
}

fn rule_name(list: &str, entry: &Entry, pattern: &Pattern) -> String {
    match &entry.target {
        Target::Group(group) => format!("{list}:@{group}"),
        Target::Hosts(_) => format!("{list}:{pattern}"),
    }
}

fn check_path_is_visible(
    pattern: &Pattern,
    passthrough: &[Pattern],
    place: &Place,
) -> Result<(), PolicyError> {
    let hides = |other: &&Pattern| !pattern.is_whole_host() && other.shares_destination(pattern);
    passthrough.iter().find(hides).map_or(Ok(()), |unopened| {
        let part = if pattern.prefix.is_some() { "path" } else { "method" };
        Err(place.error(format!(
            "the {part} in {pattern} cannot be checked, because the passthrough entry {unopened} \
             leaves its TLS unopened; drop the {part} or the passthrough"
        )))
    })
}

fn check_binding(
    binding: &SecretBinding,
    earlier: &[SecretBinding],
    sandbox: &SandboxSettings,
) -> Result<(), String> {
    for setting in &sandbox.env {
        let name = &setting.name;
        let copies_value = setting.value.is_none() && *name == binding.name;
        if copies_value || binding.variables().any(|variable| variable == name) {
            return Err(format!(
                "{name} is both a brokered secret and an `env` setting, which would put a real \
                 value in the sandbox; remove it from --env and sandbox.env"
            ));
        }
    }
    for other in earlier.iter().filter(|other| other.inject.competes_with(&binding.inject)) {
        let shared = |own: &&Pattern| other.hosts.iter().any(|theirs| theirs.shares_request(own));
        if let Some(pattern) = binding.hosts.iter().find(shared) {
            return Err(format!(
                "{} and {} would compete for the same decoy at {pattern}; keep one, bind them to \
                 different hosts or paths, or give each its own place in [[secrets]] with \
                 inject = \"header\" or \"query\"",
                other.env, binding.env
            ));
        }
    }
    Ok(())
}

fn network_warnings(network: &NetworkPolicy) -> Vec<String> {
    let mut warnings = Vec::new();
    let range = network.synthetic_range;
    if address::restricted_overlaps(range.into()).next().is_some() {
        warnings.push(format!(
            "synthetic_range {range} does not look public, so agents that guard against SSRF will \
             refuse to fetch anything"
        ));
    }
    // A prefix narrows nothing beside a wider grant, which is easy to miss when a secret makes it.
    for Rule { name, pattern } in network.allow.iter().filter(|rule| !rule.pattern.is_whole_host())
    {
        let covers = |host: Host, wide: &Pattern| {
            wide.is_whole_host() && wide.hosts.matches(&host) && wide.ports.overlaps(&pattern.ports)
        };
        let is_wider = |wide: &&Rule| {
            wide.name != LEARN_RULE
                && pattern.hosts.single().is_some_and(|h| covers(h, &wide.pattern))
        };
        if name.starts_with("allow:")
            && name != "allow:@packages"
            && !network.only.iter().any(|rule| rule.pattern.shares_destination(pattern))
            && let Some(wide) = network.allow.iter().find(is_wider)
        {
            warnings.push(format!(
                "{pattern} limits nothing, because the rule {} allows every path there; to narrow \
                 that, list it under network.only",
                wide.name
            ));
        }
    }
    warnings
}

fn own_loopback(pattern: &Pattern) -> String {
    let port = match &pattern.ports {
        Ports::Listed(ports) if ports.len() == 1 => ports[0].to_string(),
        _ => "PORT".into(),
    };
    format!(
        "inside a sandbox, {} is the sandbox itself; to reach a service on this machine use \
         --host-port {port} (sandbox.host_ports)",
        pattern.hosts
    )
}

const LEARN_RULE: &str = "learn";

/// Agents' SSRF guards refuse private, carrier-grade NAT, benchmarking and reserved addresses, so
/// the range must look public. It is used inside the sandbox only.
const DEFAULT_SYNTHETIC_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(11, 254, 0, 0), 16);
