//! The counts behind the summary at the end of a run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Event, Kind, Verdict};

/// More than anyone reads; the log has the rest.
const MAX_REFUSAL_GROUPS: usize = 64;
const MAX_SOURCES: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// `http` events that were not refused.
    pub requests_allowed: u64,
    /// Those of them that carry the detail `secrets`.
    pub keys_brokered: u64,
    /// Distinct values that were replaced with placeholders, by type.
    pub redacted: BTreeMap<String, u64>,
    /// The first few files that they came from. The text is the guest's: escape it.
    pub redacted_from: BTreeSet<String>,
    /// Times that a sensitive value left and was only logged.
    pub only_logged: u64,
    /// Findings of the injection, invisible text, code and toxicity scanners.
    pub screened: Screened,
    /// In the order of first appearance.
    pub refusals: Vec<RefusalGroup>,
    /// Refusals that came after `refusals` was full and match none of its groups.
    pub other_refusals: u64,
    /// The first origin that was allowed, but could not be reached or broke off.
    pub origin_failure: Option<RefusalGroup>,
    /// Events that could not be stored: the disk, the queue or the quota was full.
    pub unrecorded: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Screened {
    pub refused: u64,
    pub removed: u64,
    pub logged: u64,
}

/// Refusals with the same kind, host, port and rule. The text is the guest's: escape it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusalGroup {
    pub kind: Kind,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub rule: String,
    pub count: u64,
    pub reason: Option<String>,
    pub remedy: Option<String>,
}

impl RefusalGroup {
    /// Nothing is counted yet.
    fn new(event: &Event) -> Self {
        let text = |key| event.detail.get(key).and_then(Value::as_str).map(str::to_owned);
        Self {
            kind: event.kind,
            host: event.host.clone(),
            port: event.port,
            rule: event.rule.clone(),
            count: 0,
            reason: text("reason"),
            remedy: text("remedy"),
        }
    }

    fn is_like(&self, event: &Event) -> bool {
        (self.kind, &self.host, self.port, &self.rule)
            == (event.kind, &event.host, event.port, &event.rule)
    }
}

fn is_origin_failure(rule: &str) -> bool {
    rule.starts_with("origin-") || rule == "upstream-proxy"
}

impl Tally {
    pub fn refused(&self) -> u64 {
        self.refusals.iter().map(|group| group.count).sum::<u64>() + self.other_refusals
    }

    pub(super) fn add(&mut self, event: &Event) {
        let count = event.detail.get("count").and_then(Value::as_u64).unwrap_or(1);
        match (event.kind, event.verdict) {
            // A refusal over one of these has an event of its own.
            (Kind::Redaction, _) => self.add_redaction(event, count),
            (Kind::Injection, Verdict::Deny) => self.screened.refused += count,
            (Kind::Injection, Verdict::Redact) => self.screened.removed += count,
            (Kind::Injection, Verdict::Flag) => self.screened.logged += count,
            (Kind::Guardian, _)
                if event.detail.get("action").is_some_and(|it| it == "http" || it == "connect") => {
            }
            (_, Verdict::Deny) => self.add_refusal(event, count),
            (_, Verdict::Flag) if is_origin_failure(&event.rule) => {
                let first = self.origin_failure.get_or_insert_with(|| RefusalGroup::new(event));
                first.count += if first.is_like(event) { count } else { 0 };
            }
            (Kind::Http, Verdict::Allow) => {
                self.requests_allowed += count;
                if event.detail.contains_key("secrets") {
                    self.keys_brokered += count;
                }
            }
            _ => {}
        }
    }

    fn add_redaction(&mut self, event: &Event, count: u64) {
        let text = |key| event.detail.get(key).and_then(Value::as_str).map(str::to_owned);
        let new = event.detail.get("new").and_then(Value::as_u64).unwrap_or(0);
        match (event.verdict, text("type")) {
            (Verdict::Flag, Some(_)) => self.only_logged += count,
            (Verdict::Redact, Some(kind)) if new > 0 => {
                *self.redacted.entry(kind).or_default() += new;
                let has_room = self.redacted_from.len() < MAX_SOURCES;
                self.redacted_from.extend(text("source").filter(|_| has_room));
            }
            _ => {}
        }
    }

    fn add_refusal(&mut self, event: &Event, count: u64) {
        if let Some(group) = self.refusals.iter_mut().find(|seen| seen.is_like(event)) {
            group.count += count;
        } else if self.refusals.len() < MAX_REFUSAL_GROUPS {
            self.refusals.push(RefusalGroup { count, ..RefusalGroup::new(event) });
        } else {
            self.other_refusals += count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(port: u16) -> Event {
        Event::new(Kind::Connect, Verdict::Deny, "default").host("a.test").port(port)
    }

    #[test]
    fn refusals_are_grouped_and_folded_counts_added() {
        let mut tally = Tally::default();
        tally.add(&refusal(22).detail("remedy", "--allow a.test:22"));
        tally.add(&refusal(22).detail("count", 9));
        tally.add(&refusal(23));
        assert_eq!(tally.refusals.iter().map(|group| group.count).collect::<Vec<_>>(), [10, 1]);
        assert_eq!(tally.refusals[0].remedy.as_deref(), Some("--allow a.test:22"));
    }

    #[test]
    fn a_port_scan_is_counted_in_bounded_memory() {
        let mut tally = Tally::default();
        (0..1000).for_each(|port| tally.add(&refusal(port)));
        assert_eq!((tally.refusals.len(), tally.refused()), (MAX_REFUSAL_GROUPS, 1000));
    }
}
