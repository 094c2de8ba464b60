//! The namespace's one interface, loopback, with default routes that end on it.
//!
//! With no route, the kernel would refuse a packet before nftables could redirect or log it.

use std::net::Ipv4Addr;
use std::{fs, io};

use netlink_bindings::rt_addr::{Ifaddrmsg, OpNewaddrDo};
use netlink_bindings::rt_link::Ifinfomsg;
use netlink_bindings::rt_route::{OpNewrouteDo, Rtmsg};

use super::WallPlan;
use super::netlink::{Message, Netlink};

const LOOPBACK_INDEX: u32 = 1;

/// Returns whether the namespace has IPv6.
pub(super) fn configure(plan: &WallPlan) -> io::Result<bool> {
    let socket = Netlink::open(None)?;
    socket.exchange(&[
        loopback_up(),
        address(plan.guest_address()),
        address(plan.gate_address()),
        default_route(libc::AF_INET, Some(plan.guest_address())),
    ])?;
    let has_ipv6 = socket.exchange(&[default_route(libc::AF_INET6, None)]).is_ok()
        && std::net::UdpSocket::bind("[::1]:0").is_ok();
    // The guest holds no capability here, yet should be able to serve on port 80 and to try ping.
    // Both only grant, so where /proc/sys is read-only the sandbox is merely stricter.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0");
    Ok(has_ipv6)
}

fn loopback_up() -> Message {
    let up = libc::IFF_UP as u32;
    let header = Ifinfomsg {
        ifi_index: LOOPBACK_INDEX as i32,
        ifi_flags: up,
        ifi_change: up,
        ..Default::default()
    };
    Message { kind: libc::RTM_SETLINK, flags: 0, payload: header.as_slice().to_vec() }
}

fn address(address: Ipv4Addr) -> Message {
    let header = Ifaddrmsg {
        ifa_family: libc::AF_INET as u8,
        ifa_prefixlen: 32,
        ifa_index: LOOPBACK_INDEX,
        ..Default::default()
    };
    let mut payload = Vec::new();
    OpNewaddrDo::encode_request(&mut payload, &header).push_local(address.into());
    Message { kind: libc::RTM_NEWADDR, flags: libc::NLM_F_CREATE, payload }
}

fn default_route(family: i32, source: Option<Ipv4Addr>) -> Message {
    // IPv6 turns an ordinary route over loopback into an unreachable one.
    let kind = if family == libc::AF_INET6 { libc::RTN_LOCAL } else { libc::RTN_UNICAST };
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
        let route = OpNewrouteDo::encode_request(&mut payload, &header).push_oif(LOOPBACK_INDEX);
        if let Some(source) = source {
            route.push_prefsrc(source.into());
        }
    }
    Message { kind: libc::RTM_NEWROUTE, flags: libc::NLM_F_CREATE, payload }
}
