//! The reply that the guest gets when the gateway answers for itself.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::timeout;

use super::body::Body;
use super::expect;
use crate::connection::Connection;
use crate::control::spawn_until;
use crate::limits;
use crate::rejection::Rejection;

const RULE_HEADER: HeaderName = HeaderName::from_static("x-stockade-rule");

pub fn reply(
    connection: &Connection,
    rejection: Rejection,
    request: Request<Body>,
) -> Response<Body> {
    if !request.body().is_end_stream() && !expect::expects_continue(request.headers()) {
        let mut upload = request.into_body();
        let drain = async move { while let Some(Ok(_)) = upload.frame().await {} };
        spawn_until(&connection.cut, timeout(limits::DRAIN, drain));
    }

    let Rejection { status, rule, mut reason, remedy, api, retry_after } = rejection;
    // A reason may quote an origin, such as the names in its certificate.
    connection.core.secrets.known().scrub_text(&mut reason);
    let destination = &connection.destination;
    // Many clients show only the message.
    let advice = remedy.as_ref().map(|text| format!(". Remedy: {text}"));
    let message = format!("Stockade ({rule}): {reason}{}", advice.unwrap_or_default());
    let mut json = match api {
        Some(api) => api.error_body(status.as_u16(), &rule, &message),
        // Where model SDKs look for the text to show.
        None => serde_json::json!({ "error": { "type": "stockade", "message": message } }),
    };
    let own_fields = serde_json::json!({
        "rule": rule,
        "reason": reason,
        "remedy": remedy,
        "host": destination.host.to_string(),
        "port": destination.port,
    });
    for (name, value) in own_fields.as_object().into_iter().flatten() {
        json[name] = value.clone();
    }
    let mut reply = Response::new(Body::whole(format!("{json}\n")));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Ok(rule) = HeaderValue::try_from(rule) {
        reply.headers_mut().insert(RULE_HEADER, rule);
    }
    if let Some(wait) = retry_after {
        reply.headers_mut().insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
    }
    reply
}
