//! Counts requests against rates. No I/O, and the caller has the clock.
//!
//! A request holds its place from when it is let go until one period after the origin answered.
//! The rate then holds in the origin's own log, however long each request took to get there.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use stockade_policy::Quota;

/// A request with no answer is taken to have arrived by then, so a slow page keeps no place for long.
const ARRIVAL: Duration = Duration::from_secs(1);

/// With the sandbox that it is for, unless it is shared.
type Key = (Quota, Option<String>);

#[derive(Default)]
pub struct Rates {
    /// When each place becomes free, with the number of the turn that holds it.
    windows: HashMap<Key, BTreeSet<(Instant, u64)>>,
    turns: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Exceeded {
    pub quota: Quota,
    pub wait: Duration,
}

#[derive(Debug)]
pub struct Taken {
    keys: Vec<Key>,
    arrives_by: Instant,
    number: u64,
}

impl Rates {
    pub fn check(&mut self, quotas: &[Quota], sandbox: &str, now: Instant) -> Result<(), Exceeded> {
        let full = keys(quotas, sandbox).filter_map(|key| {
            let window = self.windows.get_mut(&key)?;
            while window.first().is_some_and(|(free, _)| *free <= now) {
                window.pop_first();
            }
            let (quota, wait) = (key.0, window.first()?.0 - now);
            (window.len() >= quota.rate.count as usize).then_some(Exceeded { quota, wait })
        });
        full.max_by_key(|exceeded| exceeded.wait).map_or(Ok(()), Err)
    }

    /// A place in all of the quotas, or in none.
    pub fn take(
        &mut self,
        quotas: &[Quota],
        sandbox: &str,
        now: Instant,
    ) -> Result<Taken, Exceeded> {
        self.check(quotas, sandbox, now)?;
        self.turns += 1;
        let keys: Vec<_> = keys(quotas, sandbox).collect();
        if keys.iter().any(|key| !self.windows.contains_key(key)) {
            // Sandboxes come and go.
            self.windows.retain(|_, window| window.last().is_some_and(|(free, _)| *free > now));
        }
        let (arrives_by, number) = (now + ARRIVAL, self.turns);
        for key in &keys {
            let window = self.windows.entry(key.clone()).or_default();
            window.insert((arrives_by + key.0.rate.period, number));
        }
        Ok(Taken { keys, arrives_by, number })
    }

    /// The origin has answered, or never will.
    pub fn settle(&mut self, Taken { keys, arrives_by, number }: &Taken, now: Instant) {
        for key in keys.iter().filter(|_| now < *arrives_by) {
            let period = key.0.rate.period;
            if let Some(window) = self.windows.get_mut(key)
                && window.remove(&(*arrives_by + period, *number))
            {
                window.insert((now + period, *number));
            }
        }
    }
}

fn keys(quotas: &[Quota], sandbox: &str) -> impl Iterator<Item = Key> {
    quotas.iter().map(move |quota| (quota.clone(), (!quota.is_shared).then(|| sandbox.into())))
}

#[cfg(test)]
mod tests {
    use stockade_policy::Rate;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn quota(count: u32, is_shared: bool) -> Quota {
        Quota { name: "shop.test".into(), rate: Rate { count, period: SECOND }, is_shared }
    }

    #[test]
    fn a_place_is_free_one_period_after_the_answer() {
        let (mut rates, quotas, start) = (Rates::default(), [quota(1, true)], Instant::now());
        let taken = rates.take(&quotas, "1", start).unwrap();
        rates.settle(&taken, start + SECOND / 4);
        assert_eq!(rates.take(&quotas, "2", start + SECOND).unwrap_err().wait, SECOND / 4);
        let later = start + SECOND * 5 / 4;
        rates.take(&quotas, "2", later).unwrap();
        rates.check(&quotas, "1", later + SECOND).unwrap_err();
        rates.check(&quotas, "1", later + SECOND + ARRIVAL).unwrap();
    }

    #[test]
    fn an_agent_over_its_own_rate_uses_none_of_the_shared_one() {
        let (mut rates, now) = (Rates::default(), Instant::now());
        let quotas = [quota(3, true), quota(2, false)];
        let mut passed =
            |sandbox: &str| (0..10).filter(|_| rates.take(&quotas, sandbox, now).is_ok()).count();
        assert_eq!([passed("1"), passed("2"), passed("3")], [2, 1, 0]);
    }
}
