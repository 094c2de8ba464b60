//! Keeps the guest's clock right when the host sleeps, is set, or runs at a slightly other rate.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::event::PollFlags;

use super::link::Link;
use super::protocol::{self, Request};
use crate::error::checked;
use crate::worker::Worker;

const INTERVAL: Duration = Duration::from_secs(300);

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

pub(super) fn keep_right(link: Arc<Link>) -> io::Result<Worker> {
    // SAFETY: the new descriptor has no other owner.
    let timer = unsafe {
        let fd = checked(libc::timerfd_create(libc::CLOCK_REALTIME, libc::TFD_CLOEXEC))?;
        OwnedFd::from_raw_fd(fd as i32)
    };
    Worker::start(move |stop| {
        loop {
            arm(&timer)?;
            if stop.wait_for(timer.as_fd(), PollFlags::IN)?.is_none() {
                return Ok(());
            }
            let _ = rustix::io::read(&timer, &mut [0; 8]);
            // A stopped VM would read the time late. It is told when it continues.
            if !link.is_held() {
                let [stream] = link.open()?;
                protocol::send(&stream, &Request::SetClock(now()))?;
            }
        }
    })
}

/// The kernel ends such a timer early when the clock jumps, as it does after a sleep.
fn arm(timer: &OwnedFd) -> io::Result<()> {
    let flags = libc::TFD_TIMER_ABSTIME | libc::TFD_TIMER_CANCEL_ON_SET;
    let (it_interval, it_value) = (timespec(Duration::ZERO), timespec(now() + INTERVAL));
    let once = libc::itimerspec { it_interval, it_value };
    // SAFETY: the kernel only reads `once`, and the old setting is not asked for.
    let set =
        unsafe { libc::timerfd_settime(timer.as_raw_fd(), flags, &once, std::ptr::null_mut()) };
    match checked(set) {
        // It is set all the same.
        Err(error) if error.raw_os_error() == Some(libc::ECANCELED) => Ok(()),
        outcome => outcome.map(drop),
    }
}
