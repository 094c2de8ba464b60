//! What a sandbox has used, over time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stockade_sandbox::locks::locked;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Served;
use crate::extract::{Json, Path, Query};
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking};

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);
/// An hour's.
const MAX_SAMPLES: usize = 360;
/// A request this soon after the last one gets no new sample.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// Counting an image's changes takes a walk over them, so unasked it is done for one sample in this many.
const DISK_EVERY: usize = 6;
const MEBIBYTE: f64 = 1024.0 * 1024.0;

pub struct History(Mutex<Samples>);

struct Samples {
    all: VecDeque<Sample>,
    taken: usize,
    last: (Instant, Duration),
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[schema(as = MetricsSample)]
struct Sample {
    timestamp: Time,
    /// Since the sample before. 100 is one core.
    cpu_usage_percent: f64,
    memory_usage_mb: f64,
    disk_usage_mb: f64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Span {
    /// ISO 8601. Without an offset, it is taken as UTC.
    start: Option<String>,
    end: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(metrics))
}

/// Give a sandbox's use of processor, memory and disk
///
/// A sample is taken every ten seconds, and now. The last 360 are kept.
#[utoipa::path(get, path = "/sandboxes/{id}/metrics", tag = "sandboxes", params(Span),
    responses((status = OK, body = Vec<Sample>)))]
async fn metrics(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(span): Query<Span>,
) -> Result<Json<Vec<Sample>>, ApiError> {
    let served = app.sandbox(&caller, &id)?;
    let start = span.start.as_deref().map_or(Ok(Timestamp::MIN), read_time)?;
    let end = span.end.as_deref().map_or(Ok(Timestamp::MAX), read_time)?;
    served.sample(true).await?;
    let samples = locked(&served.history.0);
    let within = samples.all.iter().filter(|sample| (start..=end).contains(&sample.timestamp.0));
    Ok(Json(within.copied().collect()))
}

fn read_time(text: &str) -> Result<Timestamp, ApiError> {
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse()?);
    let wrong = |_| ApiError::bad_request("`start` and `end` are times, as 2030-01-02T03:04:05Z");
    text.parse().or_else(in_utc).map_err(wrong)
}

impl History {
    pub fn new() -> Self {
        let last = (Instant::now(), Duration::ZERO);
        Self(Mutex::new(Samples { all: VecDeque::new(), taken: 0, last }))
    }
}

impl Served {
    pub(super) async fn sample(self: &Arc<Self>, is_asked_for: bool) -> Result<(), ApiError> {
        let known_disk = {
            let samples = locked(&self.history.0);
            if samples.taken > 0 && samples.last.0.elapsed() < MIN_INTERVAL {
                return Ok(());
            }
            let is_due = is_asked_for || samples.taken.is_multiple_of(DISK_EVERY);
            samples.all.back().map(|last| last.disk_usage_mb).filter(|_| !is_due)
        };
        let served = self.clone();
        blocking(move || {
            let disk_usage_mb =
                known_disk.unwrap_or_else(|| served.handle.disk_bytes() as f64 / MEBIBYTE);
            let (usage, now) = (served.handle.usage(), Instant::now());
            let samples = &mut *locked(&served.history.0);
            let (then, used) = std::mem::replace(&mut samples.last, (now, usage.cpu_time));
            let busy = usage.cpu_time.saturating_sub(used);
            if samples.all.len() == MAX_SAMPLES {
                samples.all.pop_front();
            }
            samples.taken += 1;
            samples.all.push_back(Sample {
                timestamp: Time::now(),
                cpu_usage_percent: 100.0 * busy.div_duration_f64((now - then).max(MIN_INTERVAL)),
                memory_usage_mb: usage.memory_bytes as f64 / MEBIBYTE,
                disk_usage_mb,
            });
            Ok(())
        })
        .await
    }
}
