//! Netlink transport over a socket that may have come from another network namespace.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use netlink_bindings::builtin::Nlmsghdr;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The largest datagram that the kernel builds for a dump.
const RECEIVE_BYTES: usize = 32 << 10;

pub(crate) struct Netlink(OwnedFd);

pub(crate) struct Message {
    pub kind: u16,
    pub flags: i32,
    pub payload: Vec<u8>,
}

impl Netlink {
    /// `None` is the routing protocol.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
        Ok(Self(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?))
    }

    /// Sends requests and returns the replies. The kernel handles them within `send`, so there is
    /// nothing to wait for: whatever it had to say, an error included, is already queued.
    pub fn exchange(&self, requests: &[Message]) -> io::Result<Vec<Message>> {
        let mut bytes = Vec::new();
        for request in requests {
            let header = Nlmsghdr {
                len: (Nlmsghdr::len() + request.payload.len()) as u32,
                r#type: request.kind,
                flags: (request.flags | libc::NLM_F_REQUEST) as u16,
                seq: 0,
                pid: 0,
            };
            bytes.extend(header.as_slice());
            bytes.extend(&request.payload);
            netlink_bindings::utils::align(&mut bytes);
        }
        rustix::net::send(&self.0, &bytes, SendFlags::empty())?;
        let mut replies = Vec::new();
        while let Some(messages) = self.receive()? {
            replies.extend(messages);
        }
        match replies.iter().find_map(Message::error) {
            Some(error) => Err(error),
            None => Ok(replies),
        }
    }

    /// The messages of the next queued datagram, without waiting.
    pub fn receive(&self) -> io::Result<Option<Vec<Message>>> {
        self.receive_up_to(RECEIVE_BYTES)
    }

    pub fn receive_up_to(&self, bytes: usize) -> io::Result<Option<Vec<Message>>> {
        let mut buffer = Vec::with_capacity(bytes);
        let spare = rustix::buffer::spare_capacity(&mut buffer);
        match rustix::net::recv(&self.0, spare, RecvFlags::DONTWAIT) {
            Ok(_) => Ok(Some(split(&buffer))),
            Err(Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl Message {
    fn error(&self) -> Option<io::Error> {
        let code = i32::from_ne_bytes(*self.payload.first_chunk()?);
        (i32::from(self.kind) == libc::NLMSG_ERROR && code != 0)
            .then(|| io::Error::from_raw_os_error(-code))
    }
}

pub(super) fn split(mut datagram: &[u8]) -> Vec<Message> {
    let mut messages = Vec::new();
    while let Some(header) = datagram.get(..Nlmsghdr::len()).and_then(Nlmsghdr::new_from_slice) {
        let end = header.len as usize;
        let Some(payload) = datagram.get(Nlmsghdr::len()..end) else { break };
        let (kind, flags) = (header.r#type, header.flags.into());
        messages.push(Message { kind, flags, payload: payload.to_vec() });
        datagram = datagram.get(end.next_multiple_of(4)..).unwrap_or_default();
    }
    messages
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Netlink {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}
