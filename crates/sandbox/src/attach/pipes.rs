//! Copies between this process's streams and the pipes of a sandboxed command.
//!
//! The guest never holds the real streams. Through /proc it could reopen an input pipe for writing
//! and so feed a shell that reads its script from there, or reconnect a socket of the host's.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::{Errno, ioctl_fionread, read, retry_on_intr, write};
use rustix::net::RecvFlags;
use rustix::pipe::SpliceFlags;
use rustix::stdio;

use crate::worker::{Stop, Worker};

/// A pipe's default capacity.
const OUTPUT_CHUNK_BYTES: usize = 64 << 10;
/// No more than the smallest pipe holds.
const INPUT_CHUNK_BYTES: usize = 4096;

/// Dropping the workers delivers the output written so far. One that fails closes its pipe, which
/// the command sees as SIGPIPE or as the end of its input.
pub(super) fn start(
    stdin: Option<OwnedFd>,
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
) -> io::Result<Vec<Worker>> {
    let input = stdin.map(|pipe| Worker::start(move |stop| feed(stdio::stdin(), &pipe, stop)));
    let output = |pipe: Option<OwnedFd>, sink: BorrowedFd<'static>| {
        pipe.map(|pipe| {
            Worker::start(move |stop| drain(&pipe, sink, stop).inspect_err(report_loss))
        })
    };
    [input, output(stdout, stdio::stdout()), output(stderr, stdio::stderr())]
        .into_iter()
        .flatten()
        .collect()
}

/// The command's own write succeeded, so it cannot say that the disk is full.
fn report_loss(error: &io::Error) {
    if !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
        let _ =
            write_all(stdio::stderr(), format!("stockade: output was lost: {error}\n").as_bytes());
    }
}

fn drain(pipe: &OwnedFd, sink: BorrowedFd<'_>, stop: &Stop) -> io::Result<()> {
    let mut buffer = vec![0; OUTPUT_CHUNK_BYTES];
    let mut copy = || -> io::Result<usize> {
        let length = retry_on_intr(|| read(pipe, &mut buffer[..]))?;
        write_all(sink, &buffer[..length]).map(|()| length)
    };
    while stop.wait_for(pipe.as_fd(), PollFlags::IN)?.is_some() {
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
fn feed(source: BorrowedFd<'_>, pipe: &OwnedFd, stop: &Stop) -> io::Result<()> {
    // With room for one buffer, the pipe is writable exactly when it is empty.
    rustix::pipe::fcntl_setpipe_size(pipe, INPUT_CHUNK_BYTES)?;
    rustix::io::ioctl_fionbio(pipe, true)?;
    let kind = FileType::from_raw_mode(rustix::fs::fstat(source)?.st_mode);
    let buffer = &mut [0; INPUT_CHUNK_BYTES];
    while stop.wait_for(source, PollFlags::IN)?.is_some() {
        let offered = match offer(source, kind, pipe, buffer) {
            Ok(0) => break,
            Ok(offered) => offered,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(error) => return Err(error.into()),
        };
        let state = stop.wait_for(pipe.as_fd(), PollFlags::OUT)?;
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

/// Works on a stream that another process has made non-blocking, too.
pub fn write_all(sink: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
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
