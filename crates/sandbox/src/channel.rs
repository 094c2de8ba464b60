//! Length-prefixed messages over a Unix stream, with descriptors attached.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for the longest command line that Linux accepts, written as JSON.
const MAX_FRAME_BYTES: usize = 16 << 20;
/// The kernel's own limit for one message.
pub(crate) const MAX_DESCRIPTORS: usize = 253;

#[derive(Debug)]
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(near, far)| (Self(near), Self(far)))
    }

    /// Bounds each later read and write.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.set_read_timeout(timeout)?;
        self.0.set_write_timeout(timeout)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?, fds)
    }

    /// Closes any descriptors that came with the message.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with().map(|(message, _)| message)
    }

    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (bytes, fds) = self.receive_bytes()?;
        Ok((serde_json::from_slice(&bytes)?, fds))
    }

    fn send_bytes(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        if bytes.len() > MAX_FRAME_BYTES {
            return Err(too_large());
        }
        send_all(&self.0, &[&(bytes.len() as u32).to_le_bytes(), bytes].concat(), fds)
    }

    /// For [`Self::receive_file`]. Neither side copies the content in memory.
    pub(crate) fn send_file(&self, content: &[u8]) -> io::Result<()> {
        self.send(&content.len())?;
        if content.is_empty() { Ok(()) } else { send_all(&self.0, content, &[]) }
    }

    pub(crate) fn receive_file(&self, file: &mut impl Write) -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        let mut left: usize = self.receive()?;
        while left > 0 {
            let part = left.min(buffer.len());
            (&self.0).read_exact(&mut buffer[..part])?;
            file.write_all(&buffer[..part])?;
            left -= part;
        }
        Ok(())
    }

    fn receive_bytes(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut prefix = [0; 4];
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut prefix)];
            recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        (&self.0).read_exact(&mut prefix[received.bytes..])?;
        let length = u32::from_le_bytes(prefix) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too large"));
        }
        let mut bytes = vec![0; length];
        (&self.0).read_exact(&mut bytes)?;
        Ok((bytes, fds))
    }
}

/// Sends bytes as they are, with the descriptors attached to the first.
pub(crate) fn send_all(
    socket: &UnixStream,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds))) {
        return Err(too_large());
    }
    let mut sent = retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
    })?;
    while sent < bytes.len() {
        sent += retry_on_intr(|| send(socket, &bytes[sent..], SendFlags::NOSIGNAL))?;
    }
    Ok(())
}

fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the message is too large")
}

/// Takes the next descriptor of a message that must hold one.
pub fn next_fd(fds: &mut impl Iterator<Item = OwnedFd>) -> io::Result<OwnedFd> {
    fds.next().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a descriptor is missing"))
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_message_arrives_with_its_descriptor() {
        let (near, far) = Channel::pair().unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        let text = "x".repeat(1 << 20);
        let (received, fds) = std::thread::scope(|scope| {
            scope.spawn(|| near.send_with(&text, &[writer.as_fd()]).unwrap());
            far.receive_with::<String>().unwrap()
        });
        assert_eq!(received, text);
        rustix::io::write(&fds[0], b"!").unwrap();
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"!");
    }

    #[test]
    fn files_of_any_size_arrive_apart() {
        let (near, far) = Channel::pair().unwrap();
        let files = [vec![7; 1_000_001], Vec::new(), vec![8]];
        std::thread::scope(|scope| {
            scope.spawn(|| files.iter().for_each(|file| near.send_file(file).unwrap()));
            for file in &files {
                let mut received = Vec::new();
                far.receive_file(&mut received).unwrap();
                assert!(received == *file);
            }
        });
    }

    #[test]
    fn an_oversized_or_cut_frame_is_an_error() {
        for (bytes, kind) in [
            (&[255, 255, 255, 255][..], io::ErrorKind::InvalidData),
            (&[9, 0, 0, 0, b'"'][..], io::ErrorKind::UnexpectedEof),
            (&[][..], io::ErrorKind::UnexpectedEof),
        ] {
            let (mut near, far) = UnixStream::pair().unwrap();
            near.write_all(bytes).unwrap();
            drop(near);
            assert_eq!(Channel::from(far).receive::<String>().unwrap_err().kind(), kind);
        }
    }
}
