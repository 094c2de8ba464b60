//! Decides when a sandbox's files must be counted again. It does no I/O.
//!
//! A count walks every file, but asking a filesystem for its free space is one call. The sandbox
//! cannot have grown by more than that has fallen, unless something else was freed at the same
//! moment, which the routine counts make up for.

use std::time::{Duration, Instant};

/// The pace of looks assumes that a guest can write, or allocate, this fast.
const BYTES_A_SECOND: f64 = (4u64 << 30) as f64;
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A routine count comes after this many looks, and this many times as long as the last one took.
const ROUTINE: u32 = 20;
/// While the sandbox may be only a little over, counting takes at most one part in this many.
const REST: u32 = 4;
/// A little over.
const MARGIN_BYTES: u64 = 64 << 20;

pub(super) struct Gauge {
    limit: u64,
    /// On disks, at the last count.
    counted: u64,
    /// By how much free space has fallen since that count began.
    fallen: u64,
    in_memory: u64,
    /// Of each filesystem, at the last look.
    free: Vec<u64>,
    has_moved: bool,
    counted_at: Instant,
    took: Duration,
}

/// How long a guest would need to use up `room`.
pub(super) fn time_to_fill(room: u64) -> Duration {
    Duration::from_secs_f64(room as f64 / BYTES_A_SECOND).clamp(SHORTEST_WAIT, LONGEST_WAIT)
}

impl Gauge {
    pub fn new(limit: u64, free: Vec<u64>, now: Instant) -> Self {
        let (counted, fallen, in_memory, took) = (0, 0, 0, Duration::ZERO);
        Self { limit, counted, fallen, in_memory, free, has_moved: false, counted_at: now, took }
    }

    pub fn look(&mut self, free: Vec<u64>, in_memory: u64) {
        let falls = self.free.iter().zip(&free).map(|(before, now)| before.saturating_sub(*now));
        self.fallen = falls.fold(self.fallen, u64::saturating_add);
        self.has_moved |= self.free != free;
        (self.free, self.in_memory) = (free, in_memory);
    }

    /// What fell since the last look was not the sandbox's doing, since it was held still.
    pub fn overlook(&mut self, free: Vec<u64>) {
        self.free = free;
    }

    pub fn wants_count(&self, now: Instant) -> bool {
        let since = now - self.counted_at;
        self.is_urgent()
            || (self.most() >= self.limit && since >= REST * self.took)
            || (self.has_moved && since >= ROUTINE * self.took.max(self.wait()))
    }

    /// For the end of a run, which should not wait for a walk that can show nothing.
    pub fn wants_last_count(&self) -> bool {
        self.most() >= self.limit || self.took < SHORTEST_WAIT
    }

    /// Whether the guest should be held still until the count is known.
    pub fn is_urgent(&self) -> bool {
        self.most() >= self.limit.saturating_add(MARGIN_BYTES)
    }

    /// Returns what [`Self::settle`] needs.
    pub fn begin_count(&mut self) -> u64 {
        self.has_moved = false;
        self.fallen
    }

    /// What fell during the count may or may not be in it, so that stays in doubt.
    pub fn settle(&mut self, counted: u64, fallen_before: u64, began: Instant, now: Instant) {
        (self.counted, self.counted_at, self.took) = (counted, now, now - began);
        self.fallen -= fallen_before;
    }

    pub fn is_full(&self) -> bool {
        self.counted + self.in_memory >= self.limit
    }

    pub fn wait(&self) -> Duration {
        time_to_fill(self.limit.saturating_sub(self.most()))
    }

    fn most(&self) -> u64 {
        self.fallen.saturating_add(self.counted + self.in_memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn a_neighbours_writes_bring_a_count_but_never_fill_the_gauge() {
        let start = Instant::now();
        let mut gauge = Gauge::new(10 * GIB, vec![100 * GIB], start);
        gauge.look(vec![95 * GIB], 0);
        assert!(!gauge.wants_count(start));
        // Space that is freed later does not hide the fall.
        gauge.look(vec![100 * GIB], 0);
        gauge.look(vec![94 * GIB], 0);
        assert!(gauge.wants_count(start) && gauge.is_urgent() && !gauge.is_full());

        let fallen = gauge.begin_count();
        gauge.look(vec![93 * GIB], 0);
        gauge.settle(GIB, fallen, start, start);
        assert_eq!((gauge.most(), gauge.wait()), (2 * GIB, LONGEST_WAIT));
        gauge.look(vec![93 * GIB], 9 * GIB);
        assert!(gauge.is_full());
    }

    #[test]
    fn a_still_disk_is_never_walked_and_a_busy_one_now_and_then() {
        let start = Instant::now();
        let later = start + ROUTINE * LONGEST_WAIT;
        let mut gauge = Gauge::new(20 * GIB, vec![GIB], start);
        gauge.look(vec![GIB], 0);
        assert!(!gauge.wants_count(later));
        gauge.look(vec![2 * GIB], 0);
        assert_eq!((gauge.wants_count(start), gauge.wants_count(later)), (false, true));
    }
}
