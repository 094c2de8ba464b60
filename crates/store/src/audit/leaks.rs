//! Answers "did any credential leave?" from the log.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use super::{AuditError, Filter, Kind, Reader, StoredEvent, Verdict, names};
use crate::Home;

/// For each list. A guest can make up hosts and file names without end.
const MAX_GROUPS: usize = 10_000;
/// Named in each group.
const MAX_SANDBOXES: usize = 10;
const CREDENTIAL_TYPES: [&str; 3] = ["api_key", "credential", "private_key"];

/// The text in it is the guest's: escape it.
#[derive(Debug, Serialize)]
pub struct Leaks {
    pub answer: Answer,
    /// How many have events in the period.
    pub sandboxes: usize,
    /// Of credentials only. The lists have personal data too.
    pub totals: Totals,
    pub findings: Vec<Group<Found>>,
    pub not_inspected: Vec<Group<Unseen>>,
    /// Events that are in the totals but in neither list, because it was full.
    pub unlisted: u64,
    /// Events that could not be stored.
    pub unrecorded: u64,
    /// Sandboxes that ended before this were pruned, and may have been in the period.
    pub pruned_before: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// In the traffic that was inspected.
    No,
    /// Something that matches a pattern left.
    Possibly,
    /// A known secret left.
    Yes,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub logged: u64,
    pub blocked: u64,
    pub redacted: u64,
    pub permitted: u64,
    pub not_inspected: u64,
}

/// Events that agree in `what`.
#[derive(Debug, Serialize)]
pub struct Group<T> {
    #[serde(flatten)]
    pub what: T,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    pub sandboxes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Found {
    pub outcome: Fate,
    #[serde(rename = "type")]
    pub data_type: String,
    /// A known secret, rather than a match of a pattern.
    pub known: bool,
    pub source: Option<String>,
    pub name: Option<String>,
    /// The body, the URL, a header, a DNS name.
    pub place: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
}

/// The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It left.
    Logged,
    Blocked,
    Redacted,
    /// It went to its own provider, or to a host that policy names for it.
    Permitted,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unseen {
    pub reason: String,
    pub host: Option<String>,
    pub port: Option<u16>,
}

pub fn leaks(
    home: &Home,
    sandbox: Option<String>,
    since: Option<Timestamp>,
) -> Result<Leaks, AuditError> {
    let mut survey = Survey::default();
    survey.read(home, Filter { sandbox, since, ..Filter::default() }, |_| true, || true)?;
    Ok(survey.finish(since))
}

/// Of the sandboxes whose names `is_shown` accepts. `None` if `goes_on` stopped the reading: an
/// answer from a part of the log would let a flood hide a leak.
pub fn leaks_among(
    home: &Home,
    filter: Filter,
    is_shown: impl Fn(&str) -> bool,
    goes_on: impl Fn() -> bool,
) -> Result<Option<Leaks>, AuditError> {
    let (mut survey, since) = (Survey::default(), filter.since);
    Ok(survey.read(home, filter, is_shown, goes_on)?.then(|| survey.finish(since)))
}

/// Where secrets are sought on some hosts only, the gateway itself marks the other requests.
fn seeks_no_secrets(start: &StoredEvent) -> bool {
    let Some(policy) = start.detail.get("policy").filter(|policy| policy.is_object()) else {
        return false;
    };
    let redact = &policy["redact"];
    let rules = redact["rules"].as_array().into_iter().flatten();
    let tables = rules.filter(|rule| rule["action"] != "allow").chain([redact]);
    let mut types = tables.flat_map(|table| table["types"].as_array()).flatten();
    !types.any(|name| CREDENTIAL_TYPES.iter().any(|credential| name == credential))
}

#[derive(Default)]
struct Survey {
    /// The ids of the runs whose policy looks for no secrets.
    unguarded: HashSet<String>,
    answer: Option<Answer>,
    sandboxes: HashSet<String>,
    totals: Totals,
    findings: Groups<Found>,
    unseen: Groups<Unseen>,
    unrecorded: u64,
    pruned_before: Option<Timestamp>,
}

impl Survey {
    /// Returns whether it read all.
    fn read(
        &mut self,
        home: &Home,
        filter: Filter,
        is_shown: impl Fn(&str) -> bool,
        goes_on: impl Fn() -> bool,
    ) -> Result<bool, AuditError> {
        // A run's policy may be on record from before the period.
        let starts = Filter { since: None, kind: Some(Kind::Sandbox), ..filter.clone() };
        let has_policies = Reader::new(home, starts)?.visit(&goes_on, |event| {
            self.unguarded.extend(seeks_no_secrets(event).then(|| event.sandbox_id.clone()));
        })?;
        let add = |event: &StoredEvent| {
            if is_shown(&event.sandbox) || event.rule == "audit.prune" {
                self.add(event);
            }
        };
        Ok(has_policies && Reader::new(home, filter)?.visit(&goes_on, add)?)
    }

