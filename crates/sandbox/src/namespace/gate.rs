//! The first process in the new namespaces, from its exec until it becomes the guest agent.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Gid, Uid};
use rustix::thread;
use serde::{Deserialize, Serialize};

use super::confine::{self, SocketGuard};
use super::mounts::Trees;
use super::plan::Plan;
use super::spawn::{FILE_WORKER_NAME, GATE_CHANNEL_FD, GATE_NAME};
use crate::channel::Channel;
use crate::error::{Result, Step};
use crate::limits::Limits;
use crate::trace::Traced;
use crate::wall::{Entrance, GateSockets};

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub plan: Plan,
    pub entrance: Entrance,
    pub socket_guard: SocketGuard,
    pub rlimits: Limits,
    pub own_uid_range: bool,
    pub traced: Traced,
}

/// Never returns in a process that was started as a sandbox's gate, file worker or meter.
pub fn run_if_gate() {
    super::meter::run_if_helper();
    let name = std::env::args_os().next().unwrap_or_default();
    let [is_gate, is_worker] =
        [GATE_NAME, FILE_WORKER_NAME].map(|ours| name.as_bytes() == ours.to_bytes());
    if !(is_gate || is_worker) || !rustix::process::getpid().is_init() {
        return;
    }
    // SAFETY: the supervisor put the channel at this number, and nothing else here knows of it.
    let channel = Channel::from(unsafe { OwnedFd::from_raw_fd(GATE_CHANNEL_FD) });
    let _ = match is_gate.then(|| set_up(&channel)) {
        None => super::file_worker::serve(&channel),
        Some(Ok(())) => crate::agent::init::serve(&channel),
        Some(Err(error)) => channel.send(&Result::<()>::Err(error)),
    };
    std::process::exit(1);
}

fn set_up(channel: &Channel) -> Result<()> {
    let report = |fds: &[BorrowedFd<'_>]| {
        channel.send_with(&Result::Ok(()), fds).step("report to the supervisor")
    };
    rustix::io::fcntl_setfd(channel, rustix::io::FdFlags::CLOEXEC).step("guard the channel")?;
    let _ = thread::set_name(GATE_NAME);
    report(&[])?;
    let (orders, shifted_trees) =
        channel.receive_with::<Orders>().step("read the sandbox's plan")?;

    // The supervisor loads the rules while the filesystem is being built.
    report(&GateSockets::create_for(orders.entrance, &orders.plan.wall)?.descriptors())?;

    // Host paths are opened under the caller's uid, which can reach them.
    let trees = Trees::open(&orders.plan, shifted_trees)?;
    if orders.own_uid_range {
        leave_host_root().step("drop root")?;
    }
    let mut handles = trees.assemble(&orders.plan, orders.rlimits.scratch_bytes(), channel)?;
    let broker_handles = confine::enter_guest(&orders, &handles[1])?;
    handles.extend(broker_handles);
    report(&handles.iter().map(AsFd::as_fd).collect::<Vec<_>>())
}

pub(super) fn leave_host_root() -> rustix::io::Result<()> {
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)
}
