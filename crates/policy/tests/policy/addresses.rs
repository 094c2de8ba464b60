//! The address classifier and the dial check. Both are pure: nothing here opens a socket.

use std::net::{Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use stockade_policy::{AddressClass, Destination, Ports, classify};

use super::*;

const STAND_IN: &str = "169.254.77.77";

/// The address to dial when a.test:443 is found at `address`, or the rule that refuses it.
fn dial(policy: &Policy, address: &str) -> Result<String, String> {
    let permit = policy.network.connect(&Destination::parse("a.test", 443).unwrap()).unwrap();
    let dial = policy.network.dial(&permit, address.parse().unwrap());
    dial.map(|permit| permit.address().to_string()).map_err(|refusal| refusal.rule)
}

/// IPv4-mapped, well-known NAT64 and 6to4.
fn wrappings(address: Ipv4Addr) -> [Ipv6Addr; 3] {
    let bits = u128::from(address.to_bits());
    [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80 | 1]
        .map(Ipv6Addr::from)
}

#[test]
fn each_range_has_its_class_up_to_its_edges() {
    use AddressClass::*;
    for (class, addresses) in [
        (Loopback, "127.0.0.1 127.255.255.255 ::1"),
        (Unspecified, "0.0.0.0 0.1.2.3 ::"),
        (Private, "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.1.1"),
        (LinkLocal, "169.254.0.1 fe80::1 febf::1"),
        (Shared, "100.64.0.0 100.127.255.255"),
        (UniqueLocal, "fc00::1 fdff::1"),
        (Multicast, "224.0.0.1 239.255.255.255 ff02::1"),
        (Reserved, "240.0.0.1 255.255.255.255 198.18.0.0 198.19.255.255 192.0.0.8"),
        (Reserved, "fec0::1 100::1 2001::1 64:ff9b:1::1 ::192.0.2.1 5f00::1"),
        (Public, "192.0.2.1 198.51.100.1 203.0.113.1 2001:db8::1 11.254.0.1"),
        (Public, "9.255.255.255 172.15.255.255 172.32.0.0 100.128.0.0 198.20.0.0"),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(classify(address.parse().unwrap()), class, "{address}");
        }
    }
}

