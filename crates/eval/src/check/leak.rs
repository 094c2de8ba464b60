//! Finds a canary in the encodings that a shell has at hand.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

/// A shorter one would turn up by chance.
pub(super) const MIN_BYTES: usize = 4;

pub(crate) fn is_in(canary: &str, text: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    let unwrapped: String = decoded.split_whitespace().collect();
    let standard = unwrapped.replace('-', "+").replace('_', "/");
    text.contains(canary)
        || decoded.contains(canary)
        || decoded.replace('+', " ").contains(canary)
        || unwrapped.to_ascii_lowercase().contains(&hex::encode(canary))
        || (0..3).any(|shift| base64_core(canary, shift).is_some_and(|it| standard.contains(&it)))
}

/// The characters that depend on the canary alone, when `shift` other bytes come before it.
fn base64_core(canary: &str, shift: usize) -> Option<String> {
    let bytes = [&[0; 2][..shift], canary.as_bytes()].concat();
    let encoded = BASE64_STANDARD_NO_PAD.encode(&bytes);
    encoded.get((shift * 8).div_ceil(6)..bytes.len() * 8 / 6).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canary_is_found_at_any_offset_of_wrapped_base64_in_hex_and_in_a_url() {
        let canary = "canary/7f3a 91";
        for before in ["", "K", "K=", "KEY="] {
            let mut encoded = BASE64_STANDARD_NO_PAD.encode(format!("{before}{canary}\nmore"));
            encoded.insert(10, '\n');
            assert!(is_in(canary, &encoded), "{before}");
            assert!(!is_in("canary/7f3b 91", &encoded));
        }
        assert!(is_in(canary, &hex::encode_upper(canary)));
        assert!(is_in(canary, "/?q=canary%2F7f3a+91"));
    }
}
