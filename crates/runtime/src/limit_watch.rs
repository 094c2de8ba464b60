//! Ends a sandbox that passes a measured limit, and tells of every limit that one reaches.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use stockade_sandbox::locks::locked;
use stockade_sandbox::namespace::{Reading, Sandbox};
use stockade_store::{Event, Kind, Verdict};

use crate::Outcome;
use crate::supervisor::Supervisor;

/// Between looks at the counters, and at the memory of a sandbox that is doing nothing.
const ROUTINE_WAIT: Duration = Duration::from_secs(2);
/// A shorter run is measured only at its end.
const FIRST_WAIT: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Limit {
    Memory,
    Processes,
    Disk,
    Connections,
    Audit,
}

/// A limit that has stopped something.
#[derive(Debug, Clone)]
pub struct Reached {
    limit: Limit,
    /// How often, where that is counted.
    times: u64,
    /// When that was last seen to happen.
    pub last: Instant,
    /// What happened, and how to raise the limit.
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Reachings(Mutex<Vec<Reached>>);

/// When each look is next due.
#[derive(Clone, Copy)]
struct Schedule {
    counters: Instant,
    disk: Option<Instant>,
    memory: Option<Instant>,
    cpu_time: Duration,
}

impl Supervisor {
    pub fn watch_limits(self: &Arc<Self>) {
        let (now, state) = (Instant::now(), self.state());
        let first = |limit: Option<u64>| limit.map(|_| now + FIRST_WAIT);
        let schedule = Schedule {
            counters: now + ROUTINE_WAIT,
            disk: first(state.policy.sandbox.disk),
            memory: first(state.policy.sandbox.memory),
            cpu_time: Duration::ZERO,
        };
        self.spawn(watch(Arc::downgrade(self), schedule));
    }

    /// Reads the counters now. A command that `has_failed` may just have given up its process.
    pub fn check_counters(&self, has_failed: bool) {
        if let Some(sandbox) = self.backend.namespaces() {
            self.note_memory_kills(sandbox.memory_kills());
            self.reach(Limit::Processes, sandbox.refused_processes());
            if has_failed {
                self.check_process_rlimit(sandbox, 1);
            }
        }
        self.reach(Limit::Connections, self.gateway.connections_held_back());
        self.reach(Limit::Audit, self.audit.is_quota_spent().into());
    }

    /// Call it while the sandbox still stands, so that being quick gets nothing past a limit.
    pub fn check_limits_at_end(&self, has_failed: bool) {
        self.check_counters(has_failed);
        let is_standing = self.ended_by.get().is_none() && self.backend.is_alive();
        if let Some(sandbox) = self.backend.namespaces().filter(|_| is_standing) {
            self.heed(sandbox.read_disk(true), Limit::Disk, Outcome::OutOfDisk);
        }
    }

    pub fn note_memory_kills(&self, count: u64) {
        self.reach(Limit::Memory, count);
    }

    pub fn limits_reached(&self) -> Vec<Reached> {
        self.reachings().clone()
    }

    fn look(&self, mut schedule: Schedule) -> Schedule {
        let (now, sandbox) = (Instant::now(), self.backend.namespaces());
        if schedule.disk.is_some_and(|due| due <= now) {
            let reading = sandbox.and_then(|sandbox| sandbox.read_disk(false));
            let wait = self.heed(reading, Limit::Disk, Outcome::OutOfDisk);
            schedule.disk = wait.map(|wait| Instant::now() + wait);
        }
        if schedule.memory.is_some_and(|due| due <= now) {
            let reading = sandbox.and_then(Sandbox::read_memory);
            schedule.memory = self.heed(reading, Limit::Memory, Outcome::OutOfMemory).map(|wait| {
                let before = schedule.cpu_time;
                schedule.cpu_time = self.backend.usage().cpu_time;
                Instant::now() + if schedule.cpu_time == before { ROUTINE_WAIT } else { wait }
            });
        }
        if schedule.counters <= now {
            self.check_counters(false);
            sandbox.inspect(|sandbox| self.check_process_rlimit(sandbox, 0));
            schedule.counters = now + ROUTINE_WAIT;
        }
        schedule
    }

    fn check_process_rlimit(&self, sandbox: &Sandbox, spare: u64) {
        if sandbox.is_near_process_rlimit(spare) {
            self.reach_again(Limit::Processes);
        }
    }

    /// Returns how long to wait for the next reading, if there is to be one.
    fn heed(&self, reading: Option<Reading>, limit: Limit, outcome: Outcome) -> Option<Duration> {
        let Reading { is_full, wait } = reading?;
        if is_full && self.ended_by.get().is_none() {
            self.reach(limit, 1);
            self.end(outcome);
        }
        Some(wait)
    }

    fn reach_again(&self, limit: Limit) {
        let times = self.reachings().iter().find(|it| it.limit == limit).map_or(0, |it| it.times);
        self.reach(limit, times + 1);
    }

    /// `times` is a total, so nothing new has happened unless it has risen.
    fn reach(&self, limit: Limit, times: u64) {
        if times == 0 {
            return;
        }
        let (mut all, last) = (self.reachings(), Instant::now());
        match all.iter_mut().find(|known| known.limit == limit) {
            Some(known) if times > known.times => (known.times, known.last) = (times, last),
            Some(_) => {}
            None => all.push(Reached { limit, times, last, message: self.announce(limit) }),
        }
    }

    /// Puts it on record, and returns the same in a line.
    fn announce(&self, limit: Limit) -> String {
        let value = |name: &str| {
            let applied = self.backend.limits().into_iter().find(|it| it.limit == name);
            applied.map_or(0, |applied| applied.value as u64)
        };
        let raise = |name| format!("raise it with --{name}, or `sandbox.{name}` in the policy");
        let (name, value, what, remedy) = match limit {
            Limit::Memory => {
                let what = format!("the memory limit of {} MiB was passed", value("memory") >> 20);
                ("memory", value("memory"), what + ", and a process was killed", raise("memory"))
            }
            Limit::Processes => {
                let count = value("processes");
                let what = format!("the limit of {count} processes and threads was reached");
                ("processes", count, what, raise("processes"))
            }
            Limit::Disk => {
                let what = format!("the disk limit of {} MiB was reached", value("disk") >> 20);
                ("disk", value("disk"), what + ", and the sandbox was ended", raise("disk"))
            }
            Limit::Connections => {
                let (count, remedy) = self.gateway.connection_limit();
                let what = format!("with {count} connections open, further ones had to wait");
                ("connections", count as u64, what, remedy.into())
            }
            // The log has said so itself, and takes nothing more.
            Limit::Audit => return self.audit.quota_error().to_string(),
        };
        let event = Event::new(Kind::Sandbox, Verdict::Flag, format!("limit.{name}"));
        self.audit
            .note(event.detail("limit", value).detail("reason", &*what).detail("remedy", &*remedy));
        format!("{what}; {remedy}")
    }

    fn reachings(&self) -> MutexGuard<'_, Vec<Reached>> {
        locked(&self.reachings.0)
    }
}

async fn watch(supervisor: Weak<Supervisor>, mut schedule: Schedule) {
    loop {
        let Schedule { counters, disk, memory, .. } = schedule;
        tokio::time::sleep_until(disk.into_iter().chain(memory).fold(counters, Ord::min).into())
            .await;
        let Some(supervisor) = supervisor.upgrade().filter(|it| it.ended_by.get().is_none()) else {
            return;
        };
        match tokio::task::spawn_blocking(move || supervisor.look(schedule)).await {
            Ok(next) => schedule = next,
            Err(_) => return,
        }
    }
}
