//! Reads a sandbox's own /proc from outside.

use std::fs::File;
use std::io::Read;
use std::os::fd::BorrowedFd;

use rustix::fs::{Dir, Mode, OFlags, openat};

const PF_FORKNOEXEC: u64 = 0x40;

/// A process's `stat` file. Times are in ticks.
#[derive(Debug, PartialEq)]
pub(super) struct Stat {
    pub state: u8,
    /// It still runs its parent's program.
    pub is_fork: bool,
    /// With that of the children that it has waited for.
    pub cpu_time: u64,
    pub threads: u64,
    /// Since the machine's boot.
    pub started: u64,
    pub resident_pages: u64,
}

impl Stat {
    pub fn read(processes: BorrowedFd<'_>, folder: &str) -> Option<Self> {
        Self::parse(&read(processes, &format!("{folder}/stat"))?)
    }

    pub fn parse(stat: &[u8]) -> Option<Self> {
        // The name before them is the guest's to choose, brackets included.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let numbers = Vec::from_iter(fields.split_whitespace().map(|it| it.parse().unwrap_or(0)));
        Some(Self {
            state: fields.trim_start().bytes().next()?,
            is_fork: numbers.get(6)? & PF_FORKNOEXEC != 0,
            cpu_time: numbers.get(11..15)?.iter().sum(),
            threads: *numbers.get(17)?,
            started: *numbers.get(19)?,
            resident_pages: *numbers.get(21)?,
        })
    }
}

pub(super) struct Process {
    pub pid: u32,
    /// Where its memory and descriptors show. Once its first thread has exited, that is the folder
    /// of another.
    pub folder: String,
    pub stat: Stat,
}

impl Process {
    pub fn read(processes: BorrowedFd<'_>, pid: u32) -> Option<Self> {
        let folder = pid.to_string();
        let stat = Stat::read(processes, &folder)?;
        let survivor = (stat.state == b'Z').then(|| living_thread(processes, pid)).flatten();
        let (folder, resident_pages) = survivor.unwrap_or((folder, stat.resident_pages));
        Some(Self { pid, folder, stat: Stat { resident_pages, ..stat } })
    }
}

pub(super) fn list(processes: BorrowedFd<'_>) -> impl Iterator<Item = Process> {
    numbers_in(processes, ".").filter_map(move |pid| Process::read(processes, pid))
}

pub(super) fn read(processes: BorrowedFd<'_>, path: &str) -> Option<Vec<u8>> {
    let file = openat(processes, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut bytes = Vec::with_capacity(1024);
    File::from(file).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Its folder, and the resident pages that it sees.
fn living_thread(processes: BorrowedFd<'_>, pid: u32) -> Option<(String, u64)> {
    numbers_in(processes, &format!("{pid}/task")).find_map(|thread| {
        let folder = format!("{pid}/task/{thread}");
        let stat = Stat::read(processes, &folder).filter(|stat| stat.state != b'Z')?;
        Some((folder, stat.resident_pages))
    })
}

fn numbers_in(processes: BorrowedFd<'_>, folder: &str) -> impl Iterator<Item = u32> + use<> {
    let listing = openat(processes, folder, OFlags::CLOEXEC, Mode::empty()).and_then(Dir::new);
    let entries = listing.into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
}
