//! The link to a VM: a tap with fixed addresses, so that one snapshot suits every policy.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use ipnet::Ipv4Net;
use rustix::fs::{Mode, OFlags};

use super::interface::{LOOPBACK_INDEX, address, default_route, link_up, send_without_pacing};
use super::netlink::Netlink;
use crate::error::{Result, Step, checked};

/// RFC 7335 keeps this range for links that never leave a machine.
pub(crate) const LINK_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 0, 0), 29);
/// Where the resolver and the proxy listen.
pub(crate) const GATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
/// An address of their own leaves every port number free for them.
pub(crate) const HOST_PORTS_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 3);
/// Nothing is served over IPv6. These let an attempt reach the wall, and so the log.
const GATE_ADDRESS_V6: Ipv6Addr = Ipv6Addr::new(0xfd53, 0x746b, 0x6465, 0, 0, 0, 0, 1);
const GUEST_ADDRESS_V6: Ipv6Addr = Ipv6Addr::new(0xfd53, 0x746b, 0x6465, 0, 0, 0, 0, 2);
/// Both ends have it. Without ARP the kernel sends each frame to its own address, so neither end
/// keeps a table of neighbours that could go stale or be filled.
pub(crate) const HARDWARE_ADDRESS: [u8; 6] = [0x02, 0x53, 0x74, 0x6b, 0x64, 0x65];

const TAP_NAME: &CStr = c"guest";
const GUEST_INTERFACE: &CStr = c"eth0";
const TUN_REMEDY: &str = "A VM's network needs /dev/net/tun. As root: modprobe tun && chmod 666 \
    /dev/net/tun. In Docker, add --device /dev/net/tun.";

/// Makes the gate's end in the calling process's network namespace, which must be new.
pub(super) fn create() -> Result<OwnedFd> {
    let tap = make(open_device()?).step("make the VM's tap")?;
    // Refusals are answered at once however many there are, as they are on loopback.
    let _ = fs::write("/proc/sys/net/ipv4/icmp_ratemask", "0");
    let _ = fs::write("/proc/sys/net/ipv6/icmp/ratelimit", "0");
    send_without_pacing();
    configure(TAP_NAME, &[GATE_ADDRESS, HOST_PORTS_ADDRESS], GATE_ADDRESS_V6)
        .step("set up the VM's tap")?;
    Ok(tap)
}

/// Sets up the other end, from inside the VM.
pub(crate) fn configure_guest() -> io::Result<()> {
    configure(GUEST_INTERFACE, &[GUEST_ADDRESS], GUEST_ADDRESS_V6)
}

pub(crate) fn open_device() -> Result<OwnedFd> {
    let device = rustix::fs::open("/dev/net/tun", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
    device.step("open /dev/net/tun").map_err(|error| error.with_remedy(TUN_REMEDY))
}

fn make(tap: OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: zeroes are a valid `ifreq`, and the kernel stays within it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        for (place, &byte) in request.ifr_name.iter_mut().zip(TAP_NAME.to_bytes()) {
            *place = byte as libc::c_char;
        }
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as i16;
        checked(libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request))?;
        // It then goes with the namespace, in the background. Otherwise QEMU's exit waits for that.
        checked(libc::ioctl(tap.as_raw_fd(), libc::TUNSETPERSIST, 1usize))?;
    }
    Ok(tap)
}

fn configure(name: &CStr, addresses: &[Ipv4Addr], ipv6: Ipv6Addr) -> io::Result<()> {
    let socket = Netlink::open(None)?;
    let index = rustix::net::netdevice::name_to_index(&socket, &name.to_string_lossy())?;
    // With no link-local address, the kernel sends nothing of its own accord.
    let _ =
        fs::write(format!("/proc/sys/net/ipv6/conf/{}/addr_gen_mode", name.to_string_lossy()), "1");
    let mut requests = vec![link_up(LOOPBACK_INDEX, None), link_up(index, Some(HARDWARE_ADDRESS))];
    requests.extend(addresses.iter().map(|&ipv4| address(index, IpAddr::V4(ipv4))));
    // At the gate, this lets a refusal find its way back whatever the sender called itself.
    requests.push(default_route(index, libc::AF_INET, None));
    socket.exchange(&requests)?;
    // A kernel may have no IPv6.
    let _ =
        socket.exchange(&[address(index, ipv6.into()), default_route(index, libc::AF_INET6, None)]);
    Ok(())
}
