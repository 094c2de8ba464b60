//! Counts from inside the gate's user namespace, where nothing of the guest's is closed.
//!
//! A supervisor that is not root needs this for folders without permissions, and for those of the
//! guest's other users.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::count::Count;
use crate::error::checked;

const NAME: &str = "stockade-meter";
const NS_GET_USERNS: libc::Ioctl = 0xb701;

/// `init` is the sandbox's PID 1, and `processes` its /proc.
pub(super) fn count(init: Pid, paths: &[PathBuf], processes: &OwnedFd) -> io::Result<u64> {
    let network = File::open(format!("/proc/{init}/ns/net"))?;
    // SAFETY: the request takes no argument, and returns a new descriptor.
    let users = unsafe {
        OwnedFd::from_raw_fd(checked(libc::ioctl(network.as_raw_fd(), NS_GET_USERNS))? as i32)
    };
    let enter = move || {
        move_into_link_name_space(users.as_fd(), Some(LinkNameSpaceType::User))?;
        Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    let mut helper = Command::new("/proc/self/exe");
    helper.arg0(NAME).args(paths).env_clear().stdin(processes.try_clone()?).process_group(0);
    // SAFETY: between fork and exec, the closure makes only system calls.
    let output = unsafe { helper.pre_exec(enter) }.output()?;
    String::from_utf8_lossy(&output.stdout).parse().map_err(io::Error::other)
}

/// Never returns in a process that [`count`] started.
pub(in crate::namespace) fn run_if_helper() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_none_or(|name| name != NAME) {
        return;
    }
    let mut count = Count::of(&arguments.map(PathBuf::from).collect::<Vec<_>>());
    count.add_deleted(io::stdin().as_fd());
    let told = write!(io::stdout(), "{}", count.bytes).and_then(|()| io::stdout().flush());
    std::process::exit(told.is_err().into());
}
