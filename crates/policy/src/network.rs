//! Decides names, connections, requests and dials.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use serde::Serialize;

use crate::action::Action;
use crate::address::{self, AddressClass, METADATA_STAND_IN, classify};
use crate::host::{Destination, Host, HostName, Ports};
use crate::http_rules::HttpRules;
use crate::path::CanonicalPath;
use crate::pattern::{Hosts, Pattern};
use crate::permit::{ConnectPermit, DialPermit, NameGrant, RequestPermit};
use crate::refusal::Refusal;
use crate::scope::Scope;

/// What may be reached. Nothing is allowed unless a rule says so, and a deny always wins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NetworkPolicy {
    /// Includes what `passthrough` and secrets allow.
    pub(crate) allow: Vec<Rule>,
    pub(crate) deny: Vec<Rule>,
    /// A host that is named here gets these requests and no others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) only: Vec<Rule>,
    /// The user's own registries, whose names may lead to private addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) mirrors: Vec<Pattern>,
    #[serde(skip)]
    pub(crate) allows_packages: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) learn: bool,
    pub(crate) passthrough: Vec<Pattern>,
    /// Where secrets are bound.
    #[serde(skip)]
    pub(crate) brokered: Vec<Pattern>,
    pub(crate) routes: Vec<Route>,
    #[serde(serialize_with = "crate::serialize::paths")]
    pub(crate) trust: Vec<PathBuf>,
    pub(crate) synthetic_range: Ipv4Net,
    /// No grant reaches past it.
    #[serde(skip)]
    pub(crate) scope: Option<Arc<Scope>>,
}

/// A pattern, with the name that the audit log knows it by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rule {
    #[serde(rename = "rule")]
    pub name: String,
    #[serde(rename = "match")]
    pub pattern: Pattern,
}

/// Where the gateway dials for a name and port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Route {
    #[serde(serialize_with = "crate::serialize::display")]
    pub from: Destination,
    pub to: SocketAddr,
}

impl NetworkPolicy {
    /// May the guest's resolver answer for this name?
    pub fn resolve(&self, name: &HostName) -> Result<NameGrant, Refusal> {
        let matches = |rule: &&Rule| rule.pattern.hosts.matches_name(name);
        let denies: Vec<&Rule> = self.connection_denies().filter(matches).collect();
        if let Some(deny) = denies.iter().find(|deny| deny.pattern.ports == Ports::Any) {
            return Err(denied(deny, name));
        }
        self.scope.iter().try_for_each(|scope| scope.check_name(name))?;
        let Some(first) = self.allow.iter().find(matches) else {
            let remedy =
                if name.is_localhost() { "--host-port PORT".into() } else { allow_flag(name) };
            return Err(host_not_allowed(name).with_remedy(remedy));
        };
        let mut ports = Ports::Listed(Vec::new());
        self.allow.iter().filter(matches).for_each(|rule| ports.add(&rule.pattern.ports));
        if let Ports::Listed(listed) = &mut ports {
            for deny in denies {
                listed.retain(|port| !deny.pattern.ports.contains(*port));
                if listed.is_empty() {
                    return Err(denied(deny, name));
                }
            }
        }
        Ok(NameGrant { rule: first.name.clone(), ports })
    }

    /// May the guest connect here? A name's addresses are judged later, by [`Self::dial`].
    pub fn connect(&self, destination: &Destination) -> Result<ConnectPermit, Refusal> {
        if let Some(deny) = self.connection_denies().find(|rule| rule.pattern.matches(destination))
        {
            return Err(denied(deny, destination));
        }
        let in_scope = self.scope.as_ref().map(|scope| scope.check_connection(destination));
        let scope_reads_http = in_scope.transpose()?.unwrap_or(false);
        if let Host::Address(address) = destination.host {
            self.check_bare_address(destination, address.to_canonical())?;
        }
        let widest = self.grants(destination).min_by_key(|rule| !rule.pattern.is_whole_host());
        let rule = widest.ok_or_else(|| self.unlisted(destination))?;
        Ok(ConnectPermit {
            rule: rule.name.clone(),
            destination: destination.clone(),
            passthrough: self.passthrough.iter().any(|pattern| pattern.matches(destination)),
            http_only: !rule.pattern.is_whole_host()
                || matching(&self.only, destination).next().is_some()
                || scope_reads_http
                || matching(&self.deny, destination).next().is_some()
                || self.brokered.iter().any(|pattern| pattern.matches(destination)),
            route: self.routes.iter().find(|route| route.from == *destination).map(|r| r.to),
        })
    }

