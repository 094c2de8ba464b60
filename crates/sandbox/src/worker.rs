//! A thread that waits on descriptors, and can be told to stop.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

/// Dropping it asks the thread to stop, and waits for it.
pub(crate) struct Worker {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

pub(crate) struct Stop(OwnedFd);

impl Worker {
    pub fn start(work: impl FnOnce(&Stop) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let stop = Arc::new(Stop(eventfd(0, EventfdFlags::CLOEXEC)?));
        let theirs = Arc::clone(&stop);
        Ok(Self { stop, thread: Some(Builder::new().spawn(move || work(&theirs))?) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop.0, &1u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Stop {
    /// What became of `fd`, or `None` once the thread is to stop.
    pub fn wait_for(&self, fd: BorrowedFd<'_>, events: PollFlags) -> io::Result<Option<PollFlags>> {
        let mut waits = [PollFd::new(&fd, events), PollFd::new(&self.0, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        Ok(waits[1].revents().is_empty().then(|| waits[0].revents()))
    }
}
