//! Reads and writes headers, and drops those that must not cross from one connection to the next.

use http::header::{
    ALT_SVC, CONNECTION, CONTENT_LENGTH, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use stockade_policy::Destination;

/// The `User-Agent` of the requests that Stockade itself makes.
pub const OWN_USER_AGENT: &str = concat!("stockade/", env!("CARGO_PKG_VERSION"));

/// The `Host` of a request to `destination`, without the scheme's usual port.
pub fn host(destination: &Destination, is_tls: bool) -> String {
    let (authority, usual_port) = (destination.to_string(), if is_tls { ":443" } else { ":80" });
    authority.strip_suffix(usual_port).unwrap_or(&authority).to_owned()
}

/// The comma-separated items of every `name` header.
pub fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// The first `name` header, or nothing if it is absent or not text.
pub fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Every header as text, with its name in lower case.
pub fn pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    headers.iter().map(|(name, value)| (name.as_str().to_owned(), text(value))).collect()
}

pub fn lists(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}

pub fn is_websocket_upgrade(headers: &HeaderMap) -> bool {
    lists(headers, &UPGRADE, "websocket")
}

pub fn set_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// hyper undoes `chunked` only. A body under any other transfer coding would pass unread and unlabelled.
pub fn has_other_transfer_coding(headers: &HeaderMap) -> bool {
    let mut codings = items(headers, &TRANSFER_ENCODING);
    codings.next().is_some_and(|first| !first.eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
}

pub fn clean_request(headers: &mut HeaderMap) {
    // gRPC origins insist on this one.
    let takes_trailers = lists(headers, &TE, "trailers");
    strip_hop_by_hop(headers);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

pub fn clean_reply(headers: &mut HeaderMap) {
    strip_hop_by_hop(headers);
    // It would send the client to QUIC or to another port, which the wall refuses.
    headers.remove(ALT_SVC);
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let named: Vec<HeaderName> =
        items(headers, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    for name in named.iter().filter(|name| **name != HOST).chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}

static HOP_BY_HOP: [HeaderName; 9] = [
    CONNECTION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    HeaderName::from_static("http2-settings"),
];

#[cfg(test)]
pub fn map(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_loses_its_connection_headers_but_never_its_host() {
        let mut headers = map(&[
            ("host", "a.test"),
            ("connection", "Upgrade, X-Hop, Host"),
            ("x-hop", "1"),
            ("upgrade", "h2c"),
            ("te", "gzip, trailers"),
            ("transfer-encoding", "chunked"),
            ("content-length", "3"),
            ("accept", "*/*"),
        ]);
        clean_request(&mut headers);
        assert_eq!(headers, map(&[("host", "a.test"), ("te", "trailers"), ("accept", "*/*")]));
    }

    #[test]
    fn only_plain_chunking_is_understood() {
        for (coding, other) in [
            ("Chunked", false),
            ("gzip, chunked", true),
            ("chunked, chunked", true),
            ("gzip", true),
        ] {
            assert_eq!(
                has_other_transfer_coding(&map(&[("transfer-encoding", coding)])),
                other,
                "{coding}"
            );
        }
    }
}
