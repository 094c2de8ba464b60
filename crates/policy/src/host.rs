//! Names, addresses and ports, valid by construction.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::refusal::Refusal;

/// A DNS name in lower-case ASCII, with no trailing dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName(String);

impl HostName {
    /// Reads a name as a guest sent it. Only case and one trailing dot are forgiven.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        Self::checked(text).map_err(invalid_name)
    }

    /// Reads the labels of a DNS question, in which a dot would be data and not a separator.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, Refusal> {
        let mut text = String::new();
        for label in labels {
            check_label(label).map_err(invalid_name)?;
            text.extend(label.iter().copied().map(char::from));
            text.push('.');
        }
        Self::parse(&text)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn checked(text: &str) -> Result<Self, &'static str> {
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.is_empty() {
            return Err("the host name is empty");
        }
        if name.len() > MAX_NAME_BYTES {
            return Err("a host name has at most 253 characters");
        }
        name.split('.').try_for_each(|label| check_label(label.as_bytes()))?;
        let name = name.to_ascii_lowercase();
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err("a host name cannot end in a number, and an IPv4 address is four decimal \
                        numbers from 0 to 255 with no leading zeros");
        }
        Ok(Self(name))
    }

    /// Whether this name has one or more whole labels in front of `suffix`.
    pub(crate) fn is_below(&self, suffix: &HostName) -> bool {
        self.0.strip_suffix(&suffix.0).is_some_and(|front| front.ends_with('.'))
    }

    pub(crate) fn is_localhost(&self) -> bool {
        self.0 == "localhost" || self.0.ends_with(".localhost")
    }
}

/// What a connection is addressed to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Name(HostName),
    Address(IpAddr),
}

impl Host {
    /// Reads a name, a dotted IPv4 address, or an IPv6 address with or without brackets.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        match parse_address(text) {
            Some(address) => Ok(Self::Address(address)),
            None => HostName::parse(text).map(Self::Name),
        }
    }

    /// Whether it means the machine that dials it.
    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Name(name) => name.is_localhost(),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

/// A host and a TCP port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// A port of the host's loopback.
    pub fn host_port(port: u16) -> Self {
        Self { host: Host::Name(HostName("localhost".into())), port }
    }

    /// Reads `host[:port]`, as in a `Host` header.
    pub fn parse(authority: &str, default_port: u16) -> Result<Self, Refusal> {
        let (host, port) = split_port(authority);
        let port = port.map_or(Ok(default_port), parse_port).map_err(invalid_name)?;
        Ok(Self { host: Host::parse(host)?, port })
    }
}

/// The TCP ports that a rule covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ports {
    Any,
    /// In rising order, each once.
    Listed(Vec<u16>),
}

impl Ports {
    pub fn contains(&self, port: u16) -> bool {
        match self {
            Self::Any => true,
            Self::Listed(ports) => ports.contains(&port),
        }
    }

    /// What an entry with no port allows.
    pub(crate) fn web() -> Self {
        Self::Listed(vec![80, 443])
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        match self {
            Self::Any => true,
            Self::Listed(ports) => ports.iter().any(|port| other.contains(*port)),
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Listed(ports), Self::Listed(more)) => {
                ports.extend(more);
                ports.sort_unstable();
                ports.dedup();
            }
            _ => *self = Self::Any,
        }
    }
}

impl FromStr for HostName {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::parse(text)
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Listed(ports) => {
                f.write_str(&ports.iter().map(u16::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// An IPv4-mapped address comes back as the IPv4 address that the kernel would dial.
pub(crate) fn parse_address(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.strip_suffix('.').unwrap_or(text).parse::<Ipv4Addr>() {
        return Some(address.into());
    }
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse::<Ipv6Addr>().ok().map(|address| address.to_canonical())
}

/// Splits off `:port`. The colons of an IPv6 address stay with the host.
pub(crate) fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, &'static str> {
    let digits_only = text.bytes().all(|byte| byte.is_ascii_digit());
    let port = text.parse().ok().filter(|port| digits_only && *port != 0);
    port.ok_or("a port is one number from 1 to 65535")
}

fn check_label(label: &[u8]) -> Result<(), &'static str> {
    if label.is_empty() {
        Err("the host name starts with a dot or has two dots in a row")
    } else if label.len() > MAX_LABEL_BYTES {
        Err("a host name has at most 63 characters between dots")
    } else if label.contains(&b' ') {
        Err("a host name cannot contain a space")
    } else if !label.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)) {
        Err("a host name holds only letters, digits, hyphens, underscores and dots")
    } else {
        Ok(())
    }
}

/// `getaddrinfo` takes names such as `0x7f.1` and `2130706433` for addresses.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

fn invalid_name(reason: &str) -> Refusal {
    Refusal::new("invalid-name", reason)
}

/// The limits of DNS itself (RFC 1035).
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
