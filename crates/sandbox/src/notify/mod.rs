//! The descriptor on which seccomp hands over system calls, and the threads that made them.

mod thread;

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use seccompiler::sock_filter;

use crate::error::checked;
pub(crate) use thread::{Status, Thread};

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`, and its one flag. Both came with Linux 6.6.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub(crate) struct Listener(OwnedFd);

impl Listener {
    pub fn new(notifications: OwnedFd) -> Self {
        // The caller and the listener then take turns on one CPU, which is several times faster
        // than waking another. An older kernel merely refuses.
        // SAFETY: the request takes its flags by value.
        unsafe { libc::ioctl(notifications.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(notifications)
    }

    /// Waits for a call. `None` once the last process under the filter has gone.
    pub fn next_call(&self) -> Option<libc::seccomp_notif> {
        loop {
            let mut wait = [PollFd::new(&self.0, PollFlags::IN)];
            let polled = rustix::io::retry_on_intr(|| poll(&mut wait, None));
            if polled.is_err() || wait[0].revents().contains(PollFlags::HUP) {
                return None;
            }
            // SAFETY: all zeroes is a valid notification, and the kernel demands it.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice).is_ok() {
                return Some(notice);
            }
        }
    }

    /// While the caller waits, its pid cannot pass to another process. So ask this after
    /// everything has been read from it.
    pub fn check_still_waiting(&self, mut id: u64) -> io::Result<()> {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id)
    }

    /// The call returns this, and the kernel does not make it.
    pub fn reply(&self, id: u64, outcome: io::Result<()>) {
        let error = outcome.err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EIO));
        self.send(libc::seccomp_notif_resp { id, val: 0, error, flags: 0 });
    }

    /// The kernel makes the call, with whatever its arguments point to by then. So this must
    /// never follow a check that anything is enforced by.
    pub fn let_continue(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags });
    }

    fn send(&self, mut response: libc::seccomp_notif_resp) {
        // It fails only when the caller has been killed.
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller in this file pairs a request with the structure that it takes.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument as *mut T) }).map(drop)
    }
}

/// Puts the calling thread under a filter. Returns the listener's descriptor, if `flags` ask for one.
pub(crate) fn load_filter(
    program: &[sock_filter],
    flags: libc::c_ulong,
) -> io::Result<Option<OwnedFd>> {
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr() as *mut _ };
    let listens = flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0;
    // SAFETY: the kernel copies the program, whose instructions have the layout that it expects.
    // With the listener flag it returns a new descriptor.
    unsafe {
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        let fd = checked(libc::syscall(libc::SYS_seccomp, mode, flags, &header))?;
        Ok(listens.then(|| OwnedFd::from_raw_fd(fd as i32)))
    }
}
