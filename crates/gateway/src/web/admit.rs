//! Checks that a request is for the host that its connection goes to. No I/O.

use http::header::HOST;
use http::{HeaderValue, Method, Request, StatusCode, Uri, Version};
use stockade_policy::{Action, CanonicalPath, Destination};
use stockade_store::Event;

use super::headers;
use crate::rejection::{Rejection, rule};

/// Leaves the request with one `Host`, a target in origin form and no headers of the guest's connection.
pub fn admit<B>(
    request: &mut Request<B>,
    destination: &Destination,
    is_tls: bool,
    is_host_port: bool,
) -> Result<CanonicalPath, Rejection> {
    if request.method() == Method::CONNECT {
        return Err(Rejection::refused(
            rule::CONNECT_METHOD,
            "a tunnel would carry traffic that policy cannot see",
        )
        .remedy("connect directly; no proxy setting is needed in the sandbox"));
    }
    if headers::has_other_transfer_coding(request.headers()) {
        return Err(bad_request("the only transfer coding understood is chunked"));
    }
    let host = match claimed_host(request) {
        // One service listens there, under whatever name the guest has for its loopback.
        Some(host) if is_host_port => host,
        _ => agreed_host(request, destination, is_tls)?,
    };
    let target = request
        .uri()
        .path_and_query()
        .cloned()
        .ok_or_else(|| bad_request("the request has no path"))?;
    let path = match target.as_str() {
        // `http://host?query`
        bare if bare.starts_with('?') => CanonicalPath::parse(&format!("/{bare}"))?,
        whole => CanonicalPath::parse(whole)?,
    };
    *request.uri_mut() = Uri::from(target);

    // Any other upgrade would turn the connection into a raw relay. An origin is free to ignore the offer, and so are we.
    let is_websocket = request.version() == Version::HTTP_11
        && request.method() == Method::GET
        && headers::is_websocket_upgrade(request.headers());
    let fields = request.headers_mut();
    headers::clean_request(fields);
    if is_websocket {
        headers::set_websocket_upgrade(fields);
    }
    fields.insert(HOST, host);
    Ok(path)
}

/// What an admitted request asks for.
pub fn action<B>(request: &Request<B>, path: &CanonicalPath) -> Action {
    let fields = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    Action::of(request.method().as_str(), path, fields)
}

/// Adds what rules judge beside the method and the path, so that the log can be replayed.
pub fn with_action(event: Event, action: &Action) -> Event {
    let overrides = Vec::from_iter(action.overrides.iter().map(String::as_str)).join(",");
    event
        .detail("protocol", action.websocket.then_some("websocket"))
        .detail("method_override", Some(overrides).filter(|list| !list.is_empty()))
        .detail("path_override", action.rewrites_path.then_some(true))
        .detail("git_service", action.git.map(|service| service.as_str()))
}

fn claimed_host<B>(request: &Request<B>) -> Option<HeaderValue> {
    let in_target = || HeaderValue::from_str(request.uri().authority()?.as_str()).ok();
    request.headers().get(HOST).cloned().or_else(in_target)
}

/// The host as the guest spelled it, since a signature may cover the spelling.
fn agreed_host<B>(
    request: &Request<B>,
    destination: &Destination,
    is_tls: bool,
) -> Result<HeaderValue, Rejection> {
    let in_target = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers().get_all(HOST).iter().map(HeaderValue::as_bytes);
    let mut agreed = None;
    for claim in in_headers.chain(in_target) {
        let text = String::from_utf8_lossy(claim);
        if Destination::parse(&text, destination.port).ok().as_ref() != Some(destination) {
            let reason =
                format!("the connection is to {destination}, but the request is for {text}");
            return Err(Rejection::refused(rule::HOST_MISMATCH, reason)
                .remedy("connect to the host that the request is for"));
        }
        agreed = Some(claim);
    }
    let default_port = if is_tls { 443 } else { 80 };
    let host = match agreed {
        Some(claim) => HeaderValue::from_bytes(claim),
        None if destination.port == default_port => {
            HeaderValue::try_from(destination.host.to_string())
        }
        None => HeaderValue::try_from(destination.to_string()),
    };
    host.map_err(|_| bad_request("the host is not valid"))
}

fn bad_request(reason: &str) -> Rejection {
    Rejection { status: StatusCode::BAD_REQUEST, ..Rejection::refused(rule::BAD_REQUEST, reason) }
}

#[cfg(test)]
mod tests {
    use http::header::UPGRADE;

    use super::*;

    fn admitted(
        method: &str,
        target: &str,
        fields: &[(&str, &str)],
    ) -> Result<Request<()>, String> {
        let mut request = Request::builder().method(method).uri(target).body(()).unwrap();
        *request.headers_mut() = headers::map(fields);
        let destination = Destination::parse("a.test", 443).unwrap();
        admit(&mut request, &destination, true, false)
            .map(|_| request)
            .map_err(|rejection| rejection.rule)
    }

    #[test]
    fn agreeing_spellings_are_kept() {
        for host in ["a.test", "A.Test.", "a.test:443"] {
            assert_eq!(admitted("GET", "/", &[("host", host)]).unwrap().headers()[HOST], host);
        }
        assert_eq!(admitted("GET", "/", &[]).unwrap().headers()[HOST], "a.test");
        let absolute = admitted("GET", "https://a.test/x?y", &[]).unwrap();
        assert_eq!(
            (absolute.uri().to_string().as_str(), &absolute.headers()[HOST]),
            ("/x?y", &"a.test".parse().unwrap())
        );
    }

    #[test]
    fn every_claim_must_agree() {
        let cases: [(&str, &[_]); 7] = [
            ("/", &[("host", "b.test")]),
            ("/", &[("host", "a.test:8443")]),
            ("/", &[("host", "")]),
            ("/", &[("host", "a.test"), ("host", "b.test")]),
            ("https://b.test/", &[("host", "a.test")]),
            ("https://a.test/", &[("host", "b.test")]),
            ("https://b.test@a.test/", &[]),
        ];
        for (target, fields) in cases {
            assert_eq!(
                admitted("GET", target, fields).unwrap_err(),
                rule::HOST_MISMATCH,
                "{target} {fields:?}"
            );
        }
    }

    #[test]
    fn only_websocket_may_take_over_the_connection() {
        assert_eq!(admitted("CONNECT", "a.test:443", &[]).unwrap_err(), rule::CONNECT_METHOD);
        assert!(
            !admitted("GET", "/", &[("upgrade", "h2c")]).unwrap().headers().contains_key(UPGRADE)
        );
        assert_eq!(
            admitted("GET", "/", &[("upgrade", "h2c, WebSocket")]).unwrap().headers()[UPGRADE],
            "websocket"
        );
    }
}
