//! Signals as a descriptor that can be polled.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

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
        self.next_with_sender().map(|(number, _)| number)
    }

    /// Also whether the kernel sent it, as it does for a terminal.
    pub fn next_with_sender(&self) -> Option<(i32, bool)> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        let field = |offset: usize| record[offset..].first_chunk().copied().map(i32::from_ne_bytes);
        let code = field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_code))?;
        Some((field(0)?, code == libc::SI_KERNEL))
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

/// Lets these signals have their usual effect again.
pub(super) fn release(numbers: &[i32]) {
    change_mask(libc::SIG_UNBLOCK, numbers);
}

/// Ends the process as if the signal had had no handler, which is what makes a calling script stop.
pub fn die_of(number: i32) -> ! {
    // SAFETY: both calls take plain numbers.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
    }
    std::process::exit(128 + number)
}

/// Continues this process after a while, if it is suspended then. Dropping it calls that off.
pub struct Alarm(i32);

impl Alarm {
    pub fn set(after: Duration) -> io::Result<Self> {
        // SAFETY: zeroes are valid for both structures, and the kernel writes only the timer's id.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
            let mut alarm = 0;
            checked(libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_MONOTONIC,
                &event,
                &raw mut alarm,
            ))?;
            let alarm = Self(alarm);
            let mut when: libc::itimerspec = std::mem::zeroed();
            when.it_value.tv_sec = after.as_secs() as _;
            when.it_value.tv_nsec = after.subsec_nanos().into();
            // Again each second, in case the guest has it suspended anew before it can act.
            when.it_interval.tv_sec = 1;
            checked(libc::syscall(libc::SYS_timer_settime, alarm.0, 0, &when, 0usize))?;
            Ok(alarm)
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the call takes only the timer's id.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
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
