//! Answers the system calls that seccomp hands over. Most are only traced, and a few are made on
//! the guest's behalf.
//!
//! Those are made from the supervisor's own copy of the arguments. Merely approving the call would
//! let another thread of the guest change them after the check.

pub(super) mod connect;
mod mode;
mod rename;

use std::io;
use std::sync::Arc;
use std::thread::Builder;

use rustix::io::Errno;

use super::seccomp::Options;
use crate::notify::{Listener, Thread};
use crate::trace::Tracer;
pub(super) use connect::Connects;
pub(super) use mode::Modes;
pub(super) use rename::Renames;

/// Each call that may block takes a thread.
const MAX_WAITING_CALLS: usize = 256;

pub(super) struct Broker {
    pub listener: Listener,
    /// What the guest's filter was made from.
    pub options: Options,
    pub connects: Connects,
    pub modes: Modes,
    pub renames: Option<Renames>,
}

impl Broker {
    /// The thread ends with the sandbox's last process.
    pub fn start(self, tracer: Option<Tracer>) -> io::Result<()> {
        let serve = move || Arc::new(self).serve(tracer);
        Builder::new().name("broker".into()).spawn(serve).map(drop)
    }

    fn serve(self: Arc<Self>, mut tracer: Option<Tracer>) {
        let is_brokered = self.options.brokers();
        while let Some(notice) = self.listener.next_call() {
            if let Some(tracer) = &mut tracer {
                tracer.observe(&self.listener, &notice);
            }
            if !is_brokered(&notice.data) {
                self.let_continue(&notice);
                continue;
            }
            let broker = Arc::clone(&self);
            let answer = move || broker.listener.reply(notice.id, broker.carry_out(&notice));
            if Arc::strong_count(&self) > MAX_WAITING_CALLS || Builder::new().spawn(answer).is_err()
            {
                self.listener.reply(notice.id, Err(Errno::AGAIN.into()));
            }
        }
    }

    /// If a folder cannot be made movable, the kernel gives the caller its own error.
    fn let_continue(self: &Arc<Self>, notice: &libc::seccomp_notif) {
        let id = notice.id;
        let folders = self.renames.as_ref().map_or(Vec::new(), |renames| renames.folders(notice));
        if !folders.is_empty() && Arc::strong_count(self) <= MAX_WAITING_CALLS {
            let broker = Arc::clone(self);
            let prepare = move || {
                let _ = broker.renames.as_ref().map(|renames| renames.make_movable(&folders, id));
                broker.listener.let_continue(id);
            };
            if Builder::new().spawn(prepare).is_ok() {
                return;
            }
        }
        self.listener.let_continue(id);
    }

    fn carry_out(&self, notice: &libc::seccomp_notif) -> io::Result<()> {
        let caller = Thread(notice.pid);
        let still_waiting = || self.listener.check_still_waiting(notice.id);
        match i64::from(notice.data.nr) {
            libc::SYS_connect => self.connects.make(caller, notice.data.args, still_waiting),
            call => self.modes.set(caller, call, notice.data.args, still_waiting),
        }
    }
}
