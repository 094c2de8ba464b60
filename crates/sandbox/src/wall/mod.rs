//! The wall: a network namespace with no uplink, whose kernel refuses and logs all traffic but
//! that to the resolver and to addresses that the resolver has handed out.

mod capture;
mod expression;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod interface;
pub mod island;
pub(crate) mod netlink;
mod refusals;
mod rules;
pub(crate) mod tap;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use stockade_policy::Ports;

use crate::channel::next_fd;
use crate::error::{Result, Step};
use crate::locks::locked;
pub use capture::{Captured, PacketLog};
use netlink::Netlink;
pub use refusals::{Follower, Refusal, RefusalLog};

const DNS_PORT: u16 = 53;
/// Above the ephemeral range and unassigned, so that no server in the guest wants it.
const PROXY_PORT: u16 = 61080;
/// A burst of connections must queue, not wait a second for a retransmitted SYN.
const LISTEN_BACKLOG: i32 = 4096;

pub(crate) const NFTABLES_REMEDY: &str = "The wall needs nftables with NAT, reject and log. As root: \
    modprobe -a nf_tables nft_chain_nat nft_nat nft_ct nft_reject_inet nft_log nfnetlink_log";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WallPlan {
    pub synthetic_range: Ipv4Net,
    /// Ports of the sandbox's loopback on which the supervisor listens.
    pub host_ports: Vec<u16>,
    /// Whether the supervisor gets a copy of every packet.
    pub capture: bool,
}

impl WallPlan {
    /// For a sandbox with no gateway. The range is one that is kept for documentation.
    pub(crate) const UNSERVED: Self = Self {
        synthetic_range: Ipv4Net::new_assert(Ipv4Addr::new(198, 51, 100, 0), 24),
        host_ports: Vec::new(),
        capture: false,
    };

    /// Where the resolver and the proxy listen.
    pub fn gate_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.synthetic_range.network().to_bits() + 1)
    }

    pub fn guest_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.synthetic_range.network().to_bits() + 2)
    }
}

/// How the guest's packets come to the wall.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Entrance {
    /// The guest's processes are in the namespace.
    Loopback,
    /// The guest is a VM. Its link has fixed addresses, in place of the plan's.
    Tap,
}

impl Entrance {
    fn gate_address(self, plan: &WallPlan) -> Ipv4Addr {
        match self {
            Self::Loopback => plan.gate_address(),
            Self::Tap => tap::GATE_ADDRESS,
        }
    }
}

/// Sockets made inside the namespace, to be served from outside it.
pub struct Listeners {
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub proxy: TcpListener,
    pub host_ports: Vec<TcpListener>,
}

/// All that the supervisor holds of the namespace. A socket keeps the namespace it was made in.
pub(crate) struct GateSockets {
    nftables: Netlink,
    log: Netlink,
    /// Apart from the log, so that a download cannot push refusals out of it.
    capture: Option<Netlink>,
    tap: Option<OwnedFd>,
    listeners: Listeners,
}

impl GateSockets {
    /// Sets up the calling process's network namespace, which must be new.
    pub fn create_for(entrance: Entrance, plan: &WallPlan) -> Result<Self> {
        let (tap, host_ports_address, has_ipv6) = match entrance {
            Entrance::Loopback => {
                let has_ipv6 = interface::configure(plan).step("set up the sandbox's loopback")?;
                (None, Ipv4Addr::LOCALHOST, has_ipv6)
            }
            Entrance::Tap => (Some(tap::create()?), tap::HOST_PORTS_ADDRESS, false),
        };
        let netfilter = || {
            Netlink::open(Some(rustix::net::netlink::NETFILTER))
                .step("open a netfilter socket")
                .map_err(|error| error.with_remedy(NFTABLES_REMEDY))
        };
        let gate = entrance.gate_address(plan);
        let mut host_ports = Vec::new();
        for &port in &plan.host_ports {
            host_ports.push(listen((host_ports_address, port).into())?);
            if has_ipv6 {
                host_ports.push(listen((Ipv6Addr::LOCALHOST, port).into())?);
            }
        }
        let listeners = Listeners {
            dns_udp: UdpSocket::bind((gate, DNS_PORT)).step("start the sandbox's resolver")?,
            dns_tcp: listen((gate, DNS_PORT).into())?,
            proxy: listen((gate, PROXY_PORT).into())?,
            host_ports,
        };
        let capture = plan.capture.then(netfilter).transpose()?;
        Ok(Self { nftables: netfilter()?, log: netfilter()?, capture, tap, listeners })
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let Listeners { dns_udp, dns_tcp, proxy, host_ports } = &self.listeners;
        [self.nftables.as_fd(), self.log.as_fd(), dns_udp.as_fd(), dns_tcp.as_fd(), proxy.as_fd()]
            .into_iter()
            .chain(self.tap.as_ref().map(AsFd::as_fd))
            .chain(self.capture.as_ref().map(AsFd::as_fd))
            .chain(host_ports.iter().map(AsFd::as_fd))
            .collect()
    }

    pub fn from_descriptors(
        entrance: Entrance,
        plan: &WallPlan,
        fds: Vec<OwnedFd>,
    ) -> io::Result<Self> {
        let fds = &mut fds.into_iter();
        let (nftables, log) = (next_fd(fds)?.into(), next_fd(fds)?.into());
        let (dns_udp, dns_tcp, proxy) =
            (next_fd(fds)?.into(), next_fd(fds)?.into(), next_fd(fds)?.into());
        let tap = (entrance == Entrance::Tap).then(|| next_fd(fds)).transpose()?;
        let capture = plan.capture.then(|| next_fd(fds)).transpose()?.map(Into::into);
        let host_ports = fds.map(Into::into).collect();
        Ok(Self {
            nftables,
            log,
            capture,
            tap,
            listeners: Listeners { dns_udp, dns_tcp, proxy, host_ports },
        })
    }

    /// Loads the rules, from outside. `address_rules` are bare addresses that may reach the proxy.
    pub fn raise(self, plan: &WallPlan, address_rules: &[(Ipv4Net, Ports)]) -> Result<RaisedWall> {
        let entrance = if self.tap.is_some() { Entrance::Tap } else { Entrance::Loopback };
        let refusals = rules::load(&self.nftables, plan, entrance, address_rules)
            .and_then(|()| RefusalLog::subscribe(self.log))
            .step("load the wall's nftables rules")
            .map_err(|error| error.with_remedy(NFTABLES_REMEDY))?;
        let packets = self.capture.map(PacketLog::subscribe).transpose().step("capture packets")?;
        Ok(RaisedWall {
            wall: Wall { nftables: Mutex::new(self.nftables), tap: self.tap },
            refusals,
            packets,
            listeners: self.listeners,
        })
    }
}

pub struct RaisedWall {
    pub wall: Wall,
    pub refusals: RefusalLog,
    pub packets: Option<PacketLog>,
    pub listeners: Listeners,
}

/// The supervisor's handle on the set of addresses that reach the proxy.
pub struct Wall {
    nftables: Mutex<Netlink>,
    /// The VM's way in, until QEMU is given it.
    pub(crate) tap: Option<OwnedFd>,
}

impl Wall {
    pub fn open(&self, address: Ipv4Addr, ports: &Ports) -> io::Result<()> {
        rules::admit(&locked(&self.nftables), address, ports)
    }
}

fn listen(address: std::net::SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address);
    listener
        .and_then(|listener| Ok(rustix::net::listen(&listener, LISTEN_BACKLOG).map(|()| listener)?))
        .step(format_args!("listen on {address} in the sandbox"))
}
