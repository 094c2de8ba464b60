//! Copies of the packets that the guest sends and receives, from the kernel's log.
//!
//! A packet socket would miss what the wall refuses, and would show the proxy's address in one
//! direction only. Rules can copy each packet where it has the addresses that the guest sees.

use std::io;
use std::os::fd::AsFd;

use netlink_bindings::nftables::Nfgenmsg;
use netlink_bindings::utils::find_attr;
use rustix::event::PollFlags;
use rustix::net::sockopt;

use super::netlink::{Message, Netlink};
use super::refusals::{self, Follower};
use crate::worker::Worker;

pub(super) const CAPTURE_GROUP: u16 = 2;
/// The kernel takes this to mean as much as it can copy, which is four bytes less.
const COPIED_BYTES: u32 = 0xffff;
const DATAGRAM_BYTES: usize = 128 << 10;
/// Holds a burst of a download, if the host's `rmem_max` allows it.
const QUEUE_BYTES: usize = 16 << 20;

pub struct PacketLog(Netlink);

pub enum Captured<'a> {
    /// From its IP header on.
    Packet(&'a [u8]),
    /// This many came faster than they could be read.
    Dropped(u32),
    /// All that was queued has been given.
    Idle,
}

impl PacketLog {
    pub(super) fn subscribe(socket: Netlink) -> io::Result<Self> {
        // Only root may pass the host's limit.
        sockopt::set_socket_recv_buffer_size_force(&socket, QUEUE_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, QUEUE_BYTES))?;
        refusals::bind_group(&socket, CAPTURE_GROUP, COPIED_BYTES).map(|()| Self(socket))
    }

    /// Reports from a thread of its own, until `report` returns false or the follower is dropped.
    pub fn follow(
        self,
        mut report: impl FnMut(Captured<'_>) -> bool + Send + 'static,
    ) -> io::Result<Follower> {
        let worker = Worker::start(move |stop| {
            let mut drops_reported = 0;
            loop {
                let stopping = stop.wait_for(self.0.as_fd(), PollFlags::IN)?.is_none();
                while let Some(messages) = self.take()? {
                    if !messages.iter().filter_map(packet).all(|p| report(Captured::Packet(p))) {
                        return Ok(());
                    }
                }
                let drops = self.drops()?;
                let new = drops.wrapping_sub(std::mem::replace(&mut drops_reported, drops));
                if (new > 0 && !report(Captured::Dropped(new)))
                    || !report(Captured::Idle)
                    || stopping
                {
                    return Ok(());
                }
            }
        })?;
        Ok(Follower { _worker: worker })
    }

    fn take(&self) -> io::Result<Option<Vec<Message>>> {
        match self.0.receive_up_to(DATAGRAM_BYTES) {
            // The socket counts what it had no room for.
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Ok(Some(Vec::new())),
            outcome => outcome,
        }
    }

    fn drops(&self) -> io::Result<u32> {
        const SO_MEMINFO: i32 = 55;
        const DROPS: usize = 8;
        let mut counts = [0u32; DROPS + 1];
        let mut length = size_of_val(&counts) as libc::socklen_t;
        let fd = std::os::fd::AsRawFd::as_raw_fd(&self.0.as_fd());
        // SAFETY: the kernel writes at most `length` bytes to `counts`.
        crate::error::checked(unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                SO_MEMINFO,
                (&raw mut counts).cast(),
                &mut length,
            )
        })?;
        Ok(counts[DROPS])
    }
}

fn packet(message: &Message) -> Option<&[u8]> {
    find_attr(message.payload.get(Nfgenmsg::len()..)?, libc::NFULA_PAYLOAD as u16)
}
