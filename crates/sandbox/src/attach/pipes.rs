//! Copies between this process's streams and the pipes of a sandboxed command.
//!
//! The guest never holds the real streams. Through /proc it could reopen an input pipe for writing
//! and so feed a shell that reads its script from there, or reconnect a socket of the host's.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::{Errno, ioctl_fionread, read, retry_on_intr, write};
use rustix::net::RecvFlags;
use rustix::pipe::SpliceFlags;
use rustix::stdio;

/// A pipe's default capacity.
const OUTPUT_CHUNK_BYTES: usize = 64 << 10;
/// No more than the smallest pipe holds.
const INPUT_CHUNK_BYTES: usize = 4096;

/// Dropping it delivers the output written so far, and stops.
pub(super) struct Pumps {
    finished: Arc<OwnedFd>,
    threads: Vec<JoinHandle<io::Result<()>>>,
}

impl Pumps {
    pub fn start(
        stdin: Option<OwnedFd>,
        stdout: Option<OwnedFd>,
        stderr: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let finished = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let mut pumps = Self { finished, threads: Vec::new() };
        if let Some(pipe) = stdin {
            pumps.spawn(move |finished| feed(stdio::stdin(), &pipe, finished))?;
        }
        for (pipe, sink) in [(stdout, stdio::stdout()), (stderr, stdio::stderr())] {
            if let Some(pipe) = pipe {
                pumps.spawn(move |finished| drain(&pipe, sink, finished))?;
            }
        }
        Ok(pumps)
    }

    fn spawn(
        &mut self,
        pump: impl FnOnce(&OwnedFd) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let finished = Arc::clone(&self.finished);
        self.threads.push(Builder::new().spawn(move || pump(&finished))?);
        Ok(())
    }
}

impl Drop for Pumps {
    fn drop(&mut self) {
        let _ = write(&self.finished, &1u64.to_ne_bytes());
        for thread in self.threads.drain(..) {
            // A pump that fails closes its pipe, so the command saw the failure as SIGPIPE or EOF.
            if let Ok(Err(error)) = thread.join()
                && error.kind() == io::ErrorKind::StorageFull
            {
                let _ = write_all(
                    stdio::stderr(),
                    format!("stockade: output was lost: {error}\n").as_bytes(),
                );
            }
        }
    }
}

fn drain(pipe: &OwnedFd, sink: BorrowedFd<'_>, finished: &OwnedFd) -> io::Result<()> {
    let mut buffer = vec![0; OUTPUT_CHUNK_BYTES];
    let mut copy = || -> io::Result<usize> {
        let length = retry_on_intr(|| read(pipe, &mut buffer[..]))?;
        write_all(sink, &buffer[..length]).map(|()| length)
    };
    while wait(pipe.as_fd(), PollFlags::IN, finished)?.is_some() {
        if copy()? == 0 {
            return Ok(());
        }
    }
    // A background process may hold the pipe open and keep writing: take only what is there now.
    let mut left = ioctl_fionread(pipe)? as usize;
    while left > 0 && ioctl_fionread(pipe)? > 0 {
        left = left.saturating_sub(copy()?);
    }
    Ok(())
}

/// Offers input without consuming it, then consumes only what the command read. The rest stays
/// for the next reader, as in `while read line; do stockade run ...; done < file`.
fn feed(source: BorrowedFd<'_>, pipe: &OwnedFd, finished: &OwnedFd) -> io::Result<()> {
    // With room for one buffer, the pipe is writable exactly when it is empty.
    rustix::pipe::fcntl_setpipe_size(pipe, INPUT_CHUNK_BYTES)?;
    rustix::io::ioctl_fionbio(pipe, true)?;
    let kind = FileType::from_raw_mode(rustix::fs::fstat(source)?.st_mode);
    let buffer = &mut [0; INPUT_CHUNK_BYTES];
    while wait(source, PollFlags::IN, finished)?.is_some() {
        let offered = match offer(source, kind, pipe, buffer) {
            Ok(0) => break,
            Ok(offered) => offered,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(error) => return Err(error.into()),
        };
        let state = wait(pipe.as_fd(), PollFlags::OUT, finished)?;
        let taken = offered.saturating_sub(ioctl_fionread(pipe)? as usize);
        if taken > 0 && matches!(kind, FileType::Fifo | FileType::Socket | FileType::RegularFile) {
            retry_on_intr(|| read(source, &mut buffer[..taken]))?;
        }
        if state != Some(PollFlags::OUT) {
            break;
        }
    }
    Ok(())
}

fn offer(
    source: BorrowedFd<'_>,
    kind: FileType,
    pipe: &OwnedFd,
    buffer: &mut [u8],
) -> rustix::io::Result<usize> {
    let length = match kind {
        FileType::Fifo => {
            return rustix::pipe::tee(source, pipe, buffer.len(), SpliceFlags::NONBLOCK);
        }
        FileType::Socket => {
            rustix::net::recv(source, &mut *buffer, RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0
        }
        FileType::RegularFile => {
            let position = rustix::fs::seek(source, SeekFrom::Current(0))?;
            rustix::io::pread(source, &mut *buffer, position)?
        }
        _ => read(source, &mut *buffer)?,
    };
    write(pipe, &buffer[..length])
}

/// What became of `fd`, or `None` once the command has finished.
fn wait(
    fd: BorrowedFd<'_>,
    events: PollFlags,
    finished: &OwnedFd,
) -> io::Result<Option<PollFlags>> {
    let mut waits = [PollFd::new(&fd, events), PollFd::new(finished, PollFlags::IN)];
    retry_on_intr(|| poll(&mut waits, None))?;
    Ok(waits[1].revents().is_empty().then(|| waits[0].revents()))
}

/// Works on a stream that another process has made non-blocking, too.
pub(super) fn write_all(sink: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match write(sink, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&sink, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
