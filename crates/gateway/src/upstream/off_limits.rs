//! Addresses of this process that no sandbox may reach, whatever its policy says.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Mutex;

use stockade_policy::Refusal;

use crate::rejection::rule;
use crate::sync::lock;

static LISTENERS: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());

/// From now on no gateway of this process dials what would arrive at `listener`.
pub fn keep_sandboxes_from(listener: SocketAddr) {
    lock(&LISTENERS).push(listener);
}

pub(super) fn check(address: SocketAddr) -> Result<(), Refusal> {
    match lock(&LISTENERS).iter().any(|listener| arrives_at(address, *listener)) {
        true => Err(Refusal::new(rule::OWN_API, "no sandbox may reach Stockade's own API")),
        false => Ok(()),
    }
}

fn arrives_at(address: SocketAddr, listener: SocketAddr) -> bool {
    let (to, at) = (address.ip().to_canonical(), listener.ip().to_canonical());
    // Only an address of this machine can be bound. Any other failure counts against it.
    let is_local = || {
        !UdpSocket::bind((to, 0))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrNotAvailable)
    };
    address.port() == listener.port()
        && (to == at || to.is_unspecified() || (at.is_unspecified() && is_local()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_listener_covers_every_local_address_and_no_other() {
        let arrives = |to: &str, at: &str| arrives_at(to.parse().unwrap(), at.parse().unwrap());
        assert!(arrives("127.0.0.9:7", "0.0.0.0:7") && arrives("127.0.0.1:7", "[::]:7"));
        assert!(arrives("[::ffff:127.0.0.1]:7", "127.0.0.1:7"));
        assert!(arrives("0.0.0.0:7", "127.0.0.1:7"));
        assert!(!arrives("127.0.0.1:8", "0.0.0.0:7") && !arrives("127.0.0.2:7", "127.0.0.1:7"));
        assert!(!arrives("203.0.113.9:7", "0.0.0.0:7"));
    }
}
