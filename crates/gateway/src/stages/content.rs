//! Reads a request's body whole where it must or cheaply can, and tells whether it is for a model.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Method, Request};
use hyper::body::Body as _;
use stockade_guard::body::media_type;
use stockade_guard::shapes::Api;
use stockade_guard::{DecodeError, Decoder};
use stockade_policy::{Direction, ProviderTools};

use super::decode::{decoded, forget_encoding};
use super::exchange::unheld;
use super::held::Content;
use super::{Exchange, Stage};
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::secrets::decoy::Credential;
use crate::web::body::{Body, ReadError};
use crate::web::{expect, headers};

/// Sets `exchange.model`, and `exchange.content` if the body is held.
pub struct ReadRequest;

impl Stage<Request<Body>> for ReadRequest {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.inspects(true)
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let path = exchange.permit.path().path().to_owned();
        let is_post = request.method() == Method::POST;
        exchange.model = match headers::is_websocket_upgrade(request.headers()) {
            true => Api::of_websocket(&path),
            // A stored reply is fetched with no body.
            false if !is_post => path.contains("/v1/responses/").then_some(Api::OpenAiResponses),
            false => Api::of_path(&path),
        };
        if request.body().is_end_stream() || !should_hold(exchange, request) {
            return Ok(());
        }
        let core = exchange.core().clone();
        let sent = request.body_mut().read_whole(limits::WHOLE_BODY_BYTES, &core.buffers).await;
        let sent = sent.map_err(|error| unheld(error, "to be inspected"))?;
        *request.body_mut() = Body::whole(sent.clone());
        let bytes = match uncompressed(exchange, request.headers(), sent).await {
            Ok(bytes) => bytes,
            Err(rejection) if exchange.must_inspect() => return Err(rejection),
            Err(_) => {
                exchange.is_unreadable = true;
                return Ok(());
            }
        };
        let content_type = headers::text(request.headers(), &CONTENT_TYPE).to_owned();
        let size = Content::effort_to_parse(&bytes);
        let read = move || {
            Content::new(bytes, content_type, |json| {
                Api::of_request(&path, json).filter(|_| is_post)
            })
        };
        let (content, api) = core.scanning.run(size, read).await?;
        (exchange.content, exchange.model) = (Some(content), api);
        Ok(())
    }
}

impl Exchange {
    /// Makes `content` the request's body, uncompressed.
    pub(super) fn replace_body(
        &mut self,
        request: &mut Request<Body>,
        content: Content,
    ) -> Result<(), Rejection> {
        let (fields, bytes) = (request.headers_mut(), content.bytes());
        check_unsigned(fields)?;
        forget_encoding(fields);
        fields.insert(CONTENT_LENGTH, bytes.len().into());
        *request.body_mut() = Body::whole(bytes.clone());
        self.content = Some(content);
        Ok(())
    }

    /// Whether a body that cannot be read must be refused.
    pub(super) fn must_inspect(&self) -> bool {
        self.treatment().enforces()
            || self.enforces_on_other_requests()
            || (self.model.is_some() && self.policy.screening.enforces(self.bound()))
            || self.transformations(Direction::Outbound).next().is_some()
            || (self.model.is_some() && self.policy.redact.provider_tools == ProviderTools::Refuse)
    }
}

/// A signature that the gateway makes comes after every edit. One that the guest made would break.
pub(super) fn check_unsigned(fields: &HeaderMap) -> Result<(), Rejection> {
    let login = headers::text(fields, &AUTHORIZATION);
    let is_own =
        login.starts_with("AWS4-") && Credential::read(login.as_bytes()) == Credential::Other;
    // Such a body states its lengths and its checksum inside itself.
    if is_own || headers::lists(fields, &CONTENT_ENCODING, "aws-chunked") {
        let reason = "policy rewrites this request, which would break its signature";
        return Err(Rejection::refused(rule::SIGNED_REQUEST, reason)
            .remedy("broker the key with inject = \"sigv4\", and send the body in one piece"));
    }
    Ok(())
}

/// `None` if the body is not compressed.
pub(super) fn decoder(fields: &HeaderMap) -> Result<Option<Decoder>, Rejection> {
    // `aws-chunked` only adds lines between the bytes.
    let names = headers::items(fields, &CONTENT_ENCODING).filter(|name| *name != b"aws-chunked");
    let names: Vec<_> = names.map(String::from_utf8_lossy).collect();
    Decoder::for_encoding(&names.join(",")).map_err(|error| unreadable(&error))
}

pub(super) fn unreadable(cause: &dyn std::fmt::Display) -> Rejection {
    Rejection::refused(rule::BODY_UNREADABLE, format!("the body must be inspected: {cause}"))
        .remedy("send it uncompressed")
}

/// A small body is held so that a refusal comes before the origin has heard of the request.
fn should_hold(exchange: &Exchange, request: &Request<Body>) -> bool {
    let media = media_type(headers::text(request.headers(), &CONTENT_TYPE));
    let length = request.body().size_hint().exact();
    let fits = |limit: usize| length.is_some_and(|length| length <= limit as u64);
    let signs = [
        media == "application/json",
        fits(limits::WHOLE_BODY_BYTES),
        Api::suggested_by_path(exchange.permit.path().path()).is_some(),
    ];
    let may_be_model =
        request.method() == Method::POST && signs.into_iter().filter(|sign| *sign).count() >= 2;
    let is_rewritten = exchange.treatment().rewrites()
        || exchange.enforces_on_other_requests()
        || exchange.transformations(Direction::Outbound).next().is_some();
    let only_streams =
        media.starts_with("application/grpc") || media.starts_with("application/x-git-");
    exchange.model.is_some()
        || may_be_model
        || (is_rewritten && !only_streams)
        || (fits(limits::SMALL_BODY_BYTES) && !expect::expects_continue(request.headers()))
}

pub(super) async fn uncompressed(
    exchange: &Exchange,
    fields: &HeaderMap,
    sent: Bytes,
) -> Result<Bytes, Rejection> {
    let Some(decoder) = decoder(fields)? else { return Ok(sent) };
    let mut body = decoded(exchange, Body::whole(sent), decoder);
    let bytes = body.read_whole(limits::WHOLE_BODY_BYTES, &exchange.core().buffers).await;
    bytes.map_err(|error| match error {
        ReadError::Broken(cause) if cause.is::<DecodeError>() => unreadable(&cause),
        other => unheld(other, "and decoded to be inspected"),
    })
}
