//! The namespace back end.
//!
//! One process is cloned into new namespaces. As the *gate* it sets up the network and the root
//! filesystem. Then it moves into a child user namespace, which holds no capability over either,
//! confines itself, and stays on as the guest agent.

mod broker;
mod confine;
mod file_worker;
mod freeze;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gate;
mod identity;
mod image_root;
mod meter;
mod mount_calls;
mod mounts;
mod overlay;
mod owners;
mod packing;
mod plan;
mod processes;
mod restrictions;
mod seccomp;
mod spawn;
mod subordinate;
mod usage;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ipnet::Ipv4Net;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::net::sockopt;
use stockade_policy::Ports;

use crate::agent::Agent;
use crate::channel::{Channel, next_fd};
use crate::error::{Result, SandboxError, Step};
use crate::limits::{Cgroups, EnforcedLimit, Limits};
use crate::notify::{Listener, Thread};
use crate::trace::{Tracer, Tracing};
use crate::wall::{Entrance, GateSockets, RaisedWall};
use broker::{Broker, Connects, Modes, Renames};
pub use confine::SocketGuard;
pub(crate) use confine::landlock_version;
use file_worker::Task;
pub(crate) use file_worker::open_up_tree;
pub use file_worker::remove_tree;
use freeze::Freezer;
pub use gate::run_if_gate;
pub use identity::{Guest, HostIdentity};
pub use image_root::ImageRoot;
pub use meter::Reading;
pub use overlay::OverlayHandle;
use owners::Owners;
pub use plan::{Content, Entry, Plan, Root};
pub(crate) use seccomp::install_for_tracing;
use spawn::Child;
pub use usage::Usage;

/// Set-up takes milliseconds. This only ends a wait on a hung filesystem.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);
/// Reached only by a server inside whose queue is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A sandbox whose namespaces are being made. Other start-up work can overlap with that.
pub struct Starting {
    child: Child,
    channel: Channel,
    cgroups: Cgroups,
    identity: HostIdentity,
    socket_guard: SocketGuard,
    tracing: Option<Tracing>,
}

/// A sandbox whose wall is up, and whose filesystem is being built.
pub struct Building {
    starting: Starting,
    orders: gate::Orders,
    wall: RaisedWall,
}

/// Dropping it kills every process inside and waits until they are gone.
pub struct Sandbox {
    // Fields drop in order: the processes go before their cgroups and their uid range.
    child: Child,
    agent: Agent,
    freezer: Mutex<Freezer>,
    /// The sandbox's own /proc.
    processes: Arc<OwnedFd>,
    written: meter::Written,
    cgroups: Cgroups,
    network_cookie: u64,
    overlay: Option<Arc<OverlayHandle>>,
    socket_guard: SocketGuard,
    identity: HostIdentity,
}

impl Starting {
    /// The kernel kills the sandbox when the calling *thread* ends, so call this from one that
    /// outlives it. The program's `main` must begin with [`run_if_gate`].
    pub fn new(limits: Limits) -> Result<Self> {
        Self::begin(limits, false)
    }

    /// With subordinate ids where they are needed and can be had.
    pub fn for_image(limits: Limits) -> Result<Self> {
        Self::begin(limits, true)
    }

    fn begin(limits: Limits, several_users: bool) -> Result<Self> {
        let socket_guard = SocketGuard::choose()?;
        let identity = HostIdentity::claim(several_users)?;
        let cgroups = Cgroups::create(limits);
        let (channel, far) = Channel::pair().step("make the gate's channel")?;
        channel.set_timeout(Some(SETUP_TIMEOUT)).step("make the gate's channel")?;
        let child = spawn::gate(far.as_fd(), &cgroups)
            .step("create the sandbox's namespaces")
            .map_err(restrictions::explain)?;
        Ok(Self { child, channel, cgroups, identity, socket_guard, tracing: None })
    }

    pub fn traced(self, tracing: Option<Tracing>) -> Self {
        Self { tracing, ..self }
    }

    pub fn identity(&self) -> &HostIdentity {
        &self.identity
    }

    /// Returns with the wall up and the guest confined, before any command runs.
    pub fn finish(
        self,
        plan: Plan,
        address_rules: &[(Ipv4Net, Ports)],
    ) -> Result<(Sandbox, RaisedWall)> {
        self.build(plan, address_rules)?.finish(Vec::new(), || {})
    }

