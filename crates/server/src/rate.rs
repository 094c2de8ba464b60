//! How fast, and how many at once, each owner may send requests.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use stockade_sandbox::locks::locked;

/// This much of an owner's allowance may be used at once.
const BURST: Duration = Duration::from_secs(2);

/// A quarter of the server's connections, so that no owner can take them all by waiting.
pub const MAX_UNDER_WAY: usize = 1024;

pub struct Rates {
    cost: Duration,
    /// When each owner's requests so far will have been paid for. Only the operator makes owners.
    paid_until: Mutex<HashMap<String, Instant>>,
}

impl Rates {
    pub fn new(per_second: u32) -> Self {
        Self { cost: Duration::from_secs(1) / per_second.max(1), paid_until: Mutex::default() }
    }

    pub fn admit(&self, owner: &str, now: Instant) -> bool {
        let mut all = locked(&self.paid_until);
        let paid_until = all.entry(owner.into()).or_insert(now);
        let due = now.max(*paid_until) + self.cost;
        let fits = due <= now + BURST;
        if fits {
            *paid_until = due;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_two_seconds_worth_and_owners_do_not_share() {
        let (rates, start) = (Rates::new(5), Instant::now());
        let admitted = |owner, now| (0..100).filter(|_| rates.admit(owner, now)).count();
        assert_eq!((admitted("a", start), admitted("b", start)), (10, 10));
        assert_eq!(admitted("a", start + Duration::from_secs(1)), 5);
        assert_eq!(admitted("a", start + Duration::from_secs(60)), 10);
    }
}
