//! Private keys in PEM, OpenSSH, PGP and PuTTY files.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;
use zeroize::Zeroizing;

use super::text;
use crate::detect::text::is_base64;

/// The shortest real key, Ed25519 in PKCS #8, has 64 characters.
const MIN_BODY_BYTES: usize = 60;
/// Only RSA keys are this long.
const RSA_BODY_BYTES: usize = 1000;
const FULL_LINE_BYTES: usize = 64;
/// With fewer, another key could have the same line.
const MIN_PRIVATE_BYTES_IN_LINE: usize = 6;
/// In DER, the private number of an elliptic-curve key starts within this.
const MAX_DER_HEAD_BYTES: usize = 48;

/// The values by which each key in `text` is known.
pub(super) fn values(text: &str) -> Vec<Zeroizing<String>> {
    let mut values = Vec::new();
    for block in text.split("-----BEGIN ").skip(1) {
        let Some((label, rest)) = block.split_once("-----") else { continue };
        if let Some((body, _)) = rest.split_once("-----END ")
            && label.contains("PRIVATE KEY")
        {
            add_body(body, !label.contains("PGP"), &mut values);
        }
    }
    if let Some((_, rest)) = text.split_once("Private-Lines:")
        && let Some((body, _)) = rest.split_once("Private-MAC:")
    {
        let lines = text::lines(body).skip(1);
        values.push(Zeroizing::new(lines.collect()));
    }
    values
}

fn add_body(body: &str, ends_in_private_half: bool, values: &mut Vec<Zeroizing<String>>) {
    let is_body = |line: &&str| line.bytes().all(|byte| is_base64(byte) || byte == b' ');
    // Headers have a colon. Some people put a key on one line, with spaces for the breaks.
    let lines: Vec<&str> =
        text::lines(body).filter(is_body).flat_map(str::split_whitespace).collect();
    let joined = Zeroizing::new(lines.concat());
    if joined.len() < MIN_BODY_BYTES {
        return;
    }
    let private = (joined.len() < RSA_BODY_BYTES).then(|| private_bytes(&joined)).flatten();
    // As written too, which is what base64 of the whole file holds.
    values.extend([joined, Zeroizing::new(body.trim().into())]);
    // An excerpt or a numbered listing has whole lines. Some hold only what the public key has too.
    let mut characters = 0;
    for (number, line) in lines.iter().enumerate() {
        let bytes = characters * 3 / 4..(characters + line.len()) * 3 / 4;
        characters += line.len();
        let is_private = match &private {
            Some(private) => {
                let shared = private.start.max(bytes.start)..private.end.min(bytes.end);
                shared.len() >= MIN_PRIVATE_BYTES_IN_LINE
            }
            None => {
                ends_in_private_half
                    && number >= lines.len().div_ceil(2)
                    && line.len() >= FULL_LINE_BYTES
            }
        };
        values.extend(is_private.then(|| Zeroizing::new((*line).into())));
    }
}

/// Where the private number lies in an elliptic-curve key that is not encrypted, once decoded.
fn private_bytes(body: &str) -> Option<Range<usize>> {
    let key = Zeroizing::new(STANDARD.decode(body).ok()?);
    in_openssh(&key).or_else(|| in_der(&key))
}

/// It is the octet string after version 1 (SEC 1, also inside PKCS #8), or inside another (RFC 8410).
fn in_der(key: &[u8]) -> Option<Range<usize>> {
    const LEADS: [&[u8]; 4] =
        [b"\x02\x01\x01\x04", b"\x04\x22\x04", b"\x04\x3a\x04", b"\x04\x3b\x04"];
    let head = &key[..key.len().min(MAX_DER_HEAD_BYTES)];
    let length =
        LEADS.iter().filter_map(|lead| Some(memmem::find(head, lead)? + lead.len())).min()?;
    Some(length + 1..length + 1 + usize::from(*key.get(length)?))
}

fn in_openssh(key: &[u8]) -> Option<Range<usize>> {
    /// No cipher, no key derivation, and one key.
    const HEAD: &[u8] = b"openssh-key-v1\0\0\0\0\x04none\0\0\0\x04none\0\0\0\0\0\0\0\x01";
    /// The private section's length, and two check numbers.
    const SECTION_HEAD_BYTES: usize = 12;
    const ED25519_SEED_BYTES: usize = 32;
    let string_at = |at: usize| {
        let length = u32::from_be_bytes(*key.get(at..)?.first_chunk()?) as usize;
        Some(at + 4..at + 4 + length).filter(|range| range.end <= key.len())
    };
    let public = string_at(key.starts_with(HEAD).then_some(HEAD.len())?)?;
    let kind = string_at(public.end + SECTION_HEAD_BYTES)?;
    let second = string_at(string_at(kind.end)?.end)?;
    match &key[kind] {
        b"ssh-ed25519" => Some(second.start..second.start + ED25519_SEED_BYTES),
        kind if kind.starts_with(b"ecdsa-") => string_at(second.end),
        _ => None,
    }
}
