//! Who is asking.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;

use crate::jobs::TERMINAL_ROUTE;
use crate::keys::OPERATOR;
use crate::peers::Peer;
use crate::rate::MAX_UNDER_WAY;
use crate::shares::on_threads;
use crate::{ApiError, App};

pub const KEY_HEADER: &str = "x-api-key";
/// How long an open stream can outlast its key.
const RECHECK: Duration = Duration::from_secs(1);

/// The owner of the request's key.
#[derive(Debug, Clone)]
pub struct Caller {
    pub owner: String,
    pub is_operator: bool,
}

/// A caller with the operator's key.
pub struct Operator(pub Caller);

/// The key that the request came with.
#[derive(Clone)]
pub struct KeyId(pub String);

impl Caller {
    pub fn new(owner: &str) -> Self {
        Self { owner: owner.into(), is_operator: owner == OPERATOR }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.get().cloned().ok_or_else(no_key)
    }
}

impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match Caller::from_request_parts(parts, state).await? {
            caller if caller.is_operator => Ok(Self(caller)),
            _ => Err(ApiError::forbidden("this needs the operator's key").code("operator_only")),
        }
    }
}

/// Middleware: lets through only requests with a good key, within their owner's rate.
pub async fn require_key(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let (caller, key) = match admit(&app, &request) {
        Ok(admitted) => admitted,
        Err(error) => return error.into_response(),
    };
    let Some(place) = app.requests.try_take(&caller.owner) else {
        let message = format!("{MAX_UNDER_WAY} of your requests are under way. Let some end");
        return ApiError::too_many(message).code("rate_limited").retry_after(1).into_response();
    };
    request.extensions_mut().insert(caller.clone());
    request.extensions_mut().insert(key.clone());
    let mut response = on_threads(app.threads.of(&caller.owner), next.run(request)).await;
    response.extensions_mut().insert(caller);
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        return response;
    }
    let end = async move {
        revoked(app, key).await;
        drop(place);
    };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(end)))
}

/// Resolves once the key no longer works.
pub async fn revoked(app: App, KeyId(id): KeyId) {
    while app.keys.is_active(&id) {
        tokio::time::sleep(RECHECK).await;
    }
}

/// `X-API-Key` comes first, which leaves `Authorization` free for a server behind a port.
pub fn presented_key(headers: &HeaderMap) -> Option<&str> {
    let own = headers.get(KEY_HEADER).and_then(|value| value.to_str().ok());
    own.or_else(|| bearer(headers)).map(str::trim).filter(|key| !key.is_empty())
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Declaw's scan client sets no header, but sends the login in its URL.
/// No other route takes one, since a browser would send it unasked.
fn scan_password(request: &Request) -> Option<String> {
    let is_scan = ["/api/v1/scan", "/health"].contains(&request.uri().path());
    let login = request.headers().get(header::AUTHORIZATION).filter(|_| is_scan)?;
    let encoded = login.to_str().ok()?.strip_prefix("Basic ")?;
    let login = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    Some(login.split_once(':')?.1.into())
}

/// Only for the console's terminal: a port's route would pass the header on to the guest.
fn socket_key(request: &Request) -> Option<String> {
    let route = request.extensions().get::<MatchedPath>()?;
    stockade_web::socket_token(request.headers()).filter(|_| route.as_str() == TERMINAL_ROUTE)
}

fn admit(app: &App, request: &Request) -> Result<(Caller, KeyId), ApiError> {
    let presented = presented_key(request.headers()).map(String::from);
    let presented = presented.or_else(|| scan_password(request)).or_else(|| socket_key(request));
    let key = app.keys.check(&presented.ok_or_else(no_key)?)?;
    let may_try = |peer: &Peer| peer.may_try(key.as_ref().map(|key| &*key.key_id), Instant::now());
    if !request.extensions().get().is_none_or(may_try) {
        return Err(too_many_guesses(app));
    }
    let key = key.ok_or_else(|| {
        ApiError::unauthorized(
            "the API key is unknown or revoked. The operator makes one with `stockade key create`",
        )
    })?;
    if !app.rates.admit(&key.owner_id, Instant::now()) {
        let rate = app.quotas.requests_per_second;
        let message = format!("more than {rate} requests a second. Slow down, or raise --rate");
        return Err(ApiError::too_many(message).code("rate_limited").retry_after(1));
    }
    Ok((Caller::new(&key.owner_id), KeyId(key.key_id)))
}

fn too_many_guesses(app: &App) -> ApiError {
    let most = app.peers.wrong_keys_a_minute;
    let message = format!(
        "your address has sent over {most} wrong keys a minute. Wait, or raise --max-wrong-keys"
    );
    ApiError::too_many(message).code("rate_limited").retry_after(60u32.div_ceil(most))
}

fn no_key() -> ApiError {
    ApiError::unauthorized("send an API key, as `Authorization: Bearer KEY` or `X-API-Key: KEY`")
}
