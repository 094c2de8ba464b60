//! Makes the few system calls that seccomp hands over, on the guest's behalf.
//!
//! Each is made from the supervisor's own copy of the arguments. Merely approving the call would
//! let another thread of the guest change them after the check.

mod caller;
mod connect;
mod mode;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::thread::Builder;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::error::checked;
use caller::Caller;
pub(super) use connect::Connects;
pub(super) use mode::Modes;

/// Each call that may block takes a thread.
const MAX_WAITING_CALLS: usize = 256;

pub(super) struct Broker {
    pub notifications: OwnedFd,
    pub connects: Connects,
    pub modes: Modes,
}

impl Broker {
    /// The thread ends with the sandbox's last process.
    pub fn start(self) -> io::Result<()> {
        Builder::new().name("broker".into()).spawn(move || Arc::new(self).serve()).map(drop)
    }

    fn serve(self: Arc<Self>) {
        loop {
            let mut wait = [PollFd::new(&self.notifications, PollFlags::IN)];
            let polled = rustix::io::retry_on_intr(|| poll(&mut wait, None));
            if polled.is_err() || wait[0].revents().contains(PollFlags::HUP) {
                return;
            }
            // SAFETY: all zeroes is a valid notification, and the kernel demands it.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice).is_err() {
                continue;
            }
            let broker = Arc::clone(&self);
            let answer = move || broker.reply(notice.id, broker.carry_out(&notice));
            if Arc::strong_count(&self) > MAX_WAITING_CALLS || Builder::new().spawn(answer).is_err()
            {
                self.reply(notice.id, Err(Errno::AGAIN.into()));
            }
        }
    }

    fn carry_out(&self, notice: &libc::seccomp_notif) -> io::Result<()> {
        let caller = Caller::find(notice.pid)?;
        // While the caller waits, its pid cannot pass to another process. So this comes after
        // everything has been read from it.
        let still_waiting =
            || self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut notice.id.clone());
        match i64::from(notice.data.nr) {
            libc::SYS_connect => self.connects.make(&caller, notice.data.args, still_waiting),
            call => self.modes.set(&caller, call, notice.data.args, still_waiting),
        }
    }

    fn reply(&self, id: u64, outcome: io::Result<()>) {
        let error = outcome.err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EIO));
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags: 0 };
        // It fails only when the caller has been killed.
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
        // SAFETY: each caller in this file pairs a request with the structure that it takes.
        checked(unsafe { libc::ioctl(self.notifications.as_raw_fd(), request, argument as *mut T) })
            .map(drop)
    }
}
