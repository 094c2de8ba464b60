//! Refresh endpoints: the tokens that they issue stay on the host, and decoys in their requests are swapped back.

use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use hyper::body::Body as _;
use stockade_policy::{Refresh, SecretBinding};
use stockade_store::{Event, Kind, SecretValue, Verdict};

use super::attach::{Edit, as_text};
use super::exchange::unheld;
use super::other_credentials::{in_cleartext, other_credential, refuses_others};
use super::{Exchange, Stage};
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::secrets::decoy::Decoy;
use crate::secrets::token_body::TokenBody;
use crate::web::body::Body;

/// The only place where a real value goes into a body.
pub struct ChooseBodyCredentials;

impl Stage<Request<Body>> for ChooseBodyCredentials {
    fn is_on(exchange: &Exchange) -> bool {
        might_reach_endpoint(exchange)
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        if request.body().is_end_stream() {
            return Ok(());
        }
        let bytes = request
            .body_mut()
            .read_whole(limits::REFRESH_BODY_BYTES, &exchange.core().buffers)
            .await;
        let bytes = bytes.map_err(|error| unheld(error, "at a refresh endpoint"))?;
        *request.body_mut() = Body::whole(bytes.clone());
        let Some(mut body) = TokenBody::parse(&bytes) else {
            // Whose grant it holds cannot be told.
            let is_refused = !bytes.is_empty() && refuses_others(exchange);
            return if is_refused {
                Err(other_credential("a body that is neither JSON nor a form"))
            } else {
                Ok(())
            };
        };

        let policy = exchange.policy.clone();
        let endpoints = policy.refreshes_for(&exchange.permit);
        let mut fields = body.fields();
        fields.retain(|(name, _)| {
            GRANT_FIELDS.contains(name)
                || *name == CLIENT_SECRET
                || endpoints.iter().any(|(_, at)| issues(at, name))
        });
        // A client secret beside a decoy only names the application, and many are built into it.
        let has_decoy = fields.iter().any(|(_, value)| Decoy::parse(value).is_some());
        let other = fields.iter().find(|(name, value)| {
            Decoy::parse(value).is_none() && !(has_decoy && *name == CLIENT_SECRET)
        });
        if let Some((name, _)) = other.filter(|_| refuses_others(exchange)) {
            return Err(other_credential(&format!("the field {name}")));
        }
        if has_decoy && !exchange.connection.is_tls {
            return Err(in_cleartext());
        }

        let mut swapped = false;
        for (_, text) in fields {
            let Some(decoy) = Decoy::parse(text) else { continue };
            let Some(binding) = source_of(exchange, &endpoints, decoy)? else { continue };
            *text = as_text(&binding.name, &exchange.draw(&binding.name, decoy)?)?.to_owned();
            swapped = true;
        }
        exchange.edits.extend(swapped.then(|| Edit::Body(body.to_bytes())));
        Ok(())
    }
}

pub struct HoldTokens;

impl Stage<Response<Body>> for HoldTokens {
    fn is_on(exchange: &Exchange) -> bool {
        might_reach_endpoint(exchange)
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        if reply.body().is_end_stream() {
            return Ok(());
        }
        let unreadable = |cause: &dyn std::fmt::Display| {
            let reason =
                format!("the reply of a refresh endpoint cannot be searched for tokens: {cause}");
            Rejection::origin_fault(rule::REPLY_UNREADABLE, reason)
        };
        let bytes =
            reply.body_mut().read_whole(limits::REFRESH_BODY_BYTES, &exchange.core().buffers).await;
        let mut bytes = bytes.map_err(|error| unreadable(&error))?;
        let mut body = TokenBody::parse(&bytes);
        if body.is_none() && !bytes.is_empty() && reply.status().is_success() {
            return Err(unreadable(&"it is neither JSON nor a form"));
        }

        let endpoints = exchange.policy.refreshes_for(&exchange.permit);
        let mut held = Vec::new();
        for (name, text) in body.iter_mut().flat_map(TokenBody::fields) {
            let Some((binding, _)) = endpoints.iter().find(|(_, refresh)| issues(refresh, name))
            else {
                continue;
            };
            if text.len() > limits::TOKEN_BYTES {
                return Err(unreadable(&format_args!("its {name} is too long")));
            }
            let token = SecretValue::new(std::mem::take(text));
            *text = exchange.core().secrets.hold_token(&binding.name, token).to_string();
            held.push(name.to_owned());
        }
        if let Some(body) = body.filter(|_| !held.is_empty()) {
            bytes = body.to_bytes();
            exchange.note(
                Event::new(Kind::Secret, Verdict::Redact, rule::TOKEN_HELD).detail("fields", held),
            );
        }
        reply.headers_mut().insert(CONTENT_LENGTH, bytes.len().into());
        *reply.body_mut() = Body::whole(bytes);
        Ok(())
    }
}

/// True for any spelling of the path that an origin might take for the endpoint.
fn might_reach_endpoint(exchange: &Exchange) -> bool {
    exchange.is_bound && !exchange.policy.refreshes_for(&exchange.permit).is_empty()
}

/// The secret behind `decoy`, if the request is for exactly its endpoint. Any other path might store the body.
fn source_of<'a>(
    exchange: &Exchange,
    endpoints: &[(&'a SecretBinding, &Refresh)],
    decoy: Decoy,
) -> Result<Option<&'a SecretBinding>, Rejection> {
    let owner = match decoy {
        Decoy::Secret => None,
        Decoy::Token(id) => Some(exchange.core().secrets.owner_of(id)?),
    };
    let path = exchange.permit.path().path();
    let is_exact = |refresh: &Refresh| {
        let url = refresh.url.to_string();
        path.strip_suffix('/').unwrap_or(path) == url.find('/').map_or("", |at| &url[at..])
    };
    let mut exact =
        endpoints.iter().filter(|(_, refresh)| is_exact(refresh)).map(|(binding, _)| *binding);
    Ok(exact.find(|binding| owner.as_ref().is_none_or(|owner| *owner == binding.name)))
}

fn issues(refresh: &Refresh, field: &str) -> bool {
    refresh.fields.iter().any(|name| name == field)
}

/// The fields of a token request that say whose account it is for.
const GRANT_FIELDS: &[&str] = &[
    "api_key",
    "apikey",
    "assertion",
    "client_assertion",
    "code",
    "device_code",
    "password",
    "refresh_token",
    "subject_token",
];
const CLIENT_SECRET: &str = "client_secret";