    /// The first half of [`Self::finish`].
    pub fn build(self, plan: Plan, address_rules: &[(Ipv4Net, Ports)]) -> Result<Building> {
        self.build_for(Entrance::Loopback, plan, address_rules)
    }

    pub(crate) fn build_for(
        self,
        entrance: Entrance,
        plan: Plan,
        address_rules: &[(Ipv4Net, Ports)],
    ) -> Result<Building> {
        self.await_step().map_err(restrictions::explain)?;
        self.identity.map_into(self.child.pid()).map_err(restrictions::explain)?;
        let trees = self.identity.shifted_trees(&plan.root, &plan.entries)?;
        let wall_plan = plan.wall.clone();
        let orders = gate::Orders {
            plan,
            entrance,
            socket_guard: self.socket_guard,
            rlimits: self.cgroups.left_to_rlimits(),
            own_uid_range: self.identity.has_own_range(),
            traced: self.tracing.as_ref().map(|tracing| tracing.scope.traced).unwrap_or_default(),
        };
        let trees: Vec<_> = trees.iter().map(AsFd::as_fd).collect();
        self.channel.send_with(&orders, &trees).step("instruct the gate")?;

        let sockets = self.await_step().map_err(restrictions::explain)?;
        let sockets = GateSockets::from_descriptors(entrance, &wall_plan, sockets)
            .step("take the gate's sockets")?;
        let wall = sockets.raise(&wall_plan, address_rules)?;
        self.send_files(&orders.plan.entries).map_err(|cause| self.explain_silence(cause))?;
        Ok(Building { starting: self, orders, wall })
    }

    fn send_files(&self, entries: &[Entry]) -> io::Result<()> {
        entries.iter().try_for_each(|entry| match &entry.content {
            Content::File(bytes) => self.channel.send_file(bytes),
            _ => Ok(()),
        })
    }

    /// A gate that has stopped listening has usually said why.
    fn explain_silence(&self, cause: io::Error) -> SandboxError {
        let unsent = || {
            SandboxError::new(
                format!("cannot send the sandbox its files: {cause}"),
                "Run `stockade doctor`.",
            )
        };
        let has_gone = matches!(cause.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        let said = has_gone.then(|| self.await_step().err()).flatten();
        said.map_or_else(unsent, restrictions::explain)
    }

    fn await_step(&self) -> Result<Vec<OwnedFd>> {
        let (outcome, fds) = self.channel.receive_with::<Result<()>>().map_err(|cause| {
            SandboxError::new(
                format!("the sandbox ended while it was being set up ({cause})"),
                "If you set a memory limit, raise it. Otherwise run `stockade doctor`.",
            )
        })?;
        outcome.map(|()| fds)
    }

    fn adopt(
        self,
        handles: Vec<OwnedFd>,
        wall: &RaisedWall,
        orders: &gate::Orders,
    ) -> io::Result<Sandbox> {
        let Self { child, channel, cgroups, identity, socket_guard, tracing } = self;
        let handles = &mut handles.into_iter();
        let (terminals, processes) = (next_fd(handles)?, Arc::new(next_fd(handles)?));
        let overlay = orders.plan.is_layered().then(|| OverlayHandle::from_parts(handles));
        let overlay = overlay.transpose()?.map(Arc::new);
        if let Some(notifications) = handles.next() {
            let socket_list = Mutex::new(next_fd(handles)?.into());
            let connects = Connects { socket_list, guest: identity.ids() };
            let (listener, modes) =
                (Listener::new(notifications), Modes { guest: orders.plan.guest });
            let renames = overlay
                .as_deref()
                .map(|overlay| Renames::new(overlay, identity.ids()))
                .transpose()?;
            let init = Thread(child.pid().as_raw_pid() as u32);
            Broker {
                renames,
                listener,
                options: confine::seccomp_options(orders),
                connects,
                modes,
            }
            .start(tracing.map(|tracing| Tracer::new(tracing).with_root_of(init)))?;
        }
        Ok(Sandbox {
            agent: Agent::new(channel, terminals, identity.ids().0)?,
            freezer: Mutex::new(Freezer::new(cgroups.freeze_file(), processes.clone())),
            processes,
            written: meter::Written::default(),
            network_cookie: network_cookie(&wall.listeners.proxy)?,
            overlay,
            child,
            cgroups,
            socket_guard,
            identity,
        })
    }
}

impl Building {
    /// `last` follows the plan's entries, and holds only generated files and what they replace.
    /// `meanwhile` runs while the guest is being confined.
    pub fn finish(
        self,
        last: Vec<Entry>,
        meanwhile: impl FnOnce(),
    ) -> Result<(Sandbox, RaisedWall)> {
        let Self { starting, orders, wall } = self;
        let sent = starting.channel.send(&last).and_then(|()| starting.send_files(&last));
        sent.map_err(|cause| starting.explain_silence(cause))?;
        meanwhile();
        drop(last);
        let handles = starting.await_step().map_err(restrictions::explain)?;
        let mut sandbox = starting.adopt(handles, &wall, &orders).step("take over the sandbox")?;
        sandbox.start_meter(&orders.plan, orders.rlimits.disk);
        Ok((sandbox, wall))
    }
}

impl Sandbox {
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Stops every process. Calls nest: each needs its own [`Self::thaw`].
    pub fn freeze(&self) -> io::Result<()> {
        self.freezer().freeze()
    }

