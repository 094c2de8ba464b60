//! What each player may use. With no sign-up, a player is an address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stockade_sandbox::locks::locked;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Player(IpAddr);

/// Places, of which each player may hold only some.
pub struct Seats {
    most: usize,
    most_each: usize,
    taken: Arc<Mutex<Vec<Player>>>,
}

/// Dropping it gives the place back.
pub struct Seat(Player, Arc<Mutex<Vec<Player>>>);

#[derive(Debug, PartialEq)]
pub enum Full {
    ForPlayer,
    ForEveryone,
}

pub struct Rate {
    cost: Duration,
    /// When each player's moves so far will have been paid for.
    paid_until: Mutex<HashMap<Player, Instant>>,
}

impl From<IpAddr> for Player {
    /// One household has a whole /64.
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

impl Seats {
    pub fn new(most: usize, most_each: usize) -> Self {
        Self { most, most_each, taken: Arc::default() }
    }

    pub fn take(&self, player: Player) -> Result<Seat, Full> {
        let mut taken = locked(&self.taken);
        if taken.iter().filter(|holder| **holder == player).count() >= self.most_each {
            return Err(Full::ForPlayer);
        }
        if taken.len() >= self.most {
            return Err(Full::ForEveryone);
        }
        taken.push(player);
        Ok(Seat(player, self.taken.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = locked(&self.1);
        if let Some(place) = taken.iter().position(|holder| *holder == self.0) {
            taken.swap_remove(place);
        }
    }
}

impl Rate {
    pub fn new(per_minute: u32) -> Self {
        Self { cost: MINUTE / per_minute.max(1), paid_until: Mutex::default() }
    }

    /// A minute's worth may come at once. A refusal says how long to wait.
    pub fn admit(&self, player: Player, now: Instant) -> Result<(), Duration> {
        let mut all = locked(&self.paid_until);
        all.retain(|_, paid_until| *paid_until > now);
        let due = *all.get(&player).unwrap_or(&now) + self.cost;
        if due > now + MINUTE {
            return Err(due - (now + MINUTE));
        }
        all.insert(player, due);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn player(address: &str) -> Player {
        address.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn a_network_of_ipv6_is_one_player() {
        assert_eq!(player("2001:db8::1"), player("2001:db8::ffff:2"));
        assert_ne!(player("2001:db8::1"), player("2001:db8:0:1::1"));
        assert_ne!(player("::ffff:192.0.2.1"), player("::ffff:192.0.2.2"));
    }

    #[test]
    fn seats_run_out_for_one_and_for_all_and_come_back() {
        let seats = Seats::new(2, 1);
        let [a, b, c] = ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(player);
        let (first, _second) = (seats.take(a).unwrap(), seats.take(b).unwrap());
        assert_eq!(seats.take(a).err(), Some(Full::ForPlayer));
        assert_eq!(seats.take(c).err(), Some(Full::ForEveryone));
        drop(first);
        assert_eq!(seats.take(c).err(), None);
    }

    #[test]
    fn the_rate_refills_and_players_do_not_share_it() {
        let (rate, start) = (Rate::new(6), Instant::now());
        let admitted = |who, now| (0..20).filter(|_| rate.admit(player(who), now).is_ok()).count();
        assert_eq!((admitted("192.0.2.1", start), admitted("192.0.2.2", start)), (6, 6));
        assert_eq!(rate.admit(player("192.0.2.1"), start), Err(Duration::from_secs(10)));
        assert_eq!(admitted("192.0.2.1", start + Duration::from_secs(20)), 2);
    }
}
