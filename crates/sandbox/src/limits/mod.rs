//! Memory, CPU and process limits: by cgroup where one can be had, else by rlimit. What a sandbox
//! writes is measured, by [`crate::namespace`].

mod cgroup;
mod hierarchy;
mod reserving;

use std::fmt;
use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

pub(crate) use cgroup::Cgroups;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    /// Threads count too.
    pub processes: Option<u32>,
    /// In bytes.
    pub disk: Option<u64>,
}

/// One limit, and what enforces it.
#[derive(Debug, Clone, Serialize)]
pub struct EnforcedLimit {
    pub limit: &'static str,
    pub value: f64,
    pub by: Mechanism,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mechanism {
    Cgroup,
    Rlimit,
    Affinity,
    /// The supervisor measures it, and ends the sandbox.
    Meter,
    /// It is the size of the virtual machine.
    Vm,
    /// A VM's own kernel, which root inside can overrule.
    Guest,
}

impl Limits {
    /// Small ones, for finding out what this host can enforce.
    pub(crate) const TRIAL: Self =
        Self { memory: Some(1 << 30), cpus: Some(1.0), processes: Some(64), disk: None };

    /// The size of each folder in memory, unless that is the kernel's usual half of the machine's.
    pub(crate) fn scratch_bytes(&self) -> Option<u64> {
        let fits = |bytes: &u64| {
            let machine = rustix::system::sysinfo();
            *bytes < machine.totalram * u64::from(machine.mem_unit) / 2
        };
        self.memory.into_iter().chain(self.disk.filter(fits)).min()
    }

    /// Applies to the calling process and its descendants.
    pub(crate) fn apply_as_rlimits(&self) -> io::Result<()> {
        // Runtimes reserve far more address space than they use, so RLIMIT_AS would break them.
        lower(Resource::Data, self.memory)?;
        // It counts within the user namespace, so the user's other processes do not use it up.
        lower(Resource::Nproc, self.processes.map(u64::from))?;
        if self.disk.is_some() {
            reserving::forbid()?;
        }
        if let Some(cpus) = self.cpus {
            let allowed = sched_getaffinity(None)?;
            // Starting at the current CPU spreads several sandboxes over the machine.
            let first = rustix::thread::sched_getcpu();
            let usable =
                (first..CpuSet::MAX_CPU).chain(0..first).filter(|&cpu| allowed.is_set(cpu));
            let mut chosen = CpuSet::new();
            usable.take(cpus.ceil() as usize).for_each(|cpu| chosen.set(cpu));
            sched_setaffinity(None, &chosen)?;
        }
        Ok(())
    }

    /// `fallback` holds those of the limits that no cgroup took.
    fn report(&self, fallback: &Self) -> Vec<EnforcedLimit> {
        let applied = |limit, value: Option<f64>, fell_back: bool, otherwise| {
            Some(EnforcedLimit {
                limit,
                value: value?,
                by: if fell_back { otherwise } else { Mechanism::Cgroup },
            })
        };
        let cpus = fallback.cpus.map(f64::ceil).or(self.cpus);
        [
            applied(
                "memory",
                self.memory.map(|bytes| bytes as f64),
                fallback.memory.is_some(),
                Mechanism::Rlimit,
            ),
            applied("cpus", cpus, fallback.cpus.is_some(), Mechanism::Affinity),
            applied(
                "processes",
                self.processes.map(f64::from),
                fallback.processes.is_some(),
                Mechanism::Rlimit,
            ),
            applied("disk", self.disk.map(|bytes| bytes as f64), true, Mechanism::Meter),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl fmt::Display for EnforcedLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MEBIBYTE: f64 = 1024.0 * 1024.0;
        match self.limit {
            limit @ ("memory" | "disk") => write!(f, "{limit} {:.0} MiB", self.value / MEBIBYTE)?,
            limit => write!(f, "{limit} {}", self.value)?,
        }
        f.write_str(match self.by {
            Mechanism::Cgroup => " by cgroup",
            Mechanism::Rlimit if self.limit == "memory" => " by rlimit and meter",
            Mechanism::Rlimit => " by rlimit",
            Mechanism::Affinity => " by CPU affinity",
            Mechanism::Meter => " by meter",
            Mechanism::Vm => "",
            Mechanism::Guest => " by the guest's kernel",
        })
    }
}

/// Removes the cgroups that killed supervisors left, as making one of each kind does.
pub fn clear_leftovers() {
    drop(Cgroups::create(Limits::default()));
}

/// Whether the kernel would hold a whole sandbox to a memory limit here.
pub fn has_memory_cgroup() -> bool {
    Cgroups::create(Limits::TRIAL).left_to_rlimits().memory.is_none()
}

fn lower(resource: Resource, limit: Option<u64>) -> io::Result<()> {
    let Some(limit) = limit else { return Ok(()) };
    let limit = Some(getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}
