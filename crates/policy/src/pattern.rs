//! The set of destinations that one policy entry stands for.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::action::Action;
use crate::address;
use crate::host::{Destination, Host, HostName, Ports};
use crate::methods::Methods;
use crate::path::{PathPrefix, Segments};

/// Hosts, ports and perhaps a path prefix and methods. It displays as an entry that means the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub(crate) hosts: Hosts,
    pub(crate) ports: Ports,
    pub(crate) prefix: Option<PathPrefix>,
    pub(crate) methods: Option<Methods>,
}

impl Pattern {
    /// Covers every request there.
    pub(crate) fn whole(hosts: Hosts, ports: Ports) -> Self {
        Self { hosts, ports, prefix: None, methods: None }
    }

    /// Whether the host and port match, whatever the path.
    pub fn matches(&self, destination: &Destination) -> bool {
        self.ports.contains(destination.port) && self.hosts.matches(&destination.host)
    }

    /// Whether every origin would agree that the path is inside. `None` is an ambiguous path.
    pub(crate) fn surely_covers(&self, path: Option<&Segments>) -> bool {
        self.prefix.as_ref().is_none_or(|prefix| path.is_some_and(|p| prefix.surely_contains(p)))
    }

    /// Whether some origin might take the path to be inside. `None` is an ambiguous path.
    pub(crate) fn may_cover(&self, path: Option<&Segments>) -> bool {
        self.prefix.as_ref().is_none_or(|prefix| path.is_none_or(|p| prefix.may_contain(p)))
    }

    /// Whether it covers every request, and so traffic that is not HTTP too.
    pub(crate) fn is_whole_host(&self) -> bool {
        self.prefix.is_none() && self.methods.is_none()
    }

    pub(crate) fn depends_on_path(&self) -> bool {
        self.prefix.is_some() || self.methods.iter().any(|methods| methods.git().next().is_some())
    }

    /// Whether every origin would agree that the request is inside, by its method and its path.
    pub(crate) fn surely_admits(&self, action: &Action, path: Option<&Segments>) -> bool {
        let Some(methods) = &self.methods else { return self.surely_covers(path) };
        let is_git = |git| path.is_some_and(|p| p.is_surely_git(git, action, self.prefix.as_ref()));
        (methods.surely_include(action) && self.surely_covers(path)) || methods.git().any(is_git)
    }

    /// Whether some origin might take the request to be inside.
    pub(crate) fn may_admit(&self, action: &Action, path: Option<&Segments>) -> bool {
        let Some(methods) = &self.methods else { return self.may_cover(path) };
        let is_git = |git| path.is_none_or(|p| p.may_be_git(git, action, self.prefix.as_ref()));
        (methods.may_include(action) && self.may_cover(path)) || methods.git().any(is_git)
    }

    /// As it is written in a list where no port means all ports.
    pub fn as_denied(&self) -> Self {
        let ports = if self.ports == Ports::Any { Ports::web() } else { self.ports.clone() };
        Self { ports, ..self.clone() }
    }

    pub(crate) fn shares_destination(&self, other: &Self) -> bool {
        self.hosts.overlaps(&other.hosts) && self.ports.overlaps(&other.ports)
    }

    pub(crate) fn shares_request(&self, other: &Self) -> bool {
        let prefixes = self.prefix.as_ref().zip(other.prefix.as_ref());
        self.shares_destination(other) && prefixes.is_none_or(|(one, other)| one.overlaps(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hosts {
    /// `*`: every name and every address.
    Any,
    Name(HostName),
    /// `*.name`, which leaves out the name itself.
    Below(HostName),
    /// A CIDR range, or one address.
    Network(IpNet),
}

impl Hosts {
    pub(crate) fn matches(&self, host: &Host) -> bool {
        match host {
            Host::Name(name) => self.matches_name(name),
            Host::Address(address) => match self {
                Self::Any => true,
                Self::Network(network) => network.contains(&address.to_canonical()),
                Self::Name(_) | Self::Below(_) => false,
            },
        }
    }

    pub(crate) fn matches_name(&self, name: &HostName) -> bool {
        match self {
            Self::Any => true,
            Self::Name(own) => own == name,
            Self::Below(suffix) => name.is_below(suffix),
            Self::Network(_) => false,
        }
    }

    pub(crate) fn network(&self) -> Option<IpNet> {
        match self {
            Self::Network(network) => Some(*network),
            _ => None,
        }
    }

    /// Whether this is `localhost`, or an address of it.
    pub(crate) fn is_loopback(&self) -> bool {
        self.single().is_some_and(|host| match host {
            Host::Name(name) => name.as_str() == "localhost",
            Host::Address(address) => address.is_loopback(),
        })
    }

    /// The host, if this is one name or one address.
    pub(crate) fn single(&self) -> Option<Host> {
        match self {
            Self::Name(name) => Some(Host::Name(name.clone())),
            Self::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                Some(Host::Address(network.addr()))
            }
            _ => None,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => true,
            (Self::Name(name), hosts) | (hosts, Self::Name(name)) => hosts.matches_name(name),
            (Self::Below(a), Self::Below(b)) => a == b || a.is_below(b) || b.is_below(a),
            (Self::Network(a), Self::Network(b)) => address::overlap(*a, *b),
            _ => false,
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Name(name) => name.fmt(f),
            Self::Below(suffix) => write!(f, "*.{suffix}"),
            Self::Network(network) => {
                match network.addr() {
                    IpAddr::V4(address) => address.fmt(f)?,
                    IpAddr::V6(address) => write!(f, "[{address}]")?,
                }
                if self.single().is_none() {
                    write!(f, "/{}", network.prefix_len())
                } else {
                    Ok(())
                }
            }
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(methods) = &self.methods {
            write!(f, "{methods} ")?;
        }
        self.hosts.fmt(f)?;
        if self.ports != Ports::web() {
            write!(f, ":{}", self.ports)?;
        }
        f.write_str(self.prefix.as_ref().map_or("", PathPrefix::as_str))
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
