//! Turns the gate into the guest: a child user namespace, few or no capabilities, Landlock and
//! seccomp. Every command inherits all of it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    path_beneath_rules,
};
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, DumpableBehavior, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::gate::Orders;
use super::plan::{Content, Entry, Plan};
use super::{identity, seccomp};
use crate::error::{Result, SandboxError, Step};
use crate::wall::netlink::Netlink;

/// Before this version, Landlock forbids moving a file to another folder.
const OLDEST_LANDLOCK: i64 = 2;
const LANDLOCK_WITH_UNIX_SOCKETS: i64 = 9;
const SOCKET_GUARD_VARIABLE: &str = "STOCKADE_SOCKET_GUARD";

/// What root inside keeps: enough to act as root on its own files and processes.
const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// What keeps the guest from connecting to a host's Unix socket in a shared folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SocketGuard {
    Landlock,
    /// For older kernels: the supervisor makes each `connect` on the guest's behalf.
    Broker,
}

impl SocketGuard {
    pub(crate) fn choose() -> Result<Self> {
        let version = landlock_version();
        if version < OLDEST_LANDLOCK {
            return Err(SandboxError::new(
                "this kernel has no usable Landlock, and Stockade does not run with less isolation",
                "Use Linux 5.19 or later, with `landlock` in the `lsm=` boot parameter.",
            ));
        }
        match std::env::var_os(SOCKET_GUARD_VARIABLE) {
            None if version >= LANDLOCK_WITH_UNIX_SOCKETS => Ok(Self::Landlock),
            Some(value) if value != "broker" => Err(SandboxError::new(
                format!("{SOCKET_GUARD_VARIABLE} is {value:?}"),
                "Set it to `broker`, or unset it.",
            )),
            _ => Ok(Self::Broker),
        }
    }
}

/// Negative where Landlock is missing or off.
pub(crate) fn landlock_version() -> i64 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) }
}

/// Returns the descriptors that the connect broker needs, if it is in use.
pub(super) fn enter_guest(orders: &Orders, processes: &OwnedFd) -> Result<Vec<OwnedFd>> {
    let Plan { guest, entries, .. } = &orders.plan;
    enter_child_namespaces(&orders.plan, processes).step("enter the guest's namespaces")?;
    orders.rlimits.apply_as_rlimits().step("set resource limits")?;
    let kept = if guest.uid == 0 { ROOT_CAPABILITIES } else { CapabilitySet::empty() };
    keep_only(kept).step("drop capabilities")?;
    // Commands share PID 1's uid. This keeps them from tracing it or taking its descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect PID 1")?;
    // A change of credentials clears this, so it comes after the last one.
    process::set_parent_process_death_signal(Some(Signal::KILL)).step("follow the supervisor")?;
    restrict_files(entries, orders.socket_guard).step("apply Landlock")?;

    let options = seccomp::Options {
        broker_connect: orders.socket_guard == SocketGuard::Broker,
        forbid_setgid_files: orders.own_uid_range,
        pin_cpus: orders.rlimits.cpus.is_some(),
    };
    let Some(notifications) = seccomp::install(options).step("apply seccomp")? else {
        return Ok(Vec::new());
    };
    let socket_list = Netlink::open(Some(rustix::net::netlink::SOCK_DIAG))
        .and_then(|socket| socket.as_fd().try_clone_to_owned())
        .step("open a socket diagnostics socket")?;
    Ok(vec![notifications, socket_list])
}

fn enter_child_namespaces(plan: &Plan, processes: &OwnedFd) -> io::Result<()> {
    // Copying the mounts into a less privileged namespace locks them: none can be lifted or made
    // writable from there.
    let flags = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWCGROUP;
    // SAFETY: the descriptor table, which is what could break other threads, is not unshared.
    unsafe { thread::unshare_unsafe(flags) }?;
    let this =
        rustix::fs::openat(processes, "self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    identity::write_maps(&this, (plan.guest.uid, plan.guest.gid), (0, 0), 1)?;
    Ok(rustix::system::sethostname(plan.hostname.as_bytes())?)
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        if !kept.contains(capability) {
            match thread::remove_capability_from_bounding_set(capability) {
                // Past the last capability that this kernel knows.
                Err(rustix::io::Errno::INVAL) => break,
                outcome => outcome?,
            }
        }
    }
    let inheritable = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

/// A second fence behind the mounts. It also covers host files that no mount shows, such as the
/// one behind /proc/self/exe.
fn restrict_files(entries: &[Entry], socket_guard: SocketGuard) -> io::Result<()> {
    let files = AccessFs::from_all(ABI::V8);
    // It is granted nowhere, which leaves only sockets that the sandbox made itself.
    let handled = match socket_guard {
        SocketGuard::Landlock => files | AccessFs::ResolveUnix,
        SocketGuard::Broker => files,
    };
    let writable = entries.iter().filter(|entry| {
        matches!(entry.content, Content::Scratch { .. } | Content::Shared { writable: true, .. })
    });
    let writable = writable.map(|entry| &*entry.target).chain(["/dev", "/proc"].map(Path::new));
    let restrict = || {
        Ruleset::default()
            .handle_access(handled)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::from_read(ABI::V8)))?
            .add_rules(path_beneath_rules(writable, files))?
            .restrict_self()
    };
    match restrict().map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::ErrorKind::Unsupported.into()),
        _ => Ok(()),
    }
}
