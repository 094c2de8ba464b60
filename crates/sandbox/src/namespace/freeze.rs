//! Stops and continues every process of a sandbox, from outside it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{Dir, Mode, OFlags};
use rustix::process::{Signal, pidfd_send_signal};

use super::processes::Stat;

/// Together about two seconds, for processes to finish the system call that they are in.
const MAX_ROUNDS: usize = 1000;
const ROUND_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Freezer {
    /// `cgroup.freeze`. Without it, signals do the work.
    cgroup_file: Option<PathBuf>,
    /// The sandbox's own /proc.
    processes: Arc<OwnedFd>,
    holds: usize,
    /// Jobs that were stopped already are not listed, so they stay stopped.
    stopped: Vec<u32>,
    /// When the latest pause began, and when it ended.
    latest: Option<(Instant, Option<Instant>)>,
}

impl Freezer {
    pub fn new(cgroup_file: Option<PathBuf>, processes: Arc<OwnedFd>) -> Self {
        Self { cgroup_file, processes, holds: 0, stopped: Vec::new(), latest: None }
    }

    /// The time since a pause began, if it still lasts or ended less than `recently` ago.
    pub fn paused_ago(&self, recently: Duration) -> Option<Duration> {
        let (began, ended) = self.latest?;
        ended.is_none_or(|ended| ended.elapsed() < recently).then(|| began.elapsed())
    }

    /// After an error the hold still counts, since some processes may have stopped.
    pub fn freeze(&mut self) -> io::Result<()> {
        if self.holds == 0 {
            self.latest = Some((Instant::now(), None));
        }
        self.holds += 1;
        if let Some(file) = &self.cgroup_file {
            std::fs::write(file, "1")?;
        }
        for _ in 0..MAX_ROUNDS {
            let settled = match &self.cgroup_file {
                Some(file) => std::fs::read_to_string(file.with_file_name("cgroup.events"))?
                    .contains("frozen 1"),
                None => self.stop_running()?,
            };
            if settled {
                return Ok(());
            }
            std::thread::sleep(ROUND_PAUSE);
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "some processes did not stop"))
    }

    pub fn thaw(&mut self) -> io::Result<()> {
        self.holds = self.holds.saturating_sub(1);
        if self.holds > 0 {
            return Ok(());
        }
        if let Some((_, ended)) = &mut self.latest {
            ended.get_or_insert_with(Instant::now);
        }
        // Children first, so that no shell sees its job as stopped.
        for pid in std::mem::take(&mut self.stopped).into_iter().rev() {
            let _ = self.open(pid).and_then(|process| pidfd_send_signal(process, Signal::CONT));
        }
        self.cgroup_file.as_ref().map_or(Ok(()), |file| std::fs::write(file, "0"))
    }

    /// Returns whether nothing was left to stop.
    fn stop_running(&mut self) -> io::Result<bool> {
        let listing = rustix::fs::openat(&self.processes, ".", OFlags::CLOEXEC, Mode::empty())?;
        let pids = Dir::new(listing)?
            .filter_map(|entry| entry.ok()?.file_name().to_str().ok()?.parse().ok());
        let mut settled = true;
        for pid in pids {
            let Ok(process) = self.open(pid) else { continue };
            let state = Stat::read(process.as_fd(), ".").map(|stat| stat.state);
            let Some(state) = state.filter(|state| !b"Tt".contains(state)) else {
                continue;
            };
            let _ = pidfd_send_signal(&process, Signal::STOP);
            if !self.stopped.contains(&pid) {
                self.stopped.push(pid);
            }
            // A zombie never stops, and one that waits in the kernel stops on its way out.
            if !b"ZD".contains(&state) {
                settled = false;
                // A parent that is still awake would be told that its children have stopped.
                std::thread::yield_now();
            }
        }
        Ok(settled)
    }

    fn open(&self, pid: u32) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::openat(&self.processes, pid.to_string(), flags, Mode::empty())
    }
}
