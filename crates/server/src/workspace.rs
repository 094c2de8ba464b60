//! What a sandbox changed in its workspace, and applying or discarding that.

use std::path::PathBuf;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use stockade_runtime::RuntimeError;
use stockade_runtime::review::{Applied, Change, Patched, Review, Reviews};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Json, Path, Query};
use crate::{ApiError, App, Caller, blocking};

/// Of all the patches in one reply.
const MAX_PATCH_BYTES: usize = 8 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DiffQuery {
    /// Only the changes at or below this path.
    path: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Diff {
    /// As `stockade diff --json` gives them. A patch is left out for build output, and once the
    /// reply is large: ask for the path to get it.
    #[schema(value_type = Vec<Value>)]
    changes: Vec<Patched>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    /// Relative to the workspace. Default: all, though a flagged file is applied only when named.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    paths: Vec<PathBuf>,
}

#[derive(Serialize, ToSchema)]
struct Discarded {
    discarded: usize,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(diff)).routes(routes!(apply)).routes(routes!(discard))
}

/// List the pending changes to a sandbox's workspace, while it runs or afterwards
#[utoipa::path(get, path = "/sandboxes/{id}/diff", tag = "workspace", params(DiffQuery),
    responses((status = OK, body = Diff)))]
async fn diff(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(DiffQuery { path }): Query<DiffQuery>,
) -> Result<Json<Diff>, ApiError> {
    blocking(move || match pending(&app, &caller, &id)? {
        Some(review) => Diff::of(&review, path).map(Json),
        None => Ok(Json(Diff { changes: Vec::new() })),
    })
    .await
}

/// Make an ended sandbox's changes in the real folder
#[utoipa::path(post, path = "/sandboxes/{id}/apply", tag = "workspace", request_body = Selection,
    responses((status = OK, body = Value,
        description = "`applied`, a count, and `left`, each with its `path` and `reason`")))]
async fn apply(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(Selection { paths }): Json<Selection>,
) -> Result<Json<Applied>, ApiError> {
    blocking(move || {
        let applied = ended(&app, &caller, &id)?.map(|mut review| review.apply(&paths));
        Ok(Json(applied.transpose()?.unwrap_or_default()))
    })
    .await
}

/// Drop an ended sandbox's changes
#[utoipa::path(post, path = "/sandboxes/{id}/discard", tag = "workspace", request_body = Selection,
    responses((status = OK, body = Discarded)))]
async fn discard(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Json(Selection { paths }): Json<Selection>,
) -> Result<Json<Discarded>, ApiError> {
    blocking(move || {
        let discarded = ended(&app, &caller, &id)?.map(|mut review| review.discard(&paths));
        Ok(Json(Discarded { discarded: discarded.transpose()?.unwrap_or_default() }))
    })
    .await
}

impl Diff {
    pub fn of(review: &Review, path: Option<String>) -> Result<Self, ApiError> {
        let (path, mut bytes) = (path.map(PathBuf::from), 0);
        let patched = |change: Change| {
            let is_wanted = bytes < MAX_PATCH_BYTES && (change.group.is_none() || path.is_some());
            let patch = is_wanted.then(|| review.patch(&change));
            bytes += patch.as_ref().map_or(0, |patch| patch.text.len());
            Patched { change, patch }
        };
        Ok(Self { changes: review.select(path.as_slice())?.into_iter().map(patched).collect() })
    }
}

/// `None` if it has no workspace, or nothing is pending.
fn pending(app: &App, caller: &Caller, id: &str) -> Result<Option<Review>, ApiError> {
    app.sandbox_record(caller, id)?;
    match Reviews::new(&app.home).open(id) {
        Err(RuntimeError::Invalid { .. }) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

fn ended(app: &App, caller: &Caller, id: &str) -> Result<Option<Review>, ApiError> {
    match pending(app, caller, id)? {
        Some(review) if review.pending().running => Err(ApiError::conflict(format!(
            "{id} is still running. Kill it first; its changes stay"
        ))),
        review => Ok(review),
    }
}
