//! Routes that list and describe runs.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stockade_runtime::control::Remote;
use stockade_runtime::engagement;
use stockade_store::audit::{Filter, Reader};
use stockade_store::{Kind, SandboxRecord, SandboxState, sandboxes};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Run, Sight};
use crate::extract::{Json, Path, Query};
use crate::{ApiError, App, Caller, blocking};

const DEFAULT_ENDED: u16 = 50;
const MAX_ENDED: u16 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// List engagements in place of sandboxes.
    engagements: Option<bool>,
    /// How many of those that have ended. Default: 50. At most 1000 are given.
    ended: Option<u16>,
}

#[derive(Serialize, ToSchema)]
struct RunList {
    runs: Vec<Run>,
    /// Whether older ones were left out.
    more: bool,
}

#[derive(Serialize, ToSchema)]
struct RunDetail {
    #[serde(flatten)]
    run: Run,
    /// The details of its first event, with `policy` and `limits`.
    #[schema(value_type = Option<Object>)]
    start: Option<Map<String, Value>>,
    /// The details of its last event, with `outcome` and `status`.
    #[schema(value_type = Option<Object>)]
    end: Option<Map<String, Value>>,
    /// While an engagement lasts: its state, as `GET /engagements/{name}` gives it.
    #[schema(value_type = Option<Object>)]
    engagement: Option<Value>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list)).routes(routes!(describe))
}

/// List your runs: the live ones, then those that have ended, each newest first
///
/// The operator's key lists all on the state folder, as `stockade ps --all` does.
#[utoipa::path(get, path = "/runs", tag = "runs", params(Wanted),
    responses((status = OK, body = RunList)))]
async fn list(
    State(app): State<App>,
    caller: Caller,
    Query(wanted): Query<Wanted>,
) -> Result<Json<RunList>, ApiError> {
    let limit = usize::from(wanted.ended.unwrap_or(DEFAULT_ENDED).min(MAX_ENDED));
    blocking(move || {
        let sight = Sight::of(&app, &caller)?;
        let is_wanted = |name: &str, backend: &str| {
            (backend == engagement::BACKEND) == wanted.engagements.unwrap_or(false)
                && sight.includes(name)
                && !is_unclaimed(&app, name)
        };
        let mut live = sandboxes::list(&app.home, false)?;
        live.retain(|record| is_wanted(&record.name, &record.backend));
        let mut ended = sandboxes::newest(&app.home, live.len() + limit + 1, is_wanted)?;
        ended.retain(|record| live.iter().all(|live| live.id != record.id));
        let more = ended.len() > limit;
        let records = live.into_iter().rev().chain(ended.into_iter().take(limit));
        let runs = records.map(|record| Run::new(&app, record)).collect::<Result<_, _>>()?;
        Ok(Json(RunList { runs, more }))
    })
    .await
}

/// Describe a run, by its id or its name
#[utoipa::path(get, path = "/runs/{id}", tag = "runs", responses((status = OK, body = RunDetail)))]
async fn describe(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<RunDetail>, ApiError> {
    blocking(move || RunDetail::new(&app, app.run_record(&caller, &id)?).map(Json)).await
}

impl RunDetail {
    fn new(app: &App, record: SandboxRecord) -> Result<Self, ApiError> {
        let filter = Filter { sandbox: Some(record.id.clone()), ..Filter::default() };
        let mut reader = Reader::new(&app.home, filter)?;
        let (first, last) = (reader.next_page()?, reader.page_before(i64::MAX)?);
        let [start, end] =
            [(first.unwrap_or_default(), ".start"), (last, ".end")].map(|(page, rule)| {
                let mut own = page.into_iter().filter(|event| event.kind == Kind::Sandbox.as_str());
                own.find(|event| {
                    ["sandbox", "engagement"].contains(&event.rule.trim_end_matches(rule))
                })
                .map(|event| event.detail)
            });
        let is_engaged =
            record.backend == engagement::BACKEND && record.state == SandboxState::Running;
        let remote = is_engaged.then(|| Remote::find(&app.home, &record.id));
        // It may have ended or been suspended since, which `state` tells.
        let engagement = remote.and_then(|remote| remote.ok()?.engagement().ok()?);
        Ok(Self { run: Run::new(app, record)?, start, end, engagement })
    }
}

/// Whether the warm pool started it, and no request has taken it.
fn is_unclaimed(app: &App, name: &str) -> bool {
    crate::app::is_id("sbx", name) && matches!(app.anyones_sandbox_record(name), Ok(None))
}
