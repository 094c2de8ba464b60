//! IP addresses. Those that are the same on every machine, such as loopback, are left alone.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use super::cue::Cue;
use super::groups::Groups;
use crate::detect::text::{before, byte, is_word, run_end, run_start, starts_word};
use crate::detect::{DataType, Scan};

const MAX_IPV6_BYTES: usize = 45;

pub fn ipv4(groups: &Groups) -> Option<Range<usize>> {
    if !matches!(groups.lengths(), [1..=3, 1..=3, 1..=3, 1..=3, ..])
        || !groups.are_joined_by(4, b".")
    {
        return None;
    }
    let (text, range) = (groups.text, groups.range(4));
    let octets = str::from_utf8(&text[range.clone()]).ok()?.parse::<Ipv4Addr>().ok()?.octets();
    let (next, after_next) = (byte(text, range.end), byte(text, range.end + 1));
    let runs_on = is_word(next)
        || (next == b'.' && after_next.is_ascii_alphanumeric())
        || (b"-+".contains(&next) && after_next.is_ascii_alphabetic());
    if runs_on || matches!(octets, [0 | 255, ..] | [127, 0, 0, _]) {
        return None;
    }
    let product =
        run_start(text, range.start.saturating_sub(1), 24, |byte| byte.is_ascii_alphabetic());
    let has_version_mark = match (before(text, range.start, 2), before(text, range.start, 1)) {
        (b'=' | b'>' | b'<' | b'~', b'=') | (_, b'^' | b'~' | 0xA7) => true,
        (letter, b'-') => letter.is_ascii_alphabetic(),
        // `Chrome/120.0.0.0`
        (_, b'/') => text[product].is_ascii_uppercase(),
        _ => false,
    };
    // Versions, section numbers and object ids have small parts.
    let is_small = (octets[0] < 10 || (octets[0] != 10 && octets.iter().all(|&octet| octet < 30)))
        && octets[1..].iter().filter(|&&octet| octet < 30).count() >= 2
        && octets[1] < 30
        && octets != [octets[0]; 4];
    let has_port = next == b':' && after_next.is_ascii_digit();
    let is_address = match groups.cue() {
        _ if has_version_mark => false,
        Cue::Host => true,
        Cue::Version => has_port || (octets[0] >= 100 || octets[..2] == [10, 0]) && octets[3] != 0,
        _ => !is_small || has_port || (octets[2].max(octets[3]) >= 100),
    };
    is_address.then_some(range)
}

pub fn ipv6(scan: &mut Scan, start: usize) {
    let text = scan.text;
    let in_address = |byte: u8| byte.is_ascii_hexdigit() || byte == b':' || byte == b'.';
    let group_before = run_start(text, start.saturating_sub(1), 5, is_word);
    let continues = before(text, start, 1) == b':'
        && start - group_before <= 5
        && text[group_before..start - 1].iter().all(u8::is_ascii_hexdigit)
        && (group_before + 1 < start || before(text, start, 2) == b':');
    if continues || !starts_word(text, start) || before(text, start, 1) == b'_' {
        return;
    }
    let run = run_end(text, start, MAX_IPV6_BYTES + 2, in_address);
    let mut end = run_start(text, run, 1, |byte| byte == b'.');
    if text[end - 1] == b':' && before(text, end, 2) != b':' {
        end -= 1;
    }
    let written = &text[start..end];
    let Some(address) = str::from_utf8(written).ok().and_then(|text| text.parse::<Ipv6Addr>().ok())
    else {
        return;
    };
    let groups = || written.split(|&byte| byte == b':').filter(|group| !group.is_empty());
    let is_address = match groups().count() {
        // A short one could be a slice or a path in code, so it has to be in a range that is in use.
        ..=3 => {
            matches!(address.segments()[0], 0x2001..=0x2C0F | 0xFC00..=0xFE80)
                && groups().count() > 1
        }
        // Pairs are a fingerprint or a hardware address.
        _ => groups().any(|group| group.len() > 2),
    };
    if is_address
        && written.iter().any(u8::is_ascii_digit)
        && !(run == end && is_word(byte(text, end)))
    {
        scan.add(start..end, DataType::IpAddress, "ipv6");
    }
}
