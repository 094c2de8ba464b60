//! Signals as a descriptor that can be polled.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::error::checked;

pub(crate) struct Signals(OwnedFd);

impl Signals {
    /// Blocks the signals in this thread and in those that it starts later.
    pub fn capture(numbers: &[i32]) -> io::Result<Self> {
        change_mask(libc::SIG_BLOCK, numbers);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is initialised, and the new descriptor has no other owner.
        unsafe {
            let fd = checked(libc::signalfd(-1, &set_of(numbers), flags))?;
            Ok(Self(OwnedFd::from_raw_fd(fd as i32)))
        }
    }

    pub fn next(&self) -> Option<i32> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        record.first_chunk().copied().map(i32::from_ne_bytes)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Stops this process group as Ctrl-Z would, and returns once it is continued.
pub(super) fn suspend_group() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
    change_mask(libc::SIG_UNBLOCK, &[libc::SIGTSTP]);
    change_mask(libc::SIG_BLOCK, &[libc::SIGTSTP]);
}

/// Blocks exactly these signals. Safe to call between fork and exec.
pub(crate) fn set_mask(numbers: &[i32]) {
    change_mask(libc::SIG_SETMASK, numbers);
}

fn change_mask(how: i32, numbers: &[i32]) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, &set_of(numbers), std::ptr::null_mut()) };
}

fn set_of(numbers: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &number in numbers {
            libc::sigaddset(set.as_mut_ptr(), number);
        }
        set.assume_init()
    }
}
