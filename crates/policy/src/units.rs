//! Durations, sizes and counts.

use std::time::Duration;

use crate::error::PolicyError;

/// Reads a positive duration such as `90s`, `10m`, `1h30m` or `30d`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, PolicyError> {
    duration(text).map_err(PolicyError::new)
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "a duration is a number above 0 with ms, s, m, h, d or w, as in 10m or \
                            1h30m, and at most 100 years";
    let (mut rest, mut seconds) = (text.trim(), 0.0);
    while !rest.is_empty() {
        let (number, unit, after) = quantity(rest).ok_or(EXPECTED)?;
        seconds += number
            * match unit.as_str() {
                // Only as the whole text: the 30 of `1h30` is not seconds.
                "" if rest == text.trim() && after.is_empty() => 1.0,
                "ms" => 0.001,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => DAY,
                "w" | "week" | "weeks" => 7.0 * DAY,
                _ => return Err(EXPECTED),
            };
        rest = after;
    }
    (0.001..=MAX_SECONDS)
        .contains(&seconds)
        .then(|| Duration::from_secs_f64(seconds))
        .ok_or(EXPECTED)
}

/// `GB` is decimal. `G`, as for Docker and systemd, and `GiB` are binary.
pub(crate) fn memory(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "memory is a size of at least 4MiB with a unit, as in 512MiB or 1.5GiB";
    let Some((number, unit, "")) = quantity(text) else {
        return Err(EXPECTED);
    };
    let scale = match unit.split_at_checked(1) {
        None | Some(("b", "")) => 1.0,
        Some((prefix, suffix)) => {
            let base: f64 = match suffix {
                "b" => 1000.0,
                "" | "i" | "ib" => 1024.0,
                _ => return Err(EXPECTED),
            };
            base.powi("kmgt".find(prefix).ok_or(EXPECTED)? as i32 + 1)
        }
    };
    let bytes = number * scale;
    (MIN_MEMORY_BYTES..=MAX_MEMORY_BYTES).contains(&bytes).then_some(bytes as u64).ok_or(EXPECTED)
}

pub(crate) fn disk(text: &str) -> Result<u64, &'static str> {
    memory(text).map_err(|_| "`disk` is a size with a unit, as in 512MiB or 20GiB")
}

pub(crate) fn cpus(text: &str) -> Result<f64, &'static str> {
    let cpus = text.parse().ok().filter(|cpus| (MIN_CPUS..=MAX_CPUS).contains(cpus));
    cpus.ok_or("`cpus` is a number from 0.01 to 4096, with a point for decimals, as in 2 or 0.5")
}

pub(crate) fn processes(text: &str) -> Result<u32, &'static str> {
    let count = text.parse().ok().filter(|count| (1..=MAX_PROCESSES).contains(count));
    count.ok_or("`processes` is a whole number from 1 to 4194304")
}

/// Splits off a leading number and its unit, in lower case.
fn quantity(text: &str) -> Option<(f64, String, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text[..text.len() - rest.len()].parse().ok()?;
    let rest = rest.trim_start();
    let after = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    Some((number, rest[..rest.len() - after.len()].to_ascii_lowercase(), after.trim_start()))
}

const DAY: f64 = 86_400.0;
/// Small enough to add to any clock without overflow.
const MAX_SECONDS: f64 = 36_500.0 * DAY;
/// Nothing starts in less, so a smaller number has lost its unit.
const MIN_MEMORY_BYTES: f64 = (4 << 20) as f64;
const MAX_MEMORY_BYTES: f64 = (1_u64 << 53) as f64;
/// The kernel's smallest quota: 1 ms of each 100 ms.
const MIN_CPUS: f64 = 0.01;
const MAX_CPUS: f64 = 4096.0;
/// The kernel's `PID_MAX_LIMIT`.
const MAX_PROCESSES: u32 = 1 << 22;
