//! The namespace's one interface, loopback, with default routes that end on it.
//!
//! With no route, the kernel would refuse a packet before nftables could redirect or log it.

use std::net::{IpAddr, Ipv4Addr};
use std::{fs, io};

use netlink_bindings::rt_addr::{Ifaddrmsg, OpNewaddrDo};
use netlink_bindings::rt_link::Ifinfomsg;
use netlink_bindings::rt_route::{OpNewrouteDo, Rtmsg};
use netlink_bindings::utils::push_header;

use super::WallPlan;
use super::netlink::{Message, Netlink};

pub(super) const LOOPBACK_INDEX: u32 = 1;

/// Returns whether the namespace has IPv6.
pub(super) fn configure(plan: &WallPlan) -> io::Result<bool> {
    let socket = Netlink::open(None)?;
    socket.exchange(&[
        link_up(LOOPBACK_INDEX, None),
        address(LOOPBACK_INDEX, plan.guest_address().into()),
        address(LOOPBACK_INDEX, plan.gate_address().into()),
        default_route(LOOPBACK_INDEX, libc::AF_INET, Some(plan.guest_address())),
    ])?;
    let has_ipv6 = socket.exchange(&[default_route(LOOPBACK_INDEX, libc::AF_INET6, None)]).is_ok()
        && std::net::UdpSocket::bind("[::1]:0").is_ok();
    // The guest holds no capability here, yet should be able to serve on port 80 and to try ping.
    // Both only grant, so where /proc/sys is read-only the sandbox is merely stricter.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0");
    send_without_pacing();
    Ok(has_ipv6)
}

/// A new namespace inherits the host's congestion control. Nothing is congested between a guest
/// and its gate, and BBR's model of the path costs time on every packet.
pub(super) fn send_without_pacing() {
    let _ = fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno");
}

/// With a hardware address, ARP is turned off too.
pub(super) fn link_up(index: u32, hardware_address: Option<[u8; 6]>) -> Message {
    let up = (libc::IFF_UP | hardware_address.map_or(0, |_| libc::IFF_NOARP)) as u32;
    let header =
        Ifinfomsg { ifi_index: index as i32, ifi_flags: up, ifi_change: up, ..Default::default() };
    let mut payload = header.as_slice().to_vec();
    if let Some(address) = hardware_address {
        push_header(&mut payload, libc::IFLA_ADDRESS, address.len() as u16);
        payload.extend(address);
    }
    Message { kind: libc::RTM_SETLINK, flags: 0, payload }
}

pub(super) fn address(index: u32, address: IpAddr) -> Message {
    let (family, bits) =
        if address.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    let header = Ifaddrmsg {
        ifa_family: family as u8,
        ifa_prefixlen: bits,
        ifa_index: index,
        ..Default::default()
    };
    let mut payload = Vec::new();
    OpNewaddrDo::encode_request(&mut payload, &header).push_local(address);
    Message { kind: libc::RTM_NEWADDR, flags: libc::NLM_F_CREATE, payload }
}

pub(super) fn default_route(index: u32, family: i32, source: Option<Ipv4Addr>) -> Message {
    // IPv6 turns an ordinary route over loopback into an unreachable one.
    let is_local = index == LOOPBACK_INDEX && family == libc::AF_INET6;
    let kind = if is_local { libc::RTN_LOCAL } else { libc::RTN_UNICAST };
    let header = Rtmsg {
        rtm_family: family as u8,
        rtm_table: libc::RT_TABLE_MAIN,
        rtm_protocol: libc::RTPROT_STATIC,
        rtm_scope: libc::RT_SCOPE_LINK,
        rtm_type: kind,
        ..Default::default()
    };
    let mut payload = Vec::new();
    {
        let route = OpNewrouteDo::encode_request(&mut payload, &header).push_oif(index);
        if let Some(source) = source {
            route.push_prefsrc(source.into());
        }
    }
    Message { kind: libc::RTM_NEWROUTE, flags: libc::NLM_F_CREATE, payload }
}
