//! What a sandbox uses, as the host's kernel counts it.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use super::processes::{self, Process};

/// Linux reports times in hundredths of a second on every architecture that Stockade runs on.
const TICK: Duration = Duration::from_millis(10);
/// Until it starts its program, a child of `vfork` or `posix_spawn` reports all of its parent's
/// memory as its own. Nothing in /proc tells it from another fork, but it does not run this long.
pub(super) const SPAWNING: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// Since the start.
    pub cpu_time: Duration,
    /// The sum over the processes, so pages that they share count more than once.
    pub memory_bytes: u64,
    pub threads: u64,
}

/// `processes` is the sandbox's own /proc.
pub(super) fn measure(processes: &OwnedFd) -> Usage {
    let mut usage = Usage::default();
    for Process { pid, stat, .. } in processes::list(processes.as_fd()) {
        usage.cpu_time += TICK * u32::try_from(stat.cpu_time).unwrap_or(u32::MAX);
        usage.threads += stat.threads;
        // The agent's are those of this program.
        usage.memory_bytes += if pid == 1 { 0 } else { stat.resident_pages * page_bytes() };
    }
    usage
}

/// Private and shared memory, with each page counted once, and without the cache of files. It
/// takes a walk over the page tables.
pub(super) fn unshared_bytes(processes: &OwnedFd, paused_ago: Option<Duration>) -> (u64, u64) {
    let processes = processes.as_fd();
    let read = |path: &str| String::from_utf8(processes::read(processes, path)?).ok();
    let proportional = |process: &Process| {
        let text = read(&format!("{}/smaps_rollup", process.folder))?;
        let bytes = |label| {
            let value = text.lines().find_map(|line| line.strip_prefix(label))?;
            Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
        };
        bytes("Pss_Anon:").zip(bytes("Pss_Shmem:"))
    };
    // It is printed as seconds, to the tick.
    let uptime = read("uptime").and_then(|it| it.split(' ').next()?.replace('.', "").parse().ok());
    let may_be_spawning = |Process { stat, .. }: &Process| {
        let ticks = uptime.and_then(|now: u64| now.saturating_sub(stat.started).try_into().ok());
        let age = TICK * ticks.unwrap_or(u32::MAX);
        // A pause may have caught it before it could start its program.
        let was_caught = paused_ago.is_some_and(|ago| ago.abs_diff(age) < SPAWNING);
        stat.is_fork && (age < SPAWNING || was_caught)
    };
    // Read afresh: the usual reason for having no sum is that the process has just exited.
    let resident = |process: &Process| {
        Process::read(processes, process.pid).map_or(0, |it| it.stat.resident_pages * page_bytes())
    };
    processes::list(processes)
        .filter(|process| !may_be_spawning(process))
        .map(|it| proportional(&it).unwrap_or_else(|| (resident(&it), 0)))
        .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

fn page_bytes() -> u64 {
    // SAFETY: the call takes a plain number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
