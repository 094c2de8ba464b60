//! One QEMU, as the only command of a namespace sandbox that holds nothing but its own files.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use ipnet::Ipv4Net;
use stockade_policy::Ports;

use super::kit::Kit;
use super::link::{self, Link};
use super::machine::{self, Accelerator, MEBIBYTE, Origin, Shape};
use super::protocol::printable;
use super::qmp::Monitor;
use super::snapshot::{MEMORY_FILE, STATE_FILE};
use crate::agent::{Command, Process, Streams};
use crate::error::{Result, SandboxError, Step};
use crate::limits::Limits;
use crate::locks::locked;
use crate::namespace::{Content, Entry, Guest, Plan, Root, Sandbox, Starting};
use crate::wall::{Entrance, RaisedWall, WallPlan};

/// Beside the guest's: translated code, thread stacks and buffers. Most is never touched.
const QEMU_MEMORY: u64 = 1024 * MEBIBYTE;
/// Beside one for each CPU: the pool that does the disk's work, and a few more.
const QEMU_THREADS: u32 = 128;
/// Enough of QEMU's and the kernel's last words to tell why a VM ended.
const CONSOLE_BYTES: usize = 8 << 10;
const CONSOLE_LINES: usize = 2;
const KVM_REMEDY: &str = "Turn virtualisation on in the firmware, and join the group that owns \
    /dev/kvm: `sudo usermod -aG kvm $USER`. In Docker, add --device /dev/kvm.";

pub(super) struct Order<'a> {
    pub kit: &'a Kit,
    pub accelerator: Accelerator,
    pub shape: Shape,
    pub origin: Origin,
    /// The snapshot that is read, or is being written.
    pub folder: &'a Path,
    pub image: &'a File,
    pub disk: &'a File,
    /// How many CPUs' worth of time QEMU may use.
    pub cpu_time: Option<f64>,
    /// `None` for a VM that is only booted or saved.
    pub network: Option<(WallPlan, &'a [(Ipv4Net, Ports)])>,
}

/// Dropping it kills QEMU.
pub(super) struct Jail {
    pub sandbox: Arc<Sandbox>,
    pub link: Arc<Link>,
    monitor: Mutex<Monitor>,
    console: Mutex<Console>,
    _qemu: Process,
}

enum Console {
    Reading(JoinHandle<VecDeque<u8>>),
    LastWords(String),
}

impl Jail {
    /// Returns before QEMU is up. Call it from a thread that outlives the jail.
    pub fn start(order: Order<'_>) -> Result<(Self, RaisedWall)> {
        let Order { kit, accelerator, shape, origin, .. } = order;
        let kvm = (accelerator == Accelerator::Kvm).then(open_kvm).transpose()?;
        // QEMU inherits this. Huge pages would round each clone's few private megabytes up.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        let starting = Starting::new(Limits {
            memory: Some(shape.memory + QEMU_MEMORY),
            cpus: order.cpu_time,
            processes: Some(shape.cpus + QEMU_THREADS),
            disk: None,
        })?;
        let entries = entries(&order).step("find the VM's files")?;
        let (wall, address_rules) = order.network.unwrap_or((WallPlan::UNSERVED, &[]));
        let guest = Guest::ordinary();
        let plan = Plan { hostname: "qemu".into(), guest, wall, root: Root::Empty, entries };
        let (sandbox, mut wall) =
            starting.build_for(Entrance::Tap, plan, address_rules)?.finish(Vec::new(), || {})?;

        let mut arguments = vec![kit.qemu.path.clone().into_os_string()];
        arguments
            .extend(machine::arguments(accelerator, shape, origin).into_iter().map(Into::into));
        let run = || {
            let tap = wall.wall.tap.take().ok_or(ErrorKind::NotFound)?;
            let ((monitor, far_monitor), (port, far_port)) =
                (UnixStream::pair()?, UnixStream::pair()?);
            let mut inherited = vec![far_monitor.as_fd(), far_port.as_fd(), tap.as_fd()];
            inherited.extend([order.image, order.disk].into_iter().chain(&kvm).map(AsFd::as_fd));
            let command = Command {
                arguments,
                environment: vec![("LD_LIBRARY_PATH".into(), library_path(kit))],
                folder: "/".into(),
                user: None,
                streams: Streams { stderr: None, ..Streams::PIPES },
            };
            let qemu = sandbox.agent().start_with(command, &inherited)?;
            Self::adopt(Arc::new(sandbox), qemu, monitor, port)
        };
        let jail = { run }().step("start QEMU")?;
        Ok((jail, wall))
    }

    pub fn monitor(&self) -> MutexGuard<'_, Monitor> {
        locked(&self.monitor)
    }

    /// Ends QEMU, and says what lies behind an error of the link or the monitor.
    pub fn diagnose(&self, cause: &io::Error) -> String {
        let cause = self
            .link
            .failure()
            .filter(|_| is_disconnection(cause))
            .unwrap_or_else(|| io::Error::new(cause.kind(), cause.to_string()));
        let words = self.last_words();
        match cause.kind() {
            ErrorKind::InvalidData => format!("the guest broke the control protocol: {cause}"),
            _ if !is_disconnection(&cause) => cause.to_string(),
            _ if self.sandbox.memory_kills() > 0 => "QEMU passed its memory limit".into(),
            _ if words.is_empty() => "the VM stopped".into(),
            _ => format!("the VM stopped, saying: {words}"),
        }
    }

    /// `action` completes "could not ...".
    pub fn error(&self, action: &str, cause: &io::Error) -> SandboxError {
        SandboxError::new(
            format!("could not {action}: {}", self.diagnose(cause)),
            "Run `stockade doctor`, and `stockade setup vm` if anything has changed.",
        )
    }

    fn adopt(
        sandbox: Arc<Sandbox>,
        mut qemu: Process,
        monitor: UnixStream,
        port: UnixStream,
    ) -> io::Result<Self> {
        port.set_write_timeout(Some(link::TICK))?;
        let link = Link::new(port.try_clone()?);
        let (follower, jailed) = (Arc::clone(&link), Arc::downgrade(&sandbox));
        std::thread::Builder::new().spawn(move || {
            follower.follow_guest(io::BufReader::new(port));
            jailed.upgrade().inspect(|sandbox| sandbox.kill());
        })?;
        let output = File::from(qemu.stdout.take().ok_or(ErrorKind::NotFound)?);
        let console = std::thread::Builder::new().spawn(move || tail(output))?;
        Ok(Self {
            sandbox,
            link,
            monitor: Mutex::new(Monitor::new(monitor)?),
            console: Mutex::new(Console::Reading(console)),
            _qemu: qemu,
        })
    }

    fn last_words(&self) -> String {
        self.sandbox.end();
        let mut console = locked(&self.console);
        let words = match std::mem::replace(&mut *console, Console::LastWords(String::new())) {
            Console::Reading(reader) => summarise(&Vec::from(reader.join().unwrap_or_default())),
            Console::LastWords(words) => words,
        };
        *console = Console::LastWords(words.clone());
        words
    }
}

