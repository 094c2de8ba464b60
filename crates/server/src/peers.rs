//! What one address may take of the server before it has shown a key: connections, and guesses.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stockade_sandbox::locks::locked;

const MINUTE: Duration = Duration::from_secs(60);
/// Past this, those with no connection are forgotten.
const MAX_ADDRESSES: usize = 16_384;
const MAX_KNOWN_KEYS: usize = 256;

pub struct Peers {
    pub max_connections: usize,
    pub wrong_keys_a_minute: u32,
    all: Mutex<HashMap<IpAddr, Arc<Mutex<Standing>>>>,
}

#[derive(Default)]
struct Standing {
    /// When its wrong keys so far will have been paid for.
    paid_until: Option<Instant>,
    /// The ids of keys that have worked from there.
    known_keys: HashSet<String>,
}

/// The far end of one connection, which counts against its address until the last clone is dropped.
#[derive(Clone)]
pub struct Peer(Arc<Seat>);

struct Seat {
    standing: Arc<Mutex<Standing>>,
    guess_cost: Duration,
}

impl Peers {
    pub fn new(max_connections: usize, wrong_keys_a_minute: u32) -> Self {
        Self { max_connections, wrong_keys_a_minute, all: Mutex::default() }
    }

    /// `None` if the address has all the connections that it may.
    pub fn admit(&self, address: IpAddr) -> Option<Peer> {
        let mut all = locked(&self.all);
        if all.len() >= MAX_ADDRESSES {
            all.retain(|_, standing| Arc::strong_count(standing) > 1);
        }
        let standing = all.entry(subscriber(address)).or_default();
        let guess_cost = MINUTE / self.wrong_keys_a_minute.max(1);
        (Arc::strong_count(standing) <= self.max_connections)
            .then(|| Peer(Arc::new(Seat { standing: standing.clone(), guess_cost })))
    }
}

impl Peer {
    /// Whether it may be told if its key is good. `key_id` is `None` for a wrong one.
    ///
    /// Past the allowance a right guess must look like a wrong one. Keys that have worked from
    /// the address before still do, so that one bad client behind a proxy locks out no other.
    pub fn may_try(&self, key_id: Option<&str>, now: Instant) -> bool {
        let mut standing = locked(&self.0.standing);
        if key_id.is_some_and(|id| standing.known_keys.contains(id)) {
            return true;
        }
        let due = standing.paid_until.map_or(now, |paid| paid.max(now)) + self.0.guess_cost;
        if due > now + MINUTE {
            return false;
        }
        match key_id {
            None => standing.paid_until = Some(due),
            Some(_) if standing.known_keys.len() >= MAX_KNOWN_KEYS => {}
            Some(id) => _ = standing.known_keys.insert(id.into()),
        }
        true
    }
}

/// An IPv6 client has a whole /64 to choose from.
fn subscriber(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(six) => Ipv6Addr::from_bits(six.to_bits() >> 64 << 64).into(),
        four => four,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(peers: &Peers, address: &str) -> Option<Peer> {
        peers.admit(address.parse().unwrap())
    }

    #[test]
    fn an_address_or_a_whole_subnet_gets_its_share_and_no_more() {
        let peers = Peers::new(2, 1);
        let held = [from(&peers, "2001:db8::1"), from(&peers, "2001:db8::2")];
        assert!(held.iter().all(Option::is_some) && from(&peers, "2001:db8::3").is_none());
        assert!(from(&peers, "2001:db8:0:1::1").is_some());
        drop(held);
        assert!(from(&peers, "2001:db8::3").is_some());
    }

    #[test]
    fn past_the_allowance_only_keys_that_have_worked_from_there_do() {
        let (peers, start) = (Peers::new(9, 3), Instant::now());
        let peer = from(&peers, "192.0.2.1").unwrap();
        assert!(peer.may_try(Some("old"), start));
        assert_eq!((0..9).filter(|_| peer.may_try(None, start)).count(), 3);

        let again = from(&peers, "::ffff:192.0.2.1").unwrap();
        assert!(again.may_try(Some("old"), start) && !again.may_try(Some("new"), start));
        assert!(from(&peers, "192.0.2.2").unwrap().may_try(Some("new"), start));
        assert!(again.may_try(Some("new"), start + MINUTE / 3));
    }
}
