//! What a sandbox uses, as the host's kernel counts it.

use std::fs;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

/// Linux reports times in hundredths of a second on every architecture that Stockade runs on.
const TICK: Duration = Duration::from_millis(10);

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
    for pid in pids(processes) {
        let Some([ticks, threads, pages]) = counters(processes, pid) else { continue };
        usage.cpu_time += TICK * u32::try_from(ticks).unwrap_or(u32::MAX);
        usage.threads += threads;
        // The agent's are those of this program.
        usage.memory_bytes += if pid == 1 { 0 } else { pages * page_bytes() };
    }
    usage
}

/// Private and shared memory, with each page counted once, and without the cache of files. It
/// takes a walk over the page tables.
pub(super) fn unshared_bytes(processes: &OwnedFd) -> (u64, u64) {
    let of_one = |pid| {
        let text = String::from_utf8(read(processes, pid, "smaps_rollup")?).ok()?;
        let bytes = |label| {
            let value = text.lines().find_map(|line| line.strip_prefix(label))?;
            Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
        };
        bytes("Pss_Anon:").zip(bytes("Pss_Shmem:"))
    };
    let resident = |pid| counters(processes, pid).map(|[.., pages]| (pages * page_bytes(), 0));
    let each = pids(processes).filter_map(|pid| of_one(pid).or_else(|| resident(pid)));
    each.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

fn pids(processes: &OwnedFd) -> impl Iterator<Item = u32> {
    let listing = fs::read_dir(format!("/proc/self/fd/{}", processes.as_raw_fd()));
    let names = listing.into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok())
}

fn page_bytes() -> u64 {
    // SAFETY: the call takes a plain number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn counters(processes: &OwnedFd, pid: u32) -> Option<[u64; 3]> {
    counters_in(&read(processes, pid, "stat")?)
}

/// Ticks, threads and resident pages.
pub(super) fn counters_in(stat: &[u8]) -> Option<[u64; 3]> {
    // The name before them is the guest's to choose, brackets included.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<u64> = fields.split_whitespace().map(|f| f.parse().unwrap_or(0)).collect();
    Some([fields.get(11..15)?.iter().sum(), *fields.get(17)?, *fields.get(21)?])
}

fn read(processes: &OwnedFd, pid: u32, name: &str) -> Option<Vec<u8>> {
    let path = format!("{pid}/{name}");
    let file = rustix::fs::openat(processes, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut bytes = Vec::with_capacity(1024);
    fs::File::from(file).read_to_end(&mut bytes).ok().map(|_| bytes)
}
