//! The engagement's own requests: probes and the webhook. No guest is served this way.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, USER_AGENT};
use http::{Method, Request};
use http_body_util::BodyExt;
use stockade_policy::{CanonicalPath, Policy, Question};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Seen;
use super::observe::{SAMPLE_BYTES, sample_text};
use crate::control::Control;
use crate::upstream::Upstream;
use crate::web::body::Body;
use crate::web::headers;
use crate::{GatewayError, UpstreamProxy, limits};

/// It dials as a gateway does, under `policy`: the same routes, roots and address check.
/// It follows no redirect.
pub struct Caller {
    control: Arc<Control>,
    upstream: Upstream,
    buffers: Arc<Semaphore>,
}

impl Caller {
    pub fn new(
        policy: Policy,
        proxy: UpstreamProxy,
        extra_roots_pem: &[u8],
    ) -> Result<Self, GatewayError> {
        let control = Arc::new(Control::new(policy));
        let upstream = Upstream::new(control.clone(), proxy, extra_roots_pem)?;
        Ok(Self { control, upstream, buffers: Arc::new(Semaphore::new(limits::BUFFERED_BYTES)) })
    }

    pub fn narrow(&self, policy: Policy) {
        self.control.narrow(policy);
    }

    pub fn may_call(&self, url: &Question) -> bool {
        self.control.policy().explain_grant(url).is_ok()
    }

    /// A POST if there is a body, else a GET. An error says why no reply came.
    pub async fn call(
        &self,
        url: &Question,
        headers: &[(&str, String)],
        body: Option<Bytes>,
        patience: Duration,
    ) -> Result<Seen, String> {
        let permit = self.control.policy().network.connect(&url.destination);
        let permit = permit.map_err(|refusal| refusal.reason)?;
        let mut request = Request::get(url.path.as_ref().map_or("/", CanonicalPath::as_str))
            .header(HOST, headers::host(&url.destination, url.tls))
            .header(USER_AGENT, headers::OWN_USER_AGENT);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        if let Some(body) = &body {
            request = request.method(Method::POST).header(CONTENT_LENGTH, body.len());
        }
        let request = request.body(body.map_or(Body::Empty, Body::whole));
        let mut request = request.map_err(|cause| cause.to_string())?;
        self.upstream.pool.expire();
        let exchange = async {
            let sent = self.upstream.send(&permit, url.tls, &mut request, &self.buffers).await;
            let (reply, _in_use) = sent.map_err(|cause| cause.to_string())?;
            let (head, mut body) = reply.into_parts();
            let mut sample = Vec::new();
            while sample.len() < SAMPLE_BYTES
                && let Some(Ok(frame)) = body.frame().await
            {
                sample.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
            let text = sample_text(&head.headers, sample);
            Ok(Seen { number: 0, status: head.status.as_u16(), headers: head.headers, text })
        };
        timeout(patience, exchange).await.map_err(|_| "it did not answer in time".to_owned())?
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.control.stop();
    }
}
