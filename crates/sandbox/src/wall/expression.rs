//! The nftables matches and actions that the wall uses, as kernel expressions.

use std::ffi::CStr;
use std::net::{Ipv6Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use netlink_bindings::nftables::PushExprListAttrs;
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::push_header;

/// Adjacent 32-bit registers, so that loading both forms the key `address . port`.
const FIRST: u32 = libc::NFT_REG32_00 as u32;
const SECOND: u32 = libc::NFT_REG32_01 as u32;
const LOOKUP_SOURCE_REGISTER: u16 = 2;
const IPV4_DESTINATION_OFFSET: u32 = 16;
const IPV6_DESTINATION_OFFSET: u32 = 24;
const DESTINATION_PORT_OFFSET: u32 = 2;

pub(super) const STATE_INVALID: u32 = 1;
pub(super) const STATE_ESTABLISHED: u32 = 2;
pub(super) const STATE_RELATED: u32 = 4;
const STATUS_REDIRECTED: u32 = 1 << 5;

#[derive(Clone, Copy)]
pub(super) enum Term {
    /// Any of these connection-tracking states.
    State(u32),
    Redirected,
    /// Whether the packet goes against the direction of its connection's first.
    Reply(bool),
    Tcp,
    To(Ipv4Net),
    ToV6(Ipv6Addr),
    Port(u16),
    /// The destination is in this set, keyed by address or by address and port.
    InSet(&'static CStr),
    Accept,
    Drop,
    RedirectTo(SocketAddrV4),
    Log {
        group: u16,
    },
    ResetTcp,
    Prohibit,
}

type List<P> = PushExprListAttrs<P>;

impl Term {
    pub fn push<P: Pusher>(self, list: List<P>) -> List<P> {
        match self {
            Self::State(states) => conntrack_has(list, libc::NFT_CT_STATE, states),
            Self::Redirected => conntrack_has(list, libc::NFT_CT_STATUS, STATUS_REDIRECTED),
            Self::Reply(is_reply) => {
                let list = load_conntrack(list, libc::NFT_CT_DIRECTION);
                compare(list, libc::NFT_CMP_EQ, &[is_reply.into()])
            }
            Self::Tcp => meta_is(list, libc::NFT_META_L4PROTO, libc::IPPROTO_TCP),
            Self::To(range) => {
                let masked = mask(load_ipv4_destination(list), &range.netmask().octets());
                compare(masked, libc::NFT_CMP_EQ, &range.network().octets())
            }
            Self::ToV6(address) => {
                let list = meta_is(list, libc::NFT_META_NFPROTO, libc::NFPROTO_IPV6);
                let base = libc::NFT_PAYLOAD_NETWORK_HEADER;
                let list = load(list, FIRST, base, IPV6_DESTINATION_OFFSET, 16);
                compare(list, libc::NFT_CMP_EQ, &address.octets())
            }
            Self::Port(port) => {
                compare(load_port(list, FIRST), libc::NFT_CMP_EQ, &port.to_be_bytes())
            }
            Self::InSet(set) => {
                let lookup = load_port(load_ipv4_destination(list), SECOND).nested_elem();
                let mut lookup = lookup.nested_data_lookup().push_set(set);
                // The crate's `push_sreg` has the number of another attribute.
                push_header(lookup.as_vec_mut(), LOOKUP_SOURCE_REGISTER, 4);
                lookup.as_vec_mut().extend(FIRST.to_be_bytes());
                lookup.end_nested().end_nested()
            }
            Self::Accept => verdict(list, libc::NF_ACCEPT),
            Self::Drop => verdict(list, libc::NF_DROP),
            Self::RedirectTo(target) => {
                let list = constant(list, FIRST, &target.ip().octets());
                constant(list, SECOND, &target.port().to_be_bytes())
                    .nested_elem()
                    .nested_data_nat()
                    .push_type(libc::NFT_NAT_DNAT as u32)
                    .push_family(libc::NFPROTO_IPV4 as u32)
                    .push_reg_addr_min(FIRST)
                    .push_reg_proto_min(SECOND)
                    .end_nested()
                    .end_nested()
            }
            Self::Log { group } => {
                list.nested_elem().nested_data_log().push_group(group).end_nested().end_nested()
            }
            Self::ResetTcp => reject(list, libc::NFT_REJECT_TCP_RST),
            Self::Prohibit => reject(list, libc::NFT_REJECT_ICMPX_UNREACH),
        }
    }
}

fn load<P: Pusher>(list: List<P>, register: u32, base: i32, offset: u32, bytes: u32) -> List<P> {
    let payload = list.nested_elem().nested_data_payload().push_dreg(register);
    payload.push_base(base as u32).push_offset(offset).push_len(bytes).end_nested().end_nested()
}

fn load_ipv4_destination<P: Pusher>(list: List<P>) -> List<P> {
    let list = meta_is(list, libc::NFT_META_NFPROTO, libc::NFPROTO_IPV4);
    load(list, FIRST, libc::NFT_PAYLOAD_NETWORK_HEADER, IPV4_DESTINATION_OFFSET, 4)
}

fn load_port<P: Pusher>(list: List<P>, register: u32) -> List<P> {
    load(list, register, libc::NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, 2)
}

fn meta_is<P: Pusher>(list: List<P>, key: i32, value: i32) -> List<P> {
    let meta = list.nested_elem().nested_data_meta().push_dreg(FIRST).push_key(key as u32);
    compare(meta.end_nested().end_nested(), libc::NFT_CMP_EQ, &[value as u8])
}

fn load_conntrack<P: Pusher>(list: List<P>, key: i32) -> List<P> {
    let conntrack = list.nested_elem().nested_data_ct().push_dreg(FIRST).push_key(key as u32);
    conntrack.end_nested().end_nested()
}

fn conntrack_has<P: Pusher>(list: List<P>, key: i32, bits: u32) -> List<P> {
    let masked = mask(load_conntrack(list, key), &bits.to_ne_bytes());
    compare(masked, libc::NFT_CMP_NEQ, &[0; 4])
}

fn mask<P: Pusher>(list: List<P>, mask: &[u8; 4]) -> List<P> {
    let bitwise = list.nested_elem().nested_data_bitwise().push_sreg(FIRST).push_dreg(FIRST);
    let bitwise = bitwise.push_len(4).nested_mask().push_value(mask).end_nested();
    bitwise.nested_xor().push_value(&[0; 4]).end_nested().end_nested().end_nested()
}

fn compare<P: Pusher>(list: List<P>, operator: i32, value: &[u8]) -> List<P> {
    let compare = list.nested_elem().nested_data_cmp().push_sreg(FIRST).push_op(operator as u32);
    compare.nested_data().push_value(value).end_nested().end_nested().end_nested()
}

fn constant<P: Pusher>(list: List<P>, register: u32, value: &[u8]) -> List<P> {
    let immediate = list.nested_elem().nested_data_immediate().push_dreg(register);
    immediate.nested_data().push_value(value).end_nested().end_nested().end_nested()
}

fn verdict<P: Pusher>(list: List<P>, code: i32) -> List<P> {
    let immediate = list.nested_elem().nested_data_immediate();
    let data = immediate.push_dreg(libc::NFT_REG_VERDICT as u32).nested_data();
    data.nested_verdict().push_code(code as u32).end_nested().end_nested().end_nested().end_nested()
}

fn reject<P: Pusher>(list: List<P>, kind: i32) -> List<P> {
    let reject = list.nested_elem().nested_data_reject().push_type(kind as u32);
    reject.push_icmp_code(libc::NFT_REJECT_ICMPX_ADMIN_PROHIBITED as u8).end_nested().end_nested()
}
