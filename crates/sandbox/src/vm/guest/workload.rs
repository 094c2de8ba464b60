//! The commands as a whole: their cgroup, and the thread that starts and reaps them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::boot::mount_new;
use crate::agent::{Agent, init};
use crate::attach::signals;
use crate::channel::Channel;
use crate::vm::protocol::Metrics;

const CGROUPS: &str = "/sys/fs/cgroup";
const GROUP: &str = "/sys/fs/cgroup/commands";
/// Together about two seconds, for killed processes to finish the write that they are in.
const MAX_ROUNDS: usize = 1000;
const ROUND_PAUSE: Duration = Duration::from_millis(2);

/// The files are held open, since root inside may mount over them.
pub(super) struct Workload {
    freeze: File,
    limit: File,
    count: File,
    events: File,
}

impl Workload {
    /// Call it before any other thread is started.
    pub fn start() -> io::Result<(Self, Agent)> {
        mount_new("cgroup2", "cgroup2".as_ref(), CGROUPS, "")?;
        fs::write(format!("{CGROUPS}/cgroup.subtree_control"), "+pids")?;
        fs::create_dir(GROUP)?;
        // The starting thread alone joins, so commands are born inside, and the link stays out.
        fs::write(format!("{GROUP}/cgroup.type"), "threaded")?;
        signals::set_mask(&[libc::SIGCHLD]);
        let (channel, far) = Channel::pair()?;
        let (joined, has_joined) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _ = joined.send(fs::write(format!("{GROUP}/cgroup.threads"), "0"));
            init::serve(&far)
        })?;
        has_joined.recv().map_err(io::Error::other)??;

        let setting = |name| File::options().write(true).open(format!("{GROUP}/{name}"));
        let workload = Self {
            freeze: setting("cgroup.freeze")?,
            limit: setting("pids.max")?,
            count: File::open(format!("{GROUP}/pids.current"))?,
            events: File::open("/proc/vmstat")?,
        };
        Ok((workload, Agent::new(channel, File::open("/dev/pts")?.into(), 0)?))
    }

    pub fn freeze(&self, frozen: bool) -> io::Result<()> {
        self.freeze.write_all_at(if frozen { b"1" } else { b"0" }, 0)
    }

    pub fn limit(&self, processes: Option<u32>) -> io::Result<()> {
        let limit = processes.map_or("max".into(), |count| count.to_string());
        self.limit.write_all_at(limit.as_bytes(), 0)
    }

    pub fn finish(&self) -> io::Result<Metrics> {
        // SAFETY: the call touches no memory. It spares the caller, and fails if nobody is left.
        let kill_all = || unsafe { libc::kill(-1, libc::SIGKILL) };
        kill_all();
        self.freeze(false)?;
        for _ in 0..MAX_ROUNDS {
            if self.processes()? == 0 {
                break;
            }
            kill_all();
            std::thread::sleep(ROUND_PAUSE);
        }
        self.measure()
    }

    fn measure(&self) -> io::Result<Metrics> {
        let (memory, disk) = (rustix::system::sysinfo(), rustix::fs::statvfs("/")?);
        let events = read(&self.events)?;
        let kills = events.split_once("\noom_kill ").and_then(|(_, rest)| first_number(rest));
        Ok(Metrics {
            memory_bytes: (memory.totalram - memory.freeram) * u64::from(memory.mem_unit),
            disk_bytes: (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
            processes: self.processes()?,
            memory_kills: kills.unwrap_or(0),
        })
    }

    /// Less the starting thread.
    fn processes(&self) -> io::Result<u64> {
        Ok(first_number(&read(&self.count)?).unwrap_or(0).saturating_sub(1))
    }
}

fn read(file: &File) -> io::Result<String> {
    let mut buffer = vec![0; 16 << 10];
    let length = file.read_at(&mut buffer, 0)?;
    buffer.truncate(length);
    String::from_utf8(buffer).map_err(io::Error::other)
}

fn first_number(text: &str) -> Option<u64> {
    text.split('\n').next()?.parse().ok()
}
