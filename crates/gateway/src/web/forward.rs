//! One request, from the guest to the origin and back.

use std::sync::Arc;

use http::{Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use stockade_guard::DecodeError;
use stockade_policy::{Action, ConnectPermit};
use stockade_store::{Event, Kind, Verdict};

use super::admit::{action, admit, with_action};
use super::body::Body;
use super::{headers, refusal, upgrade};
use crate::connection::Connection;
use crate::engaged::{self, Watch};
use crate::record::At;
use crate::rejection::{Rejection, rule};
use crate::stages::{self, Exchange};
use crate::upstream::UpstreamError;

pub async fn forward(
    connection: Arc<Connection>,
    permit: &ConnectPermit,
    mut request: Request<Body>,
) -> Response<Body> {
    connection.core.control.until_running().await;
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut asked = Action::default();
    let rejection = match exchange(&connection, permit, &mut request, &mut asked).await {
        Ok(reply) => return reply,
        Err(rejection) => rejection,
    };
    let event =
        rejection.event(Kind::Http).at(&connection.destination).method(method).path(uri.path());
    if rejection.concerns_a_secret() {
        // Flagged, so that the summary counts the refusal once.
        connection.core.recorder.note(Event {
            kind: Kind::Secret,
            verdict: Verdict::Flag,
            ..event.clone()
        });
    }
    // The request is turned away whether or not that can be recorded.
    let _ = connection.core.recorder.record(with_action(event, &asked)).await;
    refusal::reply(&connection, rejection, request)
}

async fn exchange(
    connection: &Arc<Connection>,
    permit: &ConnectPermit,
    request: &mut Request<Body>,
    asked: &mut Action,
) -> Result<Response<Body>, Rejection> {
    let core = &connection.core;
    let path = admit(request, &connection.destination, connection.is_tls, permit.is_host_port())?;
    if engaged::is_internal(connection) {
        return engaged::answer(connection, &path, request).await;
    }
    *asked = action(request, &path);
    let mut exchange = Exchange::begin(connection, permit, request.method(), asked, &path)?;
    let guest_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let guest_upgrade = guest_upgrade.filter(|_| headers::is_websocket_upgrade(request.headers()));

    stages::outbound(&mut exchange, request).await.map_err(|cause| exchange.blame(cause))?;
    let mut watch = Watch::begin(connection, request.method(), &path, exchange.has_brokered_key());
    let sent = core.upstream.send(permit, connection.is_tls, request, &core.buffers).await;
    if let (Err(cause), Some(watch)) = (&sent, watch.take_if(|_| sent.is_err())) {
        watch.failed(cause);
    }
    let (reply, in_use) = sent.map_err(|cause| exchange.blame(cause.into()))?;
    let mut reply = reply.map(Body::Incoming);

    let upgrades = match (reply.status(), guest_upgrade) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(guest))
            if headers::is_websocket_upgrade(reply.headers()) =>
        {
            Some((guest, hyper::upgrade::on(&mut reply)))
        }
        (status, _) if status.is_informational() => {
            return Err(Rejection::origin_fault(
                rule::ORIGIN_FAILED,
                "the origin switched protocols unasked",
            ));
        }
        _ => None,
    };
    if headers::has_other_transfer_coding(reply.headers()) {
        return Err(Rejection::origin_fault(
            rule::REPLY_UNREADABLE,
            "the reply has an unknown transfer encoding",
        ));
    }
    headers::clean_reply(reply.headers_mut());
    // hyper picks the guest's version itself, but would follow an origin down to HTTP/1.0.
    *reply.version_mut() = Version::HTTP_11;
    stages::inbound(&mut exchange, &mut reply).await.map_err(|cause| exchange.blame(cause))?;
    if let Some(watch) = watch {
        watch.replied(&mut reply);
    }

    if let Some((guest, origin)) = upgrades {
        headers::set_websocket_upgrade(reply.headers_mut());
        upgrade::start(exchange, guest, origin);
        return Ok(reply.map(|_| Body::Empty));
    }
    Ok(reply.map(|body| {
        body.watched(move |failure| {
            let _held_until_the_body_ends = &in_use;
            let rejection = match failure.downcast_ref::<DecodeError>() {
                Some(error) => Rejection::origin_fault(rule::REPLY_UNREADABLE, error.to_string()),
                None => UpstreamError::exchange(&**failure).into(),
            };
            exchange.note(exchange.blame(rejection).event(Kind::Http));
        })
    }))
}
