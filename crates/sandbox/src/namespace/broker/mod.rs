//! Answers the system calls that seccomp hands over. Most are only traced, and a few are made on
//! the guest's behalf.
//!
//! Those are made from the supervisor's own copy of the arguments. Merely approving the call would
//! let another thread of the guest change them after the check.

mod connect;
mod mode;

use std::io;
use std::sync::Arc;
use std::thread::Builder;

use rustix::io::Errno;

use super::seccomp::Options;
use crate::notify::{Listener, Thread};
use crate::trace::{Tracer, Tracing};
pub(super) use connect::Connects;
pub(super) use mode::Modes;

/// Each call that may block takes a thread.
const MAX_WAITING_CALLS: usize = 256;

pub(super) struct Broker {
    pub listener: Listener,
    /// What the guest's filter was made from.
    pub options: Options,
    pub connects: Connects,
    pub modes: Modes,
}

impl Broker {
    /// The thread ends with the sandbox's last process.
    pub fn start(self, tracing: Option<Tracing>) -> io::Result<()> {
        let serve = move || Arc::new(self).serve(tracing.map(Tracer::new));
        Builder::new().name("broker".into()).spawn(serve).map(drop)
    }

    fn serve(self: Arc<Self>, mut tracer: Option<Tracer>) {
        let is_brokered = self.options.brokers();
        while let Some(notice) = self.listener.next_call() {
            if let Some(tracer) = &mut tracer {
                tracer.observe(&self.listener, &notice);
            }
            if !is_brokered(&notice.data) {
                self.listener.let_continue(notice.id);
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

    fn carry_out(&self, notice: &libc::seccomp_notif) -> io::Result<()> {
        let caller = Thread(notice.pid);
        let still_waiting = || self.listener.check_still_waiting(notice.id);
        match i64::from(notice.data.nr) {
            libc::SYS_connect => self.connects.make(caller, notice.data.args, still_waiting),
            call => self.modes.set(caller, call, notice.data.args, still_waiting),
        }
    }
}
