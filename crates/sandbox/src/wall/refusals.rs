//! Reads the kernel's log of refused packets.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use netlink_bindings::nftables::Nfgenmsg;
use netlink_bindings::utils::{align, find_attr, push_header};
use rustix::event::PollFlags;

use super::netlink::{Message, Netlink};
use crate::worker::Worker;

pub(super) const LOG_GROUP: u16 = 1;
/// The longest IPv4 header and the ports after it. The payload never leaves the kernel.
const COPIED_BYTES: u32 = 64;
/// Holds a burst of a few thousand refusals, if the host's `rmem_max` allows it.
const QUEUE_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Packet {
        protocol: &'static str,
        address: IpAddr,
        port: Option<u16>,
    },
    /// Packets were refused faster than they could be read.
    Overflow,
}

pub struct RefusalLog(Netlink);

/// Dropping it reports what is still queued, so drop it once the guest is gone.
pub struct Follower {
    pub(super) _worker: Worker,
}

impl RefusalLog {
    pub(super) fn subscribe(socket: Netlink) -> io::Result<Self> {
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, QUEUE_BYTES)?;
        bind_group(&socket, LOG_GROUP, COPIED_BYTES)?;
        Ok(Self(socket))
    }

    /// Reports each refusal from a thread of its own, so that a flood delays nothing else.
    pub fn follow(self, report: impl Fn(Refusal) + Send + 'static) -> io::Result<Follower> {
        let worker = Worker::start(move |stop| {
            loop {
                let stopping = stop.wait_for(self.0.as_fd(), PollFlags::IN)?.is_none();
                std::iter::from_fn(|| self.take()).flatten().for_each(&report);
                if stopping {
                    return Ok(());
                }
            }
        })?;
        Ok(Follower { _worker: worker })
    }

    /// The next queued refusals, or `None` when there are no more. It never waits.
    pub(crate) fn take(&self) -> Option<Vec<Refusal>> {
        match self.0.receive() {
            Ok(messages) => Some(messages?.iter().filter_map(logged_packet).collect()),
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                Some(vec![Refusal::Overflow])
            }
            Err(_) => None,
        }
    }
}

/// Has the kernel send the start of each packet that a rule logs to `group`.
pub(super) fn bind_group(socket: &Netlink, group: u16, copied_bytes: u32) -> io::Result<()> {
    let header = Nfgenmsg { _res_id_be: group.to_be(), ..Default::default() };
    let mut payload = header.as_slice().to_vec();
    let mode = [&copied_bytes.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0]].concat();
    for (attribute, value) in [
        (libc::NFULA_CFG_CMD, &[libc::NFULNL_CFG_CMD_BIND as u8][..]),
        (libc::NFULA_CFG_MODE, &mode),
        // Deliver each packet at once: a batch would be lost when the sandbox ends.
        (libc::NFULA_CFG_QTHRESH, &1u32.to_be_bytes()),
    ] {
        push_header(&mut payload, attribute as u16, value.len() as u16);
        payload.extend(value);
        align(&mut payload);
    }
    let kind = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
    socket.exchange(&[Message { kind, flags: 0, payload }]).map(drop)
}

pub(super) fn logged_packet(message: &Message) -> Option<Refusal> {
    let attributes = message.payload.get(Nfgenmsg::len()..)?;
    destination(find_attr(attributes, libc::NFULA_PAYLOAD as u16)?)
}

fn destination(packet: &[u8]) -> Option<Refusal> {
    let (protocol, address, header_bytes) = match packet.first()? >> 4 {
        4 => {
            let address = IpAddr::from(*packet.get(16..)?.first_chunk::<4>()?);
            (packet[9], address, usize::from(packet[0] & 0xf) * 4)
        }
        6 => (*packet.get(6)?, IpAddr::from(*packet.get(24..)?.first_chunk::<16>()?), 40),
        _ => return None,
    };
    let port = packet.get(header_bytes + 2..).and_then(|rest| rest.first_chunk());
    let port = port.map(|bytes| u16::from_be_bytes(*bytes));
    let (protocol, port) = match i32::from(protocol) {
        libc::IPPROTO_TCP => ("tcp", port),
        libc::IPPROTO_UDP => ("udp", port),
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => ("icmp", None),
        _ => ("other", None),
    };
    Some(Refusal::Packet { protocol, address, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_read_after_ip_options_and_a_cut_packet_never_panics() {
        let mut packet = vec![0x46, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 1, 1, 1, 1, 192, 0, 2, 7];
        packet.extend([1, 1, 1, 0, 0x30, 0x39, 0, 53]);
        let address = IpAddr::from([192, 0, 2, 7]);
        let whole = Refusal::Packet { protocol: "udp", address, port: Some(53) };
        assert_eq!(destination(&packet), Some(whole));
        for length in 0..packet.len() {
            let expected =
                (length >= 20).then_some(Refusal::Packet { protocol: "udp", address, port: None });
            assert_eq!(destination(&packet[..length]), expected);
        }
    }
}
