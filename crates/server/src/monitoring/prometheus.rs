//! `/metrics`. No label holds an owner, a sandbox or anything else that a client chooses.

use std::sync::Mutex;
use std::time::Duration;

use axum::extract::State;
use axum::http::{Method, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use stockade_sandbox::locks::locked;
use stockade_store::audit::{self, Filter, Reader};
use stockade_store::{AuditError, Home};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{ApiError, App, Caller, blocking};

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const KNOWN_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    sandboxes: Family<Labels, Gauge>,
    events: Family<Labels, Counter>,
    pub(super) export_failures: Counter,
    /// Events are counted when somebody asks, so that recording one costs nothing more.
    uncounted: Mutex<Reader>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(scrape))
}

/// Give Prometheus its figures. For the operator's key
#[utoipa::path(get, path = "/metrics", tag = "operation",
    responses((status = OK, content_type = "application/openmetrics-text", body = String)))]
async fn scrape(State(app): State<App>, caller: Caller) -> Result<impl IntoResponse, ApiError> {
    if !caller.is_operator {
        return Err(ApiError::forbidden("/metrics is for the operator's key"));
    }
    let text = blocking(move || app.metrics.report(&app)).await?;
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], text))
}

impl Metrics {
    pub fn new(home: &Home) -> Result<Self, AuditError> {
        let now = audit::last_position(home)?;
        let mut metrics = Self {
            registry: Registry::with_prefix("stockade"),
            requests: Family::default(),
            // From 1 ms to a minute.
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 3.0, 11))
            }),
            sandboxes: Family::default(),
            events: Family::default(),
            export_failures: Counter::default(),
            uncounted: Mutex::new(Reader::new(home, Filter::default())?.after(Some(now))),
        };
        let Self { registry, requests, durations, sandboxes, events, export_failures, .. } =
            &mut metrics;
        registry.register("api_requests", "Requests answered", requests.clone());
        let help = "Time until the reply began";
        registry.register_with_unit("api_request_duration", help, Unit::Seconds, durations.clone());
        registry.register("sandboxes", "Sandboxes that this server holds", sandboxes.clone());
        registry.register("audit_events", "Events since this server started", events.clone());
        registry.register("otlp_failures", "Exports that failed", export_failures.clone());
        Ok(metrics)
    }

    pub fn observe(&self, method: &Method, route: Option<&str>, status: u16, took: Duration) {
        let method = KNOWN_METHODS.into_iter().find(|known| *known == method).unwrap_or("other");
        let mut labels = vec![("method", method.into()), ("route", route.unwrap_or("none").into())];
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }

    fn report(&self, app: &App) -> Result<String, ApiError> {
        let live = app.sandboxes.all();
        let paused = live.iter().filter(|served| served.handle.is_paused()).count();
        let counts =
            [("running", live.len() - paused), ("paused", paused), ("warm", app.pool.warm())];
        for (state, count) in counts {
            self.sandboxes.get_or_create(&vec![("state", state.into())]).set(count as i64);
        }
        let mut uncounted = locked(&self.uncounted);
        while let Some(page) = uncounted.next_page()? {
            for event in page {
                let labels = vec![("kind", event.kind), ("verdict", event.verdict)];
                self.events.get_or_create(&labels).inc();
            }
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).map_err(ApiError::internal)?;
        Ok(text)
    }
}
