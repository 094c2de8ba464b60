//! The cgroups of one sandbox.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::hierarchy::Membership;
use super::{EnforcedLimit, Limits};

const NAME_PREFIX: &str = "stockade-";
const LEGACY_CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
const CPU_PERIOD_MICROSECONDS: f64 = 100_000.0;
/// Another start may sweep a new cgroup away in the moment before it is locked.
const CREATE_ATTEMPTS: usize = 3;

/// Dropping it removes them, so their processes must be gone by then.
pub(crate) struct Cgroups {
    asked: Limits,
    fallback: Limits,
    unified: Option<Group>,
    /// Version 1 groups, each with its `tasks` file.
    legacy: Vec<(Group, File)>,
}

struct Group {
    path: PathBuf,
    /// Locked while the sandbox lives, which tells it from what a killed supervisor left.
    folder: File,
}

/// A file and its value. The first of a list must exist; swap accounting may be off.
type Settings<'a> = &'a [(&'a str, String)];

impl Cgroups {
    /// Never fails: a limit that no cgroup can hold is left to rlimits.
    pub fn create(asked: Limits) -> Self {
        let membership = Membership::read();
        // A killed sandbox may have had limits that this one lacks.
        let parents = LEGACY_CONTROLLERS.iter().filter_map(|name| membership.legacy_parent(name));
        parents.for_each(|parent| sweep(&parent));
        let unified = membership.unified_parent().and_then(|parent| Group::create(&parent));
        let mut this = Self { asked, fallback: Limits::default(), unified, legacy: Vec::new() };
        let mut holds = |controller, unified: Settings, legacy: Settings| {
            this.unified.as_ref().is_some_and(|group| group.set(unified).is_ok())
                || this.add_legacy(&membership, controller, legacy).is_some()
        };
        let memory = asked.memory.filter(|bytes| {
            let unified = [("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())];
            let legacy = ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"];
            !holds("memory", &unified, &legacy.map(|file| (file, bytes.to_string())))
        });
        let cpus = asked.cpus.filter(|cpus| {
            let quota = ((cpus * CPU_PERIOD_MICROSECONDS) as u64).to_string();
            !holds("cpu", &[("cpu.max", quota.clone())], &[("cpu.cfs_quota_us", quota)])
        });
        let processes = asked.processes.filter(|count| {
            let settings = [("pids.max", count.to_string())];
            !holds("pids", &settings, &settings)
        });
        this.fallback = Limits { memory, cpus, processes, ..asked };
        this
    }

    pub fn left_to_rlimits(&self) -> Limits {
        self.fallback
    }

    pub fn applied(&self) -> Vec<EnforcedLimit> {
        self.asked.report(&self.fallback)
    }

    /// To clone straight into. Moving a process later would wait out an RCU grace period.
    pub fn unified_folder(&self) -> Option<BorrowedFd<'_>> {
        self.unified.as_ref().map(|group| group.folder.as_fd())
    }

    /// Moves the calling thread, which skips that wait too. Safe between fork and exec.
    pub fn join_legacy(&self) -> rustix::io::Result<()> {
        self.legacy.iter().try_for_each(|(_, tasks)| rustix::io::write(tasks, b"0").map(drop))
    }

    /// Version 1's freezer is not used: it would hold off SIGKILL if the supervisor died.
    pub fn freeze_file(&self) -> Option<PathBuf> {
        self.unified.as_ref().map(|group| group.path.join("cgroup.freeze"))
    }

    pub fn memory_kills(&self) -> u64 {
        let is_held = self.asked.memory.is_some() && self.fallback.memory.is_none();
        if is_held {
            self.counter(&["memory.events", "memory.oom_control"], "oom_kill ")
        } else {
            0
        }
    }

    pub fn refused_processes(&self) -> u64 {
        if self.fallback.processes.is_none() { self.counter(&["pids.events"], "max ") } else { 0 }
    }

    /// The number after `label`, in whichever of the files the groups have.
    fn counter(&self, files: &[&str], label: &str) -> u64 {
        let groups = self.unified.iter().chain(self.legacy.iter().map(|(group, _)| group));
        groups
            .flat_map(|group| files.iter().map(|file| group.path.join(file)))
            .flat_map(fs::read_to_string)
            .filter_map(|text| {
                text.lines().find_map(|line| line.strip_prefix(label)?.parse::<u64>().ok())
            })
            .sum()
    }

    fn add_legacy(
        &mut self,
        membership: &Membership,
        controller: &str,
        settings: Settings,
    ) -> Option<()> {
        let group = Group::create(&membership.legacy_parent(controller)?)?;
        group.set(settings).ok()?;
        let tasks = File::options().write(true).open(group.path.join("tasks")).ok()?;
        self.legacy.push((group, tasks));
        Some(())
    }
}

impl Group {
    fn create(parent: &Path) -> Option<Self> {
        sweep(parent);
        (0..CREATE_ATTEMPTS).find_map(|_| {
            let moment = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
            let path = parent.join(format!("{NAME_PREFIX}{}-{moment}", std::process::id()));
            fs::create_dir(&path).ok()?;
            let folder = lock(&path)?;
            path.exists().then_some(Self { path, folder })
        })
    }

    fn set(&self, settings: Settings) -> io::Result<()> {
        let mut outcomes =
            settings.iter().map(|(file, value)| fs::write(self.path.join(file), value));
        let required = outcomes.next().unwrap_or(Ok(()));
        outcomes.for_each(drop);
        required
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // If this fails, the next start sweeps it.
        let _ = fs::remove_dir(&self.path);
    }
}

/// Removes what killed supervisors left. The kernel refuses while a cgroup has processes.
/// A process with many sandboxes does it once.
fn sweep(parent: &Path) {
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if SWEPT.lock().is_ok_and(|mut swept| !swept.insert(parent.into())) {
        return;
    }
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let numbers = name.to_str().and_then(|name| name.strip_prefix(NAME_PREFIX));
        if numbers
            .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
            && let Some(_lock) = lock(&entry.path())
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

fn lock(path: &Path) -> Option<File> {
    File::open(path).ok().filter(|folder| folder.try_lock().is_ok())
}
