//! What must hold of the packet log's reader. `fuzz/` calls this.

use super::netlink::split;
use super::refusals::{Refusal, logged_packet};

/// As a datagram, and as a packet inside a sound one.
pub fn packet_log(bytes: &[u8]) {
    let messages = split(bytes);
    assert!(messages.iter().map(|message| message.payload.len()).sum::<usize>() <= bytes.len());
    for message in &messages {
        logged_packet(message);
    }

    let packet = &bytes[..bytes.len().min(64)];
    let length = packet.len() as u16 + 4;
    let attribute = [length, libc::NFULA_PAYLOAD as u16].map(u16::to_ne_bytes).concat();
    let header = [(u32::from(length) + 20).to_ne_bytes().as_slice(), &[0; 16]].concat();
    let refusal = logged_packet(&split(&[&header, &attribute, packet].concat())[0]);
    if let [0x40..=0x4f, ..] = packet
        && let Some(&address) = packet.get(16..).and_then(|rest| rest.first_chunk::<4>())
    {
        let address = std::net::IpAddr::from(address);
        assert!(matches!(refusal, Some(Refusal::Packet { address: own, .. }) if own == address));
    }
}
