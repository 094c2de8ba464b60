//! The wall's ruleset.

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use netlink_bindings::nftables::{
    Nfgenmsg, OpNewchainDo, OpNewruleDo, OpNewsetDo, OpNewsetelemDo, OpNewtableDo,
};
use stockade_policy::Ports;

use super::capture::CAPTURE_GROUP;
use super::expression::Term::{self, *};
use super::expression::{STATE_ESTABLISHED, STATE_INVALID, STATE_RELATED};
use super::netlink::{Message, Netlink};
use super::refusals::LOG_GROUP;
use super::{DNS_PORT, Entrance, PROXY_PORT, WallPlan, tap};

const TABLE: &CStr = c"stockade";
const REDIRECT_CHAIN: &CStr = c"to_proxy";
const FILTER_CHAIN: &CStr = c"refuse";
const FORWARD_CHAIN: &CStr = c"no_forwarding";
/// Filled by the resolver: `address . port`, and addresses that are open on every port.
const ENDPOINTS: &CStr = c"endpoints";
const ADDRESSES: &CStr = c"addresses";
const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);
/// Keeps one transaction within the socket's default send buffer.
const MESSAGES_PER_BATCH: usize = 128;

pub(super) fn load(
    socket: &Netlink,
    plan: &WallPlan,
    entrance: Entrance,
    address_rules: &[(Ipv4Net, Ports)],
) -> io::Result<()> {
    let hook = match entrance {
        Entrance::Loopback => libc::NF_INET_LOCAL_OUT,
        Entrance::Tap => libc::NF_INET_PRE_ROUTING,
    };
    let mut messages = vec![
        table(),
        set(ENDPOINTS, 8),
        set(ADDRESSES, 4),
        chain(REDIRECT_CHAIN, c"nat", hook, libc::NF_IP_PRI_NAT_DST, libc::NF_ACCEPT),
        chain(FILTER_CHAIN, c"filter", hook, libc::NF_IP_PRI_FILTER, libc::NF_DROP),
    ];
    if entrance == Entrance::Tap {
        // A new namespace inherits the host's choice of whether to forward.
        let (hook, priority) = (libc::NF_INET_FORWARD, libc::NF_IP_PRI_FILTER);
        messages.push(chain(FORWARD_CHAIN, c"filter", hook, priority, libc::NF_DROP));
    }
    if plan.capture {
        messages.extend(copies(entrance, hook));
    }
    let redirects = redirects(plan, entrance, address_rules);
    messages.extend(redirects.iter().map(|terms| rule(REDIRECT_CHAIN, terms)));
    messages.extend(filters(plan, entrance).iter().map(|terms| rule(FILTER_CHAIN, terms)));
    commit(socket, messages)
}

pub(super) fn admit(socket: &Netlink, address: Ipv4Addr, ports: &Ports) -> io::Result<()> {
    let address = address.octets();
    let elements = match ports {
        Ports::Any => vec![element(ADDRESSES, &address)],
        Ports::Listed(ports) => ports
            .iter()
            .map(|port| element(ENDPOINTS, &[&address[..], &port.to_be_bytes(), &[0; 2]].concat()))
            .collect(),
    };
    commit(socket, elements)
}

/// The guest's packets are copied before they are redirected or refused, and the answers once
/// they have the address that the guest dialled.
fn copies(entrance: Entrance, hook: i32) -> impl Iterator<Item = Message> {
    let sent = (c"copy_sent", hook, libc::NF_IP_PRI_MANGLE, false);
    let received =
        (c"copy_received", libc::NF_INET_POST_ROUTING, libc::NF_IP_PRI_NAT_SRC + 1, true);
    [sent, received].into_iter().flat_map(move |(name, hook, priority, is_reply)| {
        let copy = Log { group: CAPTURE_GROUP };
        let terms = match entrance {
            // Here each packet passes both hooks.
            Entrance::Loopback => &[Reply(is_reply), copy][..],
            Entrance::Tap => &[copy],
        };
        [chain(name, c"filter", hook, priority, libc::NF_ACCEPT), rule(name, terms)]
    })
}

fn redirects(
    plan: &WallPlan,
    entrance: Entrance,
    address_rules: &[(Ipv4Net, Ports)],
) -> Vec<Vec<Term>> {
    let proxy = RedirectTo(SocketAddrV4::new(entrance.gate_address(plan), PROXY_PORT));
    let mut rules = vec![
        vec![Tcp, InSet(ENDPOINTS), proxy],
        vec![Tcp, InSet(ADDRESSES), proxy],
        // A wide address rule must not capture the guest's own servers or the synthetic range.
        vec![To(LOOPBACK), Accept],
        vec![To(plan.synthetic_range), Accept],
    ];
    if entrance == Entrance::Tap {
        rules.push(vec![To(tap::LINK_RANGE), Accept]);
    }
    for (range, ports) in address_rules {
        match ports {
            Ports::Any => rules.push(vec![Tcp, To(*range), proxy]),
            Ports::Listed(ports) => {
                rules.extend(ports.iter().map(|&port| vec![Tcp, To(*range), Port(port), proxy]));
            }
        }
    }
    rules
}

