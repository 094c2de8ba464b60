//! Decides when a thread should yield its core, so that more requests share the next commit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// With this many requests in one commit, more are likely on their way.
const CROWD: usize = 3;
/// A yield this long went to a program that uses its whole turn, such as a compiler.
const SLOW_YIELD: Duration = Duration::from_millis(2);
/// After one, nothing yields for this many times as long, which bounds the share of time lost.
const REST: u32 = 50;
const MAX_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Crowding {
    is_crowded: AtomicBool,
    rests_until: Mutex<Option<Instant>>,
}

impl Crowding {
    pub fn note_commit(&self, requests: usize) {
        self.is_crowded.store(requests >= CROWD, Ordering::Relaxed);
    }

    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Ordering::Relaxed)
    }

    pub fn step_aside(&self) {
        self.yield_with(Instant::now, thread::yield_now);
    }

    fn yield_with(&self, now: impl Fn() -> Instant, give_way: impl FnOnce()) {
        if !self.is_crowded() {
            return;
        }
        let rests_until = || self.rests_until.lock().unwrap_or_else(PoisonError::into_inner);
        let began = now();
        if rests_until().is_some_and(|until| began < until) {
            return;
        }
        give_way();
        let ended = now();
        if ended - began >= SLOW_YIELD {
            *rests_until() = Some(ended + MAX_REST.min(REST * (ended - began)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn only_a_crowd_yields_and_not_soon_after_a_slow_yield() {
        let (crowding, clock) = (Crowding::default(), Cell::new(Instant::now()));
        let yields = |taking: Duration| {
            let before = clock.get();
            crowding.yield_with(|| clock.get(), || clock.set(before + taking));
            clock.get() > before
        };
        let quick = SLOW_YIELD / 10;

        crowding.note_commit(CROWD - 1);
        assert!(!yields(quick));
        crowding.note_commit(CROWD);
        assert!(yields(quick) && yields(SLOW_YIELD));
        assert!(!yields(quick));
        clock.set(clock.get() + REST * SLOW_YIELD);
        assert!(yields(quick));
    }
}
