//! Sends audit events to an OpenTelemetry collector, as log records over OTLP/HTTP with JSON.
//!
//! The log is the queue: a collector that is down loses nothing and holds up no sandbox.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use stockade_gateway::fetch::{Fetcher, Url};
use stockade_store::audit::{self, Filter, Reader, StoredEvent};

use crate::keys::OPERATOR;
use crate::{App, ServeError};

const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";
/// The stored position of the last event that a collector took, by its URL.
const KIND: &str = "otlp-position";
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(10);

/// Dropping it sends what is left, if the collector answers.
pub struct Export(Option<(Sender<()>, JoinHandle<()>)>);

struct Exporter {
    app: App,
    fetcher: Fetcher,
    url: Url,
    headers: HeaderMap,
    reader: Reader,
    unsent: Vec<StoredEvent>,
}

type Failure = Box<dyn std::error::Error>;

/// A new collector gets the events from now on.
pub fn export_events(app: &App, endpoint: &str) -> Result<Export, ServeError> {
    let url = logs_url(endpoint).ok_or_else(|| {
        let remedy =
            format!("Give one such as http://localhost:4318, and a login in {HEADERS_VARIABLE}");
        ServeError::Setting(format!("--otlp is not a plain http:// or https:// URL. {remedy}"))
    })?;
    let headers =
        headers(&std::env::var(HEADERS_VARIABLE).unwrap_or_default()).ok_or_else(|| {
            ServeError::Setting(format!("{HEADERS_VARIABLE} must read NAME=VALUE,NAME=VALUE"))
        })?;
    app.store.insert(KIND, OPERATOR, url.as_str(), &audit::last_position(&app.home)?)?;
    let sent = app.store.get(KIND, OPERATOR, url.as_str())?;
    let reader = Reader::new(&app.home, Filter::default())?.after(sent);
    let fetcher = Fetcher::new(&url).map_err(|cause| ServeError::Setting(cause.to_string()))?;
    let fetcher = fetcher.with_silence(PATIENCE);
    let exporter = Exporter { app: app.clone(), fetcher, url, headers, reader, unsent: Vec::new() };
    let (stop, stopped) = mpsc::channel();
    let thread = std::thread::Builder::new().spawn(move || exporter.run(&stopped))?;
    Ok(Export(Some((stop, thread))))
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Exporter {
    fn run(mut self, stopped: &Receiver<()>) {
        let mut wait = INTERVAL;
        loop {
            let is_last = stopped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
            wait = match self.catch_up() {
                Ok(()) => INTERVAL,
                Err(error) => {
                    self.app.metrics.export_failures.inc();
                    tracing::warn!(%error, "audit events were not exported, and will be sent again");
                    (wait * 2).min(LONGEST_BACKOFF)
                }
            };
            if is_last {
                return;
            }
        }
    }

    fn catch_up(&mut self) -> Result<(), Failure> {
        loop {
            if self.unsent.is_empty() {
                self.unsent = self.reader.next_page()?.unwrap_or_default();
            }
            let Some(last) = self.unsent.last().map(|event| event.position) else { return Ok(()) };
            self.send(&self.unsent)?;
            self.unsent.clear();
            self.app.store.put_quickly(KIND, OPERATOR, self.url.as_str(), &last)?;
        }
    }

    fn send(&self, events: &[StoredEvent]) -> Result<(), Failure> {
        let service =
            json!({ "service.name": "stockade", "service.version": env!("CARGO_PKG_VERSION") });
        let records: Vec<_> = events.iter().map(record).collect();
        let body = json!({ "resourceLogs": [{
            "resource": { "attributes": pairs("", &service) },
            "scopeLogs": [{ "scope": { "name": "stockade.audit" }, "logRecords": records }],
        }] });
        match self.fetcher.post(&self.url, &self.headers, body.to_string().into())? {
            status if status.is_success() => Ok(()),
            StatusCode::PAYLOAD_TOO_LARGE if events.len() > 1 => {
                events.chunks(events.len().div_ceil(2)).try_for_each(|half| self.send(half))
            }
            status => Err(format!("the collector answered {status}").into()),
        }
    }
}

fn logs_url(endpoint: &str) -> Option<Url> {
    let mut url = Url::parse(endpoint).ok()?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/v1/logs").to_owned();
    url.set_path(&(base + "/v1/logs"));
    let has_login = !url.username().is_empty() || url.password().is_some();
    (matches!(url.scheme(), "http" | "https") && !has_login).then_some(url)
}

fn headers(list: &str) -> Option<HeaderMap> {
    let pair = |text: &str| {
        let (name, value) = text.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let json = (header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    list.split(',').filter(|text| !text.trim().is_empty()).map(pair).chain([Some(json)]).collect()
}

fn record(event: &StoredEvent) -> Value {
    let (number, severity) = match &*event.verdict {
        "deny" | "flag" => (13, "WARN"),
        _ => (9, "INFO"),
    };
    json!({
        "timeUnixNano": event.time.as_nanosecond().to_string(),
        "severityNumber": number,
        "severityText": severity,
        "eventName": format!("stockade.{}", event.kind),
        "body": { "stringValue": format!("{} {} {}", event.kind, event.verdict, event.rule) },
        "attributes": pairs("stockade.", &json!(event)),
    })
}

fn pairs(prefix: &str, object: &Value) -> Vec<Value> {
    let pair = |(key, value)| json!({ "key": format!("{prefix}{key}"), "value": any_value(value) });
    object.as_object().into_iter().flatten().map(pair).collect()
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(flag) => json!({ "boolValue": flag }),
        Value::Number(number) if number.is_i64() => json!({ "intValue": number.to_string() }),
        Value::Number(number) => json!({ "doubleValue": number }),
        Value::String(text) => json!({ "stringValue": text }),
        Value::Array(items) => {
            json!({ "arrayValue": { "values": items.iter().map(any_value).collect::<Vec<_>>() } })
        }
        Value::Object(_) => json!({ "kvlistValue": { "values": pairs("", value) } }),
    }
}
