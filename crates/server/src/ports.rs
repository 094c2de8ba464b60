//! Passes requests to servers inside a sandbox.
//!
//! Their replies are hostile, and arrive on the API's own origin.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{StatusCode, Version};
use axum::response::Response;
use axum::routing::any;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;

use crate::auth::{self, KEY_HEADER, KeyId};
use crate::extract::Path;
use crate::{ApiError, App, Caller};

const ROUTE: &str = "/sandboxes/{id}/ports/{port}";
/// Where Declaw's guest agent listens. Its clients expect a refusal.
const RESERVED_PORT: u16 = 49983;
/// For the head of a reply.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_HEAD_BYTES: usize = 128 << 10;
/// Without `allow-same-origin` a page has an origin of its own, and no access to this one's.
const OWN_ORIGIN: &str =
    "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads";
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// A browser would apply each of these to the whole origin or host.
const ORIGIN_WIDE: [&str; 12] = [
    "accept-ch",
    "alt-svc",
    "clear-site-data",
    "nel",
    "origin-agent-cluster",
    "report-to",
    "service-worker-allowed",
    "set-cookie",
    "set-cookie2",
    "set-login",
    "strict-transport-security",
    "use-as-dictionary",
];

#[derive(Deserialize)]
struct Target {
    id: String,
    port: u16,
}

/// OpenAPI cannot describe them.
pub fn routes() -> OpenApiRouter<App> {
    ["", "/", "/{*rest}"].into_iter().fold(OpenApiRouter::new(), |router, rest| {
        router.route(&format!("{ROUTE}{rest}"), any(pass))
    })
}

pub fn is_for_port(request: &Request) -> bool {
    request.extensions().get::<MatchedPath>().is_some_and(|route| route.as_str().starts_with(ROUTE))
}

async fn pass(
    State(app): State<App>,
    caller: Caller,
    Extension(key): Extension<KeyId>,
    Path(Target { id, port }): Path<Target>,
    mut request: Request,
) -> Result<Response, ApiError> {
    if !app.sandbox(&caller, &id)?.terms.allow_public_traffic {
        return Err(ApiError::forbidden(
            "this sandbox was created with allow_public_traffic false",
        ));
    }
    if port == RESERVED_PORT {
        return Err(ApiError::forbidden(format!("port {port} is reserved. Serve on another")));
    }
    let served = app.awake_sandbox(&caller, &id).await?;
    let prefix = format!("/sandboxes/{id}/ports/{port}");
    let outside = hyper::upgrade::on(&mut request);
    readdress(&mut request, port, &prefix)?;

    let failed = |cause: &dyn std::fmt::Display| {
        served
            .explain(ApiError::bad_gateway(format!("port {port} of {id} does not answer: {cause}")))
    };
    let stream = served.handle.connect("api.port", port).await.map_err(|cause| failed(&cause))?;
    let client = hyper::client::conn::http1::Builder::new().max_buf_size(MAX_HEAD_BYTES).clone();
    let (mut sender, connection) =
        client.handshake(TokioIo::new(stream)).await.map_err(|cause| failed(&cause))?;
    tokio::spawn(connection.with_upgrades());
    let reply = tokio::time::timeout(PATIENCE, sender.send_request(request)).await;
    let mut reply = reply.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))?;

    let switches = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches {
        tokio::spawn(splice(app, key, [outside, hyper::upgrade::on(&mut reply)]));
    }
    strip_hop_by_hop(reply.headers_mut(), switches);
    confine(reply.headers_mut(), &prefix);
    *reply.version_mut() = Version::HTTP_11;
    Ok(reply.map(Body::new))
}

/// The guest must never see the key, nor a cookie of this origin.
fn readdress(request: &mut Request, port: u16, prefix: &str) -> Result<(), ApiError> {
    let rest = request.uri().path().splitn(6, '/').nth(5).unwrap_or_default();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("/{rest}{query}").parse().map_err(ApiError::bad_request)?;
    *request.version_mut() = Version::HTTP_11;

    let headers = request.headers_mut();
    let key = auth::presented_key(headers).unwrap_or_default().to_owned();
    let holds_key = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).contains(&key);
    if headers.get_all(header::AUTHORIZATION).iter().any(holds_key) {
        headers.remove(header::AUTHORIZATION);
    }
    headers.remove(KEY_HEADER);
    headers.remove(header::COOKIE);
    let upgrades = headers.contains_key(header::UPGRADE);
    strip_hop_by_hop(headers, upgrades);
    // Development servers refuse any other name.
    for (name, value) in [("host", &*format!("localhost:{port}")), ("x-forwarded-prefix", prefix)] {
        headers.insert(name, value.parse().map_err(ApiError::bad_request)?);
    }
    Ok(())
}

fn strip_hop_by_hop(headers: &mut HeaderMap, keeps_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).cloned().filter(|_| keeps_upgrade);
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(HeaderValue::to_str);
    let listed = listed.flat_map(|names| names.split(',')).flat_map(|name| name.trim().parse());
    let listed: Vec<HeaderName> = listed.collect();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

fn confine(headers: &mut HeaderMap, prefix: &str) {
    for name in ORIGIN_WIDE {
        headers.remove(name);
    }
    // A browser obeys every policy that it is sent, so the guest's own cannot loosen this one.
    headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(OWN_ORIGIN));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

    // A client would follow a redirect with its key, to a route of the API or to another host.
    let location = headers.remove(header::LOCATION);
    let inside = location.as_ref().and_then(|to| redirect(to.to_str().ok()?, prefix));
    match (inside.and_then(|to| to.parse().ok()), location) {
        (Some(inside), _) => headers.insert(header::LOCATION, inside),
        (None, Some(outside)) => headers.insert("x-stockade-location", outside),
        (None, None) => None,
    };
    headers.remove(header::REFRESH);
}

/// `None` if it might lead away from this port.
pub(crate) fn redirect(location: &str, prefix: &str) -> Option<String> {
    let own = format!("http://localhost:{}/", prefix.rsplit('/').next()?);
    let location = location.strip_prefix(&own).map_or(location.into(), |rest| format!("/{rest}"));
    let path = location.split(['?', '#']).next()?.to_ascii_lowercase().replace("%2e", ".");
    let has_scheme = path.split('/').next()?.contains(':');
    let is_odd = path.starts_with("//") || path.contains(['\\', '\t', ' ']);
    if has_scheme || is_odd || path.split('/').any(|segment| segment == "..") {
        return None;
    }
    let needs_prefix = path.starts_with('/') && !location.starts_with(&format!("{prefix}/"));
    Some(if needs_prefix { format!("{prefix}{location}") } else { location })
}

async fn splice(app: App, key: KeyId, [outside, inside]: [OnUpgrade; 2]) {
    let (Ok(outside), Ok(inside)) = tokio::join!(outside, inside) else { return };
    let (mut outside, mut inside) = (TokioIo::new(outside), TokioIo::new(inside));
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut outside, &mut inside) => {}
        () = auth::revoked(app, key) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_behind_its_port_or_is_not_followed() {
        let to = |location| redirect(location, "/s/ports/80");
        for same in
            ["/login?a=../b", "http://localhost:80/login?a=../b", "/s/ports/80/login?a=../b"]
        {
            assert_eq!(to(same).unwrap(), "/s/ports/80/login?a=../b");
        }
        assert_eq!(to("next/page").unwrap(), "next/page");
        for away in
            ["../../x", "/a/%2E./x", "//other.test/", "https://other.test/", "/\\other.test"]
        {
            assert_eq!(to(away), None, "{away}");
        }
    }
}
