//! Holds a request to the scope: its tier, the URL rules, the hours and the rates.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, REFERER};
use http::{HeaderName, Method, Request, Response};
use hyper::body::Body as _;
use stockade_guard::shapes::Api;
use stockade_policy::{Scope, ScopeRequest, Tier};

use super::{Exchange, Stage};
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::secrets::places;
use crate::web::body::Body;
use crate::web::headers;

/// A site names its own headers, so for a visit host a word in the name is enough.
const CREDENTIAL_WORDS: [&str; 10] =
    ["auth", "cookie", "credential", "csrf", "jwt", "key", "passw", "secret", "session", "token"];

/// Sets `exchange.quotas` for a host in one of the tiers.
pub struct CheckScope;

impl Stage<Request<Body>> for CheckScope {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.policy.scope().is_some() && !exchange.is_host_port
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let (policy, destination) = (exchange.policy.clone(), &exchange.connection.destination);
        let Some(scope) = policy.scope() else { return Ok(()) };
        let Some(tier) = scope.tier(destination) else {
            return check_model_host(exchange, scope, request);
        };
        if tier == Tier::Visit {
            remove_credentials(request)?;
        }
        let unread = ScopeRequest {
            destination,
            method: exchange.method.as_str(),
            target: exchange.permit.path(),
            headers: &headers::pairs(request.headers()),
            body: None,
        };
        let body = match request.body().is_end_stream() {
            true => Some(Bytes::new()),
            false if tier == Tier::Visit || scope.reads_body(&unread) => {
                small_body(exchange, request).await
            }
            false => None,
        };
        let admission = scope.admit(&ScopeRequest { body: body.as_deref(), ..unread })?;
        // So that no later stage spends time, or a model's, on a request that could not go.
        exchange.core().pacer.check(&admission.quotas)?;
        exchange.quotas = Some(admission.quotas);
        Ok(())
    }
}

/// Comes after every stage that waits, so that requests cannot pile up and then leave at once.
pub struct TakeTurn;

impl Stage<Request<Body>> for TakeTurn {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.quotas.is_some()
    }

    async fn apply(exchange: &mut Exchange, _: &mut Request<Body>) -> Result<(), Rejection> {
        exchange.core().control.until_running().await;
        let quotas = exchange.quotas.clone().unwrap_or_default();
        exchange.turn = Some(exchange.core().pacer.take(&quotas)?);
        Ok(())
    }
}

/// For a request that a pause overtook while it was put on record.
pub struct RetakeTurn;

impl Stage<Request<Body>> for RetakeTurn {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.quotas.is_some() && exchange.core().control.is_paused()
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        exchange.turn = None;
        TakeTurn::apply(exchange, request).await
    }
}

pub struct EndTurn;

impl Stage<Response<Body>> for EndTurn {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.turn.is_some()
    }

    async fn apply(exchange: &mut Exchange, _: &mut Response<Body>) -> Result<(), Rejection> {
        exchange.turn = None;
        Ok(())
    }
}

/// Whether no origin could take the path for another.
pub(super) fn is_plain(path: &str) -> bool {
    !path.contains([';', '\\']) && !path.contains("..") && !path.to_lowercase().contains("%2e")
}

/// An agent needs its model, so a host that policy names outside the tiers gets such calls only.
fn check_model_host(
    exchange: &Exchange,
    scope: &Scope,
    request: &Request<Body>,
) -> Result<(), Rejection> {
    let (destination, path) = (&exchange.connection.destination, exchange.permit.path().path());
    let is_call = match exchange.method {
        _ if headers::is_websocket_upgrade(request.headers()) => Api::of_websocket(path).is_some(),
        Method::POST => Api::suggested_by_path(path).is_some() || path.contains("/responses/"),
        Method::GET => path.ends_with("/models") || path.contains("/v1/responses/"),
        _ => false,
    };
    let is_refresh = || !exchange.policy.refreshes_for(&exchange.permit).is_empty();
    let action = exchange.permit.action();
    let is_as_written = is_plain(path) && action.overrides.is_empty() && !action.rewrites_path;
    if !scope.is_model_host(destination) || (is_as_written && (is_call || is_refresh())) {
        return Ok(());
    }
    let reason =
        format!("{destination} is outside the scope, and gets only calls to a model's API");
    Err(Rejection::refused(rule::SCOPE_OUTSIDE, reason)
        .remedy("work on what is in scope; nothing widens it after launch"))
}

/// Clients add cookies and logins unasked, so those are dropped. One in the URL was put there.
fn remove_credentials(request: &mut Request<Body>) -> Result<(), Rejection> {
    let has_credential = |url: &str| {
        let mut parameters = places::parameters(url.split_once('?').unwrap_or_default().1);
        parameters.any(|(name, value)| places::is_credential_parameter(&name, &value))
    };
    let is_credential = |name: &&HeaderName| {
        places::may_hold_credential(name)
            || CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word))
            || (*name == REFERER && has_credential(headers::text(request.headers(), name)))
    };
    let names: Vec<_> = request.headers().keys().filter(is_credential).cloned().collect();
    for name in names {
        request.headers_mut().remove(name);
    }
    if request.uri().path_and_query().is_some_and(|target| has_credential(target.as_str())) {
        let reason = "this host may only be read, and the query holds a credential";
        return Err(Rejection::refused(rule::SCOPE_VISIT, reason).remedy("leave it out"));
    }
    Ok(())
}

/// `None` if it is too large or is compressed, and then the scope refuses the request.
async fn small_body(exchange: &Exchange, request: &mut Request<Body>) -> Option<Bytes> {
    if request.headers().contains_key(CONTENT_ENCODING) {
        return None;
    }
    let reading = request.body_mut().read_whole(limits::SMALL_BODY_BYTES, &exchange.core().buffers);
    let bytes = reading.await.ok()?;
    *request.body_mut() = Body::whole(bytes.clone());
    Some(bytes)
}
