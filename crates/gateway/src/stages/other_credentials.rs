//! Keeps other people's credentials away from a bound host, where they would open an account to upload to.

use http::header::{COOKIE, SEC_WEBSOCKET_PROTOCOL, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use stockade_policy::{Injection, OtherCredentials};

use super::{Exchange, Stage};
use crate::rejection::{Rejection, rule};
use crate::secrets::decoy::{Credential, DECOYS, Decoy};
use crate::secrets::places;
use crate::web::body::Body;
use crate::web::headers;

pub struct ScreenCredentials;

impl Stage<Request<Body>> for ScreenCredentials {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.is_bound
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        if ["TRACE", "TRACK"]
            .iter()
            .any(|method| request.method().as_str().eq_ignore_ascii_case(method))
        {
            return Err(Rejection::refused(
                rule::SECRET_TRACE,
                "this method asks the origin to echo the request's key",
            ));
        }
        let Survey { has_decoy, other } = survey(exchange, request);
        if has_decoy && !exchange.connection.is_tls {
            return Err(in_cleartext());
        }
        if refuses_others(exchange) {
            if let Some(place) = other {
                return Err(other_credential(&place));
            }
            exchange.cookies_dropped = drop_foreign_cookies(exchange, request.headers_mut());
        }
        Ok(())
    }
}

/// Notes which cookies a bound host sets, so that those can go back to it.
pub struct RememberCookies;

impl Stage<Response<Body>> for RememberCookies {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.is_bound
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        for pair in reply
            .headers()
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|value| cookie_items(value).next())
        {
            exchange.core().secrets.remember_cookie(pair);
        }
        Ok(())
    }
}

pub(super) fn refuses_others(exchange: &Exchange) -> bool {
    exchange.bindings().any(|binding| binding.other_credentials == OtherCredentials::Refuse)
}

pub(super) fn in_cleartext() -> Rejection {
    Rejection::refused(rule::SECRET_CLEARTEXT, "a secret is attached only over TLS")
        .remedy("use https://")
}

pub(super) fn other_credential(place: &str) -> Rejection {
    let reason = format!(
        "this host has a brokered key, and the request has some other credential in {place}"
    );
    Rejection::refused(rule::OTHER_CREDENTIAL, reason)
        .remedy("send the decoy from the secret's variable, or set other_credentials = \"allow\" on the secret")
}

#[derive(Default)]
struct Survey {
    has_decoy: bool,
    /// Where some other credential is.
    other: Option<String>,
}

fn survey(exchange: &Exchange, request: &Request<Body>) -> Survey {
    let injects = |test: &dyn Fn(&Injection) -> bool| {
        exchange.bindings().any(|binding| test(&binding.inject))
    };
    let is_watched = |name: &HeaderName| {
        places::may_hold_credential(name)
            || injects(&|how| matches!(how, Injection::Header { header } if name == &**header))
    };
    let mut survey = Survey::default();
    for (name, value) in request.headers().iter().filter(|(name, _)| is_watched(name)) {
        match Credential::read(value.as_bytes()) {
            Credential::Nothing => {}
            Credential::Decoy(..) | Credential::SignedWithDecoy => survey.has_decoy = true,
            Credential::UserOnly(_) if injects(&|how| matches!(how, Injection::Basic { .. })) => {}
            Credential::UserOnly(_) | Credential::Other => {
                survey.other = Some(format!("the header {name}"))
            }
        }
    }
    for (name, value) in places::parameters(request.uri().query().unwrap_or_default()) {
        let is_injected =
            injects(&|how| matches!(how, Injection::Query { param } if *param == name));
        if (is_injected && !value.is_empty()) || places::is_credential_parameter(&name, &value) {
            match Decoy::parse(&value) {
                Some(_) => survey.has_decoy = true,
                None => survey.other = Some(format!("the query parameter {name}")),
            }
        }
    }
    // Browsers cannot set headers on a WebSocket, so some services take a key as a subprotocol.
    let mut protocols =
        headers::items(request.headers(), &SEC_WEBSOCKET_PROTOCOL).map(String::from_utf8_lossy);
    if protocols.any(|item| {
        (item.contains("api-key.") || item.contains("bearer."))
            && !DECOYS.iter().any(|decoy| item.ends_with(decoy))
    }) {
        survey.other = Some(format!("the header {SEC_WEBSOCKET_PROTOCOL}"));
    }
    survey
}

/// A cookie may be a login, but clients also keep harmless ones from earlier runs. So these are dropped, not refused.
fn drop_foreign_cookies(exchange: &Exchange, fields: &mut HeaderMap) -> usize {
    let cookies = fields.get_all(COOKIE).iter().flat_map(cookie_items);
    let (kept, dropped): (Vec<_>, Vec<_>) =
        cookies.partition(|pair| exchange.core().secrets.was_cookie_issued(pair));
    let dropped = dropped.len();
    if dropped > 0 {
        match HeaderValue::from_bytes(&kept.join(&b"; "[..])) {
            Ok(value) if !value.is_empty() => fields.insert(COOKIE, value),
            _ => fields.remove(COOKIE),
        };
    }
    dropped
}

fn cookie_items(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value
        .as_bytes()
        .split(|byte| *byte == b';')
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}
