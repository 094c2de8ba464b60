//! Passes bytes between guest and origin unread, each direction closing on its own.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use stockade_store::{Event, Kind, Verdict};
use tokio::net::TcpStream;

use crate::control::{Cut, Need};
use crate::gateway::Core;
use crate::limits;
use crate::record::Lane;
use crate::rejection::{Rejection, rule};
use crate::upstream::{UpstreamError, race};
use crate::wire::{Socket, Stream};

/// A failure on one side becomes a reset on the other.
pub async fn relay(mut guest: Stream, mut origin: Stream, cut: &Cut) {
    let size = limits::RELAY_BUFFER_BYTES;
    if tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut origin, size, size).await.is_err()
    {
        cut.cancel();
    }
}

pub fn uninspected(rule: &str, protocol: &str) -> Event {
    Event::new(Kind::Connect, Verdict::Allow, rule)
        .detail("protocol", protocol)
        .detail("inspected", false)
}

/// Relays a connection to `port` of the host's loopback.
pub async fn to_host_port(core: Arc<Core>, guest: TcpStream, port: u16, cut: Cut) {
    core.control.until_running().await;
    let lease = || core.control.lease(Need::HostPort(port), &cut);
    let guest = Box::new(Socket::new(guest, lease()));
    let dial = async {
        if cut.is_cancelled() {
            let refused =
                Rejection::refused(rule::HOST_PORT, "policy does not open this port of the host");
            return Err(refused.remedy(format!("--host-port {port}")));
        }
        core.recorder
            .record(uninspected(rule::HOST_PORT, "tcp").host(LOCALHOST).port(port))
            .await?;
        let loopback = [
            SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
            SocketAddr::from((Ipv6Addr::LOCALHOST, port)),
        ];
        Ok(race(loopback).await.map_err(UpstreamError::Unreachable)?)
    };
    match dial.await {
        Ok((origin, _)) => relay(guest, Box::new(Socket::new(origin, lease())), &cut).await,
        Err(rejection) => {
            core.recorder
                .note_folded(rejection.event(Kind::Connect).host(LOCALHOST).port(port), Lane::Main);
            cut.cancel();
        }
    }
}

const LOCALHOST: &str = "localhost";
