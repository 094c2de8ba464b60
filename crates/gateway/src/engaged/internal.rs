//! Requests to `stockade.internal`, which the engagement answers. They go nowhere else.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use stockade_policy::{CanonicalPath, Host, INTERNAL_HOST};

use super::InternalRequest;
use crate::Gateway;
use crate::connection::Connection;
use crate::rejection::{Rejection, rule};
use crate::web::body::{Body, ReadError};

/// Room for a full debrief: 32 claims with long summaries and quotes.
const MAX_BODY_BYTES: usize = 256 << 10;

pub fn is_internal(connection: &Connection) -> bool {
    connection.core.membership.get().is_some()
        && matches!(&connection.destination.host, Host::Name(name) if name.as_str() == INTERNAL_HOST)
}

pub async fn answer(
    connection: &Connection,
    path: &CanonicalPath,
    request: &mut Request<Body>,
) -> Result<Response<Body>, Rejection> {
    let core = &connection.core;
    let overloaded = Rejection::too_many_requests;
    let _slot = core.requests.try_acquire().map_err(|_| overloaded())?;
    let membership = core.membership.get().ok_or_else(overloaded)?;
    let body = request.body_mut().read_whole(MAX_BODY_BYTES, &core.buffers).await;
    let body = body.map_err(|error| match error {
        ReadError::Busy => overloaded(),
        ReadError::TooLarge(_) => Rejection {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            ..Rejection::refused(rule::BODY_TOO_LARGE, format!("the body was not read: {error}"))
                .remedy("send several smaller debriefs")
        },
        ReadError::Broken(_) => Rejection::refused(rule::BAD_REQUEST, error.to_string()),
    })?;
    let asked =
        InternalRequest { method: request.method().clone(), path: path.path().into(), body };
    let (status, json) = membership.overseer.clone().serve(Gateway(core.clone()), asked).await;
    let mut reply = Response::new(Body::whole(format!("{json}\n")));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(reply)
}
