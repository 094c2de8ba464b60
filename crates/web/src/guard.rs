//! Keeps other sites, and other pages of this machine, from using a person's browser against us.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

/// With Trusted Types required and no policy allowed, no string can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; worker-src 'none'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Under `no-referrer` a browser may send `Origin: null` with the page's own requests.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];
const TOKEN_PROTOCOL: &str = "token.";

/// The names under which a browser may reach the server, besides `localhost` and addresses.
#[derive(Clone, Default)]
pub struct Hosts(Arc<[String]>);

#[derive(Debug, PartialEq, Serialize)]
pub struct Refusal {
    pub message: &'static str,
    pub code: &'static str,
}

const UNKNOWN_HOST: Refusal = Refusal {
    message: "browsers are not served under this host name. Use localhost or an address, or \
        start the server with --public-host NAME",
    code: "unknown_host",
};
const FOREIGN_ORIGIN: Refusal = Refusal {
    message: "this request came from a page of another origin. If that is a proxy in front of \
        this server, start the server with --public-host NAME[:PORT]",
    code: "foreign_origin",
};

/// Middleware: refuses what [`Hosts::check`] refuses, and confines the page.
pub async fn guard(State(hosts): State<Hosts>, request: Request, next: Next) -> Response {
    let mut response = match hosts.check(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A browser can set no header on a WebSocket, and URLs are logged. So a token comes as a
/// subprotocol, in hex.
pub fn socket_token(headers: &HeaderMap) -> Option<String> {
    let offered = headers.get(header::SEC_WEBSOCKET_PROTOCOL)?.to_str().ok()?;
    let token = offered.split(',').find_map(|name| name.trim().strip_prefix(TOKEN_PROTOCOL))?;
    String::from_utf8(hex::decode(token).ok()?).ok()
}

impl Hosts {
    /// Each is `NAME` or `NAME:PORT`, as in the browser's address bar.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(names.into_iter().map(|name| name.as_ref().to_ascii_lowercase()).collect())
    }

    /// For a command line's `--public-host`.
    pub fn parse_name(text: &str) -> Result<String, &'static str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        match text.chars().all(is_plain) && text.parse::<Authority>().is_ok() {
            true => Ok(text.into()),
            false => Err("give a name, with a port if it has one, such as stockade.example.com"),
        }
    }

    pub fn check<B>(&self, request: &Request<B>) -> Result<(), Refusal> {
        let headers = request.headers();
        let host = request.uri().authority().map(Authority::as_str);
        let host = host.or_else(|| headers.get(header::HOST)?.to_str().ok());
        let host = host.filter(|host| self.knows(host)).ok_or(UNKNOWN_HOST)?;
        let is_ours = |origin: &HeaderValue| {
            let origin = origin.to_str().unwrap_or_default();
            let site = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
            site.is_some_and(|site| site.eq_ignore_ascii_case(host) || self.lists(site))
        };
        match headers.get_all(header::ORIGIN).iter().all(is_ours) {
            true => Ok(()),
            false => Err(FOREIGN_ORIGIN),
        }
    }

    /// DNS rebinding needs a name that somebody else's DNS answers for.
    fn knows(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_address || name.eq_ignore_ascii_case("localhost") || self.lists(name) || self.lists(host)
    }

    fn lists(&self, site: &str) -> bool {
        self.0.iter().any(|listed| listed.eq_ignore_ascii_case(site))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::FORBIDDEN, axum::Json(self)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(host: &str, origin: Option<&str>) -> Result<(), Refusal> {
        let request = Request::builder().header("host", host);
        let request = origin.iter().fold(request, |request, it| request.header("origin", *it));
        Hosts::new(["Proxy.test"]).check(&request.body(()).unwrap())
    }

    #[test]
    fn only_addresses_localhost_and_listed_names_are_served() {
        for host in ["127.0.0.1:1", "[::1]:1", "192.0.2.1", "LOCALHOST:1", "proxy.test:8"] {
            assert_eq!(check(host, None), Ok(()), "{host}");
        }
        for host in ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "a.proxy.test", ""]
        {
            assert_eq!(check(host, None), Err(UNKNOWN_HOST), "{host}");
        }
    }

    #[test]
    fn another_port_of_the_same_host_is_another_origin() {
        for origin in ["http://127.0.0.1:1", "https://proxy.test"] {
            assert_eq!(check("127.0.0.1:1", Some(origin)), Ok(()), "{origin}");
        }
        for origin in ["http://127.0.0.1:2", "https://proxy.test:8", "null", "http://evil.test"] {
            assert_eq!(check("127.0.0.1:1", Some(origin)), Err(FOREIGN_ORIGIN), "{origin}");
        }
    }
}