impl Drop for Jail {
    fn drop(&mut self) {
        self.sandbox.end();
    }
}

fn is_disconnection(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

/// Opened here, since the jail has no such device and its uid no right to one.
pub(super) fn open_kvm() -> Result<File> {
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.step("open /dev/kvm").map_err(|error| error.with_remedy(KVM_REMEDY))
}

fn entries(order: &Order<'_>) -> io::Result<Vec<Entry>> {
    let system = |target: &Path, source: &Path| {
        Ok(Entry::new(target, Content::System(source.canonicalize()?)))
    };
    let own = |target: &str, name: &str, writable| {
        let source = order.folder.join(name).canonicalize()?;
        io::Result::Ok(Entry::new(target, Content::Shared { source, writable }))
    };
    let qemu = &order.kit.qemu;
    let programs = qemu.libraries.iter().chain([&qemu.path]).map(|path| system(path, path));
    let firmware = qemu.firmware.iter().map(|path| {
        system(
            &Path::new(machine::FIRMWARE_FOLDER).join(path.file_name().unwrap_or_default()),
            path,
        )
    });
    let mut entries = programs.chain(firmware).collect::<io::Result<Vec<_>>>()?;
    entries.push(system(machine::KERNEL.as_ref(), &order.kit.kernel)?);
    entries.push(own(machine::MEMORY, MEMORY_FILE, order.origin != Origin::Restore)?);
    entries.extend(match order.origin {
        Origin::Boot => Some(system(machine::INITRAMFS.as_ref(), &order.kit.initramfs)?),
        Origin::Restore => Some(own(machine::STATE, STATE_FILE, false)?),
        Origin::Receive => None,
    });
    Ok(entries)
}

/// The jail has no ld.so.cache.
fn library_path(kit: &Kit) -> OsString {
    let folders: BTreeSet<PathBuf> =
        kit.qemu.libraries.iter().filter_map(|path| path.parent().map(Into::into)).collect();
    std::env::join_paths(folders).unwrap_or_default()
}

fn tail(mut output: File) -> VecDeque<u8> {
    let (mut kept, mut buffer) = (VecDeque::new(), [0; CONSOLE_BYTES]);
    loop {
        match output.read(&mut buffer) {
            Ok(length @ 1..) => kept.extend(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return kept,
        }
        kept.drain(..kept.len().saturating_sub(CONSOLE_BYTES));
    }
}

/// The line that names a failure, or else the last few.
fn summarise(console: &[u8]) -> String {
    const TELLING: [&str; 3] = ["Kernel panic", "the guest agent failed", "KVM internal error"];
    let text = String::from_utf8_lossy(console);
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let telling = lines.iter().find_map(|line| {
        TELLING.iter().find_map(|start| line.find(start).map(|at| line[at..].to_owned()))
    });
    printable(
        &telling.unwrap_or_else(|| lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("; ")),
    )
}