    /// May this be requested? The permit may predate a withdrawal, so all rules are asked again.
    pub fn request(
        &self,
        permit: &ConnectPermit,
        action: &Action,
        path: &CanonicalPath,
    ) -> Result<RequestPermit, Refusal> {
        let destination = &permit.destination;
        let current = self.connect(destination)?;
        let rule = if current.http_only {
            let rules = HttpRules {
                destination,
                allow: self.grants(destination).collect(),
                deny: matching(&self.deny, destination).collect(),
                only: matching(&self.only, destination).collect(),
            };
            rules.judge(action, path)?.name.clone()
        } else {
            current.rule
        };
        let (destination, path, action) = (destination.clone(), path.clone(), action.clone());
        Ok(RequestPermit { rule, destination, path, action })
    }

    /// The HTTP rules for a port of the host's loopback, if `only` narrows it. Wildcards do not.
    pub(crate) fn host_port_rules<'a>(&'a self, to: &'a Destination) -> Option<HttpRules<'a>> {
        let naming = |rules: &'a [Rule]| -> Vec<&'a Rule> {
            let names_it = |rule: &&Rule| {
                rule.pattern.ports.contains(to.port) && rule.pattern.hosts.is_loopback()
            };
            rules.iter().filter(names_it).collect()
        };
        let only = naming(&self.only);
        let rules = || HttpRules {
            destination: to,
            allow: only.clone(),
            deny: naming(&self.deny),
            only: only.clone(),
        };
        (!only.is_empty()).then(rules)
    }

    /// May the gateway dial `address`, which it found for the permit's destination?
    pub fn dial(&self, permit: &ConnectPermit, address: SocketAddr) -> Result<DialPermit, Refusal> {
        let destination = &permit.destination;
        let route = self.connect(destination)?.route;
        let ip = address.ip().to_canonical();
        let address =
            if ip == address.ip() { address } else { SocketAddr::new(ip, address.port()) };
        let belongs = match (route, &destination.host) {
            (Some(route), _) => address == route,
            (None, Host::Address(own)) => address == (own.to_canonical(), destination.port).into(),
            (None, Host::Name(_)) => address.port() == destination.port,
        };
        if !belongs {
            let reason = format!("{address} is not where {destination} leads");
            return Err(Refusal::new("address-mismatch", reason));
        }
        self.check_address(destination, address, route.is_some())?;
        Ok(DialPermit { address })
    }

    /// Bare IPv4 addresses that the wall sends to the proxy, which still judges each connection.
    /// Ranges may nest, and `*` gives 0.0.0.0/0. Loopback is left out: inside, that is the guest's.
    pub fn address_rules(&self) -> Vec<(Ipv4Net, Ports)> {
        let mut ranges: BTreeMap<Ipv4Net, Ports> = BTreeMap::new();
        for Rule { pattern, .. } in &self.allow {
            let range = match pattern.hosts {
                Hosts::Any => Ipv4Net::default(),
                Hosts::Network(IpNet::V4(range)) if !range.addr().is_loopback() => range,
                _ => continue,
            };
            ranges.entry(range).or_insert(Ports::Listed(Vec::new())).add(&pattern.ports);
        }
        ranges.into_iter().collect()
    }

    /// Whether an entry spells out this name, so that the guest chose no part of it.
    pub fn lists(&self, name: &HostName) -> bool {
        self.allow.iter().any(|rule| matches!(&rule.pattern.hosts, Hosts::Name(own) if own == name))
    }

    /// Where the guest's resolver takes addresses from.
    pub fn synthetic_range(&self) -> Ipv4Net {
        self.synthetic_range
    }

    /// PEM files with further roots for origins.
    pub fn trust_files(&self) -> &[PathBuf] {
        &self.trust
    }

    /// Every grant, with groups expanded, including those of `passthrough` and secrets.
    pub fn allow_rules(&self) -> &[Rule] {
        &self.allow
    }

    pub fn deny_rules(&self) -> &[Rule] {
        &self.deny
    }

    pub fn only_rules(&self) -> &[Rule] {
        &self.only
    }

    /// Whether `@packages` is allowed, so that the tools inside should be pointed at it.
    pub fn allows_packages(&self) -> bool {
        self.allows_packages
    }

    /// The registries of `@packages` whose names may lead to private addresses.
    pub fn mirrors(&self) -> &[Pattern] {
        &self.mirrors
    }

    /// Whether every public host is open, so that a policy can be proposed afterwards.
    pub fn learns(&self) -> bool {
        self.learn
    }

