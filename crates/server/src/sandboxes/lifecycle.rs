//! Routes that look at, pause and end one sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Info, record};
use crate::extract::{Json, Path, Query};
use crate::replies::Reply;
use crate::{ApiError, App, Caller};

const MAX_KILLED_AT_ONCE: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Connecting {
    /// Lets the sandbox run for at least this many seconds more.
    timeout: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct SandboxStatus {
    is_running: bool,
    state: record::State,
}

#[derive(Deserialize, ToSchema)]
struct NewTimeout {
    /// In seconds from now.
    #[schema(minimum = 1)]
    timeout: u32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Killing {
    /// Answer without waiting for the sandbox's log to be sealed.
    #[serde(rename = "async")]
    at_once: Option<bool>,
}

/// One of the three is given. It is false for a sandbox that had already ended.
#[derive(Default, Serialize, ToSchema)]
struct KillResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    killed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queued: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct KillMany {
    #[schema(max_items = 1000)]
    sandbox_ids: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct KillResults {
    results: BTreeMap<String, KillResult>,
}

/// A sandbox that has been told to end.
struct Doomed {
    was_alive: bool,
    finished: Option<CancellationToken>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(describe, kill))
        .routes(routes!(status))
        .routes(routes!(set_timeout))
        .routes(routes!(kill_many))
        .routes(routes!(pause))
        .routes(routes!(resume))
}

impl App {
    pub(super) fn sandbox_info(&self, caller: &Caller, id: &str) -> Result<Info, ApiError> {
        match self.sandboxes.get(caller, id) {
            Some(served) => Ok(served.info()),
            None => Ok(self.sandbox_record(caller, id)?.info()),
        }
    }
}

/// Describe a sandbox
#[utoipa::path(get, path = "/sandboxes/{id}", tag = "sandboxes", params(Connecting),
    responses((status = OK, body = Info)))]
async fn describe(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Connecting>,
) -> Reply<Info> {
    if let Some(timeout) = query.timeout.map(u64::from).map(Duration::from_secs) {
        let served = app.sandbox(&caller, &id)?;
        app.check_timeout(timeout)?;
        if timeout > served.time_left() {
            served.set_timeout(timeout);
        }
    }
    app.sandbox_info(&caller, &id).map(Json)
}

/// Say whether a sandbox is running
#[utoipa::path(get, path = "/sandboxes/{id}/status", tag = "sandboxes",
    responses((status = OK, body = SandboxStatus)))]
async fn status(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Reply<SandboxStatus> {
    let state = app.sandbox_info(&caller, &id)?.state;
    Ok(Json(SandboxStatus { is_running: state == record::State::Running, state }))
}

/// Set when a sandbox times out
#[utoipa::path(patch, path = "/sandboxes/{id}/timeout", tag = "sandboxes",
    request_body = NewTimeout, responses((status = OK, body = Info)))]
async fn set_timeout(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<NewTimeout>,
) -> Reply<Info> {
    let (served, timeout) =
        (app.sandbox(&caller, &id)?, Duration::from_secs(request.timeout.into()));
    if timeout.is_zero() {
        return Err(ApiError::unprocessable(
            "`timeout` is 1 second or more; to end it now, kill it",
        ));
    }
    app.check_timeout(timeout)?;
    served.set_timeout(timeout);
    Ok(Json(served.info()))
}

/// Close a sandbox's gate, and stop its processes and its timeout
#[utoipa::path(post, path = "/sandboxes/{id}/pause", tag = "sandboxes",
    responses((status = OK, body = Info)))]
async fn pause(State(app): State<App>, caller: Caller, Path(id): Path<String>) -> Reply<Info> {
    let served = app.sandbox(&caller, &id)?;
    served.pause(None).await?;
    Ok(Json(served.info()))
}

/// Let a paused sandbox carry on, with its whole timeout
#[utoipa::path(post, path = "/sandboxes/{id}/resume", tag = "sandboxes",
    responses((status = OK, body = Info)))]
async fn resume(State(app): State<App>, caller: Caller, Path(id): Path<String>) -> Reply<Info> {
    let served = app.sandbox(&caller, &id)?;
    served.resume(caller.is_operator).await?;
    Ok(Json(served.info()))
}

/// End a sandbox
#[utoipa::path(delete, path = "/sandboxes/{id}", tag = "sandboxes", params(Killing),
    responses((status = OK, body = KillResult)))]
async fn kill(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Killing>,
) -> Reply<KillResult> {
    Ok(Json(Doomed::kill(&app, &caller, &id)?.result(&query).await))
}

/// End several sandboxes
#[utoipa::path(post, path = "/sandboxes/kill-many", tag = "sandboxes", params(Killing),
    request_body = KillMany, responses((status = OK, body = KillResults)))]
async fn kill_many(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<Killing>,
    Json(request): Json<KillMany>,
) -> Reply<KillResults> {
    if request.sandbox_ids.len() > MAX_KILLED_AT_ONCE {
        return Err(ApiError::unprocessable(format!("name at most {MAX_KILLED_AT_ONCE} at once")));
    }
    let mut doomed = BTreeMap::new();
    for id in request.sandbox_ids {
        doomed.entry(id).or_insert_with_key(|id| Doomed::kill(&app, &caller, id));
    }
    let mut results = BTreeMap::new();
    for (id, doomed) in doomed {
        let result = match doomed {
            Ok(doomed) => doomed.result(&query).await,
            Err(error) => KillResult { error: Some(error.message), ..KillResult::default() },
        };
        results.insert(id, result);
    }
    Ok(Json(KillResults { results }))
}

impl Doomed {
    fn kill(app: &App, caller: &Caller, id: &str) -> Result<Self, ApiError> {
        let was_alive = match app.sandbox(caller, id).map(|served| served.handle.kill()) {
            Err(error) if error.status != 410 => return Err(error),
            outcome => outcome.is_ok(),
        };
        let finished = app.sandboxes.get(caller, id).map(|served| served.finished.clone());
        Ok(Self { was_alive, finished })
    }

    async fn result(self, query: &Killing) -> KillResult {
        if query.at_once == Some(true) {
            return KillResult { queued: Some(self.was_alive), ..KillResult::default() };
        }
        if let Some(finished) = self.finished {
            finished.cancelled().await;
        }
        KillResult { killed: Some(self.was_alive), ..KillResult::default() }
    }
}
