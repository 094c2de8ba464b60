//! From a permitted destination to a connected socket: resolve, check each address, dial what was checked.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use stockade_policy::{ConnectPermit, DialPermit, Host, Refusal};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::proxy::Hop;
use super::{Upstream, UpstreamError, off_limits};
use crate::control::{Cut, Need};
use crate::limits;
use crate::wire::{Socket, Stream};

/// What a connection will carry, which decides whether the host's proxy applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Http,
    Https,
    Other,
}

impl Upstream {
    /// `cut` fires if the destination, or the address behind it, is withdrawn.
    pub async fn open(
        &self,
        permit: &ConnectPermit,
        traffic: Traffic,
        cut: &Cut,
    ) -> Result<Stream, UpstreamError> {
        if permit.is_host_port() {
            let port = permit.destination().port;
            let loopback = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
            loopback.into_iter().try_for_each(off_limits::check).map_err(UpstreamError::Refused)?;
            let (tcp, _) = race(loopback).await.map_err(UpstreamError::Unreachable)?;
            return Ok(Box::new(Socket::new(tcp, self.control.lease(Need::HostPort(port), cut))));
        }
        let hop = match traffic {
            _ if permit.route().is_some() => None,
            Traffic::Http => self.proxy.hop("http", permit.destination()),
            Traffic::Https => self.proxy.hop("https", permit.destination()),
            Traffic::Other => None,
        };
        if let Some(hop) = hop {
            return self.open_through(&hop, permit, cut).await;
        }
        let (permits, refusal) =
            self.check(permit, &self.addresses(permit, limits::RESOLVE).await?);
        if let Some(refusal) = refusal.filter(|_| permits.is_empty()) {
            return Err(UpstreamError::Refused(refusal));
        }
        let (tcp, address) = race(permits.iter().map(DialPermit::address))
            .await
            .map_err(UpstreamError::Unreachable)?;
        let lease = self.control.lease(Need::Dial(permit.destination().clone(), address), cut);
        Ok(Box::new(Socket::new(tcp, lease)))
    }

    /// The proxy resolves the name again and picks the address, so here one forbidden address refuses the name.
    async fn open_through(
        &self,
        hop: &Hop,
        permit: &ConnectPermit,
        cut: &Cut,
    ) -> Result<Stream, UpstreamError> {
        let addresses =
            self.addresses(permit, limits::RESOLVE_BEHIND_PROXY).await.unwrap_or_default();
        if let (_, Some(refusal)) = self.check(permit, &addresses) {
            return Err(UpstreamError::Refused(refusal));
        }
        let destination = permit.destination();
        let need = match addresses.first() {
            Some(address) => Need::Dial(destination.clone(), *address),
            None => Need::Connect(destination.clone()),
        };
        let fault = |cause: &dyn ToString| UpstreamError::Proxy(cause.to_string());
        let tunnel = async {
            // The operator chose the proxy, so its own address is not for policy to judge.
            let proxy = self
                .resolve(&hop.host, hop.port, limits::RESOLVE)
                .await
                .map_err(|error| fault(&error))?;
            let (tcp, _) = race(proxy).await.map_err(|error| fault(&error))?;
            let mut stream: Stream = Box::new(Socket::new(tcp, self.control.lease(need, cut)));
            if hop.is_tls {
                stream = self
                    .tls
                    .connect(stream, &hop.host, &[])
                    .await
                    .map_err(|error| fault(&error))?
                    .stream;
            }
            hop.tunnel(stream, &destination.to_string()).await
        };
        timeout(limits::DIAL, tunnel).await.map_err(|_| fault(&"it did not answer in time"))?
    }

    async fn addresses(
        &self,
        permit: &ConnectPermit,
        patience: Duration,
    ) -> Result<Vec<SocketAddr>, UpstreamError> {
        let destination = permit.destination();
        // The permit may be older than a withdrawal, and a refused name must not be asked about.
        self.control.policy().network.connect(destination).map_err(UpstreamError::Refused)?;
        match (permit.route(), &destination.host) {
            (Some(route), _) => Ok(vec![route]),
            (None, Host::Address(address)) => Ok(vec![SocketAddr::new(*address, destination.port)]),
            (None, Host::Name(name)) => {
                self.resolve(name.as_str(), destination.port, patience).await
            }
        }
    }

