//! Puts the chosen real values into a request that is on record.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Uri};
use stockade_store::SecretValue;

use super::{Exchange, Stage};
use crate::rejection::{Rejection, rule};
use crate::secrets::places;
use crate::sigv4::{self, SigningKey};
use crate::web::body::Body;

pub enum Edit {
    Header(HeaderName, HeaderValue),
    Parameter(String, SecretValue),
    Body(Bytes),
    Sign(Signature),
}

pub struct Signature {
    pub name: String,
    pub access_key_id: SecretValue,
    pub secret_access_key: SecretValue,
    pub session_token: Option<SecretValue>,
    pub region: Option<String>,
    pub service: Option<String>,
    pub payload_hash: String,
}

pub struct Attach;

impl Stage<Request<Body>> for Attach {
    fn is_on(exchange: &Exchange) -> bool {
        !exchange.edits.is_empty()
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let (mut parts, mut body) = std::mem::take(request).into_parts();
        // A signature covers the other edits.
        exchange.edits.sort_by_key(|edit| matches!(edit, Edit::Sign(_)));
        let outcome =
            exchange.edits.drain(..).try_for_each(|edit| edit.apply(&mut parts, &mut body));
        *request = Request::from_parts(parts, body);
        outcome
    }
}

impl Edit {
    fn apply(self, parts: &mut Parts, body: &mut Body) -> Result<(), Rejection> {
        match self {
            Self::Header(name, value) => _ = parts.headers.insert(name, value),
            Self::Parameter(name, value) => {
                let target = parts.uri.path_and_query().map_or("/", |target| target.as_str());
                let target =
                    Bytes::from_owner(places::with_parameter(target, &name, value.expose()));
                parts.uri =
                    Uri::from_maybe_shared(target).map_err(|error| unusable("a secret", error))?;
            }
            Self::Body(bytes) => {
                parts.headers.insert(CONTENT_LENGTH, bytes.len().into());
                *body = Body::whole(bytes);
            }
            Self::Sign(signature) => signature.apply(parts)?,
        }
        Ok(())
    }
}

impl Signature {
    fn apply(&self, parts: &mut Parts) -> Result<(), Rejection> {
        let key = SigningKey {
            access_key_id: as_text(&self.name, &self.access_key_id)?,
            secret_access_key: self.secret_access_key.expose(),
            session_token: self
                .session_token
                .as_ref()
                .map(|token| as_text(&self.name, token))
                .transpose()?,
            region: self.region.as_deref(),
            service: self.service.as_deref(),
        };
        let host = parts
            .headers
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default()
            .to_owned();
        sigv4::sign(parts, &host, &self.payload_hash, &key, SystemTime::now())
            .map_err(|error| unusable(&self.name, error))
    }
}

pub fn as_text<'a>(name: &str, value: &'a SecretValue) -> Result<&'a str, Rejection> {
    str::from_utf8(value.expose()).map_err(|_| unusable(name, "it is not text"))
}

pub fn unusable(name: &str, cause: impl std::fmt::Display) -> Rejection {
    Rejection::refused(rule::SECRET_UNUSABLE, format!("{name} cannot be attached: {cause}"))
}