fn filters(plan: &WallPlan, entrance: Entrance) -> Vec<Vec<Term>> {
    let mut rules = vec![
        // Without `related` the filter would swallow its own resets, and refusals would hang.
        vec![State(STATE_ESTABLISHED | STATE_RELATED), Accept],
        vec![Redirected, Accept],
        vec![To(entrance.gate_address(plan).into()), Port(DNS_PORT), Accept],
    ];
    match entrance {
        Entrance::Loopback => rules.extend([
            vec![To(LOOPBACK), Accept],
            vec![ToV6(Ipv6Addr::LOCALHOST), Accept],
            vec![To(plan.guest_address().into()), Accept],
        ]),
        // No rule looks at the sender, so a guest gains nothing by calling itself something else.
        Entrance::Tap => {
            let host_ports = To(tap::HOST_PORTS_ADDRESS.into());
            rules.extend(
                plan.host_ports.iter().map(|&port| vec![Tcp, host_ports, Port(port), Accept]),
            );
        }
    }
    rules.extend([
        // Stragglers of closed connections are not attempts.
        vec![State(STATE_INVALID), Tcp, Drop],
        vec![Log { group: LOG_GROUP }],
        vec![Tcp, ResetTcp],
        vec![Prohibit],
    ]);
    rules
}

fn commit(socket: &Netlink, messages: Vec<Message>) -> io::Result<()> {
    let marker = |kind: i32| {
        let subsystem = libc::NFNL_SUBSYS_NFTABLES as u16;
        let header = Nfgenmsg { _res_id_be: subsystem.to_be(), ..Default::default() };
        Message { kind: kind as u16, flags: 0, payload: header.as_slice().to_vec() }
    };
    let mut messages = messages.into_iter().peekable();
    while messages.peek().is_some() {
        let mut batch = vec![marker(libc::NFNL_MSG_BATCH_BEGIN)];
        batch.extend(messages.by_ref().take(MESSAGES_PER_BATCH));
        batch.push(marker(libc::NFNL_MSG_BATCH_END));
        socket.exchange(&batch)?;
    }
    Ok(())
}

fn create(kind: i32, encode: impl FnOnce(&mut Vec<u8>, &Nfgenmsg)) -> Message {
    let header = Nfgenmsg { nfgen_family: libc::NFPROTO_INET as u8, ..Default::default() };
    let mut payload = Vec::new();
    encode(&mut payload, &header);
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
    Message { kind, flags: libc::NLM_F_CREATE | libc::NLM_F_APPEND, payload }
}

fn table() -> Message {
    create(libc::NFT_MSG_NEWTABLE, |payload, header| {
        OpNewtableDo::encode_request(payload, header).push_name(TABLE);
    })
}

fn set(name: &CStr, key_bytes: u32) -> Message {
    create(libc::NFT_MSG_NEWSET, |payload, header| {
        let set = OpNewsetDo::encode_request(payload, header).push_table(TABLE).push_name(name);
        // The kernel wants an id that is unique in the batch; the key sizes differ.
        set.push_key_len(key_bytes).push_id(key_bytes);
    })
}

fn chain(name: &CStr, kind: &CStr, hook: i32, priority: i32, policy: i32) -> Message {
    create(libc::NFT_MSG_NEWCHAIN, |payload, header| {
        let chain = OpNewchainDo::encode_request(payload, header).push_table(TABLE).push_name(name);
        let place = chain.push_type(kind).push_policy(policy as u32).nested_hook();
        place.push_num(hook as u32).push_priority(priority);
    })
}

fn rule(chain: &CStr, terms: &[Term]) -> Message {
    create(libc::NFT_MSG_NEWRULE, |payload, header| {
        let rule = OpNewruleDo::encode_request(payload, header).push_table(TABLE).push_chain(chain);
        terms.iter().fold(rule.nested_expressions(), |list, term| term.push(list));
    })
}

fn element(set: &CStr, key: &[u8]) -> Message {
    create(libc::NFT_MSG_NEWSETELEM, |payload, header| {
        let list = OpNewsetelemDo::encode_request(payload, header).push_table(TABLE).push_set(set);
        list.nested_elements().nested_elem().nested_key().push_value(key);
    })
}
