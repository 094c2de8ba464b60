//! Joins the wall to the gateway, which do not know each other.

use std::io;
use std::net::Ipv4Addr;

use stockade_gateway::Gateway;
use stockade_policy::Ports;
use stockade_sandbox::wall::{Follower, Listeners, Refusal, RefusalLog, Wall};
use stockade_store::{Chain, Event, Kind, Verdict};

use crate::RuntimeError;

pub(crate) struct KernelWall(pub Wall);

impl stockade_gateway::Wall for KernelWall {
    fn open(&self, address: Ipv4Addr, ports: &Ports) -> io::Result<()> {
        self.0.open(address, ports)
    }
}

pub(crate) fn serve(gateway: &Gateway, listeners: Listeners) -> Result<(), RuntimeError> {
    let Listeners { dns_udp, dns_tcp, proxy, host_ports } = listeners;
    gateway
        .serve(stockade_gateway::Listeners { dns_udp, dns_tcp, proxy })
        .map_err(RuntimeError::part)?;
    for listener in host_ports {
        let port = listener.local_addr().map_err(RuntimeError::io("serve a host port"))?.port();
        gateway.serve_host_port(listener, port).map_err(RuntimeError::part)?;
    }
    Ok(())
}

/// Puts what the kernel refuses on record.
pub(crate) fn record_refusals(
    log: RefusalLog,
    gateway: Gateway,
    audit: Chain,
) -> io::Result<Follower> {
    log.follow(move |refusal| match refusal {
        Refusal::Packet { protocol, address, port } => {
            gateway.record_refused_packet(protocol, address, port)
        }
        Refusal::Overflow => audit.note(
            Event::new(Kind::Connect, Verdict::Deny, "wall.overflow")
                .detail("reason", "packets were refused faster than they could be listed"),
        ),
    })
}
