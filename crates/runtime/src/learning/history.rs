//! One run's network events, read back from the log. The text in them is the guest's.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use stockade_policy::{Action, Attempt, CanonicalPath, Destination, GitService, Host};
use stockade_store::audit::{Filter, Reader};
use stockade_store::{AuditError, Home, StoredEvent};

#[derive(Default)]
pub(super) struct History {
    /// What the network's rules decided, and how often.
    pub judged: BTreeMap<Judged, u64>,
    /// Names that were allowed, but led to an address that was not.
    pub refused_dials: BTreeMap<Destination, RefusedDial>,
    /// The first rule by which something else went wrong at a host and port.
    pub troubles: BTreeMap<(Host, Option<u16>), String>,
    /// Refusals that turned on what the log does not hold, such as a request's content.
    pub other_refusals: u64,
    /// Events that were folded, masked or too many.
    pub unreadable: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Judged {
    pub attempt: Attempt,
    pub is_allowed: bool,
    pub rule: String,
    pub secrets: Vec<String>,
}

pub(super) struct RefusedDial {
    pub rule: String,
    pub address: Option<IpAddr>,
}

impl History {
    pub fn read(home: &Home, id: &str) -> Result<Self, AuditError> {
        let mut reader =
            Reader::new(home, Filter { sandbox: Some(id.into()), ..Filter::default() })?;
        let mut history = Self::default();
        while let Some(page) = reader.next_page()? {
            page.iter().for_each(|event| history.add(event));
        }
        Ok(history)
    }

    /// A request is on record before its name is resolved, so its own event says `allow`.
    pub fn refused_dial(&self, judged: &Judged) -> Option<&RefusedDial> {
        self.refused_dials.get(judged.attempt.destination().filter(|_| judged.is_allowed)?)
    }

    fn add(&mut self, event: &StoredEvent) {
        if !["dns", "connect", "http"].contains(&&*event.kind) || OWN_EVENTS.contains(&&*event.rule)
        {
            return;
        }
        let count = event.detail.get("count").and_then(Value::as_u64).unwrap_or(1);
        let is_allowed = event.verdict == "allow";
        if event.verdict == "deny" && !is_network_rule(&event.rule) {
            self.other_refusals += count;
        }
        let is_judged = is_allowed || (event.verdict == "deny" && is_network_rule(&event.rule));
        let is_full = self.judged.len() + self.troubles.len() >= MAX_DISTINCT;
        let host = event.host.as_deref().and_then(|host| Host::parse(host).ok());
        let Some(host) = host.filter(|_| !is_full) else {
            self.unreadable += if is_judged { count } else { 0 };
            return;
        };
        if !is_allowed {
            self.troubles.entry((host.clone(), event.port)).or_insert_with(|| event.rule.clone());
        }
        if !is_judged {
            return;
        }
        let Some(attempt) = attempt(event, host) else {
            self.unreadable += count;
            return;
        };
        if let Some((destination, dial)) = attempt.destination().zip(refused_dial(event)) {
            self.refused_dials.insert(destination.clone(), dial);
            return;
        }
        let secrets = event.detail.get("secrets").and_then(Value::as_array).into_iter().flatten();
        let secrets = secrets.filter_map(Value::as_str).map(String::from).collect();
        let judged = Judged { attempt, is_allowed, rule: event.rule.clone(), secrets };
        *self.judged.entry(judged).or_default() += count;
    }
}

fn attempt(event: &StoredEvent, host: Host) -> Option<Attempt> {
    let destination = match (event.port, host) {
        (Some(port), host) => Destination { host, port },
        (None, Host::Name(name)) if event.kind == "dns" => return Some(Attempt::Lookup(name)),
        (None, _) => return None,
    };
    let Some((method, path)) = event.method.as_deref().zip(event.path.as_deref()) else {
        let is_relayed = event.detail.get("inspected") == Some(&Value::Bool(false));
        return Some(if is_relayed {
            Attempt::Relay(destination)
        } else {
            Attempt::Connect(destination)
        });
    };
    let overrides = text(event, "method_override").split(',').filter(|name| !name.is_empty());
    let action = Action {
        method: method.into(),
        overrides: overrides.map(String::from).collect(),
        websocket: text(event, "protocol") == "websocket",
        rewrites_path: event.detail.contains_key("path_override"),
        git: GitService::named(text(event, "git_service")),
    };
    // A mask may have put a space in the path.
    let path = CanonicalPath::parse(&path.replace(' ', "+")).ok()?;
    Some(Attempt::Request(destination, action, path))
}

/// Such a refusal's reason names the address, unless that was masked.
fn refused_dial(event: &StoredEvent) -> Option<RefusedDial> {
    Host::parse(event.host.as_deref()?).ok().filter(|host| matches!(host, Host::Name(_)))?;
    let mut words = text(event, "reason").split([' ', ',']);
    let address = match &*event.rule {
        "restricted-address" | "metadata-address" => words.find_map(|word| word.parse().ok()),
        _ => Some(words.next()?.parse::<SocketAddr>().ok()?.ip()),
    };
    Some(RefusedDial { rule: event.rule.clone(), address })
}

fn is_network_rule(rule: &str) -> bool {
    NETWORK_RULES.contains(&rule)
        || ["deny:", "withdrawn:", "scope.blocked:"].iter().any(|list| rule.starts_with(list))
}

fn text<'a>(event: &'a StoredEvent, key: &str) -> &'a str {
    event.detail.get(key).and_then(Value::as_str).unwrap_or_default()
}

const NETWORK_RULES: [&str; 9] = [
    "host-not-allowed",
    "port-not-allowed",
    "path-not-allowed",
    "method-not-allowed",
    "only",
    "ambiguous-path",
    "restricted-address",
    "metadata-address",
    "host-port",
];
/// An engagement's own calls and notes, which the guest needs no entry for.
const OWN_EVENTS: [&str; 4] = ["reply", "health-probe", "webhook", "worldview"];
/// A large install makes some thousands of requests. A path is at most 4 KiB.
const MAX_DISTINCT: usize = 50_000;