    pub fn thaw(&self) -> io::Result<()> {
        self.freezer().thaw()
    }

    /// Kills PID 1, and with it everything inside, frozen or not.
    pub fn kill(&self) {
        self.child.kill();
    }

    /// Kills, and returns once every process is gone.
    pub fn end(&self) {
        self.child.end();
    }

    /// Connects to a server inside. It blocks.
    pub fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.agent.tcp_socket(address.is_ipv6())?;
        if network_cookie(&socket)? != self.network_cookie
            || sockopt::socket_protocol(&socket)? != Some(rustix::net::ipproto::TCP)
        {
            return Err(io::Error::other("the guest agent sent a foreign descriptor"));
        }
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(CONNECT_TIMEOUT))?;
        rustix::net::connect(&socket, &address)?;
        Ok(socket.into())
    }

    /// Writes a `Scratch` folder as a tar for [`Content::Unpacked`]. Freeze the sandbox first.
    pub fn pack_scratch(&self, folder: &Path, out: &File) -> Result<()> {
        let pack = || {
            let root = open_path(format!("/proc/{}/root", self.child.pid()).as_ref())?;
            let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let folder = rustix::fs::openat2(root, folder, flags, Mode::empty(), within)?;
            let task = Task::Pack(Owners::One(Guest::ROOT), Default::default());
            task.run(&self.identity, folder.as_fd(), Some(out))
        };
        pack().step(format_args!("save {}", folder.display()))
    }

    /// Whether PID 1 still runs.
    pub fn is_alive(&self) -> bool {
        self.child.is_alive()
    }

    pub fn usage(&self) -> Usage {
        usage::measure(&self.processes)
    }

    /// If the plan had a `Layered` entry.
    pub fn overlay(&self) -> Option<Arc<OverlayHandle>> {
        self.overlay.clone()
    }

    pub fn limits(&self) -> Vec<EnforcedLimit> {
        self.cgroups.applied()
    }

    /// How many processes the kernel has killed for passing the memory limit.
    pub fn memory_kills(&self) -> u64 {
        self.cgroups.memory_kills()
    }

    pub fn socket_guard(&self) -> SocketGuard {
        self.socket_guard
    }

    pub fn host_uid(&self) -> u32 {
        self.identity.ids().0
    }

    fn freezer(&self) -> MutexGuard<'_, Freezer> {
        self.freezer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn open_path(folder: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::empty())?)
}

/// Identifies the network namespace that a socket belongs to.
fn network_cookie(socket: &impl AsFd) -> io::Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    let (mut cookie, mut length) = (0u64, size_of::<u64>() as libc::socklen_t);
    let fd = std::os::fd::AsRawFd::as_raw_fd(&socket.as_fd());
    // SAFETY: the kernel writes at most `length` bytes to `cookie`.
    crate::error::checked(unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &mut length,
        )
    })?;
    Ok(cookie)
}
