//! Routes that start, watch, pause and end engagements.
//!
//! They are the operator's alone. An engagement names folders of the host, draws on the operator's
//! vault for its judges and webhook, and keeps its worldview under a name that all owners share.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockade_runtime::RuntimeError;
use stockade_runtime::engagement::{self, Engagement, Notice, Options, Phase, Plan};
use stockade_sandbox::locks::locked;
use stockade_store::AuditError;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Operator;
use crate::extract::{Json, Path};
use crate::replies::Reply;
use crate::{ApiError, App, Caller, blocking, new_id};

/// Of all an engagement's agents together. A line has at most 4 KiB before escaping.
const KEPT_LINES: usize = 500;
/// Older ones leave the list. Their worldviews and logs stay.
const KEPT_ENDED: usize = 100;

/// Those that this server started, by name.
#[derive(Default)]
pub struct Engagements(Mutex<BTreeMap<String, Hosted>>);

#[derive(Clone)]
struct Hosted {
    engagement: Engagement,
    output: Arc<Mutex<VecDeque<Line>>>,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = EngagementLine)]
struct Line {
    agent: String,
    /// With control characters spelled out.
    text: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewEngagement {
    /// The full path of an engagement file on the server.
    #[schema(value_type = Option<String>)]
    file: Option<PathBuf>,
    /// In place of `file`: its JSON form as an object, or TOML as a string.
    document: Option<Value>,
    /// For `document`: the full path of the folder that stands for the file's.
    #[schema(value_type = Option<String>)]
    folder: Option<PathBuf>,
    /// Start with an empty worldview.
    #[serde(default)]
    fresh: bool,
}

/// `name`, `id`, `state`, `scope_hash`, `started`, `pauses`, `agents` and `problems`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
struct EngagementStatus(Value);

#[derive(Serialize, ToSchema)]
struct EngagementList {
    engagements: Vec<EngagementStatus>,
}

#[derive(Serialize, ToSchema)]
struct EngagementOutput {
    lines: Vec<Line>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create, list))
        .routes(routes!(describe, kill))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(worldview))
        .routes(routes!(output))
}

/// Start an engagement
#[utoipa::path(post, path = "/engagements", tag = "engagements", request_body = NewEngagement,
    responses((status = CREATED, body = EngagementStatus)))]
async fn create(
    State(app): State<App>,
    Operator(caller): Operator,
    Json(request): Json<NewEngagement>,
) -> Result<(StatusCode, Json<EngagementStatus>), ApiError> {
    let tasks = app.sandboxes.tasks.clone();
    let status = tasks.spawn_blocking(move || start(&app, &caller, request)).await??;
    Ok((StatusCode::CREATED, Json(status)))
}

/// List the engagements that this server has started
#[utoipa::path(get, path = "/engagements", tag = "engagements",
    responses((status = OK, body = EngagementList)))]
async fn list(State(app): State<App>, _: Operator) -> Json<EngagementList> {
    let all = locked(&app.engagements.0);
    Json(EngagementList { engagements: all.values().map(|it| status(&it.engagement)).collect() })
}

/// Give an engagement's state, its agents and why it is paused
#[utoipa::path(get, path = "/engagements/{name}", tag = "engagements",
    responses((status = OK, body = EngagementStatus)))]
async fn describe(
    State(app): State<App>,
    _: Operator,
    Path(name): Path<String>,
) -> Reply<EngagementStatus> {
    Ok(Json(status(&app.engagements.find(&name)?.engagement)))
}

/// End an engagement, and wait until its logs are sealed
#[utoipa::path(delete, path = "/engagements/{name}", tag = "engagements",
    responses((status = OK, body = EngagementStatus)))]
async fn kill(
    State(app): State<App>,
    _: Operator,
    Path(name): Path<String>,
) -> Reply<EngagementStatus> {
    act(&app, &name, |engagement| {
        engagement.stop();
        engagement.wait();
        Ok(())
    })
    .await
}

/// Close every agent's gate, and stop its processes
#[utoipa::path(post, path = "/engagements/{name}/pause", tag = "engagements",
    responses((status = OK, body = EngagementStatus)))]
async fn pause(
    State(app): State<App>,
    _: Operator,
    Path(name): Path<String>,
) -> Reply<EngagementStatus> {
    act(&app, &name, Engagement::pause).await
}

/// Lift every cause of a pause but the approved hours
#[utoipa::path(post, path = "/engagements/{name}/resume", tag = "engagements",
    responses((status = OK, body = EngagementStatus)))]
async fn resume(
    State(app): State<App>,
    _: Operator,
    Path(name): Path<String>,
) -> Reply<EngagementStatus> {
    act(&app, &name, Engagement::resume).await
}

/// Give the coverage and threat map, with the rejected claims
///
/// The engagement need not be running, nor have been started by this server.
#[utoipa::path(get, path = "/engagements/{name}/worldview", tag = "engagements",
    responses((status = OK, body = Object)))]
async fn worldview(State(app): State<App>, _: Operator, Path(name): Path<String>) -> Reply<Value> {
    blocking(move || match engagement::worldview(&app.home, &name) {
        Err(RuntimeError::Invalid { .. }) => Err(unknown()),
        other => Ok(Json(json!(other?))),
    })
    .await
}