    /// The addresses that may be dialled, and the first refusal among the rest.
    fn check(
        &self,
        permit: &ConnectPermit,
        addresses: &[SocketAddr],
    ) -> (Vec<DialPermit>, Option<Refusal>) {
        let policy = self.control.policy();
        let mut first_refusal = None;
        let verdicts = addresses.iter().map(|address| {
            off_limits::check(*address).and_then(|()| policy.network.dial(permit, *address))
        });
        let permits = verdicts
            .filter_map(|verdict| verdict.map_err(|no| _ = first_refusal.get_or_insert(no)).ok());
        (permits.collect(), first_refusal)
    }

    async fn resolve(
        &self,
        name: &str,
        port: u16,
        patience: Duration,
    ) -> Result<Vec<SocketAddr>, UpstreamError> {
        let query = (name.to_owned(), port);
        let lookup = async {
            // The thread keeps its slot until the call returns, even if nobody is waiting any more.
            let slot = self.resolver_threads.clone().acquire_owned().await;
            // Not one of tokio's: a dead resolver would take all that a server's sandboxes share.
            let (answer, answered) = tokio::sync::oneshot::channel();
            let look_up = move || drop((answer.send(query.to_socket_addrs()), slot));
            std::thread::Builder::new().name("lookup".into()).spawn(look_up)?;
            answered.await.map_err(io::Error::other)?
        };
        match timeout(patience, lookup).await {
            Ok(Ok(addresses)) => Ok(alternate_families(addresses.collect())),
            Ok(Err(error)) => Err(UpstreamError::Unresolved(error.to_string())),
            Err(_) => Err(UpstreamError::Unresolved("the lookup timed out".into())),
        }
    }
}

/// Connects to whichever address answers first. Each gets a short head start, so a dead one costs little.
pub async fn race(
    addresses: impl IntoIterator<Item = SocketAddr>,
) -> io::Result<(TcpStream, SocketAddr)> {
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    let first_success = async {
        loop {
            let next = waiting.next();
            if let Some(address) = next {
                attempts.spawn(async move { Ok((TcpStream::connect(address).await?, address)) });
            }
            tokio::select! {
                outcome = attempts.join_next() => match outcome {
                    Some(Ok(Ok(connected))) => return Ok(connected),
                    Some(Ok(Err(error))) => failure = error,
                    Some(Err(error)) => failure = error.into(),
                    None => return Err(failure),
                },
                () = sleep(limits::DIAL_STAGGER), if next.is_some() => {}
            }
        }
    };
    let (tcp, address): (TcpStream, _) = timeout(limits::DIAL, first_success).await??;
    SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(limits::TCP_KEEPALIVE))?;
    Ok((tcp, address))
}

/// Keeps the resolver's order within each family, so that a dead family costs one head start.
pub fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let preferred = addresses.first().map(SocketAddr::is_ipv6);
    let (first, second): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|at| Some(at.is_ipv6()) == preferred);
    let pairs =
        (0..first.len().max(second.len())).flat_map(|index| [first.get(index), second.get(index)]);
    pairs.flatten().copied().take(limits::ADDRESSES_PER_NAME).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_take_turns() {
        let parse = |texts: [&str; 4]| texts.map(|text| text.parse::<SocketAddr>().unwrap());
        let found = parse(["[2001:db8::1]:1", "[2001:db8::2]:1", "[2001:db8::3]:1", "192.0.2.1:1"]);
        let expected =
            parse(["[2001:db8::1]:1", "192.0.2.1:1", "[2001:db8::2]:1", "[2001:db8::3]:1"]);
        assert_eq!(alternate_families(found.to_vec()), expected);
    }
}
