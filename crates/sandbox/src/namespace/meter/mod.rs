//! Limits that no kernel feature holds for an ordinary user, and which are therefore measured:
//! what a sandbox writes, and without a cgroup the memory of all its processes together.

mod count;
mod disk;
mod gauge;
mod helper;

use std::time::{Duration, Instant};

pub(super) use disk::Written;
pub(super) use helper::run_if_helper;

use super::{Sandbox, usage};

/// A look reads a file for each process, so it comes no oftener than this,
const MEMORY_WAIT: Duration = Duration::from_millis(200);
/// and takes at most one part of the time in this many.
const MEMORY_REST: u32 = 10;

#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub is_full: bool,
    /// Until the next one is due.
    pub wait: Duration,
}

impl Sandbox {
    /// `None` without a limit, and where a cgroup holds it.
    pub fn read_memory(&self) -> Option<Reading> {
        let (limit, began) = (self.cgroups.left_to_rlimits().memory?, Instant::now());
        let files = self.bytes_in_memory();
        let mut used = self.usage().memory_bytes + files;
        if used > limit {
            let paused_ago = self.freezer().paused_ago(usage::SPAWNING);
            let (private, shared) = usage::unshared_bytes(&self.processes, paused_ago);
            // Shared memory is mostly those same files.
            used = private + shared.max(files);
        }
        let wait = gauge::time_to_fill(limit.saturating_sub(used));
        let least = MEMORY_WAIT.max(MEMORY_REST * began.elapsed());
        Some(Reading { is_full: used > limit, wait: wait.max(least) })
    }

    /// How often the cgroup has refused a new process or thread.
    pub fn refused_processes(&self) -> u64 {
        self.cgroups.refused_processes()
    }

    /// An rlimit counts no refusals, so without a cgroup this is all that can be known: whether
    /// there is room for at most `spare` more.
    pub fn is_near_process_rlimit(&self, spare: u64) -> bool {
        let limit = self.cgroups.left_to_rlimits().processes;
        limit.is_some_and(|limit| self.usage().threads + spare >= limit.into())
    }
}