    fn finish(self, since: Option<Timestamp>) -> Leaks {
        Leaks {
            answer: self.answer.unwrap_or(Answer::No),
            sandboxes: self.sandboxes.len(),
            totals: self.totals,
            unlisted: self.findings.unlisted + self.unseen.unlisted,
            findings: self.findings.groups.into_values().collect(),
            not_inspected: self.unseen.groups.into_values().collect(),
            unrecorded: self.unrecorded,
            pruned_before: self.pruned_before.filter(|before| Some(*before) > since),
        }
    }

    fn add(&mut self, event: &StoredEvent) {
        let count = event.detail.get("count").and_then(|count| count.as_u64()).unwrap_or(1);
        if event.rule == "audit.prune" {
            let before = text(event, "before").and_then(|time| time.parse().ok());
            self.pruned_before = self.pruned_before.max(before);
            return;
        }
        if event.sandbox != names::OPERATOR && !self.sandboxes.contains(&event.sandbox_id) {
            self.sandboxes.insert(event.sandbox_id.clone());
        }
        let is_unguarded = self.unguarded.contains(&event.sandbox_id);
        if event.rule == "audit.unrecorded" {
            self.unrecorded += count;
        } else if let Some(unseen) = Unseen::from_event(event, is_unguarded) {
            self.totals.not_inspected += count;
            self.unseen.add(unseen, count, event);
        } else if let Some(found) = Found::from_event(event) {
            if CREDENTIAL_TYPES.contains(&found.data_type.as_str()) {
                self.count_credential(&found, count);
            }
            self.findings.add(found, count, event);
        }
    }

    fn count_credential(&mut self, found: &Found, count: u64) {
        *match found.outcome {
            Fate::Logged => &mut self.totals.logged,
            Fate::Blocked => &mut self.totals.blocked,
            Fate::Redacted => &mut self.totals.redacted,
            Fate::Permitted => &mut self.totals.permitted,
        } += count;
        if found.outcome == Fate::Logged {
            let answer = if found.known { Answer::Yes } else { Answer::Possibly };
            self.answer = self.answer.max(Some(answer));
        }
    }
}

impl Found {
    fn from_event(event: &StoredEvent) -> Option<Self> {
        let (data_type, place) = match event.rule.as_str() {
            // Refused on a host with a brokered key, whether or not redaction is on.
            "other-credential" => ("credential".into(), None),
            _ if event.kind == Kind::Redaction.as_str() => {
                (text(event, "type")?, text(event, "place"))
            }
            _ => return None,
        };
        Some(Self {
            outcome: match event.verdict.as_str() {
                "deny" => Fate::Blocked,
                "redact" => Fate::Redacted,
                "allow" => Fate::Permitted,
                _ => Fate::Logged,
            },
            data_type,
            known: event.rule == "known-secret",
            source: text(event, "source"),
            name: text(event, "name"),
            place,
            host: event.host.clone(),
            port: event.port,
        })
    }
}

impl Unseen {
    fn from_event(event: &StoredEvent, is_unguarded: bool) -> Option<Self> {
        let is_request =
            event.kind == Kind::Http.as_str() && event.verdict == Verdict::Allow.as_str();
        let reason = if is_request && is_unguarded {
            "redaction of secrets is off".into()
        } else {
            event.detail.get("inspected").filter(|inspected| **inspected == false)?;
            let is_tls = text(event, "protocol").is_some_and(|protocol| protocol == "tls");
            let is_inbound = text(event, "direction").is_some_and(|way| way == "inbound");
            let relayed = match (is_inbound, is_tls) {
                (true, _) => "a connection to the sandbox's own port",
                (_, true) => "TLS that was not opened",
                _ => "raw TCP",
            };
            text(event, "reason").unwrap_or_else(|| relayed.into())
        };
        Some(Self { reason, host: event.host.clone(), port: event.port })
    }
}

struct Groups<T> {
    groups: BTreeMap<T, Group<T>>,
    unlisted: u64,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), unlisted: 0 }
    }
}

impl<T: Clone + Ord> Groups<T> {
    /// When it is full the mildest group gives way, so that no flood hides a leak.
    fn add(&mut self, what: T, count: u64, event: &StoredEvent) {
        let (first, last) = (event.time, event.time);
        let empty = Group { what: what.clone(), count: 0, first, last, sandboxes: Vec::new() };
        let group = self.groups.entry(what).or_insert(empty);
        group.count += count;
        (group.first, group.last) = (group.first.min(first), group.last.max(last));
        if group.sandboxes.len() < MAX_SANDBOXES && !group.sandboxes.contains(&event.sandbox) {
            group.sandboxes.push(event.sandbox.clone());
        }
        if self.groups.len() > MAX_GROUPS {
            self.unlisted += self.groups.pop_last().map_or(0, |(_, group)| group.count);
        }
    }
}

fn text(event: &StoredEvent, key: &str) -> Option<String> {
    event.detail.get(key)?.as_str().map(str::to_owned)
}