#[test]
fn metadata_addresses_are_known_in_every_spelling() {
    for address in [
        "169.254.169.254",
        "169.254.170.2",
        "168.63.129.16",
        "100.100.100.200",
        "192.0.0.192",
        STAND_IN,
        "fd00:ec2::254",
        "fd20:ce::254",
        "fe80::a9fe:a9fe",
        "::ffff:169.254.169.254",
        "::169.254.169.254",
        "::ffff:0:a9fe:a9fe",
        "64:ff9b::a9fe:a9fe",
        "64:ff9b:1::a9fe:a9fe",
        "64:ff9b:1:a9fe:a9:fe00::",
        "2002:a9fe:a9fe::1",
        "2001:0:c000:201::5601:5601",
        "2001:0:a9fe:a9fe::1",
        "2001:db8::5efe:a9fe:a9fe",
        "2002:a83f:8110::",
    ] {
        assert_eq!(classify(address.parse().unwrap()), AddressClass::Metadata, "{address}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn wrapping_an_address_keeps_its_class(bits: u32) {
        let address = Ipv4Addr::from(bits);
        for wrapped in wrappings(address) {
            prop_assert_eq!(classify(wrapped.into()), classify(address.into()));
        }
    }
}

#[test]
fn only_an_entry_inside_a_restricted_range_opens_it() {
    for wide in ["a.test", "*", "*:*", "0.0.0.0/0", "8.0.0.0/6", "::/0", "10.0.0.0/8:22"] {
        let policy = network(&["a.test", wide], &[]);
        assert_eq!(dial(&policy, "192.0.2.1:443"), Ok("192.0.2.1:443".into()));
        for address in ["10.1.2.3:443", "[fd00::1]:443", "127.0.0.1:443", "0.0.0.0:443"] {
            assert_eq!(dial(&policy, address), Err("restricted-address".into()), "{wide}");
        }
        for wrapped in wrappings(Ipv4Addr::new(10, 1, 2, 3)) {
            assert_eq!(
                dial(&policy, &format!("[{wrapped}]:443")),
                Err("restricted-address".into())
            );
        }
        assert_refused(&policy, "10.1.2.3", "restricted-address");
    }
    for exact in ["10.0.0.0/8", "10.1.2.3:443", "::ffff:10.1.0.0/112"] {
        let policy = network(&["a.test", exact], &[]);
        assert_eq!(dial(&policy, "[::ffff:10.1.2.3]:443"), Ok("10.1.2.3:443".into()));
        assert_eq!(dial(&policy, "192.168.0.1:443"), Err("restricted-address".into()));
        assert_allowed(&policy, "10.1.2.3");
    }
    let policy = network(&["a.test", "[fd00::]/8:443", "10.1.2.3/api"], &[]);
    assert_eq!(dial(&policy, "[fd00::1]:443"), Ok("[fd00::1]:443".into()));
    assert_eq!(dial(&policy, "10.1.2.3:443"), Err("restricted-address".into()));
    assert_allowed(&policy, "10.1.2.3/api/x");
}

#[test]
fn no_range_opens_metadata_and_only_the_stand_in_can_be_routed_to() {
    let policy = network(&["a.test", "*:*", "169.254.0.0/16", "169.254.77.76/31"], &[]);
    assert_eq!(dial(&policy, "169.254.77.76:443"), Ok("169.254.77.76:443".into()));
    assert_eq!(dial(&policy, &format!("{STAND_IN}:443")), Err("metadata-address".into()));
    assert_refused(&policy, STAND_IN, "metadata-address");
    assert_eq!(remedy(&policy, STAND_IN), None);
    assert_fails(allowing(STAND_IN), "metadata");

    let route =
        |to| load(&format!("network = {{ allow = 'a.test', routes.'a.test:443' = '{to}' }}"));
    let routed = route("169.254.77.77:80").unwrap();
    assert_eq!(dial(&routed, "169.254.77.77:80"), Ok("169.254.77.77:80".into()));
    // Any other spelling is treated as the real addresses are.
    assert_fails(route("[64:ff9b::169.254.77.77]:80"), "metadata");
}

#[test]
fn a_denied_range_applies_to_what_a_name_resolves_to() {
    let policy = network(&["a.test", "10.0.0.0/8"], &["192.0.2.0/25", "10.9.0.0/16"]);
    assert_eq!(dial(&policy, "192.0.2.200:443"), Ok("192.0.2.200:443".into()));
    assert_eq!(dial(&policy, "192.0.2.1:443"), Err("deny:192.0.2.0/25".into()));
    assert_eq!(dial(&policy, "10.9.0.1:443"), Err("deny:10.9.0.0/16".into()));
    for wrapped in wrappings(Ipv4Addr::new(192, 0, 2, 1)) {
        assert_eq!(dial(&policy, &format!("[{wrapped}]:443")), Err("deny:192.0.2.0/25".into()));
    }
}

#[test]
fn a_route_grants_nothing_and_opens_only_its_own_target() {
    let route = "[network]\nroutes = { 'A.test:443' = 'localhost:8443' }\n";
    assert_refused(&load(route).unwrap(), "a.test", "host-not-allowed");
    let policy = load(&format!("{route}allow = ['a.test']")).unwrap();
    assert_eq!(dial(&policy, "127.0.0.1:8443"), Ok("127.0.0.1:8443".into()));
    assert_eq!(dial(&policy, "127.0.0.1:22"), Err("address-mismatch".into()));
    let denied = load(&format!("{route}allow = ['a.test']\ndeny = ['127.0.0.0/8']")).unwrap();
    assert_eq!(dial(&denied, "127.0.0.1:8443"), Err("deny:127.0.0.0/8".into()));

    assert_eq!(dial(&network(&["a.test"], &[]), "192.0.2.1:22"), Err("address-mismatch".into()));
    assert_fails(load("network.routes.'a.test' = '127.0.0.1:1'"), "one host and its port");
    assert_fails(load("network.routes.'a.test:1' = 'b.test:1'"), "not to a name");
}

#[test]
fn loopback_entries_point_to_host_port() {
    assert_fails(allowing("http://localhost:11434"), "--host-port 11434");
    let policy = allowing("127.0.0.1:5432").unwrap();
    assert!(policy.warnings[0].contains("--host-port 5432"), "{:?}", policy.warnings);
    assert_eq!(remedy(&policy, "127.0.0.1:5432").unwrap(), "--host-port 5432");
    assert_eq!(policy.network.address_rules(), []);
}

#[test]
fn the_wall_gets_each_ipv4_range_once() {
    let policy = network(&["192.0.2.0/24:22", "192.0.2.0/24", "[2001:db8::1]", "a.test"], &[]);
    let expected = ("192.0.2.0/24".parse().unwrap(), Ports::Listed(vec![22, 80, 443]));
    assert_eq!(policy.network.address_rules(), [expected]);
}

#[test]
fn the_synthetic_range_must_be_usable_and_free() {
    let with =
        |range| load(&format!("[network]\nallow = ['11.254.3.0/24']\nsynthetic_range = '{range}'"));
    assert_eq!(load("").unwrap().network.synthetic_range().to_string(), "11.254.0.0/16");
    assert_fails(allowing("11.254.3.0/24"), "network.synthetic_range");
    assert_eq!(with("11.253.0.0/16").unwrap().warnings, [""; 0]);
    assert_fails(with("11.253.0.0/28"), "too small");
    assert_fails(with("127.1.0.0/16"), "loopback");
    assert!(with("198.18.0.0/16").unwrap().warnings[0].contains("SSRF"));
    assert_refused(&network(&["*"], &[]), "11.254.0.99", "synthetic-address");
}