/// Give the last lines that the agents printed
#[utoipa::path(get, path = "/engagements/{name}/output", tag = "engagements",
    responses((status = OK, body = EngagementOutput)))]
async fn output(
    State(app): State<App>,
    _: Operator,
    Path(name): Path<String>,
) -> Reply<EngagementOutput> {
    let lines = locked(&app.engagements.find(&name)?.output).iter().cloned().collect();
    Ok(Json(EngagementOutput { lines }))
}

fn start(app: &App, caller: &Caller, request: NewEngagement) -> Result<EngagementStatus, ApiError> {
    let mut plan = request.plan(app)?;
    for policy in plan.agent_policies() {
        app.ceiling.check(&policy?)?;
    }
    app.check_timeout(*plan.settings.timeout.get_or_insert(app.quotas.lifetime))?;
    let at_once = plan.settings.parallel.min(plan.settings.agents.len());
    let places = (0..at_once).map(|_| app.reserve(caller, &new_id("agent")));
    let places = places.collect::<Result<Vec<_>, _>>()?;
    if app.stopping.is_cancelled() {
        return Err(ApiError::unavailable("the server is stopping"));
    }

    let output = Arc::<Mutex<VecDeque<Line>>>::default();
    let (name, lines) = (plan.settings.name.clone(), output.clone());
    let listener = Box::new(move |notice: Notice<'_>| heed(&name, &lines, notice));
    let options =
        Options { fresh: request.fresh, host_variable: |name| std::env::var_os(name), listener };
    let engagement = Engagement::start(&app.home, plan, options).map_err(|error| match error {
        RuntimeError::Audit(error @ AuditError::NameInUse(_)) => ApiError::conflict(error),
        other => other.into(),
    })?;
    app.engagements.add(Hosted { engagement: engagement.clone(), output });
    let (own, closing) = (engagement.clone(), app.sandboxes.closing.clone());
    app.sandboxes.tasks.spawn(async move {
        let _held_until_it_is_over = places;
        if closing.run_until_cancelled(own.ended()).await.is_none() {
            own.stop();
            own.ended().await;
        }
    });
    Ok(status(&engagement))
}

fn heed(engagement: &str, lines: &Mutex<VecDeque<Line>>, notice: Notice<'_>) {
    match notice {
        Notice::Output { agent, line } => {
            let mut lines = locked(lines);
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back(Line { agent: agent.into(), text: line.into() });
        }
        Notice::Paused(pause) => tracing::warn!(engagement, reason = %pause.reason, "paused"),
        Notice::Lifted { is_running: true, .. } => tracing::info!(engagement, "resumed"),
        Notice::Warning(text) => tracing::warn!(engagement, "{text}"),
        _ => {}
    }
}

async fn act(
    app: &App,
    name: &str,
    action: fn(&Engagement) -> Result<(), RuntimeError>,
) -> Reply<EngagementStatus> {
    let engagement = app.engagements.find(name)?.engagement;
    blocking(move || match action(&engagement) {
        Err(RuntimeError::Refused { what, remedy }) => {
            Err(ApiError::conflict(format!("{what}. {remedy}")))
        }
        other => Ok(other.map(|()| Json(status(&engagement)))?),
    })
    .await
}

fn status(engagement: &Engagement) -> EngagementStatus {
    EngagementStatus(json!(engagement.status()))
}

fn unknown() -> ApiError {
    ApiError::not_found("no such engagement. GET /engagements lists them")
}

impl NewEngagement {
    fn plan(&self, app: &App) -> Result<Plan, ApiError> {
        if self.file.iter().chain(&self.folder).any(|path| !path.is_absolute()) {
            return Err(ApiError::unprocessable(
                "`file` and `folder` are full paths on the server",
            ));
        }
        let from_text = |text: &str| Plan::from_text(&app.home, text, self.folder.as_deref());
        Ok(match (&self.file, &self.document) {
            (Some(file), None) if self.folder.is_none() => Plan::read(&app.home, file),
            (None, Some(Value::String(toml))) => from_text(toml),
            (None, Some(object @ Value::Object(_))) => from_text(&object.to_string()),
            _ => {
                let expected =
                    "give `file`, or else `document` (an object or TOML) and perhaps `folder`";
                return Err(ApiError::unprocessable(expected));
            }
        }?)
    }
}

impl Engagements {
    fn find(&self, name: &str) -> Result<Hosted, ApiError> {
        locked(&self.0).get(name).cloned().ok_or_else(unknown)
    }

    fn add(&self, hosted: Hosted) {
        let mut all = locked(&self.0);
        all.insert(hosted.engagement.name().into(), hosted);
        let mut ended: Vec<_> = all.values().map(|it| it.engagement.status()).collect();
        ended.retain(|it| !matches!(it.state, Phase::Running | Phase::Paused | Phase::Ending));
        if ended.len() > KEPT_ENDED {
            ended.iter().min_by_key(|it| it.started).and_then(|oldest| all.remove(&oldest.name));
        }
    }
}
