//! What a key must satisfy beyond its shape.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use crate::detect::examples::looks_random;
use crate::detect::text::contains;

const BASE62: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const BASE36: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const BECH32: &[u8] = b"QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L";

pub fn none(_: &[u8]) -> bool {
    true
}

/// For a mark that ordinary names also start with.
pub fn random(key: &[u8]) -> bool {
    looks_random(key)
}

/// GitHub and npm: after a four-byte prefix, the last six digits are the CRC-32 of the rest.
pub fn crc_base62(key: &[u8]) -> bool {
    let (body, sum) = key[4..].split_at(key.len() - 10);
    number(sum, BASE62) == Some(crc32(body).into())
}

/// GitLab's routable tokens: the last seven digits are the CRC-32 of all before them.
pub fn crc_base36(key: &[u8]) -> bool {
    let (body, sum) = key.split_at(key.len() - 7);
    number(sum, BASE36) == Some(crc32(body).into())
}

/// Grafana: the part after the last underscore is the CRC-32 of what is before it, low byte first.
pub fn crc_hex(key: &[u8]) -> bool {
    let (body, sum) = key.split_at(key.len() - 9);
    hex::decode(&sum[1..]).is_ok_and(|sum| sum == crc32(body).to_le_bytes())
}

/// An age identity, by the checksum of BIP 173.
pub fn bech32(key: &[u8]) -> bool {
    const GENERATOR: [u32; 5] = [0x3B6A_57B2, 0x2650_8E6D, 0x1EA1_19FA, 0x3D42_33DD, 0x2A14_62B3];
    const NAME: &[u8] = b"age-secret-key-";
    let data = key[NAME.len() + 1..].iter().map(|byte| digit(*byte, BECH32).unwrap_or(0) as u8);
    let name =
        NAME.iter().map(|byte| byte >> 5).chain([0]).chain(NAME.iter().map(|byte| byte & 31));
    let sum = name.chain(data).fold(1, |sum: u32, value| {
        let chosen = GENERATOR.iter().enumerate().filter(|(bit, _)| sum >> (25 + bit) & 1 == 1);
        chosen.fold((sum & 0x1FF_FFFF) << 5 ^ u32::from(value), |sum, (_, term)| sum ^ term)
    });
    sum == 1
}

/// The header names an algorithm, and the claims are not those of the usual sample token.
pub fn jwt(token: &[u8]) -> bool {
    let mut parts = token.split(|&byte| byte == b'.').map(|part| decode(&URL_SAFE_NO_PAD, part));
    let (header, claims) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    contains(&header, "\"alg\"")
        && !(contains(&claims, "john doe") && contains(&claims, "1234567890"))
}

/// A whole PEM file in base64, as in a kubeconfig.
pub fn encoded_private_key(blob: &[u8]) -> bool {
    contains(&decode(&STANDARD_NO_PAD, &blob[..64]), "private key")
}

/// Decodes the whole groups of four.
fn decode(engine: &impl Engine, text: &[u8]) -> Vec<u8> {
    engine.decode(text).or_else(|_| engine.decode(&text[..text.len() / 4 * 4])).unwrap_or_default()
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

fn number(digits: &[u8], alphabet: &[u8]) -> Option<u64> {
    let base = alphabet.len() as u64;
    digits.iter().try_fold(0, |sum, &byte| Some(sum * base + digit(byte, alphabet)? as u64))
}

fn digit(byte: u8, alphabet: &[u8]) -> Option<usize> {
    alphabet.iter().position(|&known| known == byte)
}
