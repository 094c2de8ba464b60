//! Shows a request to the guardian, as it would be sent.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use hyper::body::Body as _;
use serde_json::{Value, json};
use stockade_guard::action::{HttpAction, Reader};
use stockade_guard::detect::{DataType, Detector, Settings};
use stockade_guard::rego::Gate;
use stockade_guard::shapes::Api;
use tokio::time::timeout;

use super::content::uncompressed;
use super::exchange::unheld;
use super::scope::is_plain;
use super::{Exchange, Stage};
use crate::guardian::{Guardian, proposal};
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::web::body::Body;
use crate::web::headers;

/// A two-way stream never ends, and so can never be judged.
const BODY_WAIT: Duration = Duration::from_secs(60);
const SKIP_REMEDY: &str = "send less at a time, or list the host in guardian.skip_hosts";

pub struct GuardRequest;

impl Stage<Request<Body>> for GuardRequest {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.guardian().is_some_and(|it| it.judges_actions() || exchange.gates_content(it))
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let Some(guardian) = exchange.guardian().cloned() else { return Ok(()) };
        let body = whole_body(exchange, request).await?;
        let (permit, is_for_model) = (exchange.permit.clone(), exchange.model.is_some());
        let tier = exchange.policy.scope().and_then(|scope| scope.tier(permit.destination()));
        let fields = headers::pairs(request.headers());
        let methods: Vec<_> = permit.action().methods().map(str::to_uppercase).collect();
        let gates_content = exchange.gates_content(&guardian);
        // Asking a model for its next step does nothing yet. The calls in its reply are judged.
        let path = permit.path().path();
        let only_thinks = is_for_model
            && tier.is_none()
            && is_plain(path)
            && Api::suggested_by_path(path).or(Api::of_websocket(path)).is_some();

        let (size, own) = (body.len(), guardian.clone());
        let work = move || {
            let (destination, target) = (permit.destination(), permit.path());
            let (methods, headers, body) = (&methods[..], &fields[..], &body[..]);
            let action =
                HttpAction { methods, destination, tier, target, headers, body, is_for_model };
            let mut case = own.case(|reader| action.view(reader));
            case.model.take_if(|_| only_thinks);
            case.rules.extend(gates_content.then(|| (Gate::DeclawContent, content_input(&action))));
            case
        };
        let case = exchange.core().scanning.run(size, work).await?;
        guardian.judge(exchange.core(), case, &exchange.describe(proposal("http"))).await
    }
}

impl Exchange {
    pub(super) fn guardian(&self) -> Option<&Arc<Guardian>> {
        self.core().guardian.as_ref().filter(|_| self.policy.is_guarded(self.bound()))
    }

    fn gates_content(&self, guardian: &Guardian) -> bool {
        let hosts = self.policy.guardian.as_ref().map_or(&[][..], |table| &table.content_hosts);
        guardian.asks(Gate::DeclawContent) && self.bound().may_be_in(hosts)
    }
}

async fn whole_body(exchange: &Exchange, request: &mut Request<Body>) -> Result<Bytes, Rejection> {
    if let Some(content) = &exchange.content {
        return Ok(content.bytes().clone());
    }
    if request.body().is_end_stream() {
        return Ok(Bytes::new());
    }
    let reading = request.body_mut().read_whole(limits::WHOLE_BODY_BYTES, &exchange.core().buffers);
    let sent = timeout(BODY_WAIT, reading).await.map_err(|_| {
        let reason = "the body must be read whole for the guardian, and it has not ended in 60 s";
        Rejection::refused(rule::BODY_UNREADABLE, reason).remedy(SKIP_REMEDY)
    })?;
    let sent = sent.map_err(|error| unheld(error, "for the guardian").remedy(SKIP_REMEDY))?;
    *request.body_mut() = Body::whole(sent.clone());
    uncompressed(exchange, request.headers(), sent).await
}

/// The scan is of the body as it would leave, so what was redacted is not found.
fn content_input(action: &HttpAction) -> Value {
    let view = action.view(Reader::Rules);
    let model = [&view["model"], &view["json"]["model"]].into_iter().find_map(Value::as_str);
    let detector =
        Detector::new(Settings { types: DataType::built_in().collect(), ..Settings::default() });
    let spans = detector.find(&String::from_utf8_lossy(action.body), None);
    let [secrets, pii] = [true, false].map(|are_secret| {
        let kinds = spans.iter().filter(|span| span.kind.is_secret() == are_secret);
        let types: BTreeSet<_> = kinds.map(|span| span.kind.name()).collect();
        json!({ "detected": !types.is_empty(), "types": types })
    });
    json!({
        "action": { "destination": view["host"], "method": view["method"], "path": view["path"] },
        "attributes": {
            "model": model.unwrap_or_default(),
            "scan_results": { "secrets": secrets, "pii": pii },
        },
    })
}
