//! Counts what was decided about traffic, by host and over time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use super::{AuditError, Filter, Reader, StoredEvent};
use crate::Home;

/// A guest can make up hosts without end.
const MAX_COUNTED_HOSTS: usize = 10_000;
const MAX_LISTED_HOSTS: usize = 200;
const MAX_PERIODS: i64 = 60;
/// In seconds. Each is a multiple of the one before, so periods merge without being split.
const PERIOD_LENGTHS: [i64; 11] =
    [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86_400, 7 * 86_400, 364 * 86_400];

/// The hosts are the guest's text: escape them.
#[derive(Debug, Serialize)]
pub struct Traffic {
    pub totals: Counts,
    /// The busiest first.
    pub hosts: Vec<HostCounts>,
    /// For the hosts that are not listed.
    pub other_hosts: Counts,
    pub period_seconds: i64,
    /// Those that have any traffic, in order.
    pub periods: Vec<Period>,
}

/// A request that was redacted or flagged, and then sent, counts under `allow` too.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct Counts {
    pub allow: u64,
    pub deny: u64,
    pub redact: u64,
    pub flag: u64,
}

#[derive(Debug, Serialize)]
pub struct HostCounts {
    pub host: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Debug, Serialize)]
pub struct Period {
    pub start: Timestamp,
    #[serde(flatten)]
    pub counts: Counts,
}

/// Of the sandboxes whose names `is_shown` accepts. `None` if `goes_on` stopped the reading.
pub fn traffic(
    home: &Home,
    filter: Filter,
    is_shown: impl Fn(&str) -> bool,
    goes_on: impl Fn() -> bool,
) -> Result<Option<Traffic>, AuditError> {
    let mut survey = Survey::default();
    let is_whole = Reader::new(home, filter)?.visit(goes_on, |event| {
        let host = event.host.as_ref().filter(|_| is_shown(&event.sandbox));
        if let Some((host, counts)) = host.zip(Counts::of(event)) {
            survey.add(host, event.time.as_second(), counts);
        }
    })?;
    Ok(is_whole.then(|| survey.finish()))
}

impl Counts {
    fn of(event: &StoredEvent) -> Option<Self> {
        let count = match (event.kind.as_str(), event.verdict.as_str()) {
            // The request that follows a lookup, or came before a reply, is what counts.
            ("dns", "allow") => return None,
            ("http", "allow") if event.rule == "reply" => return None,
            ("dns" | "connect" | "http", _) => {
                event.detail.get("count").and_then(|count| count.as_u64()).unwrap_or(1)
            }
            // A refusal over one of these has an event of its own.
            ("redaction" | "injection", "redact" | "flag") => 1,
            _ => return None,
        };
        let under = |verdict: &str| if event.verdict == verdict { count } else { 0 };
        let [allow, deny, redact, flag] = ["allow", "deny", "redact", "flag"].map(under);
        Some(Self { allow, deny, redact, flag })
    }

    fn add(&mut self, other: Self) {
        self.allow += other.allow;
        self.deny += other.deny;
        self.redact += other.redact;
        self.flag += other.flag;
    }

    fn total(self) -> u64 {
        self.allow + self.deny + self.redact + self.flag
    }
}

#[derive(Default)]
struct Survey {
    totals: Counts,
    hosts: HashMap<String, Counts>,
    other_hosts: Counts,
    /// By their first second.
    periods: BTreeMap<i64, Counts>,
    /// An index into `PERIOD_LENGTHS`.
    coarseness: usize,
}

impl Survey {
    fn add(&mut self, host: &str, second: i64, counts: Counts) {
        self.totals.add(counts);
        match self.hosts.len() < MAX_COUNTED_HOSTS || self.hosts.contains_key(host) {
            true => self.hosts.entry(host.into()).or_default().add(counts),
            false => self.other_hosts.add(counts),
        }
        self.add_to_period(second, counts);
        while self.span() >= MAX_PERIODS && self.coarseness + 1 < PERIOD_LENGTHS.len() {
            self.coarseness += 1;
            for (start, counts) in std::mem::take(&mut self.periods) {
                self.add_to_period(start, counts);
            }
        }
    }

    fn add_to_period(&mut self, second: i64, counts: Counts) {
        let start = second - second.rem_euclid(PERIOD_LENGTHS[self.coarseness]);
        self.periods.entry(start).or_default().add(counts);
    }

    /// In periods, from the first to the last.
    fn span(&self) -> i64 {
        let ends = self.periods.keys().next().zip(self.periods.keys().next_back());
        ends.map_or(0, |(first, last)| (last - first) / PERIOD_LENGTHS[self.coarseness])
    }

    fn finish(self) -> Traffic {
        let Self { totals, hosts, mut other_hosts, periods, coarseness } = self;
        let mut hosts: Vec<_> =
            hosts.into_iter().map(|(host, counts)| HostCounts { host, counts }).collect();
        hosts.sort_by_cached_key(|row| (Reverse(row.counts.total()), row.host.clone()));
        let unlisted = hosts.split_off(hosts.len().min(MAX_LISTED_HOSTS));
        unlisted.iter().for_each(|row| other_hosts.add(row.counts));
        let period =
            |(start, counts)| Some(Period { start: Timestamp::from_second(start).ok()?, counts });
        let periods = periods.into_iter().filter_map(period).collect();
        Traffic { totals, hosts, other_hosts, period_seconds: PERIOD_LENGTHS[coarseness], periods }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_hosts_over_days_is_bounded_and_loses_no_count() {
        let (mut survey, one) = (Survey::default(), Counts { deny: 1, ..Counts::default() });
        (0..5).for_each(|_| survey.add("busy.test", 0, one));
        (0..20_000).for_each(|index| survey.add(&format!("{index}.test"), index * 10, one));
        let traffic = survey.finish();

        assert_eq!((traffic.hosts.len(), &*traffic.hosts[0].host), (MAX_LISTED_HOSTS, "busy.test"));
        assert_eq!((traffic.period_seconds, traffic.periods.len()), (3600, 56));
        let listed: u64 = traffic.hosts.iter().map(|row| row.counts.deny).sum();
        let timed: u64 = traffic.periods.iter().map(|period| period.counts.deny).sum();
        assert_eq!([traffic.totals.deny, listed + traffic.other_hosts.deny, timed], [20_005; 3]);
    }
}
