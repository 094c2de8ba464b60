//! Keeps secrets and personal data from leaving: replaced where they can be, and else refused.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, HOST, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, Request, Uri};
use hyper::body::Body as _;
use stockade_guard::body::{Document, Escaping, apply, media_type};
use stockade_guard::cache::Allowance;
use stockade_guard::redact::{Inspection, Place, Report, TooManyFinds, UploadScan};
use stockade_store::{Event, Receipt};

use super::content::{check_unsigned, decoder};
use super::held::Content;
use super::other_credentials::refuses_others;
use super::upload::scanned;
use super::{Exchange, Stage};
use crate::connection::Connection;
use crate::rejection::{Rejection, rule};
use crate::secrets::places;
use crate::web::body::Body;
use crate::web::headers;
use crate::{limits, scanning};

pub struct Redact;

impl Stage<Request<Body>> for Redact {
    fn is_on(exchange: &Exchange) -> bool {
        !exchange.policy.redact.sought().is_empty()
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let reporter = exchange.reporter();
        let mut inspection = exchange.inspection().await?;
        let treatment = exchange.treatment();
        if !treatment.seeks_secrets() && exchange.policy.redact.seeks_secrets() {
            inspection.not_inspected("policy does not look for secrets here");
        }
        if treatment.types.is_empty() {
            return reporter.tell(inspection.report()).await;
        }
        inspect_head(exchange, request, &mut inspection)?;
        if let Some(content) = exchange.content.clone() {
            let edited;
            (inspection, edited) = rewrite(exchange, inspection, Place::Body, content).await?;
            if let Some(content) = edited {
                exchange.replace_body(request, content)?;
            }
            let report = inspection.report();
            if report.blocker().is_some() {
                return reporter.tell(report).await;
            }
            exchange.findings = reporter.submit(&report);
            return Ok(());
        }

        let decoder = match decoder(request.headers()) {
            _ if request.body().is_end_stream() => None,
            Ok(decoder) if !exchange.is_unreadable => Some(decoder),
            Err(rejection) if exchange.must_inspect() => return Err(rejection),
            _ => {
                inspection.not_inspected("a body that cannot be decoded");
                None
            }
        };
        reporter.tell(inspection.report()).await?;
        if let Some(decoder) = decoder {
            let media = media_type(headers::text(request.headers(), &CONTENT_TYPE));
            let scan = UploadScan::new(inspection, media, decoder);
            *request.body_mut() = scanned(exchange, std::mem::take(request.body_mut()), scan);
        }
        Ok(())
    }
}

/// Puts findings on record under the request that they are in.
#[derive(Clone)]
pub(super) struct Reporter {
    pub connection: Arc<Connection>,
    /// Says where the request goes.
    pub request: Event,
}

impl Reporter {
    /// For findings that nothing waits on.
    pub fn note(&self, report: &Report) {
        self.events(report).for_each(|event| self.connection.core.recorder.note(event));
    }

    /// Resolves once they are stored. It is an error if one of them blocks the request.
    pub async fn tell(&self, report: Report) -> Result<(), Rejection> {
        let stored = match self.submit(&report) {
            Some(receipt) => receipt.stored().await,
            None => Ok(()),
        };
        match report.blocker() {
            Some(finding) => Err(scanning::refusal(finding, &self.connection.destination)),
            None => Ok(stored?),
        }
    }

    /// They are stored in order, so the last one's receipt stands for all.
    fn submit(&self, report: &Report) -> Option<Receipt> {
        let recorder = &self.connection.core.recorder;
        let mut events = self.events(report).peekable();
        loop {
            let event = events.next()?;
            match events.peek() {
                Some(_) => recorder.note_soon(event),
                None => return Some(recorder.submit(event)),
            }
        }
    }

    fn events(&self, report: &Report) -> impl Iterator<Item = Event> {
        scanning::events(report).map(|Event { kind, verdict, rule, detail, .. }| Event {
            kind,
            verdict,
            rule,
            detail,
            ..self.request.clone()
        })
    }
}

