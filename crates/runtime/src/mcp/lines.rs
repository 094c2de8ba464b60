//! Reads lines of bounded length.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, read, retry_on_intr};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// It is told as soon as the limit is passed. The rest of it is then skipped.
    TooLong,
}

/// Ends at the end of `source`, or when that fails. Blank lines are left out.
pub fn lines(source: impl Read, limit: usize) -> impl Iterator<Item = Line> {
    let (mut source, mut is_skipping) = (BufReader::new(source), false);
    std::iter::from_fn(move || {
        if std::mem::take(&mut is_skipping) {
            source.skip_until(b'\n').ok()?;
        }
        loop {
            let mut line = Vec::new();
            if source.by_ref().take(limit as u64 + 1).read_until(b'\n', &mut line).ok()? == 0 {
                return None;
            }
            line.pop_if(|last| *last == b'\n');
            is_skipping = line.len() > limit;
            if is_skipping {
                return Some(Line::TooLong);
            }
            if !line.trim_ascii().is_empty() {
                return Some(Line::Whole(line));
            }
        }
    })
}

/// A server's output. A process that it left behind may hold the pipe open, so once `ended` is
/// readable, only what is in the pipe by then is taken.
pub struct Output {
    pipe: OwnedFd,
    ended: io::PipeReader,
    left: Option<usize>,
}

impl Output {
    pub fn new(pipe: OwnedFd, ended: io::PipeReader) -> Self {
        Self { pipe, ended, left: None }
    }
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.is_none() {
            let mut waits =
                [PollFd::new(&self.pipe, PollFlags::IN), PollFd::new(&self.ended, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waits, None))?;
            if !waits[1].revents().is_empty() {
                self.left = Some(ioctl_fionread(&self.pipe)? as usize);
            }
        }
        let room = self.left.unwrap_or(usize::MAX).min(buffer.len());
        let length = retry_on_intr(|| read(&self.pipe, &mut buffer[..room]))?;
        self.left = self.left.map(|left| left - length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_long_line_is_taken_for_a_line() {
        let whole = |text: &str| Line::Whole(text.into());
        let found: Vec<_> = lines(&b"1234\n\r\n12345\n1234567890{}\nend"[..], 4).collect();
        assert_eq!(found, [whole("1234"), Line::TooLong, Line::TooLong, whole("end")]);
    }
}
