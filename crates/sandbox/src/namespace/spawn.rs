//! Clones processes into new namespaces.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus};
use rustix::thread::{self, CapabilitySet};

use crate::error::checked;
use crate::limits::Cgroups;

pub(super) const GATE_NAME: &CStr = c"stockade-init";
pub(super) const FILE_WORKER_NAME: &CStr = c"stockade-files";
pub(super) const GATE_CHANNEL_FD: RawFd = 3;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// What the gate needs over its own namespaces, and an overlay or a file worker over its files.
const GATE_CAPABILITIES: [CapabilitySet; 13] = [
    CapabilitySet::SYS_ADMIN,
    CapabilitySet::NET_ADMIN,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::SETUID,
    CapabilitySet::SETGID,
    CapabilitySet::SETFCAP,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::CHOWN,
    CapabilitySet::FOWNER,
    CapabilitySet::FSETID,
    CapabilitySet::KILL,
    CapabilitySet::SYS_CHROOT,
    CapabilitySet::SYS_PTRACE,
];

/// Dropping it kills the process and waits for it.
pub(super) struct Child {
    pid: Pid,
    pidfd: OwnedFd,
}

pub(super) fn gate(channel: BorrowedFd<'_>, cgroups: &Cgroups) -> io::Result<Child> {
    run_afresh(GATE_NAME, libc::CLONE_NEWNET | libc::CLONE_NEWNS, channel, Some(cgroups))
}

pub(super) fn file_worker(channel: BorrowedFd<'_>) -> io::Result<Child> {
    run_afresh(FILE_WORKER_NAME, 0, channel, None)
}

/// Runs this program as PID 1 of new user and PID namespaces. The exec leaves the supervisor's
/// memory and environment, which hold keys, behind.
fn run_afresh(
    name: &CStr,
    more_namespaces: i32,
    channel: BorrowedFd<'_>,
    cgroups: Option<&Cgroups>,
) -> io::Result<Child> {
    let null = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | more_namespaces;
    let become_gate = || -> io::Result<()> {
        cgroups.map(Cgroups::join_legacy).transpose()?;
        rustix::process::setsid()?;
        keep_capabilities_across_exec()?;
        let arguments = [name.as_ptr(), std::ptr::null()];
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
    unsafe { clone(namespaces, cgroups.and_then(Cgroups::unified_folder), || drop(become_gate())) }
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

/// Runs `work` in a copy of this process, which may change its namespaces, and waits for it.
///
/// # Safety
/// As for [`clone`].
pub(super) unsafe fn in_copy(work: impl FnOnce() -> rustix::io::Result<()>) -> io::Result<()> {
    // SAFETY: the caller vouches for `work`, and `_exit` runs none of the parent's exit handlers.
    let child = unsafe {
        clone(0, None, || libc::_exit(work().map_or_else(|error| error.raw_os_error(), |()| 0)))
    }?;
    match child.wait()?.and_then(|status| status.exit_status()) {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EIO))),
    }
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

    pub fn is_alive(&self) -> bool {
        let mut wait = [rustix::event::PollFd::new(&self.pidfd, rustix::event::PollFlags::IN)];
        rustix::event::poll(&mut wait, Some(&Default::default())) != Ok(1)
    }

    pub fn kill(&self) {
        // It fails only when the process has already ended.
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    pub fn end(&self) {
        self.kill();
        // It fails only when the process has already been waited for.
        let _ = self.wait();
    }

    fn wait(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        rustix::io::retry_on_intr(|| {
            rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED)
        })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}
