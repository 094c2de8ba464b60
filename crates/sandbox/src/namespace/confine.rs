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
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::gate::Orders;
use super::owners::Owners;
use super::plan::{Content, Plan, Root};
use super::seccomp::SetIdBits;
use super::{Guest, identity, seccomp};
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
    .union(CapabilitySet::FSETID)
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

/// Returns the descriptors that the broker needs, if it is in use.
pub(super) fn enter_guest(orders: &Orders, processes: &OwnedFd) -> Result<Vec<OwnedFd>> {
    let plan = &orders.plan;
    enter_child_namespaces(plan, processes).step("enter the guest's namespaces")?;
    if let Root::Image(overlay) = &plan.root {
        as_root(plan.guest, || overlay.furnishing.apply()).step("prepare the image")?;
    }
    orders.rlimits.apply_as_rlimits().step("set resource limits")?;
    // These two come while PID 1 has every capability, since only then may `sudo` go on working.
    restrict_files(plan, orders.socket_guard).step("apply Landlock")?;
    let notifications = seccomp::install(seccomp_options(orders)).step("apply seccomp")?;

    let several_users = matches!(plan.owners(), Owners::Several(_));
    let has_root = several_users || plan.guest.uid == 0;
    keep_only(if has_root { ROOT_CAPABILITIES } else { CapabilitySet::empty() })
        .step("drop capabilities")?;
    if !several_users {
        thread::set_no_new_privs(true).step("forbid new privileges")?;
    }
    // Commands share PID 1's uid. This keeps them from tracing it or taking its descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect PID 1")?;
    // A change of credentials clears this, so it comes after the last one.
    process::set_parent_process_death_signal(Some(Signal::KILL)).step("follow the supervisor")?;

    let Some(notifications) = notifications else { return Ok(Vec::new()) };
    let socket_list = Netlink::open(Some(rustix::net::netlink::SOCK_DIAG))
        .and_then(|socket| socket.as_fd().try_clone_to_owned())
        .step("open a socket diagnostics socket")?;
    Ok(vec![notifications, socket_list])
}

pub(super) fn seccomp_options(orders: &Orders) -> seccomp::Options {
    let writes_to_host = orders.plan.entries.iter().any(|entry| entry.content.writes_to_host());
    seccomp::Options {
        broker_connect: orders.socket_guard == SocketGuard::Broker,
        set_id_bits: match orders.plan.owners() {
            // Folders may be setgid, and only the supervisor can tell them from files.
            Owners::One(_) if orders.own_uid_range => SetIdBits::Brokered,
            Owners::One(_) => SetIdBits::Refused,
            Owners::Several(_) if writes_to_host => SetIdBits::Brokered,
            Owners::Several(_) => SetIdBits::Allowed,
        },
        forbid_setgid_files: orders.own_uid_range,
        pin_cpus: orders.rlimits.cpus.is_some(),
        traced: orders.traced,
        help_renames: orders.plan.is_layered(),
    }
}

fn enter_child_namespaces(plan: &Plan, processes: &OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor table, which is what could break other threads, is not unshared.
    let unshare = |flags| unsafe { thread::unshare_unsafe(flags) };
    match plan.owners() {
        owners @ Owners::One(_) => {
            unshare(UnshareFlags::NEWUSER)?;
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let this = rustix::fs::openat(processes, "self", flags, Mode::empty())?;
            identity::write_maps(&this, owners.maps())?;
        }
        // Only a process that is still outside may map more than its own id.
        owners @ Owners::Several(_) => {
            let users = identity::user_namespace(owners.maps())?;
            thread::move_into_link_name_space(users.as_fd(), Some(LinkNameSpaceType::User))?;
        }
    }
    // Copying the mounts into a less privileged namespace locks them: none can be lifted or made
    // writable from there.
    unshare(
        UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP,
    )?;
    Ok(rustix::system::sethostname(plan.hostname.as_bytes())?)
}

/// Files that `work` makes belong to root, where the sandbox has one.
fn as_root(guest: Guest, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: the calls take plain numbers, and change nothing if those are not mapped.
    let act_as = |Guest { uid, gid }| unsafe { (libc::setfsgid(gid), libc::setfsuid(uid)) };
    let umask = process::umask(Mode::from_raw_mode(0o022));
    act_as(Guest::ROOT);
    let outcome = work();
    act_as(guest);
    process::umask(umask);
    outcome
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
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable },
    )?)
}

/// A second fence behind the mounts. It also covers host files that no mount shows, such as the
/// one behind /proc/self/exe.
fn restrict_files(plan: &Plan, socket_guard: SocketGuard) -> io::Result<()> {
    let files = AccessFs::from_all(ABI::V8);
    // It is granted nowhere, which leaves only sockets that the sandbox made itself.
    let handled = match socket_guard {
        SocketGuard::Landlock => files | AccessFs::ResolveUnix,
        SocketGuard::Broker => files,
    };
    let writable = plan.entries.iter().filter(|entry| {
        matches!(entry.content, Content::Scratch { .. }) || entry.content.writes_to_host()
    });
    let always = if matches!(plan.root, Root::Image(_)) { &["/"][..] } else { &["/dev", "/proc"] };
    let writable = writable.map(|entry| &*entry.target).chain(always.iter().map(Path::new));
    let restrict = || {
        Ruleset::default()
            .handle_access(handled)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::from_read(ABI::V8)))?
            .add_rules(path_beneath_rules(writable, files))?
            .no_new_privs(false)
            .restrict_self()
    };
    match restrict().map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::ErrorKind::Unsupported.into()),
        _ => Ok(()),
    }
}