impl Exchange {
    pub(super) async fn inspection(&self) -> Result<Inspection, Rejection> {
        let (scanning, to) = (&self.core().scanning, &self.connection.destination);
        let known = scanning.known().await?;
        Ok(Inspection::new(scanning.redactor.clone(), self.treatment(), to, known))
    }
}

/// Gives the inspection back, with the new content if anything was replaced.
pub(super) async fn rewrite(
    exchange: &Exchange,
    mut inspection: Inspection,
    place: Place,
    content: Content,
) -> Result<(Inspection, Option<Content>), Rejection> {
    let scanning = &exchange.core().scanning;
    let uses_model = scanning.redactor.uses_model();
    // Most of a conversation has been searched before, so it may not be worth a thread.
    if content.is_quick_to_walk() && !uses_model {
        let allowance = Allowance::of(limits::INLINE_NEW_BYTES);
        let attempt = content
            .read(|document, shape| inspection.document_within(place, document, shape, allowance));
        if let Ok(edits) = attempt {
            return Ok((inspection, content.redacted(&edits.map_err(too_many)?)));
        }
    }
    let effort = if uses_model { usize::MAX } else { content.bytes().len() };
    let work = move || {
        let edits = content.read(|document, shape| inspection.document(place, document, shape))?;
        Ok((inspection, content.redacted(&edits)))
    };
    scanning.run(effort, work).await?.map_err(too_many)
}

/// With `any_key`, the guest may log in with whatever it holds.
pub(super) fn inspect_fields(fields: &HeaderMap, any_key: bool, inspection: &mut Inspection) {
    for (name, value) in fields {
        inspection.name(Place::Header, name.as_str().as_bytes());
        if places::is_auth_header(name)
            || matches!(name.as_str(), "x-amz-security-token")
            || name == SEC_WEBSOCKET_PROTOCOL
        {
            inspection.credential(value.as_bytes(), any_key);
        } else if name != HOST {
            inspection.fixed(Place::Header, value.as_bytes());
        }
    }
}

fn inspect_head(
    exchange: &Exchange,
    request: &mut Request<Body>,
    inspection: &mut Inspection,
) -> Result<(), Rejection> {
    // `--secret` cannot serve a port of the host, and the operator has named that port.
    let any_key = exchange.is_host_port || (exchange.is_bound && !refuses_others(exchange));
    inspect_fields(request.headers(), any_key, inspection);
    if exchange.is_host_port {
        // Elsewhere it is the destination, which was judged with the connection.
        inspection.name(Place::Header, headers::text(request.headers(), &HOST).as_bytes());
    }
    inspection.fixed(Place::Url, request.method().as_str().as_bytes());
    let uri = request.uri().clone();
    inspection.fixed(Place::Url, &percent_decoded(uri.path()));

    let Some(query) = uri.query() else { return Ok(()) };
    let (logins, others): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| {
        places::parameters(pair).any(|(name, value)| places::is_credential_parameter(&name, &value))
    });
    for login in &logins {
        inspection.credential(&Escaping::Form.decode(login.as_bytes()), any_key);
    }
    let others = others.join("&");
    let form = Document::new(others.as_bytes(), Document::FORM);
    let edits = inspection.document(Place::Url, &form, None).map_err(too_many)?;
    if !edits.is_empty() {
        check_unsigned(request.headers())?;
        let edited = String::from_utf8_lossy(&apply(others.as_bytes(), &edits)).into_owned();
        let query = [vec![&*edited], logins].concat().join("&");
        *request.uri_mut() = Uri::try_from(format!("{}?{query}", uri.path())).map_err(|error| {
            Rejection::refused(rule::BAD_REQUEST, format!("the URL cannot be redacted: {error}"))
        })?;
    }
    Ok(())
}

fn percent_decoded(path: &str) -> Vec<u8> {
    percent_encoding::percent_decode_str(path).collect()
}

fn too_many(error: TooManyFinds) -> Rejection {
    Rejection::refused(rule::BODY_TOO_LARGE, format!("the request cannot be rewritten: {error}"))
        .remedy("send less at once")
}
