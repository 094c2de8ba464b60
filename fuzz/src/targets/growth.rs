//! Every other check, on an input with one stretch repeated thousands of times.
//!
//! Coverage does not reward length, so only this finds time that grows faster than the input, and
//! nesting that overflows the stack.

use std::time::Duration;

use super::{bodies, code, detectors, files, messages, reports, requests, wire};
use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "growth",
    checks: &[("stretch", stretch)],
    sources: &["guard/tests/injection/robustness.rs", "guard/tests/detect/hostile.rs"],
};

pub const STRETCHED: [Target; 8] = [
    requests::TARGET,
    wire::TARGET,
    bodies::TARGET,
    messages::TARGET,
    detectors::TARGET,
    code::TARGET,
    files::TARGET,
    reports::TARGET,
];

const SHORT_BYTES: usize = 8 << 10;
const TIMES_LONGER: u32 = 8;
/// Between the 8 of linear time and the 64 of quadratic.
const MAX_TIMES_SLOWER: u32 = 32;
/// Less is lost in noise, and harms nobody.
const NOTICEABLE: Duration = Duration::from_millis(100);
const ALARMING: Duration = Duration::from_secs(1);
/// What a thread of the supervisor has.
const STACK_BYTES: usize = 2 << 20;

/// The data is a target's number, where the stretch starts and its length, and that target's input.
fn stretch(input: Input) {
    let [target, start, length, selector, _, choice, data @ ..] = input.data else { return };
    let target = &STRETCHED[usize::from(*target) % STRETCHED.len()];
    let (before, rest) = data.split_at(data.len() * usize::from(*start) / 256);
    let (part, after) = rest.split_at(rest.len().min(usize::from(*length % 32) + 1));
    let time = |bytes: usize| {
        let repeated = part.repeat(bytes / part.len().max(1));
        cpu_time(|| target.run(&[&[*selector, 0, *choice], before, &repeated, after].concat()))
    };
    // The first run may also build tables.
    let short = time(SHORT_BYTES);
    if short > NOTICEABLE / TIMES_LONGER / 2 {
        let long = time(SHORT_BYTES * TIMES_LONGER as usize);
        let part = part.escape_ascii();
        assert!(long < ALARMING.max(short * MAX_TIMES_SLOWER), "{short:?}, then {long:?}: {part}");
    }
}

fn cpu_time(work: impl FnOnce() + Send) -> Duration {
    let measured = || {
        work();
        let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let nanoseconds = counts.split(' ').next().and_then(|first| first.parse().ok());
        Duration::from_nanos(nanoseconds.expect("the kernel counts each thread's time"))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, measured).expect("it starts").join().expect("it holds")
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let targets = (0..).zip(&STRETCHED).flat_map(|(number, target)| {
        let seeds = (0u8..=255).cycle().zip(target.seeds());
        seeds.map(move |(count, seed)| {
            [vec![0, 0, 0, number, count.wrapping_mul(37), count % 5], seed].concat()
        })
    });
    targets.collect()
}
