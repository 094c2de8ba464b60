//! How far in a site may send a download: never closer to this machine than the site itself is.

use std::net::SocketAddr;

use stockade_policy::{AddressClass, classify};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Public,
    Private,
    Local,
}

impl Reach {
    /// The outermost address counts, so that a name cannot gain reach by adding an inner one.
    pub fn of_site(addresses: &[SocketAddr]) -> Self {
        addresses.iter().filter_map(Self::needed_for).min().unwrap_or(Self::Public)
    }

    /// One forbidden address refuses the name, since a proxy may pick any of them.
    pub fn check(self, addresses: &[SocketAddr]) -> Result<(), String> {
        addresses.iter().try_for_each(|address| match Self::needed_for(address) {
            None => Err(format!("{} is a cloud metadata address", address.ip())),
            Some(needed) if needed > self => Err(format!(
                "{} is an internal address, to which an outside site may not point",
                address.ip()
            )),
            Some(_) => Ok(()),
        })
    }

    fn needed_for(address: &SocketAddr) -> Option<Self> {
        match classify(address.ip()) {
            AddressClass::Metadata => None,
            AddressClass::Public => Some(Self::Public),
            AddressClass::Loopback | AddressClass::LinkLocal | AddressClass::Unspecified => {
                Some(Self::Local)
            }
            _ => Some(Self::Private),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_points_outwards_only() {
        let [public, private, local, metadata] =
            ["192.0.2.1:1", "10.77.0.1:1", "127.0.0.1:1", "169.254.77.77:1"]
                .map(|text| text.parse::<SocketAddr>().unwrap());
        let reached = |site: &[SocketAddr]| {
            [public, private, local, metadata].map(|to| Reach::of_site(site).check(&[to]).is_ok())
        };
        assert_eq!(reached(&[public]), [true, false, false, false]);
        assert_eq!(reached(&[private]), [true, true, false, false]);
        assert_eq!(reached(&[local]), [true, true, true, false]);
        assert_eq!(reached(&[local, public]), reached(&[public]));
        assert_eq!(reached(&[metadata]), reached(&[public]));
    }
}
