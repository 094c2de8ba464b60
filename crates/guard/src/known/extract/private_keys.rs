//! Private keys in PEM, OpenSSH, PGP and PuTTY files.

use zeroize::Zeroizing;

use super::text;

/// The shortest real key, Ed25519 in PKCS #8, has 64 characters.
const MIN_BODY_BYTES: usize = 60;
/// Only RSA keys are this long.
const RSA_BODY_BYTES: usize = 1000;
const FULL_LINE_BYTES: usize = 64;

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
    let is_base64 = |line: &&str| {
        line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/= ".contains(&byte))
    };
    // Headers have a colon. Some people put a key on one line, with spaces for the breaks.
    let lines: Vec<&str> =
        text::lines(body).filter(is_base64).flat_map(str::split_whitespace).collect();
    let joined = Zeroizing::new(lines.concat());
    if joined.len() < MIN_BODY_BYTES {
        return;
    }
    // An excerpt or a numbered listing has whole lines. Those of the first half hold the modulus,
    // which is in the public key too.
    let is_rsa = joined.len() >= RSA_BODY_BYTES && ends_in_private_half;
    let later =
        lines[lines.len().div_ceil(2)..].iter().filter(|line| line.len() >= FULL_LINE_BYTES);
    // As written too, which is what base64 of the whole file holds.
    values.extend([joined, Zeroizing::new(body.trim().into())]);
    values.extend(later.filter(|_| is_rsa).map(|line| Zeroizing::new((*line).into())));
}
