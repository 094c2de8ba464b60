//! The canonical path, query and headers, which the origin derives again from what it receives.

use http::HeaderMap;
use percent_encoding::{percent_decode_str, percent_encode};

use super::SignError;
use crate::secrets::places::RESERVED;

/// Headers that may change on the way to the origin, so are not signed even if the guest did.
const UNSTABLE_HEADERS: &[&str] = &[
    "authorization",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "user-agent",
    "x-amzn-trace-id",
];

/// S3 takes a path as an object's name: not normalised, and encoded once. Other services normalise
/// the path as sent and encode it again.
pub(super) fn path(path: &str, is_s3: bool) -> String {
    if is_s3 {
        return path.split('/').map(reencode).collect::<Vec<_>>().join("/");
    }
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(percent_encode(segment.as_bytes(), RESERVED).to_string()),
        }
    }
    let trailing = if path.ends_with('/') && !segments.is_empty() { "/" } else { "" };
    format!("/{}{trailing}", segments.join("/"))
}

pub(super) fn query(query: &str) -> Result<String, SignError> {
    let query = query.replace('+', "%20");
    let mut pairs: Vec<_> = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(name, value)| (reencode(name), reencode(value)))
        .collect();
    if pairs.iter().any(|(name, _)| name.eq_ignore_ascii_case("x-amz-signature")) {
        return Err(SignError::Presigned);
    }
    pairs.sort_unstable();
    Ok(pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&"))
}

/// Sorted: those that AWS requires to be signed, and those that the guest chose to sign.
pub(super) fn names_to_sign<'a>(headers: &'a HeaderMap, guest_signed: &str) -> Vec<&'a str> {
    let mut chosen: Vec<_> = guest_signed.split(';').collect();
    chosen.sort_unstable();
    let required =
        |name: &str| name.starts_with("x-amz-") || matches!(name, "content-type" | "content-md5");
    let mut names: Vec<_> = headers
        .keys()
        .map(|name| name.as_str())
        .filter(|name| required(name) || chosen.binary_search(name).is_ok())
        .filter(|name| !UNSTABLE_HEADERS.contains(name))
        .chain(["host"])
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// Writes piece by piece, so that the session token is not copied into a buffer.
pub(super) fn write_headers(
    headers: &HeaderMap,
    names: &[&str],
    host: &str,
    mut write: impl FnMut(&[u8]),
) {
    for &name in names {
        write(name.as_bytes());
        write(b":");
        if name == "host" {
            write(host.as_bytes());
        } else {
            for (index, value) in headers.get_all(name).iter().enumerate() {
                write(if index == 0 { b"" } else { b"," });
                let words = value.as_bytes().split(u8::is_ascii_whitespace);
                for (index, word) in words.filter(|word| !word.is_empty()).enumerate() {
                    write(if index == 0 { b"" } else { b" " });
                    write(word);
                }
            }
        }
        write(b"\n");
    }
}

fn reencode(text: &str) -> String {
    percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string()
}
