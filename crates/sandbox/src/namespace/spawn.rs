//! Clones processes into new namespaces.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use rustix::thread::{self, CapabilitySet};

use crate::error::checked;
use crate::limits::Cgroups;

pub(super) const GATE_NAME: &CStr = c"stockade-init";
pub(super) const GATE_CHANNEL_FD: RawFd = 3;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// What the gate needs over its own namespaces.
const GATE_CAPABILITIES: [CapabilitySet; 7] = [
    CapabilitySet::SYS_ADMIN,
    CapabilitySet::NET_ADMIN,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::SETUID,
    CapabilitySet::SETGID,
    CapabilitySet::SETFCAP,
    CapabilitySet::DAC_OVERRIDE,
];

/// Dropping it kills the process and waits for it.
pub(super) struct Child {
    pid: Pid,
    pidfd: OwnedFd,
}

/// Runs this program afresh as the gate. The exec leaves the supervisor's memory and environment,
/// which hold keys, behind.
pub(super) fn gate(channel: BorrowedFd<'_>, cgroups: &Cgroups) -> io::Result<Child> {
    let null = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    let namespaces =
        libc::CLONE_NEWUSER | libc::CLONE_NEWNET | libc::CLONE_NEWNS | libc::CLONE_NEWPID;
    let become_gate = || -> io::Result<()> {
        cgroups.join_legacy()?;
        rustix::process::setsid()?;
        keep_capabilities_across_exec()?;
        let arguments = [GATE_NAME.as_ptr(), std::ptr::null()];
        let environment = [std::ptr::null()];
        // SAFETY: this process is about to be replaced, so no owner of a descriptor runs again.
        // Both arrays end in a null pointer.
        unsafe {
            for stream in 0..=2 {
                checked(libc::dup2(null.as_raw_fd(), stream))?;
            }
            checked(libc::dup2(channel.as_raw_fd(), GATE_CHANNEL_FD))?;
            checked(libc::fcntl(GATE_CHANNEL_FD, libc::F_SETFD, 0))?;
            checked(libc::syscall(libc::SYS_close_range, GATE_CHANNEL_FD + 1, u32::MAX, 0))?;
            libc::execve(c"/proc/self/exe".as_ptr(), arguments.as_ptr(), environment.as_ptr());
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { clone(namespaces, cgroups.unified_folder(), || drop(become_gate())) }
}

/// A process that only holds a new user namespace, so that it can be mapped and opened.
pub(super) fn user_namespace_holder() -> io::Result<Child> {
    let wait_to_be_killed = || {
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        // Bounded, in case the parent died before the line above.
        std::thread::sleep(super::SETUP_TIMEOUT);
    };
    // SAFETY: the closure makes only system calls.
    unsafe { clone(libc::CLONE_NEWUSER, None, wait_to_be_killed) }
}

/// The new user namespace has no uid map yet, so an exec would otherwise drop them.
fn keep_capabilities_across_exec() -> io::Result<()> {
    let mut sets = thread::capabilities(None)?;
    sets.inheritable = sets.permitted;
    thread::set_capabilities(None, sets)?;
    for capability in GATE_CAPABILITIES {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

/// # Safety
/// `body` runs in a copy of this process that lacks its other threads, so it must not allocate or
/// take a lock.
unsafe fn clone(
    namespaces: i32,
    cgroup: Option<BorrowedFd<'_>>,
    body: impl FnOnce(),
) -> io::Result<Child> {
    let mut pidfd: RawFd = -1;
    let flags = (namespaces | libc::CLONE_PIDFD) as u64;
    // SAFETY: with no new stack both calls act as `fork`, and write only to `pidfd`. Containers
    // often block `clone3`, so it is used only where it is needed.
    let pid = checked(unsafe {
        match cgroup {
            Some(cgroup) => {
                let mut arguments: libc::clone_args = std::mem::zeroed();
                arguments.flags = flags | CLONE_INTO_CGROUP;
                arguments.pidfd = &raw mut pidfd as u64;
                arguments.exit_signal = libc::SIGCHLD as u64;
                arguments.cgroup = cgroup.as_raw_fd() as u64;
                libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments))
            }
            None => {
                let flags = flags | libc::SIGCHLD as u64;
                libc::syscall(libc::SYS_clone, flags, 0usize, &raw mut pidfd, 0usize, 0usize)
            }
        }
    })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        body();
        // SAFETY: `_exit` runs none of the parent's exit handlers.
        unsafe { libc::_exit(1) }
    };
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } })
}

impl Child {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn kill(&self) {
        // It fails only when the process has already ended.
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    pub fn end(&self) {
        self.kill();
        // It fails only when the process has already been waited for.
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED)
        });
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}
