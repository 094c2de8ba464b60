//! Keeps a child's exit from failing a small shell's traced calls.
//!
//! A signal that arrives before the tracer has taken a call fails it with EINTR, unless its handler
//! has `SA_RESTART`. dash and BusyBox catch SIGCHLD without that flag, and do not retry an `exec`.
//! They wait for children with `sigsuspend`, which is never restarted, so they can be given the
//! flag that bash has.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use crate::notify::{Listener, Thread};

const SHELLS: [&str; 4] = ["dash", "ash", "busybox", "sh"];
/// In the kernel's `sigaction`, after the handler.
const FLAGS_OFFSET: u64 = 8;

/// For an `rt_sigaction` of SIGCHLD, which then goes on with the changed flags.
pub(super) fn add_restart_flag(
    listener: &Listener,
    notice: &libc::seccomp_notif,
) -> io::Result<()> {
    let (thread, action) = (Thread(notice.pid), notice.data.args[1]);
    let bytes = thread.read(action, 2 * size_of::<u64>())?;
    let &[handler, flags] = bytes.as_chunks::<8>().0 else { return Ok(()) };
    let (flags, restart) = (u64::from_ne_bytes(flags), libc::SA_RESTART as u64);
    if u64::from_ne_bytes(handler) <= libc::SIG_IGN as u64 || flags & restart != 0 {
        return Ok(());
    }
    let program = fs::read_link(thread.entry("exe"))?;
    if !SHELLS.iter().any(|shell| program.ends_with(shell)) {
        return Ok(());
    }
    // Unlike a pid, the open file cannot come to mean another process.
    let memory = File::options().write(true).open(thread.entry("mem"))?;
    listener.check_still_waiting(notice.id)?;
    memory.write_all_at(&(flags | restart).to_ne_bytes(), action + FLAGS_OFFSET)
}
