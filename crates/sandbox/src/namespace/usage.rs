//! What a sandbox uses, as the host's kernel counts it.

use std::fs;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

/// Linux reports times in hundredths of a second on every architecture that Stockade runs on.
const TICK: Duration = Duration::from_millis(10);
/// Of a larger tree, this many are counted.
const MAX_FILES: usize = 200_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// Since the start.
    pub cpu_time: Duration,
    /// The sum over the processes, so pages that they share count more than once.
    pub memory_bytes: u64,
}

/// `processes` is the sandbox's own /proc.
pub(super) fn measure(processes: &OwnedFd) -> Usage {
    let mut usage = Usage::default();
    let listing = fs::read_dir(format!("/proc/self/fd/{}", processes.as_raw_fd()));
    let names = listing.into_iter().flatten().flatten().map(|entry| entry.file_name());
    for pid in names.filter_map(|name| name.to_str()?.parse::<u32>().ok()) {
        let Some((ticks, pages)) = ticks_and_pages(processes, pid) else { continue };
        usage.cpu_time += TICK * u32::try_from(ticks).unwrap_or(u32::MAX);
        // The agent's are those of this program.
        usage.memory_bytes += if pid == 1 { 0 } else { pages * page_bytes() };
    }
    usage
}

fn page_bytes() -> u64 {
    // SAFETY: the call takes a plain number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn ticks_and_pages(processes: &OwnedFd, pid: u32) -> Option<(u64, u64)> {
    let path = format!("{pid}/stat");
    let file = rustix::fs::openat(processes, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut stat = Vec::new();
    fs::File::from(file).read_to_end(&mut stat).ok()?;
    // The name before them is the guest's to choose, brackets included.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<u64> = fields.split_whitespace().map(|f| f.parse().unwrap_or(0)).collect();
    Some((fields.get(11..15)?.iter().sum(), *fields.get(21)?))
}

/// Follows no link, and passes over what cannot be read.
pub(super) fn bytes_below(top: &Path) -> u64 {
    let (mut waiting, mut bytes, mut seen) = (vec![top.to_owned()], 0, 0);
    while let Some(folder) = waiting.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_FILES - seen) {
            seen += 1;
            let Ok(found) = entry.metadata() else { continue };
            bytes += found.blocks() * 512;
            waiting.extend(found.is_dir().then(|| entry.path()));
        }
    }
    bytes
}
