//! Sorts IP addresses into public, restricted and cloud metadata.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// What kind of place an address leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    /// The documentation ranges are public too.
    Public,
    Loopback,
    LinkLocal,
    Private,
    /// Carrier-grade NAT, which overlay networks use as well.
    Shared,
    UniqueLocal,
    Unspecified,
    Multicast,
    Reserved,
    /// A cloud's instance metadata or credential service. No policy opens it.
    Metadata,
}

impl AddressClass {
    /// Where a company's own servers live.
    pub(crate) fn is_private_network(self) -> bool {
        matches!(self, Self::Private | Self::Shared | Self::UniqueLocal)
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Public => "a public address",
            Self::Loopback => "a loopback address",
            Self::LinkLocal => "a link-local address",
            Self::Private => "a private address",
            Self::Shared => "a carrier-grade NAT address",
            Self::UniqueLocal => "a unique local address",
            Self::Unspecified => "an unspecified address",
            Self::Multicast => "a multicast address",
            Self::Reserved => "a reserved address",
            Self::Metadata => "a cloud metadata address",
        }
    }
}

/// Classifies an address, and any IPv4 address that an IPv6 transition scheme wraps in it.
pub fn classify(address: IpAddr) -> AddressClass {
    if spellings(address).any(|spelling| METADATA.contains(&spelling)) {
        return AddressClass::Metadata;
    }
    let restricted = spellings(address).find_map(|spelling| match spelling {
        // These two lie in reserved space, yet lead wherever their IPv4 address does.
        IpAddr::V6(v6) if v6.to_ipv4_mapped().is_some() || NAT64.contains(&v6) => None,
        _ => restricted_class(spelling.into()),
    });
    restricted.unwrap_or(AddressClass::Public)
}

/// The address itself, then each IPv4 address that packets to it may be delivered to.
pub(crate) fn spellings(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let wrapped = match address {
        IpAddr::V4(_) => Vec::new(),
        IpAddr::V6(v6) => wrapped_ipv4(v6),
    };
    std::iter::once(address).chain(wrapped.into_iter().map(IpAddr::V4))
}

/// Whether an entry for `network` can only have been meant for restricted addresses.
pub(crate) fn is_wholly_restricted(network: IpNet) -> bool {
    if network.prefix_len() == network.max_prefix_len() {
        return classify(network.addr()) != AddressClass::Public;
    }
    restricted_class(network).is_some()
}

/// The classes of the restricted ranges that `network` touches.
pub(crate) fn restricted_overlaps(network: IpNet) -> impl Iterator<Item = AddressClass> {
    RESTRICTED.iter().filter(move |(range, _)| overlap(*range, network)).map(|(_, class)| *class)
}

pub(crate) fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other) || other.contains(&one)
}

fn restricted_class(network: IpNet) -> Option<AddressClass> {
    RESTRICTED.iter().find(|(range, _)| range.contains(&network)).map(|(_, class)| *class)
}

fn wrapped_ipv4(address: Ipv6Addr) -> Vec<Ipv4Addr> {
    let octets = address.octets();
    let at = |positions: [usize; 4]| Ipv4Addr::from(positions.map(|position| octets[position]));
    let last = at([12, 13, 14, 15]);
    let mut wrapped = match address.segments() {
        // IPv4-compatible, IPv4-mapped, SIIT and well-known NAT64.
        [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0, 0, 0, 0, 0xffff, 0, ..] => vec![last],
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => vec![last],
        // Local-use NAT64: the site picks the prefix length, and byte 8 is skipped (RFC 6052).
        [0x64, 0xff9b, 1, ..] => {
            vec![at([6, 7, 9, 10]), at([7, 9, 10, 11]), at([9, 10, 11, 12]), last]
        }
        // 6to4.
        [0x2002, ..] => vec![at([2, 3, 4, 5])],
        // Teredo: the server, and the client with its bits inverted.
        [0x2001, 0, ..] => vec![at([4, 5, 6, 7]), !last],
        _ => Vec::new(),
    };
    // ISATAP, under any prefix.
    if matches!(address.segments(), [.., 0 | 0x200, 0x5efe, _, _]) {
        wrapped.push(last);
    }
    wrapped
}

/// Takes the place of a metadata service in tests and exercises. A route may lead to it.
pub(crate) const METADATA_STAND_IN: IpAddr = ipv4([169, 254, 77, 77]);

const METADATA: [IpAddr; 17] = [
    ipv4([169, 254, 169, 254]), // AWS, Azure, Google, Oracle, OpenStack and most others
    ipv4([169, 254, 170, 2]),   // AWS ECS task credentials
    ipv4([169, 254, 170, 23]),  // AWS EKS pod identity
    ipv4([169, 254, 169, 252]), // Google GKE metadata server
    ipv4([168, 63, 129, 16]),   // Azure wire server, which looks public
    ipv4([100, 100, 100, 200]), // Alibaba
    ipv4([192, 0, 0, 192]),     // Oracle Classic
    ipv4([169, 254, 0, 23]),    // Tencent
    ipv4([169, 254, 42, 42]),   // Scaleway
    METADATA_STAND_IN,
    ipv6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254]), // AWS
    ipv6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23]),  // AWS EKS pod identity
    ipv6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254]),  // Google
    ipv6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe]), // Oracle
    ipv6([0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe]), // OpenStack
    ipv6([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1]), // Akamai
    ipv6([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42]),   // Scaleway
];

const NAT64: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

/// The first match wins, so narrow ranges come before the wide ones around them.
const RESTRICTED: [(IpNet, AddressClass); 21] = [
    (net4([0, 0, 0, 0], 8), AddressClass::Unspecified),
    (net4([10, 0, 0, 0], 8), AddressClass::Private),
    (net4([100, 64, 0, 0], 10), AddressClass::Shared),
    (net4([127, 0, 0, 0], 8), AddressClass::Loopback),
    (net4([169, 254, 0, 0], 16), AddressClass::LinkLocal),
    (net4([172, 16, 0, 0], 12), AddressClass::Private),
    (net4([192, 0, 0, 0], 24), AddressClass::Reserved),
    (net4([192, 88, 99, 0], 24), AddressClass::Reserved),
    (net4([192, 168, 0, 0], 16), AddressClass::Private),
    (net4([198, 18, 0, 0], 15), AddressClass::Reserved),
    (net4([224, 0, 0, 0], 4), AddressClass::Multicast),
    (net4([240, 0, 0, 0], 4), AddressClass::Reserved),
    (net6(0, 128), AddressClass::Unspecified),
    (IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128)), AddressClass::Loopback),
    (net6(0xfc00, 7), AddressClass::UniqueLocal),
    (net6(0xfe80, 10), AddressClass::LinkLocal),
    (net6(0xff00, 8), AddressClass::Multicast),
    // Protocol assignments such as Teredo, then everything outside global unicast (2000::/3).
    (net6(0x2001, 23), AddressClass::Reserved),
    (net6(0, 3), AddressClass::Reserved),
    (net6(0x4000, 2), AddressClass::Reserved),
    (net6(0x8000, 1), AddressClass::Reserved),
];

const fn ipv4([a, b, c, d]: [u8; 4]) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn ipv6([a, b, c, d, e, f, g, h]: [u16; 8]) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(a, b, c, d, e, f, g, h))
}

const fn net4([a, b, c, d]: [u8; 4], prefix_len: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix_len))
}

const fn net6(first_segment: u16, prefix_len: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first_segment, 0, 0, 0, 0, 0, 0, 0), prefix_len))
}
