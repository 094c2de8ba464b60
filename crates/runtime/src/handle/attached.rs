//! A command's streams and its ending, for async code.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::Signal;
use stockade_sandbox::agent::{Ending, Process};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Attached {
    pub control: ProcessControl,
    pub stdin: Option<Pipe>,
    pub stdout: Option<Pipe>,
    pub stderr: Option<Pipe>,
    pub terminal: Option<Pipe>,
}

/// Dropping it hangs up on the command.
pub struct ProcessControl(AsyncFd<Process>);

/// The near end of a pipe or a terminal.
pub struct Pipe(AsyncFd<OwnedFd>);

impl Attached {
    /// Call it on a tokio runtime.
    pub fn new(mut process: Process) -> io::Result<Self> {
        let take = |fd: &mut Option<OwnedFd>| fd.take().map(Pipe::new).transpose();
        Ok(Self {
            stdin: take(&mut process.stdin)?,
            stdout: take(&mut process.stdout)?,
            stderr: take(&mut process.stderr)?,
            terminal: take(&mut process.terminal)?,
            control: ProcessControl(register(process, Interest::READABLE)?),
        })
    }
}

impl ProcessControl {
    /// It gives the ending once, and may be cancelled before that.
    pub async fn wait(&self) -> Ending {
        let next = |process: &Process| process.try_wait().ok_or(io::ErrorKind::WouldBlock.into());
        self.0.async_io(Interest::READABLE, next).await.unwrap_or(Ending::Lost)
    }

    /// To the command's process group, unless the command has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = self.0.get_ref().signal_group(signal);
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let _ = self.0.get_ref().resize_terminal(rows, columns);
    }
}

impl Pipe {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        register(fd, Interest::READABLE | Interest::WRITABLE).map(Self)
    }

    /// Up to `limit` bytes, and none at the end. It holds no buffer while it waits.
    pub async fn read(&self, limit: usize) -> Vec<u8> {
        let read = |_: &OwnedFd| self.read_now(limit).ok_or(io::ErrorKind::WouldBlock.into());
        self.0.async_io(Interest::READABLE, read).await.unwrap_or_default()
    }

    /// `None` if it would have to wait.
    pub fn read_now(&self, limit: usize) -> Option<Vec<u8>> {
        let mut data = Vec::with_capacity(limit);
        match rustix::io::read(&self.0, rustix::buffer::spare_capacity(&mut data)) {
            Err(Errno::AGAIN) => None,
            // A terminal ends with an error.
            _ => Some(data),
        }
    }

    pub async fn write_all(&self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let mut ready = self.0.writable().await?;
            match rustix::io::write(&self.0, data) {
                Err(Errno::AGAIN) if ready.ready().is_write_closed() => Err(Errno::PIPE)?,
                Err(Errno::AGAIN) => ready.clear_ready(),
                written => data = &data[written?..],
            }
        }
        Ok(())
    }
}

#[expect(deprecated, reason = "its successor is unsafe, and both callers own their descriptor")]
fn register<T: AsRawFd>(owner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(owner, interest)
}