    pub fn has_passthrough(&self) -> bool {
        !self.passthrough.is_empty()
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// A wildcard is for public hosts, so it must not widen what may be done at a private mirror.
    fn grants<'a>(&'a self, to: &'a Destination) -> impl Iterator<Item = &'a Rule> {
        let is_mirror = self.is_mirror(to);
        matching(&self.allow, to).filter(move |r| !is_mirror || r.pattern.hosts.single().is_some())
    }

    fn is_mirror(&self, destination: &Destination) -> bool {
        self.mirrors.iter().any(|mirror| mirror.matches(destination))
    }

    fn connection_denies(&self) -> impl Iterator<Item = &Rule> {
        self.deny.iter().filter(|rule| rule.pattern.is_whole_host())
    }

    fn check_bare_address(&self, destination: &Destination, ip: IpAddr) -> Result<(), Refusal> {
        if matches!(ip, IpAddr::V4(v4) if self.synthetic_range.contains(&v4)) {
            let reason = format!("{ip} is in the sandbox's synthetic range and stands for no name");
            return Err(Refusal::new("synthetic-address", reason));
        }
        if ip.is_loopback() {
            let reason = format!("inside a sandbox, {ip} is the sandbox's own loopback");
            let remedy = format!("--host-port {}", destination.port);
            return Err(Refusal::new("restricted-address", reason).with_remedy(remedy));
        }
        self.check_address(destination, SocketAddr::new(ip, destination.port), false)
    }

    fn check_address(
        &self,
        destination: &Destination,
        address: SocketAddr,
        routed: bool,
    ) -> Result<(), Refusal> {
        let (ip, port) = (address.ip(), address.port());
        let class = classify(ip);
        let describe = || match &destination.host {
            Host::Name(name) => format!("{name} leads to {ip}, {}", class.describe()),
            Host::Address(_) => format!("{ip} is {}", class.describe()),
        };
        if class == AddressClass::Metadata && !(routed && ip == METADATA_STAND_IN) {
            let reason = format!("{}, which no policy can allow", describe());
            return Err(Refusal::new("metadata-address", reason));
        }
        let denies = |rule: &&Rule| {
            let holds = |range: IpNet| address::spellings(ip).any(|ip| range.contains(&ip));
            rule.pattern.ports.contains(port) && rule.pattern.hosts.network().is_some_and(holds)
        };
        if let Some(deny) = self.connection_denies().find(denies) {
            return Err(denied(deny, address));
        }
        let opens = |Rule { pattern, .. }: &Rule| {
            let holds = |range: IpNet| range.contains(&ip) && address::is_wholly_restricted(range);
            // An address that is open under one path only is not open to names that lead there.
            (pattern.is_whole_host() || pattern.matches(destination))
                && pattern.ports.contains(port)
                && pattern.hosts.network().is_some_and(holds)
        };
        let is_private_mirror = class.is_private_network() && self.is_mirror(destination);
        if class == AddressClass::Public
            || routed
            || is_private_mirror
            || self.allow.iter().any(opens)
        {
            return Ok(());
        }
        let reason = format!("{}, which only an entry for that address or range opens", describe());
        let entry = entry_for(&Destination { host: Host::Address(ip), port });
        Err(Refusal::new("restricted-address", reason).with_remedy(allow_flag(entry)))
    }

    fn unlisted(&self, destination: &Destination) -> Refusal {
        let Destination { host, port } = destination;
        if matches!(host, Host::Name(name) if name.is_localhost()) {
            return host_not_allowed(host).with_remedy(format!("--host-port {port}"));
        }
        if self.allow.iter().any(|rule| rule.pattern.hosts.matches(host)) {
            return Refusal::new(
                "port-not-allowed",
                format!("{host} is not allowed on port {port}"),
            )
            .with_remedy(allow_flag(destination));
        }
        host_not_allowed(host).with_remedy(allow_flag(entry_for(destination)))
    }
}

fn matching<'a>(rules: &'a [Rule], to: &'a Destination) -> impl Iterator<Item = &'a Rule> {
    rules.iter().filter(|rule| rule.pattern.matches(to))
}

pub(crate) fn denied(rule: &Rule, what: impl std::fmt::Display) -> Refusal {
    Refusal::new(&rule.name, format!("{what} is denied by the entry {}", rule.pattern))
}

fn host_not_allowed(host: impl std::fmt::Display) -> Refusal {
    Refusal::new("host-not-allowed", format!("{host} is not on the allow list"))
}

/// The shortest entry that covers a destination.
pub(crate) fn entry_for(destination: &Destination) -> String {
    match destination.host {
        Host::Name(ref name) if Ports::web().contains(destination.port) => name.to_string(),
        _ => destination.to_string(),
    }
}

pub(crate) fn allow_flag(entry: impl ToString) -> String {
    match entry.to_string() {
        // A shell would take the brackets of an IPv6 address for a glob.
        entry if entry.contains(['[', ' ']) => format!("--allow '{entry}'"),
        entry => format!("--allow {entry}"),
    }
}
